//! What clients are told.
//!
//! The events schema, the fields that sentinels can test and the page's types are generated from
//! these types, doc comments included. `UPDATE_SCHEMAS=1 cargo test --lib schema` rewrites them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::{
    Allocation, CheckpointType, ClientId, CodonId, CodonRecord, CodonStatus, Denial, ErrorCode,
    EventId, Exceeded, Failure, FileNode, ItemId, LoopContext, ModelUsage, PathError,
    PromptMetadata, Question, Resolution, RunId, SentinelError, SentinelEvent, SentinelLoaded,
    SentinelOutput, SentinelTriggered, SentinelUnloaded, SessionId, Sha, StateTransition, Time,
    Tokens,
};

/// What the server sends to clients, and what a line of the journal holds.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Event {
    pub id: EventId,
    pub timestamp: Time,
    #[serde(flatten)]
    pub body: EventBody,
}

impl Event {
    pub fn now(body: EventBody) -> Self {
        let timestamp = Time::now();
        Self { id: EventId::new(timestamp), timestamp, body }
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "type", content = "data", rename_all_fields = "camelCase")]
pub enum EventBody {
    #[serde(rename = "server.ready")]
    ServerReady {
        server_version: String,
        execution_path: PathBuf,
        agent_root_path: PathBuf,
        data_path: PathBuf,
        port: u16,
        proxy_port: Option<u16>,
        output_directory: Option<PathBuf>,
    },
    #[serde(rename = "pong")]
    Pong {
        message: String,
        timestamp: Time,
        client_id: Option<ClientId>,
        command_id: Option<String>,
    },
    #[serde(rename = "server.idle")]
    ServerIdle { reason: IdleReason, message: String },
    #[serde(rename = "info")]
    Info { message: String, details: Option<Vec<Renamed>> },
    #[serde(rename = "error")]
    Error(ErrorData),
    #[serde(rename = "state.transition")]
    StateTransition(Box<StateTransition>),
    #[serde(rename = "state.snapshot")]
    StateSnapshot(Box<Snapshot>),
    #[serde(rename = "checkpoint.list")]
    CheckpointList {
        run_id: RunId,
        current_branch: String,
        checkpoints: Vec<ListedCheckpoint>,
        command_id: String,
    },
    #[expect(dead_code, reason = "the server splices journal lines into this shape unparsed")]
    #[serde(rename = "history.batch")]
    HistoryBatch { events: Vec<Event>, has_more: bool, command_id: String },
    /// Events of the branch that the client follows.
    #[serde(rename = "branch.events")]
    BranchEvents { directory: PathBuf, events: Vec<serde_json::Value>, command_id: String },
    #[serde(rename = "branch.list")]
    BranchList(Box<super::BranchList>),
    #[serde(rename = "plan.status")]
    PlanStatus(super::PlanStatus),
    #[serde(rename = "execution.view")]
    ExecutionView(Box<super::ExecutionView>),
    #[serde(rename = "budget.summary")]
    BudgetSummary {
        ceiling: BudgetLimits,
        allocation: Allocation,
        rows: Vec<BudgetRow>,
        totals: BudgetTotals,
    },

    #[serde(rename = "codon.started")]
    CodonStarted {
        codon_id: CodonId,
        codon_name: String,
        codon_description: Option<String>,
        session_id: SessionId,
        previous_session_id: Option<SessionId>,
        start_time: Time,
        prompt_metadata: Option<PromptMetadata>,
    },
    #[serde(rename = "codon.completed")]
    CodonCompleted {
        codon_id: CodonId,
        success: bool,
        /// Says more than `success`, which is true of a codon that had no budget to run on.
        state: super::CodonState,
        cost: f64,
        duration: u128,
        exit_status: ExitStatus,
        failure_reason: Option<Failure>,
        failure_ignored: Option<bool>,
        budget_exceeded: Option<Exceeded>,
    },
    #[serde(rename = "codon.extended")]
    CodonExtended {
        codon_id: CodonId,
        codon_name: String,
        extension_number: u32,
        exhaust_with_prompt: String,
        cumulative_tokens: Tokens,
        cumulative_cost: f64,
    },
    #[serde(rename = "codon.verified")]
    CodonVerified {
        codon_id: CodonId,
        passed: bool,
        /// What each failed check found.
        failures: Vec<String>,
        /// How many repairs came before this round of checks.
        repairs: u32,
    },
    #[serde(rename = "codon.waiting")]
    CodonWaiting { codon_id: CodonId, until: Time, reason: String },
    /// Also when a branch is taken up again.
    #[serde(rename = "branch.started")]
    BranchStarted {
        codon_id: CodonId,
        branch: String,
        /// The branch's own execution directory, from this one.
        directory: PathBuf,
    },
    #[serde(rename = "branch.ended")]
    BranchEnded {
        codon_id: CodonId,
        branch: String,
        state: super::BranchState,
        cost: f64,
        /// An equal branch had succeeded before, so nothing ran.
        reused: bool,
        error: Option<String>,
    },
    #[serde(rename = "model.switched")]
    ModelSwitched {
        codon_id: CodonId,
        from: String,
        to: String,
        reason: String,
        /// False when the conversation could not move to the other harness, and starts anew.
        conversation_kept: bool,
    },
    #[serde(rename = "assistant.action")]
    AssistantAction {
        codon_id: CodonId,
        action: AssistantAction,
        content: String,
        tool_name: Option<String>,
        tool_input: Option<Value>,
        tool_use_id: Option<String>,
    },
    #[serde(rename = "tool.result")]
    ToolResult {
        codon_id: CodonId,
        tool_use_id: String,
        tool_name: String,
        result: String,
        truncated: bool,
        original_length: usize,
        execution_time_ms: u128,
        is_error: bool,
        /// If it is truncated, the file with all of it, relative to the execution directory.
        log: Option<String>,
    },
    #[serde(rename = "token.usage")]
    TokenUsage {
        codon_id: CodonId,
        #[serde(flatten)]
        tokens: Tokens,
        total_cost: f64,
        model_id: Option<String>,
        model_usage: Option<BTreeMap<String, ModelUsage>>,
        /// True for the closing totals, false for an increment.
        is_total: bool,
    },
    #[serde(rename = "file.updated")]
    FileUpdated(FileUpdate),
    #[serde(rename = "filetree.updated")]
    FileTreeUpdated { tree: Vec<FileNode> },
    #[serde(rename = "loop.iteration.completed")]
    LoopIterationCompleted {
        loop_id: ItemId,
        iteration: u32,
        duration_ms: u128,
        cost_usd: f64,
        tokens_used: u64,
        is_final: bool,
        termination_reason: Option<TerminationReason>,
    },
    #[serde(rename = "archive.completed")]
    ArchiveCompleted { codon_id: CodonId, archived_paths: Vec<String> },
    #[serde(rename = "archive.partial")]
    ArchivePartial { codon_id: CodonId, archived_paths: Vec<String>, failed_paths: Vec<PathError> },

    #[serde(rename = "rig.output")]
    RigOutput {
        codon_id: CodonId,
        stream: OutputStream,
        line: String,
        command_index: usize,
        /// What printed it: `rig`, `command`, `checks` or `outputs`.
        source: &'static str,
        /// The file with every line, relative to the execution directory.
        log: String,
    },
    #[serde(rename = "rig.setup.failed")]
    RigSetupFailed {
        codon_id: CodonId,
        failure_type: RigFailureType,
        exit_code: Option<i32>,
        command_index: Option<usize>,
        ignored: bool,
    },
    #[serde(rename = "rig.setup.completed")]
    RigSetupCompleted {
        codon_id: CodonId,
        rig_type: RigType,
        command_count: usize,
        duration_ms: u128,
        created_checkpoint: bool,
    },

    #[serde(rename = "rollback.started")]
    RollbackStarted {
        from_run: RunId,
        from_codon: CodonId,
        to_codon: CodonId,
        to_checkpoint: Sha,
        checkpoint_type: String,
        codons_to_process: Vec<CodonId>,
    },
    #[serde(rename = "rollback.progress")]
    RollbackProgress { current_step: usize, total_steps: usize, message: String },
    #[serde(rename = "rollback.codonCheckpoint")]
    RollbackCodonCheckpoint {
        codon_id: CodonId,
        codon_name: String,
        checkpoint: Sha,
        checkpoint_type: String,
        message: String,
    },
    #[serde(rename = "rollback.rigCleanup")]
    RollbackRigCleanup {
        codon_id: CodonId,
        codon_name: String,
        directories: Vec<String>,
        status: Progress,
        successful_cleanups: Option<Vec<String>>,
        failed_cleanups: Option<Vec<FailedCleanup>>,
    },
    #[serde(rename = "rollback.archiveRestore")]
    RollbackArchiveRestore {
        /// The target's commit id, despite the name.
        codon_id: Sha,
        restored_paths: Vec<String>,
        failed_paths: Option<Vec<PathError>>,
        status: Progress,
    },
    #[serde(rename = "rollback.completed")]
    RollbackCompleted {
        from_run: RunId,
        to_run: RunId,
        checkpoint: Sha,
        codon_id: CodonId,
        codon_name: String,
        checkpoint_type: String,
        auto_restart: bool,
    },

    #[serde(rename = "permission.requested")]
    PermissionRequested(Question),
    #[serde(rename = "permission.resolved")]
    PermissionResolved { request_id: String, codon_id: CodonId, outcome: Resolution },
    #[serde(rename = "permission.denied")]
    PermissionDenied(Denial),

    #[serde(rename = "message.saved")]
    MessageSaved {
        message_id: String,
        codon_id: CodonId,
        /// The directory of the branch whose agent it is for.
        branch: Option<PathBuf>,
        text: String,
        command_id: String,
    },
    #[serde(rename = "message.delivered")]
    MessageDelivered { message_id: String, codon_id: CodonId, branch: Option<PathBuf> },
    #[serde(rename = "message.undelivered")]
    MessageUndelivered { message_id: String, codon_id: CodonId, branch: Option<PathBuf> },

    #[serde(rename = "sentinel.loaded")]
    SentinelLoaded(SentinelEvent<SentinelLoaded>),
    #[serde(rename = "sentinel.triggered")]
    SentinelTriggered(SentinelEvent<SentinelTriggered>),
    #[serde(rename = "sentinel.output")]
    SentinelOutput(SentinelEvent<SentinelOutput>),
    #[serde(rename = "sentinel.error")]
    SentinelError(SentinelEvent<SentinelError>),
    #[serde(rename = "sentinel.unloaded")]
    SentinelUnloaded(SentinelEvent<SentinelUnloaded>),
}

impl EventBody {
    pub fn info(message: impl Into<String>) -> Self {
        Self::Info { message: message.into(), details: None }
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ErrorData {
    pub message: String,
    pub fatal: bool,
    pub severity: Option<Severity>,
    pub codon: Option<CodonId>,
    pub context: Option<String>,
    pub code: Option<ErrorCode>,
    pub command_id: Option<String>,
}

impl ErrorData {
    /// An error that concerns `codon` and does not end the run.
    pub fn about(codon: &CodonId, severity: Severity, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            severity: Some(severity),
            codon: Some(codon.clone()),
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Fatal,
    Codon,
    Operation,
    Warning,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IdleReason {
    Startup,
    CodonCompleted,
    RollbackCompleted,
}

/// An output file that was given another name because its own was taken.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Renamed {
    pub original: String,
    pub resolved: String,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub current_codon: Option<CodonRecord>,
    /// Newest first.
    pub completed_codons: Vec<CodonRecord>,
    pub file_tree: Vec<FileNode>,
    pub total_cost: f64,
    pub total_time: u128,
    pub recent_file_access: Option<FileAccess>,
    pub is_rolling_back: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct FileAccess {
    pub path: String,
    pub timestamp: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedCheckpoint {
    pub codon_id: CodonId,
    pub codon_name: String,
    pub checkpoint_type: CheckpointType,
    pub sha: Sha,
    pub status: CodonStatus,
    pub timestamp: Time,
    pub rolled_back: bool,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetLimits {
    pub max_dollars: Option<f64>,
    pub max_time_seconds: Option<f64>,
    pub max_output_tokens: Option<u64>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetRow {
    pub codon_id: CodonId,
    pub loop_context: Option<LoopContext>,
    pub status: BudgetStatus,
    pub budget: BudgetLimits,
    pub actual: BudgetActual,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BudgetStatus {
    Completed,
    Failed,
    Skipped,
    Exceeded,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetActual {
    pub dollars: f64,
    pub time_seconds: f64,
    pub output_tokens: u64,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetTotals {
    pub budget_dollars: Option<f64>,
    pub actual_dollars: f64,
    pub actual_time_seconds: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum ExitStatus {
    Success,
    Error { code: i32 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AssistantAction {
    Thinking,
    Message,
    ToolUse,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileAction {
    Created,
    Modified,
    Deleted,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct FileUpdate {
    pub path: String,
    pub filename: String,
    pub action: FileAction,
    pub sha256: String,
    pub bytes: u64,
    pub source: FileSource,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all_fields = "camelCase")]
pub enum FileSource {
    #[serde(rename = "codon-start")]
    CodonStart,
    /// The newest tool call when the change was seen.
    #[serde(rename = "tool_use")]
    ToolUse { tool_use_id: String },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TerminationReason {
    IterationLimit,
    ContextExceeded,
    CommandSucceeded,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OutputStream {
    Stdout,
    Stderr,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RigFailureType {
    CommandFailed,
    Timeout,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RigType {
    Command,
    Commands,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Progress {
    Started,
    Completed,
    Partial,
    Failed,
}

impl Progress {
    pub fn of(succeeded: usize, failed: usize) -> Self {
        match (succeeded, failed) {
            (_, 0) => Self::Completed,
            (0, _) => Self::Failed,
            _ => Self::Partial,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct FailedCleanup {
    pub directory: String,
    pub error: String,
}

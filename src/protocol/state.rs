//! `state.json`, and the transitions that announce its changes.

use std::borrow::Cow;
use std::path::PathBuf;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::skip_serializing_none;

use super::{
    CheckpointType, CodonId, CodonStatus, Exceeded, Failure, LoopContext, RunId, SentinelState,
    SessionId, Sha, Time, Tokens,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StateFile {
    /// Newest first.
    pub runs: Vec<RunRecord>,
    pub current_run_id: Option<RunId>,
    pub execution_plan: Vec<PlanEntry>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunRecord {
    pub run_id: RunId,
    pub run_folder: PathBuf,
    pub git_branch: String,
    pub starting_conditions: StartingConditions,
    /// Oldest first, one per attempt.
    pub codons: Vec<CodonRecord>,
    pub status: RunStatus,
    pub start_time: Time,
    pub server_pid: u32,
    pub end_time: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunStatus {
    Running,
    Completed,
    Failed,
    Crashed,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum StartingConditions {
    Fresh,
    Continuation { source: RunSource, reason: Option<ContinuationReason> },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunSource {
    pub run_id: RunId,
    pub after_codon: Option<CodonId>,
    /// Empty for a redo.
    pub checkpoint_sha: Sha,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ContinuationReason {
    Continue,
    Rollback,
    Retry,
}

/// One attempt. Which of the optional fields are present depends on `status`.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CodonRecord {
    pub codon_id: CodonId,
    pub start_time: Time,
    pub status: CodonStatus,
    pub loop_context: Option<LoopContext>,
    pub rig_setup_checkpoint: Option<Sha>,
    pub sentinels: Option<SentinelsRecord>,
    pub claude_pid: Option<u32>,
    pub claude_log_path: Option<PathBuf>,
    pub previous_session_id: Option<SessionId>,
    pub claude_session_id: Option<SessionId>,
    pub current_cost: Option<f64>,
    pub current_tokens: Option<Tokens>,
    pub assistant_message_count: Option<u32>,
    pub extension_count: Option<u32>,
    pub end_time: Option<Time>,
    pub exit_code: Option<i32>,
    pub final_cost: Option<f64>,
    pub final_tokens: Option<Tokens>,
    pub result_message_received: Option<bool>,
    pub completion_checkpoint: Option<Sha>,
    pub budget_exceeded: Option<Exceeded>,
    pub failed_during: Option<CodonStatus>,
    pub failure_reason: Option<Failure>,
    pub error_checkpoint: Option<Sha>,
    pub skipped_during: Option<CodonStatus>,
    pub skip_checkpoint: Option<Sha>,
    pub partial_cost: Option<f64>,
    pub partial_tokens: Option<Tokens>,
}

/// `loaded` becomes `executed` when the attempt ends.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SentinelsRecord {
    pub loaded: Option<Vec<SentinelState>>,
    pub executed: Option<Vec<SentinelState>>,
    pub total_cost: f64,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanEntry {
    /// The codon as loaded; only clients read it.
    pub codon: std::sync::Arc<serde_json::Value>,
    pub codon_id: CodonId,
    pub loop_context: Option<PlanLoopContext>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanLoopContext {
    #[serde(flatten)]
    pub context: LoopContext,
    pub loop_budget: Option<serde_json::Value>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StateTransition {
    pub transition_type: &'static str,
    pub run_id: RunId,
    pub codon_id: Option<CodonId>,
    pub transition: Transition,
    pub resulting_state: ResultingState,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResultingState {
    pub current_run_id: Option<RunId>,
    pub run_count: usize,
    pub total_cost: f64,
    pub current_run_cost: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Transition {
    #[serde(rename = "type")]
    pub name: &'static str,
    pub data: TransitionData,
}

/// One case for each kind of change, so that a client can tell the `data` from the `type`.
impl JsonSchema for Transition {
    fn schema_name() -> Cow<'static, str> {
        "Transition".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let shared = generator.subschema_for::<TransitionData>();
        let mut schema = Change::json_schema(generator);
        let cases = schema.get_mut("oneOf").and_then(|cases| cases.as_array_mut());
        for case in cases.into_iter().flatten() {
            let data = &mut case["properties"]["data"];
            *data = json!({ "allOf": [shared, data] });
        }
        schema
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TransitionData {
    pub run_id: RunId,
    pub codon_id: Option<CodonId>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub change: Change,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(untagged, rename_all_fields = "camelCase")]
#[schemars(!untagged, tag = "type", content = "data")]
pub enum Change {
    RunStarted {
        run_folder: PathBuf,
        git_branch: String,
        starting_conditions: StartingConditions,
        server_pid: u32,
    },
    RunCompleted {
        outcome: Option<super::RunOutcome>,
    },
    RunFailed {
        outcome: Option<super::RunOutcome>,
    },
    RunCrashed {
        detected_at: Time,
        last_codon_status: LastStatus,
    },
    CodonStarted {
        loop_context: Option<LoopContext>,
    },
    CodonTransitioned {
        from: CodonStatus,
        to: CodonStatus,
        metadata: Box<MoveMetadata>,
    },
    CostsIncremented {
        cost_delta: f64,
        tokens_delta: Tokens,
    },
    CodonFinalCostSet {
        final_cost: f64,
        final_tokens: Tokens,
    },
    AssistantMessageCountUpdated {
        new_count: u32,
    },
    ExtensionCountUpdated {
        extension_count: u32,
    },
    SentinelStatesUpdated {
        sentinel_states: Vec<SentinelState>,
        total_cost: f64,
    },
    CheckpointCreated {
        checkpoint_type: CheckpointType,
        sha: Sha,
        branch: String,
    },
}

impl Change {
    pub fn name(&self) -> &'static str {
        match self {
            Self::RunStarted { .. } => "RunStarted",
            Self::RunCompleted { .. } => "RunCompleted",
            Self::RunFailed { .. } => "RunFailed",
            Self::RunCrashed { .. } => "RunCrashed",
            Self::CodonStarted { .. } => "CodonStarted",
            Self::CodonTransitioned { .. } => "CodonTransitioned",
            Self::CostsIncremented { .. } => "CostsIncremented",
            Self::CodonFinalCostSet { .. } => "CodonFinalCostSet",
            Self::AssistantMessageCountUpdated { .. } => "AssistantMessageCountUpdated",
            Self::ExtensionCountUpdated { .. } => "ExtensionCountUpdated",
            Self::SentinelStatesUpdated { .. } => "SentinelStatesUpdated",
            Self::CheckpointCreated { .. } => "CheckpointCreated",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LastStatus {
    Unknown,
    #[serde(untagged)]
    Known(CodonStatus),
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MoveMetadata {
    pub claude_pid: Option<u32>,
    pub claude_log_path: Option<PathBuf>,
    pub previous_session_id: Option<SessionId>,
    pub claude_session_id: Option<SessionId>,
    pub sentinel_count: Option<usize>,
    pub sentinel_ids: Option<Vec<String>>,
    pub exit_code: Option<i32>,
    pub result_message_received: Option<bool>,
    pub checkpoint_sha: Option<Sha>,
    pub context_exceeded: Option<bool>,
    pub extension_count: Option<u32>,
    pub budget_exceeded: Option<Exceeded>,
    pub failed_during: Option<CodonStatus>,
    pub failure_reason: Option<Failure>,
    pub skipped_during: Option<CodonStatus>,
}

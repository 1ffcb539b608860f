//! The one view of an execution. The page, the terminal, `--status` and the closing summary all show
//! it, and work out no state or cost of their own.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    CheckpointType, Choices, CodonId, CodonState, Command, Params, Phase, PlanRow, RunId, RunState,
    Sha, Time, Tokens,
};

/// Without `timeline` and `live`, this is the document of `--status --json`.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecutionView {
    pub execution: PathBuf,
    /// The hank's `meta.name`.
    pub name: Option<String>,
    pub state: ExecutionState,
    pub exit_code: Option<u8>,
    pub reason: Option<String>,
    #[serde(flatten)]
    pub choices: Choices,
    /// Resumes the execution, or watches it while it runs.
    pub command: Option<String>,
    /// What the user must do besides running `command`.
    pub advice: Option<String>,
    /// What a completed run made in the user's repository.
    pub branch: Option<super::Branch>,
    /// What could not be read.
    pub note: Option<String>,
    pub process: Option<Process>,
    pub hank: Option<PathBuf>,
    pub data: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Params::is_empty")]
    pub params: Params,
    pub last_active: Time,
    /// The ledger's figure: every run, with what was rolled back.
    pub cost: f64,
    /// The part of `cost` that sentinels and other side calls spent.
    pub side_cost: f64,
    pub tokens: Tokens,
    pub seconds: f64,
    /// The newest run's ceilings.
    pub max_dollars: Option<f64>,
    pub max_seconds: Option<f64>,
    pub outputs: Option<OutputDirectory>,
    /// What an agent said last.
    pub last_message: Option<String>,
    /// Of a comparison.
    pub models: Option<Vec<super::ModelResult>>,
    pub completed_codons: usize,
    /// A loop counts with the iterations that it has reached.
    pub known_codons: usize,
    /// Those that have started, in that order, then those to come. Left out of lists.
    pub codons: Option<Vec<CodonView>>,
    pub timeline: Option<Timeline>,
    /// Only from the process that runs the execution, and absent from the last view that it sends.
    pub live: Option<Live>,
}

impl ExecutionView {
    pub fn codons(&self) -> &[CodonView] {
        self.codons.as_deref().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExecutionState {
    #[default]
    New,
    Running,
    /// Its process ended without saying how.
    Crashed,
    Unreadable,
    #[serde(untagged)]
    Ended(RunState),
}

impl fmt::Display for ExecutionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The process that is running an execution.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    pub pid: i32,
    pub port: Option<u16>,
    pub start_time: Option<Time>,
}

// The log stores it too, so it only ever gains defaulted fields.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutputDirectory {
    pub directory: String,
    /// What the execution has put there.
    #[serde(flatten)]
    pub files: FileList,
}

// The log stores it too, so it only ever gains defaulted fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileList {
    pub count: usize,
    /// The first few, as paths in the output directory.
    pub names: Vec<String>,
}

impl FileList {
    pub const MOST_NAMES: usize = 20;

    pub fn add(&mut self, name: impl Into<String>) {
        self.count += 1;
        if self.names.len() < Self::MOST_NAMES {
            self.names.push(name.into());
        }
    }
}

/// A codon as its newest attempt left it.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CodonView {
    pub id: CodonId,
    pub name: String,
    pub state: CodonState,
    /// Of all its attempts.
    pub cost: f64,
    pub seconds: f64,
    pub failure: Option<String>,
    /// Why it did not need to run.
    pub passed_over: Option<String>,
    /// The one that replied last. Absent for a step with no agent.
    pub model: Option<String>,
    /// True if its agent ran on a login, such as a plan. Its cost is then a list price, and no bill.
    pub on_login: Option<bool>,
    pub checks: Option<CheckResults>,
    pub outputs: Option<FileList>,
    pub branches: Option<super::BranchesView>,
    /// Its agent's last message, or the last line that its command printed.
    pub last_message: Option<String>,
}

/// The last round of a codon's checks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckResults {
    pub passed: bool,
    /// How many repairs came before it.
    pub repairs: usize,
    pub failures: Vec<String>,
}

/// How the execution came to where it stands.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timeline {
    /// Oldest first, with those that were rolled back.
    pub attempts: Vec<AttemptView>,
    /// Running totals, thinned out as the execution grows.
    pub spending: Vec<SpendPoint>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttemptView {
    pub run_id: RunId,
    /// Its place among the attempts of its run, from 0.
    pub index: usize,
    pub codon_id: CodonId,
    pub name: String,
    pub state: CodonState,
    pub rolled_back: bool,
    pub started: Time,
    pub seconds: f64,
    pub cost: f64,
    pub tokens: u64,
    pub failure: Option<String>,
    /// All that its codon has changed, with its rig and the tries before this one.
    pub changes: Option<Changes>,
    /// Oldest first.
    pub checkpoints: Vec<CheckpointView>,
}

/// The commits between which some work lies.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    /// Absent if nothing was tracked before.
    pub from: Option<Sha>,
    pub to: Sha,
}

/// `to` is the checkpoint itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckpointView {
    pub r#type: CheckpointType,
    #[serde(flatten)]
    pub changes: Changes,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SpendPoint {
    /// By the execution's clock, which stands still between runs.
    pub seconds: f64,
    pub cost: f64,
    pub tokens: u64,
}

/// What only the running engine knows.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Live {
    pub phase: Phase,
    /// What is left of the wait for a retry, or for a provider's limit to reset.
    pub wait_seconds: Option<f64>,
    pub targets: Targets,
    /// As in `plan.status`.
    pub items: Vec<PlanRow>,
}

/// The codon that each command would act on now. Absent where it would be refused.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Targets {
    pub next: Option<CodonId>,
    pub redo: Option<CodonId>,
    pub skip: Option<CodonId>,
    pub stop: Option<CodonId>,
    pub say: Option<CodonId>,
}

impl Targets {
    /// `None` also for a command that acts on no codon.
    pub fn of(&self, command: &Command) -> Option<&CodonId> {
        match command {
            Command::Next => self.next.as_ref(),
            Command::Redo => self.redo.as_ref(),
            Command::Skip => self.skip.as_ref(),
            Command::ForceStop { .. } => self.stop.as_ref(),
            Command::Say { branch: None, .. } => self.say.as_ref(),
            _ => None,
        }
    }
}

//! The facts of an execution, as its private log stores them. This is a released format: add
//! variants and defaulted fields, and change nothing.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::basis::Basis;
use super::branches::BranchFact;
use super::budget::ConfiguredLimits;
use super::messages::MessageFact;
use super::outcome::listed;
use crate::hank::harnesses::Session;
use crate::protocol::{
    BudgetLimits, CheckpointType, CodonId, Currency, Exceeded, Failure, FileList, ItemId,
    LoopContext, Occupancy, OutputDirectory, Purpose, RunId, RunOutcome, SentinelState, SessionId,
    Sha, StartingConditions, Time, Tokens,
};
use crate::support::digest::sha256;

/// An attempt's place among all attempts of the execution, from 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId(pub(super) usize);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fact {
    RunStarted {
        run: RunId,
        pid: u32,
        conditions: StartingConditions,
        position: Position,
        #[serde(default, skip_serializing_if = "is_default")]
        about: AboutRun,
    },
    RunCompleted,
    RunFailed,
    RunCrashed,
    /// How the run ends. Unless the exit is forced, `RunCompleted` or `RunFailed` follows.
    Concluded(Box<RunOutcome>),
    /// Format 1 recorded only pauses, in place of `Concluded`.
    Paused(Pause),
    /// The process was suspended for this long, as when the machine sleeps.
    Frozen(Duration),
    /// The last sign of life of a process that was killed.
    AliveUntil(Time),
    AttemptStarted(Box<AttemptStart>),
    Attempt {
        attempt: AttemptId,
        step: AttemptStep,
    },
    /// A rollback has saved the workspace. It is pending until the next run starts.
    RollbackBegan {
        recovery: Sha,
        destination: Destination,
        /// A person asked for it, and so for what follows to be done afresh.
        #[serde(default, skip_serializing_if = "is_default")]
        requested: bool,
    },
    Decided(Decision),
    Workspace(WorkspaceFact),
    Message(MessageFact),
    /// `--only` is about to undo these codons' results. Each is out of date until it starts again.
    OutOfDate(Vec<CodonId>),
    /// What the output directory now holds of the execution.
    OutputDirectory(OutputDirectory),
    /// All that came before is a copy of another execution, which paid for it.
    Forked,
}

/// What a view shows of a run's hank and settings, which a reader of the log cannot load.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AboutRun {
    pub name: Option<String>,
    pub max_dollars: Option<f64>,
    pub max_seconds: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Pause {
    Limit {
        codon: CodonId,
        message: String,
        /// Set if it is one of the run's ceilings.
        ceiling: Option<Currency>,
    },
    Unapproved(CodonId),
    /// A dollar limit cannot be kept, for this reason.
    Unpriced(CodonId, String),
    /// Only a person can tell whether to run codons again. This says why.
    RerunInDoubt(String),
    /// By `--until` or `--only`.
    Asked {
        after: String,
        next: CodonId,
        out_of_date: Vec<CodonId>,
    },
    Sampled(super::Sample),
}

impl std::fmt::Display for Pause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Limit { codon, message, .. } | Self::Unpriced(codon, message) => {
                write!(f, "Codon {codon} is paused: {message}")
            }
            Self::Unapproved(codon) => write!(f, "Codon {codon} is paused: it needs approval."),
            Self::Sampled(sample) => sample.fmt(f),
            Self::RerunInDoubt(why) => f.write_str(why),
            Self::Asked { after, next, out_of_date } => {
                write!(f, "The run is paused after {after}, as asked. Codon {next} is next.")?;
                match listed(out_of_date.iter().map(|id| &**id), ", ") {
                    ids if ids.is_empty() => Ok(()),
                    ids => write!(f, " Out of date: {ids}."),
                }
            }
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Fact {
    /// Leaves the names and paths unmasked that a resume needs.
    pub fn mask_secrets(&mut self) -> serde_json::Result<()> {
        match self {
            Self::Attempt {
                step:
                    AttemptStep::Tracking(_)
                    // A branch has masked what it reports.
                    | AttemptStep::Branches(_)
                    | AttemptStep::SessionOpened(_)
                    | AttemptStep::SessionReplaced(_),
                ..
            } => Ok(()),
            Self::Attempt { step, .. } => crate::support::secrets::mask_fields(step),
            Self::Decided(decision) => {
                crate::support::secrets::mask_fields(&mut decision.objection)
            }
            Self::Concluded(outcome) => crate::support::secrets::mask_fields(&mut outcome.reason),
            _ => Ok(()),
        }
    }

    /// Whether it begins or ends a run or an agent's work.
    pub fn is_milestone(&self) -> bool {
        matches!(
            self,
            Self::RunStarted { .. }
                | Self::Attempt {
                    step: AttemptStep::SessionOpened(_)
                        | AttemptStep::WorkBegan(_)
                        | AttemptStep::Ended(_),
                    ..
                }
        )
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AttemptStart {
    pub slot: Slot,
    pub name: String,
    /// `None` in format 1, and in an execution that the reference made.
    pub basis: Option<Basis>,
    /// Format 1 has `fingerprint` and `inputs` in place of `basis`.
    pub fingerprint: Option<String>,
    pub inputs: Option<String>,
    /// The interrupted attempt whose files and conversation it goes on with.
    pub resumes: Option<AttemptId>,
    /// Relative to the execution directory.
    pub log: PathBuf,
    /// What its rig copies into the workspace.
    pub rig_targets: Vec<PathBuf>,
    /// The attempt whose finished rig it uses instead of running its own.
    pub prepared_by: Option<AttemptId>,
    /// How many automatic tries came before it.
    pub retries: u32,
    /// Set if it does no work, and only marks its step as passed over.
    pub passed_over: Option<PassedOver>,
}

/// What the `when` and `unless` of a codon or a loop said.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub step: CodonId,
    /// A digest of what it depends on: the checks, the run's inputs and the work before it.
    pub grounds: String,
    /// Why the step need not run. `None` if it runs.
    pub objection: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PassedOver {
    /// The codon itself, or a loop around it.
    pub step: CodonId,
    pub reason: String,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum AttemptStep {
    Tracking(Tracking),
    Starting,
    Launched {
        limits: BudgetLimits,
        previous_session: Option<SessionId>,
    },
    /// The digest of the prompts as they were sent, which were edited after the hank was loaded.
    PromptsSent(String),
    SessionOpened(Session),
    /// Work that is no agent's has begun. Clients expect a session, so it gets an id for one.
    WorkBegan(SessionId),
    /// The last line that a command step printed, or how a step's branches went.
    Printed(String),
    Branches(Box<BranchFact>),
    /// The conversation moved to another transcript or harness.
    SessionReplaced(Session),
    Spent {
        model: String,
        cost: f64,
        tokens: Tokens,
    },
    Replied,
    /// An import's totals, in place of a `Replied` and an `Extended` for each.
    Counted {
        replies: u32,
        extensions: u32,
    },
    /// The start of the agent's last message in one call of its harness.
    Said(String),
    /// The harness's own figures for the whole attempt so far.
    Totalled {
        cost: f64,
        tokens: Tokens,
    },
    /// The agent has answered its prompt in full, so no resume needs to call it for that again.
    Answered(Answer),
    Extended,
    /// What the agent wrote to this path in the data was undone, which fails its next check.
    WroteData(String),
    Verified(Verification),
    /// Checks failed, and this report goes to the agent.
    RepairAsked(String),
    AwaitingQuota(QuotaWait),
    SideSpent(SideSpend),
    Sentinels(Vec<SentinelState>),
    DrainingSentinels,
    Checkpointed {
        kind: CheckpointType,
        sha: Sha,
    },
    /// The files as a shutdown found them.
    ExitSaved(Sha),
    Ended(Box<AttemptEnd>),
    /// Its outputs are about to be copied to the output directory.
    Delivering,
    /// These of its outputs are in the output directory.
    Placed(FileList),
    /// Its outputs were not copied, for this reason.
    DeliveryFailed(String),
    /// Its outputs are copied. Archiving may now take away what `beforeCopy` looks for.
    Delivered,
    /// The command of a `commandSucceeds` loop gave this result, and the run moves on by it.
    LoopChecked {
        passed: bool,
        /// Which loop it is, counted outward from the innermost.
        #[serde(default, skip_serializing_if = "is_default")]
        outward: usize,
    },
    /// Its outputs and archive are done, so a resume need not come back to it.
    #[serde(rename = "settled")]
    Finalized {
        /// It left its innermost loop before that loop's last iteration was over.
        ended_loop: bool,
        /// How many of the loops around that one it left too.
        #[serde(default, skip_serializing_if = "is_default")]
        ended_outer_loops: usize,
    },
    /// The limits that were in force when the attempt, or its loop, reached one.
    LimitedBy(ConfiguredLimits),
    /// Its outputs are missing. A further attempt takes this report to the agent.
    Reopened(String),
    /// The attempt recorded no basis, and is assumed to have had this one.
    BasisFound(Box<Basis>),
    /// `--keep-completed` accepted its result for this basis.
    Kept(Box<Basis>),
    /// `--keep-completed` accepted its result despite this.
    KeptDespite(PlanChange),
}

/// An edit that outdates a result without changing what its codon was given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PlanChange {
    Removed,
    /// It now comes after a codon that ran later.
    Moved,
    LimitRaised,
    NoLongerIgnored,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    Whole,
    /// The context filled on the way, and was compacted.
    Compacted,
    /// The context is full, which is what this codon was waiting for.
    Overflowed,
}

/// What a codon's checks found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verification {
    /// The message of each check that failed.
    Ran(Vec<String>),
    /// A check could not be run at all.
    Broken(String),
}

impl Verification {
    pub fn is_pass(&self) -> bool {
        matches!(self, Self::Ran(failures) if failures.is_empty())
    }
}

/// Nothing is sent to `model` before `until`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QuotaWait {
    pub model: String,
    pub until: Time,
}

/// A model reply that is not the agent's own. It counts against the run's ceiling only.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SideSpend {
    pub purpose: Purpose,
    pub model: String,
    pub cost: f64,
    pub tokens: Tokens,
}

/// The checkpointed patterns grew. `baseline` holds their matches as the attempt found them, so that
/// undoing it never deletes what an earlier codon made without tracking.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tracking {
    pub patterns: Arc<[String]>,
    pub baseline: Option<Sha>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AttemptEnd {
    pub verdict: Verdict,
    pub exit_code: i32,
    pub result_received: bool,
    pub context_exceeded: bool,
    pub budget_exceeded: Option<Exceeded>,
    /// Nothing was left to spend, so no agent started.
    pub not_run: bool,
    /// The cause of its failure lay outside its conversation, so a resume keeps its work.
    #[serde(default)]
    pub keeps_work: bool,
}

impl AttemptEnd {
    pub fn of(verdict: Verdict) -> Self {
        Self {
            exit_code: if verdict == Verdict::Completed { 0 } else { -1 },
            verdict,
            result_received: false,
            context_exceeded: false,
            budget_exceeded: None,
            not_run: false,
            keeps_work: false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Completed,
    Skipped,
    Failed(Failure),
    /// Failed under `onFailure: "ignore"`.
    Ignored(Failure),
    /// Cut short by a crash, a signal, a pause or a full disk, through no fault of its own.
    Interrupted(Failure),
}

impl Verdict {
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Completed | Self::Skipped => None,
            Self::Failed(failure) | Self::Ignored(failure) | Self::Interrupted(failure) => {
                Some(failure)
            }
        }
    }

    pub fn checkpoint_type(&self) -> CheckpointType {
        match self {
            Self::Completed => CheckpointType::Completed,
            Self::Skipped => CheckpointType::Skipped,
            Self::Failed(_) | Self::Ignored(_) | Self::Interrupted(_) => CheckpointType::Error,
        }
    }
}

/// A codon's place in a run: in a loop, one iteration of it.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub codon: ItemId,
    /// Its innermost loop.
    pub within: Option<LoopContext>,
    /// The loops around that one, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outer: Vec<LoopContext>,
}

impl Slot {
    pub fn id(&self) -> CodonId {
        CodonId::in_loops(&self.codon, self.iterations())
    }

    /// Outermost first.
    pub fn loops(&self) -> impl Iterator<Item = &LoopContext> {
        self.outer.iter().chain(&self.within)
    }

    pub fn iterations(&self) -> impl Iterator<Item = u32> {
        self.loops().map(|context| context.iteration)
    }

    /// The id of each of its loops, with the iterations of the loops around that one.
    pub fn loop_ids(&self) -> Vec<CodonId> {
        let id = |(depth, it): (usize, &LoopContext)| {
            CodonId::in_loops(&it.loop_id, self.iterations().take(depth))
        };
        self.loops().enumerate().map(id).collect()
    }

    /// Of its innermost loop.
    pub fn iteration(&self) -> Option<u32> {
        self.within.as_ref().map(|context| context.iteration)
    }

    /// Equality that survives a reordering of the loop's codons.
    pub fn is(&self, other: &Slot) -> bool {
        self.codon == other.codon && self.iterations().eq(other.iterations())
    }
}

/// Where an execution stands.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The newest attempt of the current line of history.
    pub head: Option<AttemptId>,
    pub cursor: Cursor,
}

/// What runs next. It names attempts, not places in the plan, because the hank may be edited.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cursor {
    #[default]
    Beginning,
    After(AttemptId),
    /// As `After`, by a person's choice: a resume goes on from here even if the attempt failed.
    Accepted(AttemptId),
    /// That attempt's codon again, on the files that its rig left.
    Prepared(AttemptId),
}

impl Cursor {
    pub fn attempt(self) -> Option<AttemptId> {
        match self {
            Self::Beginning => None,
            Self::After(id) | Self::Accepted(id) | Self::Prepared(id) => Some(id),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Destination {
    Checkpoint(Cursor),
    /// The workspace and position from before an earlier rollback.
    Recovery(Sha),
}

/// Part of the released format, as every fact is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WorkspaceFact {
    Imaged(Sha, ImageCause),
    /// How full the workspace is. A later start that finds less knows that it was emptied.
    #[serde(rename = "holds")]
    Occupancy(Occupancy),
    /// This image is about to be restored. After a crash, the next start restores it.
    #[serde(rename = "owed")]
    RestorePending(Sha),
    /// The pending restore has finished.
    #[serde(rename = "repaid")]
    RestoreDone,
    /// The workspace was emptied, with work in it that no image has.
    Lost,
    /// The files have gone back to an image, and these services belong to them.
    Rewound(Vec<Service>),
    ServiceStarted(Service),
    ServiceListens(Service),
    ServiceEnded(Service),
}

/// Why an image is taken.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageCause {
    /// The point of the run that the image belongs to.
    pub(super) at: Option<Cursor>,
    /// The fingerprint of the rig that has just finished.
    pub(super) rig: Option<String>,
    /// The engine is idle, so any change before the next image is a person's edit.
    #[serde(rename = "rests")]
    pub while_idle: bool,
}

impl ImageCause {
    /// An image that is taken while idle, and belongs to no point of the run.
    pub fn idle() -> Self {
        Self { while_idle: true, ..Self::default() }
    }
}

/// A rig step that left processes running. Its command is read from the hank, and never stored.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    pub codon: CodonId,
    step: usize,
    command_hash: String,
    /// How many trees of processes it left.
    pub jobs: usize,
}

impl Service {
    pub fn new(codon: CodonId, step: usize, command: &str, jobs: usize) -> Self {
        Self { codon, step, command_hash: sha256(command), jobs }
    }

    pub fn runs(&self, command: &str) -> bool {
        self.command_hash == sha256(command)
    }
}

//! What goes into the engine and what comes out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    BranchEvent, BranchNumber, Branches, BranchesOutcome, Fact, Lease, Pause, Predecessor,
    RewindPlan, SideSpend, Tracking, WorkspaceFact,
};
use crate::hank::harnesses::Session;
use crate::hank::plan::{Codon, Conditions, Globs, ShellCommand};
use crate::protocol::{
    CheckpointType, ClientId, CodonId, End, EventBody, FileList, LoopContext, Outcome,
    OutputDirectory, PromptMetadata, Question, Request, Resolution, Rewind, RigFault, RunId,
    RunState, Saved, SentinelState, Sha, Snapshot, Spend, StateTransition, Time, UnloadReason,
};
pub use crate::protocol::{Obstacle, Undelivered};

#[derive(Debug)]
pub enum Input {
    Start,
    Tick,
    /// The process was suspended for this long. This comes before any input from after that time.
    Frozen(Duration),
    /// The runtime cannot go on.
    RuntimeFailed(String),
    Signal(u8),
    Joined {
        client: ClientId,
        can_write: bool,
    },
    Left {
        client: ClientId,
    },
    Request(Request),
    FileChanged(String),
    /// A file in the data that has changed since this process started, or `None` if none has.
    DataChange(Option<PathBuf>),
    OutputsPlaced(PlacedOutputs),
    Agent(AgentEvent),
    Branch(BranchEvent),
    /// What a branch has spent without its parent, and on which model last. It is of the step that has
    /// this folder, which the run may have left.
    #[cfg(feature = "cluster")]
    BranchRecalled(PathBuf, String, super::Recalled),
    /// From the parent, if this execution is a branch.
    Lease(Lease),
    /// The parent wants this branch to stop in good order, or is gone.
    ParentStops,
    SpentBeside(SideSpend),
    /// This and `Workspace` are recorded even after [`Effect::Exit`].
    SpentAfterRun(SideSpend),
    Workspace(WorkspaceFact),
    Done(Done),
}

/// What a delivery left in the output directory.
#[derive(Debug)]
pub struct PlacedOutputs {
    pub directory: OutputDirectory,
    /// By [`AttemptOutputs::number`].
    pub by_attempt: BTreeMap<usize, FileList>,
}

#[derive(Debug)]
pub enum AgentEvent {
    /// The prompts were read and the harness is about to start.
    Launching(Option<PromptMetadata>),
    /// The digest of the prompts that open the codon's conversation.
    Prompts(String),
    Started(Session),
    Spent(Spend),
    Replied,
    /// The message with this id is in the conversation.
    MessageDelivered(String),
    /// The last message of this call of the harness.
    Said(String),
    /// The agent wrote to this path in the read-only data, and the write was undone.
    WroteData(String),
    Notice(String),
}

#[derive(Debug)]
pub enum Effect {
    /// Append the fact to the log, and publish the transition that announces it.
    Record(Fact, Option<Box<StateTransition>>),
    Emit(EventBody),
    /// Journal `recent`; connected clients get `whole` where there is one.
    EmitSnapshot {
        recent: Box<Snapshot>,
        whole: Option<Box<Snapshot>>,
    },
    Reply(ClientId, EventBody),
    /// A line for the person who started the run.
    Tell(String),
    /// Sync the log, then start the job.
    Start(Job),
    StopJob,
    /// Sync the log, then show the agent [`Engine::inbox`](super::Engine::inbox).
    UpdateInbox,
    /// Let the agent finish the reply that is paid for, and make no further request.
    StopSpending,
    /// The run's ceiling is reached, so sentinels make no further call.
    SilenceSentinels,
    /// Sync the log, then let this branch spend.
    Lease(BranchNumber, Lease),
    /// The branches of this branch need more than its own lease has left.
    AskForLease,
    Exit(Exit),
}

/// Why the process ends. [`Engine::outcome`](super::Engine::outcome) says what that means.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    /// No step is left.
    Completed,
    NothingToDo,
    RolledBack,
    StoppedByClient,
    Interrupted {
        signal: u8,
    },
    Paused(Pause),
    Failed(String),
    /// A completed codon lacks outputs that only running it again can make.
    OutputsLost {
        /// `Failed` if it never left them, and otherwise `Incomplete`.
        state: RunState,
        codon: CodonId,
        cause: String,
    },
}

#[derive(Debug)]
pub enum Job {
    Decide(Task, Conditions),
    Approve(Question),
    Checkpoint(CheckpointJob),
    Rig(Task),
    LoadSentinels(Task),
    Agent(Box<AgentJob>),
    Command(Task, ShellCommand),
    Branches(Box<BranchesJob>),
    Wait(Time),
    Verify(Task),
    /// The command of a `commandSucceeds` loop.
    CheckLoop(Task, ShellCommand),
    /// Let the sentinels finish their calls.
    DrainSentinels(Drain),
    /// Drain them once more, of what the codon's end triggered, and unload them.
    UnloadSentinels(Drain, UnloadReason),
    Deliver(DeliveryJob),
    Archive(ArchiveJob),
    /// Commit what a step has left in a workspace that is a clone.
    Commit(super::CommitJob),
    /// Bring the branch in the user's repository up to date with that clone.
    Branch,
    /// Save the whole workspace before a rollback, and prove that what it needs can be read.
    SaveRecovery {
        needed: Vec<Sha>,
        rewind: Option<Rewind>,
        recorded: Vec<Sha>,
        reason: String,
    },
    Restore(Box<RestoreJob>),
}

#[derive(Debug)]
pub enum Done {
    /// Why the step need not run, if that is so.
    Decision(Result<Option<String>, Halt<JobError>>),
    Approval(Resolution),
    Checkpoint(Result<Sha, JobError>),
    Rig(Result<(), Halt<RigFault>>),
    /// Answers each sentinel job.
    Sentinels(Result<Vec<SentinelState>, SentinelsRefused>),
    /// The error is one that kept the harness from starting.
    Agent(Result<Outcome, JobError>),
    /// The last line that it printed.
    Command(Result<String, Halt<JobError>>),
    Branches(BranchesOutcome),
    Wait,
    /// What each failed check found. The error is a check that could not be run at all.
    Checks(Result<Vec<String>, Halt<JobError>>),
    Deliver(Result<(), Halt<Undelivered>>),
    /// The error is a full disk, which a later try can get past.
    Archive(Result<(), JobError>),
    Commit(Result<(), JobError>),
    /// `None` if the run changed nothing.
    Branch(Result<Option<crate::protocol::Branch>, JobError>),
    SaveRecovery(Result<Recovery, JobError>),
    Restore(Result<(), JobError>),
}

impl Done {
    /// Whether a full disk could be the real cause of this result. That includes a successful rig
    /// or restore, since both can tolerate a failed step.
    pub fn may_hide_a_full_disk(&self) -> bool {
        match self {
            Self::Agent(Ok(outcome)) => matches!(outcome.end, End::Failed(_)),
            Self::Branches(BranchesOutcome::Failed(_))
            | Self::Decision(_)
            | Self::Command(Err(_))
            | Self::Rig(_)
            | Self::Checks(_)
            | Self::Sentinels(Err(_))
            | Self::Restore(_) => true,
            _ => false,
        }
    }
}

/// Why a job could not be done. The engine only reports it.
#[derive(Debug)]
pub struct JobError(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for JobError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

/// Required sentinels that could not load.
#[derive(Debug)]
pub struct SentinelsRefused {
    pub refs: Vec<String>,
    pub reasons: String,
}

/// Why a job did not finish.
#[derive(Debug)]
pub enum Halt<E> {
    Stopped,
    Failed(E),
}

/// One attempt of one codon, as its jobs need it.
#[derive(Debug, Clone)]
pub struct Task {
    pub id: CodonId,
    pub codon: Arc<Codon>,
    pub run: RunId,
    pub iteration: Option<u32>,
    /// The agent log, relative to the execution directory.
    pub log: PathBuf,
}

#[derive(Debug)]
pub struct CheckpointJob {
    /// The full name of the git reference to move.
    pub reference: String,
    /// `None` for the store's first commit.
    pub parent: Option<Sha>,
    pub patterns: Arc<[String]>,
    pub message: String,
}

#[derive(Debug)]
pub struct AgentJob {
    pub task: Task,
    pub continues: Option<Session>,
    /// In place of `continues`: the agent logs, oldest first, of a conversation that moves here from
    /// another harness.
    pub told_from: Vec<PathBuf>,
    pub ask: PromptKind,
    /// How many prompts the conversation had before this one.
    pub turn: u32,
    /// The conversation may have had this prompt already.
    pub resumes: bool,
    /// Another harness began this codon, and its conversation is at most retold.
    pub takes_over: bool,
    /// Which of the codon's fallbacks answers, if not its own model.
    pub fallback: Option<usize>,
    /// How much longer the codon may wait for limits to reset.
    pub quota_wait: Duration,
    /// How long the provider may keep failing.
    pub outage_wait: Duration,
    /// What is left of the codon's time limits.
    pub time_left: Option<Duration>,
    pub headroom: crate::protocol::Headroom,
    /// The attempt's first call, which announces the watched files.
    pub is_first: bool,
    /// The earlier codons for the digest, newest first. Empty if the prompt gets no digest.
    pub earlier: Vec<Predecessor>,
    pub retries: u32,
}

#[derive(Debug)]
pub struct BranchesJob {
    pub task: Task,
    /// What earlier attempts left. With `None` the items are still to be listed.
    pub known: Option<Branches>,
    /// These two are for a new [`Listing`](super::Listing).
    pub folder: PathBuf,
    pub reuses: bool,
    /// The step has failed, and is tried again. After a mere interruption, failed branches stay so.
    pub retries_failed: bool,
    /// Under `--sample` it does not pause, since a later step has items too.
    pub hands_on_sample: bool,
}

/// What the agent is asked.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum PromptKind {
    #[default]
    Prompt,
    Extension,
    /// What the checks found.
    Repair(String),
}

#[derive(Debug)]
pub struct DeliveryJob {
    /// The execution's first run, which tells it from an earlier one in the same directory.
    pub execution: RunId,
    /// Oldest first.
    pub attempts: Vec<AttemptOutputs>,
    /// Set once the execution is complete: the attempts whose outputs are current.
    pub current_attempts: Option<BTreeSet<usize>>,
}

/// An attempt whose outputs belong in the output directory.
#[derive(Debug)]
pub struct AttemptOutputs {
    pub number: usize,
    pub task: Task,
    pub was_delivered: bool,
    /// A limit kept it from writing all of its outputs.
    pub was_cut: bool,
    /// No other codon has worked since.
    pub is_in_workspace: bool,
    /// The codon and loop whose archiving followed it, and the checkpoint before that.
    pub archivers: Vec<String>,
    pub checkpoint: Option<Sha>,
    /// The workspace as the attempt left it, without what it archived.
    pub saved: Option<Saved>,
}

#[derive(Debug)]
pub struct ArchiveJob {
    pub owner: ArchiveOwner,
    pub globs: Globs,
    pub checkpoint: Option<Sha>,
}

#[derive(Debug)]
pub enum ArchiveOwner {
    Codon { id: CodonId, within: Option<LoopContext> },
    Loop(crate::protocol::ItemId),
}

#[derive(Debug, Clone)]
pub struct Recovery {
    pub branch: String,
    pub sha: Sha,
    /// The store's first commit, which stands for the beginning.
    pub initial: Sha,
}

/// The file side of a rollback.
#[derive(Debug)]
pub struct RestoreJob {
    pub recovery: Recovery,
    /// The snapshot that undoes this rollback: `recovery`, unless a crash cut a first try short.
    pub undo_key: Sha,
    /// `None` if the target has no image.
    pub rewind_plan: Option<RewindPlan>,
    /// Newest first.
    pub undone: Vec<UndoneAttempt>,
    /// When the rigs ran whose commands are no part of the target, and those whose commands are.
    pub rigs_undone: Vec<Range<Time>>,
    pub rigs_kept: Vec<Range<Time>>,
    /// The undone checkpoints. The files that were archived at them return to the workspace.
    pub abandoned: Vec<Sha>,
    pub target: RestoreTarget,
}

#[derive(Debug)]
pub struct UndoneAttempt {
    pub codon: CodonId,
    pub name: String,
    pub checkpoint: Option<(CheckpointType, Sha)>,
    /// What its rig copied and no remaining attempt also supplied.
    pub rig_targets: Vec<PathBuf>,
    /// The files that it began to track, as it found them.
    pub tracking: Option<Tracking>,
}

#[derive(Debug, Clone)]
pub struct RestoreTarget {
    pub codon: CodonId,
    pub name: String,
    pub kind: String,
    pub sha: Sha,
    pub scope: RestoreScope,
}

#[derive(Debug, Clone)]
pub enum RestoreScope {
    /// `rearchive` takes the files that were archived at this checkpoint out of the workspace again.
    Tracked { patterns: Arc<[String]>, rearchive: bool },
    /// The target is a recovery snapshot, so an earlier rollback is being undone.
    Everything,
}

/// How long sentinels get to finish their calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drain {
    Full,
    /// Someone is waiting for the codon to stop.
    Hurried,
}

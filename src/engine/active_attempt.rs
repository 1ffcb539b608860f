//! The attempt that is under way. Unlike `Attempt`, none of this is stored.

use std::sync::Arc;
use std::time::Duration;

use super::budget::{LimitHit, Limits};
use super::fact::{AttemptEnd, AttemptId};
use super::leases::Lessees;
use super::{Pause, Task};
use crate::hank::harnesses::{HarnessKind, Session};
use crate::hank::plan::OnExceeded;
use crate::model::catalog::Model;
use crate::protocol::{PromptMetadata, Time, Tokens};

/// The state that the engine needs only until the attempt has ended.
pub struct ActiveAttempt {
    pub id: AttemptId,
    pub task: Task,
    pub stage: Stage,
    pub run_rig: bool,
    pub limits: Limits,
    pub limit_hit: Option<LimitHit>,
    pub interrupt: Option<Interrupt>,
    pub continues: Option<Session>,
    pub prompt_metadata: Option<PromptMetadata>,
    /// Which of the codon's fallbacks has taken over.
    pub fallback: Option<usize>,
    /// The exit code of the harness's last call, or -1.
    pub exit_code: i32,
    /// Cost and tokens when the current call of the harness began.
    pub before_turn: (f64, Tokens),
    pub lessees: Lessees,
}

impl ActiveAttempt {
    /// Whether its verdict is decided, so that an interrupt can only speed up its end.
    pub fn is_decided(&self) -> bool {
        matches!(
            self.stage,
            Stage::DrainingSentinels(_) | Stage::FinalCheckpoint(_) | Stage::UnloadingSentinels(_)
        )
    }

    pub fn model(&self) -> &Model {
        let agent = self.task.codon.working_agent();
        self.fallback.map_or(&agent.model, |index| &agent.fallbacks[index].model)
    }

    /// The one planned for [`Self::model`]. The conversation may be on another.
    pub fn harness(&self) -> HarnessKind {
        let agent = self.task.codon.working_agent();
        self.fallback.map_or(agent.harness, |index| agent.fallbacks[index].harness)
    }

    /// What to do about `limit_hit`, if a limit is reached.
    pub fn on_exceeded(&self) -> Option<OnExceeded> {
        self.limit_hit.as_ref().map(|limit_hit| limit_hit.action(&self.task.codon))
    }

    /// Whether a limit is reached that stops the run instead of ending the codon.
    pub fn must_pause(&self) -> bool {
        self.on_exceeded() == Some(OnExceeded::Pause)
    }

    pub fn is_ending(&self) -> bool {
        self.interrupt.is_some() || self.is_decided()
    }

    pub fn deadline(&self) -> Option<Time> {
        // Checks have their own timeouts, and still run after a budget has stopped the agent.
        self.limits
            .deadline()
            .filter(|_| !self.is_ending() && !matches!(self.stage, Stage::Verifying))
    }
}

/// The job that the attempt is waiting for.
pub enum Stage {
    Baseline(Arc<[String]>),
    Rig { started: Time },
    LoadingSentinels { rig_took: Option<Duration> },
    RigCheckpoint { rig_took: Duration },
    Agent,
    Command,
    Branches,
    AwaitingQuota,
    Verifying,
    DrainingSentinels(PendingEnd),
    FinalCheckpoint(PendingEnd),
    UnloadingSentinels(PendingEnd),
}

/// Why someone ended an attempt early. A later variant outranks an earlier one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interrupt {
    Shutdown,
    Skip,
    ForceStop(String),
}

/// Why an attempt starts, which decides whether its rig runs and what it inherits.
#[derive(Debug, Clone, Copy)]
pub enum StartMode {
    /// The rig runs, unless a rollback has just restored its result.
    Plain,
    WithoutRig,
    /// Its conditions say that it need not run.
    PassingOver,
    RetryOf(AttemptId),
    /// A retry that a client skipped before it began.
    Skipping(AttemptId),
    /// Continues this interrupted attempt, with its files and its conversation.
    Resuming(AttemptId),
}

/// A decided ending that waits for its checkpoint.
pub struct PendingEnd {
    pub ending: AttemptEnd,
    pub next: Next,
}

/// What follows an attempt.
#[derive(Debug, Clone, PartialEq)]
pub enum Next {
    Finalize,
    Retry {
        max: u32,
        after: Duration,
    },
    AwaitCommand,
    PauseAtLimit,
    /// One of its branches has paused.
    Pause(Pause),
    FailRun,
}

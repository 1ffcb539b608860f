//! One try of one codon, as the facts so far describe it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::PromptKind;
use super::basis::Basis;
use super::branches::Branches;
use super::budget::ConfiguredLimits;
use super::fact::{
    Answer, AttemptEnd, AttemptId, AttemptStart, PassedOver, PlanChange, QuotaWait, Slot, Tracking,
    Verdict, Verification,
};
use crate::hank::harnesses::Session;
use crate::protocol::{
    BudgetLimits, CheckpointType, CodonId, CodonStatus, FileList, Purpose, SentinelState,
    SessionId, Sha, Time, Tokens,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Attempt {
    pub id: AttemptId,
    /// An index into the runs.
    pub run: usize,
    /// The attempt before it on its line of history.
    pub parent: Option<AttemptId>,
    /// The attempt before it of the same codon and iteration, on any line.
    pub(super) earlier_of_codon: Option<AttemptId>,
    pub start: AttemptStart,
    /// The inputs that its result depends on, or those for which `--keep-completed` accepted it.
    pub basis: Option<Basis>,
    /// Whether `--keep-completed` accepted it, and despite which changes of the plan.
    pub kept: bool,
    pub kept_despite: Vec<PlanChange>,
    /// The time charged to its loop: from its start to the start of the next attempt.
    pub(super) loop_time: Duration,
    pub bounds: Option<ConfiguredLimits>,
    pub reopened: bool,
    pub started: Time,
    /// How long the process was suspended during the attempt, and how much of that was after the
    /// agent's launch.
    pub(super) frozen: Duration,
    pub(super) frozen_at_work: Duration,
    pub status: CodonStatus,
    pub previous_status: CodonStatus,
    /// The accumulated `checkpointedFiles`.
    pub patterns: Arc<[String]>,
    pub tracking: Option<Tracking>,
    pub rig_checkpoint: Option<Sha>,
    pub final_checkpoint: Option<Sha>,
    /// The newest checkpoint on its line, which the next one is committed on.
    pub tip: Option<Sha>,
    /// The newest commit on its line that covers all of `patterns`.
    pub files: Option<Sha>,
    /// Set once its agent is launched.
    pub limits: Option<BudgetLimits>,
    pub(super) launched: Option<Time>,
    pub previous_session: Option<SessionId>,
    pub session: Option<Session>,
    /// Stands in for a session's id once a step with no agent has begun its work.
    pub work_id: Option<SessionId>,
    pub cost: f64,
    pub tokens: Tokens,
    /// Spend by purpose and model, as the replies reported it. The harness's totals may differ.
    pub spendings: Vec<Spending>,
    pub replies: u32,
    pub progress: Progress,
    pub sentinels: Vec<SentinelState>,
    pub ending: Option<(Time, AttemptEnd)>,
    pub delivered: bool,
    pub delivery: DeliveryState,
    /// What it has put in the output directory.
    pub outputs: Option<FileList>,
    /// Whether the command of each loop succeeded after it. 0 is the innermost loop.
    pub loop_checks: BTreeMap<usize, bool>,
    pub finalized: bool,
    /// How many of its loops it left early, from the innermost.
    pub loops_left: usize,
    pub accepted: bool,
    /// A person rolled it back, or named it or an earlier step with `--from`.
    pub undone_on_request: bool,
}

/// Whether the copying of an attempt's outputs keeps it from counting as completed.
#[derive(Debug, Clone, PartialEq)]
pub enum DeliveryState {
    /// It is over, has not begun, or is not needed.
    Settled,
    UnderWay,
    Failed(String),
}

/// How far a codon's conversation has come. An attempt that resumes another starts with this.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    pub extensions: u32,
    pub repairs: u32,
    pub asked: PromptKind,
    /// The agent's answer to `asked`, once it is complete.
    pub answer: Option<Answer>,
    /// One before each repair, and one after the last.
    pub verifications: Vec<Verification>,
    /// A path in the data that the agent wrote to, and has not been told of.
    pub undone_write: Option<String>,
    /// The model that replied last.
    pub model: Option<String>,
    /// The agent's last message.
    pub said: Option<String>,
    /// The last line that its command printed, or how its branches went.
    pub printed: Option<String>,
    pub branches: Option<Branches>,
    /// The latest wait for a provider's limit to reset.
    pub quota_wait: Option<QuotaWait>,
    /// The sum of all such waits, with the latest counted in full even if it is not over.
    pub(super) quota_wait_total: Duration,
    /// What the interrupted attempts used of the codon's limits.
    pub used: Used,
}

impl Progress {
    pub fn quota_waited(&self, now: Time) -> Duration {
        let to_come = self.quota_wait.as_ref().map(|wait| wait.until.since(now));
        self.quota_wait_total.saturating_sub(to_come.unwrap_or_default())
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Used {
    pub cost: f64,
    pub tokens: Tokens,
    pub time: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Spending {
    pub codon: CodonId,
    /// `None` for the codon's own agent.
    pub purpose: Option<Purpose>,
    pub model: String,
    pub cost: f64,
    pub tokens: Tokens,
}

impl Attempt {
    pub fn slot(&self) -> &Slot {
        &self.start.slot
    }

    pub fn codon_id(&self) -> CodonId {
        self.slot().id()
    }

    pub fn ending(&self) -> Option<&AttemptEnd> {
        self.ending.as_ref().map(|(_, ending)| ending)
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.ending().map(|ending| &ending.verdict)
    }

    /// Set once its work has begun.
    pub fn session_id(&self) -> Option<&SessionId> {
        self.session.as_ref().map(|session| &session.id).or(self.work_id.as_ref())
    }

    pub fn passed_over(&self) -> Option<&PassedOver> {
        self.start.passed_over.as_ref().filter(|_| self.verdict() == Some(&Verdict::Skipped))
    }

    pub fn was_not_run(&self) -> bool {
        self.ending().is_some_and(|ending| ending.not_run)
    }

    pub fn succeeded(&self) -> bool {
        self.verdict() == Some(&Verdict::Completed) && !self.was_not_run() && !self.reopened
    }

    /// Whether it succeeded, was skipped, or failed under `onFailure: "ignore"`.
    pub fn has_a_result(&self) -> bool {
        match self.verdict() {
            Some(Verdict::Skipped) => true,
            Some(Verdict::Ignored(_)) => !self.was_not_run(),
            _ => self.succeeded(),
        }
    }

    pub fn reached_a_limit(&self) -> bool {
        self.ending().is_some_and(|ending| ending.budget_exceeded.is_some())
    }

    /// Whether the agent finished its answer, and no check has failed it.
    pub fn has_answered(&self) -> bool {
        self.progress.answer.is_some() && !self.has_failed_checks()
    }

    pub fn has_failed_checks(&self) -> bool {
        self.progress.verifications.last().is_some_and(|last| !last.is_pass())
    }

    /// Whether it was imported from an execution of the reference.
    pub fn is_imported(&self) -> bool {
        self.start.basis.is_none() && self.start.inputs.is_none()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.verdict(), Some(Verdict::Failed(_)))
    }

    /// The progress that a resuming attempt starts with. A failure resets the time waited for
    /// quotas.
    pub(super) fn progress_to_resume(&self, now: Time) -> Progress {
        let quota_wait_total =
            if self.has_failed() { Duration::ZERO } else { self.progress.quota_wait_total };
        Progress { used: self.used(now), quota_wait_total, ..self.progress.clone() }
    }

    /// Whether a resume goes on after it, rather than running its codon again.
    pub fn is_done(&self) -> bool {
        self.has_a_result() || self.accepted
    }

    /// Whether its loop's `terminateOn` has been applied after it.
    pub fn has_passed_loop_rule(&self) -> bool {
        self.finalized || !self.loop_checks.is_empty()
    }

    pub fn needs_finalizing(&self) -> bool {
        !self.finalized
            && !self.reopened
            && matches!(
                self.verdict(),
                Some(Verdict::Completed | Verdict::Skipped | Verdict::Ignored(_))
            )
    }

    pub fn duration(&self, now: Time) -> Duration {
        let until = self.ending.as_ref().map_or(now, |(ended, _)| *ended);
        until.since(self.started).saturating_sub(self.frozen)
    }

    /// How much of the codon's limits it has used, together with the interrupted attempts that it
    /// resumes.
    pub fn used(&self, now: Time) -> Used {
        let Used { cost, mut tokens, time } = self.progress.used;
        tokens += self.tokens;
        let until = self.ending.as_ref().map_or(now, |(ended, _)| *ended);
        let worked = self.launched.map_or(Duration::ZERO, |launched| until.since(launched));
        Used {
            cost: cost + self.cost,
            tokens,
            time: time + worked.saturating_sub(self.frozen_at_work),
        }
    }

    /// Oldest first.
    pub fn checkpoints(&self) -> impl DoubleEndedIterator<Item = (CheckpointType, &Sha)> {
        let rig = self.rig_checkpoint.as_ref().map(|sha| (CheckpointType::RigSetup, sha));
        let last = self.verdict().map(Verdict::checkpoint_type).zip(self.final_checkpoint.as_ref());
        rig.into_iter().chain(last)
    }

    pub(super) fn move_to(&mut self, status: CodonStatus) {
        self.previous_status = std::mem::replace(&mut self.status, status);
    }

    pub(super) fn end(&mut self, at: Time, ending: AttemptEnd) {
        self.move_to(match ending.verdict {
            Verdict::Completed => CodonStatus::Completed,
            Verdict::Skipped => CodonStatus::Skipped,
            _ => CodonStatus::Failed,
        });
        self.ending = Some((at, ending));
    }
}

//! All that is known of an execution: the fold of its facts. Applying one takes constant time.

use std::collections::HashMap;
use std::ops::Index;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::fact::{
    Answer, AttemptId, Cursor, Destination, Ending, Fact, Opening, Position, QuotaWait, Slot, Step,
    Tracking, Verdict, Verification,
};
use super::{Ask, Spending};
use crate::harness::Session;
use crate::protocol::{
    BudgetLimits, CheckpointType, CodonId, CodonStatus, Failure, FailureType, ItemId, RunId,
    RunStatus, SentinelState, SessionId, Sha, StartingConditions, Time, Tokens,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct History {
    /// Oldest first.
    pub(super) runs: Vec<Run>,
    pub(super) attempts: Vec<Attempt>,
    pub(super) position: Position,
    pub(super) ledger: Ledger,
    /// Oldest first: each rollback's snapshot, and the position that it left.
    pub(super) recoveries: Vec<(Sha, Position)>,
    pub(super) owed_rollback: Option<Destination>,
    /// The working time of the runs that have ended. Downtime is not in it.
    earlier_time: Duration,
    loop_time: HashMap<ItemId, Duration>,
    /// The loop whose clock is running, and since when.
    timed_loop: Option<(ItemId, Time)>,
    pub(super) last_fact: Time,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    pub id: RunId,
    pub pid: u32,
    pub conditions: StartingConditions,
    pub status: RunStatus,
    pub started: Time,
    pub ended: Option<Time>,
    pub cost: f64,
    pub pause: Option<super::Pause>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Attempt {
    pub id: AttemptId,
    /// An index into the runs.
    pub run: usize,
    /// The attempt before it on its line of history.
    pub parent: Option<AttemptId>,
    pub opening: Opening,
    pub started: Time,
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
    launched: Option<Time>,
    pub previous_session: Option<SessionId>,
    pub session: Option<Session>,
    pub cost: f64,
    pub tokens: Tokens,
    /// By purpose and model, before any closing totals.
    pub spendings: Vec<Spending>,
    pub replies: u32,
    pub progress: Progress,
    pub sentinels: Vec<SentinelState>,
    pub ending: Option<(Time, Ending)>,
    pub delivered: bool,
    pub loop_check_passed: Option<bool>,
    pub settled: bool,
    pub ended_loop: bool,
    pub accepted: bool,
}

/// How far a codon's conversation has come. An attempt that resumes another starts with this.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    pub extensions: u32,
    pub repairs: u32,
    pub asked: Ask,
    /// Of what was last asked.
    pub answer: Option<Answer>,
    /// One before each repair, and one after the last.
    pub verifications: Vec<Verification>,
    /// The latest.
    pub quota_wait: Option<QuotaWait>,
    /// The length of every wait, with all of the latest.
    quota_booked: Duration,
    /// What the interrupted attempts used of the codon's limits.
    pub used: Used,
}

impl Progress {
    pub fn quota_waited(&self, now: Time) -> Duration {
        let to_come = self.quota_wait.as_ref().map(|wait| wait.until.since(now));
        self.quota_booked.saturating_sub(to_come.unwrap_or_default())
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Used {
    pub cost: f64,
    pub tokens: Tokens,
    pub time: Duration,
}

/// Every dollar spent, abandoned attempts included.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Ledger {
    /// What the codons' agents spent.
    pub agents: f64,
    /// What was spent beside them, as by sentinels.
    pub side: f64,
    by_item: HashMap<ItemId, f64>,
    by_codon: HashMap<CodonId, f64>,
}

impl Ledger {
    pub fn total(&self) -> f64 {
        self.agents + self.side
    }

    pub fn of_item(&self, item: &ItemId) -> f64 {
        self.by_item.get(item).copied().unwrap_or_default()
    }

    pub fn of_codon(&self, codon: &CodonId) -> f64 {
        self.by_codon.get(codon).copied().unwrap_or_default()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it names a run or an attempt that does not exist")]
pub struct Misfit;

impl Attempt {
    pub fn slot(&self) -> &Slot {
        &self.opening.slot
    }

    pub fn codon_id(&self) -> CodonId {
        self.slot().id()
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.ending.as_ref().map(|(_, ending)| ending)
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.ending().map(|ending| &ending.verdict)
    }

    pub fn was_not_run(&self) -> bool {
        self.ending().is_some_and(|ending| ending.not_run)
    }

    pub fn succeeded(&self) -> bool {
        self.verdict() == Some(&Verdict::Completed) && !self.was_not_run()
    }

    /// Whether a resume goes on after it, rather than running its codon again.
    pub fn is_done(&self) -> bool {
        let ignored = matches!(self.verdict(), Some(Verdict::Ignored(_))) && !self.was_not_run();
        self.succeeded() || ignored || self.accepted
    }

    pub fn needs_settling(&self) -> bool {
        !self.settled
            && matches!(
                self.verdict(),
                Some(Verdict::Completed | Verdict::Skipped | Verdict::Ignored(_))
            )
    }

    pub fn duration(&self, now: Time) -> Duration {
        self.ending.as_ref().map_or(now, |(ended, _)| *ended).since(self.started)
    }

    /// Of the codon's limits, with the interrupted attempts that it resumes.
    pub fn used(&self, now: Time) -> Used {
        let Used { cost, mut tokens, time } = self.progress.used;
        tokens += self.tokens;
        let until = self.ending.as_ref().map_or(now, |(ended, _)| *ended);
        let worked = self.launched.map_or(Duration::ZERO, |launched| until.since(launched));
        Used { cost: cost + self.cost, tokens, time: time + worked }
    }

    /// Oldest first.
    pub fn checkpoints(&self) -> impl DoubleEndedIterator<Item = (CheckpointType, &Sha)> {
        let rig = self.rig_checkpoint.as_ref().map(|sha| (CheckpointType::RigSetup, sha));
        let last = self.verdict().map(Verdict::checkpoint_type).zip(self.final_checkpoint.as_ref());
        rig.into_iter().chain(last)
    }

    fn move_to(&mut self, status: CodonStatus) {
        self.previous_status = std::mem::replace(&mut self.status, status);
    }

    fn end(&mut self, at: Time, ending: Ending) {
        self.move_to(match ending.verdict {
            Verdict::Completed => CodonStatus::Completed,
            Verdict::Skipped => CodonStatus::Skipped,
            _ => CodonStatus::Failed,
        });
        self.ending = Some((at, ending));
    }
}

impl Index<AttemptId> for History {
    type Output = Attempt;

    fn index(&self, id: AttemptId) -> &Attempt {
        &self.attempts[id.0]
    }
}

impl History {
    pub fn apply(&mut self, at: Time, fact: &Fact) -> Result<(), Misfit> {
        match fact {
            Fact::RunStarted { run, pid, conditions, position } => {
                self.move_to(position)?;
                self.owed_rollback = None;
                self.runs.push(Run {
                    pause: None,
                    id: run.clone(),
                    pid: *pid,
                    conditions: conditions.clone(),
                    status: RunStatus::Running,
                    started: at,
                    ended: None,
                    cost: 0.0,
                });
            }
            Fact::RunCompleted => self.end_run(RunStatus::Completed, at)?,
            Fact::RunFailed => self.end_run(RunStatus::Failed, at)?,
            Fact::Paused(pause) => {
                if let Some(run) = self.runs.last_mut() {
                    run.pause = Some(pause.clone());
                }
            }
            Fact::RunCrashed => self.end_run(RunStatus::Crashed, at)?,
            Fact::AttemptStarted(opening) => self.open_attempt(at, opening)?,
            Fact::Attempt { attempt, step } => self.advance_attempt(at, *attempt, step)?,
            Fact::RollbackBegan { recovery, destination } => {
                // A rollback taken up again after a crash saves half-restored files, not worth undoing to.
                if self.owed_rollback.is_none() {
                    self.recoveries.push((recovery.clone(), self.position.clone()));
                }
                self.owed_rollback = Some(destination.clone());
            }
        }
        self.last_fact = at;
        Ok(())
    }

    /// For each codon on the current line, its last try and that try's automatic predecessors, each
    /// as its agent logs: one, and one more for each resume. All are oldest first, and relative to
    /// the execution directory.
    pub fn logs_to_replay(&self) -> HashMap<CodonId, Vec<Vec<PathBuf>>> {
        let mut logs = HashMap::new();
        for attempt in self.line().filter(|attempt| attempt.session.is_some()) {
            logs.entry(attempt.codon_id()).or_insert_with(|| {
                let mut attempts: Vec<_> =
                    self.tries(attempt.id).filter(|earlier| earlier.session.is_some()).collect();
                attempts.reverse();
                let tries = attempts.chunk_by(|_, later| later.opening.resumes.is_some());
                tries.map(|one| one.iter().map(|part| part.opening.log.clone()).collect()).collect()
            });
        }
        logs
    }

    pub(super) fn current_run(&self) -> Option<&Run> {
        self.runs.last().filter(|run| run.status == RunStatus::Running)
    }

    pub(super) fn run_of(&self, attempt: &Attempt) -> &Run {
        &self.runs[attempt.run]
    }

    pub(super) fn head(&self) -> Option<&Attempt> {
        self.line().next()
    }

    /// The current line of history, newest first.
    pub(super) fn line(&self) -> impl Iterator<Item = &Attempt> + Clone {
        self.line_from(self.position.head)
    }

    pub(super) fn line_from(
        &self,
        head: Option<AttemptId>,
    ) -> impl Iterator<Item = &Attempt> + Clone {
        std::iter::successors(head.map(|id| &self[id]), |attempt| {
            attempt.parent.map(|id| &self[id])
        })
    }

    /// The attempt and those before it that it retries or resumes, newest first.
    pub(super) fn tries(&self, id: AttemptId) -> impl Iterator<Item = &Attempt> {
        std::iter::successors(Some(&self[id]), |attempt| {
            let follows = attempt.opening.retries > 0 || attempt.opening.resumes.is_some();
            attempt.parent.filter(|_| follows).map(|parent| &self[parent])
        })
    }

    /// The newest conversation of the attempt or of those that it resumes.
    pub(super) fn conversation(&self, id: AttemptId) -> Option<&Session> {
        let resumed = |attempt: &&Attempt| attempt.opening.resumes.map(|id| &self[id]);
        std::iter::successors(Some(&self[id]), resumed).find_map(|attempt| attempt.session.as_ref())
    }

    /// The attempts of the current run, newest first.
    pub(super) fn of_current_run(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().rev().take_while(|attempt| attempt.run + 1 == self.runs.len())
    }

    pub(super) fn run_time(&self, now: Time) -> Duration {
        self.earlier_time + self.current_run().map_or(Duration::ZERO, |run| now.since(run.started))
    }

    pub(super) fn loop_time(&self, id: &ItemId, now: Time) -> Duration {
        let running = self.timed_loop.as_ref().filter(|(timed, _)| timed == id);
        self.loop_time.get(id).copied().unwrap_or_default()
            + running.map_or(Duration::ZERO, |(_, since)| now.since(*since))
    }

    fn attempt_mut(&mut self, id: AttemptId) -> Result<&mut Attempt, Misfit> {
        self.attempts.get_mut(id.0).ok_or(Misfit)
    }

    fn move_to(&mut self, position: &Position) -> Result<(), Misfit> {
        for id in position.head.into_iter().chain(position.cursor.attempt()) {
            self.attempt_mut(id)?.accepted |= position.cursor == Cursor::Accepted(id);
        }
        self.position = position.clone();
        Ok(())
    }

    fn end_run(&mut self, status: RunStatus, at: Time) -> Result<(), Misfit> {
        // A crash is noticed at the next start, but the work stopped at its last fact.
        let worked_until = if status == RunStatus::Crashed { self.last_fact } else { at };
        let run = self.runs.last_mut().ok_or(Misfit)?;
        run.status = status;
        run.ended = Some(at);
        self.earlier_time += worked_until.since(run.started);
        self.stop_loop_clock(worked_until);
        if let Some(attempt) = self.attempts.last_mut().filter(|attempt| attempt.ending.is_none()) {
            let failure = Failure::new(FailureType::Unknown, false, "Server crashed");
            attempt.end(worked_until, Ending::of(Verdict::Interrupted(failure)));
        }
        Ok(())
    }

    fn stop_loop_clock(&mut self, at: Time) {
        if let Some((id, since)) = self.timed_loop.take() {
            *self.loop_time.entry(id).or_default() += at.since(since);
        }
    }

    fn open_attempt(&mut self, at: Time, opening: &Opening) -> Result<(), Misfit> {
        let run = self.runs.len().checked_sub(1).ok_or(Misfit)?;
        let prepared =
            opening.prepared_by.map(|id| self.attempts.get(id.0).ok_or(Misfit)).transpose()?;
        let resumed =
            opening.resumes.map(|id| self.attempts.get(id.0).ok_or(Misfit)).transpose()?;
        let parent = self.head();
        // After a rollback to a rig checkpoint, the files are that checkpoint's and not the parent's.
        let restored = prepared.filter(|prepared| Some(prepared.id) != self.position.head);
        let inherit = |of_parent: fn(&Attempt) -> &Option<Sha>| match restored {
            Some(prepared) => prepared.rig_checkpoint.clone(),
            None => parent.and_then(|parent| of_parent(parent).clone()),
        };
        let id = AttemptId(self.attempts.len());
        let attempt = Attempt {
            id,
            run,
            parent: self.position.head,
            opening: opening.clone(),
            started: at,
            status: CodonStatus::Preparing,
            previous_status: CodonStatus::Preparing,
            patterns: restored.or(parent).map(|source| source.patterns.clone()).unwrap_or_default(),
            tracking: restored.and_then(|prepared| prepared.tracking.clone()),
            rig_checkpoint: prepared.and_then(|prepared| prepared.rig_checkpoint.clone()),
            final_checkpoint: None,
            tip: inherit(|parent| &parent.tip),
            files: inherit(|parent| &parent.files),
            limits: None,
            launched: None,
            previous_session: None,
            session: None,
            cost: 0.0,
            tokens: Tokens::default(),
            spendings: Vec::new(),
            replies: 0,
            progress: resumed
                .map(|resumed| Progress { used: resumed.used(at), ..resumed.progress.clone() })
                .unwrap_or_default(),
            sentinels: Vec::new(),
            ending: None,
            delivered: false,
            loop_check_passed: None,
            settled: false,
            ended_loop: false,
            accepted: false,
        };
        self.attempts.push(attempt);
        self.position = Position { head: Some(id), cursor: Cursor::After(id) };
        self.stop_loop_clock(at);
        self.timed_loop = opening.slot.within.as_ref().map(|context| (context.loop_id.clone(), at));
        Ok(())
    }

    fn advance_attempt(&mut self, at: Time, id: AttemptId, step: &Step) -> Result<(), Misfit> {
        let attempt = self.attempt_mut(id)?;
        let cost_before = attempt.cost;
        match step {
            Step::Tracking(tracking) => {
                attempt.patterns = tracking.patterns.clone();
                attempt.files = tracking.baseline.clone();
                // An inherited baseline is older, and so the one that undoes more.
                attempt.tracking.get_or_insert_with(|| tracking.clone());
            }
            Step::Starting => attempt.move_to(CodonStatus::Starting),
            Step::Launched { limits, previous_session } => {
                attempt.limits = Some(*limits);
                attempt.launched = Some(at);
                attempt.previous_session = previous_session.clone();
                attempt.move_to(CodonStatus::Initializing);
            }
            Step::SessionOpened(session) => {
                attempt.session = Some(session.clone());
                attempt.move_to(CodonStatus::Running);
            }
            Step::Spent { model, cost, tokens } => {
                attempt.book(None, model, *cost, *tokens);
                attempt.cost += cost;
                attempt.tokens += *tokens;
            }
            Step::Replied => attempt.replies += 1,
            Step::Totalled { cost, tokens } => (attempt.cost, attempt.tokens) = (*cost, *tokens),
            Step::SessionReplaced(session) => attempt.session = Some(session.clone()),
            Step::Answered(answer) => attempt.progress.answer = Some(*answer),
            Step::Extended => {
                attempt.progress.extensions += 1;
                (attempt.progress.asked, attempt.progress.answer) = (Ask::Extension, None);
            }
            Step::RepairAsked(report) => {
                attempt.progress.repairs += 1;
                (attempt.progress.asked, attempt.progress.answer) =
                    (Ask::Repair(report.clone()), None);
            }
            Step::Verified(result) => {
                // A resume checks the same work again.
                attempt.progress.verifications.truncate(attempt.progress.repairs as usize);
                attempt.progress.verifications.push(result.clone());
            }
            Step::AwaitingQuota(wait) => {
                let progress = &mut attempt.progress;
                progress.quota_booked = progress.quota_waited(at) + wait.until.since(at);
                progress.quota_wait = Some(wait.clone());
            }
            Step::Delivered => attempt.delivered = true,
            Step::LoopChecked { passed } => attempt.loop_check_passed = Some(*passed),
            Step::SideSpent(spend) => {
                attempt.book(Some(&spend.purpose), &spend.model, spend.cost, spend.tokens);
                self.ledger.side += spend.cost;
                return Ok(());
            }
            Step::Sentinels(states) => attempt.sentinels = states.clone(),
            Step::DrainingSentinels => attempt.move_to(CodonStatus::CompletingSentinels),
            Step::Checkpointed { kind, sha } => {
                attempt.tip = Some(sha.clone());
                attempt.files = Some(sha.clone());
                match kind {
                    CheckpointType::RigSetup => attempt.rig_checkpoint = Some(sha.clone()),
                    _ => attempt.final_checkpoint = Some(sha.clone()),
                }
            }
            Step::ExitSaved(sha) => attempt.tip = Some(sha.clone()),
            Step::Ended(ending) => attempt.end(at, (**ending).clone()),
            Step::Settled { ended_loop } => {
                (attempt.settled, attempt.ended_loop) = (true, *ended_loop)
            }
        }
        let spent = attempt.cost - cost_before;
        if spent != 0.0 {
            self.charge(id, spent);
        }
        Ok(())
    }

    fn charge(&mut self, id: AttemptId, dollars: f64) {
        let attempt = &self.attempts[id.0];
        self.runs[attempt.run].cost += dollars;
        self.ledger.agents += dollars;
        *self.ledger.by_item.entry(attempt.slot().item().clone()).or_default() += dollars;
        *self.ledger.by_codon.entry(attempt.codon_id()).or_default() += dollars;
    }
}

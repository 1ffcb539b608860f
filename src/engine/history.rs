//! All that is known of an execution, built by applying its facts in order. Each takes constant
//! time, except the first after a rollback.

use std::collections::{HashMap, HashSet};
use std::ops::Index;
use std::time::Duration;

use super::PromptKind;
use super::attempt::{Attempt, DeliveryState};
use super::branches::{BranchFact, Branches};
use super::fact::{
    AboutRun, Answer, AttemptEnd, AttemptId, AttemptStart, AttemptStep, Cursor, Decision,
    Destination, Fact, Position, Verdict,
};
use super::images::Images;
use super::ledger::{Ledger, Spend};
use super::messages::Messages;
use crate::hank::harnesses::Session;
use crate::protocol::{
    CheckpointType, CodonId, CodonStatus, Failure, FailureType, OutputDirectory, RunId, RunOutcome,
    RunStatus, Sha, StartingConditions, Time, Tokens,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct History {
    /// Oldest first.
    pub(super) runs: Vec<Run>,
    pub(super) attempts: Vec<Attempt>,
    /// On any line.
    last_of_codon: HashMap<CodonId, AttemptId>,
    pub(super) position: Position,
    pub(super) ledger: Ledger,
    /// Oldest first: each rollback's snapshot, and the position that it left.
    pub(super) recoveries: Vec<(Sha, Position)>,
    pub(super) pending_rollback: Option<Destination>,
    pub(super) images: Images,
    pub(super) messages: Messages,
    /// See [`Fact::OutOfDate`].
    pub(super) out_of_date: HashSet<CodonId>,
    pub(super) output_directory: Option<OutputDirectory>,
    /// The newest answer of each step's `when` and `unless`.
    pub(super) decisions: HashMap<CodonId, Decision>,
    /// The working time of the runs that have ended. Downtime is not in it.
    earlier_time: Duration,
    /// What the current line has spent. Loops' budgets and shares count only this, so that work
    /// which runs again after a rollback has the budget that it had the first time.
    pub(super) line_spend: Spend,
    loop_time: HashMap<CodonId, Duration>,
    /// The attempt whose loop's clock is running, and since when.
    timed_loop: Option<(AttemptId, Time)>,
    /// How many attempts there were at [`Fact::Forked`].
    pub(super) forked_at: Option<usize>,
    pub(super) last_fact: Time,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    pub id: RunId,
    pub pid: u32,
    pub conditions: StartingConditions,
    pub about: AboutRun,
    pub status: RunStatus,
    pub started: Time,
    pub ended: Option<Time>,
    pub cost: f64,
    pub pause: Option<super::Pause>,
    pub outcome: Option<RunOutcome>,
    /// How long its process was suspended.
    frozen: Duration,
}

impl Run {
    fn worked(&self, until: Time) -> Duration {
        until.since(self.started).saturating_sub(self.frozen)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it names a run or an attempt that does not exist")]
pub struct InconsistentFact;

impl Index<AttemptId> for History {
    type Output = Attempt;

    fn index(&self, id: AttemptId) -> &Attempt {
        &self.attempts[id.0]
    }
}

impl History {
    pub fn apply(&mut self, at: Time, fact: &Fact) -> Result<(), InconsistentFact> {
        self.images.follow(fact, self.position.cursor, &self.attempts);
        match fact {
            // A workspace fact may come between runs, so it must not advance `last_fact`.
            Fact::Workspace(fact) => {
                self.images.apply(fact);
                return Ok(());
            }
            Fact::RunStarted { run, pid, conditions, position, about } => {
                self.move_to(position)?;
                self.pending_rollback = None;
                self.runs.push(Run {
                    pause: None,
                    outcome: None,
                    frozen: Duration::ZERO,
                    id: run.clone(),
                    pid: *pid,
                    conditions: conditions.clone(),
                    about: about.clone(),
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
            Fact::Concluded(outcome) => {
                self.runs.last_mut().ok_or(InconsistentFact)?.outcome = Some((**outcome).clone())
            }
            Fact::Message(fact) => self.messages.apply(fact),
            Fact::OutOfDate(codons) => self.out_of_date.extend(codons.iter().cloned()),
            Fact::Forked => {
                (self.ledger, self.earlier_time, self.output_directory) = Default::default();
                self.forked_at = Some(self.attempts.len());
            }
            Fact::Frozen(span) => self.stop_clocks_for(*span)?,
            Fact::AliveUntil(time) => {
                self.last_fact = self.last_fact.max(*time);
                return Ok(());
            }
            Fact::RunCrashed => self.end_run(RunStatus::Crashed, at)?,
            Fact::AttemptStarted(start) => self.open_attempt(at, start)?,
            Fact::Attempt { attempt, step } => self.advance_attempt(at, *attempt, step)?,
            Fact::OutputDirectory(directory) => self.output_directory = Some(directory.clone()),
            Fact::Decided(decision) => {
                _ = self.decisions.insert(decision.step.clone(), decision.clone())
            }
            Fact::RollbackBegan { recovery, destination, requested } => {
                if *requested {
                    self.forget_on_request(destination);
                }
                // A rollback that is retried after a crash saves half-restored files, which are no
                // target for an undo.
                if self.pending_rollback.is_none() {
                    self.recoveries.push((recovery.clone(), self.position.clone()));
                }
                self.pending_rollback = Some(destination.clone());
            }
        }
        self.last_fact = at;
        Ok(())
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

    /// Each codon's newest attempt on the current line.
    pub(super) fn newest_attempts(&self) -> HashMap<CodonId, &Attempt> {
        let mut newest = HashMap::new();
        for attempt in self.line() {
            newest.entry(attempt.codon_id()).or_insert(attempt);
        }
        newest
    }

    /// As [`Self::newest_attempts`], oldest first.
    pub(super) fn newest_attempts_in_order(&self) -> Vec<&Attempt> {
        let mut attempts: Vec<_> = self.newest_attempts().into_values().collect();
        attempts.sort_by_key(|attempt| attempt.id);
        attempts
    }

    /// The attempt and those before it that it retries or resumes, newest first.
    pub(super) fn tries(&self, id: AttemptId) -> impl Iterator<Item = &Attempt> {
        std::iter::successors(Some(&self[id]), |attempt| {
            let follows = attempt.start.retries > 0 || attempt.start.resumes.is_some();
            attempt.parent.filter(|_| follows).map(|parent| &self[parent])
        })
    }

    /// The attempts before this one at its slot, on any line, newest first.
    pub(super) fn earlier_at_slot(&self, id: AttemptId) -> impl Iterator<Item = &Attempt> {
        let ids = std::iter::successors(Some(id), |id| self[*id].earlier_of_codon);
        ids.skip(1).map(|id| &self[id]).filter(move |it| it.slot().is(self[id].slot()))
    }

    /// The newest conversation of the attempt or of those that it resumes.
    pub(super) fn conversation(&self, id: AttemptId) -> Option<&Session> {
        let resumed = |attempt: &&Attempt| attempt.start.resumes.map(|id| &self[id]);
        std::iter::successors(Some(&self[id]), resumed).find_map(|attempt| attempt.session.as_ref())
    }

    /// The attempts of the current run, newest first.
    pub(super) fn of_current_run(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().rev().take_while(|attempt| attempt.run + 1 == self.runs.len())
    }

    pub(super) fn run_time(&self, now: Time) -> Duration {
        self.earlier_time + self.current_run().map_or(Duration::ZERO, |run| run.worked(now))
    }

    pub(super) fn loop_time(&self, id: &CodonId, now: Time) -> Duration {
        let running = self
            .timed_loop
            .as_ref()
            .filter(|(timed, _)| self[*timed].slot().loop_ids().contains(id));
        self.loop_time.get(id).copied().unwrap_or_default()
            + running.map_or(Duration::ZERO, |(_, since)| now.since(*since))
    }

    /// What a person goes back past is done afresh.
    fn forget_on_request(&mut self, destination: &Destination) {
        self.decisions.clear();
        let Destination::Checkpoint(cursor) = destination else { return };
        let undone =
            self.line().map(|attempt| attempt.id).take_while(|id| Some(*id) != cursor.attempt());
        for id in undone.collect::<Vec<_>>() {
            self.attempts[id.0].undone_on_request = true;
        }
    }

    fn attempt_mut(&mut self, id: AttemptId) -> Result<&mut Attempt, InconsistentFact> {
        self.attempts.get_mut(id.0).ok_or(InconsistentFact)
    }

    fn move_to(&mut self, position: &Position) -> Result<(), InconsistentFact> {
        for id in position.head.into_iter().chain(position.cursor.attempt()) {
            self.attempt_mut(id)?.accepted |= position.cursor == Cursor::Accepted(id);
        }
        let has_moved = self.position.head != position.head;
        self.position = position.clone();
        if has_moved {
            self.recount_line();
        }
        Ok(())
    }

    fn recount_line(&mut self) {
        let (mut spend, mut times) = (Spend::default(), HashMap::<_, Duration>::new());
        for attempt in self.line() {
            spend.add(attempt, attempt.cost);
            add_loop_time(&mut times, attempt);
        }
        (self.line_spend, self.loop_time) = (spend, times);
    }

    fn end_run(&mut self, status: RunStatus, at: Time) -> Result<(), InconsistentFact> {
        // A crash is noticed at the next start, but the work stopped at its last fact.
        let worked_until = if status == RunStatus::Crashed { self.last_fact } else { at };
        let run = self.runs.last_mut().ok_or(InconsistentFact)?;
        run.status = status;
        run.ended = Some(at);
        self.earlier_time += run.worked(worked_until);
        self.stop_loop_clock(worked_until);
        if let Some(attempt) = self.attempts.last_mut().filter(|attempt| attempt.ending.is_none()) {
            let failure = Failure::new(FailureType::Unknown, false, "Server crashed");
            attempt.end(worked_until, AttemptEnd::of(Verdict::Interrupted(failure)));
        }
        let head = self.position.head.map(|id| &mut self.attempts[id.0]);
        if let Some(attempt) = head.filter(|it| it.delivery == DeliveryState::UnderWay) {
            attempt.delivery = DeliveryState::Failed("The run ended first".into());
        }
        Ok(())
    }

    fn stop_clocks_for(&mut self, span: Duration) -> Result<(), InconsistentFact> {
        let run = self.runs.last_mut().ok_or(InconsistentFact)?;
        // An attempt's share is no larger.
        run.frozen = run.frozen.checked_add(span).ok_or(InconsistentFact)?;
        if let Some((_, since)) = &mut self.timed_loop {
            *since = *since + span;
        }
        if let Some(attempt) = self.attempts.last_mut().filter(|attempt| attempt.ending.is_none()) {
            attempt.frozen += span;
            attempt.frozen_at_work += attempt.launched.map_or(Duration::ZERO, |_| span);
        }
        Ok(())
    }

    fn stop_loop_clock(&mut self, at: Time) {
        if let Some((id, since)) = self.timed_loop.take() {
            let attempt = &mut self.attempts[id.0];
            attempt.loop_time = at.since(since);
            add_loop_time(&mut self.loop_time, attempt);
        }
    }

    fn open_attempt(&mut self, at: Time, start: &AttemptStart) -> Result<(), InconsistentFact> {
        let run = self.runs.len().checked_sub(1).ok_or(InconsistentFact)?;
        let prepared = start
            .prepared_by
            .map(|id| self.attempts.get(id.0).ok_or(InconsistentFact))
            .transpose()?;
        let resumed =
            start.resumes.map(|id| self.attempts.get(id.0).ok_or(InconsistentFact)).transpose()?;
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
            earlier_of_codon: self.last_of_codon.get(&start.slot.id()).copied(),
            start: start.clone(),
            basis: start.basis.clone(),
            kept: false,
            kept_despite: Vec::new(),
            loop_time: Duration::ZERO,
            bounds: None,
            reopened: false,
            started: at,
            frozen: Duration::ZERO,
            frozen_at_work: Duration::ZERO,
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
            work_id: None,
            cost: 0.0,
            tokens: Tokens::default(),
            spendings: Vec::new(),
            replies: 0,
            progress: resumed.map(|resumed| resumed.progress_to_resume(at)).unwrap_or_default(),
            sentinels: Vec::new(),
            ending: None,
            delivered: false,
            delivery: DeliveryState::Settled,
            outputs: None,
            loop_checks: Default::default(),
            finalized: false,
            loops_left: 0,
            accepted: false,
            undone_on_request: false,
        };
        self.out_of_date.remove(&attempt.codon_id());
        self.last_of_codon.insert(attempt.codon_id(), id);
        self.attempts.push(attempt);
        self.position = Position { head: Some(id), cursor: Cursor::After(id) };
        self.stop_loop_clock(at);
        self.timed_loop = start.slot.within.as_ref().map(|_| (id, at));
        Ok(())
    }

    fn advance_attempt(
        &mut self,
        at: Time,
        id: AttemptId,
        step: &AttemptStep,
    ) -> Result<(), InconsistentFact> {
        self.ledger.note_model(step);
        if let AttemptStep::Branches(fact) = step
            && let BranchFact::Continued(earlier) = **fact
        {
            let branches = self.attempt_mut(earlier)?.progress.branches.clone();
            self.attempt_mut(id)?.progress.branches = branches;
        }
        let attempt = self.attempt_mut(id)?;
        let spent_before = (attempt.cost, attempt.tokens);
        match step {
            AttemptStep::Tracking(tracking) => {
                attempt.patterns = tracking.patterns.clone();
                attempt.files = tracking.baseline.clone();
                // An inherited baseline is kept, since it is older and so undoes more.
                attempt.tracking.get_or_insert_with(|| tracking.clone());
            }
            AttemptStep::Starting => attempt.move_to(CodonStatus::Starting),
            AttemptStep::Launched { limits, previous_session } => {
                attempt.limits = Some(*limits);
                attempt.launched = Some(at);
                attempt.previous_session = previous_session.clone();
                attempt.move_to(CodonStatus::Initializing);
            }
            AttemptStep::SessionOpened(session) => {
                attempt.session = Some(session.clone());
                attempt.move_to(CodonStatus::Running);
            }
            AttemptStep::WorkBegan(id) => {
                attempt.work_id = Some(id.clone());
                attempt.move_to(CodonStatus::Running);
            }
            AttemptStep::Printed(line) => attempt.progress.printed = Some(line.clone()),
            AttemptStep::Spent { model, cost, tokens } => {
                attempt.spend(model, *cost, *tokens);
                attempt.progress.model = Some(model.clone());
            }
            AttemptStep::Branches(fact) => {
                match &**fact {
                    BranchFact::Listed(listing) => {
                        attempt.progress.branches = Some(Branches::new(listing.clone()))
                    }
                    BranchFact::Spent { model, cost, tokens, .. } => {
                        attempt.spend(model, *cost, *tokens)
                    }
                    BranchFact::Gathered | BranchFact::GatheredSample(..) => {
                        attempt.progress.answer = Some(Answer::Whole)
                    }
                    BranchFact::Continued(_)
                    | BranchFact::Leased { .. }
                    | BranchFact::Ended { .. } => {}
                }
                attempt.progress.branches.as_mut().ok_or(InconsistentFact)?.apply(fact);
            }
            AttemptStep::Said(text) => attempt.progress.said = Some(text.clone()),
            AttemptStep::Replied => attempt.replies = attempt.replies.saturating_add(1),
            AttemptStep::Counted { replies, extensions } => {
                (attempt.replies, attempt.progress.extensions) = (*replies, *extensions)
            }
            AttemptStep::Totalled { cost, tokens } => {
                (attempt.cost, attempt.tokens) = (*cost, *tokens)
            }
            AttemptStep::SessionReplaced(session) => attempt.session = Some(session.clone()),
            AttemptStep::Answered(answer) => attempt.progress.answer = Some(*answer),
            AttemptStep::WroteData(path) => attempt.progress.undone_write = Some(path.clone()),
            AttemptStep::Extended => {
                attempt.progress.extensions = attempt.progress.extensions.saturating_add(1);
                (attempt.progress.asked, attempt.progress.answer) = (PromptKind::Extension, None);
            }
            AttemptStep::RepairAsked(report) | AttemptStep::Reopened(report) => {
                attempt.reopened = matches!(step, AttemptStep::Reopened(_));
                attempt.progress.repairs += 1;
                attempt.progress.undone_write = None;
                (attempt.progress.asked, attempt.progress.answer) =
                    (PromptKind::Repair(report.clone()), None);
            }
            AttemptStep::Verified(result) => {
                // A resume checks the same work again.
                attempt.progress.verifications.truncate(attempt.progress.repairs as usize);
                attempt.progress.verifications.push(result.clone());
            }
            AttemptStep::AwaitingQuota(wait) => {
                let progress = &mut attempt.progress;
                progress.quota_wait_total = progress.quota_waited(at) + wait.until.since(at);
                progress.quota_wait = Some(wait.clone());
            }
            AttemptStep::PromptsSent(digest) => {
                attempt.basis.iter_mut().for_each(|basis| basis.codon.prompts = digest.clone())
            }
            AttemptStep::LimitedBy(bounds) => attempt.bounds = Some(bounds.clone()),
            AttemptStep::BasisFound(basis) => attempt.basis = Some((**basis).clone()),
            AttemptStep::Kept(basis) => {
                (attempt.kept, attempt.basis) = (true, Some((**basis).clone()))
            }
            AttemptStep::KeptDespite(change) => {
                attempt.kept = true;
                attempt.kept_despite.push(*change);
            }
            AttemptStep::Delivering => attempt.delivery = DeliveryState::UnderWay,
            AttemptStep::Placed(files) => attempt.outputs = Some(files.clone()),
            AttemptStep::DeliveryFailed(cause) => {
                attempt.delivery = DeliveryState::Failed(cause.clone())
            }
            AttemptStep::Delivered => {
                (attempt.delivered, attempt.delivery) = (true, DeliveryState::Settled)
            }
            AttemptStep::LoopChecked { passed, outward } => {
                _ = attempt.loop_checks.insert(*outward, *passed)
            }
            AttemptStep::SideSpent(spend) => {
                attempt.add_spending(Some(&spend.purpose), &spend.model, spend.cost, spend.tokens);
                self.charge_beside(at, spend.cost, spend.tokens);
                return Ok(());
            }
            AttemptStep::Sentinels(states) => attempt.sentinels = states.clone(),
            AttemptStep::DrainingSentinels => attempt.move_to(CodonStatus::CompletingSentinels),
            AttemptStep::Checkpointed { kind, sha } => {
                attempt.tip = Some(sha.clone());
                attempt.files = Some(sha.clone());
                match kind {
                    CheckpointType::RigSetup => attempt.rig_checkpoint = Some(sha.clone()),
                    _ => attempt.final_checkpoint = Some(sha.clone()),
                }
            }
            AttemptStep::ExitSaved(sha) => attempt.tip = Some(sha.clone()),
            AttemptStep::Ended(ending) => attempt.end(at, (**ending).clone()),
            AttemptStep::Finalized { ended_loop, ended_outer_loops } => {
                (attempt.finalized, attempt.delivery) = (true, DeliveryState::Settled);
                attempt.loops_left = ended_outer_loops.saturating_add((*ended_loop).into());
            }
        }
        self.charge(at, id, spent_before);
        Ok(())
    }
}

fn add_loop_time(times: &mut HashMap<CodonId, Duration>, attempt: &Attempt) {
    for id in attempt.slot().loop_ids() {
        *times.entry(id).or_default() += attempt.loop_time;
    }
}

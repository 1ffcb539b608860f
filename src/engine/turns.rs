//! What follows each call of a harness: an extension, the codon's checks, a repair, a wait for the
//! provider, another model, or the end of the attempt.

use std::time::Duration;

use super::active_attempt::{ActiveAttempt, Stage};
use super::fact::{Answer, AttemptStep, QuotaWait, Verification};
use super::{AgentJob, Engine, Halt, Job, JobError, PromptKind};
use crate::hank::harnesses::{HarnessKind, Session};
use crate::hank::plan::OnExceeded;
use crate::protocol::{CodonStatus, End, EventBody, Fault, FaultKind, Outcome, Time};

/// If the provider's reset time is already past, the wait grows from the shortest to the longest.
/// So a wrong clock cannot cause a busy loop.
const SHORTEST_QUOTA_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT_WITHOUT_RESET: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    New,
    /// The conversation may have had this prompt already.
    Resumed,
    /// In a new conversation, because the old one is on another harness.
    TakenOver,
}

impl ActiveAttempt {
    fn next_fallback(&self) -> Option<usize> {
        let next = self.fallback.map_or(0, |index| index + 1);
        (next < self.task.codon.working_agent().fallbacks.len()).then_some(next)
    }

    /// The fallback that must stand in on the built-in agent, if only an outside agent can sign in for
    /// the present model.
    fn stand_in_on_builtin(&self) -> Option<usize> {
        let agent = self.task.codon.working_agent();
        let first = agent.fallbacks.iter().position(|it| it.harness == HarnessKind::Builtin);
        first.filter(|&first| agent.has_only_a_login && self.fallback < Some(first))
    }
}

impl Engine {
    fn session_of<'a>(&'a self, active: &'a ActiveAttempt) -> Option<&'a Session> {
        self.history[active.id].session.as_ref().or(active.continues.as_ref())
    }

    fn conversation_moves(&self, active: &ActiveAttempt) -> bool {
        let session = self.session_of(active).filter(|_| !self.options.replay);
        session.is_some_and(|it| it.harness.hands_over_to(active.harness(), active.model()))
    }

    /// A conversation that does not move stays on its harness, which after a fallback may not be the
    /// model's.
    pub(super) fn start_turn(&mut self, active: Box<ActiveAttempt>, turn: Turn) {
        let stays_on_builtin = !self.conversation_moves(&active)
            && self.session_of(&active).is_some_and(|it| it.harness == HarnessKind::Builtin);
        match active.stand_in_on_builtin().filter(|_| stays_on_builtin && !self.options.replay) {
            Some(fallback) => {
                let reason = "the conversation is on the built-in agent, which cannot use another \
                    agent's login";
                self.switch_model(active, fallback, reason.into(), turn);
            }
            None => self.call_harness(active, turn),
        }
    }

    fn call_harness(&mut self, mut active: Box<ActiveAttempt>, turn: Turn) {
        if turn == Turn::TakenOver {
            self.renew_messages();
        }
        let moves = self.conversation_moves(&active);
        if moves {
            let (id, title) = (&active.task.id, active.harness().title());
            self.notice(format!("Codon {id} moves to {title}, which is told the conversation"));
        }
        let attempt = &self.history[active.id];
        let progress = &attempt.progress;
        active.before_turn = (attempt.cost, attempt.tokens);
        let continues = self.session_of(&active).filter(|_| turn != Turn::TakenOver && !moves);
        let job = AgentJob {
            task: active.task.clone(),
            continues: continues.cloned(),
            told_from: if moves { self.conversation_logs(attempt) } else { Vec::new() },
            ask: progress.asked.clone(),
            turn: progress.extensions + progress.repairs,
            resumes: turn == Turn::Resumed && attempt.session.is_some() && !moves,
            takes_over: turn == Turn::TakenOver || turn == Turn::Resumed && moves,
            fallback: active.fallback,
            quota_wait: self.quota_wait_left(&active),
            // A model that can take over at once is better than a wait.
            outage_wait: match active.next_fallback() {
                Some(_) => Duration::ZERO,
                None => active.task.codon.outage_wait,
            },
            time_left: active.limits.deadline().map(|deadline| deadline.since(self.now)),
            headroom: active.limits.headroom(attempt.used(self.now)),
            is_first: attempt.status == CodonStatus::Starting,
            earlier: self.predecessors_of(&active.task.codon, attempt.parent),
            retries: attempt.start.retries,
        };
        self.start_job(Job::Agent(Box::new(job)));
        self.wait_in(active, Stage::Agent);
    }

    /// Goes on from wherever the conversation stands.
    pub(super) fn resume_turn(&mut self, active: Box<ActiveAttempt>) {
        let progress = &self.history[active.id].progress;
        if active.interrupt.is_some() || active.limit_hit.is_some() || progress.answer.is_some() {
            return self.after_turn(active);
        }
        // A resume may name another model, or allow less waiting.
        let still_binds = |wait: &&QuotaWait| {
            wait.model == active.model().full_id()
                && wait.until > self.now
                && wait.until.since(self.now) <= self.quota_wait_left(&active)
        };
        match progress.quota_wait.as_ref().filter(still_binds).map(|wait| wait.until) {
            Some(until) => {
                self.await_quota(active, until, "it had not reset when the last run ended")
            }
            None => self.start_turn(active, Turn::Resumed),
        }
    }

    pub(super) fn agent_done(
        &mut self,
        mut active: Box<ActiveAttempt>,
        result: Result<Outcome, JobError>,
    ) {
        let Outcome { end, totals, compacted, exit_code } = match result {
            Ok(outcome) => outcome,
            Err(error) => return self.launch_failed(active, error.to_string()),
        };
        active.exit_code = exit_code;
        if let Some(totals) = totals {
            self.reconcile(&active, totals);
        }
        let attempt = &self.history[active.id];
        let wants_full_context = active.task.codon.extension.is_some()
            || self.route.place(attempt.slot()).waits_for_full_context();
        let was_stopped = active.interrupt.is_some() || active.limit_hit.is_some();
        let answer = match end {
            End::Success if compacted => Answer::Compacted,
            End::Success => Answer::Whole,
            End::Failed(fault) if fault.kind == FaultKind::ContextFull && wants_full_context => {
                Answer::Overflowed
            }
            _ if was_stopped => return self.after_turn(active),
            End::Failed(fault) => return self.handle_agent_fault(active, fault),
            End::Stopped => {
                return self.agent_failed(
                    active,
                    &Fault::new(FaultKind::NoResult, "The agent stopped without a result"),
                );
            }
        };
        // A harness that is being killed may say anything on its way out.
        if active.interrupt.is_none() {
            self.record_step(active.id, AttemptStep::Answered(answer));
        }
        self.after_turn(active);
    }

    pub(super) fn verified(
        &mut self,
        active: Box<ActiveAttempt>,
        result: Result<Vec<String>, Halt<JobError>>,
    ) {
        let undone = self.history[active.id].progress.undone_write.as_deref().map(undone_write);
        match result.map(|found| Verification::Ran(undone.into_iter().chain(found).collect())) {
            Ok(ran) if active.interrupt.is_none() => self.handle_verification(active, ran),
            Err(Halt::Failed(error)) if active.interrupt.is_none() => {
                self.handle_verification(active, Verification::Broken(error.to_string()))
            }
            _ => self.end_with_agent(active),
        }
    }

    fn handle_verification(&mut self, mut active: Box<ActiveAttempt>, verification: Verification) {
        self.record_step(active.id, AttemptStep::Verified(verification.clone()));
        let failures = match verification {
            Verification::Ran(failures) => failures,
            Verification::Broken(error) => return self.work_failed(active, &error, false),
        };
        let attempt = &self.history[active.id];
        let (repairs, answer, used) =
            (attempt.progress.repairs, attempt.progress.answer, attempt.used(self.now));
        let id = active.task.id.clone();
        let report = failures.join("\n\n");
        // A hank with no `verify` produces only the reference's event types.
        let has_own_checks = !active.task.codon.checks.is_empty();
        if has_own_checks {
            self.emit(EventBody::CodonVerified {
                codon_id: id.clone(),
                passed: failures.is_empty(),
                failures: failures.clone(),
                repairs,
            });
        }
        if failures.is_empty() {
            return self.work_accepted(active);
        }
        active.limit_hit = active.limit_hit.or_else(|| self.limit_hit(&active.limits, used, 0));
        let max = active.task.codon.max_repairs();
        let repairable = repairs < max && answer != Some(Answer::Overflowed);
        // The run goes on past a codon's own limit, and its outcome tells of the missing outputs.
        let goes_on = !has_own_checks && active.on_exceeded() == Some(OnExceeded::Complete);
        if goes_on || (repairable && active.must_pause()) {
            self.end_with_agent(active);
        } else if repairable && active.limit_hit.is_none() {
            self.announce_repair(&id, failures.len(), repairs + 1, max);
            self.record_step(active.id, AttemptStep::RepairAsked(report));
            self.start_turn(active, Turn::New);
        } else {
            let is_own_fault = active.limit_hit.is_none();
            self.work_failed(active, &format!("Verification failed: {report}"), is_own_fault);
        }
    }

    /// Chooses what follows a turn: an extension, the checks, or the end of the attempt.
    pub(super) fn after_turn(&mut self, active: Box<ActiveAttempt>) {
        let codon = &active.task.codon;
        let progress = &self.history[active.id].progress;
        let extension = codon.extension.as_ref().filter(|extension| {
            progress.answer == Some(Answer::Whole)
                && !matches!(progress.asked, PromptKind::Repair(_))
                && progress.extensions < extension.max
        });
        let fails_by_budget = active.on_exceeded() == Some(OnExceeded::Fail);
        let has_more_to_say = progress.answer.is_none() || extension.is_some();
        if active.interrupt.is_some() || fails_by_budget || (active.must_pause() && has_more_to_say)
        {
            self.end_with_agent(active);
        } else if let Some(extension) = extension.filter(|_| active.limit_hit.is_none()) {
            let used = self.history[active.id].used(self.now);
            self.emit(EventBody::CodonExtended {
                codon_id: active.task.id.clone(),
                codon_name: codon.name.clone(),
                extension_number: progress.extensions + 1,
                exhaust_with_prompt: extension.written.clone(),
                cumulative_tokens: used.tokens,
                cumulative_cost: used.cost,
            });
            self.record_step(active.id, AttemptStep::Extended);
            self.start_turn(active, Turn::New);
        } else if self.options.replay {
            match self.recorded_verification(&self.history[active.id]) {
                Some(verification) => self.handle_verification(active, verification),
                None => self.work_accepted(active),
            }
        } else if codon.checks.is_empty()
            && !self.checks_outputs(codon)
            && progress.undone_write.is_none()
        {
            self.work_accepted(active);
        } else {
            self.start_job(Job::Verify(active.task.clone()));
            self.wait_in(active, Stage::Verifying);
        }
    }

    fn work_accepted(&mut self, mut active: Box<ActiveAttempt>) {
        // Finished work needs no pause. The next codon will find the budget spent.
        if active.must_pause() {
            active.limit_hit = None;
        }
        self.end_with_agent(active);
    }

    /// Waits for the provider's limit to reset or switches to a fallback, if the hank and the fault
    /// allow either. Otherwise the attempt fails.
    fn handle_agent_fault(&mut self, active: Box<ActiveAttempt>, fault: Fault) {
        let left = self.quota_wait_left(&active);
        let waited = self.history[active.id].progress.quota_waited(self.now);
        let reset = fault.limit_resets_in().filter(|&wait| wait <= left && !left.is_zero());
        if self.options.replay {
            // Its log has already played through every wait and switch.
            self.agent_failed(active, &fault);
        } else if let Some(reset) = reset {
            let wait = if reset.is_zero() { waited.min(LONGEST_WAIT_WITHOUT_RESET) } else { reset };
            let until = self.now + wait.max(SHORTEST_QUOTA_WAIT).min(left);
            let model = active.model().full_id();
            self.record_step(active.id, AttemptStep::AwaitingQuota(QuotaWait { model, until }));
            self.await_quota(active, until, &fault.text);
        } else if let Some(next) =
            active.next_fallback().filter(|_| fault.kind.is_limit_or_outage())
        {
            self.switch_model(active, next, fault.text, Turn::Resumed);
        } else {
            self.agent_failed(active, &fault);
        }
    }

    /// How much longer the codon may wait for a quota. It never passes a time limit, which would
    /// end the codon with its work undone.
    fn quota_wait_left(&self, active: &ActiveAttempt) -> Duration {
        let waited = self.history[active.id].progress.quota_waited(self.now);
        let left = active.task.codon.quota_wait.unwrap_or_default().saturating_sub(waited);
        active.limits.deadline().map_or(left, |deadline| left.min(deadline.since(self.now)))
    }

    fn await_quota(&mut self, active: Box<ActiveAttempt>, until: Time, reason: &str) {
        let codon_id = active.task.id.clone();
        self.notice(format!(
            "Codon {codon_id} waits until {until} for the provider's limit to reset: {reason}"
        ));
        self.emit(EventBody::CodonWaiting { codon_id, until, reason: reason.to_owned() });
        self.start_job(Job::Wait(until));
        self.wait_in(active, Stage::AwaitingQuota);
    }

    fn switch_model(
        &mut self,
        mut active: Box<ActiveAttempt>,
        fallback: usize,
        reason: String,
        turn: Turn,
    ) {
        let from = active.model().full_id();
        active.fallback = Some(fallback);
        let to = active.model().full_id();
        let conversation_kept = self.conversation_moves(&active)
            || self
                .session_of(&active)
                .is_none_or(|it| it.harness.can_go_on_under(active.harness()));
        let codon_id = active.task.id.clone();
        self.notice(format!("Codon {codon_id} switches from {from} to {to}: {reason}"));
        self.emit(EventBody::ModelSwitched { codon_id, from, to, reason, conversation_kept });
        self.start_turn(active, if conversation_kept { turn } else { Turn::TakenOver });
    }
}

/// The message of the check that fails when the agent has written to the data.
fn undone_write(path: &str) -> String {
    format!(
        "`{path}` was changed, but the data is read-only, so every change to it has been undone. \
         Write to another place in the working directory, on a copy if need be."
    )
}

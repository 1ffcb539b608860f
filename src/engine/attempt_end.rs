//! How an attempt ends: its verdict, its last checkpoint and the failure policy.

use std::time::Duration;

use super::active_attempt::{ActiveAttempt, Interrupt, Next, PendingEnd, Stage, StartMode};
use super::as_branch::LastFault;
use super::fact::{Answer, AttemptEnd, AttemptId, AttemptStep, PassedOver, Verdict};
use super::{Activity, BranchesFault, Effect, Engine, Exit, JobError, Pause, SentinelsRefused};
use crate::hank::plan::{OnExceeded, OnFailure};
use crate::protocol::{
    CheckpointType, CodonStatus, ErrorCode, ErrorData, EventBody, ExitStatus, Failure, FailureType,
    Fault, FaultKind, RigFault, Severity, Sha,
};

/// Whether a failure is one that a person watching the run could deal with.
#[derive(Clone, Copy, PartialEq)]
enum Fixable {
    Yes,
    No,
}

impl Engine {
    /// Ends the attempt as completed, unless a person or a budget says otherwise.
    pub(super) fn end_with_agent(&mut self, active: Box<ActiveAttempt>) {
        let pending_end = self.early_ending(&active).unwrap_or_else(|| {
            if self.history[active.id].progress.answer == Some(Answer::Overflowed) {
                self.notice("Codon completed successfully due to context exceeded (loop termination condition met)");
            }
            PendingEnd::completed()
        });
        self.end_agent_stage(active, pending_end);
    }

    pub(super) fn agent_failed(&mut self, active: Box<ActiveAttempt>, fault: &Fault) {
        self.last_fault = LastFault::of(fault.kind);
        self.emit(EventBody::Error(ErrorData::about(
            &active.task.id,
            Severity::Codon,
            &fault.text,
        )));
        let mut pending_end = match fault.kind {
            FaultKind::Storage => PendingEnd::fatal(&fault.text),
            _ => self.apply_failure_policy(&active, fault.failure(), Fixable::Yes),
        };
        pending_end.ending.result_received = true;
        pending_end.ending.keeps_work = fault.kind.lets_the_conversation_resume();
        pending_end.ending.context_exceeded = fault.kind == FaultKind::ContextFull;
        self.end_agent_stage(active, pending_end);
    }

    /// A command or the checks have failed. `is_own_fault` is false if a budget cut the work short or a check could not run. A retry
    /// helps in neither case.
    pub(super) fn work_failed(
        &mut self,
        active: Box<ActiveAttempt>,
        message: &str,
        is_own_fault: bool,
    ) {
        self.emit(EventBody::Error(ErrorData::about(&active.task.id, Severity::Codon, message)));
        let failure = Failure::new(FailureType::Unknown, is_own_fault, message);
        let mut pending_end = self.apply_failure_policy(&active, failure, Fixable::Yes);
        // Branches are paid for, and a resume would most likely repeat them to the same effect.
        pending_end.ending.keeps_work = !is_own_fault || active.task.codon.branching().is_some();
        pending_end.ending.budget_exceeded =
            active.limit_hit.as_ref().map(|limit_hit| limit_hit.exceeded);
        self.end_agent_stage(active, pending_end);
    }

    pub(super) fn branches_failed(&mut self, active: Box<ActiveAttempt>, fault: &BranchesFault) {
        self.emit(EventBody::Error(ErrorData::about(
            &active.task.id,
            Severity::Codon,
            &fault.message,
        )));
        let failure = Failure::new(FailureType::Unknown, !fault.is_general, &fault.message);
        let mut pending_end = self.apply_failure_policy(&active, failure, Fixable::Yes);
        pending_end.ending.keeps_work = fault.keeps_work;
        self.end_agent_stage(active, pending_end);
    }

    pub(super) fn end_paused(&mut self, active: Box<ActiveAttempt>, pause: Pause) {
        let failure = Failure::new(FailureType::Unknown, true, pause.to_string());
        let ending = AttemptEnd::of(Verdict::Interrupted(failure));
        self.end_agent_stage(active, PendingEnd { ending, next: Next::Pause(pause) });
    }

    fn end_agent_stage(&mut self, active: Box<ActiveAttempt>, mut pending_end: PendingEnd) {
        let answer = self.history[active.id].progress.answer;
        pending_end.ending.result_received |= answer.is_some();
        pending_end.ending.context_exceeded |= answer.is_some_and(|answer| answer != Answer::Whole);
        if pending_end.ending.verdict != Verdict::Completed {
            pending_end.ending.exit_code = active.exit_code;
        }
        self.drain_sentinels(active, pending_end);
    }

    /// Ends an attempt that was interrupted or ran out of budget before its agent started.
    pub(super) fn end_before_launch(&mut self, active: Box<ActiveAttempt>) {
        let mut pending_end =
            self.early_ending(&active).expect("only an interrupt or a limit stops an attempt");
        if active.interrupt.is_none() && !active.must_pause() {
            pending_end.ending.not_run = true;
            // Clients expect a codon to pass through `starting` and `initializing` before
            // `completed`.
            if self.history[active.id].status == CodonStatus::Preparing {
                self.record_step(active.id, AttemptStep::Starting);
            }
            self.record_launch(&active);
            // And `codon.started` before `codon.completed`.
            let id = self.stand_in_session();
            self.announce_start(&active, id);
        }
        self.save_final_checkpoint(active, pending_end);
    }

    pub(super) fn rig_failed(
        &mut self,
        active: Box<ActiveAttempt>,
        RigFault { operation, cause }: RigFault,
    ) {
        let in_full = format!("Rig setup failed at {operation} operation: {cause}");
        let failure = Failure::new(FailureType::Unknown, true, in_full);
        let message = format!("Rig setup failed: {cause}");
        let pending_end = self.apply_failure_policy(&active, failure, Fixable::No);
        self.fail_without_checkpoint(active, pending_end, Severity::Fatal, message);
    }

    pub(super) fn no_session(&mut self, active: Box<ActiveAttempt>) {
        let id = &active.task.id;
        let message = format!(
            "Codon {id} requires continuation from previous codon but no valid session found."
        );
        let pending_end = self.apply_failure_policy(&active, permanent(&message), Fixable::No);
        self.fail_without_checkpoint(active, pending_end, Severity::Codon, message);
    }

    pub(super) fn sentinels_refused(
        &mut self,
        active: Box<ActiveAttempt>,
        SentinelsRefused { refs, reasons }: SentinelsRefused,
    ) {
        let message = format!(
            "Required sentinels failed to load (failCodonIfNotLoaded=true): {} ({reasons})",
            refs.join(", ")
        );
        let failure = Failure {
            sentinel_refs: Some(refs),
            ..Failure::new(FailureType::SentinelLoadFailure, false, &message)
        };
        let pending_end = self.apply_failure_policy(&active, failure, Fixable::No);
        self.fail_without_checkpoint(active, pending_end, Severity::Codon, message);
    }

    /// Trying again or going on would hide a broken set-up, so `onFailure` does not apply.
    pub(super) fn launch_failed(&mut self, active: Box<ActiveAttempt>, message: String) {
        self.fail_without_checkpoint(active, PendingEnd::fatal(&message), Severity::Fatal, message);
    }

    pub(super) fn checkpoint_failed(&mut self, active: Box<ActiveAttempt>, error: &str) {
        let message = format!("Checkpoint creation failed: {error}");
        self.fail_without_checkpoint(active, PendingEnd::fatal(&message), Severity::Fatal, message);
    }

    pub(super) fn final_checkpoint_done(
        &mut self,
        active: Box<ActiveAttempt>,
        pending_end: PendingEnd,
        checkpoint: Result<Sha, JobError>,
    ) {
        match (checkpoint, &pending_end.ending.verdict) {
            // The exit checkpoint is announced, but is no target for a rollback.
            (Ok(sha), Verdict::Interrupted(_)) => {
                self.record_step(active.id, AttemptStep::ExitSaved(sha))
            }
            (Ok(sha), verdict) => {
                let kind: CheckpointType = verdict.checkpoint_type();
                self.record_step(active.id, AttemptStep::Checkpointed { kind, sha });
            }
            (Err(error), verdict) => {
                let message = format!("Checkpoint creation failed: {error}");
                if *verdict == Verdict::Completed {
                    return self.fail_without_checkpoint(
                        active,
                        PendingEnd::fatal(&message),
                        Severity::Fatal,
                        message,
                    );
                }
                self.emit(EventBody::Error(ErrorData::about(
                    &active.task.id,
                    Severity::Operation,
                    message,
                )));
            }
        }
        self.record_attempt_end(active, pending_end);
    }

    pub(super) fn retry(&mut self, failed: AttemptId) {
        self.take_activity();
        self.start_attempt(self.history[failed].slot().clone(), StartMode::RetryOf(failed));
    }

    /// The ending of an attempt that a person or a budget stopped, whatever its agent says.
    fn early_ending(&mut self, active: &ActiveAttempt) -> Option<PendingEnd> {
        let stopped = |message: String| Failure::new(FailureType::Unknown, true, message);
        let (verdict, next) = match (&active.interrupt, &active.limit_hit) {
            (Some(Interrupt::ForceStop(reason)), _) => {
                (Verdict::Failed(stopped(format!("Force stopped: {reason}"))), Next::AwaitCommand)
            }
            (Some(Interrupt::Skip), _) => (Verdict::Skipped, Next::Finalize),
            (Some(Interrupt::Shutdown), _) => (
                Verdict::Interrupted(stopped("Interrupted by shutdown".into())),
                Next::AwaitCommand,
            ),
            (None, Some(limit_hit)) => {
                let (word, mut pending_end) = match limit_hit.action(&active.task.codon) {
                    OnExceeded::Complete => ("completed", PendingEnd::completed()),
                    OnExceeded::Fail => {
                        let failure = permanent(&format!("Budget exceeded: {}", limit_hit.message));
                        // Nothing can run after the ceiling, so there is no ignoring it.
                        let mut pending_end = match limit_hit.is_ceiling {
                            true => PendingEnd {
                                ending: AttemptEnd::of(Verdict::Failed(failure)),
                                next: Next::FailRun,
                            },
                            false => self.apply_failure_policy(active, failure, Fixable::No),
                        };
                        pending_end.ending.keeps_work = true;
                        ("failed", pending_end)
                    }
                    OnExceeded::Pause => {
                        let ending = AttemptEnd::of(Verdict::Interrupted(stopped(format!(
                            "Paused: {}",
                            limit_hit.message
                        ))));
                        ("paused", PendingEnd { ending, next: Next::PauseAtLimit })
                    }
                };
                self.notice(format!("Codon {word} (budget limit reached: {})", limit_hit.message));
                pending_end.ending.budget_exceeded = Some(limit_hit.exceeded);
                return Some(pending_end);
            }
            (None, None) => return None,
        };
        Some(PendingEnd { ending: AttemptEnd::of(verdict), next })
    }

    /// The one place where `onFailure` is applied.
    fn apply_failure_policy(
        &self,
        active: &ActiveAttempt,
        failure: Failure,
        fixable: Fixable,
    ) -> PendingEnd {
        let retries = self.history[active.id].start.retries;
        let next = match active.task.codon.on_failure {
            OnFailure::Ignore => {
                return PendingEnd {
                    ending: AttemptEnd::of(Verdict::Ignored(failure)),
                    next: Next::Finalize,
                };
            }
            OnFailure::Retry { max_retries, delay, max_delay }
                if failure.retriable && retries < max_retries =>
            {
                let backoff = delay.saturating_mul(2_u32.saturating_pow(retries));
                let after =
                    failure.retry_after_ms.map_or(backoff, Duration::from_millis).min(max_delay);
                Next::Retry { max: max_retries, after }
            }
            OnFailure::Abort
                if failure.retriable && fixable == Fixable::Yes && !self.options.headless =>
            {
                Next::AwaitCommand
            }
            OnFailure::Abort | OnFailure::Retry { .. } => Next::FailRun,
        };
        PendingEnd { ending: AttemptEnd::of(Verdict::Failed(failure)), next }
    }

    pub(super) fn save_final_checkpoint(
        &mut self,
        active: Box<ActiveAttempt>,
        pending_end: PendingEnd,
    ) {
        let duration = Some(self.history[active.id].duration(self.now));
        match &pending_end.ending.verdict {
            _ if matches!(active.interrupt, Some(Interrupt::ForceStop(_))) => {
                return self.record_attempt_end(active, pending_end);
            }
            Verdict::Interrupted(_) => self.start_checkpoint(&active, "exit", None),
            verdict => {
                self.start_checkpoint(&active, &verdict.checkpoint_type().to_string(), duration)
            }
        }
        self.wait_in(active, Stage::FinalCheckpoint(pending_end));
    }

    fn fail_without_checkpoint(
        &mut self,
        active: Box<ActiveAttempt>,
        pending_end: PendingEnd,
        severity: Severity,
        message: String,
    ) {
        let fatal = pending_end.next == Next::FailRun;
        let severity = if fatal { severity } else { Severity::Codon };
        let code = (pending_end.ending.verdict.failure()).and_then(|failure| {
            (failure.kind == FailureType::SentinelLoadFailure)
                .then_some(ErrorCode::SentinelLoadFailure)
        });
        self.emit(EventBody::Error(ErrorData {
            fatal,
            code,
            ..ErrorData::about(&active.task.id, severity, message)
        }));
        self.record_attempt_end(active, pending_end);
    }

    fn record_attempt_end(&mut self, active: Box<ActiveAttempt>, pending_end: PendingEnd) {
        let ending = &pending_end.ending;
        let success = ending.verdict == Verdict::Completed;
        self.record_step(active.id, AttemptStep::Ended(Box::new(ending.clone())));
        if pending_end.next == Next::Finalize {
            self.close_messages();
        }
        if let Some(PassedOver { reason, .. }) = self.history[active.id].passed_over() {
            self.notice(format!("Codon {} is passed over: {reason}", active.task.id));
            return self.after_attempt(&active, pending_end);
        }
        self.emit(EventBody::CodonCompleted {
            codon_id: active.task.id.clone(),
            success,
            state: self.history[active.id].state(),
            cost: self.history.tries(active.id).map(|attempt| attempt.cost).sum(),
            duration: self.history[active.id].duration(self.now).as_millis(),
            exit_status: if success {
                ExitStatus::Success
            } else {
                ExitStatus::Error { code: ending.exit_code }
            },
            failure_reason: ending.verdict.failure().cloned(),
            failure_ignored: matches!(ending.verdict, Verdict::Ignored(_)).then_some(true),
            budget_exceeded: ending.budget_exceeded,
        });
        self.effects.push(Effect::Tell(self.codon_result(active.id).to_string()));
        self.unload_sentinels(active, pending_end);
    }

    pub(super) fn after_attempt(
        &mut self,
        active: &ActiveAttempt,
        PendingEnd { ending, next }: PendingEnd,
    ) {
        let id = &active.task.id;
        self.emit_snapshot();
        if matches!(active.interrupt, Some(Interrupt::ForceStop(_))) {
            self.info(format!("Codon {id} force stopped"));
        }
        if matches!(ending.verdict, Verdict::Ignored(_)) {
            self.notice(format!("Codon {id} failed, continuing (onFailure=ignore)"));
        }
        match next {
            _ if self.shutdown.is_some() => self.finish_shutdown(),
            Next::Finalize => self.finalize(active.id),
            Next::Retry { max, after } => {
                let number = self.history[active.id].start.retries + 1;
                self.notice(format!("Retrying codon {id} (attempt {number}/{max})"));
                self.activity = Activity::RetryWait { failed: active.id, until: self.now + after };
            }
            Next::AwaitCommand => {}
            Next::Pause(pause) => self.pause_for(pause),
            Next::PauseAtLimit => {
                self.pause(id, active.limit_hit.as_ref().expect("a limit is reached"))
            }
            Next::FailRun => {
                let cause = ending.verdict.failure().map_or("", |failure| &failure.message);
                self.fail_run(Exit::Failed(format!("Codon {id} failed: {cause}")));
            }
        }
    }
}

impl PendingEnd {
    fn completed() -> Self {
        Self { ending: AttemptEnd::of(Verdict::Completed), next: Next::Finalize }
    }

    /// The fault is the machine's and not the agent's, so a resume keeps the agent's work.
    fn fatal(message: &str) -> Self {
        Self {
            ending: AttemptEnd::of(Verdict::Interrupted(permanent(message))),
            next: Next::FailRun,
        }
    }
}

fn permanent(message: &str) -> Failure {
    Failure::new(FailureType::Unknown, false, message)
}

//! What follows an ended attempt before the run moves on: its outputs, its archive and the end of
//! its loop. Each step is safe to repeat, so a resume runs them again without a model call.

use super::active_attempt::StartMode;
use super::attempt::Attempt;
use super::budget::ConfiguredLimits;
use super::delivery::AfterDelivery;
use super::fact::{AttemptId, AttemptStep, Verdict};
use super::{
    Activity, ArchiveJob, ArchiveOwner, Done, Effect, Engine, Exit, Halt, Job, Obstacle, budget,
};
use crate::hank::plan::{OnExceeded, Termination};
use crate::protocol::{Currency, ErrorData, EventBody, IdleReason, Severity, TerminationReason};

pub struct Finalization {
    attempt: AttemptId,
    stage: Stage,
    /// Start the next codon afterwards even with autostart off, because a client asked for it.
    pub then_start: bool,
}

enum Stage {
    Outputs,
    LoopCheck,
    CodonArchive,
    LoopArchive(LoopEnd),
}

#[derive(Clone, Copy, PartialEq)]
enum LoopEnd {
    IterationLimit,
    ContextExceeded,
    CommandSucceeded,
    Budget,
    /// Every codon of an iteration failed, so the context can never fill.
    Stalled,
}

impl Engine {
    /// Takes the next step of the run, whatever `autostart` says.
    pub(super) fn advance(&mut self) {
        if self.catch_up_outputs(AfterDelivery::Advance) {
            return;
        }
        match (self.unfinalized(), self.next_slot()) {
            (Some(attempt), _) => {
                self.deliver(Finalization { attempt, stage: Stage::Outputs, then_start: true })
            }
            (None, _) if let Some((slot, interrupted)) = self.resumable() => {
                self.start_attempt(slot, StartMode::Resuming(interrupted))
            }
            (None, Some(slot)) => self.start_attempt(slot, StartMode::Plain),
            (None, None) if self.options.autostart => self.complete_run(),
            (None, None) => self.announce_waiting(),
        }
    }

    pub(super) fn has_next_step(&self) -> bool {
        self.unfinalized().is_some() || self.resumable().is_some() || self.next_slot().is_some()
    }

    fn unfinalized(&self) -> Option<AttemptId> {
        let head = self.history.head().filter(|head| self.route.find(head.slot()).is_some())?;
        (head.needs_finalizing() && head.is_done()).then_some(head.id)
    }

    pub(super) fn finalize(&mut self, attempt: AttemptId) {
        self.deliver(Finalization { attempt, stage: Stage::Outputs, then_start: false });
    }

    pub(super) fn finalization_job_done(&mut self, finalization: Finalization, done: Done) {
        if matches!(done, Done::Deliver(Ok(()))) && self.options.has_output_directory {
            self.record_step(finalization.attempt, AttemptStep::Delivered);
        }
        match (&finalization.stage, done) {
            (_, Done::Deliver(Err(Halt::Failed(fault)))) if self.shutdown.is_none() => {
                let is_missing = fault.obstacle == Obstacle::NoMatch;
                if !(is_missing && self.repair_outputs(finalization.attempt, &fault.message)) {
                    self.delivery_failed(fault);
                }
            }
            _ if self.shutdown.is_some() => self.finish_shutdown(),
            (_, Done::Archive(Err(error))) => {
                let codon = self.history[finalization.attempt].codon_id();
                self.fail_run(Exit::Failed(format!(
                    "The files of codon {codon} were not archived: {error}"
                )));
            }
            (_, Done::Checks(Err(Halt::Failed(error)))) => {
                self.fail_loop(&finalization, &format!("could not run its check: {error}"))
            }
            (_, Done::Checks(Ok(failures))) => self.loop_checked(finalization, &failures),
            (_, Done::Deliver(Err(_)) | Done::Checks(Err(_))) => {
                self.info(format!(
                    "Codon {} force stopped",
                    self.history[finalization.attempt].codon_id()
                ));
            }
            (Stage::Outputs | Stage::LoopCheck, _) => self.check_loop(finalization),
            (Stage::CodonArchive, _) => self.archive_loop(finalization),
            (&Stage::LoopArchive(end), _) => self.finalized(&finalization, Some(end)),
        }
    }

    /// Outputs are collected with no output directory too, so that a later start can deliver them.
    fn deliver(&mut self, finalization: Finalization) {
        let task = self.task(finalization.attempt);
        let attempt = &self.history[finalization.attempt];
        if !attempt.succeeded() || task.codon.outputs.is_empty() {
            return self.check_loop(finalization);
        }
        let job = self.delivery_of(&[attempt], None);
        if task.codon.has_output_commands() && !self.options.has_output_directory {
            let id = &task.id;
            self.notice(format!(
                "Codon {id}: beforeCopy did not run, because no output directory is set (-o DIR)"
            ));
        }
        self.start_job(job);
        self.activity = Activity::Finalization(finalization);
    }

    /// Before any archiving, which may take away the files that the command reads.
    fn check_loop(&mut self, finalization: Finalization) {
        let attempt = &self.history[finalization.attempt];
        let place = self.route.place(attempt.slot());
        match place.within.map(|(repeated, _)| &repeated.until) {
            Some(Termination::CommandSucceeds { command, .. })
                if attempt.loop_check_passed.is_none()
                    && (place.ends_iteration() || self.loop_has_no_budget(attempt)) =>
            {
                let finalization = Finalization { stage: Stage::LoopCheck, ..finalization };
                if self.options.replay {
                    let recorded = self.recorded_loop_check(attempt.slot());
                    return self.finalization_job_done(finalization, Done::Checks(recorded));
                }
                self.start_job(Job::CheckLoop(self.task(finalization.attempt), command.clone()));
                self.activity = Activity::Finalization(finalization);
            }
            _ => self.archive_codon(finalization),
        }
    }

    /// A result that fails the run is not recorded, so a resume checks again.
    fn loop_checked(&mut self, finalization: Finalization, failures: &[String]) {
        let attempt = &self.history[finalization.attempt];
        match failures.first() {
            Some(failure) if self.loop_has_no_budget(attempt) => {
                self.fail_loop(
                    &finalization,
                    &format!("ran out of budget before its command succeeded: {failure}"),
                );
            }
            Some(failure) if self.route.place(attempt.slot()).in_last_iteration() => {
                self.effects.push(Effect::Tell(
                    "A resume goes on with the loop once its limit is higher.".into(),
                ));
                self.fail_loop(
                    &finalization,
                    &format!("reached its limit before its command succeeded: {failure}"),
                );
            }
            failure => {
                self.record_step(
                    finalization.attempt,
                    AttemptStep::LoopChecked { passed: failure.is_none() },
                );
                self.archive_codon(finalization);
            }
        }
    }

    fn fail_loop(&mut self, finalization: &Finalization, cause: &str) {
        let attempt = &self.history[finalization.attempt];
        let message = format!("Loop {} {cause}", attempt.slot().item());
        self.emit(EventBody::Error(ErrorData {
            fatal: true,
            ..ErrorData::about(&attempt.codon_id(), Severity::Fatal, &message)
        }));
        self.fail_run(Exit::Failed(message));
    }

    fn loop_has_no_budget(&self, attempt: &Attempt) -> bool {
        attempt.was_not_run() || self.loop_is_out_of(attempt).is_some()
    }

    /// The budget that the attempt's loop has used up. `None` if the limit should pause the run:
    /// the next codon then pauses it, so that the loop can go on later.
    fn loop_is_out_of(&self, attempt: &Attempt) -> Option<Currency> {
        let place = self.route.place(attempt.slot());
        let pauses = match self.ceiling_hit() {
            Some(ceiling) => ceiling.action(place.codon) == OnExceeded::Pause,
            None => place.codon.caps.on_exceeded == Some(OnExceeded::Pause),
        };
        let (repeated, _) = place.within.filter(|_| !pauses)?;
        budget::loop_is_out_of(&self.route.plan, repeated, &self.history, self.now)
    }

    fn archive_codon(&mut self, finalization: Finalization) {
        let attempt = &self.history[finalization.attempt];
        let globs = &self.route.place(attempt.slot()).codon.archive;
        if !attempt.succeeded() || globs.is_empty() {
            return self.archive_loop(finalization);
        }
        self.start_job(Job::Archive(ArchiveJob {
            owner: ArchiveOwner::Codon {
                id: attempt.codon_id(),
                within: attempt.slot().within.clone(),
            },
            globs: globs.clone(),
            checkpoint: attempt.final_checkpoint.clone(),
        }));
        self.activity =
            Activity::Finalization(Finalization { stage: Stage::CodonArchive, ..finalization });
    }

    fn archive_loop(&mut self, finalization: Finalization) {
        let attempt = &self.history[finalization.attempt];
        let end = self.loop_end(attempt);
        let ended_well = attempt.succeeded() || attempt.verdict() == Some(&Verdict::Skipped);
        match (end, self.route.place(attempt.slot()).within) {
            (Some(end), Some((repeated, _))) if ended_well && !repeated.archive.is_empty() => {
                self.start_job(Job::Archive(ArchiveJob {
                    owner: ArchiveOwner::Loop(repeated.id.clone()),
                    globs: repeated.archive.clone(),
                    checkpoint: attempt.final_checkpoint.clone(),
                }));
                self.activity = Activity::Finalization(Finalization {
                    stage: Stage::LoopArchive(end),
                    ..finalization
                });
            }
            _ => self.finalized(&finalization, end),
        }
    }

    fn loop_end(&self, attempt: &Attempt) -> Option<LoopEnd> {
        let place = self.route.place(attempt.slot());
        let (repeated, _) = place.within?;
        let ending = attempt.ending()?;
        let failed = |attempt: &Attempt| attempt.verdict().and_then(Verdict::failure).is_some();
        if let Termination::CommandSucceeds { .. } = repeated.until {
            (attempt.loop_check_passed == Some(true)).then_some(LoopEnd::CommandSucceeded)
        } else if ending.budget_exceeded.is_some() || self.loop_has_no_budget(attempt) {
            Some(LoopEnd::Budget)
        } else if place.waits_for_full_context() && ending.context_exceeded {
            Some(LoopEnd::ContextExceeded)
        } else if place.ends_iteration() && place.in_last_iteration() {
            Some(LoopEnd::IterationLimit)
        } else {
            (place.ends_iteration()
                && place.waits_for_full_context()
                && self.iteration_of(attempt).all(failed))
            .then_some(LoopEnd::Stalled)
        }
    }

    /// The attempts of the iteration that `last` ends, newest first.
    fn iteration_of<'a>(&'a self, last: &'a Attempt) -> impl Iterator<Item = &'a Attempt> + Clone {
        let place = |attempt: &'a Attempt| (attempt.slot().item(), attempt.slot().iteration());
        self.history
            .line_from(Some(last.id))
            .take_while(move |attempt| place(attempt) == place(last))
    }

    fn finalized(&mut self, finalization: &Finalization, end: Option<LoopEnd>) {
        let attempt = &self.history[finalization.attempt];
        let exceeded = attempt.ending().and_then(|ending| ending.budget_exceeded);
        let of_loop = || self.loop_is_out_of(attempt).filter(|_| end == Some(LoopEnd::Budget));
        if let Some(currency) = exceeded.map(|it| it.currency).or_else(of_loop) {
            let bounds =
                ConfiguredLimits::of(&self.route.plan, self.route.place(attempt.slot()), currency);
            self.record_step(finalization.attempt, AttemptStep::LimitedBy(bounds));
        }
        // Reaching the limit is not recorded as an end, so that a raised limit runs further iterations.
        let ended_loop = end.is_some_and(|end| end != LoopEnd::IterationLimit);
        self.record_step(finalization.attempt, AttemptStep::Finalized { ended_loop });
        self.announce_iteration(finalization.attempt, end);
        self.mark_outputs_stale();
        if self.options.autostart || finalization.then_start {
            self.advance()
        } else {
            self.after_outputs(AfterDelivery::AwaitNextCommand)
        }
    }

    fn announce_iteration(&mut self, last: AttemptId, end: Option<LoopEnd>) {
        let attempt = &self.history[last];
        let place = self.route.place(attempt.slot());
        let Some((repeated, iteration)) =
            place.within.filter(|_| end.is_some() || place.ends_iteration())
        else {
            return;
        };
        let loop_id = repeated.id.clone();
        let attempts = self.iteration_of(attempt);
        let event = EventBody::LoopIterationCompleted {
            loop_id: loop_id.clone(),
            iteration,
            duration_ms: attempts
                .clone()
                .map(|attempt| attempt.duration(self.now).as_millis())
                .sum(),
            cost_usd: attempts.clone().map(|attempt| attempt.cost).sum(),
            tokens_used: attempts
                .map(|attempt| {
                    attempt.tokens.input_tokens.saturating_add(attempt.tokens.output_tokens)
                })
                .fold(0, u64::saturating_add),
            is_final: end.is_some(),
            termination_reason: match end {
                Some(LoopEnd::IterationLimit) => Some(TerminationReason::IterationLimit),
                Some(LoopEnd::ContextExceeded) => Some(TerminationReason::ContextExceeded),
                Some(LoopEnd::CommandSucceeded) => Some(TerminationReason::CommandSucceeded),
                _ => None,
            },
        };
        match end {
            Some(LoopEnd::Budget) => self.notice(format!(
                "Loop {loop_id} ended in iteration {iteration}: budget limit reached"
            )),
            Some(LoopEnd::Stalled) => self.notice(format!(
                "Loop {loop_id} ended: every codon of iteration {iteration} failed"
            )),
            _ => {}
        }
        self.emit(event);
    }

    pub(super) fn announce_waiting(&mut self) {
        let Some(head) = self.history.head() else { return };
        let outcome = match head.verdict() {
            Some(Verdict::Completed) => "completed",
            Some(Verdict::Skipped) => "skipped",
            Some(Verdict::Ignored(_)) => "failed (ignored)",
            _ => "failed",
        };
        let message = format!("Codon {} {outcome}. Use 'codon.next' to continue.", head.codon_id());
        self.announce_idle(IdleReason::CodonCompleted, message);
    }
}

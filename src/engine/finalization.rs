//! What follows an ended attempt before the run moves on: its outputs, its archive, the end of its
//! loops and its commit. Each step is safe to repeat, so a resume runs them again without a model call.

use super::active_attempt::StartMode;
use super::budget::ConfiguredLimits;
use super::delivery::AfterDelivery;
use super::fact::{AttemptId, AttemptStep, Verdict};
use super::loops::{AfterCodon, LoopEnd};
use super::{Activity, ArchiveJob, ArchiveOwner, Done, Effect, Engine, Exit, Halt, Job, Obstacle};
use crate::protocol::{CodonId, ErrorData, EventBody, IdleReason, Severity};

pub struct Finalization {
    attempt: AttemptId,
    stage: Stage,
    /// Start the next codon afterwards even with autostart off, because a client asked for it.
    pub then_start: bool,
}

enum Stage {
    Outputs,
    /// Of the loop at this depth.
    LoopCheck(usize),
    CodonArchive,
    /// The loops that end, innermost first, and how many of them are archived.
    LoopArchive(Vec<LoopEnd>, usize),
    Commit(Vec<LoopEnd>),
}

impl Engine {
    /// Takes the next step of the run, whatever `autostart` says.
    pub(super) fn advance(&mut self) {
        if self.catch_up_outputs(AfterDelivery::Advance) {
            return;
        }
        let resumable = self.resumable();
        let next = resumable.as_ref().map(|(slot, _)| slot.clone()).or_else(|| self.next_slot());
        match (self.unfinalized(), next) {
            (Some(attempt), _) => {
                self.deliver(Finalization { attempt, stage: Stage::Outputs, then_start: true })
            }
            (None, Some(slot)) if let Some(pause) = self.asked_pause_before(&slot) => {
                self.pause_for(pause)
            }
            (None, next) if let Some(pause) = self.sample_pause_before(next.as_ref()) => {
                self.pause_for(pause)
            }
            (None, _) if let Some((slot, interrupted)) = resumable => {
                self.start_attempt(slot, StartMode::Resuming(interrupted))
            }
            (None, Some(slot)) => self.start_if_needed(slot),
            (None, None) if self.options.autostart => self.complete_run(),
            (None, None) => self.announce_waiting(),
        }
    }

    pub(super) fn has_next_step(&self) -> bool {
        self.next_codon().is_some()
    }

    /// The codon that [`Self::advance`] would work on.
    pub(super) fn next_codon(&self) -> Option<CodonId> {
        let unfinalized = self.unfinalized().map(|id| self.history[id].slot().clone());
        let slot = unfinalized.or_else(|| self.resumable().map(|(slot, _)| slot));
        slot.or_else(|| self.next_slot()).map(|slot| slot.id())
    }

    fn unfinalized(&self) -> Option<AttemptId> {
        let head = self.history.head().filter(|head| self.route.find(head.slot()).is_some())?;
        (head.needs_finalizing() && head.is_done()).then_some(head.id)
    }

    pub(super) fn finalize(&mut self, attempt: AttemptId) {
        self.deliver(Finalization { attempt, stage: Stage::Outputs, then_start: false });
    }

    pub(super) fn finalization_job_done(&mut self, finalization: Finalization, done: Done) {
        if let Done::Deliver(result) = &done
            && self.options.has_output_directory
        {
            let step = match result {
                Ok(()) => AttemptStep::Delivered,
                Err(Halt::Failed(fault)) => AttemptStep::DeliveryFailed(fault.message.clone()),
                Err(Halt::Stopped) => AttemptStep::DeliveryFailed("It was stopped".into()),
            };
            self.record_step(finalization.attempt, step);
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
            (_, Done::Commit(Err(error))) => {
                let codon = self.history[finalization.attempt].codon_id();
                self.fail_run(Exit::Failed(format!(
                    "The work of codon {codon} was not committed: {error}. Mend that and resume, or run the codon again with --from"
                )));
            }
            (&Stage::LoopCheck(depth), Done::Checks(Err(Halt::Failed(error)))) => {
                self.fail_loop(&finalization, depth, &format!("could not run its check: {error}"))
            }
            (&Stage::LoopCheck(depth), Done::Checks(Ok(failures))) => {
                self.loop_checked(finalization, depth, &failures)
            }
            (_, Done::Deliver(Err(_)) | Done::Checks(Err(_))) => {
                self.info(format!(
                    "Codon {} force stopped",
                    self.history[finalization.attempt].codon_id()
                ));
            }
            (Stage::Outputs | Stage::LoopCheck(_), _) => self.check_loop(finalization),
            (Stage::Commit(ends), _) => self.finalized(&finalization, ends),
            (Stage::CodonArchive, _) => self.end_loops(finalization),
            (Stage::LoopArchive(ends, archived), _) => {
                let (ends, archived) = (ends.clone(), *archived);
                self.archive_loops(finalization, ends, archived)
            }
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
        if self.options.has_output_directory {
            self.record_step(finalization.attempt, AttemptStep::Delivering);
        }
        self.start_job(job);
        self.activity = Activity::Finalization(finalization);
    }

    /// Before any archiving, which may take away the files that the command reads.
    fn check_loop(&mut self, finalization: Finalization) {
        let attempt = &self.history[finalization.attempt];
        let AfterCodon::Check(depth, command) = self.loops_after(attempt) else {
            return self.archive_codon(finalization);
        };
        let finalization = Finalization { stage: Stage::LoopCheck(depth), ..finalization };
        if self.options.replay {
            let recorded =
                self.recorded_loop_check(attempt.slot(), attempt.slot().outer.len() - depth);
            return self.finalization_job_done(finalization, Done::Checks(recorded));
        }
        self.start_job(Job::CheckLoop(self.task(finalization.attempt), command));
        self.activity = Activity::Finalization(finalization);
    }

    /// A result that fails the run is not recorded, so a resume checks again.
    fn loop_checked(&mut self, finalization: Finalization, depth: usize, failures: &[String]) {
        let attempt = &self.history[finalization.attempt];
        match failures.first() {
            Some(failure) if self.loop_has_no_budget(attempt, depth) => {
                let cause = format!("ran out of budget before its command succeeded: {failure}");
                self.fail_loop(&finalization, depth, &cause);
            }
            Some(failure)
                if self.route.place(attempt.slot()).loops()[depth].in_last_iteration() =>
            {
                self.effects.push(Effect::Tell(
                    "A resume goes on with the loop once its limit is higher.".into(),
                ));
                let cause = format!("reached its limit before its command succeeded: {failure}");
                self.fail_loop(&finalization, depth, &cause);
            }
            failure => {
                let (passed, outward) = (failure.is_none(), attempt.slot().outer.len() - depth);
                self.record_step(
                    finalization.attempt,
                    AttemptStep::LoopChecked { passed, outward },
                );
                self.check_loop(finalization);
            }
        }
    }

    fn fail_loop(&mut self, finalization: &Finalization, depth: usize, cause: &str) {
        let attempt = &self.history[finalization.attempt];
        let message = format!("Loop {} {cause}", attempt.slot().loop_ids()[depth]);
        self.emit(EventBody::Error(ErrorData {
            fatal: true,
            ..ErrorData::about(&attempt.codon_id(), Severity::Fatal, &message)
        }));
        self.fail_run(Exit::Failed(message));
    }

    fn archive_codon(&mut self, finalization: Finalization) {
        let attempt = &self.history[finalization.attempt];
        let globs = &self.route.place(attempt.slot()).codon.archive;
        if !attempt.succeeded() || globs.is_empty() {
            return self.end_loops(finalization);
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

    fn end_loops(&mut self, finalization: Finalization) {
        match self.loops_after(&self.history[finalization.attempt]) {
            AfterCodon::End(ends) => self.archive_loops(finalization, ends, 0),
            // A loop's time ran out while the codon's files were archived.
            AfterCodon::Check(..) => self.check_loop(finalization),
        }
    }

    fn archive_loops(&mut self, finalization: Finalization, ends: Vec<LoopEnd>, archived: usize) {
        let attempt = &self.history[finalization.attempt];
        let place = self.route.place(attempt.slot());
        let ended_well = attempt.succeeded() || attempt.verdict() == Some(&Verdict::Skipped);
        let mut ending =
            place.loops().into_iter().enumerate().rev().zip(&ends).enumerate().skip(archived);
        let Some((outward, ((depth, it), _))) = ending.find(|(_, ((_, it), end))| {
            ended_well && **end != LoopEnd::PassedOver && !it.repeated.archive.is_empty()
        }) else {
            return self.commit(finalization, ends);
        };
        self.start_job(Job::Archive(ArchiveJob {
            owner: ArchiveOwner::Loop((*place.loop_id(depth)).into()),
            globs: it.repeated.archive.clone(),
            checkpoint: attempt.final_checkpoint.clone(),
        }));
        let stage = Stage::LoopArchive(ends, outward + 1);
        self.activity = Activity::Finalization(Finalization { stage, ..finalization });
    }

    /// After the archives, so that what they took away is in no commit.
    fn commit(&mut self, finalization: Finalization, ends: Vec<LoopEnd>) {
        let attempt = &self.history[finalization.attempt];
        let did_nothing = (attempt.passed_over().is_some() || attempt.was_not_run())
            && !matches!(finalization.stage, Stage::LoopArchive(..));
        if !self.options.has_repository || did_nothing {
            return self.finalized(&finalization, &ends);
        }
        self.start_job(self.commit_job(finalization.attempt));
        self.activity =
            Activity::Finalization(Finalization { stage: Stage::Commit(ends), ..finalization });
    }

    fn finalized(&mut self, finalization: &Finalization, ends: &[LoopEnd]) {
        let attempt = &self.history[finalization.attempt];
        let exceeded = attempt.ending().and_then(|ending| ending.budget_exceeded);
        let of_loop = || {
            let outward = ends.iter().position(|end| *end == LoopEnd::Budget)?;
            self.loop_is_out_of(attempt, attempt.slot().outer.len() - outward)
        };
        if let Some(currency) = exceeded.map(|it| it.currency).or_else(of_loop) {
            let bounds =
                ConfiguredLimits::of(&self.route.plan, self.route.place(attempt.slot()), currency);
            self.record_step(finalization.attempt, AttemptStep::LimitedBy(bounds));
        }
        // Reaching the limit is not recorded as an end, so that a raised limit runs further iterations.
        let outermost = ends.iter().rposition(|end| *end != LoopEnd::IterationLimit);
        let (ended_loop, ended_outer_loops) = (outermost.is_some(), outermost.unwrap_or(0));
        self.record_step(
            finalization.attempt,
            AttemptStep::Finalized { ended_loop, ended_outer_loops },
        );
        self.announce_iterations(finalization.attempt, ends);
        self.mark_outputs_stale();
        if self.options.autostart || finalization.then_start {
            self.advance()
        } else {
            self.after_outputs(AfterDelivery::AwaitNextCommand)
        }
    }

    pub(super) fn announce_waiting(&mut self) {
        let Some(head) = self.history.head() else { return };
        let outcome = match head.verdict() {
            Some(Verdict::Completed) => "completed",
            Some(Verdict::Skipped) => head.state().label(),
            Some(Verdict::Ignored(_)) => "failed (ignored)",
            _ => "failed",
        };
        let message = format!("Codon {} {outcome}. Use 'codon.next' to continue.", head.codon_id());
        self.announce_idle(IdleReason::CodonCompleted, message);
    }
}

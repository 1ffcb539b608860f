//! Keeps the output directory in step with the execution's results, without calling a model.

use std::collections::BTreeSet;

use super::attempt::Attempt;
use super::fact::{AttemptId, AttemptStep, Cursor, Destination};
use super::repository::GitBranchState;
use super::{
    Activity, AttemptOutputs, DeliveryJob, Done, Engine, Exit, Fact, Halt, Job, Obstacle,
    PlacedOutputs, Undelivered,
};
use crate::protocol::{CodonId, ErrorData, EventBody, IdleReason, RunState, Saved, Severity};

/// Whether the output directory matches the execution's results.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum OutputDirectoryState {
    /// This process has not looked at it. It may be new, or have lost files.
    Unchecked,
    /// It may hold files of work that was rolled back, or of an earlier execution. They stay until
    /// the run is complete.
    MayBeStale,
    /// It was brought up to date at the run's end.
    Current,
}

/// What follows the delivery of earlier attempts' outputs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum AfterDelivery {
    Advance,
    AwaitFirstCommand,
    AwaitNextCommand,
    /// A client's rollback has left no step to take.
    AwaitAfterRollback,
    /// `--rollback` has done its work.
    Exit,
}

impl Engine {
    /// Whether the codon's outputs are looked for with its checks.
    pub(super) fn checks_outputs(&self, codon: &crate::hank::plan::Codon) -> bool {
        self.options.has_output_directory && !codon.outputs_to_check().is_empty()
    }

    pub(super) fn delivery_of(
        &self,
        attempts: &[&Attempt],
        current_attempts: Option<BTreeSet<usize>>,
    ) -> Job {
        Job::Deliver(DeliveryJob {
            execution: self.history.runs[0].id.clone(),
            attempts: attempts.iter().map(|attempt| self.outputs_of(attempt)).collect(),
            current_attempts,
        })
    }

    fn outputs_of(&self, attempt: &Attempt) -> AttemptOutputs {
        let (place, after) = (self.route.place(attempt.slot()), Cursor::After(attempt.id));
        let going_on = place.loops_going_on(attempt.loops_left).len();
        let of_loops =
            attempt.slot().loop_ids().into_iter().skip(going_on).map(|id| id.to_string());
        let archivers = [attempt.codon_id().to_string()].into_iter().chain(of_loops);
        // `--rollback` has neither the data nor the sandbox, so it only delivers what is collected.
        let collects = self.options.rollback.is_none();
        AttemptOutputs {
            number: attempt.id.0,
            task: self.task(attempt.id),
            was_delivered: attempt.delivered || attempt.is_imported(),
            was_cut: attempt.reached_a_limit() && attempt.has_failed_checks(),
            is_in_workspace: collects
                && (!attempt.finalized || self.history.position.cursor == after),
            archivers: archivers.filter(|_| attempt.finalized).collect(),
            checkpoint: attempt.final_checkpoint.clone(),
            saved: self.saved_after(attempt).filter(|_| collects),
        }
    }

    fn saved_after(&self, attempt: &Attempt) -> Option<Saved> {
        let point = Destination::Checkpoint(Cursor::After(attempt.id));
        if let Some(image) = self.images().image_of(&point) {
            return Some(Saved::Image(image.clone()));
        }
        // A checkpoint comes before the commands, and lacks what they made.
        let has_commands = self.route.place(attempt.slot()).codon.has_output_commands();
        let commit = attempt.final_checkpoint.clone().filter(|_| !has_commands)?;
        Some(Saved::Checkpoint { commit, patterns: attempt.patterns.to_vec() })
    }

    /// Records only what is new, so that a resume with nothing to do adds nothing.
    pub(super) fn outputs_placed(
        &mut self,
        PlacedOutputs { directory, by_attempt }: PlacedOutputs,
    ) {
        for (number, files) in by_attempt {
            if self.history[AttemptId(number)].outputs.as_ref() != Some(&files) {
                self.record_step(AttemptId(number), AttemptStep::Placed(files));
            }
        }
        if self.history.output_directory.as_ref() != Some(&directory) {
            self.record(Fact::OutputDirectory(directory));
        }
    }

    /// Called after new work or a rollback.
    pub(super) fn mark_outputs_stale(&mut self) {
        self.git_branch = GitBranchState::Unchecked;
        if self.directory == OutputDirectoryState::Current {
            self.directory = OutputDirectoryState::MayBeStale;
        }
    }

    /// Whether the output directory may lack a result, or at the end hold an outdated one.
    pub(super) fn needs_delivery(&self) -> bool {
        let has_outputs = || {
            self.route.plan.codons().any(|codon| !codon.outputs.is_empty())
                || self.history.attempts.iter().any(|attempt| attempt.delivered)
        };
        self.options.has_output_directory
            && match self.directory {
                OutputDirectoryState::Unchecked => true,
                OutputDirectoryState::MayBeStale => !self.has_next_step(),
                OutputDirectoryState::Current => false,
            }
            && has_outputs()
    }

    /// Starts the delivery of all results so far, or else of the branch, if one is needed. Returns
    /// whether it did.
    pub(super) fn catch_up_outputs(&mut self, then: AfterDelivery) -> bool {
        self.catch_up_directory(then) || self.catch_up_git_branch(then)
    }

    fn catch_up_directory(&mut self, then: AfterDelivery) -> bool {
        if !self.needs_delivery() {
            return false;
        }
        let is_at_end = !self.has_next_step();
        let after = if is_at_end {
            OutputDirectoryState::Current
        } else {
            OutputDirectoryState::MayBeStale
        };
        let mut results = self.history.newest_attempts_in_order();
        // A replay runs no command, so it may lack outputs that are current.
        let current_attempts = (is_at_end && self.is_complete() && !self.options.replay)
            .then(|| results.iter().map(|attempt| attempt.id.0).collect());
        results.retain(|attempt| {
            let place = self.route.find(attempt.slot());
            attempt.succeeded()
                && attempt.finalized
                && place.is_some_and(|place| !place.codon.outputs.is_empty())
        });
        if results.is_empty() && current_attempts.is_none() {
            self.directory = after;
            return false;
        }
        self.start_job(self.delivery_of(&results, current_attempts));
        self.activity = Activity::CatchingUp { after, then };
        true
    }

    /// Carries out `then`, after a delivery if one is needed.
    pub(super) fn after_outputs(&mut self, then: AfterDelivery) {
        if !self.catch_up_outputs(then) {
            self.after_delivery(then);
        }
    }

    pub(super) fn caught_up(
        &mut self,
        after: OutputDirectoryState,
        then: AfterDelivery,
        done: Done,
    ) {
        let Done::Deliver(result) = done else { unreachable!("{done:?} is no delivery") };
        if result.is_ok() {
            self.directory = after;
        }
        match result {
            _ if self.shutdown.is_some() => self.finish_shutdown(),
            Ok(()) => self.after_outputs(then),
            // The rollback itself is done, and its outcome says that a resume has work left.
            Err(Halt::Failed(fault)) if then == AfterDelivery::Exit => {
                self.notice(format!("The next start delivers the outputs. {}", fault.message));
                self.after_delivery(then)
            }
            Err(Halt::Failed(fault)) => self.delivery_failed(fault),
            Err(_) => self.info("The delivery of outputs was stopped"),
        }
    }

    fn after_delivery(&mut self, then: AfterDelivery) {
        match then {
            AfterDelivery::Advance => self.advance(),
            AfterDelivery::AwaitFirstCommand if self.clients.is_empty() => {}
            AfterDelivery::AwaitFirstCommand => {
                self.announce_idle(IdleReason::Startup, super::WAITING_FOR_COMMANDS)
            }
            AfterDelivery::AwaitNextCommand => self.announce_waiting(),
            AfterDelivery::AwaitAfterRollback => self.announce_idle(
                IdleReason::RollbackCompleted,
                "Rollback completed. No next codon to run.",
            ),
            AfterDelivery::Exit => self.shut_down(Exit::RolledBack),
        }
    }

    /// A `beforeCopy` command may be what makes an output, so its absence shows only now. The
    /// codon is then taken up again, as for any failed check.
    pub(super) fn repair_outputs(&mut self, id: AttemptId, report: &str) -> bool {
        let attempt = &self.history[id];
        let (repairs, max) = (attempt.progress.repairs, self.task(id).codon.max_repairs());
        if repairs >= max || attempt.reached_a_limit() || attempt.is_imported() {
            return false;
        }
        self.announce_repair(&attempt.codon_id(), 1, repairs + 1, max);
        self.record_step(id, AttemptStep::Reopened(report.into()));
        self.advance();
        true
    }

    pub(super) fn delivery_failed(
        &mut self,
        Undelivered { codon, message, obstacle }: Undelivered,
    ) {
        let whose = codon.as_ref().map(|id| format!(" of codon {id}")).unwrap_or_default();
        let cause = format!("The outputs{whose} were not delivered: {message}");
        self.emit(EventBody::Error(ErrorData {
            message,
            severity: Some(Severity::Operation),
            codon: codon.clone(),
            ..ErrorData::default()
        }));
        let lost = |codon, state| Exit::OutputsLost { state, codon, cause: cause.clone() };
        self.fail_run(match (codon, obstacle) {
            (Some(codon), Obstacle::NoMatch) => lost(codon, RunState::Failed),
            (Some(codon), Obstacle::MovedOn) => lost(codon, RunState::Incomplete),
            _ => Exit::Failed(cause),
        });
    }

    pub(super) fn announce_repair(&mut self, id: &CodonId, failed: usize, number: u32, max: u32) {
        self.notice(format!(
            "Codon {id}: {failed} check(s) failed; asking for a repair ({number}/{max})"
        ));
    }
}

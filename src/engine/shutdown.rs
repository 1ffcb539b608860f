//! How the process ends.

use std::time::Duration;

use super::active_attempt::Interrupt;
use super::budget::LimitHit;
use super::{Activity, Effect, Engine, Exit, Fact, Pause, UNATTENDED_GRACE, nothing_to_do};
use crate::protocol::{CodonId, RunOutcome, RunState, Time};

/// Connected clients get this long to ask for history after the last codon.
const CLIENT_LINGER: Duration = Duration::from_secs(2);
/// A job that has not stopped by then is abandoned, as in a crash.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const SHUTTING_DOWN: &str =
    "Shutting down: waiting for agent process to exit. Send server.force_shutdown to force quit.";

pub struct Shutdown {
    pub exit: Exit,
    pub deadline: Time,
    /// Everything is done, and only clients are being waited for.
    pub only_clients_are_left: bool,
}

impl Engine {
    pub(super) fn complete_run(&mut self) {
        let outcome = self.outcome_for(&Exit::Completed);
        let did_nothing =
            self.began_finished && self.history.attempts.len() == self.first_own_attempt.0;
        if outcome.state != RunState::Completed {
            let reason = outcome.reason.unwrap_or_default();
            self.info(format!("The run is incomplete. {reason} Server shutting down."));
        } else if did_nothing {
            self.info(nothing_to_do(&self.options.execution));
            return self.wait_for_clients(Exit::NothingToDo);
        } else {
            self.info("All codons completed successfully. Server shutting down.");
        }
        self.wait_for_clients(Exit::Completed);
    }

    fn wait_for_clients(&mut self, exit: Exit) {
        // People start a finished execution in order to connect and roll it back.
        let expects_a_client = exit == Exit::NothingToDo && !self.options.headless;
        self.shutdown = Some(Shutdown {
            exit,
            deadline: self.now + CLIENT_LINGER,
            only_clients_are_left: true,
        });
        if !expects_a_client {
            self.exit_if_no_client_is_left();
        }
    }

    pub(super) fn exit_if_no_client_is_left(&mut self) {
        if self.clients.is_empty()
            && self.shutdown.as_ref().is_some_and(|shutdown| shutdown.only_clients_are_left)
        {
            self.shutdown_deadline_passed();
        }
    }

    pub(super) fn shutdown_deadline_passed(&mut self) {
        match self.shutdown.take() {
            Some(Shutdown { exit, only_clients_are_left: true, .. }) => self.shut_down(exit),
            Some(Shutdown { exit: Exit::StoppedByClient, .. }) => {
                self.exit(Exit::Failed(format!(
                    "The running step did not stop within {STOP_TIMEOUT:?}"
                )));
            }
            Some(Shutdown { exit, .. }) => self.exit(exit),
            None => {}
        }
    }

    /// With no job running.
    pub(super) fn fail_run(&mut self, exit: Exit) {
        self.end_run(&exit);
        self.info(SHUTTING_DOWN);
        self.exit(exit);
    }

    /// With no job running.
    pub(super) fn pause(&mut self, codon: &CodonId, limit_hit: &LimitHit) {
        if self.unpriced.limit_hit.as_ref() == Some(limit_hit) {
            return self.pause_for(Pause::Unpriced(codon.clone(), limit_hit.message.clone()));
        }
        self.pause_for(Pause::Limit {
            codon: codon.clone(),
            message: limit_hit.message.clone(),
            ceiling: limit_hit.is_ceiling.then_some(limit_hit.exceeded.currency),
        });
    }

    pub(super) fn pause_for(&mut self, pause: Pause) {
        self.shut_down(Exit::Paused(pause));
    }

    pub(super) fn give_up_waiting(&mut self) {
        if self.is_finished() {
            return self.advance();
        }
        let cause = self
            .history
            .head()
            .and_then(|head| Some((head.codon_id(), head.verdict()?.failure()?)));
        let cause = cause
            .map(|(id, failure)| format!("Codon {id} failed: {}. ", failure.message))
            .unwrap_or_default();
        self.fail_run(Exit::Failed(format!(
            "{cause}The run was waiting for a command, and no client connected within {UNATTENDED_GRACE:?}"
        )));
    }

    pub(super) fn signalled(&mut self, signal: u8) {
        self.request_shutdown(Exit::Interrupted { signal }, Exit::Interrupted { signal });
    }

    /// A second request forces the exit, with `forced`.
    pub(super) fn request_shutdown(&mut self, graceful: Exit, forced: Exit) {
        match &self.shutdown {
            Some(Shutdown { only_clients_are_left: true, .. }) => self.shutdown_deadline_passed(),
            Some(_) => self.exit(forced),
            None => self.shut_down(graceful),
        }
    }

    pub(super) fn shut_down(&mut self, exit: Exit) {
        self.info(SHUTTING_DOWN);
        self.shutdown = Some(Shutdown {
            exit,
            deadline: self.now + STOP_TIMEOUT,
            only_clients_are_left: false,
        });
        match self.activity {
            Activity::Attempt(_) => self.interrupt(Interrupt::Shutdown),
            Activity::Deciding { .. }
            | Activity::AwaitingApproval { .. }
            | Activity::Finalization(_)
            | Activity::CatchingUp { .. } => self.effects.push(Effect::StopJob),
            // A rollback is quick, and stopping it would leave the files half restored.
            Activity::RollingBack(_) | Activity::Exited => {}
            Activity::Idle { .. } | Activity::RetryWait { .. } => self.finish_shutdown(),
        }
    }

    /// With no job running.
    pub(super) fn finish_shutdown(&mut self) {
        let exit = self.shutdown.take().expect("a shutdown is under way").exit;
        self.end_run(&exit);
        self.exit(exit);
    }

    /// Exits at once. A run that is still open stays open, as after a crash.
    pub(super) fn exit(&mut self, exit: Exit) {
        self.record_outcome(&exit);
        self.shutdown = None;
        self.activity = Activity::Exited;
        self.effects.push(Effect::Exit(exit));
    }

    pub(super) fn is_finished(&self) -> bool {
        let head_is_finalized = self.history.head().is_none_or(|head| {
            let removed = self.route.find(head.slot()).is_none();
            head.finalized || removed || (head.accepted && !head.needs_finalizing())
        });
        head_is_finalized && self.next_slot().is_none()
    }

    /// `None` until the process is about to exit.
    pub fn outcome(&self) -> Option<&RunOutcome> {
        self.outcome.as_ref()
    }

    /// The runtime cannot go on, whatever the engine had decided.
    pub(super) fn runtime_failed(&mut self, error: String) {
        self.note_crash();
        self.outcome = None;
        self.exit(Exit::Failed(error));
    }

    /// Exits with an error, and leaves the execution's recorded outcome as it was.
    pub(super) fn refuse_start(&mut self, cause: String) {
        self.outcome = Some(RunOutcome::new(RunState::Failed, Some(cause.clone()), None));
        self.exit(Exit::Failed(cause));
    }

    fn record_outcome(&mut self, exit: &Exit) {
        if self.outcome.is_none() {
            let outcome = self.outcome_for(exit);
            if !self.history.runs.is_empty() {
                self.record(Fact::Concluded(Box::new(outcome.clone())));
            }
            self.outcome = Some(outcome);
        }
    }

    fn end_run(&mut self, exit: &Exit) {
        self.record_outcome(exit);
        if self.history.current_run().is_some() {
            self.emit_budget_summary();
            self.record(match self.outcome().map(|outcome| outcome.state) {
                Some(RunState::Completed) => Fact::RunCompleted,
                _ => Fact::RunFailed,
            });
        }
    }
}

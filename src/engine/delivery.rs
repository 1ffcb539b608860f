//! Keeps the output directory in step with the execution's results, without calling a model.

use super::attempt::Attempt;
use super::fact::{AttemptId, Step};
use super::{Activity, DeliveryJob, Done, Engine, Exit, Halt, Job, Owed, Undelivered};
use crate::protocol::{CodonId, ErrorData, EventBody, IdleReason, Severity};

/// How far the output directory can be trusted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Directory {
    /// It may be new, or have lost files since the last process.
    Unchecked,
    /// It may hold files of attempts that were rolled back. They stay until their successors exist.
    Mixed,
    Current,
}

impl Engine {
    /// Whether the codon's outputs are looked for with its checks.
    pub(super) fn checks_outputs(&self, codon: &crate::plan::Codon) -> bool {
        self.options.has_output_directory && !codon.outputs_to_check().is_empty()
    }

    pub(super) fn delivery_of(&self, attempts: &[&Attempt], is_whole_line: bool) -> Job {
        let owed = |attempt: &&Attempt| Owed {
            number: attempt.id.0,
            task: self.task(attempt.id),
            was_delivered: attempt.delivered || attempt.is_imported(),
            was_cut: attempt.reached_a_limit() && attempt.has_failed_checks(),
        };
        Job::Deliver(DeliveryJob {
            execution: self.history.runs[0].id.clone(),
            attempts: attempts.iter().map(owed).collect(),
            is_whole_line,
        })
    }

    /// Starts the delivery of all results so far, if the output directory may lack any. With
    /// `then_start`, the run goes on afterwards.
    pub(super) fn catch_up_outputs(&mut self, then_start: bool) -> bool {
        let is_at_end = !self.has_next_step();
        let is_due = match self.directory {
            Directory::Unchecked => true,
            Directory::Mixed => is_at_end,
            Directory::Current => false,
        };
        if !is_due || !self.options.has_output_directory {
            return false;
        }
        let has_undone_work = !self.history.recoveries.is_empty()
            && self.history.attempts.iter().any(|attempt| attempt.delivered);
        let after =
            if has_undone_work && !is_at_end { Directory::Mixed } else { Directory::Current };
        let mut results = self.history.standing_attempts();
        results.retain(|attempt| {
            let place = self.route.find(attempt.slot());
            attempt.succeeded()
                && attempt.settled
                && place.is_some_and(|place| !place.codon.outputs.is_empty())
        });
        if results.is_empty() && !(has_undone_work && is_at_end) {
            self.directory = after;
            return false;
        }
        self.start_job(self.delivery_of(&results, is_at_end));
        self.activity = Activity::CatchingUp { after, then_start };
        true
    }

    pub(super) fn caught_up(&mut self, after: Directory, then_start: bool, done: Done) {
        let Done::Deliver(result) = done else { unreachable!("{done:?} is no delivery") };
        match result {
            Err(Halt::Failed(fault)) if self.closing.is_none() => self.delivery_failed(fault),
            Err(_) if self.closing.is_none() => self.info("The delivery of outputs was stopped"),
            Err(_) => self.finish_closing(),
            Ok(()) => {
                self.directory = after;
                if self.closing.is_some() {
                    self.finish_closing();
                } else if then_start {
                    self.advance();
                } else if !self.clients.is_empty() {
                    self.announce_idle(IdleReason::Startup, super::WAITING_FOR_COMMANDS);
                }
            }
        }
    }

    /// A `beforeCopy` command may be what makes an output, so its absence shows only now. The
    /// codon is then taken up again, as for any failed check.
    pub(super) fn repair_outputs(&mut self, id: AttemptId, report: &str) -> bool {
        let attempt = &self.history[id];
        let (repairs, max) = (attempt.progress.repairs, self.task(id).codon.keys.max_repairs());
        if repairs >= max || attempt.reached_a_limit() || attempt.is_imported() {
            return false;
        }
        self.announce_repair(&attempt.codon_id(), 1, repairs + 1, max);
        self.record_step(id, Step::Reopened(report.into()));
        self.advance();
        true
    }

    pub(super) fn delivery_failed(
        &mut self,
        Undelivered { codon, message, is_missing }: Undelivered,
    ) {
        let whose = codon.as_ref().map(|id| format!(" of codon {id}")).unwrap_or_default();
        let cause = format!("The outputs{whose} were not delivered: {message}");
        self.emit(EventBody::Error(ErrorData {
            message,
            severity: Some(Severity::Operation),
            codon: codon.clone(),
            ..ErrorData::default()
        }));
        self.fail_run(match codon.filter(|_| is_missing) {
            Some(codon) => Exit::OutputsLost { codon, cause },
            None => Exit::Failed(cause),
        });
    }

    pub(super) fn announce_repair(&mut self, id: &CodonId, failed: usize, number: u32, max: u32) {
        self.notice(format!(
            "Codon {id}: {failed} check(s) failed; asking for a repair ({number}/{max})"
        ));
    }
}

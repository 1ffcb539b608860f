//! Decides where a process starts in its execution: a rollback, a rerun, inside an interrupted
//! codon, or at the next one.

use std::path::Path;

use super::attempt::Attempt;
use super::delivery::AfterDelivery;
use super::fact::{AttemptId, Cursor, Destination, Position, Slot, Verdict};
use super::rollback::Requester;
use super::route::Place;
use super::{Effect, Engine, Exit, Fact};
use crate::protocol::{ContinuationReason, RunStatus};

pub fn nothing_to_do(execution: &Path) -> String {
    let name = execution.file_name().unwrap_or_default().display();
    format!(
        "Resumed completed execution {name} — nothing to do. All codons already completed. Use --start-new to run fresh."
    )
}

#[derive(Debug, thiserror::Error)]
#[error(
    "Codon {codon} was interrupted on {}, which this run does not use. {} to go on inside it, or \
     add --restart-codon to start it again",
    harness.title(),
    harness.how_to_restore()
)]
struct AgentMissing {
    codon: crate::protocol::CodonId,
    harness: crate::hank::harnesses::HarnessKind,
}

impl Engine {
    /// Closes the run of a process that was killed.
    pub(super) fn note_crash(&mut self) {
        if self.history.runs.len() == self.earlier_runs && self.history.current_run().is_some() {
            if let Some(time) = self.options.last_alive.filter(|time| *time <= self.now) {
                self.record(Fact::AliveUntil(time));
            }
            self.record(Fact::RunCrashed);
        }
    }

    pub(super) fn resume(&mut self) {
        self.note_crash();
        self.note_fork();
        if let Some(target) = self.options.rollback.clone() {
            return match self.destination_of(&target) {
                Ok(destination) => self.roll_back(destination, Requester::CommandLine),
                Err(refusal) => self.refuse_start(refusal.message),
            };
        }
        self.record_bases();
        if let Some(pause) = self.pause_for_doubtful_rerun() {
            return self.exit(Exit::Paused(pause));
        }
        match self.rerun_point() {
            Ok(Some(cursor)) => {
                self.explain_rerun();
                self.mark_followers_out_of_date();
                return self.roll_back(Destination::Checkpoint(cursor), Requester::Startup);
            }
            Ok(None) => {}
            Err(error) => {
                let flag = if self.options.only { "--only" } else { "--from" };
                return self.refuse_start(format!("{flag}: {error}"));
            }
        }
        if let Some(pending) = self.history.pending_rollback.clone() {
            return self.roll_back(pending, Requester::Startup);
        }
        match self.forced_restart() {
            Ok(Some(cursor)) => {
                return self.roll_back(Destination::Checkpoint(cursor), Requester::Startup);
            }
            Ok(None) => {}
            Err(message) => return self.exit(Exit::Failed(message.into())),
        }

        if self.resumable().is_none()
            && let Err(message) = self.explain_restart()
        {
            return self.refuse_start(message.to_string());
        }

        let head = self.history.position.head;
        let after_done = self
            .history
            .line()
            .find(|attempt| attempt.is_done())
            .map_or(Cursor::Beginning, |done| Cursor::After(done.id));
        let left_files_behind = |attempt: &Attempt| !attempt.was_not_run();
        let cursor = match self.history.position.cursor {
            prepared @ Cursor::Prepared(_) => prepared,
            inside if self.resumable().is_some() => inside,
            _ if self
                .history
                .line()
                .take_while(|attempt| !attempt.is_done())
                .any(left_files_behind) =>
            {
                let destination = Destination::Checkpoint(self.restart_point());
                return self.roll_back(destination, Requester::Startup);
            }
            // Codons that had no budget get another chance.
            _ => after_done,
        };
        let source = if self.resumable().is_some() { after_done } else { cursor };
        self.open_run(
            self.conditions_at(source, ContinuationReason::Continue),
            Position { head, cursor },
        );
        self.begin();
    }

    /// The attempt to go on inside, with its files and its conversation.
    pub(super) fn resumable(&self) -> Option<(Slot, AttemptId)> {
        let (head, place) = self.cut_short_head()?;
        let has_work_to_keep = match self.history.conversation(head.id) {
            Some(session) => place.codon.agent().is_some_and(|agent| {
                let is_a_fallbacks = agent.fallbacks.iter().any(|it| it.harness == session.harness);
                session.harness.can_go_on_under(agent.harness)
                    || is_a_fallbacks && session.harness.hands_over_to(agent.harness, &agent.model)
            }),
            // A command that has finished is not run again for its checks, and nor is a branch.
            None if place.codon.agent().is_none() => {
                head.progress.answer.is_some() || head.progress.branches.is_some()
            }
            // No agent has touched the files since the rig finished.
            None => head.rig_checkpoint.is_some() && head.start.retries == 0,
        };
        // The prompts that this process sent are no older than its plan.
        let is_own = head.id >= self.first_own_attempt;
        (has_work_to_keep && (is_own || self.has_same_inputs(head, place.codon)))
            .then(|| (place.slot(), head.id))
    }

    /// The newest attempt, if it ended early through no fault of its own.
    fn cut_short_head(&self) -> Option<(&Attempt, Place<'_>)> {
        let head = self.history.head().filter(|head| !self.is_given_up(head))?;
        let ending =
            head.ending().filter(|_| self.history.position.cursor == Cursor::After(head.id))?;
        let was_cut_short = match ending.verdict {
            _ if head.reopened => true,
            Verdict::Interrupted(_) => true,
            // Within its own run, a client's `codon.next` moves on from a failure.
            Verdict::Failed(_) => {
                ending.keeps_work && self.history.run_of(head).status != RunStatus::Running
            }
            _ => false,
        };
        Some((head, self.route.find(head.slot())?)).filter(|_| was_cut_short)
    }

    /// Whether `--restart-codon` means this attempt. It means only work that this process found
    /// unfinished: one that was reopened before the first run is rolled back by then.
    pub(super) fn is_given_up(&self, attempt: &Attempt) -> bool {
        let is_reopened_here = attempt.reopened && self.history.runs.len() > self.earlier_runs;
        self.options.restart_codon && attempt.id < self.first_own_attempt && !is_reopened_here
    }

    /// Tells the user why an interrupted conversation is not resumed. Fails instead if the cause is
    /// a missing agent program, which is probably a mistake.
    fn explain_restart(&mut self) -> Result<(), AgentMissing> {
        let Some((head, place)) = self.cut_short_head() else { return Ok(()) };
        if head.progress.branches.is_some()
            && let Some(difference) = self.difference(head, place.codon)
        {
            let id = head.codon_id();
            self.effects
                .push(Effect::Tell(format!("Step {id} starts again, because {difference}.")));
            return Ok(());
        }
        let Some(harness) = self.history.conversation(head.id).map(|it| it.harness) else {
            return Ok(());
        };
        let Some(agent) = place.codon.agent() else { return Ok(()) };
        let (id, model) = (head.codon_id(), &agent.model);
        let difference = self.difference(head, place.codon).filter(|it| self.ends_conversation(it));
        let cause = if let Some(difference) = difference {
            difference.to_string()
        } else if head.is_imported() {
            "another implementation of Hankweave began it".into()
        } else if harness.outside().is_some() && harness.suits(model) {
            return Err(AgentMissing { codon: id, harness });
        } else {
            format!("its conversation is {}'s, which cannot run its new model", harness.title())
        };
        self.effects.push(Effect::Tell(format!("Codon {id} starts again, because {cause}.")));
        Ok(())
    }

    /// Takes the first step, once this process has opened its first run.
    pub(super) fn begin(&mut self) {
        self.assume_services();
        if let Some((slot, _)) = self.resumable() {
            self.notice(format!("Resuming inside codon {}, where it was interrupted.", slot.id()));
        }
        self.began_finished = self.is_finished() && self.history.runs.len() > 1;
        if self.options.autostart {
            self.advance();
        } else {
            self.catch_up_outputs(AfterDelivery::AwaitFirstCommand);
        }
    }
}

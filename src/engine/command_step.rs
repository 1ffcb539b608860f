//! A step that runs a command and no agent.

use super::active_attempt::{ActiveAttempt, Stage};
use super::fact::{Answer, AttemptStep};
use super::{Effect, Engine, Halt, Job, JobError, Spending};
use crate::hank::plan::ShellCommand;
use crate::protocol::SessionId;

impl Engine {
    pub(super) fn run_command(&mut self, active: Box<ActiveAttempt>, command: ShellCommand) {
        self.begin_work(&active, "a command");
        if self.history[active.id].progress.answer.is_some() {
            // Only its checks were left when the last run ended.
            self.after_turn(active);
        } else if self.options.replay {
            self.replay_work(active);
        } else {
            self.start_job(Job::Command(active.task.clone(), command));
            self.wait_in(active, Stage::Command);
        }
    }

    /// Ends a step with no agent as its recording did.
    pub(super) fn replay_work(&mut self, active: Box<ActiveAttempt>) {
        let (spendings, recorded) = self.recorded_work(&self.history[active.id]);
        for Spending { model, cost, tokens, .. } in spendings {
            self.announce_spend(&active, &model, cost, tokens);
            self.record_step(active.id, AttemptStep::Spent { model, cost, tokens });
        }
        self.command_done(active, recorded);
    }

    /// An id for an attempt that has no conversation.
    pub(super) fn stand_in_session(&mut self) -> SessionId {
        let random = self.rng.u128(..).to_le_bytes();
        uuid::Builder::from_random_bytes(random).as_uuid().to_string().into()
    }

    /// Takes a step with no agent through the states that clients expect of a codon.
    pub(super) fn begin_work(&mut self, active: &ActiveAttempt, what: &str) {
        self.record_launch(active);
        let id = self.stand_in_session();
        self.effects.push(Effect::Tell(format!("Step {} started: {what}", active.task.id)));
        self.record_step(active.id, AttemptStep::WorkBegan(id.clone()));
        self.announce_start(active, id);
    }

    /// The result holds the last line that it printed.
    pub(super) fn command_done(
        &mut self,
        active: Box<ActiveAttempt>,
        result: Result<String, Halt<JobError>>,
    ) {
        match result {
            Ok(line) => {
                if !line.is_empty() {
                    self.record_step(active.id, AttemptStep::Printed(line));
                }
                self.record_step(active.id, AttemptStep::Answered(Answer::Whole));
                self.after_turn(active);
            }
            Err(Halt::Failed(error))
                if active.interrupt.is_none() && active.limit_hit.is_none() =>
            {
                self.work_failed(active, &error.to_string(), true)
            }
            Err(_) => self.end_with_agent(active),
        }
    }
}

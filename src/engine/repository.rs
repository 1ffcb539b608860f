//! In a workspace that is a clone: a commit after each step, and the branch once the run is complete.

use super::delivery::AfterDelivery;
use super::fact::AttemptId;
use super::{Activity, Engine, Exit, Job, JobError};
use crate::protocol::{Branch, CodonState, RunOutcome, RunState};

/// Whether the user's repository has the execution's results.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum GitBranchState {
    /// This process has not looked since the last work or rollback.
    Unchecked,
    /// The run changed nothing.
    NotNeeded,
    Current(Branch),
}

/// What a commit's message is made from.
#[derive(Debug)]
pub struct CommitJob {
    pub name: String,
    pub state: CodonState,
    /// The agent's last message, or a command's last line.
    pub said: Option<String>,
}

impl Engine {
    pub(super) fn commit_job(&self, id: AttemptId) -> Job {
        let attempt = &self.history[id];
        Job::Commit(CommitJob {
            name: attempt.start.name.clone(),
            state: attempt.state(),
            said: attempt.progress.said.clone().or(attempt.progress.printed.clone()),
        })
    }

    pub(super) fn needs_git_branch(&self) -> bool {
        self.options.has_repository
            && self.git_branch == GitBranchState::Unchecked
            && !self.has_next_step()
            && self.is_complete()
    }

    /// Starts to make the branch, if that is due. Returns whether it did.
    pub(super) fn catch_up_git_branch(&mut self, then: AfterDelivery) -> bool {
        let is_due = self.needs_git_branch();
        if is_due {
            self.start_job(Job::Branch);
            self.activity = Activity::CatchingUp { after: self.directory, then };
        }
        is_due
    }

    pub(super) fn git_branch_done(
        &mut self,
        then: AfterDelivery,
        result: Result<Option<Branch>, JobError>,
    ) {
        let failure = result.map(|made| {
            self.git_branch = made.map_or(GitBranchState::NotNeeded, GitBranchState::Current)
        });
        match failure {
            _ if self.shutdown.is_some() => self.finish_shutdown(),
            Ok(()) => self.after_outputs(then),
            // The rollback itself is done, and its outcome says that a resume has work left.
            Err(error) if then == AfterDelivery::Exit => {
                self.notice(error.to_string());
                self.shut_down(Exit::RolledBack)
            }
            Err(error) => self.fail_run(Exit::Failed(error.to_string())),
        }
    }

    pub(super) fn with_git_branch(&self, outcome: RunOutcome) -> RunOutcome {
        match &self.git_branch {
            _ if outcome.state != RunState::Completed => outcome,
            GitBranchState::Unchecked => outcome,
            GitBranchState::Current(branch) => {
                RunOutcome { branch: Some(branch.clone()), ..outcome }
            }
            GitBranchState::NotNeeded => {
                let rest = outcome.reason.as_ref().map(|it| format!(" {it}")).unwrap_or_default();
                let reason = format!("The run changed nothing, so there is no branch.{rest}");
                RunOutcome { reason: Some(reason), ..outcome }
            }
        }
    }
}

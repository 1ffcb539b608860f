//! The jobs of a `command` step, and of any step's `when` and `unless`.

use std::slice;

use anyhow::anyhow;

use super::data::read_only_fault;
use super::job_runner::JobRunner;
use crate::engine::{Halt, JobError, Task};
use crate::hank::plan::{Conditions, ShellCommand};
use crate::support::text::start_of;
use crate::workspace::{self, AfterFailure};

/// Of a check, in the reason for passing over a step.
const SHOWN_BYTES: usize = 200;

impl JobRunner {
    /// Returns the last line that the command printed.
    pub(super) async fn command(
        &self,
        task: &Task,
        command: &ShellCommand,
    ) -> Result<String, Halt<JobError>> {
        let failed = |error: anyhow::Error| Halt::Failed(error.into());
        self.repair_data().await.map_err(failed)?;
        let (context, events) = self.command_context(task, "command");
        let disk = context.full_disk.clone();
        let work = async move { workspace::run_command(command, &context).await };
        let result = self.forwarding_events(events, work).await;
        if disk.was_seen() {
            self.stop_for_full_disk("command", task).await;
        }
        let line =
            result.map_err(|cause| cause.map_or(Halt::Stopped, |cause| failed(anyhow!(cause))))?;
        match self.repair_data().await.map_err(failed)? {
            Some(path) => Err(failed(anyhow!(read_only_fault("It", &path)))),
            None => Ok(line),
        }
    }

    /// Why the step need not run, if that is so. It stops at the first check that settles this.
    pub(super) async fn decide(
        &self,
        task: &Task,
        conditions: &Conditions,
    ) -> Result<Option<String>, Halt<JobError>> {
        let when = conditions.when.iter().map(|check| (check, true));
        for (check, must_pass) in when.chain(conditions.unless.iter().map(|check| (check, false))) {
            let failures = self.check(task, slice::from_ref(check), AfterFailure::Decision).await?;
            if failures.is_empty() != must_pass {
                let verdict = if must_pass { "\"when\" failed" } else { "\"unless\" passed" };
                return Ok(Some(format!(
                    "{verdict} ({})",
                    start_of(&check.to_string(), SHOWN_BYTES)
                )));
            }
        }
        Ok(None)
    }
}

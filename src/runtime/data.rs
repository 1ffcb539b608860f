//! Undoes writes to the workspace's copy of the data, so that each step sees it as the run started.
//! Tells the engine of those writes, and of changes to the original.

use std::path::Path;

use anyhow::Context;

use super::job_runner::JobRunner;
use super::message::Message;
use crate::engine::{AgentEvent, AttemptOutputs, Input, Job, Task};
use crate::hank::plan::{RigAction, RigStep};
use crate::protocol::RigFault;
use crate::store::{DataDamage, Layout};

impl JobRunner {
    /// Returns the path in the workspace of one write that was undone.
    pub(super) async fn repair_data(&self) -> anyhow::Result<Option<String>> {
        let repaired = self.blocking(|runner| runner.context.data_link.restore()).await;
        let Some(damage) = repaired.context("Cannot make the data ready for the next step")? else {
            return Ok(None);
        };
        self.send(Message::Tell(damage.to_string())).await;
        Ok(if let DataDamage::Undone(name) = damage { Some(in_workspace(&name)) } else { None })
    }

    /// A resumed agent is told if a write that it made before a kill has been undone.
    pub(super) async fn repair_data_before_agent(&self, resumes: bool) -> anyhow::Result<()> {
        if let Some(name) = self.context.data_link.take_undone_at_start().filter(|_| resumes) {
            self.report_write(in_workspace(&name)).await;
        }
        self.repair_data().await.map(drop)
    }

    /// A write to a copy of the data succeeds, so the agent must be told that it was undone.
    pub(super) async fn repair_data_after_agent(&self) -> anyhow::Result<()> {
        if let Some(path) = self.repair_data().await? {
            self.report_write(path).await;
        }
        Ok(())
    }

    async fn report_write(&self, path: String) {
        self.send(Message::Input(Input::Agent(AgentEvent::WroteData(path)))).await;
    }

    /// Fails a rig that wrote to the copy, as the write would have failed on a read-only mount.
    pub(super) async fn repair_data_after_rig(&self, task: &Task) -> Result<(), RigFault> {
        let must_succeed =
            |step: &RigStep| matches!(step.action, RigAction::Command(_)) && !step.allow_failure;
        if self.settings.ignore_rig_failures || !task.codon.rig.iter().any(must_succeed) {
            return Ok(());
        }
        // If the repair fails, the agent's job tries again and reports the error.
        let Ok(Some(path)) = self.repair_data().await else { return Ok(()) };
        let cause = read_only_fault("It", &path);
        Err(RigFault { operation: "command", cause })
    }

    pub(super) async fn watch_data(&self) {
        let Some(watch) = self.context.data_watch.clone() else { return };
        let change = self.blocking(move |_| watch.change()).await;
        self.send(Message::Input(Input::DataChange(change))).await;
    }
}

/// Whether it can be the run's last job that reads the data.
pub(super) fn may_be_last_to_read(job: &Job) -> bool {
    let runs_commands =
        |it: &AttemptOutputs| !it.was_delivered && it.task.codon.has_output_commands();
    match job {
        Job::Branches(_)
        | Job::Decide(..)
        | Job::Agent(_)
        | Job::Command(..)
        | Job::Verify(_)
        | Job::CheckLoop(..) => true,
        Job::Deliver(job) => job.attempts.iter().any(runs_commands),
        _ => false,
    }
}

pub(super) fn read_only_fault(writer: &str, path: &str) -> String {
    format!("{writer} changed {path}, and the data is read-only without --writable-data")
}

fn in_workspace(name: &Path) -> String {
    format!("{}/{}", Layout::DATA_LINK, name.display())
}

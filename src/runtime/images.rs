//! Looks after the workspace between jobs: takes its images, goes back to one, and notices when it
//! has been emptied.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use super::StopRequests;
use super::dispatcher::Dispatcher;
use super::job_runner::JobRunner;
use super::message::Message;
use crate::engine::{ImageCause, Input, Job, Preparation, RewindPlan, WorkspaceFact};
use crate::protocol::{EventBody, Occupancy, Sha};
use crate::workspace::Archive;
use crate::workspace::checkpoint::RestoreReport;

impl JobRunner {
    /// Prepares the workspace for a job. On failure it never returns, so the job does not run.
    pub(super) async fn prepare(&self, preparation: Preparation, job: &Job) {
        let is_rollback = matches!(job, Job::SaveRecovery { .. } | Job::Restore(_));
        // With these or a rollback, the run has left any step with branches that it was killed in.
        let goes_on = matches!(job, Job::Agent(_) | Job::Command(..));
        let prepared = async {
            if is_rollback || goes_on {
                self.recall_branches(None, None).await?;
            }
            self.try_prepare(preparation, is_rollback).await
        };
        if let Err(error) = prepared.await {
            self.break_off(error).await
        }
    }

    async fn try_prepare(&self, preparation: Preparation, is_rollback: bool) -> anyhow::Result<()> {
        let Preparation { image, rewind_plan, services, archives } = preparation;
        if let Some((number, cause)) = image {
            self.record_service_states().await;
            self.background.lock().note_image(number, &self.context.supervisor);
            self.record(WorkspaceFact::Imaged(self.take_image().await?, cause)).await;
            // Otherwise a crash would pass the job's work off as part of this image.
            self.barrier().await;
            self.publish().await;
        }
        if let Some(rewind_plan) = rewind_plan {
            let rewound = self.blocking(move |runner| runner.rewind(&rewind_plan)).await;
            rewound.context("Cannot put the files back for another try")?;
            self.barrier().await;
        }
        if archives {
            self.record(WorkspaceFact::Occupancy(Occupancy::Nothing)).await;
            self.barrier().await;
        }
        // A rollback would take the rewritten files for a person's edits.
        if !is_rollback {
            self.relocate_moved_files().await?;
        }
        self.restart_services(services).await
    }

    pub(super) async fn take_image(&self) -> anyhow::Result<Sha> {
        self.blocking(|runner| runner.checkpoints().take_image()).await.map_err(image_error)
    }

    pub(super) async fn record(&self, fact: WorkspaceFact) {
        self.send(Message::Input(Input::Workspace(fact))).await;
    }

    /// Returns the workspace to an image. It blocks. Returns the cache folders, which were left as
    /// they are.
    pub(super) fn rewind(&self, rewind_plan: &RewindPlan) -> io::Result<Vec<PathBuf>> {
        let RewindPlan { files, number, services } = rewind_plan;
        let runtime = tokio::runtime::Handle::current();
        runtime.block_on(self.end_background(Some(*number)));
        // An older service may remember what is about to be undone. It starts again when needed.
        if self.background.lock().has_services() && self.checkpoints().verify_rewind(files)? {
            runtime.block_on(self.end_services());
        }
        self.note_restored_files();
        let put_back = self.checkpoints().rewind(files)?;
        restore_notices(&put_back).for_each(|line| self.tell_blocking(line));
        runtime.block_on(self.record(WorkspaceFact::Rewound(services.clone())));
        Ok(put_back.caches)
    }
}

pub(super) fn restore_notices(put_back: &RestoreReport) -> impl Iterator<Item = String> {
    let lost = put_back.lost_caches.iter().map(|path| {
        format!("The cache {} is gone. If a rig made it, --from runs that again.", path.display())
    });
    put_back.set_aside.iter().map(|path| set_aside_notice(path)).chain(lost)
}

pub(super) fn set_aside_notice(path: &Path) -> String {
    format!("Something was in the way of the files to restore, and is now at {}", path.display())
}

fn image_error(error: io::Error) -> anyhow::Error {
    let hint = match error.kind() {
        io::ErrorKind::StorageFull => " (a file named CACHEDIR.TAG leaves its folder out)",
        _ => "",
    };
    anyhow::Error::new(error).context(format!("Cannot save an image of the workspace{hint}"))
}

impl Dispatcher<'_> {
    /// Called before the engine starts. Restores a workspace that was emptied, or tells the engine
    /// that its files are lost.
    pub(super) fn check_workspace(&mut self) -> anyhow::Result<()> {
        let (context, images) = (self.runner.context.clone(), self.engine.images());
        let occupancy = crate::workspace::occupancy_of(&context.layout);
        if let Some(checkpoint) = self.engine.checkpoint_without_image()
            && occupancy == Occupancy::Nothing
        {
            let archived = Archive::new(&context.layout).moved_after(checkpoint);
            let saved = context.checkpoints.lock().paths(checkpoint).unwrap_or_default();
            if saved.iter().any(|path| !archived.contains(path)) {
                bail!(
                    "The workspace (agentRoot) has been emptied, and no image holds its files. \
                     --rollback last-success restores the checkpointed ones; --start-new begins again"
                );
            }
        }
        let was_emptied = images.occupancy.is_some_and(|held| occupancy < held);
        let (pending_restore, rested) =
            (images.pending_restore.clone(), images.idle_image().cloned());
        // After an idle image, new files are a person's and stay. Otherwise they are from a
        // service's start script that was cut short.
        let keeps_new_files = rested.is_some();
        let Some(image) = pending_restore.or(rested.filter(|_| was_emptied)) else {
            if was_emptied {
                self.tell("The workspace has been emptied, so its newest work is done again.");
                self.record(WorkspaceFact::Lost)?;
            }
            return Ok(());
        };
        self.record(WorkspaceFact::RestorePending(image.clone()))?;
        let put_back = context
            .checkpoints
            .lock()
            .restore_image(&image, |_, saved| keeps_new_files && saved.is_none());
        let put_back = put_back.context(
            "The files of the workspace (agentRoot) are gone and cannot be restored; --start-new \
             begins again",
        )?;
        restore_notices(&put_back).for_each(|line| self.tell(&line));
        if was_emptied {
            self.tell("The workspace had been emptied, and its files are restored.");
        }
        self.record(WorkspaceFact::RestoreDone)
    }

    /// Records how full the workspace is, after each step that may have filled or emptied it.
    pub(super) fn track_occupancy(&mut self, message: &Message) -> anyhow::Result<()> {
        match message {
            Message::Emit(EventBody::ToolResult { .. })
            | Message::Input(Input::Done(_) | Input::Workspace(WorkspaceFact::Imaged(..))) => {
                self.record_occupancy()
            }
            _ => Ok(()),
        }
    }

    /// Takes an image when the engine becomes idle. That comes before clients are told, since they
    /// may react by changing a file.
    pub(super) fn take_idle_image(&mut self) -> anyhow::Result<()> {
        let Some(cause) = self.engine.due_idle_image().filter(|_| self.engine.accepts_clients())
        else {
            return Ok(());
        };
        let number = self.engine.images().count();
        self.runner.background.lock().note_image(number, &self.runner.context.supervisor);
        let image = self.runner.checkpoints().take_image().map_err(image_error)?;
        self.record_idle_image(image, cause)
    }

    /// Takes an image when the run has ended. Without it, a later start assumes that the run was
    /// killed.
    pub(super) async fn take_final_image(
        &mut self,
        stops: &mut StopRequests,
    ) -> anyhow::Result<()> {
        let Some(cause) = self.engine.due_idle_image() else { return Ok(()) };
        let runner = self.runner.clone();
        // An empty first image would hide that the workspace may have been emptied.
        if self.engine.images().count() == 0
            && crate::workspace::occupancy_of(&runner.context.layout) == Occupancy::Nothing
        {
            return Ok(());
        }
        let leave = async {
            runner.context.supervisor.end_all().await;
            runner.take_image().await
        };
        match tokio::select! { image = leave => image, _ = stops.next() => return Ok(()) } {
            Ok(image) => self.record_idle_image(image, cause)?,
            Err(error) => self.tell(&format!("{error:#}")),
        }
        Ok(())
    }

    fn record_idle_image(&mut self, image: Sha, cause: ImageCause) -> anyhow::Result<()> {
        self.record(WorkspaceFact::Imaged(image, cause))?;
        self.record_occupancy()
    }

    fn record_occupancy(&mut self) -> anyhow::Result<()> {
        let occupancy = crate::workspace::occupancy_of(&self.runner.context.layout);
        if self.engine.images().occupancy.unwrap_or(Occupancy::Nothing) == occupancy {
            return Ok(());
        }
        self.record(WorkspaceFact::Occupancy(occupancy))
    }

    fn record(&mut self, fact: WorkspaceFact) -> anyhow::Result<()> {
        self.feed(Input::Workspace(fact))
    }
}

//! The file side of a rollback. Everything here blocks.

use std::io;

use anyhow::Context;

use super::images::set_aside_notice;
use super::job_runner::JobRunner;
use crate::engine::{
    JobError, Recovery, RestoreJob, RestoreScope, RestoreTarget, RewindPlan, Tracking,
    UndoneAttempt, WorkspaceFact,
};
use crate::hank::plan::Globs;
use crate::protocol::{EventBody, FailedCleanup, Progress, Rewind, Sha, Time};
use crate::support::fault_point::fault_point;
use crate::workspace::checkpoint::{Scope, Snapshot};
use crate::workspace::{Archive, clones, files};

impl JobRunner {
    /// Saves the workspace, and checks that everything the rollback needs can be read. Saving comes
    /// first, because it repairs damaged objects whose files still exist.
    pub(super) fn save_recovery(
        &self,
        needed: &[Sha],
        rewind: Option<&Rewind>,
        recorded: &[Sha],
        reason: &str,
    ) -> Result<Recovery, JobError> {
        let mut store = self.checkpoints();
        let Snapshot { branch, sha } = store
            .snapshot(Time::now(), recorded, &format!("Recovery snapshot before {reason}"))
            .context("the workspace could not be saved first")?;
        let rewound = rewind.map(|rewind| store.verify_rewind(rewind)).transpose();
        rewound.and_then(|_| needed.iter().try_for_each(|commit| store.verify(commit)))?;
        Ok(Recovery { branch, sha, initial: store.initial() })
    }

    pub(super) fn restore(&self, restore_job: &RestoreJob) -> io::Result<()> {
        let RestoreJob { recovery, undo_key, rewind_plan, undone, abandoned, target, .. } =
            restore_job;
        let saved = Snapshot { branch: recovery.branch.clone(), sha: recovery.sha.clone() };
        let archive = Archive::new(&self.context.layout);
        self.note_restored_files();
        // If this rollback was cut short, the steps below would remove what it had brought back.
        archive.undo_unarchive(undo_key)?;
        if rewind_plan.is_none() {
            self.begin_without_image(restore_job)?;
        }
        let total_steps = undone.len() + 1;
        let progress = |current_step, message| {
            self.emit_blocking(EventBody::RollbackProgress { current_step, total_steps, message })
        };
        for (index, attempt) in undone.iter().enumerate() {
            progress(index + 1, format!("Rolling back through {}", attempt.codon));
            fault_point("rollback.attempt");
            self.undo(attempt, rewind_plan.is_none().then_some(&saved))?;
        }

        progress(total_steps, "Applying final checkpoint".into());
        if let RestoreScope::Everything = target.scope {
            archive.undo_unarchive(&target.sha)?;
        }
        match rewind_plan {
            Some(rewind_plan) => self.restore_image(rewind_plan, target, &saved)?,
            None => self.restore_without_image(restore_job, &saved)?,
        }
        fault_point("rollback.restored");
        let mut moved = archive.unarchive(abandoned, undo_key);
        if let Some(error) = moved.disk_full_error {
            return Err(io::Error::other(error));
        }
        // What the undone codons made themselves has left the archive, and does not belong here.
        if let Some(rewind_plan) = rewind_plan.as_ref().filter(|_| !moved.paths.is_empty()) {
            self.restore_image(rewind_plan, target, &saved)?;
            let workspace = self.context.layout.workspace();
            moved
                .paths
                .retain(|path| files::stat(&workspace.join(path)).is_ok_and(|it| it.is_some()));
        }
        if !moved.paths.is_empty() || !moved.failed.is_empty() {
            self.emit_blocking(EventBody::RollbackArchiveRestore {
                codon_id: target.sha.clone(),
                status: Progress::of(moved.paths.len(), moved.failed.len()),
                restored_paths: moved.paths,
                failed_paths: Some(moved.failed).filter(|failed| !failed.is_empty()),
            });
        }
        self.emit_blocking(EventBody::RollbackCodonCheckpoint {
            codon_id: target.codon.clone(),
            codon_name: target.name.clone(),
            checkpoint: target.sha.clone(),
            checkpoint_type: target.kind.clone(),
            message: format!("Reset to target checkpoint {} ({})", target.codon, target.kind),
        });
        Ok(())
    }

    /// Restores the image. The checkpoint's files are then restored on top: all of them if a person
    /// named the checkpoint, and otherwise those in cache folders, which images leave out.
    fn restore_image(
        &self,
        rewind_plan: &RewindPlan,
        target: &RestoreTarget,
        saved: &Snapshot,
    ) -> io::Result<()> {
        let caches = self.rewind(rewind_plan)?;
        let (globs, was_named) = match &target.scope {
            RestoreScope::Tracked { patterns, rearchive } => (Some(globs(patterns)?), !rearchive),
            RestoreScope::Everything => (None, false),
        };
        let scope = globs.as_ref().map_or(Scope::Everything, Scope::Matching);
        if was_named {
            self.restore_files(&target.sha, scope, saved)?;
        } else if !caches.is_empty() && self.checkpoints().verify(&target.sha).is_ok() {
            let set_aside = self.checkpoints().restore_below(&caches, &target.sha, scope, saved)?;
            set_aside.iter().for_each(|path| self.tell_blocking(set_aside_notice(path)));
        }
        Ok(())
    }

    /// The first step of a rollback to a point that has only checkpoints, as in format 1.
    fn begin_without_image(&self, restore_job: &RestoreJob) -> io::Result<()> {
        tokio::runtime::Handle::current().block_on(async {
            self.end_background(None).await;
            self.record(WorkspaceFact::Rewound(Vec::new())).await;
        });
        let RestoreJob { rigs_undone, undo_key, .. } = restore_job;
        for path in clones::set_aside(&self.context.layout, rigs_undone, undo_key)? {
            self.tell_blocking(format!(
                "A repository that an undone rig made is now at {}",
                path.display()
            ));
        }
        Ok(())
    }

    fn restore_without_image(&self, restore_job: &RestoreJob, saved: &Snapshot) -> io::Result<()> {
        let RestoreJob { rigs_kept, target, .. } = restore_job;
        clones::restore(&self.context.layout, rigs_kept)?;
        let RestoreScope::Tracked { patterns, rearchive } = &target.scope else {
            return self.restore_files(&target.sha, Scope::Everything, saved);
        };
        self.restore_files(&target.sha, Scope::Matching(&globs(patterns)?), saved)?;
        if *rearchive {
            Archive::new(&self.context.layout).remove_archived_originals(&target.sha)?;
        }
        Ok(())
    }

    /// Undoes one attempt. Its checkpoint is only announced, since the target is restored last and
    /// covers its files. `saved` is `None` if the target is an image, and then no file is changed
    /// here.
    fn undo(&self, attempt: &UndoneAttempt, saved: Option<&Snapshot>) -> io::Result<()> {
        if let Some((kind, sha)) = &attempt.checkpoint {
            self.emit_blocking(EventBody::RollbackCodonCheckpoint {
                codon_id: attempt.codon.clone(),
                codon_name: attempt.name.clone(),
                checkpoint: sha.clone(),
                checkpoint_type: kind.to_string(),
                message: format!("Reset to {} {kind} checkpoint", attempt.codon),
            });
        }
        if !attempt.rig_targets.is_empty() {
            self.remove_rig_copies(attempt, saved);
        }
        if let Some((Tracking { patterns, baseline }, saved)) = attempt.tracking.as_ref().zip(saved)
        {
            let baseline = baseline.clone().unwrap_or_else(|| self.checkpoints().initial());
            self.restore_files(&baseline, Scope::Matching(&globs(patterns)?), saved)?;
        }
        Ok(())
    }

    fn remove_rig_copies(&self, attempt: &UndoneAttempt, saved: Option<&Snapshot>) {
        let report = |status, successful_cleanups, failed_cleanups| {
            self.emit_blocking(EventBody::RollbackRigCleanup {
                codon_id: attempt.codon.clone(),
                codon_name: attempt.name.clone(),
                directories: attempt
                    .rig_targets
                    .iter()
                    .map(|path| path.display().to_string())
                    .collect(),
                status,
                successful_cleanups,
                failed_cleanups,
            });
        };
        report(Progress::Started, None, None);
        let (mut removed, mut failed) = (Vec::new(), Vec::new());
        for path in &attempt.rig_targets {
            let directory = path.display().to_string();
            match saved.map_or(Ok(()), |saved| self.checkpoints().remove_saved(path, saved)) {
                Ok(()) => removed.push(directory),
                Err(error) => failed.push(FailedCleanup { directory, error: error.to_string() }),
            }
        }
        report(Progress::of(removed.len(), failed.len()), Some(removed), Some(failed));
    }

    fn restore_files(&self, commit: &Sha, scope: Scope, saved: &Snapshot) -> io::Result<()> {
        let set_aside = self.checkpoints().restore(commit, scope, saved)?;
        set_aside.iter().for_each(|path| self.tell_blocking(set_aside_notice(path)));
        Ok(())
    }
}

fn globs(patterns: &[String]) -> io::Result<Globs> {
    Globs::new(patterns).map_err(io::Error::other)
}

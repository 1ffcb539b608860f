//! The file side of a rollback. Everything here blocks.

use std::io;

use super::jobs::Worker;
use crate::checkpoint::{Scope, Snapshot};
use crate::engine::{Recovery, RecoveryError, Restoration, RestoreScope, Tracking, Undone};
use crate::fault_point::fault_point;
use crate::plan::Globs;
use crate::protocol::{EventBody, FailedCleanup, Progress, Sha, Time};
use crate::workspace::{Archive, clones};

impl Worker {
    pub(super) fn save_recovery(
        &self,
        target: Option<Sha>,
        mut recorded: Vec<Sha>,
        reason: &str,
    ) -> Result<Recovery, RecoveryError> {
        let mut store = self.checkpoints();
        if let Some(lost) = target.filter(|target| !store.contains(target)) {
            return Err(RecoveryError::CheckpointLost(lost));
        }
        recorded.retain(|commit| store.contains(commit));
        let Snapshot { branch, sha } = store
            .snapshot(Time::now(), &recorded, &format!("Recovery snapshot before {reason}"))
            .map_err(|error| {
                RecoveryError::Storage(format!("the workspace could not be saved first: {error}"))
            })?;
        Ok(Recovery { branch, sha, initial: store.initial() })
    }

    pub(super) fn restore(&self, restoration: &Restoration) -> io::Result<()> {
        let Restoration { recovery, undo_key, undone, rigs_undone, rigs_kept, abandoned, target } =
            restoration;
        let saved = Snapshot { branch: recovery.branch.clone(), sha: recovery.sha.clone() };
        let archive = Archive::new(&self.site.layout);
        // If this rollback was cut short, the steps below would remove what it had brought back.
        archive.undo_bring_back(undo_key)?;
        for path in clones::withdraw(&self.site.layout, rigs_undone, undo_key)? {
            self.tell_blocking(format!(
                "A repository that an undone rig made is now at {}",
                path.display()
            ));
        }
        let total_steps = undone.len() + 1;
        let progress = |current_step, message| {
            self.emit_blocking(EventBody::RollbackProgress { current_step, total_steps, message })
        };
        for (index, attempt) in undone.iter().enumerate() {
            progress(index + 1, format!("Rolling back through {}", attempt.codon));
            fault_point("rollback.attempt");
            self.undo(attempt, &saved)?;
        }

        progress(total_steps, "Applying final checkpoint".into());
        clones::bring_back(&self.site.layout, rigs_kept)?;
        match &target.scope {
            RestoreScope::Everything => {
                archive.undo_bring_back(&target.sha)?;
                self.restore_files(&target.sha, Scope::Everything, &saved)?;
            }
            RestoreScope::Tracked { patterns, rearchive } => {
                self.restore_files(&target.sha, Scope::Matching(&globs(patterns)?), &saved)?;
                if *rearchive {
                    archive.withdraw_again(&target.sha)?;
                }
            }
        }
        fault_point("rollback.restored");
        let moved = archive.bring_back(abandoned, undo_key);
        if let Some(error) = moved.no_room {
            return Err(io::Error::other(error));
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

    /// The attempt's own checkpoint is only announced: the target, restored last, covers its files.
    fn undo(&self, attempt: &Undone, saved: &Snapshot) -> io::Result<()> {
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
        if let Some(Tracking { patterns, baseline }) = &attempt.tracking {
            let baseline = baseline.clone().unwrap_or_else(|| self.checkpoints().initial());
            if self.checkpoints().contains(&baseline) {
                self.restore_files(&baseline, Scope::Matching(&globs(patterns)?), saved)?;
            }
        }
        Ok(())
    }

    fn remove_rig_copies(&self, attempt: &Undone, saved: &Snapshot) {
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
            match self.checkpoints().remove_saved(path, saved) {
                Ok(()) => removed.push(directory),
                Err(error) => failed.push(FailedCleanup { directory, error: error.to_string() }),
            }
        }
        report(Progress::of(removed.len(), failed.len()), Some(removed), Some(failed));
    }

    fn restore_files(&self, commit: &Sha, scope: Scope, saved: &Snapshot) -> io::Result<()> {
        let set_aside = self.checkpoints().restore(commit, scope, saved)?;
        for path in set_aside {
            self.emit_blocking(EventBody::info(format!(
                "An unsaved file was in the way, and is now at {}",
                path.display()
            )));
        }
        Ok(())
    }
}

fn globs(patterns: &[String]) -> io::Result<Globs> {
    Globs::new(patterns).map_err(io::Error::other)
}

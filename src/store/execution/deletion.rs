//! Deleting an execution. It stops being one with a single rename, so a kill leaves either all of it
//! or a folder of remains, which the next deletion clears away.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::lock::Lock;
use super::prepare::names_a_managed_execution;
use super::{BACKUP_PREFIX, Execution, git_ignore};
use crate::store::Layout;
use crate::store::tree::{self, is_present, remove_tree};
use crate::support::durable::sync_folder;
use crate::support::fault_point::fault_point;

const REMAINS: &str = ".hankweave.deleted";

impl Execution {
    /// As [`Execution::existing`], but what an interrupted deletion left counts too.
    pub fn to_delete(directory: &Path) -> Result<Self> {
        let layout = Layout::new(tree::resolve(directory));
        if !is_half_deleted(&layout) {
            return Self::existing(directory);
        }
        let lock = Lock::take(&layout)?;
        Ok(Self::locked(layout, lock, false))
    }

    /// Deletes what Hankweave put into the directory. Returns whether the directory went too, which
    /// it does unless it holds something else.
    pub fn delete(self) -> Result<bool> {
        let Self { layout, data, lock, .. } = self;
        drop(data);
        let (entries, remains) = (own_entries(&layout), layout.root().join(REMAINS));
        if let Some(mount) = entries.iter().chain([&remains]).find_map(|it| tree::mount_in(it)) {
            bail!("Something is mounted on {}. Unmount it first", mount.display());
        }
        let remove = |path: &Path| {
            remove_tree(path).with_context(|| format!("Cannot remove {}", path.display()))
        };
        if is_present(&layout.private()) {
            remove(&remains)?;
            (fs::rename(layout.private(), &remains).and_then(|()| sync_folder(layout.root())))
                .with_context(|| format!("Cannot remove {}", layout.private().display()))?;
        }
        fault_point("delete.renamed");
        for path in &entries {
            // Moved first, so that a new execution in this directory inherits no half of it. On a
            // full disk that can fail.
            if remains.is_dir() && !remains.is_symlink() {
                let _ = fs::rename(path, remains.join(path.file_name().unwrap_or_default()));
            }
            remove(path)?;
        }
        fault_point("delete.moved");
        remove(&remains)?;
        drop(lock);
        Ok(fs::remove_dir(layout.root()).is_ok())
    }
}

/// The bytes that [`Execution::delete`] would free.
pub fn size_of_execution(layout: &Layout) -> u64 {
    let remains = layout.root().join(REMAINS);
    own_entries(layout).iter().chain([&remains]).map(|path| tree::size(path)).sum()
}

/// The files in which the execution and its backups name the object stores that they have used.
pub fn store_lists(layout: &Layout) -> Vec<PathBuf> {
    let name = layout.stores().file_name().unwrap_or_default().to_owned();
    let own = own_entries(layout)
        .into_iter()
        .filter(|it| ![layout.workspace(), layout.archive()].contains(it));
    own.map(|folder| folder.join(&name)).filter(|file| file.is_file()).collect()
}

/// Whether Hankweave made this entry of the managed root. A link or a folder of the user's may lead
/// to an execution too.
pub fn is_managed_folder(path: &Path) -> bool {
    !path.is_symlink()
        && names_a_managed_execution(&path.file_name().unwrap_or_default().to_string_lossy())
}

/// The managed executions whose deletion was interrupted.
pub fn half_deleted(managed_root: &Path) -> Vec<Layout> {
    let entries = fs::read_dir(tree::resolve(managed_root)).into_iter().flatten().flatten();
    let folders = entries.map(|entry| entry.path()).filter(|path| is_managed_folder(path));
    folders.map(Layout::new).filter(is_half_deleted).collect()
}

fn is_half_deleted(layout: &Layout) -> bool {
    is_present(&layout.root().join(REMAINS)) && !is_present(&layout.private())
}

fn own_entries(layout: &Layout) -> Vec<PathBuf> {
    let mut paths = vec![layout.private(), layout.workspace(), layout.archive()];
    paths.extend(git_ignore::own_file(layout));
    let all = fs::read_dir(layout.root()).into_iter().flatten().flatten();
    let backups = all.filter(|it| it.file_name().to_string_lossy().starts_with(BACKUP_PREFIX));
    paths.extend(backups.map(|entry| entry.path()));
    paths
}

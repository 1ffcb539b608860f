//! What a working tree holds that is not committed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::{Index, IndexEntryExtendedFlag, IndexEntryFlag, Repository, Status, StatusOptions};

use super::path_of;

/// Paths are from the top of the working tree.
#[derive(Default)]
pub struct Changes {
    /// All that differs from `HEAD`, staged or not.
    pub files: BTreeSet<PathBuf>,
    /// Repositories inside the working tree that git does not track. Their files are not in `files`.
    pub nested: Vec<PathBuf>,
    /// The `files` that differ from the index too.
    pub(super) unstaged: Vec<PathBuf>,
}

impl Changes {
    /// Writes nothing. Untracked paths that `leaves_out` accepts count as ignored.
    pub(super) fn of(repository: &Repository, leaves_out: impl Fn(&Path) -> bool) -> Result<Self> {
        let mut changes = Self::default();
        if repository.is_bare() {
            return Ok(changes);
        }
        let index = repository.index().context(
            "Cannot read git's index. A split or a sparse index is not supported (core.splitIndex, index.sparse)",
        )?;
        let mut options = StatusOptions::new();
        options.include_untracked(true).recurse_untracked_dirs(true).exclude_submodules(true);
        let unstaged = Status::WT_NEW
            | Status::WT_MODIFIED
            | Status::WT_DELETED
            | Status::WT_TYPECHANGE
            | Status::CONFLICTED;
        for entry in repository.statuses(Some(&mut options))?.iter() {
            let (path, mut status) = (path_of(entry.path_bytes()), entry.status());
            if status.is_wt_new() && leaves_out(path) || is_unwatched(&index, path) {
                status -= unstaged;
            }
            if status.is_empty() {
                continue;
            }
            if entry.path_bytes().ends_with(b"/") {
                changes.nested.push(path.components().collect());
                continue;
            }
            changes.files.insert(path.into());
            changes.unstaged.extend(status.intersects(unstaged).then(|| path.into()));
        }
        Ok(changes)
    }

    /// Brings `index` up to date in memory, and stores the new contents as objects.
    pub(super) fn stage(&self, index: &mut Index, working_tree: &Path) -> Result<()> {
        let root = crate::workspace::Root::new(working_tree.into());
        let mut written = Vec::new();
        // Removals come first, since a file may have become a folder.
        for path in &self.unstaged {
            match root.stat(path)? {
                Some(found) if found.is_file() || found.is_symlink() => written.push(path),
                _ => index.remove_path(path)?,
            }
        }
        written.into_iter().try_for_each(|path| {
            index.add_path(path).with_context(|| format!("Cannot add {}", path.display()))
        })
    }
}

/// Git does not look at such a file, as outside a sparse checkout. libgit2 would call it deleted.
fn is_unwatched(index: &Index, path: &Path) -> bool {
    index.get_path(path, 0).is_some_and(|entry| {
        entry.flags & IndexEntryFlag::VALID.bits() != 0
            || entry.flags_extended & IndexEntryExtendedFlag::SKIP_WORKTREE.bits() != 0
    })
}

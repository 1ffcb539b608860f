//! The repositories that a rig cloned. A rollback that took only their files would leave a `.git`
//! on which the rig then fails, or which it takes for a finished clone. So they go whole.

use std::fs;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::files::{self, at};
use super::{Root, Scope, Selection};
use crate::protocol::{Sha, Time};
use crate::store::Layout;

/// File times come from a clock that lags by up to a tick.
const TICK: Duration = Duration::from_millis(10);

/// Those that one rollback takes out of the workspace.
pub struct Clones {
    workspace: Root,
    kept: Root,
}

impl Clones {
    /// `undo_key` is the snapshot that undoes the rollback.
    pub fn new(layout: &Layout, undo_key: &Sha) -> Self {
        let kept = layout.replaced().join(format!("clones-{undo_key:.12}"));
        Self { workspace: Root::new(layout.workspace()), kept: Root::new(kept) }
    }

    /// Moves out the repositories whose folders were made at one of `times`, and says where to.
    pub fn withdraw(&self, times: &[Range<Time>]) -> io::Result<Vec<PathBuf>> {
        let was_made_then = |folder: &Path| {
            let made = fs::symlink_metadata(folder).and_then(|found| found.created());
            made.is_ok_and(|made| {
                times
                    .iter()
                    .any(|time| time.start <= (made + TICK).into() && Time::from(made) < time.end)
            })
        };
        let mut found = if times.is_empty() { Vec::new() } else { repositories(&self.workspace)? };
        // In a copy of an execution, every folder is as new as the workspace.
        let workspace_made = fs::metadata(self.workspace.path()).and_then(|it| it.created()).ok();
        let is_copy = times
            .iter()
            .any(|time| workspace_made.is_none_or(|made| Time::from(made) > time.start));
        found.retain(|path| !is_copy && was_made_then(&self.workspace.join(path)));
        carry(&found, &self.workspace, &self.kept)
    }

    pub fn bring_back(&self) -> io::Result<()> {
        carry(&repositories(&self.kept)?, &self.kept, &self.workspace).map(drop)
    }
}

/// Parents first.
fn repositories(root: &Root) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    Selection::tracked(root, Scope::Everything).walk(|folder| {
        if folder.file_name().is_some() && root.join(folder).join(".git").is_dir() {
            found.push(folder.to_owned());
        }
    })?;
    Ok(found)
}

/// Passes over a folder that went with its parent, or whose place is taken.
fn carry(folders: &[PathBuf], from: &Root, to: &Root) -> io::Result<Vec<PathBuf>> {
    let mut carried = Vec::new();
    for folder in folders {
        let (source, target) = (from.join(folder), to.join(folder));
        if from.stat(folder)?.is_some() && files::stat(&target)?.is_none() {
            to.make_free_folders(folder)?;
            fs::rename(&source, &target).map_err(at(&source))?;
            carried.push(target);
        }
    }
    Ok(carried)
}

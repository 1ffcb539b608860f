//! The repositories that a rig cloned. A rollback that took only their files would leave a `.git`
//! on which the rig then fails, or which it takes for a finished clone. So they go whole.
//!
//! This serves only a rollback to a point that has no image.

use std::fs;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::files::{self, at};
use super::{Root, Scope, Selection};
use crate::protocol::{Sha, Time};
use crate::store::Layout;
use crate::support::durable;

/// File times come from a clock that lags by up to a tick.
const TICK: Duration = Duration::from_millis(10);
const PREFIX: &str = "clones-";

/// Moves out the repositories that were made at one of `times`, and says where to. `undo_key` is the
/// snapshot before the rollback.
pub fn set_aside(
    layout: &Layout,
    times: &[Range<Time>],
    undo_key: &Sha,
) -> io::Result<Vec<PathBuf>> {
    let workspace = Root::new(layout.workspace());
    // In a copy of an execution, every folder is as new as the workspace.
    let is_later = |time: &&Range<Time>| {
        created_at(workspace.path()).is_some_and(|created_at| created_at <= time.start + TICK)
    };
    let times: Vec<_> = times.iter().filter(is_later).cloned().collect();
    move_repositories(
        &times,
        &workspace,
        &Root::new(layout.replaced().join(format!("{PREFIX}{undo_key:.12}"))),
    )
}

/// Moves back the repositories that were made at one of `times`, whichever rollback set them aside.
pub fn restore(layout: &Layout, times: &[Range<Time>]) -> io::Result<()> {
    for kept in fs::read_dir(layout.replaced()).into_iter().flatten().flatten() {
        if kept.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
            move_repositories(times, &Root::new(kept.path()), &Root::new(layout.workspace()))?;
        }
    }
    Ok(())
}

/// The latest time at which `folder` can have been created. Moving it does not change that.
fn created_at(folder: &Path) -> Option<Time> {
    Some((fs::symlink_metadata(folder).ok()?.created().ok()? + TICK).into())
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

/// Skips a repository that has moved with its parent, or whose destination exists.
fn move_repositories(times: &[Range<Time>], from: &Root, to: &Root) -> io::Result<Vec<PathBuf>> {
    let mut moved = Vec::new();
    let folders = if times.is_empty() { Vec::new() } else { repositories(from)? };
    for folder in &folders {
        let (source, target) = (from.join(folder), to.join(folder));
        let is_due = created_at(&source).is_some_and(|created_at| {
            times.iter().any(|time| time.start <= created_at && created_at < time.end + TICK)
        });
        if is_due && files::stat(&target)?.is_none() {
            durable::create_folders(to.path())?;
            to.make_free_folders(folder)?;
            durable::sync_names(folder.ancestors().skip(1).map(|above| to.join(above)))?;
            durable::rename(&source, &target).map_err(at(&source))?;
            moved.push(target);
        }
    }
    Ok(moved)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::testing::World;

    #[test]
    fn a_repository_goes_and_comes_back_with_the_rig_that_made_it() {
        let world = World::new();
        world.sh("mkdir -p old/.git; touch old/f; sleep 0.05");
        let began = Time::now();
        world.sh("sleep 0.05; mkdir -p new/.git; touch new/.git/HEAD");
        if created_at(&world.path("new")).is_none() {
            return;
        }
        let rig = began..Time::now();
        set_aside(&world.layout, std::slice::from_ref(&rig), &"key".into()).unwrap();
        assert_eq!(world.files(), ["old/f="]);
        restore(&world.layout, &[rig]).unwrap();
        assert_eq!(world.files(), ["new/.git/HEAD=", "old/f="]);
    }
}

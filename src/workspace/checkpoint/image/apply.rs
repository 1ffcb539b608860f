//! Turns the workspace from one image into another.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use git2::Oid;
use rustix::fs::OFlags;

use super::contents::{Contents, Node};
use crate::store::Layout;
use crate::support::durable::sync_names;
use crate::support::fault_point::fault_point;
use crate::workspace::checkpoint::objects::Objects;
use crate::workspace::files::{self, at};
use crate::workspace::{Root, SetAside, parallel_map};

pub struct Change {
    /// Parents first.
    steps: Vec<PathChange>,
    target: Contents,
    /// Files that a person changed. They are moved aside, where they are easier to find.
    conflicting_edits: BTreeSet<PathBuf>,
    /// Caches that the workspace had and now lacks.
    lost_caches: Vec<PathBuf>,
}

struct PathChange {
    path: PathBuf,
    from: Option<Node>,
    to: Option<Node>,
}

impl Change {
    pub fn between(
        now: &Contents,
        mut target: Contents,
        conflicting_edits: BTreeSet<PathBuf>,
    ) -> Self {
        // What was never saved cannot be put back, so whatever is in its place stays.
        let unsaved = target.iter().filter(|(_, node)| !node.is_saved());
        let unsaved: Vec<_> = unsaved.map(|(path, node)| (path.to_owned(), node)).collect();
        let mut lost_caches = Vec::new();
        for (top, node) in unsaved {
            target.remove(&top);
            for (path, node) in now.under(&top) {
                target.put(path, node, now);
            }
            lost_caches.extend((node == Node::Cache && now.get(&top).is_none()).then_some(top));
        }
        for (path, node) in now.iter() {
            if node == Node::Cache && target.get(path).is_none() && target.has_place_for(path) {
                target.put(path, node, now);
            }
        }
        let differing = (now.iter().filter(|&(path, node)| target.get(path) != Some(node)))
            .chain(target.iter().filter(|(path, _)| now.get(path).is_none()));
        let paths: BTreeSet<&Path> = differing.map(|(path, _)| path).collect();
        let step = |path: &Path| PathChange {
            path: path.to_owned(),
            from: now.get(path),
            to: target.get(path),
        };
        let steps = paths.into_iter().map(step).collect();
        Self { steps, target, conflicting_edits, lost_caches }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The content of every file that is to be written or destroyed.
    pub fn blobs(&self) -> Vec<(&Path, Oid)> {
        let mut blobs = Vec::new();
        for PathChange { path, from, to } in &self.steps {
            let nodes = [from, to].into_iter().flatten();
            blobs.extend(nodes.filter_map(|node| Some((path.as_path(), node.blob()?))));
        }
        blobs
    }

    pub fn execute(&self, layout: &Layout, objects: Objects) -> io::Result<RestoreReport> {
        let workspace = Root::new(layout.workspace());
        let (mut aside, mut set_aside) = (SetAside::new(layout), Vec::new());
        let mut move_aside = |path: &Path| {
            let name = if path.as_os_str().is_empty() { Path::new("agentRoot") } else { path };
            aside.take(&workspace.join(path), name).map(|place| set_aside.push(place))
        };
        for step in self.steps.iter().rev() {
            fault_point("rollback.remove");
            workspace.unlock_folders(&step.path)?;
            if self.conflicting_edits.contains(&step.path) || !step.clear(&workspace)? {
                // Moving a folder needs the right to write in it.
                workspace.unlock_folders(&step.path.join("any file"))?;
                move_aside(&step.path)?;
            }
        }
        let mut written = Vec::new();
        for PathChange { path, to, .. } in &self.steps {
            let (Some(node), full) = (to, workspace.join(path)) else { continue };
            workspace.make_folders(path, &mut move_aside)?;
            fault_point("rollback.put");
            match *node {
                Node::File { mode, blob } => {
                    write(&full, mode, |file| objects.copy(blob, file)).map_err(at(&full))?;
                    written.push(full);
                }
                Node::Link(blob) => {
                    symlink(OsStr::from_bytes(&objects.read(blob)?), &full).map_err(at(&full))?
                }
                Node::Folder { .. } => fs::create_dir_all(&full).map_err(at(&full))?,
                Node::Cache | Node::Unsaved => {}
            }
        }
        // Python rebuilds `__pycache__` by itself, so its loss is not reported.
        let is_lost =
            |cache: &&PathBuf| !restore_cache(layout, cache) && !cache.ends_with("__pycache__");
        let lost_caches = self.lost_caches.iter().filter(is_lost).cloned().collect();

        // The run goes on from these files, so a power cut must not bring the abandoned ones back.
        parallel_map(&written, || (), |(), path| files::open(path)?.0.sync_data())?;
        let touched: HashSet<&Path> =
            self.steps.iter().flat_map(|it| it.path.ancestors()).collect();
        let named = touched.iter().filter(|path| path.file_name().is_some());
        sync_names(named.map(|path| workspace.join(path)))?;
        for (path, node) in self.target.iter().rev().filter(|(path, _)| touched.contains(path)) {
            if let Node::Folder { mode } = node {
                set_mode(&workspace.join(path), mode);
            }
        }
        let caches = self.target.iter().filter(|(_, node)| *node == Node::Cache);
        let caches = caches.map(|(path, _)| path.to_owned()).chain(self.lost_caches.clone());
        Ok(RestoreReport { set_aside, caches: caches.collect(), lost_caches })
    }
}

impl PathChange {
    /// Removes what is in the way. Returns false if that is something which no image holds.
    fn clear(&self, workspace: &Root) -> io::Result<bool> {
        let Some(from) = self.from else { return Ok(true) };
        let Some(found) = workspace.stat(&self.path)? else { return Ok(true) };
        let full = workspace.join(&self.path);
        match (from, self.to) {
            (Node::Cache | Node::Unsaved, _) => Ok(false),
            (Node::Folder { .. }, Some(Node::Folder { .. })) => Ok(found.is_dir()),
            (Node::Folder { .. }, _) => Ok(fs::remove_dir(full).is_ok()),
            // It is rewritten in place, so that a service which has it open goes on seeing it.
            (Node::File { .. }, Some(Node::File { .. }))
                if found.is_file() && found.nlink() == 1 =>
            {
                Ok(true)
            }
            _ => files::remove(&full).map(|()| true),
        }
    }
}

pub(super) fn write(
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(0o600);
    options.custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed());
    // A read-only file, or a program that is running, can only be replaced.
    let mut file = options.open(path).or_else(|_| files::remove(path).and(options.open(path)))?;
    fill(&mut file)?;
    set_mode(path, mode);
    Ok(())
}

/// Some mounts have no modes to set, and the bytes matter more.
pub(super) fn set_mode(path: &Path, mode: u32) {
    if let Err(error) = fs::set_permissions(path, Permissions::from_mode(mode)) {
        tracing::warn!("Cannot set the mode of {}: {error}", path.display());
    }
}

/// Moves a cache back from the newest set-aside folder that has it. Returns whether that worked.
fn restore_cache(layout: &Layout, cache: &Path) -> bool {
    let backups = fs::read_dir(layout.replaced()).into_iter().flatten().flatten();
    let has_it = |backup: &PathBuf| {
        Root::new(backup.clone()).stat(cache).is_ok_and(|found| found.is_some_and(|it| it.is_dir()))
    };
    let newest = backups.map(|backup| backup.path()).filter(has_it).max();
    newest.is_some_and(|backup| {
        fs::rename(backup.join(cache), layout.workspace().join(cache)).is_ok()
    })
}

#[derive(Debug)]
pub struct RestoreReport {
    /// The new locations of files that were in the way, and that no image holds or a person
    /// changed.
    pub set_aside: Vec<PathBuf>,
    /// The image's caches, which are left as they are.
    pub caches: Vec<PathBuf>,
    /// The caches that are missing from the workspace.
    pub lost_caches: Vec<PathBuf>,
}

//! Images: private copies of the whole workspace, from which a codon starts again. Unlike a
//! checkpoint, an image has every file and folder with its mode, ignored files and `.git` included.
//!
//! An image is named by its tree, so an unchanged workspace gives the same name and costs no write.

mod apply;
mod branch;
mod contents;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod gathering;
mod merge;

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use git2::Oid;

use super::batch::Batch;
use super::capture::capture;
use super::encoding::{ObjectKind, object_id};
use super::objects::Objects;
use super::{Checkpoints, sha};
use crate::protocol::Rewind;
use crate::protocol::Sha;
use crate::workspace::{parallel_map, scan};
use apply::Change;
pub use apply::RestoreReport;
pub use branch::{ImageFiles, Returned};
pub(super) use contents::{Contents, Node};
pub use gathering::{Conflict, Gathering, Take};

/// The commits on this ref exist only to protect the images from `git gc`.
pub(super) const REFERENCE: &str = "refs/hankweave/images";

/// The newest image of this process.
pub struct NewestImage {
    tree: Oid,
    /// Known to be stored.
    trees: HashSet<Oid>,
}

impl Checkpoints {
    /// It is on disk when this returns.
    pub fn take_image(&mut self) -> io::Result<Sha> {
        self.save_image().map(sha)
    }

    /// Fails unless `rewind` can be carried out, and says whether it would change anything.
    pub fn verify_rewind(&mut self, rewind: &Rewind) -> io::Result<bool> {
        Ok(!self.plan(|objects, now| rewind_target(objects, rewind, now))?.is_empty())
    }

    pub fn rewind(&mut self, rewind: &Rewind) -> io::Result<RestoreReport> {
        let change = self.plan(|objects, now| rewind_target(objects, rewind, now))?;
        self.execute(&change)
    }

    /// Restores `image`, except for the paths that `spared` accepts. `spared` also gets the path's
    /// size in the image, if it is there.
    pub fn restore_image(
        &mut self,
        image: &Sha,
        spared: impl Fn(&Path, Option<u64>) -> bool,
    ) -> io::Result<RestoreReport> {
        let change = self.plan(|objects, now| {
            let saved = Contents::read(objects, parse(image)?)?;
            let mut target = saved.clone();
            let size = |node: Node| {
                let header = node.blob().and_then(|blob| objects.odb.read_header(blob).ok());
                header.map_or(0, |(size, _)| size as u64)
            };
            for (path, node) in saved.iter().rev() {
                if now.get(path).is_none() && spared(path, Some(size(node))) {
                    target.remove(path);
                }
            }
            for (path, node) in now.iter().filter(|&(path, node)| saved.get(path) != Some(node)) {
                if spared(path, saved.get(path).map(size)) {
                    target.put(path, node, now);
                }
            }
            Ok((target, BTreeSet::new()))
        })?;
        self.execute(&change)
    }

    /// Saves the workspace, and verifies every object that the change would read or replace.
    fn plan(
        &mut self,
        target: impl Fn(Objects, &Contents) -> io::Result<(Contents, BTreeSet<PathBuf>)>,
    ) -> io::Result<Change> {
        self.retry_after_damage(|checkpoints| {
            let tree = checkpoints.save_image()?;
            let odb = checkpoints.store.odb()?;
            let objects = checkpoints.store.objects(&odb);
            let now = Contents::read(objects, tree)?;
            let (target, conflicting_edits) = target(objects, &now)?;
            let change = Change::between(&now, target, conflicting_edits);
            parallel_map(&change.blobs(), || (), |(), &(path, blob)| objects.verify(blob, path))?;
            Ok(change)
        })
    }

    fn execute(&mut self, change: &Change) -> io::Result<RestoreReport> {
        let odb = self.store.odb()?;
        change.execute(&self.layout, self.store.objects(&odb))
    }

    fn save_image(&mut self) -> io::Result<Oid> {
        let (folders, found) = scan::walk(&self.workspace)?;
        let odb = self.store.odb()?;
        let batch = Batch::new(self.store.path(), &odb);
        let captured = capture(&self.workspace, found, &Default::default(), &self.cache, &batch)?;
        let blobs = captured.files.iter().map(|file| (file.path.as_os_str(), file.blob)).collect();
        let known = self.image.as_ref().map(|newest| &newest.trees);
        let (tree, trees) = contents::write(&folders, &blobs, known, &batch)?;

        let previous = self.store.tip(REFERENCE);
        let previous_tree = (self.image.as_ref().map(|newest| newest.tree))
            .or(previous.map(|(_, tree)| tree))
            .unwrap_or_else(|| object_id(ObjectKind::Tree, &[]));
        if tree != previous_tree || !batch.is_empty() {
            let commit = batch.commit(tree, previous.map(|(commit, _)| commit), "Image")?;
            self.store.set_ref(REFERENCE, commit)?;
        }
        self.cache.learn(captured.learned);
        // A checkpoint may have files in a cache, which no image does.
        let tracked = self.last.as_ref().map(|(_, listing)| listing);
        self.cache.prune(blobs.len() + tracked.map_or(0, |listing| listing.files.len()), |path| {
            blobs.contains_key(path.as_os_str()) || tracked.is_some_and(|it| it.get(path).is_some())
        });
        self.image = Some(NewestImage { tree, trees });
        Ok(tree)
    }
}

/// The image with people's edits applied, and the files whose edits no longer fit it.
fn rewind_target(
    objects: Objects,
    rewind: &Rewind,
    now: &Contents,
) -> io::Result<(Contents, BTreeSet<PathBuf>)> {
    let read = |image: &Sha| Contents::read(objects, parse(image)?);
    let (mut target, mut conflicting_edits) = (read(&rewind.image)?, BTreeSet::new());
    let mut apply = |before: &Contents, after: &Contents| {
        let conflicts = target.apply_edit(before, after);
        let is_still_there = |path: &PathBuf| matches!(now.get(path), Some(node @ Node::File { .. }) if after.get(path) == Some(node));
        conflicting_edits.extend(conflicts.into_iter().filter(is_still_there));
    };
    for (before, after) in &rewind.edits {
        apply(&read(before)?, &read(after)?);
    }
    if let Some(rested) = &rewind.rested {
        apply(&read(rested)?, now);
    }
    Ok((target, conflicting_edits))
}

fn parse(image: &Sha) -> io::Result<Oid> {
    Oid::from_str(image).map_err(super::git_error)
}

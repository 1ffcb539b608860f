//! Checkpoints of the workspace in a git store.
//!
//! libgit2 opens the store and reads its packs. Objects and refs are written here, because its writers
//! apply filters, stop at nested repositories and sync one object at a time.

mod batch;
mod capture;
mod delta;
mod diff;
mod encoding;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod image;
mod listing;
mod objects;
mod pack;
mod repack;
mod restore;
mod secrets;
mod store;
mod unpack;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use git2::Oid;
use serde::{Deserialize, Serialize};

use crate::hank::plan::Globs;
use crate::protocol::{Sha, Time};
use crate::store::Layout;
use crate::support::fault_point::fault_point;
use crate::workspace::{Found, Root, Selection, Stamp, files, parallel_map};
use batch::Batch;
use capture::{StatCache, capture};
use listing::{Listing, Recorded};
use restore::{Restore, SavedVersions};
use store::Store;

pub use crate::workspace::Scope;
pub use diff::{Diff, FileChange, diff, write_whole_patch};
pub use image::{Conflict, Gathering, ImageFiles, RestoreReport, Returned, Take};
pub use repack::repack_large_files;
pub use secrets::check_for_secrets;
pub(super) use store::configure_libgit2;

/// Starts the lines of a snapshot's message that name the commits which it protects.
const RECORDED: &str = "Recorded: ";

pub struct Save<'a> {
    /// A full name, such as `refs/heads/run-1`.
    pub reference: &'a str,
    pub parent: &'a Sha,
    pub globs: &'a Globs,
    /// These are saved even where a `.gitignore` names them.
    pub unignored: &'a [PathBuf],
    pub message: &'a str,
}

/// The workspace as it was before a rollback.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub branch: String,
    pub sha: Sha,
}

/// Every method blocks. The caller holds the execution's lock.
pub struct Checkpoints {
    layout: Layout,
    workspace: Root,
    store: Store,
    cache: StatCache,
    /// The newest checkpoint, which is nearly always the next one's parent.
    last: Option<(Oid, Listing)>,
    /// What may be removed under the snapshot that was used last.
    saved_versions: Option<(Oid, SavedVersions)>,
    image: Option<image::NewestImage>,
}

impl Checkpoints {
    pub fn open(layout: &Layout) -> io::Result<Self> {
        Ok(Self {
            layout: layout.clone(),
            workspace: Root::new(layout.workspace()),
            store: Store::open(&layout.checkpoints())?,
            cache: StatCache::default(),
            last: None,
            saved_versions: None,
            image: None,
        })
    }

    /// The empty commit on `main`.
    pub fn initial(&self) -> Sha {
        sha(self.store.initial)
    }

    pub fn contains(&self, commit: &Sha) -> bool {
        self.store.find(commit).is_ok()
    }

    /// Commits the parent's files plus the current matches, less what has been deleted. The commit
    /// and its ref are on disk when this returns.
    pub fn save(&mut self, save: Save) -> io::Result<Sha> {
        self.saved_versions = None;
        let parent = self.store.find(save.parent)?;
        let before = match self.last.take() {
            Some((commit, listing)) if commit == parent => listing,
            // The files that match are saved whatever has become of the parent.
            _ => Listing::read(&self.store, parent).unwrap_or_default(),
        };
        let scope = Scope::Matching(save.globs);
        let mut found = Selection::tracked(&self.workspace, scope).files()?;
        let mut ignored = Vec::new();
        for path in save.unignored.iter().filter(|path| !includes(&found, path)) {
            if let Probe::There(file) = self.probe(path)? {
                ignored.push(file);
            }
        }
        if !ignored.is_empty() {
            found.extend(ignored);
            found.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
            found.dedup_by(|a, b| a.path == b.path);
        }
        let mut kept = Vec::new();
        for file in before.missing_from(&found) {
            match self.probe(&file.path)? {
                Probe::Gone => {}
                Probe::There(now) if scope.contains(&now.path) => found.push(now),
                Probe::There(_) | Probe::OutOfReach => kept.push(file.clone()),
            }
        }
        let (commit, listing) = self.commit(parent, &before, found, kept, save.message)?;
        fault_point("checkpoint.ref");
        self.store.set_ref(save.reference, commit)?;
        fault_point("checkpoint.head");
        self.store.follow(save.reference)?;
        self.last = Some((commit, listing));
        Ok(sha(commit))
    }

    /// Commits all files that are not ignored, and the ignored ones that a `recorded` commit has.
    /// `recorded` names every commit that the rollback will restore or abandon. Each file of the
    /// snapshot has been read back when this returns.
    pub fn snapshot(&mut self, now: Time, recorded: &[Sha], message: &str) -> io::Result<Snapshot> {
        let commit = self.retry_after_damage(|checkpoints| {
            let commit = checkpoints.commit_snapshot(recorded, message)?;
            checkpoints.verify_commit(commit).map(|()| commit)
        })?;
        let time = now.to_string().replace([':', '.'], "-");
        let branch = format!("recovery/{time}-{}", uuid::Uuid::new_v4());
        fault_point("rollback.snapshot");
        self.store.set_ref(&format!("refs/heads/{branch}"), commit)?;
        Ok(Snapshot { branch, sha: sha(commit) })
    }

    /// Fails unless every file of `commit` can be read.
    pub fn verify(&self, commit: &Sha) -> io::Result<()> {
        self.verify_commit(self.store.find(commit)?)
    }

    /// The paths of a commit's files.
    pub fn paths(&self, commit: &Sha) -> io::Result<Vec<PathBuf>> {
        let listing = Listing::read(&self.store, self.store.find(commit)?)?;
        Ok(listing.files.into_iter().map(|file| file.path).collect())
    }

    fn verify_commit(&self, commit: Oid) -> io::Result<()> {
        let (files, odb) = (Listing::read(&self.store, commit)?.files, self.store.odb()?);
        let objects = self.store.objects(&odb);
        parallel_map(&files, || (), |(), file| objects.verify(file.blob, &file.path)).map(drop)
    }

    /// Runs `work`, which saves the workspace and then reads from the store. If it meets a damaged
    /// object, it runs once more with the caches cleared, which rewrites that object from its file.
    fn retry_after_damage<T>(
        &mut self,
        work: impl Fn(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        match work(self) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!("Saving every file again, because {error}");
                (self.cache, self.last, self.image) = Default::default();
                work(self)
            }
            result => result,
        }
    }

    fn commit_snapshot(&mut self, recorded: &[Sha], message: &str) -> io::Result<Oid> {
        let recorded = recorded.iter().filter_map(|commit| self.store.find(commit).ok());
        let recorded = recorded.filter(|commit| Listing::read(&self.store, *commit).is_ok());
        let recorded: BTreeSet<Oid> = recorded.chain([self.store.initial]).collect();
        let saved_versions = SavedVersions::of(&self.store, recorded.iter().copied())?;
        let mut found = Selection::tracked(&self.workspace, Scope::Everything).files()?;
        let mut ignored = Vec::new();
        for path in saved_versions.paths() {
            if !includes(&found, path)
                && let Probe::There(file) = self.probe(path)?
            {
                ignored.push(file);
            }
        }
        found.extend(ignored);

        // The snapshot names these commits, so a rollback can go on from it after a crash.
        let names: String = recorded.iter().map(|id| format!("\n{RECORDED}{id}")).collect();
        let message = format!("{}\n{names}", message.trim_end());
        let parent = self.store.initial;
        Ok(self.commit(parent, &Listing::default(), found, Vec::new(), &message)?.0)
    }

    /// Rewrites the files of `target` that differ, and removes those in `scope` that it lacks.
    /// Only bytes that `saved` or one of its recorded commits has at that path are removed or
    /// overwritten. Anything else stays, or if it is in the way goes under `.hankweave/replaced/`;
    /// the result says where.
    pub fn restore(
        &mut self,
        target: &Sha,
        scope: Scope,
        saved: &Snapshot,
    ) -> io::Result<Vec<PathBuf>> {
        let target = self.store.find(target)?;
        let listing = Listing::read(&self.store, target)?;
        let recorded = self.recorded_by(target)?;
        if recorded.is_empty() {
            return self.restorer(saved)?.restore(target, &listing, |path| scope.contains(path));
        }

        // This undoes a rollback. A snapshot lacks the files that were ignored when it was taken,
        // which does not mean that they were absent. Its own `.gitignore` files tell which.
        let mut set_aside = self.restorer(saved)?.restore(target, &listing, |_| false)?;
        let visible = Selection::tracked(&self.workspace, scope).files()?;
        let recorded = SavedVersions::of(&self.store, recorded)?;
        let was_absent = |path: &Path| {
            includes(&visible, path) || scope.contains(path) && recorded.has_path(path)
        };
        set_aside.extend(self.restorer(saved)?.restore(target, &listing, was_absent)?);
        Ok(set_aside)
    }

    /// Like `restore`, but only below `folders`.
    pub fn restore_below(
        &mut self,
        folders: &[PathBuf],
        target: &Sha,
        scope: Scope,
        saved: &Snapshot,
    ) -> io::Result<Vec<PathBuf>> {
        let target = self.store.find(target)?;
        let is_below = |path: &Path| folders.iter().any(|folder| path.starts_with(folder));
        let mut listing = Listing::read(&self.store, target)?;
        listing.files.retain(|file| is_below(&file.path));
        self.restorer(saved)?
            .restore(target, &listing, |path| is_below(path) && scope.contains(path))
    }

    /// Removes the saved files at or under `path`, and the folders there that are left empty.
    /// Those above it stay, since the rig that is run again needs its target's parent.
    pub fn remove_saved(&mut self, path: &Path, saved: &Snapshot) -> io::Result<()> {
        self.restorer(saved)?.remove_saved(path)
    }

    fn restorer(&mut self, saved: &Snapshot) -> io::Result<Restore<'_>> {
        let snapshot = self.store.find(&saved.sha)?;
        let saved_versions = match self.saved_versions.take() {
            Some((of, saved_versions)) if of == snapshot => saved_versions,
            _ => SavedVersions::of(
                &self.store,
                self.recorded_by(snapshot)?.into_iter().chain([snapshot]),
            )?,
        };
        let (_, saved_versions) = self.saved_versions.insert((snapshot, saved_versions));
        Ok(Restore::new(&self.layout, &self.store, &mut self.cache, saved_versions))
    }

    /// Empty unless `commit` is a snapshot.
    fn recorded_by(&self, commit: Oid) -> io::Result<Vec<Oid>> {
        let message = self.store.message(commit)?;
        let named = message.lines().rev().map_while(|line| line.strip_prefix(RECORDED));
        Ok(named.filter_map(|commit| self.store.find(commit).ok()).collect())
    }

    fn commit(
        &mut self,
        parent: Oid,
        before: &Listing,
        found: Vec<Found>,
        kept: Vec<Recorded>,
        message: &str,
    ) -> io::Result<(Oid, Listing)> {
        let odb = self.store.odb()?;
        let batch = Batch::new(self.store.path(), &odb);
        let captured = capture(&self.workspace, found, before, &self.cache, &batch)?;
        let mut files = captured.files;
        files.extend(kept);
        let (tree, listing) = Listing::write(files, before, &batch)?;
        let commit = batch.commit(tree, Some(parent), message)?;
        // Only now may the cache say that these bytes need no storing.
        self.cache.learn(captured.learned);
        Ok((commit, listing))
    }

    fn probe(&self, path: &Path) -> io::Result<Probe> {
        match self.workspace.stat(path) {
            Ok(found) => Ok(match found.as_ref().and_then(Stamp::of) {
                Some(stamp) => Probe::There(Found { path: path.to_owned(), stamp }),
                None => Probe::Gone,
            }),
            Err(error) if files::is_out_of_reach(&error) => Ok(Probe::OutOfReach),
            Err(error) => Err(error),
        }
    }
}

/// What became of a recorded file that the walk did not find.
enum Probe {
    There(Found),
    Gone,
    OutOfReach,
}

fn includes(sorted: &[Found], path: &Path) -> bool {
    sorted.binary_search_by(|file| file.path.as_os_str().cmp(path.as_os_str())).is_ok()
}

fn sha(id: Oid) -> Sha {
    id.to_string().into()
}

fn git_error(error: git2::Error) -> io::Error {
    io::Error::other(error.message().to_owned())
}

#[cfg(test)]
mod tests;

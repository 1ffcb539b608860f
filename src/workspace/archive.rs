//! `archiveOnSuccess`: moves files to `rigArchive/`, and back when a rollback abandons the codon.
//!
//! Each operation writes down what it will do before it moves a file, so after a crash it can
//! simply be run again.

mod manifest;

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::files::{self, at};
use super::{Kind, Root, Scope, Selection, SetAside};
use crate::hank::plan::Globs;
use crate::protocol::{CodonId, ItemId, LoopContext, PathError, Sha, Time, file_name};
use crate::store::Layout;
use crate::support::durable::sync_names;
use crate::support::fault_point::fault_point;
use manifest::{Entry, InLoop, Manifest};

/// The reference's checkpoint for files archived without one.
const ORPHAN: &str = "orphan";

/// Who declared the patterns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Owner {
    Codon { id: CodonId, in_loop: Option<LoopContext> },
    Loop(ItemId),
}

/// Paths are relative to the workspace.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Moved {
    pub paths: Vec<String>,
    pub failed: Vec<PathError>,
    /// The error, if a move failed because the disk was full. Only that failure is worth retrying.
    pub disk_full_error: Option<String>,
}

impl Moved {
    fn note(&mut self, path: &Path, result: io::Result<()>) {
        let path = path.to_string_lossy().into_owned();
        match result {
            Ok(()) => self.paths.push(path),
            Err(error) => {
                if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
                    self.disk_full_error = Some(error.to_string());
                }
                self.failed.push(PathError { path, error: error.to_string() });
            }
        }
    }

    /// A failure that concerns no single file is reported for `.`.
    fn collect(work: impl FnOnce(&mut Self) -> io::Result<()>) -> Self {
        let mut moved = Self::default();
        if let Err(error) = work(&mut moved) {
            moved.note(Path::new("."), Err(error));
        }
        moved
    }
}

#[derive(Debug, Clone)]
pub struct Archive {
    layout: Layout,
    workspace: Root,
    archive: Root,
}

impl Archive {
    pub fn new(layout: &Layout) -> Self {
        let (workspace, archive) = (Root::new(layout.workspace()), Root::new(layout.archive()));
        Self { layout: layout.clone(), workspace, archive }
    }

    /// The workspace's files that were archived just after `checkpoint`, as far as can be read.
    pub fn moved_after(&self, checkpoint: &Sha) -> HashSet<PathBuf> {
        let manifest = Manifest::read(&self.layout.archive_manifest());
        let entries = manifest.into_iter().flat_map(|manifest| manifest.entries);
        entries.filter(|it| it.checkpoint_sha == *checkpoint).map(|it| it.source_path).collect()
    }

    /// What the codons or loops named `owners` archived just after `checkpoint`: each file's path
    /// in the workspace, and where it is now.
    pub fn moved_by(
        &self,
        owners: &[String],
        checkpoint: Option<&Sha>,
    ) -> io::Result<Vec<(PathBuf, PathBuf)>> {
        let checkpoint = checkpoint.map_or(ORPHAN, |sha| &**sha);
        (Manifest::read(&self.layout.archive_manifest())?.entries.iter())
            .filter(|it| &*it.checkpoint_sha == checkpoint && owners.contains(&it.codon_id))
            .map(|it| Ok((it.source_path.clone(), self.archive.join(path_in_archive(it)?))))
            .collect()
    }

    /// The result includes what an interrupted call for this owner and checkpoint had moved.
    pub fn store(&self, owner: &Owner, globs: &Globs, checkpoint: &Sha, now: Time) -> Moved {
        if globs.is_empty() {
            return Moved::default();
        }
        Moved::collect(|moved| {
            let mut manifest = Manifest::read(&self.layout.archive_manifest())?;
            let mut aside = SetAside::new(&self.layout);
            let mut planned = Vec::new();
            for file in Selection::tracked(&self.workspace, Scope::Matching(globs)).files()? {
                if file.stamp.kind != Kind::Symlink {
                    let entry = owner.entry(file.path, checkpoint, now);
                    match self.prepare_destination(
                        &entry,
                        &self.workspace.join(&entry.source_path),
                        &mut aside,
                    ) {
                        Ok(()) => planned.push(entry),
                        Err(error) => moved.note(&entry.source_path, Err(error)),
                    }
                }
            }
            manifest.remove(&planned);
            for earlier in &manifest.entries {
                if *earlier
                    == owner.entry(earlier.source_path.clone(), checkpoint, earlier.timestamp)
                    && self.archive.stat(path_in_archive(earlier)?)?.is_some()
                {
                    moved.note(&earlier.source_path, Ok(()));
                }
            }
            if !planned.is_empty() {
                self.move_in(planned, manifest, moved)?;
            }
            moved.paths.sort();
            Ok(())
        })
    }

    fn move_in(
        &self,
        planned: Vec<Entry>,
        mut manifest: Manifest,
        moved: &mut Moved,
    ) -> io::Result<()> {
        fault_point("archive.manifest");
        manifest.add(&planned);
        manifest.write(&self.layout.archive_manifest())?;
        let (mut renamed, mut unmoved) = (Vec::new(), Vec::new());
        for entry in planned {
            let from = self.workspace.join(&entry.source_path);
            let to = self.archive.join(path_in_archive(&entry)?);
            fault_point("archive.move");
            let result = fs::rename(&from, &to);
            let has_failed = result.is_err();
            moved.note(&entry.source_path, result);
            if has_failed { unmoved.push(entry) } else { renamed.push(entry) }
        }
        if !unmoved.is_empty() {
            manifest.remove(&unmoved);
            manifest.write(&self.layout.archive_manifest())?;
        }
        fault_point("archive.moved");
        self.sync_moves(&renamed, &[&self.archive, &self.workspace])
    }

    /// Makes the entries' names in each of `roots` durable, or their removal, with the folders above
    /// them. A root that has gained the files comes first, so that no power cut leaves them nowhere.
    fn sync_moves(&self, entries: &[Entry], roots: &[&Root]) -> io::Result<()> {
        for root in roots {
            let is_workspace = root.path() == self.workspace.path();
            let mut paths = Vec::new();
            for entry in entries {
                let path = if is_workspace { &*entry.source_path } else { path_in_archive(entry)? };
                paths.push(root.join(path));
            }
            let names = paths.iter().flat_map(|path| path.ancestors());
            let top = self.layout.root();
            sync_names(names.filter(|name| name.parent().is_some_and(|it| it.starts_with(top))))?;
        }
        Ok(())
    }

    /// Readies the entry's place for `incoming`. An older copy with other bytes is kept aside.
    fn prepare_destination(
        &self,
        entry: &Entry,
        incoming: &Path,
        aside: &mut SetAside,
    ) -> io::Result<()> {
        if entry.source_path.to_str().is_none() {
            return Err(io::Error::other("the name is not UTF-8, so the manifest cannot hold it"));
        }
        let path_in_archive = path_in_archive(entry)?;
        let mut set_aside = |path: &Path| {
            let name: PathBuf = Path::new(Layout::ARCHIVE).iter().chain(path).collect();
            aside.take(&self.archive.join(path), &name).map(drop)
        };
        self.archive.make_folders(path_in_archive, &mut set_aside)?;
        let older = self.archive.join(path_in_archive);
        if files::stat(&older)?.is_some() && !files::same_content(&older, incoming)? {
            set_aside(path_in_archive)?;
        }
        Ok(())
    }

    /// Returns to the workspace what was archived at the `abandoned` checkpoints, never over
    /// another file. The archived copies wait under `recovery`, the rollback's snapshot, in case
    /// it is undone.
    pub fn unarchive(&self, abandoned: &[Sha], recovery: &Sha) -> Moved {
        Moved::collect(|moved| {
            let mut manifest = Manifest::read(&self.layout.archive_manifest())?;
            let (due, kept) = manifest.entries.into_iter().partition(|entry: &Entry| {
                &*entry.checkpoint_sha == ORPHAN || abandoned.contains(&entry.checkpoint_sha)
            });
            manifest.entries = kept;
            let due = self.single_files(due)?;
            if due.is_empty() {
                return Ok(());
            }
            let (undo_folder, record) = self.undo_paths(recovery);
            let mut returned = Manifest::read(&record)?;
            returned.add(&due);
            returned.write(&record)?;

            let mut back = Vec::new();
            for entry in due {
                let result = self.unarchive_file(&entry, &undo_folder);
                match result {
                    Ok(()) => back.push(entry.clone()),
                    Err(_) => manifest.entries.push(entry.clone()),
                }
                moved.note(&entry.source_path, result);
            }
            fault_point("rollback.manifest");
            self.sync_moves(&back, &[&self.workspace, &undo_folder, &self.archive])?;
            manifest.write(&self.layout.archive_manifest())
        })
    }

    fn unarchive_file(&self, entry: &Entry, undo_folder: &Root) -> io::Result<()> {
        let path_in_archive = path_in_archive(entry)?;
        if self.archive.stat(path_in_archive)?.is_none() {
            // A crash came after this file's return, or before its move into the archive.
            let is_back = undo_folder.stat(path_in_archive)?.is_some()
                || self.workspace.stat(&entry.source_path)?.is_some();
            let lost = || io::Error::new(ErrorKind::NotFound, "the archived copy is missing");
            return is_back.then_some(()).ok_or_else(lost);
        }
        let (from, to) =
            (self.archive.join(path_in_archive), self.workspace.join(&entry.source_path));
        let folder = self.workspace.make_free_folders(&entry.source_path)?;
        if files::stat(&to)?.is_none() {
            files::stage_copy(&from, &folder, "archive")?.persist_noclobber(&to)?;
        } else if !files::same_content(&from, &to)? {
            return Err(io::Error::new(ErrorKind::AlreadyExists, "the destination already exists"));
        }
        fault_point("rollback.unarchive");
        undo_folder.make_free_folders(path_in_archive)?;
        fs::rename(&from, undo_folder.join(path_in_archive)).map_err(at(&from))?;
        self.archive.remove_empty_folders(path_in_archive);
        Ok(())
    }

    /// Archives again what `unarchive` returned under `recovery`. A returned file that has been
    /// changed since also stays in the workspace.
    pub fn undo_unarchive(&self, recovery: &Sha) -> io::Result<()> {
        let (undo_folder, record) = self.undo_paths(recovery);
        let returned = Manifest::read(&record)?.entries;
        if returned.is_empty() {
            return Ok(());
        }
        let mut manifest = Manifest::read(&self.layout.archive_manifest())?;
        manifest.add(&returned);
        manifest.write(&self.layout.archive_manifest())?;
        let mut aside = SetAside::new(&self.layout);
        for entry in &returned {
            let path_in_archive = path_in_archive(entry)?;
            if undo_folder.stat(path_in_archive)?.is_some() {
                let from = undo_folder.join(path_in_archive);
                self.remove_original(entry, &from)?;
                fault_point("rollback.rearchive");
                self.prepare_destination(entry, &from, &mut aside)?;
                fs::rename(&from, self.archive.join(path_in_archive)).map_err(at(&from))?;
                undo_folder.remove_empty_folders(path_in_archive);
            }
        }
        self.sync_moves(&returned, &[&self.archive, &undo_folder, &self.workspace])?;
        files::remove(&record)?;
        sync_names([record])
    }

    /// A checkpoint is taken before its codon's files are archived, so restoring it brings them
    /// back. This removes those again.
    pub fn remove_archived_originals(&self, checkpoint: &Sha) -> io::Result<()> {
        let mut entries = Manifest::read(&self.layout.archive_manifest())?.entries;
        entries.retain(|entry| entry.checkpoint_sha == *checkpoint);
        for entry in self.single_files(entries)? {
            if self.archive.stat(path_in_archive(&entry)?)?.is_some() {
                self.remove_original(&entry, &self.archive.join(path_in_archive(&entry)?))?;
            }
        }
        Ok(())
    }

    fn remove_original(&self, entry: &Entry, copy: &Path) -> io::Result<()> {
        let original = self.workspace.join(&entry.source_path);
        if self.workspace.stat(&entry.source_path)?.is_some()
            && files::same_content(&original, copy)?
        {
            files::remove(&original)?;
        }
        Ok(())
    }

    /// Older manifests of the reference name whole folders.
    fn single_files(&self, entries: Vec<Entry>) -> io::Result<Vec<Entry>> {
        let mut single = Vec::new();
        for entry in entries {
            let is_folder = |path_in_archive: &&Path| {
                self.archive
                    .stat(path_in_archive)
                    .is_ok_and(|found| found.is_some_and(|it| it.is_dir()))
            };
            let Some(path_in_archive) = path_in_archive(&entry).ok().filter(is_folder) else {
                single.push(entry);
                continue;
            };
            let folder = Root::new(self.archive.join(path_in_archive));
            for file in Selection::unfiltered(&folder, Scope::Everything).files()? {
                single.push(Entry {
                    source_path: entry.source_path.join(&file.path),
                    archive_path: entry.archive_path.join(&file.path),
                    ..entry.clone()
                });
            }
        }
        Ok(single)
    }

    /// The folder and the list of the archived copies that one rollback returned.
    fn undo_paths(&self, recovery: &Sha) -> (Root, PathBuf) {
        let folder = self.layout.private().join("archive-returns").join(file_name(recovery));
        (Root::new(folder.join(Layout::ARCHIVE)), folder.join("manifest.json"))
    }
}

/// The entry's path within the archive.
fn path_in_archive(entry: &Entry) -> io::Result<&Path> {
    let outside = |_| at(&entry.archive_path)(io::Error::other("not a path in the archive"));
    entry.archive_path.strip_prefix(Layout::ARCHIVE).map_err(outside)
}

impl Owner {
    fn entry(&self, source_path: PathBuf, checkpoint: &Sha, timestamp: Time) -> Entry {
        let (id, folder, in_loop): (&str, _, _) = match self {
            Self::Loop(id) => (id, format!("{}-loop", file_name(id)), None),
            Self::Codon { id, in_loop: None } => (id, file_name(id), None),
            Self::Codon { id, in_loop: Some(LoopContext { loop_id, iteration, .. }) } => {
                let folder = format!("{}-{iteration}/{}", file_name(loop_id), file_name(id));
                (id, folder, Some(InLoop { loop_id: loop_id.clone(), iteration: *iteration }))
            }
        };
        Entry {
            archive_path: Path::new(Layout::ARCHIVE).join(folder).join(&source_path),
            source_path,
            codon_id: id.into(),
            loop_context: in_loop,
            checkpoint_sha: checkpoint.clone(),
            timestamp,
        }
    }
}

#[cfg(test)]
mod tests;

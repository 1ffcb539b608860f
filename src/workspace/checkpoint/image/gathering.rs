//! Builds the parent's next workspace from what its branches returned. All of it happens in the
//! store, so the workspace changes only once nothing can go wrong any more.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use git2::Oid;

use super::branch::{AFTER, BEFORE, COLLECTED, Returned, copy_blobs};
use super::merge::{Blobs, Changes, merge};
use super::{Contents, Node, RestoreReport};
use crate::protocol::Sha;
use crate::workspace::checkpoint::Checkpoints;
use crate::workspace::checkpoint::batch::Batch;
use crate::workspace::checkpoint::encoding::{Deflater, ObjectKind, object_id};
use crate::workspace::checkpoint::objects::Objects;

pub struct Gathering {
    /// The image of the workspace as it began.
    pub start: Sha,
    files: Contents,
    /// Files of ours that several branches may write. The first one's stays.
    never_conflict: Vec<PathBuf>,
}

/// One branch's changes, to be merged.
pub struct Take {
    pub branch: String,
    pub returned: Returned,
    /// Its changes to a git repository that it was given count too. Those of two branches cannot be
    /// merged as files.
    pub with_history: bool,
}

pub struct Conflict {
    /// The index of the [`Take`] that met it. Those after it are not merged yet.
    pub at: usize,
    /// As [`merge`] names them.
    pub paths: Vec<String>,
}

/// A store with a batch for it, whose blobs can be read before the batch is on disk.
struct Pending<'a> {
    own: Objects<'a>,
    theirs: Objects<'a>,
    batch: &'a Batch<'a>,
    /// Where the blobs of earlier branches are.
    sources: &'a HashMap<Oid, &'a Returned>,
    written: &'a mut HashMap<Oid, Vec<u8>>,
}

impl Blobs for Pending<'_> {
    fn read(&mut self, blob: Oid) -> io::Result<Vec<u8>> {
        match (self.written.get(&blob), self.sources.get(&blob)) {
            (Some(content), _) => Ok(content.clone()),
            (None, Some(earlier)) => earlier.read(|objects, _| objects.read(blob)),
            (None, None) => self.own.read(blob).or_else(|_| self.theirs.read(blob)),
        }
    }

    fn write(&mut self, content: Vec<u8>) -> io::Result<Oid> {
        let blob = add_blob(self.batch, &content)?;
        self.written.insert(blob, content);
        Ok(blob)
    }
}

pub(super) fn add_blob(batch: &Batch, content: &[u8]) -> io::Result<Oid> {
    let blob = object_id(ObjectKind::Blob, content);
    batch.add(&mut Deflater::default(), ObjectKind::Blob, blob, content).map(|()| blob)
}

impl Checkpoints {
    pub fn begin_gathering(&mut self, never_conflict: Vec<PathBuf>) -> io::Result<Gathering> {
        let start = self.take_image()?;
        Ok(Gathering { files: self.contents_of(&start)?, start, never_conflict })
    }

    /// Merges in order, up to the first conflict. Returns an image of the files so far.
    pub fn merge(
        &self,
        gathering: &mut Gathering,
        takes: &[Take],
    ) -> io::Result<(Sha, Option<Conflict>)> {
        let odb = self.store.odb()?;
        let (own, batch) = (self.store.objects(&odb), Batch::new(self.store.path(), &odb));
        let (mut sources, mut written, mut conflict) = (HashMap::new(), HashMap::new(), None);
        for (at, Take { branch, returned, with_history }) in takes.iter().enumerate() {
            let (paths, after) = returned.read(|theirs, all| {
                let (before, after) = (all.below(BEFORE.as_ref()), all.below(AFTER.as_ref()));
                copy_blobs(&after, theirs, self.store.path(), &batch)?;
                let is_history = |path: &Path| {
                    path.ancestors().any(|it| it.ends_with(".git") && before.get(it).is_some())
                };
                let taken: BTreeSet<_> = (gathering.never_conflict.iter())
                    .filter(|path| gathering.files.get(path) != before.get(path))
                    .collect();
                let is_left_out = |path: &Path| {
                    (!with_history && is_history(path)) || taken.iter().any(|it| *it == path)
                };
                let mut blobs = Pending {
                    own,
                    theirs,
                    batch: &batch,
                    sources: &sources,
                    written: &mut written,
                };
                let changes = Changes { branch, before: &before, after: &after };
                let paths = merge(&mut gathering.files, &changes, is_left_out, &mut blobs)?;
                Ok((paths, after))
            })?;
            sources.extend(after.iter().filter_map(|(_, node)| Some((node.blob()?, returned))));
            // Only what is in the files now can be needed again.
            if written.len() > 64 {
                let current: BTreeSet<_> =
                    gathering.files.iter().filter_map(|(_, node)| node.blob()).collect();
                written.retain(|blob, _| current.contains(blob));
            }
            if !paths.is_empty() {
                conflict = Some(Conflict { at, paths });
                break;
            }
        }
        let tree = gathering.files.store(&batch)?;
        Ok((self.keep(batch, tree)?, conflict))
    }

    /// Removes the `stale` folders, makes each of `folders` with what its branch collected, and
    /// writes the index.
    pub fn collect(
        &self,
        gathering: &mut Gathering,
        stale: &[PathBuf],
        folders: &[(PathBuf, Option<Returned>)],
        (index, text): (&Path, Vec<u8>),
    ) -> io::Result<()> {
        let odb = self.store.odb()?;
        let (batch, files) = (Batch::new(self.store.path(), &odb), &mut gathering.files);
        let in_the_way =
            |path: &Path| io::Error::other(format!("a file is in the way of {}", path.display()));
        stale.iter().for_each(|folder| files.remove_all(folder));
        for (folder, returned) in folders {
            let read = |objects: Objects<'_>, all: Contents| {
                let collected = all.below(COLLECTED.as_ref());
                copy_blobs(&collected, objects, self.store.path(), &batch).map(|()| collected)
            };
            let collected =
                returned.as_ref().map(|it| it.read(read)).transpose()?.unwrap_or_default();
            files.put_below(folder, &collected).then_some(()).ok_or_else(|| in_the_way(folder))?;
        }
        let node = Node::File { mode: 0o644, blob: add_blob(&batch, &text)? };
        files
            .put(index, node, &Contents::default())
            .then_some(())
            .ok_or_else(|| in_the_way(index))?;
        let tree = files.store(&batch)?;
        self.keep(batch, tree).map(drop)
    }

    /// Makes the gathered changes in the workspace. What a service has written meanwhile stays.
    pub fn finish_gathering(&mut self, gathering: &Gathering) -> io::Result<RestoreReport> {
        let start = self.contents_of(&gathering.start)?;
        let change = self.plan(|_, now| {
            let mut target = gathering.files.clone();
            target.apply_edit(&start, now);
            Ok((target, BTreeSet::new()))
        })?;
        self.execute(&change)
    }
}

//! The files of a branch: it starts from an image of its parent's workspace, and returns what it
//! changed. Its store borrows the objects of its ancestors', so it holds little else.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use git2::Oid;
use serde::{Deserialize, Serialize};

use super::apply::{set_mode, write};
use super::gathering::add_blob;
use super::{Contents, Node, parse};
use crate::hank::plan::Globs;
use crate::protocol::Sha;
use crate::store::{Layout, remove_tree};
use crate::workspace::checkpoint::batch::{self, Batch};
use crate::workspace::checkpoint::capture::{Reading, capture};
use crate::workspace::checkpoint::encoding::{Deflater, ObjectKind};
use crate::workspace::checkpoint::objects::{Health, Objects};
use crate::workspace::checkpoint::store::{create_borrowing, open_to_read};
use crate::workspace::checkpoint::{Checkpoints, git_error, sha};
use crate::workspace::files::at;
use crate::workspace::{Kind, Relocation, Scope, Selection, Stamp, parallel_map};

/// Its commits protect from `git gc` what branches start from and return.
const REFERENCE: &str = "refs/hankweave/branches";
/// Larger objects are copied as files, and never held in memory.
const LARGE_OBJECT_BYTES: u64 = 1 << 20;

/// The three folders of the tree that a branch returns. The first two have only what changed.
pub(super) const BEFORE: &str = "before";
pub(super) const AFTER: &str = "after";
pub(super) const COLLECTED: &str = "collected";

/// What a branch returned, and the store that has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Returned {
    pub store: PathBuf,
    pub files: Sha,
}

pub struct ImageFiles {
    /// In sorted order, each with a text that changes when its content or mode does.
    pub files: Vec<(PathBuf, String)>,
    /// The folders whose contents the image lacks.
    pub caches: Vec<PathBuf>,
}

impl Returned {
    /// Runs `work` on its store, and on its tree.
    pub(super) fn read<T>(
        &self,
        work: impl FnOnce(Objects, Contents) -> io::Result<T>,
    ) -> io::Result<T> {
        let repository = open_to_read(&self.store)?;
        let odb = repository.odb().map_err(git_error)?;
        let objects = Objects { store: &self.store, odb: &odb };
        work(objects, Contents::read(objects, parse(&self.files)?)?)
    }
}

/// Adds to `batch` the blobs of `contents` that its store lacks.
pub(super) fn copy_blobs(
    contents: &Contents,
    from: Objects,
    store: &Path,
    batch: &Batch,
) -> io::Result<()> {
    let mut deflater = Deflater::default();
    for (path, blob) in contents.iter().filter_map(|(path, node)| Some((path, node.blob()?))) {
        let loose = batch::loose_path(from.store, blob);
        if batch.health(blob)? == Health::Sound {
            continue;
        } else if loose.metadata().is_ok_and(|file| file.len() > LARGE_OBJECT_BYTES) {
            from.verify(blob, path)?;
            let mut copy = batch::incoming(store)?;
            io::copy(&mut fs::File::open(loose)?, &mut copy)?;
            batch::install(vec![(copy, batch::loose_path(store, blob))])?;
        } else {
            batch.add(&mut deflater, ObjectKind::Blob, blob, &from.read(blob)?)?;
        }
    }
    Ok(())
}

impl Checkpoints {
    /// Makes a branch's store, which must not be there yet.
    pub fn open_borrowing(layout: &Layout) -> io::Result<Self> {
        let objects = layout.checkpoints().join("objects");
        // The paths are relative, so that the execution can be moved.
        let line = |ancestor: Layout| {
            let up = objects.strip_prefix(ancestor.root()).map_or(0, |it| it.iter().count());
            format!(
                "{}{}\n",
                "../".repeat(up),
                Layout::new("").checkpoints().join("objects").display()
            )
        };
        let lender = layout.parent().ok_or(io::ErrorKind::NotFound)?.checkpoints();
        let alternates: String = layout.ancestors().map(line).collect();
        create_borrowing(&layout.checkpoints(), &lender, &alternates)?;
        Self::open(layout)
    }

    /// As `take_image`, for branches to start from. No pruning removes it.
    pub fn take_image_for_branches(&mut self) -> io::Result<Sha> {
        let tree = self.save_image()?;
        let odb = self.store.odb()?;
        self.keep(Batch::new(self.store.path(), &odb), tree)
    }

    /// Makes a store at `path` with `image` and the initial commit. A branch that borrows from it can
    /// borrow from this one instead. It fails for a file that holds a secret.
    #[cfg(feature = "cluster")]
    pub fn export(&self, image: &Sha, path: &Path) -> io::Result<()> {
        let (odb, nothing) = (self.store.odb()?, git2::Odb::new().map_err(git_error)?);
        let (objects, contents) = (self.store.objects(&odb), self.contents_of(image)?);
        for (name, blob) in contents.iter().filter_map(|(name, node)| Some((name, node.blob()?))) {
            objects.copy(blob, &mut crate::support::secrets::search()).map_err(at(name))?;
        }
        let initial = self.store.initial;
        let empty_tree = objects.commit(initial)?.0;
        crate::workspace::checkpoint::store::create(path, None, Some(initial))?;
        let (batch, mut deflater) = (Batch::new(path, &nothing), Deflater::default());
        batch.add(&mut deflater, ObjectKind::Commit, initial, &objects.read(initial)?)?;
        batch.add(&mut deflater, ObjectKind::Tree, empty_tree, &[])?;
        copy_blobs(&contents, objects, path, &batch)?;
        let tree = contents.store(&batch)?;
        batch.commit(tree, None, "Export").map(drop)
    }

    pub fn files_of(&self, image: &Sha) -> io::Result<ImageFiles> {
        let (mut files, mut caches) = (Vec::new(), Vec::new());
        for (path, node) in self.contents_of(image)?.iter() {
            match node {
                Node::File { mode, blob } => {
                    files.push((path.to_owned(), format!("{:o} {blob}", mode & 0o100)))
                }
                Node::Link(blob) => files.push((path.to_owned(), format!("link {blob}"))),
                Node::Cache => caches.push(path.to_owned()),
                Node::Folder { .. } | Node::Unsaved => {}
            }
        }
        Ok(ImageFiles { files, caches })
    }

    /// Fills the empty workspace with the files of `image`: all, or those that `wanted` accepts.
    /// Nothing is synced, since an image follows.
    pub fn seed(&mut self, image: &Sha, wanted: Option<&dyn Fn(&Path) -> bool>) -> io::Result<()> {
        let mut contents = self.contents_of(image)?;
        if let Some(wanted) = wanted {
            let whole = std::mem::take(&mut contents);
            for (path, node) in
                whole.iter().filter(|(path, node)| node.blob().is_some() && wanted(path))
            {
                contents.put(path, node, &whole);
            }
        }
        let odb = self.store.odb()?;
        let (objects, workspace) = (self.store.objects(&odb), &self.workspace);
        let (folders, files): (Vec<_>, Vec<_>) =
            contents.iter().partition(|(_, node)| node.is_folder());
        folders.iter().try_for_each(|(path, _)| fs::create_dir(workspace.join(path)))?;
        let stamps = parallel_map(
            &files,
            || (),
            |(), &(path, node)| {
                let full = workspace.join(path);
                let written = match node {
                    Node::File { mode, blob } => {
                        write(&full, mode, |file| objects.copy(blob, file))
                    }
                    Node::Link(blob) => symlink(OsStr::from_bytes(&objects.read(blob)?), &full),
                    _ => return Ok(None),
                };
                written
                    .and_then(|()| full.symlink_metadata())
                    .map(|it| Stamp::of(&it))
                    .map_err(at(&full))
            },
        )?;
        // Nobody else has written here yet, so no image needs to read these files.
        let now = SystemTime::now();
        for ((path, node), stamp) in files.into_iter().zip(stamps) {
            if let Some((stamp, blob)) = stamp.zip(node.blob()) {
                self.cache.remember(path.into(), Reading::at(now, stamp, blob));
            }
        }
        for (path, node) in folders.into_iter().rev() {
            if let Node::Folder { mode } = node {
                set_mode(&workspace.join(path), mode);
            }
        }
        Ok(())
    }

    /// Stores how the workspace differs from the image `start`, and the files that match `collect`.
    pub fn save_returned(&mut self, start: &Sha, collect: &Globs) -> io::Result<Sha> {
        let end = self.take_image()?;
        let (start, end) = (self.contents_of(start)?, self.contents_of(&end)?);
        let (mut before, mut after, mut collected) = <(Contents, Contents, Contents)>::default();
        let paths = start.iter().chain(end.iter()).map(|(path, _)| path);
        let is_saved =
            |path: &Path| [&start, &end].iter().all(|it| it.get(path).is_none_or(Node::is_saved));
        let changed: BTreeSet<_> =
            paths.filter(|path| start.get(path) != end.get(path) && is_saved(path)).collect();
        // A folder that both have is in both, or it would look added or removed.
        for path in changed.iter().flat_map(|path| path.ancestors()) {
            start.get(path).map(|node| before.put(path, node, &start));
            end.get(path).map(|node| after.put(path, node, &end));
        }

        // These are read from the workspace, since no image holds what is in a cache.
        let is_work = |path: &Path| path != Layout::DATA_LINK;
        let found = Selection::unfiltered(&self.workspace, Scope::Matching(collect))
            .only(&is_work)
            .files()?;
        let odb = self.store.odb()?;
        let batch = Batch::new(self.store.path(), &odb);
        for file in capture(&self.workspace, found, &Default::default(), &self.cache, &batch)?.files
        {
            let node = match file.kind {
                Kind::Symlink => Node::Link(file.blob),
                _ => Node::File {
                    mode: self.workspace.join(&file.path).metadata()?.mode() & 0o777,
                    blob: file.blob,
                },
            };
            collected.put(&file.path, node, &Contents::default());
        }
        let mut returned = Contents::default();
        for (name, part) in [(BEFORE, before), (AFTER, after), (COLLECTED, collected)] {
            returned.put_below(name.as_ref(), &part);
        }
        let tree = returned.store(&batch)?;
        self.keep(batch, tree)
    }

    /// Stores `files` anew if a link or a text among them holds the old path.
    pub fn relocated(&self, files: &Sha, relocation: &Relocation) -> io::Result<Sha> {
        let (old, odb) = (self.contents_of(files)?, self.store.odb()?);
        let (objects, batch) = (self.store.objects(&odb), Batch::new(self.store.path(), &odb));
        let mut new = None;
        for (path, node) in old.iter() {
            let (Some(blob), mut search) = (node.blob(), relocation.search()) else { continue };
            objects.copy(blob, &mut search)?;
            if search.is_found_in_text() {
                let blob = add_blob(&batch, &relocation.in_bytes(&objects.read(blob)?))?;
                let node = match node {
                    Node::File { mode, .. } => Node::File { mode, blob },
                    _ => Node::Link(blob),
                };
                new.get_or_insert_with(|| old.clone()).put(path, node, &old);
            }
        }
        let Some(new) = new else { return Ok(files.clone()) };
        let tree = new.store(&batch)?;
        self.keep(batch, tree)
    }

    /// Removes from the workspace of a finished branch all that it does not return.
    pub fn trim_to(&self, returned: &Sha) -> io::Result<()> {
        let returned = self.contents_of(returned)?;
        let is_returned = |path: &Path| {
            [AFTER, COLLECTED].iter().any(|top| returned.get(&Path::new(top).join(path)).is_some())
        };
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.workspace.join(&folder))? {
                let entry = entry?;
                let path = folder.join(entry.file_name());
                if !is_returned(&path) {
                    self.workspace.unlock_folders(&path)?;
                    remove_tree(&entry.path())?;
                } else if entry.file_type()?.is_dir() {
                    folders.push(path);
                }
            }
        }
        Ok(())
    }

    /// Copies what branches of other executions returned into this store. Says for each whether it
    /// was still whole.
    pub fn adopt(&self, all: &[Returned]) -> io::Result<Vec<bool>> {
        let odb = self.store.odb()?;
        let (batch, mut adopted) = (Batch::new(self.store.path(), &odb), Contents::default());
        let mut adopt = |(number, returned): (usize, &Returned)| {
            let copied = returned.read(|objects, contents| {
                copy_blobs(&contents, objects, self.store.path(), &batch).map(|()| contents)
            });
            copied.is_ok_and(|contents| adopted.put_below(number.to_string().as_ref(), &contents))
        };
        let were_whole = all.iter().enumerate().map(&mut adopt).collect();
        let tree = adopted.store(&batch)?;
        self.keep(batch, tree).map(|_| were_whole)
    }

    pub(super) fn contents_of(&self, image: &Sha) -> io::Result<Contents> {
        Contents::read(self.store.objects(&self.store.odb()?), parse(image)?)
    }

    /// Puts `batch` on disk, with a ref that reaches `tree`.
    pub(super) fn keep(&self, batch: Batch, tree: Oid) -> io::Result<Sha> {
        let previous = self.store.tip(REFERENCE).map(|(commit, _)| commit);
        self.store.set_ref(REFERENCE, batch.commit(tree, previous, "Branches")?)?;
        Ok(sha(tree))
    }
}

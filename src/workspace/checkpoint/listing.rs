//! A commit's files as one sorted list, to and from git's trees.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use git2::Oid;

use super::batch::Batch;
use super::encoding::{Deflater, ObjectKind, object_id};
use super::store::Store;
use crate::workspace::{Found, Kind, is_reserved};

#[derive(Debug, Clone)]
pub struct Recorded {
    pub path: PathBuf,
    pub kind: Kind,
    pub blob: Oid,
}

#[derive(Default)]
pub struct Listing {
    /// Sorted by the bytes of the path, which is also the order within each tree.
    pub files: Vec<Recorded>,
    /// Known to be stored.
    trees: HashSet<Oid>,
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// Visits the files of `commit` in the trees that `enter` accepts. Entries that we would never
/// write are passed over: submodules, reserved names, and names that lead out of a folder.
pub fn visit(
    store: &Store,
    commit: Oid,
    mut enter: impl FnMut(&Path, Oid) -> bool,
    mut file: impl FnMut(Recorded),
) -> io::Result<()> {
    let odb = store.odb()?;
    let objects = store.objects(&odb);
    let (top, _) = objects.commit(commit)?;
    let mut pending = vec![(PathBuf::new(), top)];
    while let Some((folder, tree)) = pending.pop() {
        if !enter(&folder, tree) {
            continue;
        }
        objects.each_entry(tree, |entry| {
            let name = OsStr::from_bytes(entry.name);
            if Path::new(name).file_name() != Some(name)
                || is_reserved(name, bytes(&folder).is_empty())
            {
                return;
            }
            let (path, blob) = (folder.join(name), entry.id);
            match entry.mode {
                b"40000" => pending.push((path, blob)),
                b"100644" => file(Recorded { path, kind: Kind::File, blob }),
                b"100755" => file(Recorded { path, kind: Kind::Executable, blob }),
                b"120000" => file(Recorded { path, kind: Kind::Symlink, blob }),
                _ => {}
            }
        })?;
    }
    Ok(())
}

impl Listing {
    pub fn read(store: &Store, commit: Oid) -> io::Result<Self> {
        let Self { mut files, mut trees } = Self::default();
        let enter = |_: &Path, tree| {
            trees.insert(tree);
            true
        };
        visit(store, commit, enter, |file| files.push(file))?;
        files.sort_by(|a, b| bytes(&a.path).cmp(bytes(&b.path)));
        Ok(Self { files, trees })
    }

    /// Adds the trees of `files` that `before` lacks, and returns the top one.
    pub fn write(
        mut files: Vec<Recorded>,
        before: &Self,
        batch: &Batch,
    ) -> io::Result<(Oid, Self)> {
        files.sort_by(|a, b| bytes(&a.path).cmp(bytes(&b.path)));
        let mut writer =
            TreeWriter { batch, before, deflater: Deflater::default(), trees: HashSet::new() };
        let top = writer.write(&files, 0)?;
        Ok((top, Self { files, trees: writer.trees }))
    }

    pub fn get(&self, path: &Path) -> Option<&Recorded> {
        let index = self.files.binary_search_by(|file| bytes(&file.path).cmp(bytes(path))).ok()?;
        self.files.get(index)
    }

    /// The files that the sorted `found` lacks.
    pub fn missing_from(&self, found: &[Found]) -> Vec<&Recorded> {
        let mut found = found.iter().map(|file| bytes(&file.path)).peekable();
        let is_missing = |file: &&Recorded| {
            while found.next_if(|path| *path < bytes(&file.path)).is_some() {}
            found.next_if_eq(&bytes(&file.path)).is_none()
        };
        self.files.iter().filter(is_missing).collect()
    }
}

struct TreeWriter<'a> {
    batch: &'a Batch<'a>,
    before: &'a Listing,
    deflater: Deflater,
    trees: HashSet<Oid>,
}

impl TreeWriter<'_> {
    /// The paths of `files` share their first `prefix` bytes, which name the tree's folder.
    fn write(&mut self, files: &[Recorded], prefix: usize) -> io::Result<Oid> {
        let mut tree = Vec::with_capacity(4096);
        let mut rest = files;
        while let Some(first) = rest.first() {
            let path = bytes(&first.path);
            let slash = memchr::memchr(b'/', &path[prefix..]).map(|at| prefix + at);
            let (mode, end, id) = match slash {
                None => {
                    rest = &rest[1..];
                    let mode = match first.kind {
                        Kind::File => "100644 ",
                        Kind::Executable => "100755 ",
                        Kind::Symlink => "120000 ",
                    };
                    (mode, path.len(), first.blob)
                }
                Some(slash) => {
                    let count =
                        rest.partition_point(|it| bytes(&it.path).starts_with(&path[..=slash]));
                    let inside;
                    (inside, rest) = rest.split_at(count);
                    // A file and a folder were swapped during the walk, and a tree holds only one.
                    if files.binary_search_by(|it| bytes(&it.path).cmp(&path[..slash])).is_ok() {
                        continue;
                    }
                    ("40000 ", slash, self.write(inside, slash + 1)?)
                }
            };
            for part in [mode.as_bytes(), &path[prefix..end], b"\0", id.as_bytes()] {
                tree.extend_from_slice(part);
            }
        }
        let id = object_id(ObjectKind::Tree, &tree);
        if self.trees.insert(id) && !self.before.trees.contains(&id) {
            self.batch.add(&mut self.deflater, ObjectKind::Tree, id, &tree)?;
        }
        Ok(id)
    }
}

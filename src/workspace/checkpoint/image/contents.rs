//! What an image holds, to and from git's trees.
//!
//! Git keeps no modes and allows no `.git`, so each name starts with a word and a space: the mode
//! in octal, `link`, `cache` or `unsaved`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use git2::Oid;

use crate::workspace::checkpoint::batch::Batch;
use crate::workspace::checkpoint::encoding::{Deflater, ObjectKind, object_id};
use crate::workspace::checkpoint::objects::{Entry, Objects};
use crate::workspace::scan::{Folder, FolderContents, Listed};

const TREE: &str = "40000";
const BLOB: &str = "100644";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Node {
    File {
        mode: u32,
        blob: Oid,
    },
    Link(Oid),
    Folder {
        mode: u32,
    },
    /// A folder of which only the name is kept.
    Cache,
    /// Something special or unreadable, of which only the name is kept.
    Unsaved,
}

impl Node {
    pub fn is_folder(self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    pub fn is_saved(self) -> bool {
        !matches!(self, Self::Cache | Self::Unsaved)
    }

    pub fn blob(self) -> Option<Oid> {
        match self {
            Self::File { blob, .. } | Self::Link(blob) => Some(blob),
            _ => None,
        }
    }
}

/// Each folder comes just before what it holds.
#[derive(Clone, Default)]
pub struct Contents(BTreeMap<PathBuf, Node>);

impl Contents {
    pub fn read(objects: Objects, image: Oid) -> io::Result<Self> {
        let (mut nodes, mut pending) = (Vec::new(), vec![(PathBuf::new(), image)]);
        while let Some((folder, tree)) = pending.pop() {
            objects.each_entry(tree, |entry| {
                if let Some((name, node)) = decode(&entry) {
                    pending.extend(node.is_folder().then(|| (folder.join(name), entry.id)));
                    nodes.push((folder.join(name), node));
                }
            })?;
        }
        Ok(Self(nodes.into_iter().collect()))
    }

    pub fn get(&self, path: &Path) -> Option<Node> {
        self.0.get(path).copied()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Path, Node)> {
        self.0.iter().map(|(path, node)| (path.as_path(), *node))
    }

    /// `top` itself, and all below it.
    pub fn under<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = (&'a Path, Node)> {
        let after = self.0.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        after
            .map(|(path, node)| (path.as_path(), *node))
            .take_while(move |it| it.0.starts_with(top))
    }

    pub fn has_place_for(&self, path: &Path) -> bool {
        folders_above(path)
            .next()
            .is_none_or(|parent| self.get(parent).is_some_and(Node::is_folder))
    }

    /// Adds the folders above `path` as `source` has them. Returns false, having changed nothing, if
    /// that or the node itself would replace something else.
    pub fn put(&mut self, path: &Path, node: Node, source: &Self) -> bool {
        let is_blocked =
            folders_above(path).any(|it| self.get(it).is_some_and(|it| !it.is_folder()));
        if is_blocked || !node.is_folder() && self.under(path).nth(1).is_some() {
            return false;
        }
        for folder in folders_above(path) {
            let theirs = source.get(folder).unwrap_or(Node::Folder { mode: 0o755 });
            self.0.entry(folder.to_owned()).or_insert(theirs);
        }
        self.0.insert(path.to_owned(), node);
        true
    }

    /// A folder stays while it holds anything.
    pub fn remove(&mut self, path: &Path) {
        if self.under(path).nth(1).is_none() {
            self.0.remove(path);
        }
    }

    /// Removes `top` with all that it holds.
    pub fn remove_all(&mut self, top: &Path) {
        let paths: Vec<_> = self.under(top).map(|(path, _)| path.to_owned()).collect();
        paths.iter().for_each(|path| _ = self.0.remove(path));
    }

    /// What is below `top`, with paths from there.
    pub fn below(&self, top: &Path) -> Self {
        let inside = self.under(top).filter(|(path, _)| *path != top);
        Self(
            inside
                .filter_map(|(path, node)| Some((path.strip_prefix(top).ok()?.to_owned(), node)))
                .collect(),
        )
    }

    /// Adds the folder `top`, holding `inner`. Returns false if something is in the way.
    pub fn put_below(&mut self, top: &Path, inner: &Self) -> bool {
        let plain = Self::default();
        let is_free = self.get(top).is_none_or(Node::is_folder);
        is_free
            && self.put(top, Node::Folder { mode: 0o755 }, &plain)
            && inner.iter().all(|(path, node)| self.put(&top.join(path), node, &plain))
    }

    /// Adds its trees to `batch`, and returns the top one. The blobs are the caller's to add.
    pub fn store(&self, batch: &Batch) -> io::Result<Oid> {
        let (mut entries, mut deflater) = (HashMap::<&Path, Vec<_>>::new(), Deflater::default());
        let mut add = |entries: Option<Vec<TreeEntry>>| {
            let tree = tree_bytes(entries.unwrap_or_default());
            let id = object_id(ObjectKind::Tree, &tree);
            batch.add(&mut deflater, ObjectKind::Tree, id, &tree).map(|()| id)
        };
        for (path, node) in self.iter().rev() {
            let (word, kind, id) = match node {
                Node::File { mode, blob } => (format!("{mode:o}"), BLOB, blob),
                Node::Link(blob) => ("link".into(), BLOB, blob),
                Node::Folder { mode } => (format!("{mode:o}"), TREE, add(entries.remove(path))?),
                Node::Cache => ("cache".into(), TREE, add(None)?),
                Node::Unsaved => ("unsaved".into(), TREE, add(None)?),
            };
            let entry = tree_entry(&word, path.file_name().unwrap_or_default(), kind, id);
            entries.entry(path.parent().unwrap_or(Path::new(""))).or_default().push(entry);
        }
        add(entries.remove(Path::new("")))
    }

    /// Applies the changes from `before` to `after`, wherever this image still matches `before`.
    /// Returns the paths at which they conflict.
    pub fn apply_edit(&mut self, before: &Self, after: &Self) -> Vec<PathBuf> {
        for (path, node) in before.iter().rev() {
            if after.get(path).is_none() && self.get(path) == Some(node) {
                self.remove(path);
            }
        }
        let mut conflicts = Vec::new();
        for (path, node) in after.iter().filter(|&(path, node)| before.get(path) != Some(node)) {
            // Part of a repository is of no use without the rest, and is in the way of a new one.
            let is_stray =
                folders_above(path).any(|it| it.ends_with(".git") && self.get(it).is_none());
            if is_stray || self.get(path) == Some(node) {
                continue;
            }
            if self.get(path) != before.get(path) || !self.put(path, node, after) {
                conflicts.push(path.to_owned());
            }
        }
        conflicts
    }
}

/// Nearest first, without the top.
fn folders_above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty())
}

/// `None` for what we would never write, such as a name that leads out of its folder.
pub(super) fn decode<'a>(entry: &Entry<'a>) -> Option<(&'a OsStr, Node)> {
    let space = memchr::memchr(b' ', entry.name)?;
    let name = OsStr::from_bytes(&entry.name[space + 1..]);
    let node = match str::from_utf8(&entry.name[..space]).ok()? {
        "link" => Node::Link(entry.id),
        "cache" => Node::Cache,
        "unsaved" => Node::Unsaved,
        digits => match u32::from_str_radix(digits, 8).ok()? {
            mode if entry.mode == TREE.as_bytes() => Node::Folder { mode },
            mode => Node::File { mode, blob: entry.id },
        },
    };
    (Path::new(name).file_name() == Some(name)).then_some((name, node))
}

/// Adds the trees that are not `known`, and returns the top one and all of them. A file that `blobs`
/// lacks could not be read.
pub fn write(
    folders: &[Folder],
    blobs: &HashMap<&OsStr, Oid>,
    known: Option<&HashSet<Oid>>,
    batch: &Batch,
) -> io::Result<(Oid, HashSet<Oid>)> {
    let (mut trees, mut deflater) = (HashSet::new(), Deflater::default());
    let mut add = |tree: &[u8]| {
        let id = object_id(ObjectKind::Tree, tree);
        if trees.insert(id) && !known.is_some_and(|known| known.contains(&id)) {
            batch.add(&mut deflater, ObjectKind::Tree, id, tree)?;
        }
        io::Result::Ok(id)
    };
    let empty = add(&[])?;
    let mut written: HashMap<&Path, (&FolderContents, Oid)> = HashMap::new();
    for Folder { path, holds } in folders.iter().rev() {
        let FolderContents::Entries(entries) = holds else {
            written.insert(path, (holds, empty));
            continue;
        };
        let mut named = Vec::with_capacity(entries.len());
        for (name, listed) in entries {
            let path = path.join(name);
            let (word, kind, id) = match (*listed, blobs.get(path.as_os_str())) {
                (Listed::File { mode }, Some(&blob)) => (format!("{mode:o}"), BLOB, blob),
                (Listed::Link, Some(&blob)) => ("link".into(), BLOB, blob),
                (Listed::Folder { mode }, _) => match written[path.as_path()] {
                    (FolderContents::Entries(_), tree) => (format!("{mode:o}"), TREE, tree),
                    (FolderContents::Cache, _) => ("cache".into(), TREE, empty),
                    (FolderContents::Unreadable, _) => ("unsaved".into(), TREE, empty),
                },
                _ => ("unsaved".into(), TREE, empty),
            };
            named.push(tree_entry(&word, name, kind, id));
        }
        written.insert(path, (holds, add(&tree_bytes(named))?));
    }
    Ok((written.get(Path::new("")).map_or(empty, |(_, tree)| *tree), trees))
}

/// A name by which it sorts, a mode and an id.
type TreeEntry = (Vec<u8>, &'static str, Oid);

fn tree_entry(word: &str, name: &OsStr, kind: &'static str, id: Oid) -> TreeEntry {
    // Git sorts a tree as if its name ended in a slash.
    let end = if kind == TREE { b"/" } else { b"\0" };
    ([word.as_bytes(), b" ", name.as_bytes(), end].concat(), kind, id)
}

fn tree_bytes(mut entries: Vec<TreeEntry>) -> Vec<u8> {
    entries.sort_unstable();
    entries.dedup_by(|one, other| one.0 == other.0);
    let mut tree = Vec::new();
    for (name, kind, id) in &entries {
        for part in [kind.as_bytes(), b" ", &name[..name.len() - 1], b"\0", id.as_bytes()] {
            tree.extend_from_slice(part);
        }
    }
    tree
}

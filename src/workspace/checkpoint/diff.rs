//! What changed between two checkpoints. It only reads, so it needs no lock and works during a run.

use std::io;
use std::path::{Path, PathBuf};

use git2::{Delta, DiffDelta, Oid, Patch, Repository, Tree};
use serde::{Serialize, Serializer};

use super::{git_error, store};
use crate::protocol::Sha;
use crate::store::Layout;
use crate::workspace::Archive;
use crate::workspace::patch::write_patch;

/// A larger file is listed without its content.
const LARGEST_FILE: usize = 1 << 20;
/// Once the patches come to this, the files after them are listed without theirs.
const LARGEST_PATCHES: usize = 8 << 20;
const MOST_FILES: usize = 5_000;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diff {
    /// Sorted by path.
    pub files: Vec<FileDiff>,
    /// The changed files beyond the most that are listed.
    pub unlisted: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FileDiff {
    pub path: String,
    pub change: FileChange,
    pub added: usize,
    pub removed: usize,
    /// In git's format, with its header. `None` where a limit left it out.
    #[serde(serialize_with = "as_text")]
    pub patch: Option<Vec<u8>>,
}

fn as_text<S: Serializer>(patch: &Option<Vec<u8>>, serializer: S) -> Result<S::Ok, S::Error> {
    patch.as_deref().map(String::from_utf8_lossy).serialize(serializer)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FileChange {
    Added,
    Modified,
    Deleted,
}

/// With no `from`, every file of `to` is new. A file that `archiveOnSuccess` moved away after `from`
/// does not count as deleted, since the codon that followed never saw it.
pub fn diff(layout: &Layout, from: Option<&Sha>, to: &Sha) -> io::Result<Diff> {
    let repository = store::open_to_read(&layout.checkpoints())?;
    let (old, new) = (from.map(|sha| tree(&repository, sha)).transpose()?, tree(&repository, to)?);
    let archived = from.map(|sha| Archive::new(layout).moved_after(sha)).unwrap_or_default();
    compare(&repository, old.as_ref(), &new, |path| archived.contains(path)).map_err(git_error)
}

/// Hands `emit` each file's part of a patch that makes all the files of `checkpoint`.
pub fn write_whole_patch(
    layout: &Layout,
    checkpoint: &Sha,
    emit: &mut dyn FnMut(&[u8]),
) -> io::Result<()> {
    let repository = store::open_to_read(&layout.checkpoints())?;
    write_patch(&repository, None, &tree(&repository, checkpoint)?, emit).map_err(git_error)
}

fn tree<'a>(repository: &'a Repository, sha: &Sha) -> io::Result<Tree<'a>> {
    Oid::from_str(sha).and_then(|id| repository.find_commit(id)?.tree()).map_err(|_| {
        io::Error::new(io::ErrorKind::NotFound, format!("Checkpoint {sha} is not in the store"))
    })
}

fn compare(
    repository: &Repository,
    old: Option<&Tree>,
    new: &Tree,
    was_archived: impl Fn(&Path) -> bool,
) -> Result<Diff, git2::Error> {
    let changes = repository.diff_tree_to_tree(old, Some(new), None)?;
    let odb = repository.odb()?;
    let size = |id: Oid| if id.is_zero() { Ok(0) } else { odb.read_header(id).map(|it| it.0) };
    let mut diff = Diff::default();
    let mut bytes_left = LARGEST_PATCHES;
    for (index, delta) in changes.deltas().enumerate() {
        let (path, change) = describe(&delta);
        if change == FileChange::Deleted && was_archived(&path) {
            continue;
        }
        if diff.files.len() == MOST_FILES {
            diff.unlisted += 1;
            continue;
        }
        let path = path.to_string_lossy().into_owned();
        let mut file = FileDiff { path, change, added: 0, removed: 0, patch: None };
        let largest = size(delta.old_file().id())?.max(size(delta.new_file().id())?);
        if bytes_left > 0
            && largest <= LARGEST_FILE
            && let Some(mut patch) = Patch::from_diff(&changes, index)?
        {
            (_, file.added, file.removed) = patch.line_stats()?;
            let bytes = patch.to_buf()?.to_vec();
            bytes_left = bytes_left.saturating_sub(bytes.len());
            file.patch = Some(bytes);
        }
        diff.files.push(file);
    }
    Ok(diff)
}

fn describe(delta: &DiffDelta) -> (PathBuf, FileChange) {
    let change = match delta.status() {
        Delta::Added => FileChange::Added,
        Delta::Deleted => FileChange::Deleted,
        _ => FileChange::Modified,
    };
    (delta.new_file().path().map(Path::to_owned).unwrap_or_default(), change)
}

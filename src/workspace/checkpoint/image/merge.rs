//! Merges one branch's changes three ways into files that others may have changed too.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use git2::{MergeFileInput, MergeFileOptions, Oid};

use super::{Contents, Node};
use crate::workspace::checkpoint::git_error;

/// Reads and writes the contents of files.
pub trait Blobs {
    fn read(&mut self, blob: Oid) -> io::Result<Vec<u8>>;
    fn write(&mut self, content: Vec<u8>) -> io::Result<Oid>;
}

pub struct Changes<'a> {
    /// Labels the branch's side of a conflict.
    pub branch: &'a str,
    pub before: &'a Contents,
    pub after: &'a Contents,
}

/// Returns the paths that conflict. A text file then has markers. Any other keeps our version, with
/// theirs beside it as `NAME.theirs`.
pub fn merge(
    ours: &mut Contents,
    changes: &Changes<'_>,
    is_left_out: impl Fn(&Path) -> bool,
    blobs: &mut impl Blobs,
) -> io::Result<Vec<PathBuf>> {
    let Changes { before, after, .. } = changes;
    let paths = before.iter().chain(after.iter()).map(|(path, _)| path);
    let changed: BTreeSet<_> =
        paths.filter(|path| before.get(path) != after.get(path) && !is_left_out(path)).collect();
    // Removals come first, from the inside out, to make room for what replaces them.
    let (removed, written): (Vec<_>, Vec<_>) =
        changed.into_iter().partition(|path| after.get(path).is_none());
    let mut conflicts = Vec::new();
    for path in removed.into_iter().rev().chain(written) {
        if !merge_path(ours, path, changes, blobs)? {
            conflicts.push(path.to_owned());
        }
    }
    conflicts.sort();
    Ok(conflicts)
}

/// Returns false for a conflict.
fn merge_path(
    ours: &mut Contents,
    path: &Path,
    changes: &Changes<'_>,
    blobs: &mut impl Blobs,
) -> io::Result<bool> {
    let (base, own, theirs) = (changes.before.get(path), ours.get(path), changes.after.get(path));
    match (own, theirs) {
        _ if own == theirs => return Ok(true),
        // A folder stays if another branch has put something into it.
        (Some(Node::Folder { .. }), None) => ours.remove(path),
        (Some(Node::Folder { .. }), Some(Node::Folder { .. })) if own != base => {}
        (_, None) if own == base => ours.remove(path),
        (_, Some(node)) if own == base && ours.put(path, node, changes.after) => {}
        (
            Some(Node::File { mode, blob }),
            Some(Node::File { mode: their_mode, blob: their_blob }),
        ) => {
            let (base_mode, base_blob) = match base {
                Some(Node::File { mode, blob }) => (Some(mode), Some(blob)),
                _ => (None, None),
            };
            let merged = match base_blob {
                _ if blob == their_blob => Some((blob, true)),
                Some(base) if base == blob => Some((their_blob, true)),
                Some(base) if base == their_blob => Some((blob, true)),
                base => merge_text(base, blob, their_blob, changes.branch, blobs)?,
            };
            let Some((blob, is_clean)) = merged else {
                return put_beside(ours, path, changes, blobs);
            };
            let mode = if Some(mode) == base_mode { their_mode } else { mode };
            ours.put(path, Node::File { mode, blob }, changes.after);
            return Ok(is_clean);
        }
        _ => return put_beside(ours, path, changes, blobs),
    }
    Ok(true)
}

/// With whether it is free of conflicts. `None` if a version is binary.
fn merge_text(
    base: Option<Oid>,
    ours: Oid,
    theirs: Oid,
    branch: &str,
    blobs: &mut impl Blobs,
) -> io::Result<Option<(Oid, bool)>> {
    let base = base.map(|blob| blobs.read(blob)).transpose()?.unwrap_or_default();
    let texts = [base, blobs.read(ours)?, blobs.read(theirs)?];
    if texts.iter().any(|text| text.contains(&0)) {
        return Ok(None);
    }
    let [base, ours, theirs] = texts.each_ref().map(|text| {
        let mut input = MergeFileInput::new();
        input.content(text);
        input
    });
    let mut options = MergeFileOptions::new();
    options.our_label("workspace").their_label(branch);
    let merged = git2::merge_file(&base, &ours, &theirs, Some(&mut options)).map_err(git_error)?;
    Ok(Some((blobs.write(merged.content().to_vec())?, merged.is_automergeable())))
}

/// Leaves the branch's version where whoever resolves the conflict finds it. Returns false.
fn put_beside(
    ours: &mut Contents,
    path: &Path,
    changes: &Changes<'_>,
    blobs: &mut impl Blobs,
) -> io::Result<bool> {
    // What is below a file of ours goes with the folder that the branch has in its place.
    let blocked =
        path.ancestors().skip(1).find(|above| ours.get(above).is_some_and(|it| !it.is_folder()));
    let top = blocked.unwrap_or(path);
    let beside = top.with_added_extension("theirs");
    let beside =
        path.strip_prefix(top).map_or(beside.clone(), |rest| beside.iter().chain(rest).collect());
    let node = match changes.after.get(path) {
        Some(node) => node,
        None => Node::File {
            mode: 0o644,
            blob: blobs.write(format!("Branch {} deleted this file.\n", changes.branch).into())?,
        },
    };
    ours.put(&beside, node, &Contents::default());
    Ok(false)
}

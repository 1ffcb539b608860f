//! Merges one branch's changes three ways into files that others may have changed too.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use git2::{MergeFileInput, MergeFileOptions, Oid};

use super::{Contents, Node};
use crate::workspace::checkpoint::git_error;

const THEIRS: &str = "theirs";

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

enum Merged {
    Clean,
    Marked,
    /// One file cannot hold both versions, so ours is as it was.
    Apart,
}

/// Returns a line for each conflict. A text file then has markers. Any other keeps our version, with
/// theirs beside it as `NAME.theirs`. The line is the path, and says where their version is if that
/// name would mislead. The check of `onConflict` reads these lines.
pub fn merge(
    ours: &mut Contents,
    changes: &Changes<'_>,
    is_left_out: impl Fn(&Path) -> bool,
    blobs: &mut impl Blobs,
) -> io::Result<Vec<String>> {
    let Changes { before, after, .. } = changes;
    let paths = before.iter().chain(after.iter()).map(|(path, _)| path);
    let changed: BTreeSet<_> =
        paths.filter(|path| before.get(path) != after.get(path) && !is_left_out(path)).collect();
    // Removals come first, from the inside out, to make room for what replaces them.
    let (removed, written): (Vec<_>, Vec<_>) =
        changed.into_iter().partition(|path| after.get(path).is_none());
    let (mut conflicts, mut free_names) = (BTreeMap::new(), BTreeMap::new());
    for path in removed.into_iter().rev().chain(written) {
        let beside = match merge_path(ours, path, changes, blobs)? {
            Merged::Clean => continue,
            Merged::Marked => None,
            Merged::Apart => Some(put_beside(ours, path, changes, &mut free_names, blobs)?),
        };
        conflicts.insert(path, beside);
    }
    let line = |(path, beside): (&Path, Option<PathBuf>)| {
        let (usual, path) = (path.with_added_extension(THEIRS), path.display());
        match beside {
            Some(beside) if beside != usual => {
                format!("{path} (other version: {})", beside.display())
            }
            None if ours.get(&usual).is_some() => {
                format!("{path} (other version: between its markers)")
            }
            _ => path.to_string(),
        }
    };
    Ok(conflicts.into_iter().map(line).collect())
}

fn merge_path(
    ours: &mut Contents,
    path: &Path,
    changes: &Changes<'_>,
    blobs: &mut impl Blobs,
) -> io::Result<Merged> {
    let (base, own, theirs) = (changes.before.get(path), ours.get(path), changes.after.get(path));
    match (own, theirs) {
        _ if own == theirs => return Ok(Merged::Clean),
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
                return Ok(Merged::Apart);
            };
            let mode = if Some(mode) == base_mode { their_mode } else { mode };
            ours.put(path, Node::File { mode, blob }, changes.after);
            return Ok(if is_clean { Merged::Clean } else { Merged::Marked });
        }
        _ => return Ok(Merged::Apart),
    }
    Ok(Merged::Clean)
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

/// Leaves the branch's version where whoever resolves the conflict finds it, and returns that place.
/// `free_names` has those that were chosen so far, so that the files of a folder stay together.
fn put_beside(
    ours: &mut Contents,
    path: &Path,
    changes: &Changes<'_>,
    free_names: &mut BTreeMap<PathBuf, PathBuf>,
    blobs: &mut impl Blobs,
) -> io::Result<PathBuf> {
    // What is below a file of ours goes with the folder that the branch has in its place.
    let blocked =
        path.ancestors().skip(1).find(|above| ours.get(above).is_some_and(|it| !it.is_folder()));
    let top = blocked.unwrap_or(path);
    let versions = [&*ours, changes.before, changes.after];
    let free = free_names.entry(top.to_owned()).or_insert_with(|| free_name(top, versions));
    let beside: PathBuf = free.iter().chain(path.iter().skip(top.iter().count())).collect();
    let node = match changes.after.get(path) {
        Some(node) => node,
        None => Node::File {
            mode: 0o644,
            blob: blobs.write(format!("Branch {} deleted this file.\n", changes.branch).into())?,
        },
    };
    ours.put(&beside, node, &Contents::default());
    Ok(beside)
}

/// `NAME.theirs`, or else `NAME.2.theirs` and so on: the first that is in none of `versions`.
fn free_name(path: &Path, versions: [&Contents; 3]) -> PathBuf {
    let (mut name, mut number) = (path.with_added_extension(THEIRS), 1);
    while versions.iter().any(|files| files.get(&name).is_some()) {
        number += 1;
        name = path.with_added_extension(format!("{number}.{THEIRS}"));
    }
    name
}

//! A git repository inside the data. It is hashed by its refs and staged files, not by git's
//! storage, so `git status` and `git gc` do not change the data.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::store::tree::resolve;
use crate::support::digest::Sha256;
use crate::support::text::is_listed;

const HASHED_AS_FILES: &str = "HEAD MERGE_HEAD config hooks modules reftable shallow worktrees";
const LONGEST_PATH: u64 = 4096;

pub fn is_git_folder(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
}

/// Whether this entry of a git folder is hashed like any other file. [`state`] covers the rest.
pub fn is_hashed_as_file(name: &OsStr) -> bool {
    is_listed(HASHED_AS_FILES, &name.to_string_lossy())
}

/// The repository that `file` points to, if it is a `.git` file.
pub fn named_by(file: &Path) -> Option<PathBuf> {
    let line = file.ends_with(".git").then(|| short_text(file))??;
    Some(line.strip_prefix("gitdir: ")?.into())
}

/// Where the objects and branches of `folder` are, which a worktree shares with others.
pub fn common_folder(folder: &Path) -> PathBuf {
    resolve(&folder.join(short_text(&folder.join("commondir")).unwrap_or_default()))
}

/// A hash of every reference and of what is staged.
pub fn state(folder: &Path) -> String {
    let mut hash = Sha256::default();
    for (name, target) in references(folder) {
        hash.update(format!("{name} {target}\n"));
    }
    let index = folder.join("index");
    // An index in a form that the library does not know is left out.
    if let Some(index) = index.is_file().then(|| git2::Index::open(&index).ok()).flatten() {
        for staged in index.iter() {
            hash.update(format!("{} {:o} ", staged.id, staged.mode));
            hash.update(staged.path);
            hash.update([0]);
        }
    }
    hash.hex()
}

fn references(folder: &Path) -> BTreeMap<String, String> {
    let packed = Some(folder.join("packed-refs")).filter(|file| file.is_file());
    let packed = packed.and_then(|file| fs::read(file).ok()).unwrap_or_default();
    let packed = String::from_utf8_lossy(&packed);
    let packed = (packed.lines().filter(|line| !line.starts_with('#')))
        .filter_map(|line| line.split_once(' '))
        .map(|(target, name)| (name.to_owned(), target.to_owned()));
    let loose = WalkDir::new(folder.join("refs")).into_iter().flatten().filter_map(|file| {
        let name = file.path().strip_prefix(folder).ok()?.to_string_lossy().into_owned();
        Some((name, short_text(file.path())?))
    });
    // `git maintenance` fetches into `refs/prefetch` every hour.
    let counts = |name: &str| !name.ends_with(".lock") && !name.starts_with("refs/prefetch/");
    packed.chain(loose).filter(|(name, _)| counts(name)).collect()
}

fn short_text(file: &Path) -> Option<String> {
    let mut text = String::new();
    let file = file.is_file().then(|| File::open(file).ok())??;
    file.take(LONGEST_PATH).read_to_string(&mut text).ok()?;
    Some(text.trim_end().into())
}

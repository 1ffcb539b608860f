//! Whether the workspace has really changed, as opposed to being written again.

use std::cmp::Reverse;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::Path;

use ignore::WalkBuilder;
use rustix::fs::{Mode, OFlags};

use super::noise::without_noise;

/// Only the newest files are read, and only so far. The others count by name and size.
const FILES_READ: usize = 32;
const BYTES_READ: u64 = 64 << 10;

/// A hash of the workspace's files, without hidden and ignored ones, which hold caches. Blocks.
pub fn state(workspace: &Path) -> u64 {
    let walk =
        WalkBuilder::new(workspace).parents(false).git_global(false).require_git(false).build();
    let mut files: Vec<_> = walk
        .flatten()
        .filter_map(|entry| Some((entry.metadata().ok().filter(|it| it.is_file())?, entry)))
        .collect();
    files.sort_by_key(|(metadata, _)| Reverse(metadata.modified().ok()));
    let hashes = files.iter().enumerate().map(|(rank, (metadata, entry))| {
        let mut hasher = DefaultHasher::new();
        entry.path().hash(&mut hasher);
        let is_read = rank < FILES_READ && metadata.len() <= BYTES_READ;
        match is_read.then(|| text(entry.path())) {
            Some(Ok(text)) => without_noise(&text).hash(&mut hasher),
            _ => metadata.len().hash(&mut hasher),
        }
        hasher.finish()
    });
    hashes.fold(0, u64::wrapping_add)
}

fn text(path: &Path) -> io::Result<String> {
    // The file may have been replaced by a pipe or a link since the walk.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut bytes = Vec::new();
    File::from(rustix::fs::open(path, flags, Mode::empty())?)
        .take(BYTES_READ)
        .read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

//! Version 1 of the data signature, kept so that executions which used it are still found. It left
//! out hidden names and a few others, and used file times for data above 64 MiB.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::store::tree::{resolve, resolve_both_ways};
use crate::store::{ExecutionRequest, Layout};
use crate::support::digest::{Sha256, sha256, sha256_of};

pub const VERSION: u32 = 1;
const CONTENT_LIMIT: u64 = 64 << 20;
const SKIPPED_NAMES: [&str; 5] = ["node_modules", "__pycache__", "dist", "build", "nohup.out"];

pub fn of(request: &ExecutionRequest, logs: &BTreeSet<PathBuf>) -> Option<String> {
    let path = request.data.path();
    let name = Path::new(path.file_name().unwrap_or_default());
    let mut signature = Signature::default();
    if let Some(text) = request.data.text() {
        signature.add(name, &sha256(text));
    } else if path.is_dir() {
        let not_data = (request.execution_paths().into_iter().chain(request.hank_paths()))
            .chain(request.output_directory.iter().flat_map(|it| resolve_both_ways(it)))
            .chain(logs.iter().cloned());
        signature.add_directory(&resolve(path), &not_data.collect());
    } else {
        let found = fs::metadata(path).ok()?;
        signature.add(name, &describe_file(path, &found, found.len() <= CONTENT_LIMIT));
    }
    Some(signature.finish())
}

#[derive(Default)]
struct Signature(Sha256);

impl Signature {
    fn add(&mut self, path: &Path, description: &str) {
        for part in [path.as_os_str().as_bytes(), description.as_bytes()] {
            self.0.update(part);
            self.0.update([0]);
        }
    }

    fn add_directory(&mut self, root: &Path, not_data: &HashSet<PathBuf>) {
        let mut bytes = 0;
        let by_content = entries(root, not_data).all(|entry| {
            let file = fs::metadata(entry.path()).ok().filter(Metadata::is_file);
            bytes += file.map_or(0, |file| file.len());
            bytes <= CONTENT_LIMIT
        });
        // Tells a directory of one file from that file given alone.
        self.add(Path::new(""), "directory");
        for entry in entries(root, not_data) {
            let path = entry.path();
            let description = match fs::metadata(path) {
                Ok(found) if found.is_file() => describe_file(path, &found, by_content),
                _ if entry.path_is_symlink() => {
                    format!("link {}", fs::read_link(path).unwrap_or_default().display())
                }
                // Other directories count through what they hold, so the ones that we create on
                // the way to an execution or to the outputs change nothing.
                Ok(found) if found.is_dir() => {
                    let holds_something = fs::read_dir(path).is_ok_and(|mut d| d.next().is_some());
                    if holds_something || not_data.iter().any(|ours| ours.starts_with(path)) {
                        continue;
                    }
                    "empty".into()
                }
                _ => "special".into(),
            };
            self.add(path.strip_prefix(root).unwrap_or(path), &description);
        }
    }

    fn finish(self) -> String {
        self.0.hex()[..12].into()
    }
}

fn entries(root: &Path, not_data: &HashSet<PathBuf>) -> impl Iterator<Item = DirEntry> {
    let is_data = move |entry: &DirEntry| {
        let name = entry.file_name();
        !name.as_bytes().starts_with(b".")
            && !SKIPPED_NAMES.iter().any(|skipped| name == *skipped)
            && !not_data.contains(entry.path())
            && !is_execution(entry)
    };
    WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_data).flatten()
}

fn is_execution(entry: &DirEntry) -> bool {
    entry.file_type().is_dir() && Layout::new(entry.path()).meta().exists()
}

/// A file that cannot be read counts by size and time.
fn describe_file(path: &Path, found: &Metadata, by_content: bool) -> String {
    match by_content.then(|| File::open(path).and_then(sha256_of)) {
        Some(Ok((hash, _))) => hash,
        _ => format!("{} bytes at {}.{:09}", found.len(), found.mtime(), found.mtime_nsec()),
    }
}

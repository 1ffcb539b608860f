//! The data signature, which says whether an execution's data is still the same.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{Stat, fstat, lstat};
use rustix::stdio::{stderr, stdout};
use walkdir::{DirEntry, DirEntryExt, WalkDir};

use super::Wanted;
use crate::digest::{Sha256, sha256, sha256_of};
use crate::store::Layout;
use crate::store::tree::resolve;

/// Stored beside each signature; one made by other rules cannot be compared with ours.
pub const VERSION: u32 = 1;
/// Up to this many bytes in all, files count by content. Above it they count by size and time.
pub const CONTENT_LIMIT: u64 = 64 << 20;
const SKIPPED_NAMES: [&str; 5] = ["node_modules", "__pycache__", "dist", "build", "nohup.out"];

impl Wanted {
    /// Twelve hex digits that change when the data does. Writes nothing.
    pub fn signature(&self) -> Result<String> {
        let path = self.data.path();
        let name = Path::new(path.file_name().unwrap_or_default());
        let mut signature = Signature::default();
        if let Some(text) = self.data.text() {
            signature.add(name, &sha256(text));
            return Ok(signature.finish());
        }
        let unreadable = || format!("Cannot read the data source {}", path.display());
        match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("Data source not found: {}", path.display())
            }
            Err(error) => return Err(error).with_context(unreadable),
            Ok(found) if found.is_file() => {
                File::open(path).with_context(unreadable)?;
                signature.add(name, &describe_file(path, &found, found.len() <= CONTENT_LIMIT));
            }
            Ok(found) if found.is_dir() => {
                fs::read_dir(path).with_context(unreadable)?;
                signature.add_directory(&resolve(path), &self.not_data());
            }
            Ok(_) => bail!(
                "Data source is neither a file nor a directory: {}. To read a pipe, pass - as the data.",
                path.display()
            ),
        }
        Ok(signature.finish())
    }

    /// Where executions are or will be made.
    pub(super) fn execution_paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![resolve(&self.managed_root)];
        if let Some(directory) = &self.directory {
            let layout = Layout::new(resolve(directory));
            // Its parts too, for an execution that is the data directory itself.
            paths.extend([layout.root().into(), layout.workspace(), layout.archive()]);
            paths.extend([layout.private(), super::lock::path(&layout)]);
        }
        paths
    }

    fn not_data(&self) -> HashSet<PathBuf> {
        let mut paths: HashSet<_> = self.execution_paths().into_iter().collect();
        for path in self.hank_files.iter().chain([&self.hank_path]).chain(&self.output_directory) {
            paths.insert(resolve(path));
            // If it is a symlink, the link is left out as well as its target.
            if let (Some(parent), Some(name)) = (path.parent(), path.file_name()) {
                paths.insert(resolve(parent).join(name));
            }
        }
        paths
    }
}

pub fn is_execution(entry: &DirEntry) -> bool {
    entry.file_type().is_dir() && Layout::new(entry.path()).meta().exists()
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
    // A log of this very run, as in `hankweave > run.log`.
    let own_output = [fstat(stdout()), fstat(stderr())].map(Result::ok);
    let is_own_output = move |entry: &DirEntry| {
        let is_it = |ours: &Stat| {
            ours.st_ino == entry.ino()
                && lstat(entry.path()).is_ok_and(|it| it.st_dev == ours.st_dev)
        };
        own_output.iter().flatten().any(is_it)
    };
    let is_data = move |entry: &DirEntry| {
        let name = entry.file_name();
        !name.as_bytes().starts_with(b".")
            && !SKIPPED_NAMES.iter().any(|skipped| name == *skipped)
            && !not_data.contains(entry.path())
            && !is_own_output(entry)
            && !is_execution(entry)
    };
    WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_data).flatten()
}

/// A file that cannot be read counts by size and time.
fn describe_file(path: &Path, found: &Metadata, by_content: bool) -> String {
    match by_content.then(|| File::open(path).and_then(sha256_of)) {
        Some(Ok((hash, _))) => hash,
        _ => format!("{} bytes at {}.{:09}", found.len(), found.mtime(), found.mtime_nsec()),
    }
}

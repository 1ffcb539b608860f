//! Whole directory trees. Nothing here follows a symlink below the path that it is given.

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};

use crate::support::paths::make_private;
use anyhow::Context;
use walkdir::{DirEntry, WalkDir};

/// True for a dangling symlink too.
pub fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// An absolute `path` with its symlinks resolved as far as it exists, so that two spellings of one
/// place compare equal before and after it is created.
pub fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| {
        let mut parts = path.components();
        match parts.next_back() {
            Some(Component::Normal(name)) => resolve(parts.as_path()).join(name),
            Some(Component::ParentDir) => {
                let mut parent = resolve(parts.as_path());
                parent.pop();
                parent
            }
            _ => path.to_owned(),
        }
    })
}

/// [`resolve`] of `path`, and of all but its last name. They differ if that name is a symlink.
pub fn resolve_both_ways(path: &Path) -> [PathBuf; 2] {
    let unfollowed = path.parent().zip(path.file_name()).map(|(at, name)| resolve(at).join(name));
    [resolve(path), unfollowed.unwrap_or_else(|| resolve(path))]
}

/// Copies files, directories and symlinks, but not devices, pipes or sockets.
pub fn copy_tree(from: &Path, to: &Path, skip: impl Fn(&DirEntry) -> bool) -> anyhow::Result<()> {
    fs::create_dir_all(to)?;
    for entry in WalkDir::new(from).min_depth(1).into_iter().filter_entry(|entry| !skip(entry)) {
        let entry = entry?;
        let (source, kind) = (entry.path(), entry.file_type());
        let target = to.join(source.strip_prefix(from)?);
        let copied = if kind.is_dir() {
            fs::create_dir(target)
        } else if kind.is_symlink() {
            fs::read_link(source).and_then(|link| symlink(link, target))
        } else if kind.is_file() {
            fs::copy(source, target).map(drop)
        } else {
            Ok(())
        };
        copied.with_context(|| format!("Cannot copy {}", source.display()))?;
    }
    Ok(())
}

/// Removes whatever is at `path`, if anything is, including directories that were made read-only.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            open_folders(path)?;
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
    }
}

/// Makes each folder accessible before listing it, since it may have no permissions at all.
fn open_folders(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        make_private(&folder)?;
        let inside = fs::read_dir(folder)?.flatten();
        let inside = inside.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(inside.map(|entry| entry.path()));
    }
    Ok(())
}

/// The bytes in the files at and under `path`.
pub fn size(path: &Path) -> u64 {
    let files = entries(path).filter(|entry| entry.file_type().is_file());
    files.filter_map(|file| file.metadata().ok()).map(|found| found.len()).sum()
}

fn entries(path: &Path) -> impl Iterator<Item = DirEntry> {
    WalkDir::new(path).follow_root_links(false).same_file_system(true).into_iter().flatten()
}

/// A mount point at or under `path`, whose folder is named without symlinks. What lies there is not
/// part of the tree, and [`remove_tree`] would delete it.
pub fn mount_in(path: &Path) -> Option<PathBuf> {
    match fs::read("/proc/self/mountinfo") {
        // Only this table shows a bind mount from the same file system.
        Ok(table) => (table.split(|byte| *byte == b'\n'))
            .filter_map(|line| line.split(|byte| *byte == b' ').nth(4))
            .map(mount_point)
            .find(|point| point.starts_with(path)),
        Err(_) => {
            let device = path.parent()?.metadata().ok()?.dev();
            let is_elsewhere = |it: &DirEntry| it.metadata().is_ok_and(|it| it.dev() != device);
            entries(path).find(is_elsewhere).map(DirEntry::into_path)
        }
    }
}

/// The table writes white space and backslashes in octal, as in `\040`.
fn mount_point(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

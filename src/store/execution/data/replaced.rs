//! Keeps what commands wrote into data that is meant to be read-only.

use std::path::Path;
use std::{fs, io};

use crate::store::{Layout, tree};
use crate::support::{durable, paths};

/// Whether this is a cache that programs write while only reading, and can do without.
pub fn is_regenerable(name: &Path) -> bool {
    name.ends_with(".git/index") || name.iter().any(|part| part == "__pycache__")
}

/// Moves what a command left in the data to `replaced/data/<name>`, where it takes the place of
/// an earlier version. Returns false if that was nothing, or only a link.
pub fn set_aside(layout: &Layout, path: &Path, name: &Path) -> io::Result<bool> {
    if path.is_symlink() || !path.exists() {
        return tree::remove_tree(path).map(|()| false);
    }
    let name = if name.as_os_str().is_empty() { Layout::DATA_LINK.as_ref() } else { name };
    let mut place = layout.replaced();
    for part in Path::new("data").iter().chain(name) {
        if place.is_symlink() || place.is_file() {
            fs::remove_file(&place)?;
        }
        durable::create_folders(&place)?;
        place.push(part);
    }
    tree::remove_tree(&place)?;
    if path.is_dir() {
        // A folder can move only if it can be written to.
        paths::make_private(path)?;
    }
    // Caches come by the hundred, and are not worth a sync each.
    let moved =
        if is_regenerable(name) { fs::rename(path, place) } else { durable::rename(path, &place) };
    moved.map(|()| true)
}

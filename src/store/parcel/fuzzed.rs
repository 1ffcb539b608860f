//! A fuzz target for unpacking parcels.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::Reader;
use crate::store::remove_tree;
use crate::support::fuzz::{file_of, fuzz_target};

/// Removing a deeper tree could take more descriptors than a process has.
const DEEPEST: usize = 50;

fn contents(folder: &Path) -> Vec<(PathBuf, u32, Option<Vec<u8>>)> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap);
    let described = |it: walkdir::DirEntry| {
        (it.path().to_owned(), it.metadata().unwrap().mode(), fs::read(it.path()).ok())
    };
    entries.map(described).collect()
}

// As it is before it is compressed. The seeds aim at `../input`.
fuzz_target!(fuzz_parcels, rounds = 200, |bytes: &[u8]| {
    let compressed = zstd::bulk::compress(bytes, 1).unwrap();
    let Ok(reader) = Reader::new(&compressed[..], 1 << 16) else { return };
    let (folder, _) = file_of(b"not the parcel's");
    let (before, top) = (contents(folder.path()), folder.path().join("top"));
    fs::create_dir(&top).unwrap();
    let depth = reader.header.scope.iter().count();
    _ = reader.unpack(&top, |name| depth + name.iter().count() <= DEEPEST);
    assert!(top.symlink_metadata().unwrap().is_dir());
    remove_tree(&top).unwrap();
    assert_eq!(contents(folder.path()), before);
});

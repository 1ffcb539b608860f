//! Fuzz targets for opening bundles. Each changes the tar before it is compressed.

use std::collections::BTreeMap;
use std::fs;

use super::archive::{END, Header, padding};
use super::lock::{Lock, LockedFile, Mode};
use super::{DEFAULT_MIN_RUNTIME, LOCK_FILE, open};
use crate::support::cache::Cache;
use crate::support::digest::sha256;
use crate::support::fuzz::{damage, file_of, fuzz_target};

pub type Files<'a> = &'a [(&'a str, &'a str)];

pub const HANK: (&str, &str) = ("hank.json", "{}");

pub fn lock_of(files: Files) -> String {
    let locked_file = |text: &str| LockedFile { mode: Mode::Plain, sha256: sha256(text) };
    let locked_files =
        files.iter().map(|(name, text)| (name.to_string(), locked_file(text))).collect();
    Lock::new(None, locked_files, BTreeMap::new(), DEFAULT_MIN_RUNTIME).text()
}

pub fn tar_of(lock: &str, files: Files) -> Vec<u8> {
    let mut tar = Vec::new();
    for (index, (path, text)) in [(LOCK_FILE, lock)].iter().chain(files).enumerate() {
        let size = text.len() as u64;
        tar.extend(Header { path: path.to_string(), mode: Mode::Plain, size }.encode(index));
        tar.extend([text.as_bytes(), padding(size)].concat());
    }
    [&tar[..], &END].concat()
}

/// The bundle yields `files` in its own folder, or is refused by name with nothing written.
fn check(tar: &[u8], files: Files) {
    let (home, path) = file_of(&zstd::bulk::compress(tar, 1).unwrap());
    let env = [("HANKWEAVE_CACHE_DIR", ".")].into_iter().collect();
    let cache = Cache::open(Cache::BUNDLES, home.path(), &env).unwrap();
    match open(&path, &cache) {
        Ok(opened) => {
            assert_eq!(opened.files, files.len());
            for (name, text) in files {
                let file = opened.directory.join(name).canonicalize().unwrap();
                assert!(file.starts_with(opened.directory.canonicalize().unwrap()));
                assert_eq!(fs::read_to_string(file).unwrap(), *text);
            }
        }
        Err(error) => {
            assert_eq!(error.to_string(), path.display().to_string());
            assert_eq!(cache.path("").read_dir().unwrap().count(), 0);
        }
    }
}

fuzz_target!(fuzz_bundle_locks, rounds = 60, |lock: &str| {
    check(&tar_of(lock, &[HANK]), &[HANK]);
});

// The name of a member on each line.
fuzz_target!(fuzz_bundle_names, rounds = 60, |text: &str| {
    let names = text.lines().filter(|name| name.len() < 400).take(8);
    let files = Vec::from_iter(names.map(|name| (name, "text")).chain([HANK]));
    check(&tar_of(&lock_of(&files), &files), &files);
});

fuzz_target!(fuzz_damaged_bundles, rounds = 60, |script: &[u8]| {
    let long = "é".repeat(60);
    let files = [HANK, (&*long, "text")];
    let (_folder, tar) = file_of(&tar_of(&lock_of(&files), &files));
    damage(script, [tar.as_path()]);
    check(&fs::read(tar).unwrap_or_default(), &files);
});

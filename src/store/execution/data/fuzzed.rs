//! A fuzz target for the data's manifest.

use std::fs;

use tempfile::TempDir;

use super::manifest::Manifest;
use crate::store::Layout;
use crate::support::fuzz::fuzz_target;
use crate::support::paths::folder_of;

// As it is before it is compressed.
fuzz_target!(fuzz_data_manifests, rounds = 100, |bytes: &[u8]| {
    let folder = TempDir::new().unwrap();
    let layout = Layout::new(folder.path());
    fs::create_dir_all(folder_of(&layout.data_manifest())).unwrap();
    fs::write(layout.data_manifest(), zstd::bulk::compress(bytes, 1).unwrap()).unwrap();
    if let Some(manifest) = Manifest::read(&layout) {
        manifest.write(&layout).unwrap();
        assert!(Manifest::read(&layout) == Some(manifest));
    }
});

//! How much a workspace holds, roughly: enough to notice that it was deleted or emptied.

use std::fs;

use walkdir::WalkDir;

use crate::protocol::Occupancy;
use crate::store::Layout;

/// It stops at the first file, and so is cheap enough to follow every tool call.
pub fn occupancy_of(layout: &Layout) -> Occupancy {
    let mut occupancy = Occupancy::Nothing;
    for entry in fs::read_dir(layout.workspace()).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is_hidden = name.as_encoded_bytes().starts_with(b".");
        if name == Layout::DATA_LINK || is_hidden && occupancy == Occupancy::HiddenFiles {
            continue;
        }
        let mut inside = WalkDir::new(entry.path()).follow_root_links(false).into_iter();
        if inside.any(|found| !found.is_ok_and(|found| found.file_type().is_dir())) {
            if !is_hidden {
                return Occupancy::Files;
            }
            occupancy = Occupancy::HiddenFiles;
        }
    }
    occupancy
}

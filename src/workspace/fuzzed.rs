//! Fuzz targets for lists of items, and for the files of a workspace that is moved.

use std::fs::File;
use std::io::Write;

use super::items::from_csv;
use super::relocation::{Relocation, loaded_parts};
use crate::support::fuzz::{file_of, fuzz_target, pieces};

fuzz_target!(fuzz_csv_files, |text: &str| {
    let items = from_csv(text).unwrap_or_default();
    let rows: Vec<_> = items.iter().map(|item| item.as_object().unwrap()).collect();
    for row in &rows {
        assert!(row.keys().eq(rows[0].keys()) && !row.contains_key(""));
        assert!(row.values().any(|cell| cell != ""));
    }
});

fuzz_target!(fuzz_moved_files, |bytes: &[u8]| {
    let relocation = Relocation::new("/a/root".as_ref(), "/b".into());
    let mut search = relocation.search();
    pieces(bytes).for_each(|piece| search.write_all(piece).unwrap());
    let has_path = memchr::memmem::find(bytes, b"/a/root").is_some();
    assert_eq!(search.is_found_in_text(), has_path && !bytes.contains(&0));
    assert!(relocation.in_bytes(bytes) == bytes || has_path);

    let (_folder, path) = file_of(bytes);
    assert!(loaded_parts(&File::open(path).unwrap()).is_none() || bytes.starts_with(b"\x7fELF"));
});

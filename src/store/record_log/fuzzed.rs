//! Fuzz targets for reading and repairing a damaged log.

use std::fs;
use std::path::Path;

use super::{LogContents, framing, mirror_of};
use crate::support::fuzz::{damage, file_of, fuzz_target};

const RECORDS: usize = 7;
const SYNCED: usize = 4;

fn read(path: &Path) -> Option<(LogContents, Vec<Vec<u8>>)> {
    let contents = LogContents::of(path).ok()?;
    let records = contents.records().map(Result::unwrap).collect();
    Some((contents, records))
}

fuzz_target!(fuzz_damaged_logs, rounds = 100, |script: &[u8]| {
    let record = |number| format!(r#"{{"größe":{number},"n":"{number}"}}"#).into_bytes();
    let written: Vec<_> = (0..RECORDS).map(record).collect();
    let lines: Vec<_> = written.iter().zip(0..).flat_map(|(it, n)| framing::line(it, n)).collect();
    let (_folder, path) = file_of(&lines);
    let mirror = mirror_of(&path);
    fs::write(&mirror, [framing::count_line(SYNCED as u64), lines].concat()).unwrap();

    let is_one_intact = damage(script, [path.as_path(), &mirror]).contains(&true);
    // With no checksum left it passes for format 1, which its reader tells from the header.
    let Some((contents, records)) = read(&path).filter(|(it, _)| it.has_checksums()) else {
        return assert!(!is_one_intact);
    };
    assert!(written.starts_with(&records));
    assert!(records.len() == RECORDS || !is_one_intact);
    assert!(records.len() >= SYNCED || !contents.has_synced_count());

    contents.repair(None).unwrap();
    let (mended, again) = read(&path).unwrap();
    assert_eq!(again, records);
    assert!(mended.has_synced_count() && mended.repair(None).unwrap().1.is_empty());
});

fuzz_target!(fuzz_logs_without_checksums, |bytes: &[u8]| {
    let (_folder, path) = file_of(bytes);
    if let Some((_, records)) = read(&path).filter(|(it, _)| !it.has_checksums()) {
        assert!(!records.is_empty() && bytes.starts_with(&records.join(&b'\n')));
    }
});

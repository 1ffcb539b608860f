//! Fuzz targets for what the tools do with text.

use serde_json::json;

use super::directory::Report;
use super::edit::replace;
use super::format::is_binary;
use super::nearest::nearest_match;
use super::rewrite::with_format_of;
use crate::support::fuzz::{fuzz_target, halves, pieces};

fuzz_target!(fuzz_directory_reports, |bytes: &[u8]| {
    let (mut report, (before, after)) = (Report::new(), bytes.split_at(bytes.len() / 2));
    let printed = [before, format!("\0{}/some where\0", report.word).as_bytes(), after].concat();
    let mut own: Vec<_> = pieces(&printed).flat_map(|piece| report.filter(piece)).collect();
    own.extend(report.rest());
    assert_eq!(own, bytes);
});

// The old string, `|`, the new one, an empty line, and the file.
fuzz_target!(fuzz_edits, |text: &str| {
    let (strings, file) = halves(text);
    let Some((old, new)) = strings.split_once('|').filter(|it| !it.0.is_empty()) else { return };
    let call = json!({"file_path": "a", "old_string": old, "new_string": new, "replace_all": true});
    let edited = replace(file.as_bytes(), &serde_json::from_value(call).unwrap()).unwrap();
    let edited = edited.map_or(file.into(), |(bytes, _)| String::from_utf8(bytes).unwrap());
    let shown = file.replace("\r\n", "\n");
    if strings.contains('\r') {
        assert_eq!(edited, file.replace(old, new));
    } else if !shown.contains('\r') {
        assert_eq!(edited.replace("\r\n", "\n"), shown.replace(old, new));
    }
    assert!(nearest_match(&shown, old).is_none_or(|found| found.starts_with("line")));
});

// The file, an empty line, and what replaces it.
fuzz_target!(fuzz_rewrites, |text: &str| {
    let (old, new) = halves(text);
    let bare = |text: &str| text.replace(['\r', '\u{feff}'], "");
    assert_eq!(bare(&with_format_of(old.as_bytes(), new).unwrap()), bare(new));
    if !is_binary(text.as_bytes()) {
        assert_eq!(with_format_of(text.as_bytes(), &text.replace("\r\n", "\n")).unwrap(), text);
    }
});

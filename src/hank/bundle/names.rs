//! The names that a member may have: those that mean the same file on every system.

use std::collections::BTreeMap;

use icu_normalizer::ComposingNormalizerBorrowed;

pub const LONGEST_PATH: usize = 4096;

/// Whether `path` is relative, normalised and outside `.git`.
pub fn is_safe(path: &str) -> bool {
    path.split('/')
        .all(|part| !matches!(part, "" | "." | "..") && !part.eq_ignore_ascii_case(".git"))
}

/// Each path that some system cannot hold, alone or beside the others, with the reason.
pub fn unportable<'a>(paths: impl IntoIterator<Item = &'a str>) -> Vec<(&'a str, String)> {
    let normaliser = ComposingNormalizerBorrowed::new_nfc();
    let mut faults = Vec::new();
    let mut folded = BTreeMap::new();
    for path in paths {
        faults.extend(fault(path).map(|why| (path, why.to_owned())));
        if let Some(other) = folded.insert(normaliser.normalize(path).to_lowercase(), path) {
            faults.push((path, format!("collides with \"{other}\" where case or accents fold")));
        }
    }
    for (key, path) in &folded {
        if let Some(file) = key.match_indices('/').find_map(|(end, _)| folded.get(&key[..end])) {
            faults.push((path, format!("needs a directory where \"{file}\" is a file")));
        }
    }
    faults
}

fn fault(path: &str) -> Option<&'static str> {
    if path.len() > LONGEST_PATH {
        Some("is longer than 4096 bytes")
    } else if path.contains(|c: char| c.is_ascii_control() || r#"\:*?"<>|"#.contains(c)) {
        Some(r#"holds a control character or one of \ : * ? " < > |"#)
    } else if path.split('/').any(|part| part.ends_with(['.', ' '])) {
        Some("has a part that ends in a dot or a space")
    } else if path.split('/').any(is_device) {
        Some("has a part that Windows takes for a device")
    } else {
        None
    }
}

fn is_device(part: &str) -> bool {
    let stem = part.split('.').next().unwrap_or_default().to_ascii_lowercase();
    matches!(
        stem.as_bytes(),
        b"con"
            | b"prn"
            | b"aux"
            | b"nul"
            | [b'c', b'o', b'm', b'1'..=b'9']
            | [b'l', b'p', b't', b'1'..=b'9']
    )
}

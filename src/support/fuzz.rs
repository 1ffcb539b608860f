//! Fuzz targets, each of which serves both `cargo test` and `fuzz/run.sh`.
//!
//! A target lies in a `fuzzed.rs` beside its parser, and is listed in `fuzz/group.rs`. Its seeds are
//! the files under `fuzz/seeds` that have its name as their first line; the rest is its input.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Once;

use tempfile::TempDir;

use super::secrets::{self, Secret};

/// Defines a test that tries the seeds and then `rounds` mutations of them. Under `cargo fuzz` it
/// defines a symbol instead, so that no module need be public. The body gets no dev-dependency and
/// nothing that is `cfg(test)`.
macro_rules! fuzz_target {
    ($name:ident, $(rounds = $rounds:literal,)? |$text:ident: &str| $body:block) => {
        $crate::support::fuzz::fuzz_target!($name, $(rounds = $rounds,)? |bytes: &[u8]| {
            let $text: &str = &String::from_utf8_lossy(bytes);
            $body
        });
    };
    ($name:ident, $(rounds = $rounds:literal,)? |$bytes:ident: &[u8]| $body:block) => {
        #[cfg(not(test))]
        #[unsafe(no_mangle)]
        fn $name($bytes: &[u8]) $body

        #[cfg(test)]
        #[test]
        fn $name() {
            fn target($bytes: &[u8]) $body
            $crate::support::fuzz::try_seeds(stringify!($name), [$($rounds,)? 300][0], target);
        }
    };
}
pub(crate) use fuzz_target;

#[cfg(test)]
pub fn try_seeds(name: &str, rounds: usize, target: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz");
    let table = fs::read_to_string(folder.join("group.rs")).unwrap();
    assert!(table.split([' ', '[', ']', ',']).any(|it| it == name), "fuzz/group.rs lacks {name}");
    let (first_line, mut seeds) = (format!("{name}\n"), Vec::new());
    let files = walkdir::WalkDir::new(folder.join("seeds")).min_depth(2).sort_by_file_name();
    for file in files.into_iter().map(Result::unwrap) {
        if let Some(seed) = fs::read(file.path()).unwrap().strip_prefix(first_line.as_bytes()) {
            println!("{}", file.path().display());
            target(seed);
            seeds.push(seed.to_vec());
        }
    }
    assert!(!seeds.is_empty(), "no file under fuzz/seeds starts with the line {name}");
    crate::fuzz::fuzz(&seeds, rounds, |_, input| target(input));
}

/// What comes before the first empty line, and what follows it.
pub fn halves(text: &str) -> (&str, &str) {
    text.split_once("\n\n").unwrap_or((text, ""))
}

/// As a pipe might cut them.
pub fn pieces(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.chunks(1 + bytes.len() % 23)
}

/// A file in a folder of its own.
pub fn file_of(bytes: &[u8]) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("input");
    fs::write(&path, bytes).unwrap();
    (folder, path)
}

/// Has the process mask a key that some seeds hold.
pub fn remember_secret() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| secrets::remember(Secret::key("FUZZED", "fuzzed-key-0123456789")));
}

/// Damages the files as `script` says, and returns which of them it left alone. Each change takes
/// six bytes: the file, the kind of change, the place in two, the length, and a value.
pub fn damage<const N: usize>(script: &[u8], paths: [&Path; N]) -> [bool; N] {
    // Too few to forge a checksum.
    const MOST_CHANGES: usize = 6;
    let mut is_intact = [true; N];
    for &[file, kind, high, low, length, value] in
        script.as_chunks::<6>().0.iter().take(MOST_CHANGES)
    {
        let file = usize::from(file) % N;
        let Ok(mut bytes) = fs::read(paths[file]) else { continue };
        is_intact[file] = false;
        let start = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
        let span = start..bytes.len().min(start + usize::from(length));
        match kind % 7 {
            0 => bytes[span].fill(value),
            1 => bytes[span].iter_mut().for_each(|byte| *byte ^= value),
            2 => bytes.truncate(start),
            3 => drop(bytes.drain(span)),
            4 => bytes = [&bytes[..span.end], &bytes[start..]].concat(),
            5 => bytes.extend_from_within(span),
            _ => {
                fs::remove_file(paths[file]).unwrap();
                continue;
            }
        }
        fs::write(paths[file], bytes).unwrap();
    }
    is_intact
}

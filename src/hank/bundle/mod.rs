//! Bundles: a hank and all that it refers to, in one file that is checked before it is used.

mod archive;
mod canonical;
mod contents;
mod findings;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod inputs;
mod lint;
mod lock;
mod names;
mod open;
mod pack;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use findings::{Findings, Severity};
pub use lock::DEFAULT_MIN_RUNTIME;
pub use open::{Extraction, open};
pub use pack::{Packed, Source};

const HANK_FILE: &str = "hank.json";
const LOCK_FILE: &str = "hank.lock";

/// Whether `path` has the name of a bundle.
pub fn is_bundle(path: &Path) -> bool {
    [".hank", ".tar.zst"].iter().any(|end| path.to_string_lossy().ends_with(end))
}

//! From values as people write them to those that the runtime uses.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use crate::support::process::Environment;

/// Capped at a century, so that adding it to a clock cannot overflow.
pub fn seconds(written: f64) -> Duration {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    Duration::try_from_secs_f64(written).map_or(CENTURY, |duration| duration.min(CENTURY))
}

/// Reads a boolean variable: true unless it is 0, false, no or off. `None` if it is not set.
pub fn switch(env: &Environment, name: &str) -> Option<bool> {
    Some(!matches!(&*env.get(name)?.trim().to_lowercase(), "0" | "false" | "no" | "off"))
}

/// A directory that a setting names. No shell has expanded a `~` that stands in a file.
pub fn directory(base: &Path, env: &Environment, written: &Path) -> PathBuf {
    match (written.strip_prefix("~"), env.get("HOME")) {
        (Ok(rest), Some(home)) => absolute(&base.join(home), rest),
        _ => absolute(base, written),
    }
}

/// `path` from the absolute `base`, with `.` and `..` resolved as text and links left alone.
pub fn absolute(base: &Path, path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in base.join(path).components() {
        match component {
            Component::ParentDir => _ = normalized.pop(),
            other => normalized.push(other),
        }
    }
    normalized
}

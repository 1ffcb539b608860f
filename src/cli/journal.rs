//! `--diet-journal` and `--restore-journal`.

use std::path::Path;

use anyhow::Result;

use super::print;
use crate::store::{self, Dieted, Execution, Restored};
use crate::support::text::shell_word;

/// `threshold` is the setting `journalDietThresholdBytes`.
pub fn diet(directory: &Path, threshold: usize) -> Result<()> {
    let execution = Execution::existing(directory)?;
    print::out(match store::diet(execution.layout(), threshold, None)? {
        Dieted::Now { bytes_before, bytes_after, bodies } => format!(
            "✓ Journal dieted: {bytes_before} → {bytes_after} bytes ({bodies} unique bodies in CAS). Restore with: hankweave --restore-journal {}",
            shell_word(directory)
        ),
        Dieted::Already { events } => format!("✓ Journal already dieted ({events} events)"),
    });
    Ok(())
}

pub fn restore(directory: &Path) -> Result<()> {
    let execution = Execution::existing(directory)?;
    print::out(match store::restore(execution.layout())? {
        Restored::Now { bytes, sha256 } => {
            format!("✓ Journal restored: {bytes} bytes, verified byte-for-byte (sha256 {sha256})")
        }
        Restored::Already { sha256 } => {
            format!("✓ Journal already restored and verified (sha256 {sha256})")
        }
        Restored::NeverDieted => "✓ Journal already plain; there is nothing to restore".into(),
    });
    Ok(())
}

//! Tells a full disk from a failure of the hank's own work.

use std::io::Write;

use anyhow::Context;

use crate::store::Layout;

/// Enough for a usual reply and its records.
static PROBE: [u8; 64 << 10] = [0; _];

/// Tests with a real write, because the count of free blocks ignores quotas and reserves.
pub fn require_free_space(layout: &Layout) -> anyhow::Result<()> {
    tempfile::tempfile_in(layout.private())
        .and_then(|mut file| file.write_all(&PROBE))
        .with_context(|| format!("Cannot write in {}", layout.root().display()))
}

//! Tells a full disk from a failure of the hank's own work.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::Context;
use rustix::fs::{Access, access, statvfs};

use crate::store::Layout;

/// Enough for a usual reply and its records.
const PROBE_BYTES: usize = 64 << 10;

/// Tests with a real write, because the count of free blocks ignores quotas and reserves.
#[derive(Default)]
pub struct DiskProbe(Option<File>);

impl DiskProbe {
    /// Keeps its file for the next time, since making one costs more than writing it. It makes a new
    /// one if there is a sign that this would fail.
    pub fn require_free_space(&mut self, layout: &Layout) -> anyhow::Result<()> {
        self.write(layout).with_context(|| format!("Cannot write in {}", layout.root().display()))
    }

    fn write(&mut self, layout: &Layout) -> io::Result<()> {
        let folder = layout.private();
        let takes_files = access(&folder, Access::WRITE_OK).is_ok()
            && statvfs(&folder).is_ok_and(|disk| disk.f_favail > 0 || disk.f_files == 0);
        let kept = self.0.take().filter(|_| takes_files);
        let file = self.0.insert(kept.map_or_else(|| tempfile::tempfile_in(&folder), Ok)?);
        file.write_all_at(&vec![0; PROBE_BYTES], 0).and(file.set_len(0))
    }
}

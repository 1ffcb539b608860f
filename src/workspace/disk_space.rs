//! Notices a disk that was full while a command ran. The command may clean up after itself, and its
//! failure would then pass for the hank's own.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use memchr::memmem;

pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// A file system refuses writes a little before its last block.
const MIN_FREE_BYTES: u64 = 256 << 10;
const FULL_DISK_MESSAGES: [&str; 2] = ["No space left on device", "Disk quota exceeded"];

/// The evidence of a full disk from one job's failed steps.
#[derive(Debug, Clone, Default)]
pub struct FullDisk(Arc<Evidence>);

#[derive(Debug, Default)]
struct Evidence {
    seen: AtomicBool,
    reported: AtomicBool,
}

impl FullDisk {
    pub(super) fn note(&self, seen: bool, reported: bool) {
        self.0.seen.fetch_or(seen, Relaxed);
        self.0.reported.fetch_or(reported, Relaxed);
    }

    pub fn was_seen(&self) -> bool {
        self.0.seen.load(Relaxed)
    }

    /// Whether a command or a copy gave the system's message for a full disk.
    pub fn was_reported(&self) -> bool {
        self.0.reported.load(Relaxed)
    }
}

/// Some mounts report no size at all.
pub(super) fn is_full(folder: &Path) -> bool {
    rustix::fs::statvfs(folder).is_ok_and(|disk| {
        let is_out_of_files = disk.f_files > 0 && disk.f_ffree == 0;
        // Only root can use the reserved blocks.
        let free = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
        is_out_of_files || disk.f_blocks > 0 && free.saturating_mul(disk.f_frsize) < MIN_FREE_BYTES
    })
}

pub(super) fn mentions_full_disk(output: &[u8]) -> bool {
    FULL_DISK_MESSAGES.iter().any(|words| memmem::find(output, words.as_bytes()).is_some())
}

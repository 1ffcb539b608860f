//! What `stat` says of a file, kept so that an unchanged file need not be read again.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::protocol::Time;

/// The kinds of file that git can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    File,
    Executable,
    Symlink,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub kind: Kind,
    pub size: u64,
    inode: u64,
    /// Nanoseconds since the epoch.
    modified: i64,
    /// Unlike `modified`, no program can set this back.
    changed: i64,
}

const SECOND: i64 = 1_000_000_000;

impl Stamp {
    /// `None` for a folder, FIFO, socket or device.
    pub fn of(metadata: &Metadata) -> Option<Self> {
        let kind = match metadata.file_type() {
            kind if kind.is_symlink() => Kind::Symlink,
            kind if !kind.is_file() => return None,
            _ if metadata.mode() & 0o100 != 0 => Kind::Executable,
            _ => Kind::File,
        };
        Some(Self {
            kind,
            size: metadata.len(),
            inode: metadata.ino(),
            modified: nanos(metadata.mtime(), metadata.mtime_nsec()),
            changed: nanos(metadata.ctime(), metadata.ctime_nsec()),
        })
    }

    /// Whether every write after `read_at` is bound to give another stamp. File clocks tick
    /// coarsely, so a file read in the tick of its last write can change again unnoticed.
    pub fn is_reliable_at(&self, read_at: SystemTime) -> bool {
        is_well_before(self.changed, read_at)
    }

    /// The same for a file of any kind.
    pub fn is_unchanged_since(metadata: &Metadata, time: SystemTime) -> bool {
        is_well_before(nanos(metadata.ctime(), metadata.ctime_nsec()), time)
    }

    /// A storable form that is equal only for equal stamps.
    pub fn key(&self) -> String {
        format!("{:x} {:x} {:x} {:x}", self.size, self.inode, self.modified, self.changed)
    }

    pub fn modified(&self) -> Time {
        moment(self.modified).into()
    }
}

fn is_well_before(changed: i64, time: SystemTime) -> bool {
    let tick = match changed % SECOND {
        0 => Duration::from_secs(3),
        _ => Duration::from_millis(30),
    };
    moment(changed) + tick < time
}

fn nanos(seconds: i64, part: i64) -> i64 {
    seconds.saturating_mul(SECOND).saturating_add(part)
}

fn moment(nanos: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(nanos.max(0).unsigned_abs())
}

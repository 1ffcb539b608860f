//! An append-only file of JSON objects, one a line, that survives damage to any one place.
//!
//! Each record ends with its number and a checksum, so an altered, lost or doubled line is
//! detected. Each is also appended to a mirror, from which such a line is repaired. Only the log
//! itself is synced. The mirror's first line counts the synced records: losing one of those is
//! damage, while losing a later one is what a power cut may do.

mod contents;
mod framing;
#[cfg(any(test, fuzzing))]
mod fuzzed;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub use contents::{LogContents, ReadError};
use tempfile::NamedTempFile;

use super::damage::sidecar_path;
use crate::support::durable::{begin_sync, sync_folder};
use crate::support::fault_point::fault_point;
use crate::support::paths::folder_of;

pub struct RecordLog {
    path: PathBuf,
    file: File,
    mirror: File,
    mirror_length: u64,
    records: u64,
    /// The number of synced records, as in the mirror's first line.
    synced: u64,
    is_mid_write: bool,
}

fn mirror_of(path: &Path) -> PathBuf {
    sidecar_path(path, "mirror")
}

impl RecordLog {
    /// Whether anything is left of a log at `path`.
    pub fn exists(path: &Path) -> bool {
        path.exists() || mirror_of(path).exists()
    }

    /// Both files are whole, and hold `records`.
    fn open(path: &Path, records: u64, synced: u64) -> io::Result<Self> {
        let file = File::options().append(true).open(path)?;
        let mirror = File::options().write(true).open(mirror_of(path))?;
        let mirror_length = mirror.metadata()?.len();
        Ok(Self {
            path: path.to_owned(),
            file,
            mirror,
            mirror_length,
            records,
            synced,
            is_mid_write: false,
        })
    }

    /// The record survives the death of this process; [`RecordLog::sync`] makes it survive a power
    /// cut. `midway` is for a fault point: it gets the log's path before the mirror is written.
    pub fn append(&mut self, object: &[u8], midway: impl FnOnce(&Path)) -> io::Result<()> {
        // Another record would fuse with the part of one that a failed write left.
        if std::mem::replace(&mut self.is_mid_write, true) {
            return Err(io::Error::other("an earlier write failed"));
        }
        let line = framing::line(object, self.records);
        self.file.write_all(&line)?;
        midway(&self.path);
        self.mirror.write_all_at(&line, self.mirror_length)?;
        self.mirror_length += line.len() as u64;
        self.records += 1;
        self.is_mid_write = false;
        Ok(())
    }

    pub fn is_synced(&self) -> bool {
        self.synced == self.records
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()?;
        self.mirror.write_all_at(&framing::count_line(self.records), 0)?;
        self.synced = self.records;
        Ok(())
    }
}

/// A new log, which replaces the old one all at once or not at all.
pub struct Draft {
    path: PathBuf,
    file: BufWriter<NamedTempFile>,
    mirror: BufWriter<NamedTempFile>,
    records: u64,
}

impl Draft {
    pub fn new(path: &Path) -> io::Result<Self> {
        let begin = || NamedTempFile::new_in(folder_of(path)).map(BufWriter::new);
        let (file, mut mirror) = (begin()?, begin()?);
        mirror.write_all(&framing::count_line(0))?;
        Ok(Self { path: path.to_owned(), file, mirror, records: 0 })
    }

    pub fn push(&mut self, object: &[u8]) -> io::Result<()> {
        let line = framing::line(object, self.records);
        self.records += 1;
        self.file.write_all(&line)?;
        self.mirror.write_all(&line)
    }

    pub fn publish(self) -> io::Result<RecordLog> {
        let (file, mirror) = (self.file.into_inner()?, self.mirror.into_inner()?);
        // The mirror's count is what tells a log that has lost records from a short one.
        mirror.as_file().write_all_at(&framing::count_line(self.records), 0)?;
        [&file, &mirror].into_iter().for_each(|draft| begin_sync(draft.as_file()));
        for (draft, path) in [(file, self.path.clone()), (mirror, mirror_of(&self.path))] {
            draft.as_file().sync_data()?;
            fault_point("replace.rename");
            draft.persist(path)?;
        }
        sync_folder(folder_of(&self.path))?;
        RecordLog::open(&self.path, self.records, self.records)
    }
}

//! The compressed form of a long journal, kept aside while a run appends to the plain one.
//!
//! It spares the start a sync of all that it has restored, and the end compressing that again.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};

use anyhow::Result;

use super::files::{Draft, JournalFiles};
use super::unpack::unpack;
use crate::store::damage::open_if_present;
use crate::store::{Repair, RepairedFile, keep_copy};
use crate::support::digest::{Sha256, copy_hashing, sha256_of};
use crate::support::durable::{sync_each, sync_folder};

/// A shorter journal is compressed anew in a few milliseconds. It then stays one zstd frame, which
/// is all that some readers take.
pub const LEAST_BYTES: u64 = 4 << 20;

/// What this process has verified of the file that it set aside.
#[derive(Default)]
pub struct CompressedPrefix {
    pub(super) events: u64,
    pub(super) bytes: u64,
    pub(super) hash: Sha256,
    pub(super) compressed_sha256: String,
}

impl CompressedPrefix {
    /// Starts the empty file `to` with it. Returns an empty prefix, and leaves `to` empty, if either
    /// form has changed in a way that shows.
    pub(super) fn copy_to(self, files: &JournalFiles, mut to: &File) -> io::Result<Self> {
        if let Some(kept) = open_if_present(&files.prefix)?
            && fs::metadata(&files.journal)?.len() >= self.bytes
            && copy_hashing(kept, to)?.0 == self.compressed_sha256
        {
            return Ok(self);
        }
        to.set_len(0).and_then(|()| to.rewind()).map(|()| Self::default())
    }
}

/// After a run that left no compressed journal: makes the plain one stand alone, with whatever a
/// power cut took from its start put back.
pub fn merge_into_plain(files: &JournalFiles) -> Result<Option<RepairedFile>> {
    if !files.prefix.exists() {
        return Ok(None);
    }
    let read = |visit: &mut dyn FnMut(&[u8]) -> io::Result<()>| {
        unpack(&mut File::open(&files.prefix)?, &files.bodies, Sha256::default(), visit)
    };
    let mut bytes = 0;
    let hash = read(&mut |chunk| {
        bytes += chunk.len() as u64;
        Ok(())
    });
    let plain = open_if_present(&files.journal)?;
    let plain_hash = plain.as_ref().map(|plain| sha256_of(plain.take(bytes))).transpose()?;
    let plain_hash = plain_hash.map(|(hash, _)| hash);
    let (mut repaired, is_dieted) = (None, files.compressed.exists() && files.manifest.exists());
    match hash.map(Sha256::hex) {
        Ok(hash) if Some(&hash) != plain_hash.as_ref() && !is_dieted => {
            let (copy, draft) = (keep_copy(&files.journal)?, Draft::beside(&files.journal)?);
            read(&mut |chunk| draft.as_file().write_all(chunk))?;
            if let Some(mut plain) = plain {
                plain.seek(SeekFrom::Start(bytes))?;
                io::copy(&mut plain, &mut draft.as_file())?;
            }
            draft.publish(&files.journal)?;
            let how = Repair::From("its compressed form");
            repaired = Some(RepairedFile { path: files.journal.clone(), how, copy });
        }
        Ok(_) => {}
        // The plain journal is still checked, line by line.
        Err(_) => drop(keep_copy(&files.prefix)?),
    }
    sync_each(&files.folder, &[files.journal.clone(), files.folder.clone()])?;
    fs::remove_file(&files.prefix)?;
    sync_folder(&files.folder)?;
    Ok(repaired)
}

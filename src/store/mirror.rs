//! A second copy of a file that is replaced whole, from which damage to the file is seen and
//! repaired.
//!
//! The mirror is compressed with a checksum, so it is either what was written or unreadable. It is
//! removed before its file changes and written afterwards, so a crash leaves no stale one.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;

use super::damage::{open_if_present, remove_if_present, sidecar_path};
use super::{Damaged, Layout, Repair, RepairedFile, keep_copy};
use crate::support::digest::sha256_of;
use crate::support::durable::{replace_file, replace_file_with};
use crate::support::paths::folder_of;

const COMPRESSION_LEVEL: i32 = 1;

fn mirror_of(path: &Path) -> PathBuf {
    sidecar_path(path, "mirror")
}

/// What was last written to the small file `path`, or `None` if nothing was. Changes nothing.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match decompress(&mirror_of(path)) {
        Some(bytes) => Ok(Some(bytes)),
        None => open_if_present(path)?.map(|_| fs::read(path)).transpose(),
    }
}

/// Replaces a JSON file, keeping a copy of the old one if that is damaged.
pub fn write_json(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let old = open_if_present(path)?.map(|_| fs::read(path)).transpose()?;
    let is_damaged = |old: &Vec<u8>| match decompress(&mirror_of(path)) {
        Some(written) => written != *old,
        None => !is_json(old),
    };
    if old.as_ref().is_some_and(is_damaged) {
        keep_copy(path)?;
    }
    discard(path)?;
    replace_file(path, bytes)?;
    compress(bytes, bytes.len() as u64, &mirror_of(path))
}

/// Writes the mirror from the current contents of `path`.
pub fn make(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    compress(&file, file.metadata()?.len(), &mirror_of(path))
}

/// Removes the mirror. Call it before changing `path` in any other way.
pub fn discard(path: &Path) -> io::Result<()> {
    remove_if_present(&mirror_of(path))
}

#[derive(Debug)]
pub enum Checked {
    Sound,
    Repaired(RepairedFile),
    /// It has no mirror that can be read.
    Unknown,
}

impl Checked {
    pub fn repaired(self) -> Option<RepairedFile> {
        match self {
            Self::Repaired(repaired) => Some(repaired),
            Self::Sound | Self::Unknown => None,
        }
    }
}

/// Makes `path` what its mirror says.
pub fn repair(path: &Path) -> io::Result<Checked> {
    let mirror = || zstd::Decoder::new(File::open(mirror_of(path))?);
    let Ok(written) = mirror().and_then(sha256_of) else { return Ok(Checked::Unknown) };
    if open_if_present(path)?.map(sha256_of).transpose()? == Some(written) {
        return Ok(Checked::Sound);
    }
    let copy = keep_copy(path)?;
    replace_file_with(path, |draft| io::copy(&mut mirror()?, draft).map(drop))?;
    Ok(Checked::Repaired(RepairedFile {
        path: path.to_owned(),
        how: Repair::From("its mirror"),
        copy,
    }))
}

/// Repairs the JSON files that a run reads, before it reads them. The caller holds the lock.
pub fn repair_execution(layout: &Layout) -> io::Result<Vec<RepairedFile>> {
    let mut all = Vec::new();
    for path in [layout.meta(), layout.prices(), layout.archive_manifest()] {
        match repair(&path)? {
            Checked::Sound => {}
            Checked::Repaired(repaired) => all.push(repaired),
            // A start writes the metadata anew, and `--force` lets it do without the old.
            Checked::Unknown if path == layout.meta() || !path.exists() => {}
            Checked::Unknown if is_json(&fs::read(&path)?) => make(&path)?,
            Checked::Unknown => Err(Damaged::new(&path, "is damaged").keeping_a_copy())?,
        }
    }
    Ok(all)
}

pub fn is_json(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

/// Not synced, since [`decompress`] detects a file that a crash cut short.
pub fn compress(mut content: impl Read, length: u64, to: &Path) -> io::Result<()> {
    // Like the files that it copies, a temporary file is for its owner alone.
    let mut encoder =
        zstd::Encoder::new(tempfile::NamedTempFile::new_in(folder_of(to))?, COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    encoder.set_pledged_src_size(Some(length))?;
    io::copy(&mut content, &mut encoder)?;
    encoder.finish()?.persist(to)?;
    Ok(())
}

/// `None` if the file is missing or damaged.
pub fn decompress(path: &Path) -> Option<Vec<u8>> {
    File::open(path).and_then(zstd::decode_all).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_damage_to_a_mirror_is_taken_for_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let (path, text) = (folder.path().join("a.json"), br#"{"cost": 1.25, "name": "a"}"#);
        write_json(&path, text).unwrap();
        let sound = fs::read(mirror_of(&path)).unwrap();
        for place in 0..sound.len() {
            let flipped = (0..8).map(|bit| {
                let mut bytes = sound.clone();
                bytes[place] ^= 1 << bit;
                bytes
            });
            for damaged in flipped.chain([sound[..place].to_vec()]) {
                fs::write(mirror_of(&path), damaged).unwrap();
                assert_eq!(read(&path).unwrap().unwrap(), text);
                assert!(!matches!(repair(&path).unwrap(), Checked::Repaired(_)));
            }
        }
    }
}

//! Reporting damage to a stored file, and keeping a copy of the damaged bytes.

use std::ffi::OsString;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::support::digest::sha256_of;
use crate::support::durable::replace_file_with;

/// Damage that cannot be repaired from any other record. The message never advises running work
/// again, which would cost money.
#[derive(Debug, thiserror::Error)]
#[error(
    "{} {fault}, and no other record can mend it. Nothing was cut from it. Put it back from a backup, and run the same command again",
    path.display()
)]
pub struct Damaged {
    path: PathBuf,
    fault: String,
}

impl Damaged {
    /// `fault` reads on from the name of the file.
    pub fn new(path: &Path, fault: impl Into<String>) -> Self {
        Self { path: path.to_owned(), fault: fault.into() }
    }

    pub fn at_line(path: &Path, number: usize) -> Self {
        Self::new(path, format!("is damaged at line {number}"))
    }

    /// Keeps a copy of the damaged file, since the user is told to put a backup over it. The caller
    /// holds the execution's lock.
    pub fn keeping_a_copy(self) -> Self {
        if let Err(error) = keep_copy(&self.path) {
            tracing::warn!("No copy of {} was kept: {error}", self.path.display());
        }
        self
    }
}

impl From<Damaged> for io::Error {
    fn from(damaged: Damaged) -> Self {
        Self::new(ErrorKind::InvalidData, damaged)
    }
}

/// A file that was repaired, for the notice to the user.
#[derive(Debug)]
pub struct RepairedFile {
    pub path: PathBuf,
    pub how: Repair,
    /// The file as it was found. `None` if it was missing.
    pub copy: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repair {
    TornRecordDropped,
    /// Rebuilt from another record, which the text names.
    From(&'static str),
}

impl fmt::Display for RepairedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, found) =
            (self.path.display(), if self.copy.is_some() { "damaged" } else { "missing" });
        match self.how {
            Repair::TornRecordDropped => write!(f, "Dropped a torn record at the end of {path}.")?,
            Repair::From(source) => write!(f, "{path} was {found}, and is mended from {source}.")?,
        }
        match &self.copy {
            Some(copy) => write!(f, " What was found is kept as {}.", copy.display()),
            None => Ok(()),
        }
    }
}

/// Copies `path` to `<name>.damaged-<hash>`, so that the same damage is kept once. `None` if there is
/// no such file.
pub fn keep_copy(path: &Path) -> io::Result<Option<PathBuf>> {
    keep_copy_beside(path, path)
}

/// As [`keep_copy`], under the name of `place`.
pub fn keep_copy_beside(path: &Path, place: &Path) -> io::Result<Option<PathBuf>> {
    let Some(file) = open_if_present(path)? else { return Ok(None) };
    let copy = place.with_added_extension(format!("damaged-{:.8}", sha256_of(file)?.0));
    replace_file_with(&copy, |draft| io::copy(&mut File::open(path)?, draft).map(drop))?;
    Ok(Some(copy))
}

/// `.<name>.<kind>` beside `path`. It is hidden, so that `rm *` does not remove both files.
pub(super) fn sidecar_path(path: &Path, kind: &str) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    path.with_file_name(name).with_added_extension(kind)
}

pub(super) fn open_if_present(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        file => file.map(Some),
    }
}

pub(super) fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

pub(super) fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

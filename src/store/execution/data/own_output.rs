//! The logs and outputs that runs have written among their data, and that are no part of it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::digest::sha256_of;
use crate::store::tree::resolve;
use crate::store::{Layout, Meta, replace_file};

/// No path here holds a symlink.
#[derive(Default)]
pub struct OwnOutput {
    /// Logs, and output directories that hold nothing else.
    pub paths: BTreeSet<PathBuf>,
    /// A folder, and the hash of a file that was delivered to it under whatever name.
    pub delivered: BTreeSet<(PathBuf, String)>,
}

impl OwnOutput {
    pub fn covers(&self, path: &Path) -> bool {
        !self.paths.is_empty() && path.ancestors().any(|path| self.paths.contains(path))
    }

    pub fn was_delivered(&self, file: &Path, hash: &str) -> bool {
        file.parent().is_some_and(|folder| self.delivered.contains(&(folder.into(), hash.into())))
    }

    pub fn extend(&mut self, other: Self) {
        self.paths.extend(other.paths);
        self.delivered.extend(other.delivered);
    }

    /// `data` is where the data lies now.
    pub fn read(layout: &Layout, data: &Path) -> Self {
        let bytes = fs::read(layout.own_output()).unwrap_or_default();
        let fields: Vec<_> = bytes.split_inclusive(|byte| *byte == 0).collect();
        let mut own = Self::default();
        for [hash, path] in fields.as_chunks().0 {
            // A kill may have cut the last one short.
            let (Some(hash), Some(path)) = (hash.strip_suffix(&[0]), path.strip_suffix(&[0]))
            else {
                break;
            };
            let path = data.join(OsStr::from_bytes(path));
            match hash {
                [] if data.starts_with(&path) => false,
                [] => own.paths.insert(path),
                _ => own.delivered.insert((path, String::from_utf8_lossy(hash).into())),
            };
        }
        own
    }

    pub fn write(&self, layout: &Layout, data: &Path) -> io::Result<()> {
        let paths = self.paths.iter().map(|path| encode("", path, data));
        let delivered = self.delivered.iter().map(|(folder, hash)| encode(hash, folder, data));
        replace_file(&layout.own_output(), &paths.chain(delivered).flatten().collect::<Vec<_>>())
    }
}

/// Relative to the data where it can be, so that the two can be moved together.
fn encode(hash: &str, path: &Path, data: &Path) -> Vec<u8> {
    let path = path.strip_prefix(data).unwrap_or(path);
    [hash.as_bytes(), &[0], path.as_os_str().as_bytes(), &[0]].concat()
}

/// Call it before the contents of `file` appear in `folder`, so that they are never taken for new
/// data. It does nothing unless the outputs can land among the data.
pub fn note_delivery(layout: &Layout, file: &Path, folder: &Path) -> io::Result<()> {
    let mut record = match File::options().append(true).open(layout.own_output()) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        record => record?,
    };
    let meta = Meta::read(layout.root()).map_err(io::Error::other)?.unwrap_or_default();
    let Some(data) = meta.resolved_data_path.filter(|_| file.is_file()) else { return Ok(()) };
    let (hash, _) = sha256_of(File::open(file)?)?;
    record.write_all(&encode(&hash, &resolve(folder), &data))?;
    record.sync_data()
}

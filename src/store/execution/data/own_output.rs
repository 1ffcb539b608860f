//! The logs and outputs that runs have written among their data, and that are no part of it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::manifest::describe_link;
use crate::store::tree::resolve;
use crate::store::{Layout, Meta};
use crate::support::digest::sha256_of;
use crate::support::durable::replace_file;

/// No path here holds a symlink.
#[derive(Default)]
pub struct OwnOutput {
    pub logs: BTreeSet<PathBuf>,
    /// Each folder, with the `Record::content` of a file that was delivered there. Names do not
    /// count.
    pub delivered: BTreeSet<(PathBuf, String)>,
}

impl OwnOutput {
    pub fn was_delivered(&self, file: &Path, content: &str) -> bool {
        let folder = file.parent().filter(|_| !self.delivered.is_empty());
        folder.is_some_and(|folder| self.delivered.contains(&(folder.into(), content.into())))
    }

    /// Whether logs or outputs have gone into `folder`, or below it.
    pub fn has_used(&self, folder: &Path) -> bool {
        let folders = self.delivered.iter().map(|(folder, _)| folder);
        self.logs.iter().chain(folders).any(|ours| ours.starts_with(folder))
    }

    pub fn extend(&mut self, other: Self) {
        self.logs.extend(other.logs);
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
                [] => own.logs.insert(path),
                _ => own.delivered.insert((path, String::from_utf8_lossy(hash).into())),
            };
        }
        own
    }

    pub fn write(&self, layout: &Layout, data: &Path) -> io::Result<()> {
        let logs = self.logs.iter().map(|path| encode("", path, data));
        let delivered = self.delivered.iter().map(|(folder, hash)| encode(hash, folder, data));
        replace_file(&layout.own_output(), &logs.chain(delivered).flatten().collect::<Vec<_>>())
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
    let Some(data) = meta.resolved_data_path else { return Ok(()) };
    // A link counts by its text, or by the file outside the data that it leads to.
    let link = fs::read_link(file).ok().map(|text| describe_link(&text));
    let hash = file.is_file().then(|| File::open(file).and_then(sha256_of)).transpose()?;
    for content in link.into_iter().chain(hash.map(|(hash, _)| hash)) {
        record.write_all(&encode(&content, &resolve(folder), &data))?;
    }
    record.sync_data()
}

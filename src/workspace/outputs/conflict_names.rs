//! The name that an output gets when a person's file has its own: `<stem>_<n>_<time>.<extension>`.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::protocol::Time;
use crate::workspace::Root;
use crate::workspace::files::{self, at};

const MAX_CONFLICTS: u32 = 100;

pub fn free_place(output: &Root, taken: &Path) -> io::Result<PathBuf> {
    let (stem, extension) = split_name(taken);
    let seconds = Time::now().timestamp().as_second();
    for number in 1..=MAX_CONFLICTS {
        let middle = format!("_{number}_{seconds}");
        let place = taken.with_file_name([stem, middle.as_ref(), &extension].join(OsStr::new("")));
        if files::stat(&output.join(&place))?.is_none() {
            return Ok(place);
        }
    }
    let cause = format!("this name and {MAX_CONFLICTS} others are taken");
    Err(at(&output.join(taken))(io::Error::other(cause)))
}

/// The names in each output folder, read once.
#[derive(Default)]
pub struct Listings(HashMap<PathBuf, BTreeSet<OsString>>);

impl Listings {
    /// The existing files whose names are conflict names of `taken`.
    pub fn conflict_names_of(&mut self, output: &Root, taken: &Path) -> io::Result<Vec<PathBuf>> {
        let folder = taken.parent().unwrap_or(taken);
        if !self.0.contains_key(folder) {
            let names = fs::read_dir(output.join(folder))?.map(|entry| Ok(entry?.file_name()));
            self.0.insert(folder.to_owned(), names.collect::<io::Result<_>>()?);
        }
        let (stem, extension) = split_name(taken);
        let prefix = [stem, OsStr::new("_")].join(OsStr::new(""));
        let is_number = |part: &[u8]| !part.is_empty() && part.iter().all(u8::is_ascii_digit);
        let is_conflict_name = |name: &&OsString| {
            name.as_bytes()[prefix.len()..].strip_suffix(extension.as_bytes()).is_some_and(
                |middle| middle.split(|byte| *byte == b'_').map(is_number).eq([true, true]),
            )
        };
        let conflicts = self.0[folder]
            .range(prefix.clone()..)
            .take_while(|name| name.as_bytes().starts_with(prefix.as_bytes()))
            .filter(is_conflict_name);
        Ok(conflicts.map(|name| taken.with_file_name(name)).collect())
    }
}

/// The stem, and the extension with its dot.
fn split_name(path: &Path) -> (&OsStr, OsString) {
    let dotted =
        path.extension().map(|extension| [OsStr::new(""), extension].join(OsStr::new(".")));
    (path.file_stem().unwrap_or_default(), dotted.unwrap_or_default())
}

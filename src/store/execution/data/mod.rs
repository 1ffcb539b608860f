//! The data that a hank works on: whether it has changed, and how commands are kept from changing it.

mod contents;
mod copy;
mod in_use;
mod inventory;
mod link;
mod logs;
mod manifest;
#[cfg_attr(not(target_os = "linux"), path = "mount_absent.rs")]
mod mount;
mod own_output;
mod provide;
mod repository;
mod signature_1;
mod view;
mod watch;
mod write_back;

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use serde::{Deserialize, Serialize};

pub use contents::{Comparison, Contents, SIGNATURE_VERSION};
pub use in_use::InUse;
pub use link::{DataDamage, DataLink};
pub use mount::separate_mounts;
pub use own_output::note_delivery;
pub use provide::{Provided, Provider, for_replay};
pub use watch::DataWatch;

use crate::store::{Layout, replace_file, tree};
use crate::support::digest::sha256;
use crate::support::paths;
use inventory::Entry;

pub const TEXT_LIMIT: u64 = 64 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Data {
    path: PathBuf,
    /// Text that `path` receives when an execution is opened, so that `--validate` writes nothing.
    text: Option<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextOrigin {
    Input,
    Stdin,
}

impl Data {
    /// The file or directory at an absolute path.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), text: None }
    }

    /// Text given directly. Its file is named after its hash, so equal text is equal data.
    pub fn from_text(origin: TextOrigin, reader: impl Read, home: &Path) -> Result<Self> {
        let mut text = Vec::new();
        reader.take(TEXT_LIMIT + 1).read_to_end(&mut text).context("Cannot read the input")?;
        ensure!(
            text.len() as u64 <= TEXT_LIMIT,
            "The input is larger than {} MiB. Save it to a file and pass that as the data.",
            TEXT_LIMIT >> 20
        );
        let prefix = match origin {
            TextOrigin::Input => "input",
            TextOrigin::Stdin => "stdin",
        };
        let name = format!("{prefix}-{}.txt", &sha256(&text)[..16]);
        Ok(Self { path: home.join(".hankweave-cache/inputs").join(name), text: Some(text) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> Option<&[u8]> {
        self.text.as_deref()
    }

    fn save(&self) -> io::Result<()> {
        let (Some(text), Some(folder)) = (&self.text, self.path.parent()) else { return Ok(()) };
        paths::create_private(folder)?;
        replace_file(&self.path, text)
    }
}

fn bytes_of(entries: &[&Entry]) -> u64 {
    let files = entries.iter().filter(|entry| entry.found.is_file());
    files.fold(0, |sum, file| sum.saturating_add(file.found.len()))
}

/// Whether reading these entries is slow enough to deserve a progress notice.
fn is_slow_to_read(entries: &[&Entry]) -> bool {
    entries.len() > 50_000 || bytes_of(entries) > 500_000_000
}

fn size_in_words(entries: &[&Entry]) -> String {
    let files = entries.iter().filter(|entry| entry.found.is_file()).count();
    format!("{} MB in {files} file(s)", bytes_of(entries).div_ceil(1_000_000))
}

/// Whether this is a cache that programs write while only reading, and can do without.
fn is_regenerable(name: &Path) -> bool {
    name.ends_with(".git/index") || name.iter().any(|part| part == "__pycache__")
}

/// Moves what a command left in the data to `replaced/data/<name>`, where it takes the place of
/// an earlier version. Returns false if that was nothing, or only a link.
fn set_aside(layout: &Layout, path: &Path, name: &Path) -> io::Result<bool> {
    if path.is_symlink() || !path.exists() {
        return tree::remove_tree(path).map(|()| false);
    }
    let name = if name.as_os_str().is_empty() { Layout::DATA_LINK.as_ref() } else { name };
    let mut place = layout.replaced();
    for part in Path::new("data").iter().chain(name) {
        if place.is_symlink() || place.is_file() {
            fs::remove_file(&place)?;
        }
        fs::create_dir_all(&place)?;
        place.push(part);
    }
    tree::remove_tree(&place)?;
    if path.is_dir() {
        // A folder can move only if it can be written to.
        paths::make_private(path)?;
    }
    fs::rename(path, place).map(|()| true)
}

//! `archive-manifest.json`, in the reference's format.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::protocol::{ItemId, Sha, Time};
use crate::store::{Damaged, mirror};
use crate::support::durable::create_folders;
use crate::support::paths::folder_of;
use crate::workspace::files::at;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    version: String,
    /// Oldest first.
    pub entries: Vec<Entry>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// Relative to the workspace.
    pub source_path: PathBuf,
    /// Relative to the execution directory.
    pub archive_path: PathBuf,
    pub codon_id: String,
    pub loop_context: Option<InLoop>,
    pub checkpoint_sha: Sha,
    pub timestamp: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InLoop {
    pub loop_id: ItemId,
    pub iteration: u32,
}

impl Manifest {
    pub fn read(path: &Path) -> io::Result<Self> {
        match mirror::read(path).map_err(at(path))? {
            None => Ok(Self { version: "1.0.0".into(), entries: Vec::new() }),
            Some(bytes) => {
                serde_json::from_slice(&bytes).map_err(|_| Damaged::new(path, "is damaged").into())
            }
        }
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        create_folders(folder_of(path))?;
        mirror::write_json(path, &serde_json::to_vec_pretty(self)?).map_err(at(path))
    }

    /// Drops the entries that have the same place in the archive as one of `entries`.
    pub fn remove(&mut self, entries: &[Entry]) {
        let places: std::collections::HashSet<&PathBuf> =
            entries.iter().map(|entry| &entry.archive_path).collect();
        self.entries.retain(|entry| !places.contains(&entry.archive_path));
    }

    pub fn add(&mut self, entries: &[Entry]) {
        self.remove(entries);
        self.entries.extend_from_slice(entries);
    }
}

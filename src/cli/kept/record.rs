//! `.hankweave/settings.json`: the settings that an execution was last started with.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::store::Layout;
use crate::support::digest::sha256;

const FORMAT: u32 = 1;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// Flags, with their dashes, and variables. A switch has an empty value, and `None` stands for
    /// one that may hold a secret.
    pub values: BTreeMap<String, Option<String>>,
    /// Where `hankweave.json` is looked for.
    pub folder: String,
    /// The SHA-256 of that file, if it was there.
    pub file_hash: Option<String>,
    /// The scripts and settings files of this and earlier starts. They do not count as data, even
    /// inside the data folder.
    #[serde(default)]
    pub own_files: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Stored {
    format: u32,
    settings: Value,
    /// The hash of `settings` as compact JSON. Without it, a damaged digit would silently change a
    /// limit.
    sha256: String,
}

impl Record {
    /// `None` for an execution that was made before there was such a file.
    pub fn read(layout: &Layout) -> anyhow::Result<Option<Self>> {
        let path = layout.settings();
        let read = || {
            let stored: Stored = match fs::read(&path) {
                Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    return Ok(None);
                }
                bytes => serde_json::from_slice(&bytes?).context("it is damaged")?,
            };
            ensure!(stored.format == FORMAT, "its format {} is not known here", stored.format);
            ensure!(stored.sha256 == sha256(stored.settings.to_string()), "it is damaged");
            Ok(Some(serde_json::from_value(stored.settings).context("it is damaged")?))
        };
        read().with_context(|| format!("Cannot read {}", path.display()))
    }

    pub fn bytes(&self) -> Vec<u8> {
        let settings = json!(self);
        let hash = sha256(settings.to_string());
        format!("{:#}\n", json!({"format": FORMAT, "settings": settings, "sha256": hash})).into()
    }

    pub fn own_files(&self) -> impl Iterator<Item = PathBuf> {
        self.own_files.iter().map(PathBuf::from)
    }

    /// Whether it holds anything that `given` neither repeats nor replaces.
    pub fn adds_to(&self, given: &Self) -> bool {
        self.values.keys().any(|name| !given.values.contains_key(name))
            || self.folder != given.folder
            || self.file_hash.is_some() && given.file_hash.is_none()
            || !self.own_files.is_subset(&given.own_files)
    }
}

//! The data that the user named: a file, a folder, or text given directly.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::support::digest::sha256;
use crate::support::durable::replace_file;
use crate::support::paths;

pub const TEXT_LIMIT: u64 = 64 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Data {
    path: PathBuf,
    /// Text that `path` receives when an execution is opened, so that `--validate` writes nothing.
    text: Option<Vec<u8>>,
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
        Ok(Self { path: Self::text_folder(home).join(name), text: Some(text) })
    }

    /// Where text that was given directly is kept.
    pub fn text_folder(home: &Path) -> PathBuf {
        home.join(".hankweave-cache/inputs")
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> Option<&[u8]> {
        self.text.as_deref()
    }

    pub(super) fn save(&self) -> io::Result<()> {
        let (Some(text), Some(folder)) = (&self.text, self.path.parent()) else { return Ok(()) };
        paths::create_private(folder)?;
        replace_file(&self.path, text)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextOrigin {
    Input,
    Stdin,
}

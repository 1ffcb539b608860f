//! What a command takes from the machine that it runs on.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::SETTINGS_FILE;
use crate::hank::config::{ReadFault, Source};
use crate::support::process::Environment;

/// The operator's keys and guardrails are here, so none of it is stored or sent elsewhere.
#[derive(Clone, Copy)]
pub struct Machine<'a> {
    /// Absolute.
    pub cwd: &'a Path,
    pub env: &'a Environment,
    pub settings_files: &'a SettingsFiles,
}

impl Machine<'_> {
    /// Without `.` components or a final slash.
    pub fn absolute(&self, path: &Path) -> PathBuf {
        self.cwd.join(path).components().collect()
    }

    /// Where the user's own `hankweave.json` lies.
    pub(super) fn user_settings_folder(&self) -> Option<PathBuf> {
        let usual =
            if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
        let named =
            self.env.get("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        let base = named.or_else(|| Some(self.cwd.join(self.env.get("HOME")?).join(usual)))?;
        Some(base.join("hankweave"))
    }

    pub fn temp_folder(&self) -> PathBuf {
        self.absolute(self.env.get("TMPDIR").unwrap_or("/tmp").as_ref())
    }
}

/// The `hankweave.json` of each folder that was asked for. Each is read once, so that every step of
/// a start sees the same text.
#[derive(Clone, Default)]
pub struct SettingsFiles(Arc<Mutex<HashMap<PathBuf, Arc<ReadResult>>>>);

type ReadResult = Result<Source, ReadFault>;

impl SettingsFiles {
    pub fn in_folder(&self, folder: &Path) -> Arc<ReadResult> {
        let read = || Arc::new(Source::read(&folder.join(SETTINGS_FILE)));
        self.0.lock().entry(folder.to_owned()).or_insert_with(read).clone()
    }

    /// The SHA-256 of that file, if it can be read.
    pub fn hash_in(&self, folder: &Path) -> Option<String> {
        self.in_folder(folder).as_ref().as_ref().ok().map(|source| source.hash.clone())
    }
}

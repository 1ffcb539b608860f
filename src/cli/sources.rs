//! Which hank, which data and which execution a command means.

use std::io::{IsTerminal, Read, stdin};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, ensure};
use regex::Regex;

use super::args::UsageError;
use super::{Invocation, print};
use crate::hank::config::Settings;
use crate::store::{Data, Meta, TextOrigin};

/// The name of a managed execution: its time in milliseconds, a random part and its data's signature.
static ID: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^[0-9]{12,14}-[0-9a-z]+-[0-9a-z]*$").expect("the pattern is valid")
});

impl Invocation {
    pub(super) fn data(&self) -> anyhow::Result<Data> {
        match (&self.args.input, &self.args.data) {
            (Some(text), _) => self.text_data(TextOrigin::Input, "inline text", text.as_bytes()),
            (None, Some(path)) if path == Path::new("-") => {
                ensure!(!stdin().is_terminal(), "No input provided on stdin.");
                self.text_data(TextOrigin::Stdin, "stdin", stdin().lock())
            }
            (None, Some(path)) => Ok(Data::at(self.absolute(path))),
            (None, None) => {
                let directory = self.args.replay.as_ref().or(self.args.execution.as_ref());
                let recorded = self.recorded(directory)?.and_then(|meta| meta.data_path);
                if let Some(path) = &recorded {
                    print::out(format!(
                        "> Using data source from execution metadata: {}",
                        path.display()
                    ));
                }
                Ok(Data::at(recorded.unwrap_or_else(|| self.cwd.clone())))
            }
        }
    }

    pub(super) fn hank(&self, data: &Data) -> anyhow::Result<PathBuf> {
        let found = |path: PathBuf, how: &str| {
            print::out(format!("> {how}: {}", path.display()));
            Ok(path)
        };
        if let Some(named) = self.args.hank.as_deref().map(|path| self.absolute(path)) {
            return if named.is_dir() {
                found(named.join("hank.json"), "Using hank.json from directory")
            } else {
                Ok(named)
            };
        }
        let recorded = |directory| {
            let meta = self.recorded(directory)?.unwrap_or_default();
            anyhow::Ok(meta.bundle_path.filter(|bundle| bundle.is_file()).or(meta.hank_path))
        };
        let here = self.cwd.join("hank.json");
        let among_data = data.path().join("hank.json");
        let is_rollback = self.args.rollback.is_some();
        if among_data != here && among_data.is_file() && !is_rollback {
            return found(among_data, "Found hank.json in data directory");
        }
        let resumed = self.args.execution.as_ref().filter(|_| is_rollback || !here.exists());
        match recorded(self.args.replay.as_ref().or(resumed))?.filter(|path| path.is_file()) {
            Some(path) => found(path, "Using hank from execution metadata"),
            None => Ok(here),
        }
    }

    /// The managed execution whose id `-e` gives, unless that is the name of something here.
    pub(super) fn managed_by_id(&self) -> Result<Option<PathBuf>, UsageError> {
        let is_id =
            |word: &&str| ID.is_match(word) && self.cwd.join(word).symlink_metadata().is_err();
        let Some(id) = self.args.execution.as_deref().and_then(Path::to_str).filter(is_id) else {
            return Ok(None);
        };
        // Faults of the settings are reported by the mode.
        let root = Settings::without_faults(self.machine(), &self.flags()).managed_root;
        // Otherwise a mistyped id would name a new directory, and all its work would be paid again.
        let directory =
            root.map(|root| root.join(id)).filter(|it| it.is_dir()).ok_or_else(|| {
                UsageError(format!(
                    "No managed execution has the id {id}. `hankweave --list` shows them."
                ))
            })?;
        Ok(Some(directory))
    }

    fn recorded(&self, execution: Option<&PathBuf>) -> anyhow::Result<Option<Meta>> {
        execution.map_or(Ok(None), |directory| Meta::read(&self.absolute(directory)))
    }

    fn text_data(&self, origin: TextOrigin, label: &str, text: impl Read) -> anyhow::Result<Data> {
        let home = self
            .env
            .get("HOME")
            .context("HOME is not set, so there is nowhere to keep the input")?;
        let data = Data::from_text(origin, text, Path::new(home))?;
        let characters = String::from_utf8_lossy(data.text().unwrap_or_default()).chars().count();
        print::out(format!("> Using {label} input ({characters} chars)"));
        Ok(data)
    }
}

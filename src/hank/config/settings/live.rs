//! The settings that follow the operator's files while a run goes on. `permissions` has a reloader
//! of its own, `policy::LiveRules`, since it is read before each call.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::{Flags, Layers, Machine, OperatorFile, Settings, SettingsFile, SettingsFiles};
use crate::hank::config::hank::Overrides;
use crate::hank::config::{Report, Source};
use crate::support::process::Environment;
use crate::support::text::is_listed;

/// None of these starts a program, opens a port, moves a key or lifts a limit. An agent that can
/// write the file gains nothing by them.
const RELOADED: &str = "context language sessionSummary openwolf autoCompactEnabled sentinel \
    ignoreRigFailures dietOnFinalize journalDietThresholdBytes";
/// The parts of `context` that are set up once for a run.
const OF_MEMORY: &str = "autoMemory autoDream cerebrum";
const NOT_REPORTED: &str = "permissions $schema disableSuggestion";

#[derive(Debug, Clone)]
pub struct LiveSettings {
    cwd: PathBuf,
    env: Environment,
    flags: Flags,
    hank: Arc<SettingsFile>,
    files: Vec<Watched>,
    current: Arc<Settings>,
}

#[derive(Debug, Clone)]
struct Watched {
    path: PathBuf,
    version: Option<String>,
    /// As it was when the run began, and when it was last valid. Null for no file.
    at_start: Value,
    latest: Value,
}

impl LiveSettings {
    pub fn new(
        machine: Machine<'_>,
        flags: &Flags,
        layers: &Layers<'_>,
        overrides: &Overrides,
        settings: &Settings,
    ) -> Self {
        let watched = |file: &OperatorFile| {
            let (path, version) = (file.path.clone()?, file.version.clone());
            Some(Watched { path, version, at_start: written(file), latest: written(file) })
        };
        Self {
            cwd: machine.cwd.into(),
            env: machine.env.clone(),
            flags: flags.clone(),
            hank: Arc::new(SettingsFile::of_overrides(overrides)),
            files: layers.files().into_iter().filter_map(watched).collect(),
            current: Arc::new(settings.clone()),
        }
    }

    /// Those of the start, but for the keys that have been reloaded.
    pub fn current(&self) -> Arc<Settings> {
        self.current.clone()
    }

    pub fn is_read_from(&self, path: &Path) -> bool {
        self.files.iter().any(|file| file.path == path)
    }

    /// Reads the files again if one has changed. Returns the notices for the operator.
    pub fn refresh(&mut self) -> Vec<String> {
        let mut has_changed = false;
        for file in &mut self.files {
            let version = OperatorFile::version_of(&Source::read(&file.path));
            has_changed |= version != file.version;
            file.version = version;
        }
        // An editor may remove a file for a moment while saving.
        let is_gone = |file: &Watched| file.version.is_none() && !file.latest.is_null();
        if !has_changed || self.files.iter().any(is_gone) {
            return Vec::new();
        }
        let (settings_files, mut report) = (&SettingsFiles::default(), Report::default());
        let machine = Machine { cwd: &self.cwd, env: &self.env, settings_files };
        let layers = Layers::read(machine, &self.flags, &mut report);
        let new = layers.resolve_with(&self.hank, &mut report);
        if let Err(problems) = report.finish() {
            return vec![format!("Keeping the earlier settings: {}", problems.in_one_line())];
        }
        self.current = Arc::new(Settings {
            context: new.context,
            auto_compact: new.auto_compact,
            sentinel: new.sentinel,
            ignore_rig_failures: new.ignore_rig_failures,
            diet_on_finalize: new.diet_on_finalize,
            journal_diet_threshold_bytes: new.journal_diet_threshold_bytes,
            ..Settings::clone(&self.current)
        });
        let files = self.files.iter_mut().zip(layers.files());
        files.flat_map(|(watched, file)| watched.accept(written(file))).collect()
    }
}

impl Watched {
    fn accept(&mut self, new: Value) -> Vec<String> {
        let (since_start, path) = (changed_keys(&self.at_start, &new), self.path.display());
        let (reloaded, mut fixed): (Vec<_>, Vec<_>) =
            changed_keys(&self.latest, &new).into_iter().partition(|key| is_listed(RELOADED, key));
        fixed.retain(|key| since_start.contains(key));
        let mut notices = Vec::new();
        if !reloaded.is_empty() {
            let keys = reloaded.join(", ");
            notices.push(format!(
                "Reloaded {keys} from {path}, for the codons that start from now on"
            ));
        }
        if !fixed.is_empty() {
            let keys = fixed.join(", ");
            notices.push(format!(
                "The change to {keys} in {path} needs a restart: stop the run and resume it"
            ));
        }
        self.latest = new;
        notices
    }
}

fn written(file: &OperatorFile) -> Value {
    file.root().value().cloned().unwrap_or_default()
}

/// The top-level keys that differ, with the memory's keys inside a block named apart.
fn changed_keys(old: &Value, new: &Value) -> BTreeSet<String> {
    fn differing<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = &'a String> {
        let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
        keys.filter(|key| old[*key] != new[*key])
    }
    let mut changed = BTreeSet::new();
    for key in differing(old, new).filter(|key| !is_listed(NOT_REPORTED, key)) {
        let (of_memory, others): (Vec<_>, Vec<_>) =
            differing(&old[key], &new[key]).partition(|inner| is_listed(OF_MEMORY, inner));
        if of_memory.is_empty() || !others.is_empty() {
            changed.insert(key.clone());
        }
        changed.extend(of_memory.into_iter().map(|inner| format!("{key}.{inner}")));
    }
    changed
}

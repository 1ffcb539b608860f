//! The settings that an organisation gives Claude Code. They outrank ours, and two of them turn off
//! the hooks through which permission rules are applied and masks are kept out of files.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::process::Environment;

const FOLDER_VARIABLE: &str = "CLAUDE_CODE_MANAGED_SETTINGS_PATH";
const FOLDER: &str = match cfg!(target_os = "macos") {
    true => "/Library/Application Support/ClaudeCode",
    false => "/etc/claude-code",
};
const TURN_HOOKS_OFF: [&str; 2] = ["disableAllHooks", "allowManagedHooksOnly"];

/// A key that is in force, and the file that sets it.
pub fn turning_hooks_off(env: &Environment) -> Option<(&'static str, PathBuf)> {
    let folder = Path::new(env.get(FOLDER_VARIABLE).unwrap_or(FOLDER));
    let further = fs::read_dir(folder.join("managed-settings.d")).into_iter().flatten().flatten();
    let is_read = |name: &str| name.ends_with(".json") && !name.starts_with('.');
    let further = further.filter(|entry| is_read(&entry.file_name().to_string_lossy()));
    let mut files: Vec<_> = further.map(|entry| entry.path()).collect();
    files.sort();
    files.insert(0, folder.join("managed-settings.json"));

    let read = |file: PathBuf| {
        let text = fs::read_to_string(&file).ok()?;
        Some((serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).ok()?, file))
    };
    let settings: Vec<_> = files.into_iter().filter_map(read).collect();
    TURN_HOOKS_OFF.into_iter().find_map(|key| {
        // A later file outranks an earlier one.
        let (last, file) = settings.iter().rfind(|(keys, _)| keys.get(key).is_some())?;
        (last[key] == true).then(|| (key, file.clone()))
    })
}

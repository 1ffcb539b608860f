//! Which flags and variables an execution keeps. Those that belong to one process, such as its port
//! or its token, and answers such as `--force` and `--overwrite-output`, hold for one start alone.

use crate::cli::args::BadValue;
use crate::hank::config::SETTINGS_FILE;
use crate::hank::plan::passed_name;
use crate::model::catalog::moves_a_provider;
use crate::support::http::web_url;
use crate::support::secrets;
use crate::support::text::is_listed;

pub const ALL: &str = "all";
pub const SCRIPT: &str = "--script";
pub const WRITABLE_DATA: &str = "--writable-data";
pub const OUTPUT: [&str; 2] = ["--output", "HANKWEAVE_RUNTIME_OUTPUT_DIRECTORY"];

const FLAGS: &str = "sandbox max-cost max-time shim-idle-timeout model harness economy \
    anthropic-base-url script output branch copy writable-data ignore-rig-failures queue store \
    worker-timeout";
/// The variables that are never kept, without their prefix `HANKWEAVE_RUNTIME_`.
const OF_ONE_PROCESS: &str = "PORT HOST TOKEN ALLOWED_ORIGINS IDLE_TIMEOUT AUTOSTART WITHOUT_PROXY \
    SHOW_COSTS EXECUTION_BASE_DIR TELEMETRY_ENDPOINT TELEMETRY_DEBUG";
const OPT_OUTS: &str = "DO_NOT_TRACK HANKWEAVE_TELEMETRY";
/// A part of a URL's path that is this long may be a token.
const SHORTEST_TOKEN: usize = 16;

pub fn keeps_flag(name: &str) -> bool {
    name.strip_prefix("--").is_some_and(|long| is_listed(FLAGS, long))
}

pub fn keeps_variable(name: &str, value: &str) -> bool {
    match name.strip_prefix("HANKWEAVE_RUNTIME_") {
        Some(key) => !is_listed(OF_ONE_PROCESS, key),
        None => {
            is_listed(OPT_OUTS, name)
                || passed_name(name).is_some()
                || name.starts_with("HANKWEAVE_") && value == "unset"
                // If a provider's changed address were dropped, its key would go to the default
                // address.
                || moves_a_provider(name)
        }
    }
}

/// Whether the name alone says that its value must not be stored.
pub fn names_a_secret(name: &str, value: &str) -> bool {
    // A command that notifies usually holds a token.
    name == "HANKWEAVE_RUNTIME_ON_END"
        || value != "unset" && passed_name(name).is_some_and(secrets::looks_secret)
}

pub fn may_be_secret(value: &str) -> bool {
    secrets::is_in(value.as_bytes())
        || web_url(value).is_some_and(|url| {
            url.authority().contains('@')
                || url.query().is_some()
                || url.path().split('/').any(|part| part.len() >= SHORTEST_TOKEN)
        })
}

/// What `--forget` calls a flag or a variable.
pub fn without_dashes(name: &str) -> &str {
    name.trim_start_matches('-')
}

/// A value of `--forget`.
pub fn forgettable(text: &str) -> Result<String, BadValue> {
    let name = without_dashes(text.trim());
    let is_known = is_listed(FLAGS, name)
        || keeps_variable(name, "unset")
        || [SETTINGS_FILE, ALL].contains(&name);
    is_known.then(|| name.into()).ok_or_else(|| {
        let flags = FLAGS.replace(' ', ", ");
        BadValue(format!(
            "must be {ALL}, {SETTINGS_FILE}, a variable that is kept, or one of {flags}"
        ))
    })
}

//! What agents on the Agent Client Protocol can do: the two that need no entry in `agents`, and any
//! other.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{AgentName, Need, OutsideAgent};
use crate::model::catalog::Api;
use crate::support::process::Environment;

pub const GEMINI: &str = "gemini";
pub const OPENCODE: &str = "opencode";

pub(super) fn described_as(name: AgentName) -> &'static OutsideAgent {
    match name.as_str() {
        GEMINI => &GEMINI_CLI,
        OPENCODE => &OPENCODE_CLI,
        _ => &ANY_OTHER,
    }
}

const ANY_OTHER: OutsideAgent = OutsideAgent {
    title: None,
    command: None,
    path_variable: None,
    self_test_label: "acp_agent: The agent's command",
    how_to_install: "give its command under \"agents\" in hankweave.json",
    missing_note: "",
    can_run: |model| model.provider.api != Api::Bedrock && !model.provider.is_vertex(),
    models: "models outside Bedrock and Vertex AI",
    idle_timeout: Duration::from_secs(300),
    environment: |variables, _| variables.all(),
    // There is no telling, so the agent is left to say that it has none.
    has_login: |_, _, _| true,
    login: Some("the agent's own login"),
    asks_permission: false,
    lacks: &[
        Need::GatedServers,
        Need::Subagents,
        Need::WebFetch,
        Need::WebSearch,
        Need::Economy,
        Need::ContextEnd,
        Need::CompactionSwitch,
        Need::Effort,
    ],
    lacks_on_login: &[Need::SpendLimit, Need::Sandbox],
    is_address_variable: |_| false,
    setup_conflict: |_| None,
    gate_conflict: |_| None,
    sandbox_conflict: |_| None,
};

static GEMINI_CLI: OutsideAgent = OutsideAgent {
    title: Some("Gemini CLI"),
    command: Some("gemini"),
    self_test_label: "acp_agent: Gemini CLI",
    how_to_install: "run `npm install -g @google/gemini-cli`",
    can_run: |model| model.provider.api == Api::Gemini && !model.provider.is_vertex(),
    models: "models on Google's Gemini API",
    has_login: |_, _, env| {
        let home = env.get("GEMINI_CLI_HOME").or(env.get("HOME"));
        home.is_some_and(|home| Path::new(home).join(".gemini/google_accounts.json").is_file())
    },
    login: Some("the Google account that Gemini CLI is logged in to"),
    asks_permission: true,
    ..ANY_OTHER
};

static OPENCODE_CLI: OutsideAgent = OutsideAgent {
    title: Some("opencode"),
    command: Some("opencode"),
    self_test_label: "acp_agent: opencode",
    how_to_install: "run `npm install -g opencode-ai`",
    has_login: |_, _, env| data_home(env).is_some_and(|it| it.join("opencode/auth.json").is_file()),
    login: Some("the account that opencode is logged in to"),
    asks_permission: true,
    lacks: &[
        Need::GatedServers,
        Need::Subagents,
        Need::WebSearch,
        Need::Economy,
        Need::ContextEnd,
        Need::Effort,
        Need::NoLocalBinding,
    ],
    ..ANY_OTHER
};

fn data_home(env: &Environment) -> Option<PathBuf> {
    let usual = || Some(Path::new(env.get("HOME")?).join(".local/share"));
    env.get("XDG_DATA_HOME").map(PathBuf::from).or_else(usual)
}

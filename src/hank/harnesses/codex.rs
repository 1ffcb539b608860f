//! What Codex can do, and what it needs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Conflict, Need, OutsideAgent};
use crate::model::catalog::{Api, Provider};
use crate::support::process::{Command, Environment, Exit, Supervisor};

pub static CODEX: OutsideAgent = OutsideAgent {
    title: Some("Codex"),
    command: Some("codex"),
    path_variable: None,
    self_test_label: "codex_executable: Codex",
    how_to_install: "run `npm install -g @openai/codex`",
    missing_note: MISSING_NOTE,
    can_run: |model| model.provider.api == Api::OpenaiResponses,
    models: "models on OpenAI's Responses API",
    idle_timeout: Duration::from_secs(300),
    environment: |variables, _| variables.all(),
    has_login,
    login: Some("the ChatGPT plan that Codex is logged in to"),
    asks_permission: true,
    lacks: &[
        Need::GatedServers,
        Need::ReadingWithoutCommands,
        Need::Subagents,
        Need::WebFetch,
        Need::WebSearch,
        Need::Economy,
    ],
    lacks_on_login: &[Need::Sandbox],
    is_address_variable: |_| false,
    setup_conflict: |_| None,
    gate_conflict,
    sandbox_conflict: |_| None,
};

const MISSING_NOTE: &str = "
!  Codex was not found, or is not logged in to ChatGPT, so openai-codex models use an API key.
   To use a plan: npm install -g @openai/codex && codex login";

/// Codex is asked, so that its login is never read here, wherever it keeps that.
fn has_login(program: &Path, provider: &Provider, env: &Environment) -> bool {
    provider.id == "openai" && {
        let command = Command::new(program, "/", env).args(["login", "status"]);
        Supervisor::new("codex login status")
            .finish_blocking(command, Duration::from_secs(30))
            .is_ok_and(|it| {
                it.exit == Exit::Code(0) && (it.stdout + &it.stderr).contains("ChatGPT")
            })
    }
}

/// Codex runs the commands that its user has allowed for good, and cannot be told to ask anyway.
fn gate_conflict(env: &Environment) -> Option<Conflict> {
    let usual = || Some(Path::new(env.get("HOME")?).join(".codex"));
    let home = env.get("CODEX_HOME").map(PathBuf::from).or_else(usual)?;
    // A rule that names no decision allows.
    let allows = |rule: &str| !rule.contains("forbidden") && !rule.contains("prompt");
    let has_allow_rule = |file: &PathBuf| {
        file.extension().is_some_and(|it| it == "rules")
            && fs::read_to_string(file).is_ok_and(|it| it.split("prefix_rule").skip(1).any(allows))
    };
    let files = fs::read_dir(home.join("rules")).ok()?.flatten();
    let file = files.map(|entry| entry.path()).find(has_allow_rule)?;
    Some(Conflict {
        message: format!(
            "Codex would run the commands that {} allows without asking, so the permission rules cannot hold",
            file.display()
        ),
        help: "move that file away, or log in to Codex under a CODEX_HOME of its own",
    })
}

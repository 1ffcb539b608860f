//! The arguments, settings and environment that Claude Code is started with.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::hooks::Hooks;
use super::limits::ANNOUNCE_ALL_WAITS;
use super::sign_in::SignIn;
use super::tools;
use crate::agent::harness::Assignment;
use crate::hank::policy::hosts::HostPattern;
use crate::model::gateway::Gateway;
use crate::store::resolve;
use crate::support::blocking::blocking;
use crate::support::process::{Command, Environment};
use crate::workspace::sandbox::AgentAccess;

/// Without these, a resumed session keeps the system prompt of its first codon.
pub const FRESH_SYSTEM_PROMPT: [&str; 2] = ["--system-prompt-snapshot", "off"];

/// Approved by name, so that common calls skip the `APPROVE` hook. `Glob` and `Grep` exist only
/// when named here.
const APPROVED_TOOLS: &str = "Bash,Read,Write,Edit,Glob,Grep,NotebookEdit,WebFetch,WebSearch";

/// A hook that approves every permission request, since the run is unattended. Unlike allow rules,
/// it covers unknown tools and paths such as `.git/`, and it works for root.
const APPROVE: &str = r#"echo '{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"allow"}}}'"#;

const TURN_HOOKS_OFF: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];

/// A hook that refuses to write a secret's mask. The model is shown masks, and by copying what it
/// read it would overwrite the real secret.
const KEEP_MASKS_OUT: &str = r#"IFS= read -r call; case $call in *'[masked secret: '*) echo 'A masked secret only stands for a value that you are not shown. Edit the text around it, or write the value from its variable in Bash' >&2; exit 2;; esac"#;

pub struct Invocation {
    config_folder: PathBuf,
    env: Environment,
    settings: Value,
    provider: Option<HostPattern>,
    gateway_port: Option<u16>,
    /// In a file, because an argument is limited in size and shown to every user by `ps`.
    system_prompt: Option<NamedTempFile>,
    mcp_config: Option<NamedTempFile>,
}

impl Invocation {
    pub async fn prepare(
        assignment: &Assignment,
        sign_in: &SignIn,
        hooks: &Hooks<'_>,
    ) -> io::Result<Self> {
        let mut env = sign_in.env.clone();
        let mut settings = json!({
            "autoCompactEnabled": assignment.auto_compact,
            // Notes kept outside the workspace would pass between codons and survive a rollback.
            "autoMemoryEnabled": false,
            "hooks": {"PermissionRequest": [{"hooks": [{"type": "command", "command": APPROVE}]}]},
        });
        hooks.register(&mut settings["hooks"]);
        let keep_masks_out = json!({
            "matcher": "Write|Edit|NotebookEdit",
            "hooks": [{"type": "command", "command": KEEP_MASKS_OUT}],
        });
        match &mut settings["hooks"]["PreToolUse"] {
            Value::Array(entries) => entries.push(keep_masks_out),
            none => *none = json!([keep_masks_out]),
        }
        sign_in.settings.iter().for_each(|(key, value)| settings[key] = value.clone());

        let own_folder = assignment.layout.private().join("claude");
        // A login is tied to the folder that it was made in.
        let config_folder = sign_in.login_folder.clone().unwrap_or_else(|| {
            env.set("CLAUDE_CONFIG_DIR", &own_folder);
            own_folder.clone()
        });

        env.set("DISABLE_AUTOUPDATER", "1");
        // Set when the runtime was itself started from Claude Code, which then refuses to nest.
        env.remove("CLAUDECODE");
        TURN_HOOKS_OFF.iter().for_each(|name| env.remove(name));
        if assignment.auto_compact {
            env.remove("DISABLE_AUTO_COMPACT");
            env.remove("DISABLE_COMPACT");
        }
        if assignment.reports_resets() {
            env.set(ANNOUNCE_ALL_WAITS, "1");
        }

        let (system_prompt, mcp_config) =
            (hooks.system_prompt(), tools::mcp_config(&assignment.toolset));
        let folder = own_folder.clone();
        let written = blocking(move || {
            fs::create_dir_all(&folder)?;
            let write = |prefix: &str, text: Option<String>| {
                let written = text.map(|text| {
                    let mut file = NamedTempFile::with_prefix_in(prefix, &folder)?;
                    file.write_all(text.as_bytes()).map(|()| file)
                });
                written.transpose()
            };
            Ok((write("system-prompt-", system_prompt)?, write("mcp-", mcp_config)?))
        });
        let (system_prompt, mcp_config) =
            written.await.map_err(|error| cannot_write(&own_folder, error))?;
        let provider = sign_in.host.clone();
        let gateway_port = sign_in.gateway.as_ref().map(Gateway::port);
        Ok(Self { config_folder, env, settings, provider, gateway_port, system_prompt, mcp_config })
    }

    pub fn config_folder(&self) -> &Path {
        &self.config_folder
    }

    /// What Claude Code needs and its codon's sandbox may not give.
    pub fn sandbox_access(
        &self,
        program: &Path,
        assignment: &Assignment,
        hooks: &Hooks,
    ) -> AgentAccess {
        if assignment.sandbox.policy().is_none() {
            return AgentAccess::default();
        }
        AgentAccess {
            programs: [program, hooks.program()].map(resolve).into(),
            folders: vec![resolve(&self.config_folder)],
            tunnel: Some(hooks.socket()),
            provider: self.provider.clone(),
            gateway_port: self.gateway_port,
        }
    }

    pub fn command(&self, program: &Path, assignment: &Assignment) -> Command {
        let Assignment { model, prompt, continues, layout, .. } = assignment;
        let mut command = Command::new(program, layout.workspace(), &self.env)
            .args(["-p", "--output-format", "stream-json", "--verbose"])
            .args(["--include-partial-messages", "--model", &model.id])
            .args(["--permission-mode", "acceptEdits", "--allowedTools", APPROVED_TOOLS])
            .args(["--setting-sources=", "--settings", &self.settings.to_string()]);
        if let Some(effort) = model.effort {
            command = command.args(["--effort", effort.name()]);
        }
        if let Some(file) = &self.system_prompt {
            command =
                command.args([OsString::from("--append-system-prompt-file"), file.path().into()]);
        }
        if let Some(file) = &self.mcp_config {
            command = command.args([
                OsString::from("--mcp-config"),
                file.path().into(),
                "--strict-mcp-config".into(),
            ]);
        }
        let hidden = tools::hidden(&assignment.toolset);
        if !hidden.is_empty() {
            command = command.args(["--disallowedTools", &hidden.join(",")]);
        }
        if let Some(session) = continues {
            command = command.args(["--resume", &session.id]);
        }
        command.stdin(as_text(prompt))
    }
}

/// Otherwise "/clear the cache" runs a command and succeeds without asking the model.
pub fn as_text(prompt: &str) -> String {
    if prompt.starts_with('/') { format!(" {prompt}") } else { prompt.into() }
}

fn cannot_write(folder: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("cannot write in {}: {error}", folder.display()))
}

//! The arguments, settings and environment that Claude Code is started with.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::hooks::Hooks;
use super::limits::ANNOUNCE_ALL_WAITS;
use super::tools;
use crate::catalog::{Api, Effort, Provider};
use crate::harness::Assignment;
use crate::process::{Command, Environment};
use crate::sandbox::{Extras, HostPattern};
use crate::store::resolve;

/// Without these, a resumed session keeps the system prompt of its first codon.
pub const FRESH_SYSTEM_PROMPT: [&str; 2] = ["--system-prompt-snapshot", "off"];

/// Naming them spares the common calls the hook below. `Glob` and `Grep` exist only when named.
const APPROVED_TOOLS: &str = "Bash,Read,Write,Edit,Glob,Grep,NotebookEdit,WebFetch,WebSearch";

/// Nobody is there to be asked, so a hook gives the answer. It covers tools that we do not know of
/// and paths such as `.git/`, which no allow rule does, and it works for root.
const APPROVE: &str = r#"echo '{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"allow"}}}'"#;

const TURN_HOOKS_OFF: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];

/// The only settings taken from the user's own, since they say how to sign in.
const SIGN_IN_SETTINGS: [&str; 3] = ["apiKeyHelper", "awsAuthRefresh", "awsCredentialExport"];

pub struct Invocation {
    config_folder: PathBuf,
    env: Environment,
    settings: Value,
    /// In a file, because an argument is limited in size and shown to every user by `ps`.
    system_prompt: Option<NamedTempFile>,
    mcp_config: Option<NamedTempFile>,
}

impl Invocation {
    pub fn prepare(assignment: &Assignment, hooks: Option<&Hooks>) -> io::Result<Self> {
        let mut env = assignment.env.clone();
        let usual = || Some(Path::new(env.get("HOME")?).join(".claude"));
        let users_folder = env.get("CLAUDE_CONFIG_DIR").map(PathBuf::from).or_else(usual);
        let uses_login = env.get("HW_INTERNAL_CLAUDE_LEGACY_AUTH") == Some("1");
        let on_bedrock = assignment.model.provider.api == Api::Bedrock;

        let mut settings = json!({
            "autoCompactEnabled": assignment.auto_compact,
            // Notes kept outside the workspace would pass between codons and survive a rollback.
            "autoMemoryEnabled": false,
            "hooks": {"PermissionRequest": [{"hooks": [{"type": "command", "command": APPROVE}]}]},
        });
        hooks.inspect(|hooks| hooks.register(&mut settings["hooks"]));
        if let Some(folder) = users_folder.as_ref().filter(|_| uses_login || on_bedrock) {
            copy_sign_in_settings(folder, &mut settings);
        }

        let own_folder = assignment.layout.private().join("claude");
        fs::create_dir_all(&own_folder).map_err(|error| cannot_write(&own_folder, error))?;
        // A login is tied to the folder that it was made in.
        let config_folder = users_folder.filter(|_| uses_login).unwrap_or_else(|| {
            env.set("CLAUDE_CONFIG_DIR", &own_folder);
            own_folder.clone()
        });

        env.set("DISABLE_AUTOUPDATER", "1");
        // Set when the runtime was itself started from Claude Code, which then refuses to nest.
        env.remove("CLAUDECODE");
        if hooks.is_some() {
            TURN_HOOKS_OFF.iter().for_each(|name| env.remove(name));
        }
        if assignment.auto_compact {
            env.remove("DISABLE_AUTO_COMPACT");
            env.remove("DISABLE_COMPACT");
        }
        if assignment.reports_resets() {
            env.set(ANNOUNCE_ALL_WAITS, "1");
        }
        point_at(&assignment.model.provider, &mut env);

        let write = |prefix: &str, text: Option<&str>| {
            let written = text.map(|text| {
                let mut file = NamedTempFile::with_prefix_in(prefix, &own_folder)?;
                file.write_all(text.as_bytes()).map(|()| file)
            });
            written.transpose().map_err(|error| cannot_write(&own_folder, error))
        };
        let system_prompt = write("system-prompt-", assignment.system_prompt.as_deref())?;
        let mcp_config = write("mcp-", tools::mcp_config(&assignment.toolset).as_deref())?;
        Ok(Self { config_folder, env, settings, system_prompt, mcp_config })
    }

    pub fn config_folder(&self) -> &Path {
        &self.config_folder
    }

    /// What Claude Code needs and its codon's sandbox may not give.
    pub fn beyond_the_sandbox(
        &self,
        program: &Path,
        assignment: &Assignment,
        hooks: Option<&Hooks>,
    ) -> Extras {
        if assignment.sandbox.policy().is_none() {
            return Extras::default();
        }
        let provider = &assignment.model.provider;
        let url = self.env.get("ANTHROPIC_BASE_URL").filter(|_| provider.api != Api::Bedrock);
        Extras {
            programs: [program].into_iter().chain(hooks.map(Hooks::program)).map(resolve).collect(),
            folders: vec![resolve(&self.config_folder)],
            tunnel: hooks.map(Hooks::socket),
            provider: HostPattern::of_url(url.unwrap_or(&provider.base_url)),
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
            let level = if effort == Effort::High { "high" } else { "xhigh" };
            command = command.args(["--effort", level]);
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
        // Otherwise "/clear the cache" runs a command and succeeds without asking the model.
        command.stdin(if prompt.starts_with('/') { format!(" {prompt}") } else { prompt.clone() })
    }
}

fn cannot_write(folder: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("cannot write in {}: {error}", folder.display()))
}

fn copy_sign_in_settings(users_folder: &Path, settings: &mut Value) {
    let text = fs::read_to_string(users_folder.join("settings.json")).unwrap_or_default();
    let users: Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    for key in SIGN_IN_SETTINGS {
        if let Some(value) = users.get(key) {
            settings[key] = value.clone();
        }
    }
}

fn point_at(provider: &Provider, env: &mut Environment) {
    if provider.api == Api::Bedrock {
        env.set("CLAUDE_CODE_USE_BEDROCK", "1");
        let region = provider.region.as_deref().unwrap_or("us-east-1");
        env.set("AWS_REGION", region);
        if provider.base_url != format!("https://bedrock-runtime.{region}.amazonaws.com") {
            env.set("ANTHROPIC_BEDROCK_BASE_URL", &provider.base_url);
        }
    } else {
        env.set("ANTHROPIC_BASE_URL", &provider.base_url);
        let key = provider.key_variable.as_deref().and_then(|name| env.get(name)).map(String::from);
        if provider.id != "anthropic" {
            // Anthropic's credentials are not for another server. Claude Code insists on some key.
            env.remove("ANTHROPIC_AUTH_TOKEN");
            env.remove("CLAUDE_CODE_OAUTH_TOKEN");
            env.set("ANTHROPIC_API_KEY", key.unwrap_or_else(|| "none".into()));
        } else if let Some(key) = key.or(provider.headers.get("x-api-key").cloned().flatten()) {
            env.set("ANTHROPIC_API_KEY", key);
        }
    }

    let ours = provider.headers.iter();
    let ours = ours.filter_map(|(name, value)| Some(format!("{name}: {}", value.as_ref()?)));
    let users = env.get("ANTHROPIC_CUSTOM_HEADERS").map(String::from);
    let headers: Vec<_> = users.into_iter().chain(ours).collect();
    if !headers.is_empty() {
        env.set("ANTHROPIC_CUSTOM_HEADERS", headers.join("\n"));
    }
}

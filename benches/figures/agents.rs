//! Hankweave and its peers: how each is started, and how each is asked for a tool.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::project::{MODEL, Project, codon};
use crate::provider::{Reply, Server, reply};

/// Where every agent works, since it is where Hankweave does.
pub const WORKSPACE: &str = "exec/agentRoot";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Agent {
    Hankweave,
    HankweaveWithEconomy,
    ClaudeCode,
    Pi,
    Codex,
}

pub const PEERS: [Agent; 3] = [Agent::ClaudeCode, Agent::Pi, Agent::Codex];

#[derive(Clone, Copy)]
pub enum Call {
    Shell(&'static str),
    Read(&'static str),
    Write(&'static str, &'static str),
}

impl Agent {
    pub fn command(self, project: &Project, server: &Server) -> Command {
        let mut command = match self {
            Self::Hankweave | Self::HankweaveWithEconomy => {
                let mut command = project.hankweave(
                    server,
                    json!([codon("job", json!({"checkpointedFiles": ["*.md"]}))]),
                );
                command.args((self == Self::HankweaveWithEconomy).then_some("--economy"));
                return command;
            }
            Self::ClaudeCode => claude_code(project, server),
            Self::Pi => pi(project, server),
            Self::Codex => codex(project, server),
        };
        command.current_dir(project.path(WORKSPACE));
        command
    }

    /// Codex has only its shell for these.
    pub fn ask_for(self, call: Call, workspace: &Path) -> Reply {
        let (name, input): (_, Value) = match (self, call) {
            (Self::Pi, Call::Shell(command)) => ("bash", json!({"command": command})),
            (Self::Pi, Call::Read(path)) => ("read", json!({"path": path})),
            (Self::Pi, Call::Write(path, text)) => {
                ("write", json!({"path": path, "content": text}))
            }
            (Self::Codex, Call::Shell(command)) => ("exec_command", json!({"cmd": command})),
            (Self::Codex, Call::Read(path)) => {
                ("exec_command", json!({"cmd": format!("cat {path}")}))
            }
            (Self::Codex, Call::Write(path, text)) => {
                ("exec_command", json!({"cmd": format!("printf {text} > {path}")}))
            }
            (_, Call::Shell(command)) => ("Bash", json!({"command": command})),
            (_, Call::Read(path)) => ("Read", json!({"file_path": workspace.join(path)})),
            (_, Call::Write(path, text)) => {
                ("Write", json!({"file_path": workspace.join(path), "content": text}))
            }
        };
        reply().tool(name, input)
    }
}

fn installed(path: &str) -> PathBuf {
    let peers =
        std::env::var_os("HANKWEAVE_BENCH_PEERS").expect("benches/run.sh installs the peers");
    Path::new(&peers).join("node_modules").join(path)
}

/// The native program itself, without the Node.js launcher that npm puts before it.
fn native(scope: &str, name: &str) -> PathBuf {
    let files = walkdir::WalkDir::new(installed(scope)).into_iter().flatten();
    let named = files.filter(|file| file.file_name() == name && file.file_type().is_file());
    named.max_by_key(|file| file.metadata().unwrap().len()).unwrap().into_path()
}

fn claude_code(project: &Project, server: &Server) -> Command {
    let mut command = project.command(native("@anthropic-ai", "claude"));
    command.args(["-p", "--output-format", "stream-json", "--verbose", "--model", MODEL]);
    command.args(["--permission-mode", "acceptEdits", "--allowedTools", "Bash,Read,Write"]);
    command.env("ANTHROPIC_BASE_URL", server.url()).env("ANTHROPIC_API_KEY", "made-up");
    command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").env("DISABLE_AUTOUPDATER", "1");
    command
}

fn pi(project: &Project, server: &Server) -> Command {
    let provider = json!({"baseUrl": server.url(), "api": "anthropic-messages", "apiKey": "made-up", "models": [{"id": MODEL}]});
    project
        .write("home/.pi/agent/models.json", json!({"providers": {"mock": provider}}).to_string());
    let mut nodes = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|it| it.join("node"))
        .collect::<Vec<_>>();
    nodes.retain(|node| node.is_file());
    let mut command = project.command(&nodes[0]);
    command.arg(installed(".bin/pi")).args([
        "-p",
        "--mode",
        "json",
        "--provider",
        "mock",
        "--model",
        MODEL,
    ]);
    command.env("PI_OFFLINE", "1").env("PI_TELEMETRY", "0");
    command
}

fn codex(project: &Project, server: &Server) -> Command {
    let url = server.url_v1();
    project.write(
        "home/.codex/config.toml",
        format!(
            "model = 'mock'\nmodel_provider = 'mock'\ncheck_for_update_on_startup = false\n\
             analytics.enabled = false\nfeatures.plugins = false\n[model_providers.mock]\n\
             name = 'mock'\nbase_url = '{url}'\nenv_key = 'MOCK_KEY'\nwire_api = 'responses'\n"
        ),
    );
    let mut command = project.command(native("@openai", "codex"));
    command.args([
        "exec",
        "--json",
        "--skip-git-repo-check",
        "--sandbox",
        "danger-full-access",
        "-",
    ]);
    command.env("MOCK_KEY", "made-up");
    command
}

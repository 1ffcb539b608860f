//! The settings that Codex runs a thread with. They go with the request, so that a user's own
//! `config.toml` is never changed.

use std::io;
use std::path::Path;

use serde_json::{Value, json};

use crate::agent::harness::rpc::{GatewayAccess, Setup};
use crate::hank::plan::Transport;
use crate::store::resolve;

const PROVIDER: &str = "hankweave";

/// Each of these acts without asking, keeps state between codons, never gives up, or lets a message
/// cut paid work short.
const FEATURES_OFF: &str = "multi_agent multi_agent_v2 goals memories hooks apps plugins \
    image_generation browser_use computer_use shell_snapshot unbounded_connection_retries \
    instant_interrupt";
/// These too while there are rules: Codex asks neither before it reads an image, nor before it types
/// into a command's terminal.
const UNGATED_FEATURES: [&str; 2] = ["view_image", "unified_exec_tty"];

/// What Codex reads as it starts, before any thread.
const HOME_CONFIG: &str = "check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
skills.bundled.enabled = false
";

pub fn write_home(home: &Path) -> io::Result<()> {
    std::fs::write(home.join("config.toml"), HOME_CONFIG)
}

/// The parameters that `thread/start` and `thread/resume` share.
pub fn thread_options(Setup { job, gateway, instructions, .. }: &Setup<'_>) -> Value {
    let mut config = json!({
        "agents.enabled": false,
        "web_search": "disabled",
        // A login shell would replace the hank's PATH.
        "allow_login_shell": false,
        // Hankweave passes the instruction files, and only those inside the workspace.
        "project_doc_max_bytes": 0,
        "shell_environment_policy.inherit": "all",
        "shell_environment_policy.ignore_default_excludes": true,
    });
    // A trusted folder's `.codex/` can start programs and allow commands. Left to itself, Codex would
    // trust the workspace, and write that into the user's settings.
    let workspace = [resolve(&job.layout.workspace()), job.layout.workspace()];
    for folder in workspace.iter().flat_map(|it| it.ancestors()) {
        config["projects"][&*folder.to_string_lossy()] = json!({"trust_level": "untrusted"});
    }
    let has_rules = job.toolset.permissions.may_restrict() || job.toolset.limits_calls();
    let ungated = UNGATED_FEATURES.into_iter().filter(|_| has_rules);
    for feature in FEATURES_OFF.split(' ').chain(ungated) {
        config[format!("features.{feature}")] = false.into();
    }
    for server in &job.toolset.servers {
        let mut entry = match &server.transport {
            Transport::Stdio { command, args, env } => {
                json!({"command": command, "args": args, "env": env})
            }
            Transport::Http { url, headers } => {
                json!({"url": url.as_str(), "http_headers": headers})
            }
        };
        (entry["required"], entry["default_tools_approval_mode"]) = (true.into(), "approve".into());
        entry["enabled"] = true.into();
        config["mcp_servers"][&server.name] = entry;
    }
    if let Some(GatewayAccess { url, key }) = gateway {
        config[format!("model_providers.{PROVIDER}")] = json!({
            "name": PROVIDER,
            "base_url": url,
            "wire_api": "responses",
            "http_headers": {"Authorization": format!("Bearer {key}")},
            // The gateway applies the codon's own limit.
            "stream_idle_timeout_ms": 24 * 3600 * 1000,
        });
    }
    json!({
        "cwd": job.layout.workspace(),
        "model": job.model.id,
        "modelProvider": gateway.as_ref().map(|_| PROVIDER),
        // Every command and patch comes before our gate, and our sandbox is the only one.
        "approvalPolicy": "untrusted",
        "approvalsReviewer": "user",
        "sandbox": "danger-full-access",
        "developerInstructions": instructions,
        "config": config,
    })
}

/// Turns off the MCP servers of the user's own settings, which the codon did not ask for.
pub fn turn_off_other_servers(options: &mut Value, settings: &Value) {
    for name in settings["mcp_servers"].as_object().into_iter().flat_map(|servers| servers.keys()) {
        let entry = &mut options["config"]["mcp_servers"][name];
        if entry.is_null() {
            *entry = json!({"enabled": false});
        }
    }
}

//! How Gemini CLI is started, and what it leaves out of the protocol's fields.

use std::fs;
use std::io;

use serde_json::json;

use super::Start;
use super::tool_calls::{CallReport, Kind};
use crate::agent::harness::rpc::{Setup, ToolCall};
use crate::store::resolve;

/// Without the second rule, the commands that Gemini CLI takes for safe, such as `cat`, run unasked.
/// The tools of the third need a person, or reach further than a question could show.
const POLICY: &str = r#"[[rule]]
toolName = "*"
decision = "ask_user"
priority = 500

[[rule]]
toolName = "run_shell_command"
argsPattern = "command"
decision = "ask_user"
priority = 600

[[rule]]
toolName = ["invoke_agent", "enter_plan_mode", "ask_user", "update_topic", "activate_skill", "save_memory", "web_fetch", "google_web_search"]
decision = "deny"
priority = 900
"#;

pub fn start(setup: &Setup<'_>) -> io::Result<Start> {
    let Setup { job, folder, scratch, .. } = setup;
    let policy = scratch.join("policy.toml");
    fs::write(&policy, POLICY)?;
    let mut args: Vec<_> =
        ["--acp", "--model", &job.model.id, "--admin-policy", &policy.to_string_lossy()]
            .map(String::from)
            .into();
    // Its file tools refuse whatever lies outside the folders that it is given.
    let data = resolve(&job.layout.data_link());
    if data.is_dir() && !data.starts_with(resolve(&job.layout.workspace())) {
        args.extend(["--include-directories".into(), data.to_string_lossy().into()]);
    }

    let mut env = setup.env.clone();
    // In a trusted workspace it runs the hooks that a file there names, unasked. In any other it
    // starts no MCP server.
    env.set("GEMINI_CLI_TRUST_WORKSPACE", (!job.toolset.servers.is_empty()).to_string());
    env.set("GEMINI_CLI_NO_RELAUNCH", "true");
    if let Some(gateway) = &setup.gateway {
        let settings = json!({
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": false},
            "general": {"enableAutoUpdate": false},
            "tools": {"shell": {"enableInteractiveShell": false}},
        });
        fs::create_dir_all(folder.join(".gemini"))?;
        fs::write(folder.join(".gemini/settings.json"), settings.to_string())?;
        env.set("GEMINI_CLI_HOME", folder);
        env.set("GOOGLE_GEMINI_BASE_URL", &gateway.url);
        env.set("GEMINI_API_KEY", &gateway.key);
    }
    Ok(Start { args, env, model_names: Vec::new() })
}

/// It sends no arguments. A call's id begins with its tool's name, and its title is the command.
pub fn describe(report: &CallReport) -> ToolCall {
    let (id, title) = (&report.id, &report.title);
    match (id.split("__").next().unwrap_or_default(), report.kind) {
        ("run_shell_command", _) => {
            let (call, note) =
                (ToolCall::of(id, "Bash", json!({"command": title})), &report.first_text);
            // The note reads `[in FOLDER] (description)`, and either part can hold `] `.
            let Some(rest) = note.strip_prefix("[in ") else { return call };
            let folder = rest.split_once(']').map(|(folder, _)| folder.into());
            let is_plain = rest.trim_end_matches(" [background]").matches(']').count() == 1;
            ToolCall { cwd: folder, is_known: is_plain, ..call }
        }
        ("write_todos", _) => ToolCall::of(id, "TodoWrite", json!({"title": title})),
        ("list_background_processes" | "read_background_output", _) => {
            ToolCall::of(id, "TaskOutput", json!({"title": title}))
        }
        // Its searches stay in the workspace and the data.
        ("grep_search", Kind::Search) => ToolCall::of(id, "Grep", json!({"description": title})),
        (_, Kind::Search) => ToolCall::of(id, "Glob", json!({"description": title})),
        _ => report.call(),
    }
}

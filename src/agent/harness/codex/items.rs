//! The items of a Codex thread, and the calls that they are in the terms of our own tools.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::harness::rpc::{Action, ToolCall, Update};
use crate::support::shell::Script;

/// Where a shell may be taken for what its name says. The model can name any program as its shell.
const SYSTEM_FOLDERS: [&str; 4] = ["/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin"];

#[derive(Debug, Deserialize)]
pub struct Item {
    pub id: String,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Body {
    UserMessage {
        content: Vec<Part>,
    },
    AgentMessage {
        text: String,
    },
    Reasoning {
        summary: Option<Vec<String>>,
    },
    CommandExecution {
        command: String,
        cwd: Option<PathBuf>,
        status: Status,
        aggregated_output: Option<String>,
        exit_code: Option<i32>,
    },
    FileChange {
        changes: Vec<Change>,
        status: Status,
    },
    McpToolCall {
        server: String,
        tool: String,
        arguments: Value,
        status: Status,
        result: Option<McpResult>,
        error: Option<Value>,
    },
    ImageView {
        path: PathBuf,
    },
    ContextCompaction,
    Sleep,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    Completed,
    Declined,
    #[serde(other)]
    Other,
}

#[derive(Debug, Deserialize)]
pub struct Part {
    #[serde(default)]
    text: String,
}

#[derive(Debug, Deserialize)]
pub struct McpResult {
    content: Vec<Part>,
}

#[derive(Debug, Deserialize)]
pub struct Change {
    path: PathBuf,
    kind: ChangeKind,
    /// The whole text of a file that is added.
    diff: String,
}

#[derive(Debug, Deserialize)]
struct ChangeKind {
    #[serde(rename = "type")]
    name: String,
    move_path: Option<PathBuf>,
}

pub fn text_of(parts: &[Part]) -> String {
    parts.iter().map(|part| &*part.text).collect::<Vec<_>>().join("\n")
}

impl Item {
    pub fn call(&self) -> Option<ToolCall> {
        let call = |tool: &str, input| ToolCall::of(&self.id, tool, input);
        Some(match &self.body {
            Body::CommandExecution { command, cwd, .. } => {
                ToolCall { cwd: cwd.clone(), ..command_call(&self.id, command) }
            }
            Body::FileChange { changes, .. } if !changes.is_empty() => ToolCall {
                actions: changes.iter().flat_map(Change::actions).collect(),
                ..call("Edit", Value::Null)
            },
            Body::McpToolCall { server, tool, arguments, .. } => {
                call(&format!("mcp__{server}__{tool}"), arguments.clone())
            }
            Body::ImageView { path } => call("Read", json!({"file_path": path})),
            _ => return None,
        })
    }

    /// The end of its call, for an item that has completed.
    pub fn result(&self) -> Update {
        let (text, status) = match &self.body {
            Body::CommandExecution { aggregated_output, exit_code, status, .. } => {
                let output = aggregated_output.clone().unwrap_or_default();
                match exit_code.filter(|code| *code != 0) {
                    Some(code) => (format!("Exit code {code}\n{output}"), *status),
                    None => (output, *status),
                }
            }
            Body::FileChange { status: Status::Completed, .. } => {
                ("The patch was applied".into(), Status::Completed)
            }
            Body::FileChange { status, .. } => ("The patch was not applied".into(), *status),
            Body::McpToolCall { result, error, status, .. } => {
                let failure =
                    error.as_ref().and_then(|it| it["message"].as_str()).map(String::from);
                let text = failure.or(result.as_ref().map(|it| text_of(&it.content)));
                (text.unwrap_or_default(), *status)
            }
            _ => (String::new(), Status::Completed),
        };
        let is_error = status != Status::Completed;
        let has_run = match self.body {
            Body::CommandExecution { exit_code, .. } => {
                exit_code.is_some() && status != Status::Declined
            }
            _ => !is_error,
        };
        Update::ToolEnded { id: self.id.clone(), text, is_error, has_run }
    }
}

impl Change {
    fn actions(&self) -> impl Iterator<Item = Action> {
        let Self { path, kind, diff } = self;
        let own = match &*kind.name {
            "add" => Action::new("Write", json!({"file_path": path, "content": diff})),
            _ => Action::new("Edit", json!({"file_path": path, "patch": diff})),
        };
        let moved = kind.move_path.as_ref().map(|to| json!({"file_path": to, "moved_from": path}));
        [own].into_iter().chain(moved.map(|input| Action::new("Write", input)))
    }
}

/// Codex gives the whole command line, but rules are written for the script in it.
pub fn command_call(id: &str, line: &str) -> ToolCall {
    let script = Script::parse(line);
    let is_alone = script.doubt.is_none() && script.redirects.is_empty();
    let inner = match &script.commands[..] {
        [command] if is_alone && command.assigns.is_empty() => match &command.words[..] {
            [shell, option, inner]
                if is_system_shell(Path::new(&shell.text))
                    && matches!(&*option.text, "-c" | "-lc")
                    && inner.is_plain() =>
            {
                Some(&*inner.text)
            }
            _ => None,
        },
        _ => None,
    };
    ToolCall::of(id, "Bash", json!({"command": inner.unwrap_or(line)}))
}

fn is_system_shell(path: &Path) -> bool {
    let is_at =
        |folder: &&str| ["bash", "zsh", "sh"].iter().any(|it| path == Path::new(folder).join(it));
    SYSTEM_FOLDERS.iter().any(is_at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_taken_out_of_a_system_shell_only() {
        for (line, command) in [
            ("/bin/bash -c 'cat a; ls *'", "cat a; ls *"),
            ("/bin/bash -lc pwd", "pwd"),
            (r#"/bin/zsh -c "echo 'x' \"y\" "'$HOME'"#, r#"echo 'x' "y" $HOME"#),
            ("./bash -c 'git status'", "./bash -c 'git status'"),
            ("/bin/bash -c ls; rm a", "/bin/bash -c ls; rm a"),
        ] {
            assert_eq!(command_call("c", line).actions[0].input["command"], command);
        }
    }
}

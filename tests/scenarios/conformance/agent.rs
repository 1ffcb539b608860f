//! What a check must know of a harness: its model, and how its own tools are called.

use serde_json::{Value, json};

use crate::provider::{Reply, Server, Usage, reply};
use crate::world::{World, codon};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Agent {
    Builtin,
    Claude,
    Codex,
    Gemini,
    Opencode,
}

impl Agent {
    pub const ALL: [Self; 5] =
        [Self::Builtin, Self::Claude, Self::Codex, Self::Gemini, Self::Opencode];

    pub fn harness(self) -> &'static str {
        match self {
            Self::Builtin => "builtin",
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "acp:gemini",
            Self::Opencode => "acp:opencode",
        }
    }

    pub fn model(self) -> &'static str {
        match self {
            Self::Builtin | Self::Claude | Self::Opencode => "claude-haiku-4-5",
            Self::Codex => "gpt-5.5",
            Self::Gemini => "gemini-2.5-flash",
        }
    }

    /// Another model that it can run.
    pub fn second_model(self) -> &'static str {
        match self {
            Self::Builtin | Self::Claude | Self::Opencode => "claude-sonnet-4-5",
            Self::Codex => "gpt-5.4",
            Self::Gemini => "gemini-2.5-pro",
        }
    }

    /// At its model's list price.
    pub fn cost(self, usage: Usage) -> f64 {
        match self {
            Self::Builtin | Self::Claude | Self::Opencode => usage.cost(1.0, 5.0, 0.1, 1.25),
            Self::Codex => usage.cost(5.0, 30.0, 0.5, 0.0),
            Self::Gemini => usage.cost(0.3, 2.5, 0.03, 0.0),
        }
    }

    pub fn codon(self, id: &str, extra: Value) -> Value {
        let mut codon = codon(id, extra);
        (codon["model"], codon["harness"]) = (self.model().into(), self.harness().into());
        codon
    }

    pub fn world(self, server: &Server, items: impl IntoIterator<Item = Value>) -> World {
        let world = World::serving(server, items);
        match self {
            Self::Builtin => world,
            Self::Claude => world.with_claude_code(),
            _ => world.with_other_agents(),
        }
    }

    pub fn shell(self, command: &str) -> Reply {
        match self {
            Self::Builtin | Self::Claude => reply().tool("Bash", json!({"command": command})),
            Self::Codex => {
                reply().tool("exec_command", json!({"cmd": command, "yield_time_ms": 30_000}))
            }
            Self::Gemini => reply().tool("run_shell_command", json!({"command": command})),
            Self::Opencode => {
                reply().tool("bash", json!({"command": command, "description": "Runs it"}))
            }
        }
    }

    /// Writes one line.
    pub fn write(self, path: &str, line: &str) -> Reply {
        let content = format!("{line}\n");
        match self {
            Self::Builtin | Self::Claude => {
                reply().tool("Write", json!({"file_path": path, "content": content}))
            }
            Self::Codex => {
                let patch =
                    format!("*** Begin Patch\n*** Add File: {path}\n+{content}*** End Patch");
                reply().raw_tool("apply_patch", patch)
            }
            Self::Gemini => {
                reply().tool("write_file", json!({"file_path": path, "content": content}))
            }
            Self::Opencode => reply().tool("write", json!({"filePath": path, "content": content})),
        }
    }

    pub fn read(self, path: &str) -> Reply {
        match self {
            Self::Builtin | Self::Claude => reply().tool("Read", json!({"file_path": path})),
            Self::Codex => self.shell(&format!("cat {path}")),
            Self::Gemini => reply().tool("read_file", json!({"file_path": path})),
            Self::Opencode => reply().tool("read", json!({"filePath": path})),
        }
    }

    /// `None` for one that searches with commands.
    pub fn search(self, pattern: &str) -> Option<Reply> {
        let (tool, mut input) = match self {
            Self::Builtin | Self::Claude => ("Grep", json!({"output_mode": "content"})),
            Self::Codex => return None,
            Self::Gemini => ("grep_search", json!({})),
            Self::Opencode => ("grep", json!({})),
        };
        input["pattern"] = pattern.into();
        Some(reply().tool(tool, input))
    }
}

#[track_caller]
pub fn assert_cost(world: &World, expected: f64) {
    let cost = world.status()["cost"].as_f64().unwrap();
    assert!((cost - expected).abs() < 1e-9 && cost > 0.0, "{cost} is not {expected}");
}

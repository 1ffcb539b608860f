//! How an outside agent's program is started, as far as the user says.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

/// An agent that speaks the Agent Client Protocol on its standard input and output. In args and env,
/// ${model}, ${provider}, ${baseUrl}, ${apiKey} and ${stateDir} are filled in, and so are variables.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AgentKeys {
    /// A name on PATH, or a path from this file's folder.
    #[schemars(length(min = 1))]
    pub command: Option<String>,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Whether it asks before every tool call, reads included. Permission rules need that.
    #[serde(default)]
    pub asks_permission: bool,
}

/// A program that was found. Its `args` and `env` may still hold [`Placeholder`]s.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Program {
    /// Absolute, since it starts in the workspace.
    pub path: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

/// A value that is known only when a codon starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placeholder {
    Model,
    Provider,
    BaseUrl,
    ApiKey,
    StateDir,
}

impl Placeholder {
    pub const ALL: [Self; 5] =
        [Self::Model, Self::Provider, Self::BaseUrl, Self::ApiKey, Self::StateDir];

    pub fn name(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Provider => "provider",
            Self::BaseUrl => "baseUrl",
            Self::ApiKey => "apiKey",
            Self::StateDir => "stateDir",
        }
    }

    pub fn written(self) -> String {
        format!("${{{}}}", self.name())
    }
}

impl Program {
    pub fn uses(&self, placeholder: Placeholder) -> bool {
        let written = placeholder.written();
        self.args.iter().chain(self.env.values()).any(|text| text.contains(&written))
    }
}

//! An entry of `mcpServers`, in the format that other agents read too.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

/// An MCP server: a command to start, or a url. Values may hold ${NAME} or ${NAME:-default}.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpServerKeys {
    #[serde(rename = "type")]
    pub transport: Option<McpTransport>,
    /// The program, which starts in the workspace.
    #[schemars(length(min = 1))]
    pub command: Option<String>,
    /// Its arguments.
    #[serde(default)]
    pub args: Vec<String>,
    /// Variables for it.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The address of a streamable HTTP server.
    pub url: Option<String>,
    /// Headers for it.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

/// It can be left out, since command or url tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum McpTransport {
    Stdio,
    Http,
    StreamableHttp,
}

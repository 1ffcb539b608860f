//! The keys that `hankweave.json`, `overrides` and a codon all have.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{AutoModeKeys, McpServerKeys, PermissionKeys, SandboxKeys};

// Its owners flatten it, which serde does not support together with `deny_unknown_fields`. They
// deny unknown keys in their schemas instead, against which every document is checked first.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GuardrailKeys {
    #[serde(default)]
    pub sandbox: SandboxKeys,
    #[serde(default)]
    pub permissions: PermissionKeys,
    #[serde(default)]
    pub auto_mode: AutoModeKeys,
    /// MCP servers by name. Their tools are called mcp__<name>__<tool>.
    #[serde(default)]
    pub mcp_servers: BTreeMap<String, McpServerKeys>,
}

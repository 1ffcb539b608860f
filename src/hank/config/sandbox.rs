//! The `sandbox` key, as `hankweave.json`, `overrides` and a codon write it.

use schemars::JsonSchema;
use serde::Deserialize;

/// Confines tools, rigs, checks and outside agents. A hank can only tighten the operator's sandbox.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SandboxKeys {
    /// True leaves only the workspace and a temporary folder writable, and no network.
    pub enabled: Option<bool>,
    /// Whether a confined command is spared the question that defaultMode or a bare Bash rule would
    /// ask. The default is true.
    pub auto_allow_bash_if_sandboxed: Option<bool>,
    /// Commands that run unconfined, each a program's name or written as inside Bash(…). One match frees the whole line.
    #[serde(default)]
    pub excluded_commands: Vec<String>,
    /// Whether a Bash call may leave the sandbox with dangerouslyDisableSandbox. The default is
    /// false.
    pub allow_unsandboxed_commands: Option<bool>,
    #[serde(default)]
    pub filesystem: FilesystemKeys,
    #[serde(default)]
    pub network: NetworkKeys,
}

/// Paths are absolute, start with ~/, or are relative to the workspace. The narrower one wins.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FilesystemKeys {
    /// Further paths that may be written.
    #[serde(default)]
    pub allow_write: Vec<String>,
    /// Paths that stay read-only.
    #[serde(default)]
    pub deny_write: Vec<String>,
    /// Paths that may be read although they lie under one of denyRead.
    #[serde(default)]
    pub allow_read: Vec<String>,
    /// Paths that may be neither read nor written.
    #[serde(default)]
    pub deny_read: Vec<String>,
}

/// What commands may connect to.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NetworkKeys {
    /// Hosts such as "pypi.org", "*.example.com" or "localhost:5000", reached through a proxy.
    #[serde(default)]
    pub allowed_domains: Vec<String>,
    /// Hosts that stay out of reach although allowedDomains covers them.
    #[serde(default)]
    pub denied_domains: Vec<String>,
    /// Paths of Unix sockets that may be connected to.
    #[serde(default)]
    pub allow_unix_sockets: Vec<String>,
    /// Whether commands may listen on localhost, and connect to each other there.
    pub allow_local_binding: Option<bool>,
}

//! The keys of a codon.
//!
//! A key that needs no resolving is declared here and read from `plan::Codon::keys` where it is
//! used. The schema, `state.json` and the digests take it up by themselves. Editing it outdates a
//! completed codon, unless it is marked `outside_digest`.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Check, CodonBudget, OutputGroup, Refs, RigStep};
use crate::hank::config::schema::outside_digest;
use crate::hank::config::sentinel::EntrySettings;
use crate::hank::config::shorthand::or_strings;
use crate::hank::config::{ContextKeys, GuardrailKeys, List};
use crate::hank::harnesses::HarnessChoice;

/// One task for one agent.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Codon {
    #[serde(rename = "type")]
    #[schemars(extend("const" = "codon"), transform = outside_digest)]
    _type: Option<String>,
    /// A short name that no other step of the hank has.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub id: String,
    /// The name that people read. The default is the id.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1), transform = outside_digest)]
    pub name: String,
    /// A note for readers.
    #[schemars(transform = outside_digest)]
    pub description: Option<String>,
    /// The step is passed over unless all of these checks pass. A string is a command.
    #[serde(default)]
    #[schemars(transform = or_strings)]
    pub when: List<Check>,
    /// The step is passed over if any of these checks passes. A string is a command.
    #[serde(default)]
    #[schemars(transform = or_strings)]
    pub unless: List<Check>,
    /// Such as "haiku" or "anthropic/claude-haiku-4-5". Required unless a global model is set.
    pub model: Option<String>,
    /// The agent that runs this codon.
    pub harness: Option<HarnessChoice>,
    /// "fresh", the default, starts a conversation, and "continue-previous" goes on with the last codon's.
    #[serde(default)]
    pub continuation_mode: ContinuationMode,
    /// Files that make up the prompt. They win over promptText.
    pub prompt_file: Option<Refs>,
    /// The prompt itself.
    pub prompt_text: Option<String>,
    /// Files that are added to the system prompt.
    pub append_system_prompt_file: Option<Refs>,
    /// Text that is added to the system prompt.
    pub append_system_prompt_text: Option<String>,
    /// Steps that prepare the workspace before the agent starts. A string is a command.
    #[serde(default)]
    #[schemars(transform = or_strings)]
    pub rig_setup: List<RigStep>,
    /// Globs of the files to watch and to save in checkpoints.
    #[serde(default)]
    #[schemars(transform = outside_digest)]
    pub checkpointed_files: Vec<String>,
    /// Variables for the agent and for this codon's commands.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// What to copy to the output directory when the codon completes. A string is a glob.
    #[serde(default)]
    #[schemars(transform = outside_digest, transform = or_strings)]
    pub output_files: List<OutputGroup>,
    /// Watchers of this codon's events.
    #[serde(default)]
    pub sentinels: List<SentinelEntry>,
    /// Globs of files to move to rigArchive/ when the codon completes.
    #[serde(default)]
    pub archive_on_success: Vec<String>,
    /// What a failure does. The default is "abort".
    #[schemars(transform = outside_digest)]
    pub on_failure: Option<OnFailure>,
    #[schemars(transform = outside_digest)]
    pub retry_config: Option<RetryConfig>,
    /// A prompt that is sent again after each success, until the context is full.
    pub exhaust_with_prompt: Option<String>,
    /// How often exhaustWithPrompt may be sent. The default is 100.
    #[schemars(range(min = 1))]
    pub max_extensions: Option<u32>,
    /// Whether a full context is summarised instead of ending the codon.
    pub auto_compact: Option<bool>,
    pub context: Option<ContextKeys>,
    /// Seconds that the model may stay silent.
    #[schemars(range(min = 1, max = 1800), transform = outside_digest)]
    pub shim_idle_timeout: Option<u32>,
    #[schemars(transform = outside_digest)]
    pub budget: Option<CodonBudget>,
    #[serde(flatten)]
    pub guardrails: GuardrailKeys,
    /// The outside tools that the agent gets: WebFetch, WebSearch, Agent, mcp__<server> or mcp__<server>__<tool>.
    /// Naming one of Bash, Read, Write, Edit, Grep and Glob leaves out the others.
    pub tools: Option<Vec<String>>,
    /// Whether a person must approve before the codon starts.
    #[serde(default)]
    #[schemars(transform = outside_digest)]
    pub require_approval: bool,
    /// Checks that must pass before the codon counts as completed. A string is a command.
    #[serde(default)]
    #[schemars(transform = or_strings)]
    pub verify: List<Check>,
    /// How often failed checks go back to the agent. The default is 2.
    #[schemars(range(max = 100), transform = outside_digest)]
    pub max_repairs: Option<u32>,
    /// Models that take over, in this order, when a provider runs out of credit or stays down.
    #[schemars(transform = outside_digest)]
    pub fallback_models: Option<Vec<String>>,
    /// Seconds that the codon may wait in all for a rate or usage limit to reset. 0 never waits.
    #[schemars(transform = outside_digest)]
    pub wait_for_quota_seconds: Option<u32>,
}

/// Shows only the id, because `env` and `mcpServers` may hold secrets.
impl fmt::Debug for Codon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Codon").field("id", &self.id).finish_non_exhaustive()
    }
}

impl Codon {
    pub fn max_extensions(&self) -> u32 {
        self.max_extensions.unwrap_or(100)
    }

    pub fn max_repairs(&self) -> u32 {
        self.max_repairs.unwrap_or(2)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ContinuationMode {
    #[default]
    Fresh,
    ContinuePrevious,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    Abort,
    Retry,
    Ignore,
}

/// How "onFailure": "retry" retries.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RetryConfig {
    /// The most retries. The default is 3.
    #[schemars(range(min = 1, max = 10))]
    pub max_attempts: Option<u32>,
    /// The first wait, which doubles each time. The default is 1000.
    #[schemars(range(max = 60_000))]
    pub delay_ms: Option<u64>,
    /// The longest wait. The default is 60000.
    #[schemars(range(max = 600_000))]
    pub max_delay_ms: Option<u64>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SentinelEntry {
    /// The path of a sentinel file, or that file's object.
    #[schemars(extend("type" = ["string", "object"]))]
    pub sentinel_config: Value,
    #[serde(default)]
    pub settings: EntrySettings,
}

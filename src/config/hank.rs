//! `hank.json` as it is written. The doc comments are the descriptions that editors show.
//!
//! A required key with `serde(default)` and `schemars(!default)` is reported when it is missing,
//! and the rest of its codon is still checked.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::sentinel::EntrySettings;
use super::settings::SentinelKeys;
use super::{
    At, AutoModeKeys, ContextKeys, HarnessChoice, List, McpServerKeys, PermissionKeys, SandboxKeys,
};
use crate::catalog::ModelDeclaration;
use crate::protocol::Allocation;

/// A workflow: codons and loops that run in order.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(title = "Hank")]
pub struct Hank {
    /// Where an editor finds this schema. It has no effect on a run.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    pub meta: Option<Meta>,
    #[serde(default)]
    pub overrides: Overrides,
    #[serde(default)]
    pub requirements: Requirements,
    /// Files that are added to the system prompt of every codon.
    pub global_system_prompt_file: Option<Refs>,
    /// Text that is added to the system prompt of every codon.
    pub global_system_prompt_text: Option<String>,
    /// Models to add to the catalog, or corrections to it.
    #[serde(default)]
    pub models: List<ModelDeclaration>,
    /// The codons and loops, in the order in which they run.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub hank: List<Item>,
}

/// What the hank is called, for display.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct Meta {
    #[schemars(length(min = 1))]
    pub name: String,
    #[schemars(length(min = 1))]
    pub version: String,
    pub description: Option<String>,
    #[serde(rename = "author")]
    _author: Option<String>,
}

/// Settings that outrank hankweave.json, and yield to variables and flags.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Overrides {
    /// Replaces the model of every codon.
    #[schemars(length(min = 1))]
    pub model: Option<String>,
    /// The agent of every codon that names none.
    pub harness: Option<HarnessChoice>,
    /// Accepted for older hanks. It has no effect.
    #[serde(rename = "dataHashTimeLimit")]
    #[schemars(range(min = 1))]
    _data_hash_time_limit: Option<u64>,
    /// Seconds that a model may stay silent, for codons that set no limit.
    #[schemars(range(min = 1, max = 1800))]
    pub shim_idle_timeout: Option<u32>,
    /// Models that take over from a failing provider, for codons that list none.
    #[serde(default)]
    pub fallback_models: Vec<String>,
    /// Seconds that a codon may wait in all for a provider's limits, for codons that do not say.
    pub wait_for_quota_seconds: Option<u32>,
    #[serde(default)]
    pub sentinel: SentinelKeys,
    #[serde(default)]
    pub sandbox: SandboxKeys,
    #[serde(default)]
    pub permissions: PermissionKeys,
    #[serde(default)]
    pub auto_mode: AutoModeKeys,
    /// MCP servers by name. Their tools are called mcp__<name>__<tool>.
    #[serde(default)]
    pub mcp_servers: BTreeMap<String, McpServerKeys>,
    pub context: Option<ContextKeys>,
    /// The budget of the whole run.
    pub budget: Option<PoolBudget>,
}

/// What must be present before anything runs.
#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct Requirements {
    /// Names of environment variables.
    #[serde(default)]
    pub env: Vec<String>,
    /// Names of programs on PATH.
    #[serde(default)]
    pub tools: Vec<String>,
}

#[derive(Debug)]
pub enum Item {
    Codon(Box<Codon>),
    Loop(Box<Loop>),
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        match value["type"] == "loop" {
            true => serde_json::from_value(value).map(Self::Loop),
            false => serde_json::from_value(value).map(Self::Codon),
        }
        .map_err(D::Error::custom)
    }
}

impl JsonSchema for Item {
    fn schema_name() -> Cow<'static, str> {
        "Item".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "if": { "required": ["type"], "properties": { "type": { "const": "loop" } } },
            "then": generator.subschema_for::<Loop>(),
            "else": generator.subschema_for::<Codon>(),
        })
    }
}

/// Codons that repeat. Loops do not nest.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Loop {
    #[serde(rename = "type")]
    #[schemars(extend("const" = "loop"))]
    _type: String,
    /// A short name that no other codon or loop of the hank has.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub id: String,
    /// The name that people read.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub name: String,
    /// A note for readers.
    #[serde(rename = "description")]
    _description: Option<String>,
    /// What ends the loop, such as {"type": "iterationLimit", "limit": 3}.
    #[serde(default)]
    #[schemars(!default)]
    pub terminate_on: TerminateOn,
    /// The codons of one iteration.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub codons: List<Codon>,
    /// The budget of all iterations together.
    pub budget: Option<PoolBudget>,
    /// Globs of files to move to rigArchive/ when the loop ends.
    #[serde(default)]
    pub archive_on_success: Vec<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum TerminateOn {
    /// Stop after a number of iterations.
    IterationLimit {
        /// The number of iterations.
        #[schemars(range(min = 1))]
        limit: u32,
    },
    /// Stop when the conversation fills the model's context.
    ContextExceeded,
    /// Stop when a command succeeds. It runs in the workspace after each iteration.
    CommandSucceeds {
        /// It goes to the system shell.
        #[schemars(length(min = 1))]
        run: String,
        /// It is the most iterations. If the command still fails after them, the run fails.
        #[schemars(range(min = 1))]
        limit: u32,
        /// Seconds after which the command is ended and has failed. The default is 600.
        #[schemars(extend("exclusiveMinimum" = 0))]
        timeout_seconds: Option<f64>,
    },
}

impl Default for TerminateOn {
    fn default() -> Self {
        Self::IterationLimit { limit: 1 }
    }
}

/// One task for one agent.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Codon {
    #[serde(rename = "type")]
    #[schemars(extend("const" = "codon"))]
    _type: Option<String>,
    /// A short name that no other codon or loop of the hank has.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub id: String,
    /// The name that people read.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub name: String,
    /// A note for readers.
    pub description: Option<String>,
    /// Such as "haiku" or "anthropic/claude-haiku-4-5". Required unless a global model is set.
    pub model: Option<String>,
    /// The agent that runs this codon.
    pub harness: Option<HarnessChoice>,
    /// "fresh" starts a conversation, and "continue-previous" goes on with the last codon's.
    #[serde(default)]
    #[schemars(!default)]
    pub continuation_mode: ContinuationMode,
    /// Files that make up the prompt. They win over promptText.
    pub prompt_file: Option<Refs>,
    /// The prompt itself.
    pub prompt_text: Option<String>,
    /// Files that are added to the system prompt.
    pub append_system_prompt_file: Option<Refs>,
    /// Text that is added to the system prompt.
    pub append_system_prompt_text: Option<String>,
    /// Steps that prepare the workspace before the agent starts.
    #[serde(default)]
    pub rig_setup: List<RigStep>,
    /// Globs of the files to watch and to save in checkpoints.
    #[serde(default)]
    pub checkpointed_files: Vec<String>,
    /// Variables for the agent and for this codon's commands.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// What to copy to the output directory when the codon completes.
    #[serde(default)]
    pub output_files: List<OutputGroup>,
    /// Watchers of this codon's events.
    #[serde(default)]
    pub sentinels: List<SentinelEntry>,
    /// Globs of files to move to rigArchive/ when the codon completes.
    #[serde(default)]
    pub archive_on_success: Vec<String>,
    /// What a failure does. The default is "abort".
    pub on_failure: Option<OnFailure>,
    pub retry_config: Option<RetryConfig>,
    /// A prompt that is sent again after each success, until the context is full.
    pub exhaust_with_prompt: Option<String>,
    /// How often exhaustWithPrompt may be sent. The default is 100.
    #[schemars(range(min = 1))]
    pub max_extensions: Option<u32>,
    /// Whether a full context is summarised instead of ending the codon.
    #[serde(default)]
    pub auto_compact: bool,
    pub context: Option<ContextKeys>,
    /// Seconds that the model may stay silent.
    #[schemars(range(min = 1, max = 1800))]
    pub shim_idle_timeout: Option<u32>,
    pub budget: Option<CodonBudget>,
    #[serde(default)]
    pub sandbox: SandboxKeys,
    #[serde(default)]
    pub permissions: PermissionKeys,
    #[serde(default)]
    pub auto_mode: AutoModeKeys,
    /// MCP servers by name. Their tools are called mcp__<name>__<tool>.
    #[serde(default)]
    pub mcp_servers: BTreeMap<String, McpServerKeys>,
    /// The outside tools that the agent gets: WebFetch, Agent, mcp__<server> or mcp__<server>__<tool>.
    /// Naming one of Bash, Read, Write, Edit, Grep and Glob leaves out the others.
    pub tools: Option<Vec<String>>,
    /// Whether a person must approve before the codon starts.
    #[serde(default)]
    pub require_approval: bool,
    /// Checks that must pass before the codon counts as completed.
    #[serde(default)]
    pub verify: List<Check>,
    /// How often failed checks go back to the agent. The default is 2.
    #[schemars(range(max = 100))]
    pub max_repairs: Option<u32>,
    /// Models that take over, in this order, when a provider runs out of credit or stays down.
    pub fallback_models: Option<Vec<String>>,
    /// Seconds that the codon may wait in all for a rate or usage limit to reset. 0 never waits.
    pub wait_for_quota_seconds: Option<u32>,
}

/// One check of a codon's work. It has one of run, files and json.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Check {
    /// A shell command that must succeed in the workspace.
    #[schemars(length(min = 1))]
    pub run: Option<String>,
    /// Seconds after which the command is ended and has failed. The default is 600.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub timeout_seconds: Option<f64>,
    /// Globs that must each match a file in the workspace.
    #[schemars(length(min = 1))]
    pub files: Option<Vec<String>>,
    /// A file in the workspace that must hold JSON.
    #[schemars(length(min = 1))]
    pub json: Option<String>,
    /// A JSON Schema file in the hank directory, which that JSON must fit.
    pub schema: Option<String>,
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

/// Limits on one attempt of a codon.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CodonBudget {
    /// US dollars.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub max_dollars: Option<f64>,
    /// Seconds since the agent started.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub max_time_seconds: Option<f64>,
    /// Output tokens, summed over all replies.
    #[schemars(range(min = 1))]
    pub max_output_tokens: Option<u64>,
    /// The input and output tokens of any one reply.
    #[schemars(range(min = 1))]
    pub max_context_tokens: Option<u64>,
    /// The default is the loop's value, then the hank's. With none, the run goes on and is incomplete.
    pub on_exceeded: Option<OnExceeded>,
}

/// Limits that several codons draw on.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PoolBudget {
    /// US dollars.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub max_dollars: Option<f64>,
    /// Seconds.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub max_time_seconds: Option<f64>,
    #[serde(default)]
    pub allocation: Allocation,
    /// The fraction of maxDollars for each child, by id. It needs a proportional allocation.
    #[schemars(extend(
        "additionalProperties" = { "type": "number", "exclusiveMinimum": 0, "maximum": 1 }
    ))]
    pub shares: Option<BTreeMap<String, f64>>,
    /// The default for the codons inside.
    pub on_exceeded: Option<OnExceeded>,
}

/// Whether a codon that reaches a limit ends as a success, fails, or pauses the run. The run's own
/// ceiling pauses unless this is "fail".
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnExceeded {
    Complete,
    Fail,
    /// Stop the run with exit code 75. A higher limit continues inside the codon.
    Pause,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum RigStep {
    /// Copies a file or a tree from the hank directory into the workspace.
    Copy {
        copy: CopyPaths,
        /// Whether the next step runs even if this one fails.
        #[serde(default)]
        allow_failure: bool,
    },
    /// Runs a shell command.
    Command {
        command: Command,
        /// Whether the next step runs even if this one fails.
        #[serde(default)]
        allow_failure: bool,
        /// The same as command.timeoutSeconds, which wins.
        #[schemars(extend("exclusiveMinimum" = 0))]
        timeout_seconds: Option<f64>,
    },
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct CopyPaths {
    /// A path inside the hank directory.
    pub from: String,
    /// The full name of the copy in the workspace. Whatever is there is replaced.
    #[schemars(length(min = 1))]
    pub to: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    /// A command line for the system shell.
    #[schemars(length(min = 1))]
    pub run: String,
    /// The workspace ("project", the default), or in a rig the target of its latest copy.
    #[serde(default)]
    pub working_directory: WorkingDirectory,
    /// Seconds after which the command is ended and fails. The default is no limit.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub timeout_seconds: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WorkingDirectory {
    #[default]
    Project,
    LastCopied,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OutputGroup {
    /// Globs of the files to copy.
    #[schemars(length(min = 1))]
    pub copy: Vec<String>,
    /// Commands that must succeed first.
    #[serde(default)]
    pub before_copy: List<BeforeCopy>,
    /// Whether the globs may match nothing. Otherwise that is a failed check.
    #[serde(default)]
    pub optional: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum BeforeCopy {
    /// Runs a shell command in the workspace.
    Command {
        command: Command,
        /// The same as command.timeoutSeconds, which wins.
        #[schemars(extend("exclusiveMinimum" = 0))]
        timeout_seconds: Option<f64>,
    },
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

/// A path inside the hank directory, or a list of them.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged)]
pub enum Refs {
    One(String),
    Many(Vec<String>),
}

impl Refs {
    /// Each path with its position, given the position of the key.
    pub fn located<'a>(&self, at: &At<'a>) -> Vec<(At<'a>, &str)> {
        match self {
            Self::One(path) => vec![(at.clone(), path)],
            Self::Many(paths) => (0..).zip(paths).map(|(i, path)| (at.index(i), &**path)).collect(),
        }
    }
}

impl JsonSchema for Refs {
    fn schema_name() -> Cow<'static, str> {
        "Paths".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "array"], "items": { "type": "string" } })
    }
}

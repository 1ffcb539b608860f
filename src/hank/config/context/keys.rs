//! The `context` block as it is written. The doc comments are the descriptions that editors show.
//! The names are those of OpenWolf and Hawa Code, which is why they mix two styles.

use crate::hank::harnesses::HarnessKind;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

/// Spend fewer tokens on the same work. An empty block turns on every part that calls no model.
/// Otherwise each key turns on only its own part.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContextKeys {
    /// True turns on every part that calls no model. False turns the whole block off.
    pub enabled: Option<bool>,
    /// The language that the agent replies in, such as "German".
    #[schemars(length(min = 1, max = 100))]
    pub language: Option<String>,
    /// Standing rules, which the agent is given at the start and again at an interval.
    #[schemars(inner(length(min = 1, max = 1000)))]
    pub rules: Option<Vec<String>>,
    /// How many rounds of tool calls lie between two reminders. The default is 25; 0 is never.
    pub reinjection_interval: Option<u32>,
    /// For the note on earlier codons that a fresh codon gets. The default is 1500; 0 is no note.
    pub session_digest_budget_tokens: Option<u32>,
    /// session_digest_budget_tokens for one harness.
    #[serde(default)]
    pub budgets: BTreeMap<HarnessKind, u32>,
    #[serde(default)]
    pub bash: BashKeys,
    #[serde(default)]
    pub reads: ReadKeys,
    #[serde(default)]
    pub anatomy: AnatomyKeys,
    #[serde(default)]
    pub task_review: ReviewKeys,
    #[serde(default, rename = "sessionSummary")]
    pub session_summary: SummaryKeys,
    #[serde(default, rename = "autoMemory")]
    pub auto_memory: MemoryKeys,
    #[serde(default, rename = "autoDream")]
    pub auto_dream: DreamKeys,
    #[serde(default)]
    pub cerebrum: CerebrumKeys,
}

/// What happens to the output of shell commands.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BashKeys {
    /// Whether a test or build command is advised, once, to log its output. The default is "suggest".
    pub filter_mode: Option<FilterMode>,
    #[serde(default)]
    pub governor: GovernorKeys,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FilterMode {
    Suggest,
    Off,
}

/// Shortens long output, and says where the whole is.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GovernorKeys {
    /// The most that any family gets. The default is "replace".
    pub mode: Option<GovernorMode>,
    /// The estimated size from which it acts, and the most that a short form has. The default is 2000.
    #[schemars(range(min = 100, max = 100_000))]
    pub threshold_tokens: Option<u32>,
    #[serde(default)]
    pub families: FamilyKeys,
}

/// "replace" shortens the output, and "suggest" keeps it and adds advice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GovernorMode {
    Off,
    Suggest,
    Replace,
}

/// The mode for each kind of command. The first three default to "replace", the rest to "suggest".
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FamilyKeys {
    pub grep_flood: Option<GovernorMode>,
    pub file_print: Option<GovernorMode>,
    pub git_show: Option<GovernorMode>,
    pub test: Option<GovernorMode>,
    pub build: Option<GovernorMode>,
    pub unknown: Option<GovernorMode>,
}

/// What happens when the agent reads a file.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadKeys {
    /// For a second read of an unchanged file. The default is "deny".
    pub duplicate_mode: Option<DuplicateMode>,
    /// Whether a large source file comes with an outline. The default is true.
    pub skeleton_hints: Option<bool>,
}

/// "deny" gives a note instead of the text, and the text on a retry. "warn" gives both.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DuplicateMode {
    Deny,
    Warn,
    Off,
}

/// The index of the workspace and the data.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AnatomyKeys {
    /// Files beyond this many are left out, and the index says so. The default is 500; 0 is no index.
    #[schemars(range(max = 100_000))]
    pub max_files: Option<u32>,
    /// Characters. The default is 100.
    #[schemars(range(max = 1000))]
    pub max_description_length: Option<u32>,
    /// Names of files or folders, or "*.ext". They replace the usual dependency and build folders.
    pub exclude_patterns: Option<Vec<String>>,
    /// The default is true.
    pub respect_gitignore: Option<bool>,
}

/// Advises the agent to reconsider. It never stops it.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReviewKeys {
    /// The default is true.
    pub enabled: Option<bool>,
    /// Failed commands in a row. The default is 2.
    #[schemars(range(min = 1))]
    pub failure_threshold: Option<u32>,
    /// Of work since the start or the last note. The default is 5.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub interval_minutes: Option<f64>,
    /// The least time between two notes. The default is 5.
    #[schemars(range(min = 0))]
    pub cooldown_minutes: Option<f64>,
}

/// A summary that the codon's model keeps up in the background, for compaction to use. Only a
/// codon with autoCompact keeps one.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SummaryKeys {
    /// The default is false.
    pub enabled: Option<bool>,
    #[serde(default)]
    pub config: SummaryPace,
}

/// When the summary is written.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SummaryPace {
    /// The size of the conversation at the first summary. The default is 10000.
    pub minimum_message_tokens_to_init: Option<u32>,
    /// Its growth before the next. The default is 5000.
    pub minimum_tokens_between_update: Option<u32>,
    /// The tool calls before the next. The default is 3.
    pub tool_calls_between_updates: Option<u32>,
}

/// Notes that a model writes at the end of a run, for later executions of this hank.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MemoryKeys {
    /// The default is false.
    pub enabled: Option<bool>,
    /// The least work to learn from, in estimated tokens. The default is 3000.
    pub min_tokens: Option<u32>,
    /// The least work to learn from, in model replies. The default is 3.
    pub min_turns: Option<u32>,
}

/// Has a model merge and prune the notes of autoMemory.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DreamKeys {
    /// The default is false.
    pub enabled: Option<bool>,
    /// The least time since the last consolidation. The default is 24.
    pub min_hours: Option<u32>,
    /// The least number of runs that were learnt from since then. The default is 5.
    pub min_sessions: Option<u32>,
}

/// The notes of autoMemory.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CerebrumKeys {
    /// The size that consolidation aims at. The default is 2000.
    #[schemars(range(min = 100, max = 20_000))]
    pub max_tokens: Option<u32>,
}

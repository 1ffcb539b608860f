//! Shapes that events and state share.

use std::fmt;
use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{ItemId, Time};

/// `input_tokens` excludes both kinds of cached tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Tokens {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_creation_tokens: u64,
    pub cache_read_tokens: u64,
    /// What the provider said that this one reply cost. No sum of replies has it.
    #[serde(skip)]
    pub billed: Option<Billed>,
}

/// A provider's own figure, in billionths of a dollar.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Billed(u64);

impl Billed {
    pub fn of(dollars: f64) -> Option<Self> {
        (dollars >= 0.0).then(|| Self((dollars * 1e9).round() as u64))
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

impl Tokens {
    /// All four kinds together: for one reply, how much of the context window it filled.
    pub fn total(&self) -> u64 {
        self.input_tokens
            .saturating_add(self.output_tokens)
            .saturating_add(self.cache_creation_tokens)
            .saturating_add(self.cache_read_tokens)
    }

    pub fn combine(self, other: Tokens, operation: fn(u64, u64) -> u64) -> Tokens {
        Tokens {
            input_tokens: operation(self.input_tokens, other.input_tokens),
            output_tokens: operation(self.output_tokens, other.output_tokens),
            cache_creation_tokens: operation(
                self.cache_creation_tokens,
                other.cache_creation_tokens,
            ),
            cache_read_tokens: operation(self.cache_read_tokens, other.cache_read_tokens),
            billed: None,
        }
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, other: Tokens) {
        *self = self.combine(other, u64::saturating_add);
    }
}

/// One model's part of a harness's closing totals.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ModelUsage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_input_tokens: Option<u64>,
    pub cache_creation_input_tokens: Option<u64>,
    #[serde(rename = "costUSD")]
    pub cost_usd: f64,
    #[serde(flatten)]
    pub passed_through: serde_json::Map<String, serde_json::Value>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    #[serde(rename = "type")]
    pub kind: FailureType,
    pub retriable: bool,
    #[serde(default)]
    pub message: String,
    pub sentinel_refs: Option<Vec<String>>,
    pub retry_after_ms: Option<u64>,
}

impl Failure {
    pub fn new(kind: FailureType, retriable: bool, message: impl Into<String>) -> Self {
        Self { kind, retriable, message: message.into(), sentinel_refs: None, retry_after_ms: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FailureType {
    Timeout,
    RateLimit,
    ApiError,
    SentinelLoadFailure,
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exceeded {
    pub currency: Currency,
    pub limit: f64,
    pub used: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Currency {
    Cost,
    Duration,
    OutputTokens,
    ContextTokens,
}

/// How a run or a loop divides its dollars among its children.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Allocation {
    #[default]
    Shared,
    Proportional,
    ProportionalStrict,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CodonStatus {
    Preparing,
    Starting,
    Initializing,
    Running,
    CompletingSentinels,
    Completed,
    Failed,
    Skipped,
}

impl CodonStatus {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Skipped)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CheckpointType {
    RigSetup,
    Completed,
    Error,
    Skipped,
}

impl fmt::Display for CheckpointType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoopContext {
    pub loop_id: ItemId,
    pub iteration: u32,
    pub codon_index_in_loop: usize,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileNode {
    pub name: String,
    pub path: String,
    pub is_directory: bool,
    pub last_modified: Option<Time>,
    pub children: Vec<FileNode>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PathError {
    pub path: String,
    pub error: String,
}

/// The front matter of a codon's first prompt file.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PromptMetadata {
    pub name: Option<String>,
    pub description: Option<String>,
    pub tags: Option<Vec<String>>,
    pub version: Option<String>,
    pub author: Option<String>,
}

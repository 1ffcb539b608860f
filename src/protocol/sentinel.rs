//! What clients are told about sentinels.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::{CodonId, Time};

/// The payload of a `sentinel.*` event.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(inline)]
pub struct SentinelEvent<T> {
    pub sentinel_id: String,
    pub codon_id: CodonId,
    #[serde(flatten)]
    pub detail: T,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SentinelLoaded {
    pub model: String,
    pub trigger_type: TriggerType,
    pub execution_strategy: StrategyName,
    pub conversational: bool,
    pub source: SentinelSource,
    pub source_path: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SentinelTriggered {
    pub trigger_number: u64,
    pub strategy: StrategyName,
    pub event_count: usize,
    /// The calls still waiting behind this one.
    pub queue_size: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SentinelOutput {
    pub trigger_number: u64,
    #[serde(flatten)]
    pub answer: SentinelAnswer,
    pub cost: f64,
    pub tokens: SentinelTokens,
    pub event_count: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "outputType", content = "content", rename_all = "lowercase")]
pub enum SentinelAnswer {
    Text(String),
    Structured(Value),
}

/// `input` includes cached tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
pub struct SentinelTokens {
    pub input: u64,
    pub output: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SentinelError {
    pub error_type: SentinelErrorType,
    pub message: String,
    pub retriable: bool,
    pub consecutive_failure_count: u32,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SentinelUnloaded {
    pub reason: UnloadReason,
    pub error_type: Option<FatalErrorType>,
    pub final_cost: f64,
    pub llm_call_count: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TriggerType {
    Event,
    Sequence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StrategyName {
    Immediate,
    Debounce,
    Count,
    TimeWindow,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SentinelSource {
    File,
    Inline,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
pub enum SentinelErrorType {
    #[serde(rename = "llm-call-failed")]
    ModelCall,
    #[serde(rename = "template-render-failed")]
    Template,
    #[serde(rename = "file-write-failed")]
    FileWrite,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UnloadReason {
    CodonComplete,
    FatalError,
    ConsecutiveFailures,
    Shutdown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FatalErrorType {
    /// The model cannot give structured output.
    Configuration,
    /// A script ran out of time or memory.
    Resource,
}

/// One sentinel of one attempt, in `state.json`.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SentinelState {
    pub id: String,
    pub model: String,
    pub loaded_at: Time,
    pub unloaded_at: Option<Time>,
    /// Calls that succeeded.
    pub llm_call_count: u64,
    #[serde(rename = "failedLLMCalls")]
    pub failed_llm_calls: u64,
    pub last_llm_call_at: Option<Time>,
    pub total_triggers: u64,
    pub total_cost: f64,
    pub status: SentinelStatus,
    /// Never `shutdown`, which readers of `state.json` do not know.
    pub unload_reason: Option<UnloadReason>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SentinelStatus {
    Active,
    Unloaded,
}

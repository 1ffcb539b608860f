//! A sentinel as its author writes it, in a file of its own or inline in a codon.

mod checks;
mod events;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// Watches a codon's events and records a model's answer about those that match.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SentinelConfig {
    /// For editors. It has no effect.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// Unique within the codon: lowercase letters, numbers and hyphens.
    #[schemars(regex(pattern = "^[a-z0-9-]+$"))]
    pub id: String,
    /// The name that people read.
    #[schemars(length(min = 1))]
    pub name: String,
    /// What the sentinel is for.
    pub description: Option<String>,
    /// The model to ask, such as `anthropic/claude-haiku-4-5`. Model overrides leave it alone.
    pub model: String,
    pub trigger: Trigger,
    pub execution: Execution,
    /// Template files for the user message, relative to the file that names them.
    pub user_prompt_file: Option<Files>,
    /// A template for the user message. It follows the files.
    pub user_prompt_text: Option<String>,
    /// Template files for the system prompt, relative to the file that names them.
    pub system_prompt_file: Option<Files>,
    /// A template for the system prompt. It follows the files.
    pub system_prompt_text: Option<String>,
    pub conversational: Option<Conversational>,
    pub structured_output: Option<StructuredOutput>,
    #[serde(default)]
    pub llm_params: LlmParams,
    #[serde(default)]
    pub output: Output,
    /// What precedes each answer in a text log; `\n---\n` by default.
    pub join_string: Option<String>,
    #[serde(default)]
    pub error_handling: ErrorHandling,
    #[serde(default)]
    pub report_to_websocket: ReportToWebsocket,
}

/// One file or a list of files.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a path or a list of paths")]
pub enum Files {
    One(String),
    Many(Vec<String>),
}

/// Which events are a match.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Trigger {
    /// Each event of a listed type that meets all conditions.
    Event {
        /// Event types, or `*` for all.
        #[schemars(with = "Vec<events::EventType>", length(min = 1))]
        on: Vec<String>,
        #[serde(default)]
        conditions: Vec<Condition>,
    },
    /// Several events in a given order.
    #[serde(rename_all = "camelCase")]
    Sequence {
        interest_filter: InterestFilter,
        /// The steps, oldest first.
        #[schemars(length(min = 1))]
        pattern: Vec<SequenceStep>,
        #[serde(default)]
        options: SequenceOptions,
    },
}

/// The events that a sequence sees. Others do not interrupt it.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
pub struct InterestFilter {
    /// Event types, or `*` for all.
    #[schemars(with = "Vec<events::EventType>", length(min = 1))]
    pub on: Vec<String>,
}

/// One event of a sequence.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[schemars(rename = "Step")]
pub struct SequenceStep {
    /// An event type, or `*` for any.
    #[serde(rename = "type")]
    #[schemars(with = "events::EventType")]
    pub event_type: String,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
pub struct SequenceOptions {
    /// Whether the steps must follow each other directly; true by default.
    pub consecutive: Option<bool>,
}

/// A test of one field of an event. A missing field fails every test.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
pub struct Condition {
    pub operator: Operator,
    /// Keys joined by dots, starting inside the event's `data`.
    pub path: String,
    /// What the field is compared with.
    pub value: Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Operator {
    Equals,
    NotEquals,
    In,
    NotIn,
    Contains,
    Matches,
    GreaterThan,
    LessThan,
}

/// How matches are gathered into model calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(tag = "strategy", rename_all = "camelCase")]
pub enum Execution {
    /// One call for each match.
    Immediate,
    /// One call when the matches pause.
    Debounce {
        /// How long the pause is.
        #[schemars(range(min = 1, max = 300_000))]
        milliseconds: u64,
    },
    /// One call for each full batch.
    Count {
        /// The events in a batch.
        #[schemars(range(min = 1, max = 1000))]
        threshold: u64,
    },
    /// One call for each period that had a match.
    TimeWindow {
        /// How long a period is.
        #[schemars(range(min = 1, max = 3_600_000))]
        milliseconds: u64,
    },
}

/// Makes each call carry the earlier questions and answers.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Conversational {
    pub trimming_strategy: Trimming,
    /// True keeps the sentinel loaded through any number of failed calls. False unloads it at
    /// `errorHandling.maxConsecutiveFailures`.
    pub continue_on_error: Option<bool>,
}

/// How much of a conversation is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Trimming {
    /// The newest turns. A turn is a question and its answer.
    #[serde(rename_all = "camelCase")]
    MaxTurns {
        #[schemars(range(min = 1, max = 100))]
        max_turns: u64,
    },
    /// The newest turns that fit in so many tokens.
    #[serde(rename_all = "camelCase")]
    MaxTokens {
        #[schemars(range(min = 1, max = 100_000))]
        max_tokens: u64,
    },
}

/// Asks for JSON of a given shape instead of text.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StructuredOutput {
    pub output: StructuredKind,
    /// A Zod expression or a JSON Schema, as text. For `array` it describes one element.
    pub schema_str: Option<String>,
    /// A file that holds what `schemaStr` would.
    pub schema_file: Option<String>,
    /// The possible answers of an `enum`.
    #[schemars(length(min = 1))]
    pub enum_values: Option<Vec<String>>,
    /// A name for the schema, as a hint to the model.
    pub schema_name: Option<String>,
    /// A description of the schema, as a hint to the model.
    pub schema_description: Option<String>,
}

/// What an answer is: one object, a list, or one of some strings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StructuredKind {
    Object,
    Array,
    Enum,
}

/// How the model is called.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LlmParams {
    /// 0 by default.
    #[schemars(range(min = 0, max = 2))]
    pub temperature: Option<f64>,
    /// The longest answer; 8192 by default.
    #[schemars(range(min = 1, max = 100_000))]
    pub max_output_tokens: Option<u64>,
    /// How often a failed request is repeated; 2 by default.
    #[schemars(range(max = 5))]
    pub max_retries: Option<u32>,
}

/// Where answers are written. A name with a `/` is in the workspace; a bare name is in
/// `.hankweave/sentinels/outputs/<id>/`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    pub format: Option<TextFormat>,
    /// The log, to which every answer is appended.
    pub file: Option<String>,
    /// A file that holds only the newest answer.
    pub last_value_file: Option<String>,
}

/// How a text answer is written: as it is (the default), or as a line of JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TextFormat {
    Text,
    Jsonl,
}

/// When a failing sentinel is unloaded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ErrorHandling {
    /// The failed calls in a row that unload it. By default 3 for an `immediate` sentinel with no
    /// conversation, and no limit for others.
    #[schemars(range(min = 1))]
    pub max_consecutive_failures: Option<u32>,
    /// Whether it is unloaded when a script runs out of time or memory, or when its model cannot
    /// give structured output; true by default.
    pub unload_on_fatal_error: Option<bool>,
}

/// Which of its events reach clients and the journal. All do by default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
pub struct ReportToWebsocket {
    /// `sentinel.loaded` and `sentinel.unloaded`.
    pub lifecycle: Option<bool>,
    /// `sentinel.error`.
    pub errors: Option<bool>,
    /// `sentinel.output`.
    pub outputs: Option<bool>,
    /// `sentinel.triggered`.
    pub triggers: Option<bool>,
}

/// How one codon uses a sentinel.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EntrySettings {
    /// Whether the codon fails when the sentinel cannot load, instead of running without it.
    #[serde(default)]
    pub fail_codon_if_not_loaded: bool,
    #[serde(default)]
    pub output_paths: OutputPaths,
    /// Wins over the sentinel's own, key by key.
    #[serde(default)]
    pub report_to_websocket: ReportToWebsocket,
}

/// Wins over the sentinel's own `output`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutputPaths {
    /// The log, to which every answer is appended.
    pub log_file: Option<String>,
    /// A file that holds only the newest answer.
    pub last_value_file: Option<String>,
}

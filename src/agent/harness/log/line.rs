//! The types of the lines in an agent log.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_with::{apply, skip_serializing_none};

use crate::protocol::{AgentMessage, Billed, FaultKind, ModelUsage, Tokens};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Line {
    System(System),
    Assistant(Turn),
    User(Turn),
    Result(ResultLine),
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum System {
    Init(Init),
    CompactBoundary(Compaction),
    ApiRetry(Retry),
    /// Our own: the final usage of a reply whose `assistant` lines were written as it streamed.
    Usage(Turn),
    /// Our own: this call's requests pass our gateway, so only `Booked` lines count as spend.
    Gateway,
    /// Our own: the usage of one reply, as the gateway saw it.
    Booked(Turn),
    /// Our own: the lines that follow go on with a codon that was cut short, here or in another log.
    Resumed(Resumed),
    /// Our own: the context economy changed the size of a tool result.
    Economy(Resized),
    /// Our own: what the agent was asked.
    Prompt {
        text: String,
    },
    /// Our own: a person's message was handed to the agent. A kill can repeat the line.
    Message(AgentMessage),
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Init {
    pub cwd: String,
    pub session_id: String,
    pub tools: Vec<String>,
    pub model: String,
    #[serde(rename = "permissionMode")]
    pub permission_mode: String,
    #[serde(rename = "apiKeySource")]
    pub api_key_source: String,
}

#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    pub session_id: Option<String>,
    pub compact_metadata: Option<CompactMetadata>,
}

#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CompactMetadata {
    pub trigger: String,
    pub pre_tokens: Option<u64>,
    pub post_tokens: Option<u64>,
}

#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    pub attempt: u32,
    pub max_retries: u32,
    pub retry_delay_ms: f64,
    pub error_status: Option<u16>,
    pub error: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Resumed {
    /// How many prompts of the codon came before the one that they answer.
    pub turn: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Resized {
    pub bytes_before: usize,
    pub bytes_after: usize,
}

/// An `assistant` or `user` line.
#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub message: Message,
    /// The tool call that started the subagent whose line this is.
    pub parent_tool_use_id: Option<String>,
    /// Claude Code's code for the API failure that this line describes.
    pub error: Option<String>,
}

#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub id: Option<String>,
    /// `message` in an assistant line.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub role: String,
    pub model: Option<String>,
    pub content: Content,
    pub usage: Option<Usage>,
    pub stop_reason: Option<String>,
}

/// A bare string reads as one text block.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Content(pub Vec<Block>);

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let block = |value| serde_json::from_value(value).unwrap_or(Block::Other);
        Ok(Self(match Value::deserialize(deserializer)? {
            Value::String(text) => vec![Block::Text { text }],
            Value::Array(blocks) => blocks.into_iter().map(block).collect(),
            _ => Vec::new(),
        }))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
    },
    Thinking {
        thinking: String,
    },
    ToolUse {
        #[serde(default)]
        id: String,
        name: String,
        #[serde(default = "empty_object")]
        input: Value,
    },
    ToolResult {
        #[serde(default)]
        tool_use_id: String,
        #[serde(default, deserialize_with = "result_text")]
        content: String,
        #[serde(default, deserialize_with = "lenient")]
        is_error: bool,
    },
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_creation_input_tokens: u64,
    pub cache_read_input_tokens: u64,
    /// The provider's own figure, in dollars.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

impl From<Usage> for Tokens {
    fn from(usage: Usage) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cache_creation_tokens: usage.cache_creation_input_tokens,
            cache_read_tokens: usage.cache_read_input_tokens,
            billed: usage.cost.and_then(Billed::of),
        }
    }
}

impl From<Tokens> for Usage {
    fn from(tokens: Tokens) -> Self {
        Self {
            input_tokens: tokens.input_tokens,
            output_tokens: tokens.output_tokens,
            cache_creation_input_tokens: tokens.cache_creation_tokens,
            cache_read_input_tokens: tokens.cache_read_tokens,
            cost: tokens.billed.map(Billed::dollars),
        }
    }
}

impl From<&ModelUsage> for Usage {
    fn from(usage: &ModelUsage) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cache_creation_input_tokens: usage.cache_creation_input_tokens.unwrap_or(0),
            cache_read_input_tokens: usage.cache_read_input_tokens.unwrap_or(0),
            cost: None,
        }
    }
}

/// The `result` line that closes one prompt. Its figures cover that prompt alone.
#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ResultLine {
    /// `success`, or a name that starts with `error`. `success` with `is_error` is a failure.
    pub subtype: String,
    pub is_error: bool,
    pub duration_ms: u64,
    pub duration_api_ms: u64,
    pub num_turns: u64,
    pub result: String,
    pub errors: Option<Vec<String>>,
    /// `prompt_too_long` and `blocking_limit` mean a full context.
    pub terminal_reason: Option<String>,
    pub api_error_status: Option<u16>,
    /// Our own: the kind of the failure where its writer knows it, so that no reader has to guess.
    pub fault_kind: Option<FaultKind>,
    pub session_id: Option<String>,
    pub total_cost_usd: Option<f64>,
    pub usage: Option<Usage>,
    #[serde(rename = "modelUsage")]
    pub model_usage: Option<BTreeMap<String, ModelUsage>>,
}

fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).unwrap_or_default())
}

fn empty_object() -> Value {
    Value::Object(serde_json::Map::new())
}

fn result_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let part = |block: &Value| match (block["text"].as_str(), block["type"].as_str()) {
        (Some(text), _) => text.to_owned(),
        (None, Some(kind)) => format!("[{kind}]"),
        (None, None) => block.to_string(),
    };
    Ok(match Value::deserialize(deserializer)? {
        Value::Null => String::new(),
        Value::String(text) => text,
        Value::Array(blocks) => blocks.iter().map(part).collect::<Vec<_>>().join("\n"),
        other => serde_json::to_string_pretty(&other).unwrap_or_default(),
    })
}

//! Questions to a person, and refusals of tool calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::CodonId;

/// With no tool, it asks whether the codon may start.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub request_id: String,
    pub codon_id: CodonId,
    pub tool_use_id: Option<String>,
    pub tool_name: Option<String>,
    pub tool_input: Option<Value>,
    /// Why it is asked.
    pub reason: String,
}

impl Question {
    pub fn new(codon_id: CodonId, reason: String) -> Self {
        let request_id = uuid::Uuid::new_v4().to_string();
        Self { request_id, codon_id, tool_use_id: None, tool_name: None, tool_input: None, reason }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Resolution {
    Allowed,
    Refused,
    NobodyThere,
    TimedOut,
    /// The codon or the run ended first.
    Withdrawn,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Denial {
    pub codon_id: CodonId,
    pub tool_use_id: String,
    pub tool_name: String,
    pub by: Denier,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Denier {
    Rule,
    Person,
    /// It needed a person's answer, and got none.
    Nobody,
    AutoMode,
}

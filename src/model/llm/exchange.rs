//! One request to a model, and what can come of it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Block, Message, Search, Searches, ToolCall};
use crate::model::catalog::Model;
use crate::protocol::{Fault, Tokens};

#[derive(Debug, Clone, Copy, Default)]
pub struct Request<'a> {
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [Tool],
    /// Offers the provider's web search, in place of `tools`. It must have passed [`Search::check`].
    pub search: Option<&'a Search>,
    /// Never more than the model's own limit, which is also the default.
    pub max_output: Option<u64>,
    /// Left out for a model that refuses it.
    pub temperature: Option<f64>,
    /// A JSON Schema for the reply's text. The provider is asked to follow it, and the caller checks.
    pub schema: Option<&'a Value>,
    /// Lets a reasoning model think, as agents do. An effort suffix on the model implies this.
    pub think: bool,
    /// Names a conversation that later requests extend, which turns on the provider's prompt cache.
    /// A lone request leaves it out, since a write to the cache costs extra.
    pub conversation: Option<&'a str>,
}

#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// The JSON Schema of an object.
    pub parameters: Value,
}

/// How one try ended. Each case holds what the provider had reported as spent.
#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Reply(Reply),
    /// Whatever part of a reply had come is discarded.
    Failed {
        fault: Fault,
        tokens: Tokens,
    },
    Cancelled {
        tokens: Tokens,
    },
}

impl Answer {
    /// The dollars that its web searches add to the price of its tokens. A biller's own figure
    /// includes them.
    pub fn search_fee(&self, model: &Model) -> f64 {
        let is_billed = self.tokens().billed.is_some_and(|billed| billed.dollars() > 0.0);
        match self {
            Self::Reply(reply) if !is_billed => reply.searches.fee(model),
            _ => 0.0,
        }
    }

    pub fn tokens(&self) -> Tokens {
        match self {
            Self::Reply(Reply { tokens, .. })
            | Self::Failed { tokens, .. }
            | Self::Cancelled { tokens } => *tokens,
        }
    }
}

/// A reply that the provider streamed to its end.
#[derive(Debug, Clone, PartialEq)]
pub struct Reply {
    pub id: String,
    /// `<provider>/<id>` of the model that was asked.
    pub model: String,
    /// In wire order. There may be none.
    pub blocks: Vec<Block>,
    pub stop: StopReason,
    pub tokens: Tokens,
    pub searches: Searches,
}

impl Reply {
    /// The text blocks, joined.
    pub fn text(&self) -> String {
        let texts = self.blocks.iter().filter_map(|block| match block {
            Block::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.blocks.iter().filter_map(|block| match block {
            Block::ToolCall(call) => Some(call),
            _ => None,
        })
    }

    /// The reply as the next message of its conversation.
    pub fn message(&self) -> Message {
        Message::Assistant { model: self.model.clone(), content: self.blocks.clone() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    /// The model is done, and the reply holds no call.
    EndTurn,
    /// The reply holds at least one call, or its server says so and has lost the call.
    ToolUse,
    /// The output limit cut the reply. A call that it cut is [`super::Arguments::Unparsable`].
    MaxTokens,
    /// The model declined, or the provider's filter stopped it.
    Refusal,
}

//! The records of a transcript file, and the conversation that they add up to.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::agent::tools::{self, Change};
use crate::model::llm::{Message, Part, StopReason, ToolResult};
use crate::protocol::SessionId;
use crate::support::tokens;

/// Version 1 has the same entries, with no checksums and no mirror.
pub const VERSION: u32 = 2;

const TOKENS_PER_IMAGE: u64 = 1600;

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub hankweave_transcript: u32,
    pub session: SessionId,
    /// Relative to the execution directory.
    pub continues: Option<PathBuf>,
    /// Fixed for the attempt, so that an agent that edits `AGENTS.md` keeps its prompt cache.
    pub system: String,
    /// How far the interrupted attempt that this one resumes had come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumes: Option<Turn>,
}

/// Progress on the codon's newest prompt. It cannot be derived from the messages, since compaction
/// replaces them and a loop or an extension repeats the same prompt.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Turn {
    pub number: u32,
    pub replies: usize,
    /// Why the newest reply stopped, if nothing came after it.
    pub last_stop: Option<StopReason>,
    pub compacted: bool,
}

impl Turn {
    pub(super) fn after(turn: Option<Self>, entry: &Entry) -> Option<Self> {
        match *entry {
            Entry::Prompt { turn, .. } => Some(Self { number: turn, ..Self::default() }),
            Entry::Message { stop, .. } => turn.map(|turn| Self {
                replies: turn.replies + usize::from(stop.is_some()),
                last_stop: stop,
                ..turn
            }),
            Entry::Restart { compacted, .. } => {
                turn.map(|turn| Self { compacted: turn.compacted || compacted, ..turn })
            }
            Entry::Summary(_) => turn,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub enum Entry {
    Prompt {
        turn: u32,
        message: Message,
    },
    Message {
        message: Message,
        /// The provider's count for the conversation up to and including this reply.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        context_tokens: Option<u64>,
        /// Set for a reply.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stop: Option<StopReason>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        changes: Vec<Change>,
    },
    /// Replaces all that came before, in this file and in those that it continues.
    Restart {
        messages: Vec<Message>,
        compacted: bool,
        #[serde(default, skip_serializing_if = "tools::State::is_empty")]
        tool_state: tools::State,
    },
    /// Not sent to the model until a compaction uses it.
    Summary(Summary),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    /// How many leading messages the summary covers.
    pub covers: usize,
    pub text: String,
}

#[derive(Default)]
pub struct Conversation {
    pub messages: Vec<Message>,
    /// The provider's last count, plus an estimate for what came after it.
    pub tokens: u64,
    pub summary: Option<Summary>,
    pub tool_state: tools::State,
}

impl Conversation {
    pub(super) fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Prompt { message, .. } => self.push(message, None),
            Entry::Message { message, context_tokens, changes, .. } => {
                self.push(message, context_tokens);
                changes.into_iter().for_each(|change| self.tool_state.apply(change));
            }
            Entry::Restart { messages, tool_state, .. } => {
                self.tool_state = tool_state;
                self.tokens = messages.iter().map(estimate_tokens).sum();
                (self.messages, self.summary) = (messages, None);
            }
            Entry::Summary(summary) => {
                self.summary = Some(summary).filter(|it| it.covers <= self.messages.len());
            }
        }
    }

    fn push(&mut self, message: Message, context_tokens: Option<u64>) {
        let estimated = || self.tokens.saturating_add(estimate_tokens(&message));
        self.tokens = context_tokens.unwrap_or_else(estimated);
        self.messages.push(message);
    }
}

pub fn estimate_tokens(message: &Message) -> u64 {
    let of_bytes = |bytes: usize| tokens::of_prose(bytes) as u64;
    let of_part = |part: &Part| match part {
        Part::Text { text } => of_bytes(text.len()),
        Part::Image(_) => TOKENS_PER_IMAGE,
        Part::Document(document) => document.tokens(),
    };
    match message {
        Message::User { content } | Message::Tool(ToolResult { content, .. }) => {
            content.iter().map(of_part).sum()
        }
        Message::Assistant { content, .. } => {
            of_bytes(serde_json::to_vec(content).map_or(0, |json| json.len()))
        }
    }
}

//! A reply while it streams.

use std::collections::HashSet;

use super::events::malformed;
use super::{Arguments, Block, Message, Opaque, Reply, Request, StopReason, ToolCall};
use crate::protocol::{Fault, Tokens};

const MOST_BLOCKS: usize = 10_000;

#[derive(Default)]
pub struct Draft {
    pub id: Option<String>,
    pub pieces: Vec<Piece>,
    pub stop: Option<StopReason>,
    /// The provider's latest running total.
    pub tokens: Option<Tokens>,
    pub searches: super::Searches,
    pub progress: Progress,
    /// A failure that is held back until the usage after it has been read.
    pub pending_fault: Option<Fault>,
    /// The server ended the stream, though the reply may be incomplete.
    pub is_closed: bool,
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    #[default]
    Partial,
    /// Every block has come, and only usage may follow.
    Whole,
    Ended,
}

/// Several servers say "stop" after a call, and some APIs have no other word for it.
pub fn stop_reason(stated: Option<StopReason>, has_calls: bool) -> StopReason {
    match stated {
        Some(stop) if stop != StopReason::EndTurn => stop,
        _ if has_calls => StopReason::ToolUse,
        _ => StopReason::EndTurn,
    }
}

/// A block so far.
pub struct Piece {
    pub kind: Kind,
    /// The number by which the stream refers to it.
    pub index: Option<u64>,
    /// For a call, its arguments.
    pub text: String,
    pub call_id: String,
    pub name: String,
    pub opaque: Opaque,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    Thinking,
    Call,
}

impl Draft {
    pub fn open(&mut self, kind: Kind, index: Option<u64>) -> Result<&mut Piece, Fault> {
        if self.pieces.len() == MOST_BLOCKS {
            return Err(malformed(format_args!("it has more than {MOST_BLOCKS} blocks")));
        }
        let (text, call_id, name, opaque) = Default::default();
        Ok(self.pieces.push_mut(Piece { kind, index, text, call_id, name, opaque }))
    }

    pub fn find(&mut self, index: u64) -> Option<&mut Piece> {
        self.pieces.iter_mut().rfind(|piece| piece.index == Some(index))
    }

    /// The last piece that `fits`, or a new one.
    pub fn find_or_open(
        &mut self,
        kind: Kind,
        index: Option<u64>,
        fits: impl Fn(&Piece) -> bool,
    ) -> Result<&mut Piece, Fault> {
        match self.pieces.iter().rposition(|piece| piece.kind == kind && fits(piece)) {
            Some(position) => Ok(&mut self.pieces[position]),
            None => self.open(kind, index),
        }
    }

    pub fn finish(mut self, model: String, request: Request) -> Reply {
        let cut = self.stop == Some(StopReason::MaxTokens);
        let mut taken = call_ids(request.messages);
        if request.schema.is_some() {
            let texts = self.pieces.iter_mut().filter(|piece| piece.kind == Kind::Text);
            texts.for_each(|piece| piece.text = unfenced(&piece.text).into());
        }
        let count = self.pieces.len();
        let blocks = self.pieces.into_iter().enumerate();
        let blocks: Vec<_> = blocks
            .filter_map(|(place, piece)| piece.into_block(cut && place + 1 == count, &mut taken))
            .collect();

        let has_calls = blocks.iter().any(|block| matches!(block, Block::ToolCall(_)));
        let stop = stop_reason(self.stop, has_calls);
        let tokens = self.tokens.unwrap_or_else(|| {
            tracing::warn!("{model} reported no usage, so its reply counts as 0 tokens");
            Tokens::default()
        });
        let id = self.id.filter(|id| !id.is_empty()).unwrap_or_else(|| fresh_id("msg"));
        Reply { id, model, blocks, stop, tokens, searches: self.searches }
    }
}

impl Piece {
    fn into_block(self, was_cut: bool, taken_ids: &mut HashSet<String>) -> Option<Block> {
        let Self { kind, text, call_id, name, opaque, .. } = self;
        match kind {
            Kind::Call => {
                // Local servers send no id, or the same one in every reply.
                let is_usable = !call_id.is_empty() && taken_ids.insert(call_id.clone());
                let id = if is_usable { call_id } else { fresh_id("call") };
                let arguments = match was_cut && text.trim().is_empty() {
                    true => Arguments::Unparsable(text),
                    false => Arguments::parse(&text),
                };
                Some(Block::ToolCall(ToolCall { opaque, ..ToolCall::new(id, name, arguments) }))
            }
            _ if text.is_empty() && opaque == Opaque::default() => None,
            Kind::Text => Some(Block::Text { text, opaque }),
            Kind::Thinking => Some(Block::Thinking { text, opaque }),
        }
    }
}

fn call_ids(messages: &[Message]) -> HashSet<String> {
    let ids = messages.iter().flat_map(Message::blocks).filter_map(|block| match block {
        Block::ToolCall(call) => Some(call.id.clone()),
        _ => None,
    });
    ids.collect()
}

fn fresh_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::new_v4().simple())
}

/// A model that is only told of a schema tends to answer in a Markdown code block.
pub fn unfenced(text: &str) -> &str {
    let inner = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inner.map_or(text, |inner| inner.trim_start_matches("json").trim())
}

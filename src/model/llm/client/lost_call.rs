//! Notices a tool call that Ollama swallowed. It drops a call that it cannot parse, or that names no
//! tool, and reports an ordinary end. Only its count of output tokens shows that there was more.

use crate::model::llm::{Block, Reply, Request, StopReason};

/// An allowance for the markers that a chat template makes the model write around its text.
const MARK_TOKENS: u64 = 16;

pub fn note_lost_call(request: Request, reply: &mut Reply) {
    let shown = reply.blocks.iter().map(|block| match block {
        Block::Text { text, .. } | Block::Thinking { text, .. } => most_tokens(text),
        Block::ToolCall(_) => 0,
    });
    let is_short = reply.tokens.output_tokens > shown.sum::<u64>() + MARK_TOKENS;
    if is_short && reply.stop == StopReason::EndTurn && !request.tools.is_empty() {
        reply.stop = StopReason::ToolUse;
    }
}

/// An upper bound: a token has at least one byte, and at least two within words.
fn most_tokens(text: &str) -> u64 {
    let in_words = text.bytes().filter(|it| it.is_ascii_lowercase() || *it == b' ').count();
    (text.len() - in_words / 2) as u64
}

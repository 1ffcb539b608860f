//! How much output to ask for. Many servers refuse a request whose input and output limit together
//! exceed the window.

use super::repair::Turn;
use super::{Block, Part, Request};
use crate::model::catalog::Model;
use crate::support::tokens;

/// What the provider counted for an earlier request of the same conversation.
#[derive(Debug, Clone, Copy)]
pub struct Counted {
    pub bytes: u64,
    pub tokens: u64,
}

/// The output limit to request. `bytes` is the request's [`size`].
pub fn for_output(model: &Model, request: Request, bytes: u64, counted: Option<Counted>) -> u64 {
    let window = model.context_limit;
    // Catalogs give the window itself for a model that has no output limit of its own.
    let wanted = request.max_output.unwrap_or(window / 2).min(model.output_limit);

    let counted = counted.filter(|earlier| earlier.bytes <= bytes);
    let likely_in = |bytes: u64| tokens::of_prose(bytes as usize) as u64;
    let (likely, most) = match counted {
        // Digits take a token each. A gateway's own count may be an eighth above the provider's.
        Some(Counted { bytes: earlier, tokens }) => {
            let (known, new) = (tokens.max(earlier / 8), bytes - earlier);
            (known.saturating_add(likely_in(new)), known.saturating_add(known / 8 + new))
        }
        None => (likely_in(bytes), bytes / 3),
    };
    let safe = window.saturating_sub(most.saturating_add(1024));
    // The safe estimate alone could truncate replies while the window probably still has space.
    let useful = (window.saturating_sub(likely) / 2).min(16_384);
    wanted.min(safe.max(useful).max(least_output(model))).max(1)
}

/// With less room than this, the context counts as full.
pub fn least_output(model: &Model) -> u64 {
    (model.context_limit / 8).min(4096)
}

/// The bytes of a request that the model reads.
pub fn size(request: Request, turns: &[Turn]) -> u64 {
    const IMAGE_BYTES: usize = 6000;
    let of_part = |part: &Part| match part {
        Part::Text { text } => text.len(),
        Part::Image(_) => IMAGE_BYTES,
        Part::Document(document) => 4 * document.tokens() as usize,
    };
    let of_block = |block: &Block| match block {
        Block::Text { text, .. } | Block::Thinking { text, .. } => text.len(),
        Block::ToolCall(call) => serde_json::to_vec(&call.arguments).map_or(0, |json| json.len()),
    };
    let of_turn = |turn: &Turn| -> usize {
        match turn {
            Turn::User { .. } => turn.parts().map(of_part).sum(),
            Turn::Assistant(blocks) => blocks.iter().map(of_block).sum(),
        }
    };
    let tools = request.tools.iter();
    let tools = tools.map(|tool| tool.description.len() + tool.parameters.to_string().len());
    (turns.iter().map(of_turn).chain(tools).sum::<usize>() + request.system.len()) as u64
}

//! A request with every choice settled that does not depend on the API.

use serde_json::Value;

use super::repair::Turn;
use super::{Block, Part, Request};
use crate::catalog::{Effort, Model};

pub struct Prompt<'a> {
    pub model: &'a Model,
    pub request: Request<'a>,
    pub turns: Vec<Turn>,
    pub max_output: u64,
    pub thinking: Option<Level>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Medium,
    High,
    ExtraHigh,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Medium => "medium",
            Self::High => "high",
            Self::ExtraHigh => "xhigh",
        }
    }

    /// For models that take a number of tokens.
    pub fn budget(self) -> u64 {
        match self {
            Self::Medium => 8192,
            Self::High => 16_384,
            Self::ExtraHigh => 24_576,
        }
    }
}

impl<'a> Prompt<'a> {
    pub fn new(model: &'a Model, request: Request<'a>, turns: Vec<Turn>) -> Self {
        let thinking = match model.effort {
            Some(Effort::High) => Some(Level::High),
            Some(Effort::ExtraHigh) => Some(Level::ExtraHigh),
            None if !(request.think && model.reasoning) => None,
            None if model.provider.id.starts_with("openai") => Some(Level::High),
            None => Some(Level::Medium),
        };

        // Many servers refuse a request whose input and output limit together exceed the context.
        let room = model.context_limit.saturating_sub(generous_size(request, &turns));
        let least = (model.context_limit / 4).min(16_384);
        let wanted = request.max_output.unwrap_or(u64::MAX).min(model.output_limit);
        Self { model, request, turns, max_output: wanted.min(room.max(least)).max(1), thinking }
    }

    /// The system prompt, which asks for the schema in words unless the API is given it.
    pub fn system(&self, api_has_schema: bool) -> Option<String> {
        let own = Some(self.request.system).filter(|system| !system.trim().is_empty());
        let Some(schema) = self.request.schema.filter(|_| !api_has_schema) else {
            return own.map(String::from);
        };
        let demand = format!("Answer with nothing but JSON that follows this schema:\n{schema}");
        Some(own.map_or_else(|| demand.clone(), |own| format!("{own}\n\n{demand}")))
    }

    /// The schema, if it describes an object. OpenAI's APIs take no other.
    pub fn object_schema(&self) -> Option<&'a Value> {
        self.request.schema.filter(|schema| schema["type"] == "object")
    }

    /// The user turns after which a cache entry is wanted: the last, for the next request, and the
    /// one before, where the previous request wrote one. A provider looks only a few blocks back.
    pub fn is_cache_point(&self, turn: usize) -> bool {
        self.request.conversation.is_some() && matches!(self.turns.len() - turn, 1 | 3)
    }
}

/// The input's tokens, rather too many than too few.
fn generous_size(request: Request, turns: &[Turn]) -> u64 {
    const IMAGE_BYTES: usize = 6000;
    let of_part = |part: &Part| match part {
        Part::Text { text } => text.len(),
        Part::Image(_) => IMAGE_BYTES,
    };
    let of_block = |block: &Block| match block {
        Block::Text { text, .. } | Block::Thinking { text, .. } => text.len(),
        Block::ToolCall(call) => call.input().to_string().len(),
    };
    let of_turn = |turn: &Turn| -> usize {
        match turn {
            Turn::User { results, parts } => {
                results.iter().flat_map(|result| &result.content).chain(parts).map(of_part).sum()
            }
            Turn::Assistant(blocks) => blocks.iter().map(of_block).sum(),
        }
    };
    let tools = request.tools.iter();
    let tools = tools.map(|tool| tool.description.len() + tool.parameters.to_string().len());
    let bytes: usize = turns.iter().map(of_turn).chain(tools).sum();
    (bytes + request.system.len()) as u64 / 3 + 1024
}

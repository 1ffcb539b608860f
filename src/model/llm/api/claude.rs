//! The options of Claude models, which are the same on Bedrock.

use serde_json::{Value, json};

use super::adapter::without_nulls;
use crate::model::llm::prompt::Prompt;
use crate::model::llm::quirks::{Schemas, Thinking};
use crate::model::llm::schema;

/// The smallest thinking budget that the API accepts, and the least that is left for the answer.
const LEAST_TOKENS: u64 = 1024;

pub struct Options {
    pub thinking: Option<Value>,
    pub effort: Option<&'static str>,
    pub temperature: Option<f64>,
    pub schema: Option<Value>,
}

impl Options {
    pub fn of(prompt: &Prompt) -> Self {
        let quirks = &prompt.quirks;
        let (thinking, effort) = match (prompt.thinking, quirks.thinking) {
            (Some(level), Thinking::Adaptive) => {
                let display = quirks.displays_thinking.then_some("summarized");
                (
                    Some(without_nulls(json!({"type": "adaptive", "display": display}))),
                    Some(level.name()),
                )
            }
            (Some(level), Thinking::Budget) => {
                let budget = level.budget().min(prompt.max_output.saturating_sub(LEAST_TOKENS));
                let thinking = json!({"type": "enabled", "budget_tokens": budget});
                ((budget >= LEAST_TOKENS).then_some(thinking), None)
            }
            _ => (None, None),
        };
        let schema = prompt.request.schema.filter(|_| quirks.schemas == Schemas::ClaudesSubset);
        Self {
            temperature: prompt.temperature.filter(|_| thinking.is_none()),
            thinking,
            effort,
            schema: schema.and_then(schema::for_claude),
        }
    }
}

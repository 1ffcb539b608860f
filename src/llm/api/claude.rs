//! The options of Claude models, which depend on their version and are the same on Bedrock.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use crate::llm::prompt::{Level, Prompt};
use crate::llm::schema;

/// The API's least budget, and the least that is left for the answer.
const LEAST_TOKENS: u64 = 1024;

pub struct Options {
    pub thinking: Option<Value>,
    pub effort: Option<&'static str>,
    pub temperature: Option<f64>,
    pub schema: Option<Value>,
}

impl Options {
    /// Another maker's model behind the same API gets the options of the oldest Claude.
    pub fn of(prompt: &Prompt) -> Self {
        let version = version(&prompt.model.id).unwrap_or_default();
        let (thinking, effort) = match prompt.thinking {
            None => (None, None),
            Some(level) if version >= (4, 6) => {
                let level = if version >= (4, 7) { level } else { level.min(Level::High) };
                (Some(json!({"type": "adaptive", "display": "summarized"})), Some(level.name()))
            }
            Some(level) => {
                let budget = level.budget().min(prompt.max_output.saturating_sub(LEAST_TOKENS));
                let thinking = json!({"type": "enabled", "budget_tokens": budget});
                ((budget >= LEAST_TOKENS).then_some(thinking), None)
            }
        };
        let takes_temperature = thinking.is_none() && version < (4, 7);
        let temperature = prompt.request.temperature.filter(|_| takes_temperature);
        let schema = prompt.request.schema.filter(|_| version >= (4, 5));
        Self {
            thinking,
            effort,
            // Other APIs go up to 2.
            temperature: temperature.map(|temperature| temperature.min(1.0)),
            schema: schema.and_then(schema::for_claude),
        }
    }
}

/// A name with no number is an alias of the newest model.
fn version(id: &str) -> Option<(u32, u32)> {
    static VERSION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)claude-[a-z-]*(?:(\d{1,2})(?:[-.](\d{1,2})\b)?)?")
            .expect("a fixed pattern")
    });
    let found = VERSION.captures(id)?;
    let number = |group| found.get(group)?.as_str().parse().ok();
    Some((number(1).unwrap_or(u32::MAX), number(2).unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::version;

    #[test]
    fn versions_are_read_from_each_style_of_id() {
        assert_eq!(version("claude-3-7-sonnet-20250219"), Some((3, 7)));
        assert_eq!(version("claude-sonnet-4-20250514"), Some((4, 0)));
        assert_eq!(version("anthropic/claude-opus-4.6"), Some((4, 6)));
        assert_eq!(version("us.anthropic.claude-haiku-4-5-20251001-v1:0"), Some((4, 5)));
        assert_eq!(version("claude-opus-5"), Some((5, 0)));
        assert_eq!(version("MiniMax-M2"), None);
    }
}

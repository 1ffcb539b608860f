//! A request with every choice made that does not depend on the API.

use serde_json::Value;

use super::output_limit::{self, Counted};
use super::quirks::{Level, Quirks, Thinking};
use super::repair::Turn;
use super::{Message, Part, Request, Tool, schema};
use crate::model::catalog::{Effort, Model};

pub struct Prompt<'a> {
    pub model: &'a Model,
    pub quirks: Quirks,
    pub request: Request<'a>,
    pub turns: Vec<Turn>,
    pub tools: Vec<Tool>,
    /// In the bytes of [`output_limit::size`].
    pub size: u64,
    pub max_output: u64,
    pub thinking: Option<Level>,
    pub temperature: Option<f64>,
}

impl<'a> Prompt<'a> {
    pub fn new(
        model: &'a Model,
        request: Request<'a>,
        turns: Vec<Turn>,
        counted: Option<Counted>,
    ) -> Self {
        let quirks = Quirks::of(model);
        let level = match model.effort {
            Some(Effort::Low) => Some(Level::Low),
            Some(Effort::High) => Some(Level::High),
            Some(Effort::ExtraHigh) => Some(Level::ExtraHigh),
            None => quirks.usual_level.filter(|_| request.think && model.reasoning),
        };
        let highest = quirks.highest_temperature.filter(|_| model.takes_temperature);
        let size = output_limit::size(request, &turns);
        Self {
            model,
            request,
            turns,
            tools: request.tools.iter().map(|tool| schema::fitted(tool, &quirks)).collect(),
            size,
            max_output: output_limit::for_output(model, request, size, counted),
            thinking: level.map(|level| match quirks.thinking {
                Thinking::Budget => level,
                _ => level.clamp(*quirks.levels.start(), *quirks.levels.end()),
            }),
            temperature: request.temperature.zip(highest).map(|(wanted, most)| wanted.min(most)),
            quirks,
        }
    }

    /// Whether to ask for tool arguments to be streamed. Otherwise a long `Write` means minutes of
    /// silence.
    pub fn streams_arguments(&self) -> bool {
        self.quirks.buffers_arguments && !self.tools.is_empty()
    }

    /// Copilot bills a request that a user began, and refuses an image that no header announces.
    pub fn headers(&self) -> Vec<(&'static str, &'static str)> {
        if !self.quirks.describes_requests {
            return Vec::new();
        }
        let is_agents = matches!(self.request.messages.last(), Some(Message::Tool(_)));
        let mut headers = vec![
            ("x-initiator", if is_agents { "agent" } else { "user" }),
            ("openai-intent", "conversation-edits"),
        ];
        if self.turns.iter().flat_map(Turn::parts).any(|part| matches!(part, Part::Image(_))) {
            headers.push(("copilot-vision-request", "true"));
        }
        headers
    }

    /// The system prompt, which asks for the schema in words unless the API is given it.
    pub fn system(&self, api_has_schema: bool) -> Option<String> {
        let own = Some(self.request.system).filter(|system| !system.trim().is_empty());
        let Some(schema) = self.request.schema.filter(|_| !api_has_schema) else {
            return own.map(String::from);
        };
        let instruction =
            format!("Answer with nothing but JSON that follows this schema:\n{schema}");
        Some(own.map_or_else(|| instruction.clone(), |own| format!("{own}\n\n{instruction}")))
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

    /// How many turns come before any cache point, and so are written as in every later request.
    pub fn settled_turns(&self) -> usize {
        self.turns.len().saturating_sub(3)
    }
}

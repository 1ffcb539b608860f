//! Normalises any transcript into turns that every API accepts.
//!
//! A message's result depends on nothing after the next reply. A longer transcript therefore gives
//! a request with the same prefix, and the provider's prompt cache holds.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::quirks::{ImagesInResults, Quirks, takes_documents};
use super::{Arguments, Block, Message, Opaque, Part, ToolCall, ToolResult};
use crate::model::catalog::Model;

const NO_RESULT: &str = "This call was interrupted and has no result.";

/// Turns alternate, and the first and the last are the user's. None is empty.
#[derive(Debug, PartialEq)]
pub enum Turn {
    User {
        /// One for each call of the turn before, in the order of the calls.
        results: Vec<AnsweredCall>,
        parts: Vec<Part>,
    },
    Assistant(Vec<Block>),
}

#[derive(Debug, PartialEq)]
pub struct AnsweredCall {
    pub call_id: String,
    pub tool: String,
    /// Never empty.
    pub content: Vec<Part>,
    pub is_error: bool,
}

impl Turn {
    /// All that the user and the tools say in it.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        let (results, parts): (&[_], &[_]) = match self {
            Self::User { results, parts } => (results, parts),
            Self::Assistant(_) => (&[], &[]),
        };
        results.iter().flat_map(|result| &result.content).chain(parts)
    }
}

impl ToolCall {
    /// The arguments to send back: none, if they could not be parsed.
    pub(super) fn input(&self) -> Value {
        Value::Object(match &self.arguments {
            Arguments::Parsed(arguments) => arguments.clone(),
            Arguments::Unparsable(_) => Map::new(),
        })
    }
}

/// The signed or encrypted reasoning of a reply.
pub fn signed_reasoning(reply: &[Block]) -> impl Iterator<Item = &Opaque> {
    let all = reply.iter().map(|block| match block {
        Block::Text { opaque, .. } | Block::Thinking { opaque, .. } => opaque,
        Block::ToolCall(call) => &call.opaque,
    });
    all.filter(|it| it.signature.is_some() || it.encrypted.is_some() || it.details.is_some())
}

/// A reply whose signed reasoning is in `refused` is treated as another model's, and loses that
/// reasoning.
pub fn repair(messages: &[Message], model: &Model, refused: &HashSet<Opaque>) -> Vec<Turn> {
    let mut repair = Repair {
        model,
        quirks: Quirks::of(model),
        turns: Vec::new(),
        ids: HashSet::new(),
        open_calls: Vec::new(),
        results: Vec::new(),
        parts: Vec::new(),
    };
    let reader = model.full_id();
    for message in messages {
        match message {
            Message::User { content } => repair.parts.extend(readable(content, model)),
            Message::Tool(result) => repair.results.push(result),
            Message::Assistant { model, content } => {
                let is_refused = signed_reasoning(content).any(|signed| refused.contains(signed));
                repair.add_reply(content, *model == reader && !is_refused);
            }
        }
    }
    repair.close_user_turn();
    repair.turns
}

struct Repair<'a> {
    model: &'a Model,
    quirks: Quirks,
    turns: Vec<Turn>,
    ids: HashSet<String>,
    /// The id that each has in the transcript, and its id and tool in the request.
    open_calls: Vec<(&'a str, String, String)>,
    results: Vec<&'a ToolResult>,
    parts: Vec<Part>,
}

impl<'a> Repair<'a> {
    fn add_reply(&mut self, content: &'a [Block], is_own: bool) {
        let says_something = |block: &Block| match block {
            Block::Text { text, .. } => !text.trim().is_empty(),
            Block::Thinking { .. } => false,
            Block::ToolCall(_) => true,
        };
        let Some(last_said) = content.iter().rposition(says_something) else { return };
        self.close_user_turn();

        let keep = |opaque: &Opaque| if is_own { opaque.clone() } else { Opaque::default() };
        let mut blocks = Vec::new();
        for (place, block) in content.iter().enumerate() {
            match block {
                // APIs refuse reasoning that no text or call follows.
                Block::Thinking { .. } if is_own && place < last_said => blocks.push(block.clone()),
                Block::Thinking { .. } => {}
                Block::Text { text, opaque } => {
                    let opaque = keep(opaque);
                    if says_something(block) || opaque.signature.is_some() {
                        blocks.push(Block::Text { text: text.clone(), opaque });
                    }
                }
                Block::ToolCall(call) => {
                    let repaired = ToolCall {
                        id: self.acceptable_id(&call.id, is_own),
                        name: acceptable_name(&call.name),
                        arguments: call.arguments.clone(),
                        opaque: keep(&call.opaque),
                    };
                    self.open_calls.push((&call.id, repaired.id.clone(), repaired.name.clone()));
                    blocks.push(Block::ToolCall(repaired));
                }
            }
        }
        self.turns.push(Turn::Assistant(blocks));
    }

    /// A result that answers no open call is dropped.
    fn close_user_turn(&mut self) {
        let mut unused = std::mem::take(&mut self.results);
        let answer = |(id, call_id, tool): (&str, _, _)| {
            let Some(place) = unused.iter().position(|result| result.call_id == id) else {
                return AnsweredCall {
                    call_id,
                    tool,
                    content: vec![Part::text(NO_RESULT)],
                    is_error: true,
                };
            };
            let result = unused.remove(place);
            let mut content: Vec<_> = readable(&result.content, self.model).collect();
            if content.is_empty() {
                content.push(Part::text("(no output)"));
            }
            AnsweredCall { call_id, tool, content, is_error: result.is_error }
        };
        let mut results: Vec<_> = self.open_calls.drain(..).map(answer).collect();
        let mut parts: Vec<_> =
            results.iter_mut().flat_map(|it| self.take_attachments(it)).collect();
        parts.append(&mut self.parts);
        if results.is_empty() && parts.is_empty() {
            parts.push(Part::text("Continue."));
        }
        if self.quirks.reply_after_results && !results.is_empty() && !parts.is_empty() {
            let results = std::mem::take(&mut results);
            self.turns.push(Turn::User { results, parts: Vec::new() });
            self.turns.push(Turn::Assistant(vec![Block::text("I have the results.")]));
        }
        self.turns.push(Turn::User { results, parts });
    }

    /// Removes the attachments that the API does not allow in a result, and returns them with a
    /// caption, to be sent after the results.
    fn take_attachments(&self, result: &mut AnsweredCall) -> Vec<Part> {
        match self.quirks.images_in_results {
            ImagesInResults::All => return Vec::new(),
            ImagesInResults::Successes if !result.is_error => return Vec::new(),
            ImagesInResults::Successes | ImagesInResults::None => {}
        }
        let mut taken: Vec<_> =
            result.content.extract_if(.., |part| part.is_attachment()).collect();
        if !taken.is_empty() {
            taken.insert(0, Part::text(format!("From the result of call {}:", result.call_id)));
        }
        if result.content.is_empty() {
            result.content.push(Part::text("(It follows the results.)"));
        }
        taken
    }

    /// A model gets its own ids back, since some read meaning into them. A replacement has the nine
    /// letters and digits that Mistral, the strictest, demands.
    fn acceptable_id(&mut self, id: &str, is_own: bool) -> String {
        let travels = id.len() <= 40 && id.chars().all(is_plain) && !self.quirks.short_call_ids;
        let kept = (!id.is_empty() && (is_own || travels)).then(|| id.to_owned());
        let replacements = (self.ids.len()..).map(|number| format!("c{number:08}"));
        let mut candidates = kept.into_iter().chain(replacements);
        candidates.find(|id| self.ids.insert(id.clone())).expect("replacements never run out")
    }
}

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

/// A model may call a tool by a name that its own API then refuses in the history.
fn acceptable_name(name: &str) -> String {
    let name: String = name.chars().take(64).map(|c| if is_plain(c) { c } else { '_' }).collect();
    if name.is_empty() { "unnamed".into() } else { name }
}

fn readable(parts: &[Part], model: &Model) -> impl Iterator<Item = Part> {
    parts.iter().filter_map(|part| match part {
        Part::Text { text } if text.trim().is_empty() => None,
        Part::Image(_) if !model.attachment => {
            Some(Part::text("(An image is left out here, because this model reads none.)"))
        }
        Part::Document(document) if !takes_documents(model) => Some(Part::text(&document.text)),
        part => Some(part.clone()),
    })
}

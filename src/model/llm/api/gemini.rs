//! Gemini `streamGenerateContent`.

use std::collections::HashSet;

use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};

use super::adapter::{Adapter, extend_path, message, non_empty, text_of, without_nulls};
use crate::model::catalog::Model;
use crate::model::llm::draft::{Draft, Kind, Piece, Progress};
use crate::model::llm::events::Event;
use crate::model::llm::prompt::Prompt;
use crate::model::llm::quirks::Thinking;
use crate::model::llm::repair::{AnsweredCall, Turn};
use crate::model::llm::{Block, Document, Part, Searches, StopReason, rejection, schema};
use crate::protocol::{Fault, FaultKind, Tokens};

/// Google's stand-in for the signature of a call that another model made.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub struct Gemini;

impl Adapter for Gemini {
    fn route(&self, model: &Model, url: &mut Url) {
        if !url.path().trim_end_matches('/').ends_with("/v1beta") {
            extend_path(url, &["v1beta"]);
        }
        extend_path(url, &["models", &format!("{}:streamGenerateContent", model.id)]);
        url.query_pairs_mut().append_pair("alt", "sse");
    }

    fn body(&self, prompt: &Prompt) -> Value {
        let (request, quirks) = (prompt.request, &prompt.quirks);
        let tools = prompt.tools.iter().map(|tool| {
            json!({
                "name": tool.name,
                "description": tool.description,
                "parametersJsonSchema": schema::for_gemini(&tool.parameters),
            })
        });
        let tools = non_empty(tools).map(|tools| json!({"functionDeclarations": tools}));
        let search = request.search.map(|_| json!({"googleSearch": {}}));
        let thinking = prompt.thinking.map(|level| {
            let budget = level.budget().min(prompt.max_output / 2).max(512);
            without_nulls(json!({
                "includeThoughts": true,
                "thinkingLevel": (quirks.thinking == Thinking::Level).then(|| level.name().to_uppercase()),
                "thinkingBudget": (quirks.thinking == Thinking::Budget).then_some(budget),
            }))
        });
        without_nulls(json!({
            "systemInstruction": prompt.system(true).map(|text| json!({"parts": [{"text": text}]})),
            "tools": non_empty(tools.into_iter().chain(search)),
            "generationConfig": without_nulls(json!({
                "maxOutputTokens": prompt.max_output,
                "temperature": prompt.temperature,
                "thinkingConfig": thinking,
                "responseMimeType": request.schema.map(|_| "application/json"),
                "responseJsonSchema": request.schema.map(schema::for_gemini),
            })),
        }))
    }

    fn list_key(&self) -> &'static str {
        "contents"
    }

    fn items(&self, turn: &Turn, _: bool, prompt: &Prompt) -> Vec<Value> {
        let signs = prompt.quirks.signed_calls;
        match turn {
            // The results must be alone in their message.
            Turn::User { results, parts } => {
                let results = non_empty(results.iter().map(|it| result(it, signs)));
                let both = results.into_iter().chain(non_empty(parts.iter().map(part)));
                both.map(|parts| message("user", "parts", parts)).collect()
            }
            Turn::Assistant(blocks) => vec![message("model", "parts", model_parts(blocks, signs))],
        }
    }

    fn read(&self, event: &Event, draft: &mut Draft) -> Result<(), Fault> {
        let chunk: Chunk = event.parse()?;
        if let Some(error) = chunk.error {
            return Err(rejection::of_json(&error, None, None));
        }
        draft.id = chunk.response_id.or(draft.id.take());
        draft.tokens = chunk.usage_metadata.and_then(Usage::tokens).or(draft.tokens);
        let candidate = chunk.candidates.into_iter().next().unwrap_or_default();
        candidate.content.parts.into_iter().try_for_each(|part| add(part, draft))?;
        add_searches(&candidate.grounding_metadata, &mut draft.searches);

        draft.stop = Some(match candidate.finish_reason.as_deref() {
            _ if chunk.prompt_feedback["blockReason"].is_string() => StopReason::Refusal,
            None | Some("FINISH_REASON_UNSPECIFIED") => return Ok(()),
            Some("STOP") => StopReason::EndTurn,
            Some("MAX_TOKENS" | "CONTINUATION") => StopReason::MaxTokens,
            Some(
                "SAFETY"
                | "RECITATION"
                | "LANGUAGE"
                | "BLOCKLIST"
                | "PROHIBITED_CONTENT"
                | "SPII"
                | "IMAGE_SAFETY"
                | "IMAGE_PROHIBITED_CONTENT"
                | "IMAGE_RECITATION"
                | "ESCALATION"
                | "MODEL_ARMOR"
                | "PUP_LIMITED_DISABLED",
            ) => StopReason::Refusal,
            // Such as a malformed call, which Gemini withholds.
            Some(other) => {
                let text = format!("The reply stopped with {other:.80}");
                return Err(Fault::new(FaultKind::Unusable, text));
            }
        });
        draft.progress = Progress::Whole;
        Ok(())
    }
}

fn part(part: &Part) -> Value {
    match part {
        Part::Text { text } => json!({"text": text}),
        Part::Image(image) => {
            json!({"inlineData": {"mimeType": image.media_type, "data": image.base64}})
        }
        Part::Document(document) => {
            json!({"inlineData": {"mimeType": Document::MEDIA_TYPE, "data": document.base64}})
        }
    }
}

fn result(result: &AnsweredCall, with_id: bool) -> Value {
    let key = if result.is_error { "error" } else { "output" };
    json!({"functionResponse": without_nulls(json!({
        "id": with_id.then_some(&result.call_id),
        "name": result.tool,
        "response": {key: text_of(&result.content)},
    }))})
}

fn model_parts(blocks: &[Block], signs: bool) -> Vec<Value> {
    // Only the first call of a reply is checked for a signature.
    let mut stand_in = signs.then_some(NO_SIGNATURE);
    let part = |block: &Block| {
        Some(without_nulls(match block {
            Block::Text { text, opaque } => {
                json!({"text": text, "thoughtSignature": opaque.signature})
            }
            Block::Thinking { text, opaque } => {
                json!({"text": text, "thought": true, "thoughtSignature": opaque.signature.as_ref()?})
            }
            Block::ToolCall(call) => {
                let id = signs.then_some(&call.id);
                json!({
                    "functionCall": without_nulls(json!({"id": id, "name": call.name, "args": call.input()})),
                    "thoughtSignature": call.opaque.signature.as_deref().or(stand_in.take()),
                })
            }
        }))
    };
    blocks.iter().filter_map(part).collect()
}

/// Several chunks may repeat the queries, and an empty one has no fee.
fn add_searches(grounding: &Value, searches: &mut Searches) {
    let list = |key: &str| grounding[key].as_array().into_iter().flatten();
    let queries = list("webSearchQueries").filter_map(Value::as_str).filter(|it| !it.is_empty());
    for chunk in list("groundingChunks") {
        searches.add_source(chunk["web"]["title"].as_str(), chunk["web"]["uri"].as_str());
    }
    let count = queries.collect::<HashSet<_>>().len() as u64;
    searches.count = searches.count.max(count).max(u64::from(!searches.sources.is_empty()));
}

fn add(part: ReplyPart, draft: &mut Draft) -> Result<(), Fault> {
    let piece = if let Some(call) = part.function_call {
        let piece = draft.open(Kind::Call, None)?;
        (piece.call_id, piece.name) = (call.id, call.name);
        piece.text = call.args.map(|arguments| arguments.to_string()).unwrap_or_default();
        piece
    } else {
        let kind = if part.thought { Kind::Thinking } else { Kind::Text };
        // A signature closes its part.
        let goes_on = |last: &&mut Piece| last.kind == kind && last.opaque.signature.is_none();
        let piece = match draft.pieces.last_mut().filter(goes_on) {
            Some(piece) => piece,
            None => draft.open(kind, None)?,
        };
        piece.text.push_str(&part.text);
        piece
    };
    piece.opaque.signature = part.thought_signature;
    Ok(())
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Chunk {
    response_id: Option<String>,
    candidates: Vec<Candidate>,
    prompt_feedback: Value,
    usage_metadata: Option<Usage>,
    error: Option<Value>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Candidate {
    content: Content,
    finish_reason: Option<String>,
    grounding_metadata: Value,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Content {
    parts: Vec<ReplyPart>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct ReplyPart {
    text: String,
    thought: bool,
    thought_signature: Option<String>,
    function_call: Option<Call>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Call {
    id: String,
    name: String,
    args: Option<Value>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Usage {
    prompt_token_count: Option<u64>,
    cached_content_token_count: u64,
    candidates_token_count: u64,
    thoughts_token_count: u64,
}

impl Usage {
    /// The prompt includes cached tokens, and thinking is counted apart from output.
    fn tokens(self) -> Option<Tokens> {
        Some(Tokens {
            billed: None,
            input_tokens: self.prompt_token_count?.saturating_sub(self.cached_content_token_count),
            output_tokens: self.candidates_token_count.saturating_add(self.thoughts_token_count),
            cache_read_tokens: self.cached_content_token_count,
            cache_creation_tokens: 0,
        })
    }
}

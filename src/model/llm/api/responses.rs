//! OpenAI Responses. Nothing is stored at the provider: reasoning travels with the request, encrypted.

use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};

use super::adapter::{Adapter, extend_path, message, non_empty, without_nulls};
use super::openai::{Usage, arguments_text, data_url, file, result_text};
use crate::model::catalog::Model;
use crate::model::llm::draft::{Draft, Kind, Progress};
use crate::model::llm::events::Event;
use crate::model::llm::prompt::Prompt;
use crate::model::llm::repair::{AnsweredCall, Turn};
use crate::model::llm::search::MOST_SEARCHES;
use crate::model::llm::{Block, Part, StopReason, rejection, schema};
use crate::protocol::Fault;

/// The API refuses a lower limit.
const LEAST_OUTPUT: u64 = 16;

pub struct Responses;

impl Adapter for Responses {
    fn route(&self, _: &Model, url: &mut Url) {
        extend_path(url, &["responses"]);
    }

    fn body(&self, prompt: &Prompt) -> Value {
        let (model, request) = (prompt.model, prompt.request);
        // Strict mode would make every optional property required.
        let tools = prompt.tools.iter().map(|tool| {
            json!({
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": false,
            })
        });
        let search = request.search.map(|search| {
            let domains = non_empty(search.allowed_domains.iter());
            let filters = domains.map(|domains| json!({"allowed_domains": domains}));
            without_nulls(json!({"type": "web_search", "filters": filters}))
        });
        let text = prompt.object_schema().map(|schema| {
            let schema = schema::plain(schema);
            json!({"format": {"type": "json_schema", "name": "output", "schema": schema, "strict": false}})
        });
        let cache_key = request.conversation.map(|key| &key[..key.floor_char_boundary(64)]);
        without_nulls(json!({
            "model": model.id,
            "stream": true,
            "store": false,
            "include": (model.reasoning || prompt.thinking.is_some()).then_some(["reasoning.encrypted_content"]),
            "reasoning": prompt.thinking.map(|level| json!({"effort": level.name(), "summary": "auto"})),
            "max_output_tokens": prompt.max_output.max(LEAST_OUTPUT),
            "temperature": prompt.temperature,
            "prompt_cache_key": cache_key,
            "instructions": prompt.system(text.is_some()),
            "text": text,
            "max_tool_calls": request.search.map(|_| MOST_SEARCHES),
            "tools": non_empty(tools.chain(search)),
        }))
    }

    fn list_key(&self) -> &'static str {
        "input"
    }

    fn items(&self, turn: &Turn, _: bool, _: &Prompt) -> Vec<Value> {
        match turn {
            Turn::User { results, parts } => {
                let said = non_empty(parts.iter().map(part));
                let said = said.map(|parts| message("user", "content", parts));
                results.iter().map(result).chain(said).collect()
            }
            Turn::Assistant(blocks) => Vec::from_iter(items(blocks)),
        }
    }

    /// Deltas are skipped, since each item is repeated whole when it is done.
    fn read(&self, event: &Event, draft: &mut Draft) -> Result<(), Fault> {
        let Typed { r#type } = event.parse()?;
        match r#type.as_deref() {
            Some("response.output_item.done") => add(event.parse::<ItemDone>()?.item, draft),
            Some("response.completed" | "response.incomplete" | "response.failed") => {
                end(event.parse::<Ended>()?.response, draft)
            }
            Some("error") | None if event.data.contains("error") => {
                Err(rejection::of_json(&event.parse()?, None, None))
            }
            _ => Ok(()),
        }
    }
}

fn part(part: &Part) -> Value {
    match part {
        Part::Text { text } => json!({"type": "input_text", "text": text}),
        Part::Image(image) => {
            json!({"type": "input_image", "image_url": data_url(image), "detail": "auto"})
        }
        Part::Document(document) => {
            let mut file = file(document);
            file["type"] = "input_file".into();
            file
        }
    }
}

fn result(result: &AnsweredCall) -> Value {
    let text = result_text(result);
    let output = match non_empty(result.content.iter().filter(|it| it.is_attachment()).map(part)) {
        Some(images) => [part(&Part::text(text))].into_iter().chain(images).collect(),
        None => Value::from(text),
    };
    json!({"type": "function_call_output", "call_id": result.call_id, "output": output})
}

fn items(blocks: &[Block]) -> impl Iterator<Item = Value> {
    // The API ties an item's id to the reasoning before it, so ids are sent only if all that
    // reasoning is sent too.
    let is_intact = blocks.iter().all(|block| match block {
        Block::Thinking { opaque, .. } => opaque.id.is_some() && opaque.encrypted.is_some(),
        _ => true,
    });
    let item = move |block: &Block| {
        Some(without_nulls(match block {
            Block::Thinking { .. } if !is_intact => return None,
            Block::Thinking { text, opaque } => {
                let summary =
                    (!text.is_empty()).then(|| json!({"type": "summary_text", "text": text}));
                json!({
                    "type": "reasoning",
                    "id": opaque.id,
                    "summary": Vec::from_iter(summary),
                    "encrypted_content": opaque.encrypted,
                })
            }
            Block::Text { text, opaque } if is_intact && opaque.id.is_some() => json!({
                "type": "message",
                "id": opaque.id,
                "role": "assistant",
                "status": "completed",
                "phase": opaque.phase,
                "content": [{"type": "output_text", "text": text, "annotations": []}],
            }),
            Block::Text { text, opaque } => {
                json!({"role": "assistant", "phase": opaque.phase, "content": text})
            }
            Block::ToolCall(call) => json!({
                "type": "function_call",
                "id": call.opaque.id.as_ref().filter(|_| is_intact),
                "call_id": call.id,
                "name": call.name,
                "arguments": call.input().to_string(),
            }),
        }))
    };
    blocks.iter().filter_map(item)
}

fn add(item: Item, draft: &mut Draft) -> Result<(), Fault> {
    let join = |parts: Option<Vec<ItemPart>>, separator: &str| {
        let texts = parts.into_iter().flatten().filter_map(|part| part.text.or(part.refusal));
        texts.collect::<Vec<_>>().join(separator)
    };
    if item.content.iter().flatten().any(|part| part.refusal.is_some()) {
        draft.stop = Some(StopReason::Refusal);
    }
    let notes = item.content.iter().flatten().filter_map(|part| part.annotations.as_array());
    for note in notes.flatten().filter(|note| note["type"] == "url_citation") {
        draft.searches.add_source(note["title"].as_str(), note["url"].as_str());
    }
    let (kind, text) = match item.r#type.as_str() {
        "message" => (Kind::Text, join(item.content, "")),
        // Open models show their reasoning itself, and no summary.
        "reasoning" => {
            let shown = item.summary.filter(|parts| !parts.is_empty()).or(item.content);
            (Kind::Thinking, join(shown, "\n\n"))
        }
        "function_call" => (Kind::Call, arguments_text(item.arguments)),
        "web_search_call" => {
            if item.status == "failed" {
                draft.searches.error = Some("failed".into());
            // To open a page, or to look within one, has no fee.
            } else if item.action["type"].as_str().is_none_or(|action| action == "search") {
                draft.searches.count += 1;
            }
            return Ok(());
        }
        _ => return Ok(()),
    };
    let piece = draft.open(kind, None)?;
    piece.text = text;
    piece.call_id = item.call_id.unwrap_or_default();
    piece.name = item.name.unwrap_or_default();
    piece.opaque.id = item.id;
    piece.opaque.phase = item.phase;
    piece.opaque.encrypted = item.encrypted_content;
    Ok(())
}

fn end(response: Response, draft: &mut Draft) -> Result<(), Fault> {
    draft.id = response.id;
    draft.tokens = response.usage.map(Usage::tokens);
    if response.error.is_some() || response.status.as_deref() == Some("failed") {
        let error = response.error.unwrap_or("The response failed".into());
        return Err(rejection::of_json(&error, None, None));
    }
    // Only this copy is sure to hold an item that was cut, and the encrypted reasoning.
    if let Some(output) = response.output.filter(|output| !output.is_empty()) {
        (draft.pieces, draft.searches) = Default::default();
        output.into_iter().try_for_each(|item| add(item, draft))?;
    }
    if response.status.as_deref() == Some("incomplete") {
        let is_filtered = response.incomplete_details["reason"] == "content_filter";
        draft.stop = Some(if is_filtered { StopReason::Refusal } else { StopReason::MaxTokens });
    }
    draft.progress = Progress::Ended;
    Ok(())
}

#[derive(Deserialize)]
struct Typed {
    r#type: Option<String>,
}

#[derive(Deserialize)]
struct ItemDone {
    item: Item,
}

#[derive(Deserialize)]
struct Ended {
    response: Response,
}

#[derive(Deserialize)]
struct Response {
    id: Option<String>,
    status: Option<String>,
    output: Option<Vec<Item>>,
    usage: Option<Usage>,
    error: Option<Value>,
    #[serde(default)]
    incomplete_details: Value,
}

#[derive(Deserialize)]
struct Item {
    r#type: String,
    id: Option<String>,
    phase: Option<String>,
    content: Option<Vec<ItemPart>>,
    summary: Option<Vec<ItemPart>>,
    encrypted_content: Option<String>,
    call_id: Option<String>,
    name: Option<String>,
    /// A string on a function call.
    #[serde(default)]
    arguments: Value,
    #[serde(default)]
    status: Value,
    #[serde(default)]
    action: Value,
}

#[derive(Deserialize)]
struct ItemPart {
    text: Option<String>,
    refusal: Option<String>,
    #[serde(default)]
    annotations: Value,
}

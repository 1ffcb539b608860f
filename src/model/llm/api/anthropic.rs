//! Anthropic Messages.

use reqwest::Url;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::adapter::{Adapter, extend_path, message, non_empty, without_nulls};
use super::claude::Options;
use crate::model::catalog::Model;
use crate::model::llm::draft::{Draft, Kind, Progress};
use crate::model::llm::events::Event;
use crate::model::llm::prompt::Prompt;
use crate::model::llm::repair::{AnsweredCall, Turn};
use crate::model::llm::search::MOST_SEARCHES;
use crate::model::llm::{Block, Document, Opaque, Part, StopReason, rejection};
use crate::protocol::{Fault, FaultKind};

pub struct Messages;

impl Adapter for Messages {
    fn route(&self, _: &Model, url: &mut Url) {
        extend_path(url, &["v1", "messages"]);
    }

    fn body(&self, prompt: &Prompt) -> Value {
        let options = Options::of(prompt);
        let cache = json!({"type": "ephemeral"});
        let system = prompt.system(options.schema.is_some()).map(|text| {
            let cache = prompt.request.conversation.map(|_| &cache);
            [without_nulls(json!({"type": "text", "text": text, "cache_control": cache}))]
        });
        let tools = prompt.tools.iter().map(|tool| {
            without_nulls(json!({
                "name": tool.name,
                "description": tool.description,
                "input_schema": tool.parameters,
                "eager_input_streaming": prompt.streams_arguments().then_some(true),
            }))
        });
        let search = prompt.request.search.map(|search| {
            without_nulls(json!({
                "type": "web_search_20250305",
                "name": "web_search",
                "max_uses": MOST_SEARCHES,
                "allowed_domains": non_empty(search.allowed_domains.iter()),
                "blocked_domains": non_empty(search.blocked_domains.iter()),
            }))
        });
        let format = options.schema.map(|schema| json!({"type": "json_schema", "schema": schema}));
        let output_config = (format.is_some() || options.effort.is_some())
            .then(|| without_nulls(json!({"effort": options.effort, "format": format})));
        without_nulls(json!({
            "model": prompt.model.id,
            "max_tokens": prompt.max_output,
            "stream": true,
            "temperature": options.temperature,
            "thinking": options.thinking,
            "output_config": output_config,
            "tools": non_empty(tools.chain(search)),
            "system": system,
        }))
    }

    fn items(&self, turn: &Turn, is_cache_point: bool, _: &Prompt) -> Vec<Value> {
        let (role, mut content): (_, Vec<_>) = match turn {
            Turn::User { results, parts } => {
                ("user", results.iter().map(result).chain(parts.iter().map(part)).collect())
            }
            Turn::Assistant(blocks) => ("assistant", blocks.iter().filter_map(block).collect()),
        };
        if let Some(last) = content.last_mut().filter(|_| is_cache_point) {
            last["cache_control"] = json!({"type": "ephemeral"});
        }
        vec![message(role, "content", content)]
    }

    fn read(&self, event: &Event, draft: &mut Draft) -> Result<(), Fault> {
        if event.name == "error" {
            return Err(rejection::of_json(&event.parse()?, None, None));
        }
        match event.parse()? {
            StreamEvent::MessageStart { message } => {
                draft.id = message.id;
                count(message.usage, draft);
            }
            StreamEvent::ContentBlockStart { index, content_block } => {
                open(index, content_block, draft)?;
            }
            StreamEvent::ContentBlockDelta { index, delta } => {
                let Some(piece) = draft.find(index) else { return Ok(()) };
                piece
                    .text
                    .extend([delta.text, delta.thinking, delta.partial_json].into_iter().flatten());
                if let Some(signature) = delta.signature.filter(|text| !text.is_empty()) {
                    piece.opaque.signature.get_or_insert_default().push_str(&signature);
                }
            }
            StreamEvent::MessageDelta { delta, usage } => {
                count(usage, draft);
                if let Some(reason) = delta.stop_reason {
                    stop(&reason, draft);
                }
            }
            StreamEvent::MessageStop => draft.progress = Progress::Ended,
            StreamEvent::Error => return Err(rejection::of_json(&event.parse()?, None, None)),
            StreamEvent::Other => {}
        }
        Ok(())
    }
}

fn part(part: &Part) -> Value {
    match part {
        Part::Text { text } => json!({"type": "text", "text": text}),
        Part::Image(image) => json!({
            "type": "image",
            "source": {"type": "base64", "media_type": image.media_type, "data": image.base64},
        }),
        Part::Document(document) => json!({
            "type": "document",
            "source": {"type": "base64", "media_type": Document::MEDIA_TYPE, "data": document.base64},
        }),
    }
}

fn result(result: &AnsweredCall) -> Value {
    json!({
        "type": "tool_result",
        "tool_use_id": result.call_id,
        "content": result.content.iter().map(part).collect::<Value>(),
        "is_error": result.is_error,
    })
}

fn block(block: &Block) -> Option<Value> {
    Some(match block {
        Block::Text { text, .. } => json!({"type": "text", "text": text}),
        Block::Thinking { opaque: Opaque { encrypted: Some(data), .. }, .. } => {
            json!({"type": "redacted_thinking", "data": data})
        }
        Block::Thinking { text, opaque } => {
            json!({"type": "thinking", "thinking": text, "signature": opaque.signature.as_ref()?})
        }
        Block::ToolCall(call) => {
            json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.input()})
        }
    })
}

fn open(index: u64, start: BlockStart, draft: &mut Draft) -> Result<(), Fault> {
    let kind = match start.r#type.as_str() {
        "text" => Kind::Text,
        "thinking" | "redacted_thinking" => Kind::Thinking,
        "tool_use" => Kind::Call,
        "web_search_tool_result" => {
            let searches = &mut draft.searches;
            for result in start.content.as_array().into_iter().flatten() {
                searches.add_source(result["title"].as_str(), result["url"].as_str());
            }
            match start.content["error_code"].as_str() {
                Some(code) => searches.error = Some(code.into()),
                None => searches.count += 1,
            }
            return Ok(());
        }
        _ => return Ok(()),
    };
    let piece = draft.open(kind, Some(index))?;
    // Anthropic sends `{}` here and the arguments as deltas; some imitators send them whole.
    let input = start.input.filter(|input| !input.is_empty());
    let input = input.map(|input| Value::Object(input).to_string());
    piece.text = start.text.or(start.thinking).or(input).unwrap_or_default();
    piece.call_id = start.id.unwrap_or_default();
    piece.name = start.name.unwrap_or_default();
    piece.opaque.signature = start.signature.filter(|text| !text.is_empty());
    piece.opaque.encrypted = start.data;
    Ok(())
}

/// Applies a stop reason. Bedrock uses the same names.
pub(super) fn stop(reason: &str, draft: &mut Draft) {
    let fault = |kind| Some(Fault::new(kind, format!("The reply stopped with {reason}")));
    match reason {
        "tool_use" => draft.stop = Some(StopReason::ToolUse),
        "max_tokens" | "pause_turn" => draft.stop = Some(StopReason::MaxTokens),
        "refusal" | "guardrail_intervened" | "content_filtered" => {
            draft.stop = Some(StopReason::Refusal);
        }
        "model_context_window_exceeded" => draft.pending_fault = fault(FaultKind::ContextFull),
        "schema_enforcement_failed" | "malformed_model_output" | "malformed_tool_use" => {
            draft.pending_fault = fault(FaultKind::Unusable);
        }
        _ => {}
    }
}

/// Each count is a running total. A later event may leave one out, or give it as 0.
fn count(usage: Option<Usage>, draft: &mut Draft) {
    let Some(usage) = usage else { return };
    if let Some(searches) = usage.server_tool_use["web_search_requests"].as_u64() {
        draft.searches.count = searches.max(draft.searches.count);
    }
    let tokens = draft.tokens.get_or_insert_default();
    tokens.billed = usage.bill.total().or(tokens.billed);
    for (total, reported) in [
        (&mut tokens.input_tokens, usage.input_tokens),
        (&mut tokens.output_tokens, usage.output_tokens),
        (&mut tokens.cache_read_tokens, usage.cache_read_input_tokens),
        (&mut tokens.cache_creation_tokens, usage.cache_creation_input_tokens),
    ] {
        *total = reported.filter(|&count| count > 0).unwrap_or(*total);
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum StreamEvent {
    MessageStart {
        message: MessageStart,
    },
    ContentBlockStart {
        index: u64,
        content_block: BlockStart,
    },
    ContentBlockDelta {
        index: u64,
        delta: BlockDelta,
    },
    MessageDelta {
        delta: MessageDelta,
        usage: Option<Usage>,
    },
    MessageStop,
    Error,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct MessageStart {
    id: Option<String>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct BlockStart {
    r#type: String,
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    data: Option<String>,
    id: Option<String>,
    name: Option<String>,
    input: Option<Map<String, Value>>,
    /// Of a search: a list of results, or an error.
    #[serde(default)]
    content: Value,
}

#[derive(Deserialize)]
struct BlockDelta {
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    partial_json: Option<String>,
}

#[derive(Deserialize)]
struct MessageDelta {
    stop_reason: Option<String>,
}

#[derive(Deserialize)]
struct Usage {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    #[serde(default)]
    server_tool_use: Value,
    #[serde(flatten)]
    bill: crate::model::llm::bill::Bill,
}

//! Bedrock `ConverseStream`.

use std::collections::BTreeSet;

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use aws_smithy_types::event_stream::Message;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, try_unfold};
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::bytes::{Bytes, BytesMut};

use super::adapter::{Adapter, extend_path, message, non_empty, without_nulls};
use super::anthropic::stop;
use super::claude::Options;
use crate::model::catalog::Model;
use crate::model::llm::draft::{Draft, Kind, Piece, Progress};
use crate::model::llm::events::{Event, Events, malformed};
use crate::model::llm::prompt::Prompt;
use crate::model::llm::quirks::{Level, Thinking};
use crate::model::llm::repair::{AnsweredCall, Turn};
use crate::model::llm::{Block, Document, Opaque, Part, rejection};
use crate::protocol::{Fault, Tokens};

const STREAMED_ARGUMENTS: &str = "fine-grained-tool-streaming-2025-05-14";

pub struct Converse;

impl Adapter for Converse {
    fn route(&self, model: &Model, url: &mut Url) {
        extend_path(url, &["model", &model.id, "converse-stream"]);
        // As AWS's own clients write it, so that both sides sign the same path.
        url.set_path(&url.path().replace(':', "%3A"));
    }

    fn body(&self, prompt: &Prompt) -> Value {
        let options = Options::of(prompt);
        let schema = options.schema.as_ref();
        let system = prompt.system(schema.is_some()).map(|text| {
            let cache_point = cache_point(prompt).filter(|_| prompt.request.conversation.is_some());
            [json!({"text": text})].into_iter().chain(cache_point).collect::<Value>()
        });
        let output_config = schema.map(|schema| {
            let structure = json!({"jsonSchema": {"name": "output", "schema": schema.to_string()}});
            json!({"textFormat": {"type": "json_schema", "structure": structure}})
        });
        without_nulls(json!({
            "inferenceConfig": without_nulls(json!({"maxTokens": prompt.max_output, "temperature": options.temperature})),
            "additionalModelRequestFields": vendor_fields(prompt, &options),
            "outputConfig": output_config,
            "toolConfig": tools(prompt).map(|tools| json!({"tools": tools})),
            "system": system,
        }))
    }

    fn items(&self, turn: &Turn, is_cache_point: bool, prompt: &Prompt) -> Vec<Value> {
        let (role, mut content): (_, Vec<_>) = match turn {
            Turn::User { results, parts } => {
                let results = results.iter().map(|it| result(it, prompt.quirks.result_status));
                ("user", results.chain(parts.iter().map(part)).collect())
            }
            Turn::Assistant(blocks) => ("assistant", blocks.iter().filter_map(block).collect()),
        };
        content.extend(cache_point(prompt).filter(|_| is_cache_point));
        vec![message(role, "content", content)]
    }

    fn events(&self, body: BoxStream<'static, Result<Bytes, Fault>>) -> Events {
        let start = (body, MessageFrameDecoder::new(), BytesMut::new());
        let events = try_unfold(start, |(mut body, mut decoder, mut bytes)| async move {
            loop {
                if let DecodedFrame::Complete(frame) =
                    decoder.decode_frame(&mut bytes).map_err(malformed)?
                {
                    return Ok(Some((event(&frame)?, (body, decoder, bytes))));
                }
                let Some(chunk) = body.next().await else { return Ok(None) };
                bytes.extend_from_slice(&chunk?);
            }
        });
        events.boxed()
    }

    fn read(&self, event: &Event, draft: &mut Draft) -> Result<(), Fault> {
        let payload: Payload = event.parse()?;
        let index = payload.content_block_index;
        if let Some(call) = payload.start.tool_use {
            let piece = draft.open(Kind::Call, index)?;
            (piece.call_id, piece.name) = (call.tool_use_id, call.name);
        }
        add(payload.delta, index, draft)?;
        if let Some(reason) = payload.stop_reason {
            stop(&reason, draft);
            draft.progress = Progress::Whole;
        }
        if let Some(usage) = payload.usage {
            draft.tokens = Some(Tokens {
                billed: None,
                input_tokens: usage.input_tokens,
                output_tokens: usage.output_tokens,
                cache_read_tokens: usage.cache_read_input_tokens,
                cache_creation_tokens: usage.cache_write_input_tokens,
            });
            if draft.progress == Progress::Whole {
                draft.progress = Progress::Ended;
            }
        }
        Ok(())
    }
}

/// `None` for a model that has no cache.
fn cache_point(prompt: &Prompt) -> Option<Value> {
    let has_cache = prompt.model.price.rates().is_none_or(|it| it.cache_read > 0.0);
    (prompt.quirks.cache_on_request && has_cache)
        .then(|| json!({"cachePoint": {"type": "default"}}))
}

/// The vendor-specific fields that Converse passes through to the model.
fn vendor_fields(prompt: &Prompt, options: &Options) -> Option<Value> {
    let level_if = |style| prompt.thinking.filter(|_| prompt.quirks.thinking == style);
    let fields = without_nulls(json!({
        "thinking": options.thinking,
        "output_config": options.effort.map(|effort| json!({"effort": effort})),
        "anthropic_beta": prompt.streams_arguments().then_some([STREAMED_ARGUMENTS]),
        "reasoning_effort": level_if(Thinking::Level).map(Level::name),
        "reasoning": level_if(Thinking::NestedLevel).map(|level| json!({"effort": level.name()})),
    }));
    (fields != json!({})).then_some(fields)
}

/// The tool list. Converse refuses earlier calls in a request with no tools, so placeholders are
/// then declared for those.
fn tools(prompt: &Prompt) -> Option<Vec<Value>> {
    let spec = |name: &str, description: &str, schema: Value| json!({"toolSpec": {"name": name, "description": description, "inputSchema": {"json": schema}}});
    let offered = prompt.tools.iter();
    non_empty(offered.map(|it| spec(&it.name, &it.description, it.parameters.clone()))).or_else(
        || {
            let results = prompt.turns.iter().flat_map(|turn| match turn {
                Turn::User { results, .. } => results.as_slice(),
                Turn::Assistant(_) => &[],
            });
            let names: BTreeSet<_> = results.map(|result| &result.tool).collect();
            non_empty(
                names.iter().map(|name| spec(name, "Not available.", json!({"type": "object"}))),
            )
        },
    )
}

fn part(part: &Part) -> Value {
    match part {
        Part::Text { text } | Part::Document(Document { text, .. }) => json!({"text": text}),
        Part::Image(image) => {
            let format = image.media_type.trim_start_matches("image/");
            json!({"image": {"format": format, "source": {"bytes": image.base64}}})
        }
    }
}

fn result(result: &AnsweredCall, takes_status: bool) -> Value {
    let heading = (result.is_error && !takes_status).then(|| Part::text("Error:"));
    json!({"toolResult": without_nulls(json!({
        "toolUseId": result.call_id,
        "content": heading.iter().chain(&result.content).map(part).collect::<Value>(),
        "status": (result.is_error && takes_status).then_some("error"),
    }))})
}

fn block(block: &Block) -> Option<Value> {
    Some(match block {
        Block::Text { text, .. } => json!({"text": text}),
        Block::Thinking { opaque: Opaque { encrypted: Some(data), .. }, .. } => {
            json!({"reasoningContent": {"redactedContent": data}})
        }
        Block::Thinking { text, opaque } => {
            let signature = opaque.signature.as_ref()?;
            json!({"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}})
        }
        Block::ToolCall(call) => {
            json!({"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.input()}})
        }
    })
}

fn event(frame: &Message) -> Result<Event, Fault> {
    let header = |name: &str| {
        let header = frame.headers().iter().find(|header| header.name().as_str() == name)?;
        Some(header.value().as_string().ok()?.as_str())
    };
    let name = header(":event-type").unwrap_or_default().into();
    let event = Event { name, data: String::from_utf8_lossy(frame.payload()).into() };
    match header(":exception-type").or(header(":error-code")) {
        None => Ok(event),
        code => {
            let error = event.parse().unwrap_or_else(|_| json!(header(":error-message")));
            Err(rejection::of_json(&error, None, code))
        }
    }
}

fn add(delta: Delta, index: Option<u64>, draft: &mut Draft) -> Result<(), Fault> {
    let fits = |piece: &Piece| piece.index == index;
    if let Some(text) = delta.text {
        draft.find_or_open(Kind::Text, index, fits)?.text.push_str(&text);
    }
    if let Some(call) = delta.tool_use {
        draft.find_or_open(Kind::Call, index, fits)?.text.push_str(&call.input);
    }
    if let Some(reasoning) = delta.reasoning_content {
        let piece = draft.find_or_open(Kind::Thinking, index, fits)?;
        piece.text.push_str(&reasoning.text);
        if !reasoning.signature.is_empty() {
            piece.opaque.signature.get_or_insert_default().push_str(&reasoning.signature);
        }
        if let Some(more) = reasoning.redacted_content {
            // Each delta is encoded by itself, so the texts cannot simply be joined.
            let known = piece.opaque.encrypted.get_or_insert_default();
            let parts = [STANDARD.decode(&known), STANDARD.decode(more)];
            let parts: Vec<_> = parts.into_iter().collect::<Result<_, _>>().map_err(malformed)?;
            *known = STANDARD.encode(parts.concat());
        }
    }
    Ok(())
}

/// The members of every event, which have no name in common.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Payload {
    content_block_index: Option<u64>,
    start: Delta,
    delta: Delta,
    stop_reason: Option<String>,
    usage: Option<Usage>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Delta {
    text: Option<String>,
    tool_use: Option<Call>,
    reasoning_content: Option<Reasoning>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Call {
    tool_use_id: String,
    name: String,
    input: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Reasoning {
    text: String,
    signature: String,
    redacted_content: Option<String>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Usage {
    input_tokens: u64,
    output_tokens: u64,
    cache_read_input_tokens: u64,
    cache_write_input_tokens: u64,
}

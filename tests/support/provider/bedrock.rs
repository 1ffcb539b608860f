//! Bedrock `ConverseStream`, in AWS's binary event framing.

use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::script::{Block, Reply};
use super::seen::{Item, Seen, list, string, texts};
use super::wire::{Failure, Frame, Stream, halves};

/// Claude Code's route, which carries Anthropic's own requests and events.
pub const INVOKE: &str = "/invoke-with-response-stream";

pub fn read_invoke(body: &Value, seen: &mut Seen) {
    read_model(seen);
    super::anthropic::read(body, seen);
}

/// One of Anthropic's server-sent events, as [`INVOKE`] sends it.
pub fn chunk(event: Frame) -> Frame {
    let event = String::from_utf8(event).unwrap();
    let bytes = BASE64_STANDARD.encode(event.split_once("data: ").unwrap().1.trim_end());
    frame([(":message-type", "event"), (":event-type", "chunk")], json!({ "bytes": bytes }))
}

fn read_model(seen: &mut Seen) {
    let model = seen.path.rsplit('/').nth(1).unwrap_or_default();
    seen.model = model.replace("%3A", ":").replace("%2F", "/");
}

pub fn read(body: &Value, seen: &mut Seen) {
    read_model(seen);
    seen.system = texts(&body["system"]);
    let tools = list(&body["toolConfig"]["tools"]).iter().filter_map(|tool| tool.get("toolSpec"));
    seen.tools = tools.map(|tool| string(&tool["name"])).collect();
    let schema = body.pointer("/outputConfig/textFormat/structure/jsonSchema/schema");
    seen.schema = schema.and_then(|schema| serde_json::from_str(schema.as_str()?).ok());

    for (place, message) in list(&body["messages"]).iter().enumerate() {
        if message["role"] != ["user", "assistant"][place % 2] {
            seen.flaws.push("roles must alternate".into());
        }
        let mut images = Vec::new();
        for block in list(&message["content"]) {
            images.extend(image(block));
            if let Some(text) = block.get("text") {
                seen.add_text(&message["role"], string(text));
            } else if let Some(thought) = block.pointer("/reasoningContent/reasoningText") {
                seen.add_signed_thinking(string(&thought["text"]), &thought["signature"]);
            } else if let Some(data) = block.pointer("/reasoningContent/redactedContent") {
                seen.add_signed_thinking(String::new(), data);
            } else if let Some(call) = block.get("toolUse") {
                if seen.tools.is_empty() {
                    seen.flaws.push("toolConfig must be defined when using toolUse".into());
                }
                let (id, name) = (string(&call["toolUseId"]), string(&call["name"]));
                seen.items.push(Item::Call { id, name, arguments: call["input"].clone() });
            } else if let Some(result) = block.get("toolResult") {
                let (id, text) = (string(&result["toolUseId"]), texts(&result["content"]));
                seen.items.push(Item::Result { id, text, is_error: result["status"] == "error" });
                images.extend(list(&result["content"]).iter().filter_map(image));
            }
        }
        seen.items.extend(images);
    }
}

fn image(block: &Value) -> Option<Item> {
    let image = block.get("image")?;
    let media_type = format!("image/{}", string(&image["format"]));
    Some(Item::image(&media_type.into(), &image["source"]["bytes"]))
}

pub fn write(seen: &Seen, reply: &Reply, stream: &mut Stream) {
    let event = |name, data| frame([(":message-type", "event"), (":event-type", name)], data);
    stream.push(event("messageStart", json!({"role": "assistant"})));
    stream.may_break_here();
    for (index, block) in reply.blocks.iter().enumerate() {
        let delta =
            |delta| event("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta}));
        let reasoning = |key: &str, text: &str| json!({"reasoningContent": {key: text}});
        let deltas: Vec<_> = match block {
            Block::Text(text) => halves(text).map(|half| json!({"text": half})).into(),
            Block::Thinking(text) => halves(text).map(|half| reasoning("text", half)).into(),
            Block::Redacted => vec![reasoning("redactedContent", &seen.sign(""))],
            Block::Call { name, arguments } => {
                let start =
                    json!({"toolUse": {"toolUseId": seen.id("tooluse", index), "name": name}});
                stream.push(event(
                    "contentBlockStart",
                    json!({"contentBlockIndex": index, "start": start}),
                ));
                halves(arguments).map(|half| json!({"toolUse": {"input": half}})).into()
            }
        };
        stream.frames.extend(deltas.into_iter().map(delta));
        stream.may_break_here();
        if let Block::Thinking(text) = block {
            stream.push(delta(reasoning("signature", &seen.sign(text))));
        }
        stream.push(event("contentBlockStop", json!({"contentBlockIndex": index})));
    }
    let stop = reply.stop(["end_turn", "tool_use", "max_tokens", "content_filtered"]);
    stream.push(event("messageStop", json!({"stopReason": stop})));
    let usage = json!({
        "inputTokens": reply.usage.input,
        "outputTokens": reply.usage.output,
        "cacheReadInputTokens": reply.usage.cache_read,
        "cacheWriteInputTokens": reply.usage.cache_write,
        "totalTokens": reply.usage.prompt() + reply.usage.output,
    });
    stream.push(event("metadata", json!({"usage": usage, "metrics": {"latencyMs": 1}})));
}

fn code<'a>(failure: &Failure<'a>) -> &'a str {
    failure.code.unwrap_or(match failure.status {
        401 => "UnrecognizedClientException",
        402 => "ServiceQuotaExceededException",
        403 => "AccessDeniedException",
        404 => "ResourceNotFoundException",
        408 | 504 => "ModelTimeoutException",
        429 => "ThrottlingException",
        500 => "InternalServerException",
        501.. => "ServiceUnavailableException",
        _ => "ValidationException",
    })
}

pub fn error(failure: &Failure) -> Response {
    let body = axum::Json(json!({"message": failure.message}));
    ([("x-amzn-errortype", format!("{}:bedrock", code(failure)))], body).into_response()
}

pub fn exception(failure: &Failure) -> Frame {
    let (first, rest) = code(failure).split_at(1);
    let name = first.to_lowercase() + rest;
    let headers = [(":message-type", "exception"), (":exception-type", &name)];
    frame(headers, json!({"message": failure.message}))
}

/// Both lengths and their checksum, the headers, the payload, and a checksum of it all.
fn frame(headers: [(&str, &str); 2], payload: Value) -> Frame {
    const STRING: u8 = 7;
    let mut head = Vec::new();
    for (name, value) in headers.into_iter().chain([(":content-type", "application/json")]) {
        head.push(name.len() as u8);
        head.extend(name.bytes().chain([STRING]));
        head.extend((value.len() as u16).to_be_bytes().into_iter().chain(value.bytes()));
    }
    let payload = payload.to_string();
    let lengths = [head.len() + payload.len() + 16, head.len()];
    let mut frame = lengths.map(|length| (length as u32).to_be_bytes()).concat();
    frame.extend(crc32(&frame));
    frame.extend(head.into_iter().chain(payload.bytes()));
    frame.extend(crc32(&frame));
    frame
}

fn crc32(bytes: &[u8]) -> [u8; 4] {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xEDB8_8320);
    (!bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))).to_be_bytes()
}

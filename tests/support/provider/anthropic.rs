//! Anthropic Messages.

use serde_json::{Value, json};

use super::script::{Block, Reply, Usage};
use super::seen::{Item, Seen, blocks, list, string, texts};
use super::wire::{Failure, Stream, halves, named};

const STOPS: [&str; 4] = ["end_turn", "tool_use", "max_tokens", "refusal"];

pub fn read(body: &Value, seen: &mut Seen) {
    seen.system = texts(&body["system"]);
    seen.tools = list(&body["tools"]).iter().map(|tool| string(&tool["name"])).collect();
    seen.schema = body.pointer("/output_config/format/schema").cloned();
    let image =
        |block: &Value| Item::image(&block["source"]["media_type"], &block["source"]["data"]);
    let mut breakpoints = 0;
    for message in list(&body["messages"]) {
        let content = blocks(&message["content"]);
        if content.is_empty() && message["role"] != "system" {
            seen.flaws.push("a message is empty".into());
        }
        let mut images = Vec::new();
        for block in &content {
            breakpoints += usize::from(block.get("cache_control").is_some());
            match block["type"].as_str().unwrap_or_default() {
                "text" => seen.add_text(&message["role"], string(&block["text"])),
                "image" | "document" => images.push(image(block)),
                "thinking" => {
                    seen.add_signed_thinking(string(&block["thinking"]), &block["signature"])
                }
                "redacted_thinking" => seen.add_signed_thinking(String::new(), &block["data"]),
                "tool_use" => seen.items.push(Item::Call {
                    id: string(&block["id"]),
                    name: string(&block["name"]),
                    arguments: block["input"].clone(),
                }),
                "tool_result" => {
                    seen.items.push(Item::Result {
                        id: string(&block["tool_use_id"]),
                        text: texts(&block["content"]),
                        is_error: block["is_error"] == true,
                    });
                    let parts = list(&block["content"]).iter();
                    images.extend(parts.filter(|part| part.get("source").is_some()).map(image));
                }
                _ => {}
            }
        }
        seen.items.extend(images);
    }
    let prefix = list(&body["system"]).iter().chain(list(&body["tools"]));
    if breakpoints + prefix.filter(|block| block.get("cache_control").is_some()).count() > 4 {
        seen.flaws.push("more than 4 blocks have cache_control".into());
    }
    if body["thinking"]["budget_tokens"].as_u64() >= body["max_tokens"].as_u64() {
        seen.flaws.push("max_tokens is required, and must exceed the thinking budget".into());
    }
}

pub fn write(seen: &Seen, reply: &Reply, stream: &mut Stream) {
    stream.usage_before_break = Usage { output: reply.usage.output.min(1), ..reply.usage };
    let mut start = message(seen, reply);
    start["content"] = json!([]);
    start["stop_reason"] = Value::Null;
    start["usage"]["output_tokens"] = stream.usage_before_break.output.into();
    stream.push(named(json!({"type": "message_start", "message": start})));
    stream.push(named(json!({"type": "ping"})));
    stream.may_break_here();

    for (index, block) in reply.blocks.iter().enumerate() {
        let delta =
            |delta| named(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        let mut start = whole_block(seen, index, block);
        let streamed = match block {
            Block::Text(text) => {
                start["text"] = "".into();
                Some(("text_delta", "text", text))
            }
            Block::Thinking(text) => {
                start = json!({"type": "thinking", "thinking": "", "signature": ""});
                Some(("thinking_delta", "thinking", text))
            }
            Block::Call { arguments, .. } => {
                start["input"] = json!({});
                Some(("input_json_delta", "partial_json", arguments))
            }
            Block::Redacted => None,
        };
        stream.push(named(
            json!({"type": "content_block_start", "index": index, "content_block": start}),
        ));
        if let Some((kind, key, text)) = streamed {
            stream.frames.extend(halves(text).map(|half| delta(json!({"type": kind, key: half}))));
        }
        stream.may_break_here();
        if let Block::Thinking(text) = block {
            stream.push(delta(json!({"type": "signature_delta", "signature": seen.sign(text)})));
        }
        stream.push(named(json!({"type": "content_block_stop", "index": index})));
    }
    stream.push(named(json!({
        "type": "message_delta",
        "delta": {"stop_reason": reply.stop(STOPS), "stop_sequence": null},
        "usage": {"output_tokens": reply.usage.output},
    })));
    stream.push(named(json!({"type": "message_stop"})));
}

pub fn message(seen: &Seen, reply: &Reply) -> Value {
    let content =
        reply.blocks.iter().enumerate().map(|(index, block)| whole_block(seen, index, block));
    json!({
        "id": seen.id("msg", 0),
        "type": "message",
        "role": "assistant",
        "model": seen.model,
        "content": content.collect::<Value>(),
        "stop_reason": reply.stop(STOPS),
        "stop_sequence": null,
        "usage": {
            "input_tokens": reply.usage.input,
            "output_tokens": reply.usage.output,
            "cache_read_input_tokens": reply.usage.cache_read,
            "cache_creation_input_tokens": reply.usage.cache_write,
        },
    })
}

fn whole_block(seen: &Seen, index: usize, block: &Block) -> Value {
    match block {
        Block::Text(text) => json!({"type": "text", "text": text}),
        Block::Thinking(text) => {
            json!({"type": "thinking", "thinking": text, "signature": seen.sign(text)})
        }
        Block::Redacted => json!({"type": "redacted_thinking", "data": seen.sign("")}),
        Block::Call { name, arguments } => {
            let input = serde_json::from_str(arguments).unwrap_or(json!({}));
            json!({"type": "tool_use", "id": seen.id("toolu", index), "name": name, "input": input})
        }
    }
}

pub fn error(failure: &Failure) -> Value {
    let code = failure.code.unwrap_or(match failure.status {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        504 => "timeout_error",
        529 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    });
    json!({"type": "error", "error": {"type": code, "message": failure.message}})
}

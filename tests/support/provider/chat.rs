//! OpenAI Chat Completions.

use serde_json::{Value, json};

use super::script::{Block, Reply};
use super::seen::{Item, Seen, blocks, list, string, texts};
use super::strict::is_mistrals;
use super::wire::{Failure, Stream, halves, unnamed};

pub fn read(body: &Value, seen: &mut Seen) {
    seen.tools =
        list(&body["tools"]).iter().map(|tool| string(&tool["function"]["name"])).collect();
    seen.schema = body.pointer("/response_format/json_schema/schema").cloned();
    for message in list(&body["messages"]) {
        if message["role"] == "tool" {
            let (id, text) = (string(&message["tool_call_id"]), texts(&message["content"]));
            seen.items.push(Item::Result { id, text, is_error: false });
            continue;
        }
        if let Some(text) = message["reasoning_content"].as_str().filter(|text| !text.is_empty()) {
            seen.items.push(Item::Thinking(text.into()));
        }
        for part in blocks(&message["content"]) {
            let image = part.get("image_url").map(|image| Item::image_at(&image["url"]));
            match image.or_else(|| Item::file(&part["file"])) {
                Some(attached) => seen.items.push(attached),
                None => seen.add_text(&message["role"], string(&part["text"])),
            }
        }
        for call in list(&message["tool_calls"]) {
            if string(&call["id"]).len() > 40 {
                seen.flaws.push("a call's id is longer than 40 characters".into());
            }
            seen.items.push(Item::call(&call["id"], &call["function"]));
        }
    }
}

pub fn write(seen: &Seen, reply: &Reply, stream: &mut Stream) {
    let chunk = |choices: Value, usage: Value| {
        unnamed(json!({
            "id": seen.id("chatcmpl", 0),
            "object": "chat.completion.chunk",
            "created": 1,
            "model": seen.model,
            "choices": choices,
            "usage": usage,
        }))
    };
    let choice = |delta: Value, finish: Option<&str>| {
        chunk(json!([{"index": 0, "delta": delta, "finish_reason": finish}]), Value::Null)
    };
    stream.push(choice(json!({"role": "assistant", "content": ""}), None));
    let mut calls = 0;
    for block in &reply.blocks {
        let deltas = match block {
            Block::Text(text) => halves(text).map(|half| json!({"content": half})),
            Block::Thinking(text) => halves(text).map(|half| json!({"reasoning_content": half})),
            Block::Redacted => continue,
            Block::Call { name, arguments } => {
                let (index, [first, rest]) = (calls, halves(arguments));
                calls += 1;
                let id = match is_mistrals(&seen.model) {
                    true => seen.id("tcl", index).replace('_', ""),
                    false => seen.id("call", index),
                };
                let function = json!({"name": name, "arguments": first});
                [
                    json!({"index": index, "id": id, "type": "function", "function": function}),
                    json!({"index": index, "function": {"arguments": rest}}),
                ]
                .map(|call| json!({"tool_calls": [call]}))
            }
        };
        stream.frames.extend(deltas.map(|delta| choice(delta, None)));
    }
    stream.may_break_here();
    let finish = reply.stop(["stop", "tool_calls", "length", "content_filter"]);
    stream.push(choice(json!({}), Some(finish)));
    if seen.body["stream_options"]["include_usage"] == true || is_mistrals(&seen.model) {
        let usage = reply.usage;
        let cached =
            json!({"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write});
        let usage = json!({
            "prompt_tokens": usage.prompt(),
            "completion_tokens": usage.output,
            "total_tokens": usage.prompt() + usage.output,
            "prompt_tokens_details": cached,
            "completion_tokens_details": {"reasoning_tokens": usage.output / 2},
        });
        stream.push(chunk(json!([]), usage));
    }
    stream.push(b"data: [DONE]\n\n".into());
}

pub fn error(failure: &Failure) -> Value {
    let (kind, code) = match failure.status {
        401 => ("invalid_request_error", Some("invalid_api_key")),
        402 => ("insufficient_quota", Some("insufficient_quota")),
        429 => ("requests", Some("rate_limit_exceeded")),
        500.. => ("server_error", None),
        _ => ("invalid_request_error", None),
    };
    let code = failure.code.or(code);
    json!({"error": {"message": failure.message, "type": kind, "param": null, "code": code}})
}

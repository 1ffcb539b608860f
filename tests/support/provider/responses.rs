//! OpenAI Responses, with nothing stored between requests.

use serde_json::{Value, json};

use super::chat;
use super::script::{Block, Reply};
use super::seen::{Item, Seen, blocks, list, string, texts};
use super::wire::{Failure, Frame, Stream, halves, named};

pub fn read(body: &Value, seen: &mut Seen) {
    seen.system = string(&body["instructions"]);
    // The provider's own search has no name.
    let tools = offered_tools(body).filter(|tool| tool["name"].is_string());
    seen.tools = tools.map(|tool| string(&tool["name"])).collect();
    seen.schema = body.pointer("/text/format/schema").cloned();
    let input = list(&body["input"]);
    let mut images = Vec::new();
    for (place, item) in input.iter().enumerate() {
        let next = input.get(place + 1).unwrap_or(&Value::Null);
        match item["type"].as_str().unwrap_or("message") {
            "reasoning" => {
                seen.add_signed_thinking(texts(&item["summary"]), &item["encrypted_content"]);
                if next.is_null() || next["role"] == "user" {
                    seen.flaws.push("a reasoning item lacks its required following item".into());
                }
            }
            "function_call" => seen.items.push(Item::call(&item["call_id"], item)),
            "custom_tool_call" => seen.items.push(Item::Call {
                id: string(&item["call_id"]),
                name: string(&item["name"]),
                arguments: json!({"input": item["input"]}),
            }),
            "function_call_output" | "custom_tool_call_output" => {
                let (id, text) = (string(&item["call_id"]), texts(&item["output"]));
                seen.items.push(Item::Result { id, text, is_error: false });
                let urls = list(&item["output"]).iter().filter_map(|part| part.get("image_url"));
                images.extend(urls.map(Item::image_at));
                images.extend(list(&item["output"]).iter().filter_map(Item::file));
                if next["type"] != "function_call_output" {
                    seen.items.append(&mut images);
                }
            }
            _ => {
                for part in blocks(&item["content"]) {
                    match part.get("image_url") {
                        Some(url) => seen.items.push(Item::image_at(url)),
                        None => seen.add_text(&item["role"], string(&part["text"])),
                    }
                }
            }
        }
    }
}

/// Codex gives its newer models their tools as an item of the input, in namespaces.
fn offered_tools(body: &Value) -> impl Iterator<Item = &Value> {
    let additional = list(&body["input"]).iter().flat_map(|item| list(&item["tools"]));
    let all = list(&body["tools"]).iter().chain(additional);
    all.flat_map(|tool| match tool["type"] == "namespace" {
        true => list(&tool["tools"]),
        false => std::slice::from_ref(tool),
    })
}

/// Whether the tool takes free text in place of JSON.
fn is_custom(seen: &Seen, name: &str) -> bool {
    offered_tools(&seen.body).any(|tool| tool["type"] == "custom" && tool["name"] == name)
}

pub fn write(seen: &Seen, reply: &Reply, stream: &mut Stream) {
    let send = |stream: &mut Stream, kind: &str, mut event: Value| {
        event["type"] = format!("response.{kind}").into();
        event["sequence_number"] = stream.frames.len().into();
        stream.push(named(event));
    };
    send(stream, "created", json!({"response": response(seen, "in_progress")}));
    stream.may_break_here();

    let mut output = Vec::new();
    for (index, block) in reply.blocks.iter().enumerate() {
        let item = item(seen, reply, index, block);
        let mut empty = item.clone();
        let mut place = json!({"output_index": index, "item_id": item["id"]});
        let (key, nothing, kind, text) = match block {
            Block::Text(text) => {
                (place["content_index"], place["logprobs"]) = (0.into(), json!([]));
                ("content", json!([]), "output_text", text.as_str())
            }
            Block::Thinking(text) => {
                place["summary_index"] = 0.into();
                ("summary", json!([]), "reasoning_summary_text", text.as_str())
            }
            Block::Redacted => ("summary", json!([]), "", ""),
            Block::Call { name, arguments } if is_custom(seen, name) => {
                ("input", json!(""), "custom_tool_call_input", arguments.as_str())
            }
            Block::Call { arguments, .. } => {
                ("arguments", json!(""), "function_call_arguments", arguments.as_str())
            }
        };
        empty[key] = nothing;
        send(stream, "output_item.added", json!({"output_index": index, "item": empty}));
        let at_place = |key: &str, value: Value| {
            let mut event = place.clone();
            event[key] = value;
            event
        };
        if let Block::Text(_) = block {
            let part = json!({"type": "output_text", "text": "", "annotations": []});
            send(stream, "content_part.added", at_place("part", part));
        }
        for half in halves(text).into_iter().filter(|half| !half.is_empty()) {
            send(stream, &format!("{kind}.delta"), at_place("delta", half.into()));
        }
        stream.may_break_here();
        send(stream, "output_item.done", json!({"output_index": index, "item": item}));
        output.push(item);
    }

    let reason = reply.stop(["", "", "max_output_tokens", "content_filter"]);
    let status = if reason.is_empty() { "completed" } else { "incomplete" };
    let (mut response, usage) = (response(seen, status), reply.usage);
    response["output"] = output.into();
    response["incomplete_details"] = json!((!reason.is_empty()).then(|| json!({"reason": reason})));
    response["usage"] = json!({
        "input_tokens": usage.prompt(),
        "input_tokens_details": {
            "cached_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
        },
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.output / 2},
        "total_tokens": usage.prompt() + usage.output,
    });
    send(stream, status, json!({"response": response}));
}

fn item(seen: &Seen, reply: &Reply, index: usize, block: &Block) -> Value {
    let reasoning = |text: &str, summary: Value| {
        let is_asked_for =
            list(&seen.body["include"]).contains(&"reasoning.encrypted_content".into());
        json!({
            "type": "reasoning",
            "id": seen.id("rs", index),
            "summary": summary,
            "encrypted_content": is_asked_for.then(|| seen.sign(text)),
        })
    };
    match block {
        Block::Text(text) => json!({
            "type": "message",
            "id": seen.id("msg", index),
            "role": "assistant",
            "status": "completed",
            "phase": if reply.has_calls() { "commentary" } else { "final_answer" },
            "content": [{"type": "output_text", "text": text, "annotations": []}],
        }),
        Block::Thinking(text) => reasoning(text, json!([{"type": "summary_text", "text": text}])),
        Block::Redacted => reasoning("", json!([])),
        Block::Call { name, arguments } if is_custom(seen, name) => json!({
            "type": "custom_tool_call",
            "id": seen.id("ctc", index),
            "call_id": seen.id("call", index),
            "name": name,
            "input": arguments,
        }),
        Block::Call { name, arguments } => json!({
            "type": "function_call",
            "id": seen.id("fc", index),
            "call_id": seen.id("call", index),
            "status": "completed",
            "name": name,
            "arguments": arguments,
        }),
    }
}

fn response(seen: &Seen, status: &str) -> Value {
    json!({
        "id": seen.id("resp", 0),
        "object": "response",
        "created_at": 1,
        "model": seen.model,
        "status": status,
        "output": [],
        "parallel_tool_calls": true,
        "tool_choice": "auto",
        "tools": [],
    })
}

pub fn error_event(seen: &Seen, failure: &Failure, number: usize) -> Frame {
    let error = &chat::error(failure)["error"];
    let code = if error["code"].is_null() { &error["type"] } else { &error["code"] };
    let mut response = response(seen, "failed");
    response["error"] = json!({"code": code, "message": failure.message});
    named(json!({"type": "response.failed", "sequence_number": number, "response": response}))
}

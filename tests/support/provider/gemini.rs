//! Gemini `streamGenerateContent`.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::script::{Block, Reply};
use super::seen::{Item, Seen, list, string, texts};
use super::wire::{Failure, Stream, halves, unnamed};

/// What Google accepts on a call that another model made.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub fn read(body: &Value, seen: &mut Seen) {
    let method = seen.path.rsplit("/models/").next().unwrap_or_default();
    seen.model = method.split(':').next().unwrap_or_default().into();
    seen.system = texts(&body["systemInstruction"]["parts"]);
    let declarations = list(&body["tools"][0]["functionDeclarations"]);
    seen.tools = declarations.iter().map(|tool| string(&tool["name"])).collect();
    seen.schema = body.pointer("/generationConfig/responseJsonSchema").cloned();

    // Calls have no ids here: results answer them in order.
    let mut open = VecDeque::new();
    for content in list(&body["contents"]) {
        for part in list(&content["parts"]) {
            let signature = part["thoughtSignature"].as_str();
            if signature.is_some_and(|it| it != seen.sign("") && it != NO_SIGNATURE) {
                seen.flaws.push("corrupted thought signature".into());
            }
            if let Some(call) = part.get("functionCall") {
                if open.is_empty() && signature.is_none() && !seen.model.starts_with("gemini-2") {
                    seen.flaws.push("a function call is missing a thought signature".into());
                }
                let (id, name) = (format!("call_{}", seen.items.len()), string(&call["name"]));
                open.push_back((id.clone(), name.clone()));
                seen.items.push(Item::Call { id, name, arguments: call["args"].clone() });
            } else if let Some(result) = part.get("functionResponse") {
                let call = open.pop_front().filter(|(_, name)| result["name"] == *name);
                let error = result["response"].get("error");
                seen.items.push(Item::Result {
                    id: call.unwrap_or_default().0,
                    text: string(error.unwrap_or(&result["response"]["output"])),
                    is_error: error.is_some(),
                });
            } else if let Some(image) = part.get("inlineData") {
                seen.items.push(Item::image(&image["mimeType"], &image["data"]));
            } else if part["thought"] == true {
                seen.items.push(Item::Thinking(string(&part["text"])));
            } else if part["text"] != "" || signature.is_none() {
                seen.add_text(&content["role"], string(&part["text"]));
            }
        }
    }
}

pub fn write(seen: &Seen, reply: &Reply, stream: &mut Stream) {
    let chunk = |part: Value| {
        json!({
            "candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}],
            "modelVersion": seen.model,
            "responseId": seen.id("resp", 0),
        })
    };
    // The signature rides on the first call, or else on an empty text at the end.
    let mut signature = Some(seen.sign(""));
    let mut signed = |mut part: Value| {
        if let Some(signature) = signature.take() {
            part["thoughtSignature"] = signature.into();
        }
        part
    };
    let mut finish = reply.stop(["STOP", "STOP", "MAX_TOKENS", "SAFETY"]);
    for block in &reply.blocks {
        let parts = match block {
            Block::Text(text) => halves(text).map(|half| json!({"text": half})).into(),
            Block::Thinking(text) => {
                halves(text).map(|half| json!({"text": half, "thought": true})).into()
            }
            Block::Redacted => vec![],
            Block::Call { name, arguments } => match serde_json::from_str::<Value>(arguments) {
                Ok(args) => vec![signed(json!({"functionCall": {"name": name, "args": args}}))],
                Err(_) => {
                    finish = if finish == "STOP" { "MALFORMED_FUNCTION_CALL" } else { finish };
                    vec![]
                }
            },
        };
        stream.frames.extend(parts.into_iter().map(|part| unnamed(chunk(part))));
    }
    stream.may_break_here();

    let usage = &mut stream.usage;
    usage.input += std::mem::take(&mut usage.cache_write);
    let mut last = chunk(signed(json!({"text": ""})));
    last["candidates"][0]["finishReason"] = finish.into();
    last["usageMetadata"] = json!({
        "promptTokenCount": usage.prompt(),
        "cachedContentTokenCount": usage.cache_read,
        "candidatesTokenCount": usage.output - usage.output / 2,
        "thoughtsTokenCount": usage.output / 2,
        "totalTokenCount": usage.prompt() + usage.output,
    });
    stream.push(unnamed(last));
}

pub fn error(failure: &Failure) -> Value {
    let status = failure.code.unwrap_or(match failure.status {
        401 => "UNAUTHENTICATED",
        402 => "FAILED_PRECONDITION",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        429 => "RESOURCE_EXHAUSTED",
        500 => "INTERNAL",
        504 => "DEADLINE_EXCEEDED",
        501.. => "UNAVAILABLE",
        _ => "INVALID_ARGUMENT",
    });
    json!({"error": {"code": failure.status, "message": failure.message, "status": status}})
}

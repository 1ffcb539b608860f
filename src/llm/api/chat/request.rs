//! Writes a Chat Completions request, using only what the provider is known to take.

use serde_json::{Value, json};

use crate::catalog::Price;
use crate::llm::api::openai::{data_url, effort, result_text};
use crate::llm::api::{is_image, non_empty, present, text_of};
use crate::llm::prompt::{Level, Prompt};
use crate::llm::repair::{Answered, Turn};
use crate::llm::{Block, Part, schema};

pub fn body(prompt: &Prompt) -> Value {
    let (model, request) = (prompt.model, prompt.request);
    let provider = model.provider.id.as_str();

    let knows_schemas = !matches!(provider, "deepseek" | "zai");
    let format = prompt.object_schema().map(|schema| match knows_schemas {
        true => json!({
            "type": "json_schema",
            "json_schema": {"name": "output", "schema": schema::plain(schema)},
        }),
        false => json!({"type": "json_object"}),
    });
    // A local server enforces a schema without showing it to the model, so it is always told.
    let system = prompt.system(false).map(|text| json!({"role": "system", "content": text}));
    let mut messages = Vec::from_iter(system);
    for turn in &prompt.turns {
        match turn {
            Turn::User { results, parts } => messages.extend(user_messages(results, parts)),
            Turn::Assistant(blocks) => messages.push(assistant_message(blocks, prompt)),
        }
    }
    let tools = request.tools.iter().map(|tool| {
        json!({"type": "function", "function": {
            "name": tool.name,
            "description": tool.description,
            "parameters": schema::plain(&tool.parameters),
        }})
    });

    // OpenAI's reasoning models refuse both `max_tokens` and a temperature.
    let is_openais = ["gpt-", "o1", "o3", "o4"].iter().any(|start| model.id.starts_with(start))
        && !model.id.starts_with("gpt-oss");
    let fixed_temperature = is_openais && model.reasoning || provider == "moonshotai";
    let limit_key = if is_openais { "max_completion_tokens" } else { "max_tokens" };
    // The limits of a model that nobody described are guesses, and its server knows better.
    let has_limit = request.max_output.is_some() || model.price != Price::Unknown;

    let mut body = json!({
        "model": model.id,
        "stream": true,
        // Mistral refuses the option and reports usage unasked.
        "stream_options": (provider != "mistral").then(|| json!({"include_usage": true})),
        limit_key: has_limit.then_some(prompt.max_output),
        "temperature": request.temperature.filter(|_| !fixed_temperature),
        "response_format": format,
        "tools": non_empty(tools),
        "messages": messages,
    });
    if let Some(level) = prompt.thinking {
        match provider {
            "openrouter" => body["reasoning"] = json!({"effort": level.name()}),
            "deepseek" | "zai" => body["thinking"] = json!({"type": "enabled"}),
            _ if is_openais => body["reasoning_effort"] = effort(model, level).into(),
            // Elsewhere a model thinks by default, and some refuse the option.
            _ if model.effort.is_none() => {}
            _ => body["reasoning_effort"] = level.min(Level::High).name().into(),
        }
    }
    if provider == "openrouter" && model.id.contains("claude") && request.conversation.is_some() {
        body["cache_control"] = json!({"type": "ephemeral"});
    }
    present(body)
}

/// A tool message holds only text, so its images follow in the user's.
fn user_messages(results: &[Answered], parts: &[Part]) -> Vec<Value> {
    let mut messages = Vec::new();
    let mut said = Vec::new();
    for result in results {
        let id = &result.call.id;
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": result_text(result)}));
        for image in result.content.iter().filter(|part| is_image(part)) {
            said.extend([Part::text(format!("From the result of call {id}:")), image.clone()]);
        }
    }
    said.extend_from_slice(parts);
    if said.iter().any(is_image) {
        let content = said.iter().map(|part| match part {
            Part::Text { text } => json!({"type": "text", "text": text}),
            Part::Image(image) => {
                json!({"type": "image_url", "image_url": {"url": data_url(image)}})
            }
        });
        messages.push(json!({"role": "user", "content": content.collect::<Value>()}));
    } else if !said.is_empty() {
        messages.push(json!({"role": "user", "content": text_of(&said)}));
    }
    messages
}

fn assistant_message(blocks: &[Block], prompt: &Prompt) -> Value {
    let mut message = json!({"role": "assistant"});
    let provider = prompt.model.provider.id.as_str();
    // These refuse an earlier reply that lacks the key, whoever wrote it.
    if prompt.model.reasoning && matches!(provider, "deepseek" | "moonshotai") {
        message["reasoning_content"] = "".into();
    }
    let mut content = String::new();
    let mut calls = Vec::new();
    for block in blocks {
        match block {
            Block::Text { text, .. } => content.push_str(text),
            Block::Thinking { text, opaque } => match (&opaque.details, &opaque.field) {
                (Some(details), _) => message["reasoning_details"] = details.clone().into(),
                (None, Some(field)) => message[field] = text.as_str().into(),
                (None, None) => {}
            },
            Block::ToolCall(call) => {
                let signature = call.opaque.signature.as_ref();
                calls.push(present(json!({
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.input().to_string()},
                    "extra_content": signature.map(|it| json!({"google": {"thought_signature": it}})),
                })));
            }
        }
    }
    message["content"] = json!(Some(content).filter(|content| !content.is_empty()));
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

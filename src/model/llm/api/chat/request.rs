//! Writes a Chat Completions request, using only what the provider is known to take.

use serde_json::{Value, json};

use crate::model::catalog::Price;
use crate::model::llm::api::adapter::{non_empty, text_of, without_nulls};
use crate::model::llm::api::openai::{data_url, file, result_text};
use crate::model::llm::prompt::Prompt;
use crate::model::llm::quirks::{Level, Schemas, Thinking};
use crate::model::llm::repair::{AnsweredCall, Turn};
use crate::model::llm::{Block, Part, schema};

pub fn body(prompt: &Prompt) -> Value {
    let (model, request, quirks) = (prompt.model, prompt.request, &prompt.quirks);
    let format = prompt.object_schema().map(|schema| match quirks.schemas == Schemas::All {
        true => json!({
            "type": "json_schema",
            "json_schema": {"name": "output", "schema": schema::plain(schema)},
        }),
        false => json!({"type": "json_object"}),
    });
    // The system prompt always has the schema, because a local server enforces it without showing
    // it to the model.
    let system = prompt.system(false).map(|text| json!({"role": "system", "content": text}));
    let tools = prompt.tools.iter().map(|tool| {
        json!({"type": "function", "function": {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
        }})
    });

    // The limits of an unknown model are guesses, so its server's own default is better.
    let has_limit = request.max_output.is_some() || model.price != Price::Unknown;

    let mut body = json!({
        "model": model.id,
        "stream": true,
        "stream_options": quirks.usage_on_request.then(|| json!({"include_usage": true})),
        "tool_stream": prompt.streams_arguments().then_some(true),
        quirks.output_key: has_limit.then_some(prompt.max_output),
        "temperature": prompt.temperature,
        "response_format": format,
        "tools": non_empty(tools),
        "messages": Vec::from_iter(system),
    });
    if let Some(level) = prompt.thinking {
        match quirks.thinking {
            Thinking::Level => body["reasoning_effort"] = level.name().into(),
            Thinking::NestedLevel => body["reasoning"] = json!({"effort": level.name()}),
            Thinking::Switch => {
                let switch = if level == Level::Low { "disabled" } else { "enabled" };
                body["thinking"] = json!({"type": switch});
            }
            Thinking::Adaptive | Thinking::Budget | Thinking::Fixed => {}
        }
    }
    if quirks.cache_on_request && request.conversation.is_some() {
        body["cache_control"] = json!({"type": "ephemeral"});
    }
    without_nulls(body)
}

pub fn messages(turn: &Turn, prompt: &Prompt) -> Vec<Value> {
    match turn {
        Turn::User { results, parts } => user_messages(results, parts),
        Turn::Assistant(blocks) => vec![assistant_message(blocks, prompt)],
    }
}

fn user_messages(results: &[AnsweredCall], said: &[Part]) -> Vec<Value> {
    let of_result = |it: &AnsweredCall| json!({"role": "tool", "tool_call_id": it.call_id, "content": result_text(it)});
    let mut messages: Vec<_> = results.iter().map(of_result).collect();
    if said.iter().any(Part::is_attachment) {
        let content = said.iter().map(|part| match part {
            Part::Text { text } => json!({"type": "text", "text": text}),
            Part::Image(image) => {
                json!({"type": "image_url", "image_url": {"url": data_url(image)}})
            }
            Part::Document(document) => json!({"type": "file", "file": file(document)}),
        });
        messages.push(json!({"role": "user", "content": content.collect::<Value>()}));
    } else if !said.is_empty() {
        messages.push(json!({"role": "user", "content": text_of(said)}));
    }
    messages
}

fn assistant_message(blocks: &[Block], prompt: &Prompt) -> Value {
    let mut message = json!({"role": "assistant"});
    if prompt.quirks.demands_reasoning_key {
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
                calls.push(without_nulls(json!({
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

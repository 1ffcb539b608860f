//! OpenAI's two APIs, and the makers whose servers imitate Chat Completions.

use serde_json::Value;

use super::super::seen::{Seen, list, string};
use super::{Verdict, at_most, one_of, only_keys, require, schemas};

const CHAT_KEYS: &str = "model messages stream temperature top_p max_tokens stop response_format \
    tools tool_choice parallel_tool_calls reasoning_effort prompt_cache_key";

pub fn is_mistrals(model: &str) -> bool {
    ["stral", "xtral"].iter().any(|end| model.contains(end)) && !model.contains('/')
}

/// The efforts of one of OpenAI's reasoning models.
fn efforts(model: &str) -> Option<&'static str> {
    let starts = |all: &[&str]| all.iter().any(|start| model.starts_with(start));
    Some(match model {
        _ if model.ends_with("chat-latest") => "medium",
        "gpt-5-pro" => "high",
        _ if starts(&["gpt-5."]) && model.ends_with("-pro") => "medium high xhigh",
        _ if model == "gpt-5" || starts(&["gpt-5-", "gpt-5.1", "o1", "o3", "o4"]) => {
            "low medium high"
        }
        _ if starts(&["gpt-5.", "gpt-6"]) => "low medium high xhigh",
        _ => return None,
    })
}

fn reasoning(seen: &Seen, effort: &Value) -> Verdict {
    let (model, body) = (&seen.model, &seen.body);
    at_most("the temperature", &body["temperature"], 2.0)?;
    match efforts(model) {
        Some(efforts) => {
            require(body.get("temperature").is_none(), "this model takes no temperature")?;
            require(body.get("max_tokens").is_none(), "use max_completion_tokens")?;
            one_of("the level", effort, efforts)
        }
        None if model.starts_with("gpt-4") => one_of("the level", effort, ""),
        None => one_of("the level", effort, "low medium high xhigh"),
    }
}

pub fn responses(seen: &Seen) -> Verdict {
    let body = &seen.body;
    only_keys(
        body,
        "model input instructions stream store include reasoning max_output_tokens max_tool_calls \
         temperature top_p prompt_cache_key text tools tool_choice parallel_tool_calls \
         client_metadata",
    )?;
    require(body["max_output_tokens"].as_u64().is_none_or(|it| it >= 16), "the limit is too low")?;
    require(string(&body["prompt_cache_key"]).len() <= 64, "the cache key is too long")?;
    for tool in list(&body["tools"]).iter().filter(|tool| tool["type"] == "function") {
        schemas::openais_tool(&tool["parameters"])?;
    }
    let is_object = seen.schema.as_ref().is_none_or(|schema| schema["type"] == "object");
    require(is_object, "the format's schema must have the type object")?;
    reasoning(seen, &body["reasoning"]["effort"])
}

pub fn chat(seen: &Seen) -> Verdict {
    let (model, body) = (&seen.model, &seen.body);
    let further = match model {
        _ if is_mistrals(model) => "",
        _ if model.starts_with("gpt-") => "stream_options max_completion_tokens",
        _ if model.starts_with("glm-") => "stream_options thinking tool_stream",
        _ if model.starts_with("deepseek-") => "stream_options thinking",
        _ => "stream_options max_completion_tokens reasoning cache_control usage plugins",
    };
    only_keys(body, &format!("{CHAT_KEYS} {further}"))?;
    for tool in list(&body["tools"]) {
        schemas::openais_tool(&tool["function"]["parameters"])?;
    }
    let messages = list(&body["messages"]);
    for message in messages.iter().filter(|message| message["role"] != "user") {
        let is_text = list(&message["content"]).iter().all(|part| part["type"] == "text");
        require(is_text, "only the user's messages may hold more than text")?;
        let has_key =
            message.get("tool_calls").is_none() || message["reasoning_content"].is_string();
        let demands_key = model.starts_with("deepseek-") && body["thinking"]["type"] == "enabled";
        require(has_key || !demands_key, "an earlier reply lacks its reasoning_content")?;
    }
    if model.starts_with("deepseek-") || model.starts_with("glm-") {
        one_of("the format", &body["response_format"]["type"], "text json_object")?;
    }
    if model.starts_with("kimi-") {
        require(body.get("temperature").is_none(), "invalid temperature")?;
    }
    if is_mistrals(model) {
        mistrals_order(messages)?;
    }
    reasoning(seen, &body["reasoning_effort"])
}

fn mistrals_order(messages: &[Value]) -> Verdict {
    for pair in messages.windows(2) {
        let is_refused = pair[0]["role"] == "tool" && pair[1]["role"] == "user";
        require(!is_refused, "Unexpected role 'user' after role 'tool'")?;
    }
    require(
        messages.last().is_some_and(|it| it["role"] != "assistant"),
        "Expected last role User or Tool",
    )?;
    messages.iter().flat_map(|message| list(&message["tool_calls"])).try_for_each(|call| {
        let id = string(&call["id"]);
        let is_valid = id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric());
        require(
            is_valid,
            format!("Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9"),
        )
    })
}

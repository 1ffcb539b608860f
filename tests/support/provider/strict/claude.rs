//! Anthropic Messages, and Bedrock's Converse, which passes Claude's options on.

use serde_json::Value;

use super::super::seen::{Seen, list, string};
use super::{Verdict, at_most, one_of, only_keys, require, schemas};

/// 45 for Claude 4.5, and `None` for another maker's model.
pub fn version(model: &str) -> Option<u32> {
    let words = model.split_once("claude-")?.1.split(['-', '.', '@']);
    let mut numbers = words.filter(|word| word.len() <= 2).filter_map(|word| word.parse().ok());
    Some(numbers.next().unwrap_or(9u32) * 10 + numbers.next().unwrap_or(0))
}

pub fn messages(seen: &Seen) -> Verdict {
    let body = &seen.body;
    // A beta may add any field.
    if seen.header("anthropic-beta").is_none() && body.get("anthropic_beta").is_none() {
        only_keys(
            body,
            "anthropic_version cache_control container max_tokens messages metadata model \
             output_config service_tier stop_sequences stream system temperature thinking \
             tool_choice tools",
        )?;
    }
    // A tool with a `type` is run by the provider.
    for tool in list(&body["tools"]).iter().filter(|tool| tool.get("type").is_none()) {
        match version(&seen.model) {
            Some(_) => schemas::claudes_tool(&tool["input_schema"])?,
            None => only_keys(tool, "name description input_schema cache_control")?,
        }
    }
    let messages = list(&body["messages"]);
    require(messages.last().is_some_and(|it| it["role"] != "assistant"), "prefill is refused")?;
    for message in messages {
        let content = list(&message["content"]);
        let is_result = |block: &Value| block["type"] == "tool_result";
        require(content.is_sorted_by_key(|it| !is_result(it)), "results must come first")?;
        for result in content.iter().filter(|block| block["is_error"] == true) {
            let is_text = list(&result["content"]).iter().all(|part| part["type"] == "text");
            require(is_text, "all content must be type `text` if `is_error` is true")?;
        }
    }
    options(seen, body, &body["temperature"], &body["max_tokens"])
}

pub fn converse(seen: &Seen) -> Verdict {
    let (body, is_claude) = (&seen.body, version(&seen.model).is_some());
    only_keys(
        body,
        "messages system inferenceConfig toolConfig additionalModelRequestFields outputConfig",
    )?;
    let (config, fields) = (&body["inferenceConfig"], &body["additionalModelRequestFields"]);
    only_keys(config, "maxTokens temperature topP stopSequences")?;
    for tool in list(&body["toolConfig"]["tools"]).iter().filter_map(|it| it.get("toolSpec")) {
        only_keys(tool, "name description inputSchema strict")?;
        require(tool["description"] != "", "a tool's description must have length 1 or more")?;
        let check = if is_claude { schemas::claudes_tool } else { schemas::bedrocks_tool };
        check(&tool["inputSchema"]["json"])?;
    }
    let has_rich_results = is_claude || seen.model.contains("amazon.nova");
    let messages = list(&body["messages"]);
    require(messages.last().is_some_and(|it| it["role"] == "user"), "prefill is refused")?;
    for block in messages.iter().flat_map(|message| list(&message["content"])) {
        let result = &block["toolResult"];
        let has_image = list(&result["content"]).iter().any(|part| part.get("image").is_some());
        let is_rich = has_image || result.get("status").or(block.get("cachePoint")).is_some();
        require(has_rich_results || !is_rich, "this model doesn't support that block")?;
        let is_error = result["status"] == "error";
        require(!(is_claude && is_error && has_image), "an error result must be text")?;
    }
    if seen.model.contains("meta.") || seen.model.contains("mistral.") {
        for content in messages.iter().map(|message| list(&message["content"])) {
            let results = content.iter().filter(|it| it.get("toolResult").is_some()).count();
            require(results == 0 || results == content.len(), "results must be alone in a turn")?;
        }
    }
    match is_claude {
        true => only_keys(fields, "thinking output_config anthropic_beta")?,
        false => only_keys(fields, "reasoning_effort reasoning")?,
    }
    options(seen, fields, &config["temperature"], &config["maxTokens"])
}

fn options(seen: &Seen, fields: &Value, temperature: &Value, max_tokens: &Value) -> Verdict {
    at_most("the temperature", temperature, 1.0)?;
    let Some(version) = version(&seen.model) else { return Ok(()) };
    let (kinds, efforts) = match version {
        ..46 => {
            ("enabled disabled", if seen.model.contains("opus") { "low medium high" } else { "" })
        }
        46 => ("enabled disabled adaptive", "low medium high max"),
        _ => ("disabled adaptive", "low medium high xhigh max"),
    };
    let thinking = &fields["thinking"];
    one_of("the kind of thought", &thinking["type"], kinds)?;
    one_of("the level", &fields["output_config"]["effort"], efforts)?;
    if let Some(budget) = thinking["budget_tokens"].as_u64() {
        let fits = budget >= 1024 && Some(budget) < max_tokens.as_u64();
        require(fits, "the budget must be 1024 or more, and below the output limit")?;
    }
    let thinks = matches!(&*string(&thinking["type"]), "enabled" | "adaptive");
    let is_usual = temperature.as_f64().is_none_or(|it| it == 1.0);
    require(is_usual || version < 47 && !thinks, "temperature may only be 1")?;
    at_most("the output limit", max_tokens, if version < 46 { 64_000.0 } else { 128_000.0 })?;
    let Some(schema) = &seen.schema else { return Ok(()) };
    require(version >= 45, "this model does not support an output format")?;
    schemas::claudes_output(schema)
}

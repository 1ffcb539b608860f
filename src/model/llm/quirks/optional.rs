//! The fields that a request can do without. No table can know every account and server, so one
//! that a provider refuses by name is left out.

use serde_json::Value;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct OptionalField {
    pub name: &'static str,
    /// An error that holds one of these, in any case, is about the field.
    words: &'static [&'static str],
    /// Where the APIs have it. `*` is every item of a list.
    paths: &'static [&'static str],
}

const fn field(
    name: &'static str,
    words: &'static [&'static str],
    paths: &'static [&'static str],
) -> OptionalField {
    OptionalField { name, words, paths }
}

/// The first that an error names, and that the request holds, is left out.
#[rustfmt::skip]
pub static OPTIONAL_FIELDS: &[OptionalField] = &[
    field("reasoning summaries", &["reasoning.summary", "reasoning summar"], &["reasoning/summary"]),
    field("the display of thinking", &[".display"], &["thinking/display", "additionalModelRequestFields/thinking/display"]),
    field("a temperature", &["temperature"], &["temperature", "inferenceConfig/temperature", "generationConfig/temperature"]),
    field(
        "streamed tool input",
        &["eager_input_streaming", "tool_stream", "anthropic_beta", "beta flag"],
        &["tools/*/eager_input_streaming", "tool_stream", "additionalModelRequestFields/anthropic_beta"],
    ),
    field("stream options", &["stream_options"], &["stream_options"]),
    field("a cache key", &["prompt_cache_key"], &["prompt_cache_key"]),
    field("cache marks", &["cache_control"], &["cache_control", "system/*/cache_control", "messages/*/content/*/cache_control"]),
    field("encrypted reasoning", &["encrypted content is not supported", "'include'", "(include)"], &["include"]),
    // On Chat Completions the system prompt has the schema too.
    field("a response format", &["response_format", "response format"], &["response_format"]),
    field(
        "an effort",
        &["effort", "thinking level", "thinking_level", "thinkinglevel"],
        &["reasoning_effort", "reasoning/effort", "output_config/effort", "generationConfig/thinkingConfig/thinkingLevel",
          "additionalModelRequestFields/reasoning_effort", "additionalModelRequestFields/reasoning", "additionalModelRequestFields/output_config"],
    ),
    field(
        "thinking",
        &["not support thinking", "thinking is not supported", "thinking.type", "thinking_config", "parameter: 'reasoning'", "(reasoning)"],
        &["thinking", "reasoning", "reasoning_effort", "generationConfig/thinkingConfig", "additionalModelRequestFields/thinking"],
    ),
];

impl OptionalField {
    pub fn is_named_in(&self, error: &str) -> bool {
        let error = error.to_lowercase();
        self.words.iter().any(|word| error.contains(word))
    }

    /// Returns whether the body held it.
    pub fn remove_from(&self, body: &mut Value) -> bool {
        self.paths.iter().filter(|path| remove(body, path)).count() > 0
    }
}

fn remove(value: &mut Value, path: &str) -> bool {
    match (path.split_once('/'), value) {
        (None, Value::Object(members)) => members.shift_remove(path).is_some(),
        (Some(("*", rest)), Value::Array(items)) => {
            items.iter_mut().fold(false, |found, item| remove(item, rest) | found)
        }
        (Some((key, rest)), value) => value.get_mut(key).is_some_and(|inner| remove(inner, rest)),
        (None, _) => false,
    }
}

//! Rewrites a schema in draft 2020-12, against which Anthropic and OpenAI check it.

use serde_json::{Map, Value, json};

use super::{describe, each_schema};

const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];

pub fn plain(schema: &Value) -> Value {
    let mut schema = schema.clone();
    each_schema(&mut schema, &upgrade);
    schema
}

fn upgrade(keywords: &mut Map<String, Value>) {
    keywords.retain(|key, value| match key.as_str() {
        // Several servers refuse `$schema`, and older drafts allow an `$id` that this one does not.
        "$schema" | "$id" => false,
        "const" | "default" => true,
        "required" | "examples" => value.is_array(),
        "properties" => value.is_object(),
        "type" => match &*value {
            Value::Array(names) => !names.is_empty() && names.iter().all(is_type),
            name => is_type(name),
        },
        _ => !value.is_null(),
    });
    if let Some(tuple) = keywords.get_mut("items").filter(|items| items.is_array()) {
        let tuple = tuple.take();
        keywords["items"] = keywords.shift_remove("additionalItems").unwrap_or(json!({}));
        if tuple != json!([]) {
            keywords.insert("prefixItems".into(), tuple);
        }
    }
    // OpenAI refuses an array with no `items`.
    let is_array = |kind: &Value| {
        kind == "array" || kind.as_array().is_some_and(|kinds| kinds.contains(&"array".into()))
    };
    if keywords.get("type").is_some_and(is_array) {
        keywords.entry("items").or_insert(json!({}));
    }
    // In draft 4 these are flags on the bound.
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(is_exclusive) = keywords.get(flag).and_then(Value::as_bool) {
            keywords.shift_remove(flag);
            let bound = is_exclusive.then(|| keywords.shift_remove(bound)).flatten();
            keywords.extend(bound.map(|bound| (flag.to_owned(), bound)));
        }
    }
    // OpenAI compiles a pattern with Python's `re`, which lacks these.
    let is_foreign = |pattern: &str| {
        [r"\p{", r"\P{", r"\u{", r"\k<", "(?<"].iter().any(|it| pattern.contains(it))
    };
    if keywords.get("pattern").and_then(Value::as_str).is_some_and(is_foreign) {
        let pattern = keywords.shift_remove("pattern");
        describe(keywords, json!({"pattern": pattern}));
    }
}

fn is_type(name: &Value) -> bool {
    TYPES.iter().any(|known| name == known)
}

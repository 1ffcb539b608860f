//! A tool as every API takes it. MCP servers write their schemas in any draft and shape, and one
//! that is refused fails every request. The server still checks the arguments, so a constraint that
//! cannot be sent only moves into a description.

use serde_json::{Map, Value, json};

use super::{describe, plain};
use crate::model::llm::Tool;
use crate::model::llm::quirks::Quirks;

/// The most references and alternatives to follow, since they may form a cycle.
const MOST_BRANCHES: usize = 256;

pub fn fitted(tool: &Tool, quirks: &Quirks) -> Tool {
    let whole = plain(&tool.parameters);
    let mut root = flattened(&whole, &whole, &mut { MOST_BRANCHES });
    for key in ["enum", "const", "not", "if", "then", "else"] {
        if let Some(value) = root.shift_remove(key) {
            describe(&mut root, json!({key: value}));
        }
    }
    root.insert("type".into(), "object".into());
    root.entry("properties").or_insert(json!({}));
    if quirks.plain_argument_names {
        describe_odd_names(&mut root);
    }
    let is_described = !tool.description.trim().is_empty();
    let description = if is_described { &tool.description } else { &tool.name };
    Tool { name: tool.name.clone(), description: description.clone(), parameters: root.into() }
}

/// One object with the properties of every branch, since no API takes branches at the root.
fn flattened(schema: &Value, whole: &Value, budget: &mut usize) -> Map<String, Value> {
    let Some(mut flat) = schema.as_object().filter(|_| *budget > 0).cloned() else {
        return Map::new();
    };
    *budget -= 1;
    let target = flat.shift_remove("$ref");
    let target = target.and_then(|name| whole.pointer(name.as_str()?.strip_prefix('#')?));
    let mut branches = |key| match flat.shift_remove(key) {
        Some(Value::Array(branches)) => branches,
        _ => Vec::new(),
    };
    let (all, choices) = (branches("allOf"), [branches("anyOf"), branches("oneOf")]);

    for part in target.into_iter().chain(&all) {
        let part = flattened(part, whole, budget);
        add_properties(&mut flat, &part);
        require(&mut flat, required(&part));
    }
    for choice in choices.iter().filter(|choice| !choice.is_empty()) {
        let options: Vec<_> = choice.iter().map(|it| flattened(it, whole, budget)).collect();
        options.iter().for_each(|option| add_properties(&mut flat, option));
        let mut needs: Vec<_> = options.iter().map(required).collect();
        let is_shared = |name: &&Value| needs.iter().all(|names| names.contains(name));
        require(&mut flat, needs[0].iter().filter(is_shared).cloned().collect());
        needs.dedup();
        if needs.len() > 1 {
            describe(&mut flat, json!({"requires one of": needs}));
        }
    }
    flat
}

fn required(schema: &Map<String, Value>) -> Vec<Value> {
    schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default()
}

fn require(schema: &mut Map<String, Value>, mut more: Vec<Value>) {
    let known = required(schema);
    more.retain(|name| !known.contains(name));
    if !more.is_empty() {
        schema.insert("required".into(), [known, more].concat().into());
    }
}

fn add_properties(schema: &mut Map<String, Value>, branch: &Map<String, Value>) {
    let Value::Object(known) = schema.entry("properties").or_insert(json!({})) else { return };
    for (name, new) in branch.get("properties").and_then(Value::as_object).into_iter().flatten() {
        let old = known.entry(name).or_insert(new.clone());
        if old != new {
            *old = json!({"anyOf": [old.take(), new]});
        }
    }
}

/// A name such as `$filter` cannot be declared, though the model may still use it.
fn describe_odd_names(root: &mut Map<String, Value>) {
    let is_plain = |name: &str| {
        (1..=64).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    };
    let Some(Value::Object(properties)) = root.get_mut("properties") else { return };
    let odd: Map<_, _>;
    (*properties, odd) = std::mem::take(properties).into_iter().partition(|it| is_plain(&it.0));
    if !odd.is_empty() {
        root.shift_remove("additionalProperties");
        describe(root, json!({"further properties": odd}));
    }
}

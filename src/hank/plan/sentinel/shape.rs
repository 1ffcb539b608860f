//! The shape of a structured answer. Providers answer only with objects, so a list or a string is
//! asked for inside one and taken out again.

use serde_json::{Value, json};

use crate::hank::config::sentinel::{StructuredKind, StructuredOutput};
use crate::hank::javascript::{Schema, ScriptError};

#[derive(Debug, Clone)]
pub struct Shape {
    /// The JSON Schema that the provider is sent. It always describes an object.
    pub request: Value,
    schema: Schema,
    wrapping: Wrapping,
}

#[derive(Debug, Clone, Copy)]
enum Wrapping {
    None,
    /// One value, under `result`.
    Value,
    /// A list of values, under `elements`.
    List,
}

impl Shape {
    pub(super) fn new(config: &StructuredOutput, schema: Schema) -> Self {
        let mut inner = schema.json().clone();
        let wrapping = match config.output {
            StructuredKind::Array => Wrapping::List,
            _ if inner["type"] == "object" => Wrapping::None,
            _ => Wrapping::Value,
        };
        // References start at the root, so definitions must stay there.
        let mut definitions = serde_json::Map::new();
        if let Some(keys) = inner.as_object_mut() {
            keys.shift_remove("$schema");
            let moved = ["$defs", "definitions"].map(|key| keys.shift_remove_entry(key));
            definitions.extend(moved.into_iter().flatten());
        }
        let mut request = match wrapping {
            Wrapping::None => inner,
            Wrapping::Value => wrapped_in("result", inner),
            Wrapping::List => wrapped_in("elements", json!({"type": "array", "items": inner})),
        };
        for (key, value) in definitions {
            request[key] = value;
        }
        if let Some(name) = &config.schema_name {
            request["title"] = name.as_str().into();
        }
        if let Some(description) = &config.schema_description {
            request["description"] = description.as_str().into();
        }
        Self { request, schema, wrapping }
    }

    /// The answer to record, from the JSON that the model sent. It blocks.
    pub fn read(&self, reply: Value) -> Result<Value, ScriptError> {
        let unwrapped = |key| reply.get(key).unwrap_or(&reply).clone();
        match self.wrapping {
            Wrapping::None => self.schema.check(reply),
            Wrapping::Value => self.schema.check(unwrapped("result")),
            Wrapping::List => self.schema.check_each(unwrapped("elements")),
        }
    }
}

fn wrapped_in(key: &str, schema: Value) -> Value {
    json!({
        "type": "object",
        "properties": {key: schema},
        "required": [key],
        "additionalProperties": false,
    })
}

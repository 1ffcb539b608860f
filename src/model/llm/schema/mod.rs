//! JSON Schema as each API takes it.

mod dialect;
mod tool;

use serde_json::{Map, Value};

pub use self::dialect::plain;
pub use self::tool::fitted;

/// Gemini knows `enum` but not `const`.
pub fn for_gemini(schema: &Value) -> Value {
    let mut schema = plain(schema);
    each_schema(&mut schema, &|keywords| {
        if let Some(only) = keywords.shift_remove("const") {
            keywords.insert("enum".into(), vec![only].into());
        }
    });
    schema
}

/// Changes `schema` and then those inside it, but no data, such as a `default`.
fn each_schema(schema: &mut Value, change: &dyn Fn(&mut Map<String, Value>)) {
    let Some(keywords) = schema.as_object_mut() else { return };
    change(keywords);
    for (key, value) in keywords {
        let inner = match (key.as_str(), value) {
            (
                "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions",
                Value::Object(named),
            ) => named.values_mut().collect(),
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(listed)) => {
                listed.iter_mut().collect()
            }
            (
                "items"
                | "contains"
                | "additionalProperties"
                | "propertyNames"
                | "not"
                | "if"
                | "then"
                | "else",
                inner,
            ) => vec![inner],
            _ => Vec::new(),
        };
        inner.into_iter().for_each(|inner| each_schema(inner, change));
    }
}

/// Tells the model in words of a constraint that the API would refuse.
fn describe(keywords: &mut Map<String, Value>, constraint: Value) {
    let own = keywords.get("description").and_then(Value::as_str).unwrap_or_default();
    let description = format!("{own} {constraint}");
    keywords.insert("description".into(), description.trim_start().into());
}

/// The subset that Claude enforces, with the other constraints moved into descriptions. `None` for a
/// schema that the subset would narrow, such as a map with free keys.
pub fn for_claude(schema: &Value) -> Option<Value> {
    let keywords = schema.as_object()?;
    let is_typed =
        ["type", "anyOf", "oneOf", "enum", "const"].map(|key| keywords.contains_key(key));
    if !is_typed.contains(&true) || keywords.contains_key("$ref") {
        return None;
    }
    let mut kept = Map::new();
    let mut moved = Map::new();
    for (key, value) in keywords {
        let (key, value) = match key.as_str() {
            "$schema" => continue,
            "type" | "enum" | "const" | "required" | "title" | "description" => {
                (key.as_str(), value.clone())
            }
            "items" => ("items", for_claude(value)?),
            "anyOf" | "oneOf" => {
                ("anyOf", value.as_array()?.iter().map(for_claude).collect::<Option<_>>()?)
            }
            "properties" => {
                let convert =
                    |(name, schema): (&String, _)| Some((name.clone(), for_claude(schema)?));
                ("properties", value.as_object()?.iter().map(convert).collect::<Option<_>>()?)
            }
            "additionalProperties" if value == false => continue,
            "additionalProperties" | "patternProperties" | "prefixItems" | "allOf" => return None,
            _ => {
                moved.insert(key.clone(), value.clone());
                continue;
            }
        };
        kept.insert(key.into(), value);
    }
    let kind = &schema["type"];
    if kind == "object" || kind.as_array().is_some_and(|kinds| kinds.contains(&"object".into())) {
        kept.get("properties")?;
        kept.insert("additionalProperties".into(), false.into());
    }
    if !moved.is_empty() {
        describe(&mut kept, moved.into());
    }
    Some(kept.into())
}

//! JSON Schema as each API takes it.

use serde_json::{Map, Value};

/// Without `$schema`, which several servers refuse.
pub fn plain(schema: &Value) -> Value {
    let mut schema = schema.clone();
    if let Some(keywords) = schema.as_object_mut() {
        keywords.shift_remove("$schema");
    }
    schema
}

/// Gemini knows `enum` but not `const`.
pub fn for_gemini(schema: &Value) -> Value {
    fn convert(schema: &mut Value) {
        let Some(keywords) = schema.as_object_mut() else { return };
        if let Some(only) = keywords.shift_remove("const") {
            keywords.insert("enum".into(), vec![only].into());
        }
        for (key, value) in keywords {
            match (key.as_str(), value) {
                ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                    named.values_mut().for_each(convert);
                }
                ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(listed)) => {
                    listed.iter_mut().for_each(convert);
                }
                ("items" | "additionalProperties", inner) => convert(inner),
                _ => {}
            }
        }
    }
    let mut schema = plain(schema);
    convert(&mut schema);
    schema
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
        let own = schema["description"].as_str().unwrap_or_default();
        let description = format!("{own} {}", Value::Object(moved));
        kept.insert("description".into(), description.trim_start().into());
    }
    Some(kept.into())
}

//! The schemas that each API takes.

use serde_json::Value;

use super::{Verdict, require};

fn parameters(schema: &Value, not_at_root: &[&str]) -> Verdict {
    require(schema["type"] == "object", "a tool's schema must have the type object")?;
    for key in not_at_root {
        require(schema.get(key).is_none(), format!("a tool's schema has {key} at the top level"))?;
    }
    jsonschema::draft202012::meta::validate(schema)
        .map_err(|error| format!("a tool's schema is not valid in draft 2020-12: {error}"))
}

pub fn bedrocks_tool(schema: &Value) -> Verdict {
    parameters(schema, &["anyOf", "oneOf", "allOf"])
}

pub fn claudes_tool(schema: &Value) -> Verdict {
    bedrocks_tool(schema)?;
    schema["properties"].as_object().into_iter().flatten().try_for_each(|(name, _)| {
        let is_plain = super::super::seen::is_plain(&name.replace('.', "_"));
        require(is_plain, format!("the property key {name} does not match the pattern"))
    })
}

pub fn openais_tool(schema: &Value) -> Verdict {
    parameters(schema, &["anyOf", "oneOf", "allOf", "enum", "const", "not"])?;
    require(schema["properties"].is_object(), "object schema missing properties")?;
    all(schema, &|it| {
        require(it["type"] != "array" || !it["items"].is_null(), "array schema missing items")?;
        let pattern = it["pattern"].as_str().unwrap_or_default();
        require(!pattern.contains(r"\p{"), format!("{pattern} is not a 'regex'"))
    })
}

pub fn geminis(schema: &Value) -> Verdict {
    all(schema, &|it| {
        require(!it["items"].is_array(), "items must be a schema")?;
        require(it.get("const").or(it.get("$schema")).is_none(), "unknown name in a schema")
    })
}

pub fn geminis_tool(schema: &Value) -> Verdict {
    parameters(schema, &[]).and_then(|()| geminis(schema))
}

pub fn claudes_output(schema: &Value) -> Verdict {
    all(schema, &|it| {
        let is_closed = it["type"] != "object" || it["additionalProperties"] == false;
        require(is_closed, "additionalProperties must be false")?;
        let refused = "minimum maximum multipleOf minLength maxLength maxItems prefixItems oneOf";
        refused
            .split(' ')
            .try_for_each(|key| require(it.get(key).is_none(), format!("{key} is not supported")))
    })
}

fn all(schema: &Value, rule: &dyn Fn(&Value) -> Verdict) -> Verdict {
    rule(schema)?;
    let named = ["properties", "$defs", "definitions"].map(|key| schema[key].as_object());
    let listed = ["anyOf", "oneOf", "allOf", "prefixItems"].map(|key| schema[key].as_array());
    let named = named.into_iter().flatten().flat_map(|it| it.values());
    let mut inner = named.chain(listed.into_iter().flatten().flatten()).chain(schema.get("items"));
    inner.try_for_each(|inner| all(inner, rule))
}

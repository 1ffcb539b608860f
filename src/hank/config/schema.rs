//! The JSON Schemas of our files. Loading checks against the same ones that editors get.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

/// Marks an object whose unknown keys are warnings: any whose type does not deny them. The
/// reference drops such keys silently, so working hanks have them.
pub(super) const LAX: &str = "x-unknown-keys-warn";

pub(super) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07()
        .with_transform(RecursiveTransform(forbid_null))
        .with_transform(RecursiveTransform(branch_on_tag))
        .with_transform(RecursiveTransform(close_object))
        .with_transform(RecursiveTransform(tidy));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

pub(super) const OUTSIDE_DIGEST: &str = "x-edit-keeps-result";

/// Marks a key that labels a codon, limits it, or says what happens around its work. Editing it is
/// no reason to run a completed codon again.
pub(super) fn outside_digest(key: &mut Schema) {
    key.insert(OUTSIDE_DIGEST.into(), true.into());
}

/// The schema of each key of `T`, by name.
pub(super) fn keys_of<T: JsonSchema>() -> Map<String, Value> {
    match T::json_schema(&mut SchemaGenerator::default()).remove("properties") {
        Some(Value::Object(keys)) => keys,
        _ => Map::new(),
    }
}

/// An optional key may be left out, but not set to `null`.
pub(super) fn forbid_null(schema: &mut Schema) {
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    let optional = properties.iter_mut().filter(|(key, _)| !required.iter().any(|it| it == *key));
    for property in optional.filter_map(|(_, property)| property.as_object_mut()) {
        if property.get("default") == Some(&Value::Null) {
            property.shift_remove("default");
        }
        if let Some(Value::Array(types)) = property.get_mut("type") {
            types.retain(|name| name != "null");
            if let [only] = &types[..] {
                property["type"] = only.clone();
            }
        }
        if let Some([inner, null]) =
            property.get("anyOf").and_then(|any| any.as_array()?.as_array())
            && null["type"] == "null"
        {
            property.insert("allOf".into(), json!([inner]));
            property.shift_remove("anyOf");
        }
    }
}

/// Rewrites an enum's `oneOf` so that a mistake is judged against the variant that the user chose,
/// rather than reported as fitting none.
fn branch_on_tag(schema: &mut Schema) {
    let Some(Value::Array(variants)) = schema.get("oneOf").cloned() else { return };
    let constants = |pointer: &str| -> Option<Vec<Value>> {
        variants.iter().map(|variant| variant.pointer(pointer).cloned()).collect()
    };
    let tagged = variants.first().and_then(|first| {
        let mut keys = first["properties"].as_object()?.keys();
        keys.find_map(|key| Some((key, constants(&format!("/properties/{key}/const"))?)))
    });
    if let Some((tag, names)) = tagged {
        let branch = |(name, variant)| {
            let chosen = json!({ "required": [tag], "properties": { tag: { "const": name } } });
            json!({ "if": { "type": "object", "allOf": [chosen] }, "then": variant })
        };
        let mut parts =
            vec![json!({ "required": [tag], "properties": { tag: { "enum": names } } })];
        parts.extend(names.iter().zip(&variants).map(branch));
        schema.insert("type".into(), "object".into());
        schema.insert("allOf".into(), parts.into());
        schema.remove("oneOf");
    } else if let Some(names) = constants("/const") {
        schema.insert("enum".into(), names.into());
        schema.remove("oneOf");
    }
}

fn close_object(schema: &mut Schema) {
    let is_struct = schema.get("type").is_some_and(|name| name == "object")
        && schema.get("properties").is_some();
    if is_struct && schema.get("additionalProperties").is_none() {
        schema.insert("additionalProperties".into(), false.into());
        schema.insert(LAX.into(), true.into());
    }
}

/// Turns Rust's number formats into bounds, and joins the wrapped lines of doc comments.
pub(super) fn tidy(schema: &mut Schema) {
    let largest = match schema.remove("format").as_ref().and_then(Value::as_str) {
        Some("uint32") => Some(u64::from(u32::MAX)),
        Some("uint64" | "uint") => Some((1 << 53) - 1),
        _ => None,
    };
    if let (Some(largest), None) = (largest, schema.get("maximum")) {
        schema.insert("maximum".into(), largest.into());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

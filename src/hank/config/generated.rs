//! What the tests of generated files share. Each such test fails when its file is stale, and
//! `UPDATE_SCHEMAS=1 cargo test --lib schema` rewrites them all.

use std::fs;
use std::path::Path;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

use super::schema::{forbid_null, tidy};
use crate::protocol::Event;

/// The first line of a generated file whose format has comments.
pub const NOTICE: &str =
    "Generated from protocol::EventBody by `UPDATE_SCHEMAS=1 cargo test --lib schema`.";

/// `path` is relative to the repository.
#[track_caller]
pub fn assert_current(path: &Path, text: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    let is_current = fs::read_to_string(&file).is_ok_and(|written| written == text);
    if !is_current {
        let may_update = std::env::var_os("UPDATE_SCHEMAS").is_some();
        assert!(may_update, "{} is stale; set UPDATE_SCHEMAS=1", path.display());
        fs::write(&file, text).unwrap();
    }
}

#[track_caller]
pub fn assert_schema_current(name: &str, schema: &Value) {
    assert_current(format!("schemas/{name}.schema.json").as_ref(), &format!("{schema:#}\n"));
}

#[track_caller]
pub fn assert_schema_of<T: schemars::JsonSchema>(name: &str) {
    assert_schema_current(name, &super::schema::schema_of::<T>());
}

/// Its objects stay open, because a later version may add fields.
pub fn events_schema() -> Value {
    let settings = SchemaSettings::draft07()
        .for_serialize()
        .with_transform(RecursiveTransform(forbid_null))
        .with_transform(RecursiveTransform(tidy));
    settings.into_generator().into_root_schema_for::<Event>().to_value()
}

/// Each event's name, with the schema of its `data`.
pub fn payloads(events_schema: &Value) -> impl Iterator<Item = (&str, &Value)> {
    subschemas(events_schema, "oneOf").iter().map(|event| {
        let keys = &event["properties"];
        (keys["type"]["const"].as_str().expect("an event has a name"), &keys["data"])
    })
}

/// The list under a keyword such as `oneOf`.
pub fn subschemas<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema[keyword].as_array().map_or(&[], Vec::as_slice)
}

/// The name of the definition that `schema` refers to.
pub fn definition(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str()?.strip_prefix("#/definitions/")
}

//! Generates `fields.txt`, and the sentinel schema with its event names, from the events schema.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::hank::config::generated::{
    NOTICE, assert_current, assert_schema_current, definition, events_schema, payloads, subschemas,
};
use crate::hank::config::schema::schema_of;
use crate::hank::config::sentinel::SentinelConfig;

/// What conditions may name beyond the events schema, as the type, the path after which they are
/// listed, and the paths. They replace the generated paths below them. A new event needs no entry.
const EXTRA_PATHS: [(&str, Option<&str>, &str); 8] = [
    // Only sentinels are given this one.
    ("file.updated", Some("source.toolUseId"), "content"),
    // These are never sent, but existing hanks may name them.
    ("codon.completed", Some("exitStatus.code"), "exitStatus.signal"),
    ("incomplete.codon", None, "codonId codonName message"),
    ("rollback.rigCleanup", Some("failedCleanups.*"), "error"),
    // Existing hanks may name any path below these.
    ("plan.status", Some("phase"), "usage.*"),
    ("sentinel.output", Some("triggerNumber"), "outputType content.*"),
    ("state.snapshot", None, "currentCodon.*"),
    ("state.transition", Some("transition.type"), "transition.data.*"),
];

fn paths_by_type() -> BTreeMap<String, Vec<String>> {
    let root = events_schema();
    let mut types = BTreeMap::<_, Vec<_>>::new();
    for (name, data) in payloads(&root) {
        collect_paths(&root, data, "", types.entry(name.to_owned()).or_default());
    }
    for (name, after, extra) in EXTRA_PATHS {
        let paths = types.entry(name.to_owned()).or_default();
        for key in extra.split(' ').map(|path| path.trim_end_matches(".*")) {
            paths.retain(|path| path != key && !path.starts_with(&format!("{key}.")));
        }
        let position = |after| paths.iter().position(|path| path == after).expect(after) + 1;
        let at = after.map_or(0, position);
        paths.splice(at..at, extra.split(' ').map(str::to_owned));
    }
    types
}

/// `prefix` is the path of `schema`, with a dot after each key.
fn collect_paths(root: &Value, schema: &Value, prefix: &str, paths: &mut Vec<String>) {
    if let Some(name) = definition(schema) {
        return collect_paths(root, &root["definitions"][name], prefix, paths);
    }
    let keys = schema["properties"].as_object();
    for (key, property) in keys.into_iter().flatten() {
        collect_paths(root, property, &format!("{prefix}{key}."), paths);
    }
    let parts = ["allOf", "oneOf", "anyOf"].map(|keyword| subschemas(schema, keyword)).concat();
    for part in &parts {
        collect_paths(root, part, prefix, paths);
    }
    if keys.is_none() && parts.is_empty() {
        let kind = &schema["type"];
        // A list, a map or any JSON: the schema does not name what is inside.
        let is_open = kind == "array" || kind == "object" || kind.is_null();
        let path = if is_open { format!("{prefix}*") } else { prefix.trim_end_matches('.').into() };
        if !paths.contains(&path) {
            paths.push(path);
        }
    }
}

#[test]
fn the_field_list_follows_the_events_schema() {
    let line = |(name, paths): (_, Vec<String>)| format!("{name} {}\n", paths.join(" "));
    let lines: String = paths_by_type().into_iter().map(line).collect();
    let path = Path::new(file!()).with_file_name("fields.txt");
    assert_current(&path, &format!("# {NOTICE}\n{lines}"));
}

#[test]
fn the_sentinel_schema_is_current() {
    let mut schema = schema_of::<SentinelConfig>();
    let names = ["*".to_owned()].into_iter().chain(paths_by_type().into_keys());
    schema["definitions"]["EventType"]["enum"] = names.collect();
    assert_schema_current("sentinel", &schema);
}

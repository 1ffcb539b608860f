//! A codon as `state.json` shows it.

use std::path::Path;

use serde_json::{Value, json};

use crate::hank::config::{absolute, hank};
use crate::support::secrets::masked;

/// Defaults are filled in, paths absolute, the model spelled out and secrets masked.
pub fn record(
    as_written: &Value,
    keys: &hank::Codon,
    model: Option<Value>,
    hank_dir: &Path,
) -> Value {
    let mut record = json!({ "type": "codon" });
    for (key, value) in as_written.as_object().into_iter().flatten() {
        record[key] = value.clone();
    }
    if let Some(model) = model {
        record["model"] = model;
        fill_in(&mut record, "maxExtensions", keys.max_extensions().into());
    }
    for pointer in ["/promptFile", "/appendSystemPromptFile"] {
        make_absolute(record.pointer_mut(pointer), hank_dir);
    }
    for step in record.get_mut("rigSetup").and_then(Value::as_array_mut).into_iter().flatten() {
        fill_in(step, "allowFailure", false.into());
        make_absolute(step.pointer_mut("/copy/from"), hank_dir);
        if let Some(command) = step.get_mut("command") {
            fill_in(command, "workingDirectory", "project".into());
        }
    }
    // The steps of branches are in the branches' own records, with their secrets masked there.
    record.as_object_mut().into_iter().for_each(|keys| {
        keys.retain(|key, _| !["codons", "branches", "onConflict"].contains(&key.as_str()))
    });
    mask_values(record.get_mut("env"));
    let servers = record.get_mut("mcpServers").and_then(Value::as_object_mut);
    for server in servers.into_iter().flat_map(|servers| servers.values_mut()) {
        mask_values(server.get_mut("env"));
        mask_values(server.get_mut("headers"));
    }
    record
}

fn mask_values(variables: Option<&mut Value>) {
    for (name, value) in variables.and_then(Value::as_object_mut).into_iter().flatten() {
        *value = masked(name, value.as_str().unwrap_or_default()).into();
    }
}

fn fill_in(object: &mut Value, key: &str, default: Value) {
    if let Some(object) = object.as_object_mut() {
        object.entry(key).or_insert(default);
    }
}

fn make_absolute(paths: Option<&mut Value>, hank_dir: &Path) {
    match paths {
        Some(Value::String(path)) => {
            *path = absolute(hank_dir, path.as_ref()).display().to_string()
        }
        Some(Value::Array(all)) => {
            all.iter_mut().for_each(|one| make_absolute(Some(one), hank_dir))
        }
        _ => {}
    }
}

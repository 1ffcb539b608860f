//! What holds for the journal of every scenario: each event fits the published schema, and no
//! timestamp goes back. A `World` checks it when it is dropped.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use jsonschema::Validator;
use serde_json::{Value, json};
use walkdir::WalkDir;

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../schemas/events.schema.json")).unwrap()
});

/// Each event's branch of the schema, compiled when first needed. Trying all branches on every event
/// would take many times as long.
static BRANCHES: LazyLock<HashMap<&str, (&Value, OnceLock<Validator>)>> = LazyLock::new(|| {
    let branches = SCHEMA["oneOf"].as_array().unwrap().iter();
    branches
        .map(|it| (it["properties"]["type"]["const"].as_str().unwrap(), (it, OnceLock::new())))
        .collect()
});

/// As events write it, so that times compare as text.
pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

/// The lines of the journal in the folder `events`, compressed or not.
pub fn read(events: &Path) -> std::io::Result<Vec<u8>> {
    fs::read(events.join("events.jsonl"))
        .or_else(|_| zstd::decode_all(File::open(events.join("events.jsonl.zst"))?))
}

/// Checks what was written since `began` to any journal under `root`. Older events are a fixture's.
pub fn check_all(root: &Path, began: &str) {
    let may_hold_one = |name: &str| !["agentRoot", "checkpoints", "node_modules"].contains(&name);
    let entries = WalkDir::new(root).max_depth(7).into_iter();
    let entries = entries.filter_entry(|it| it.file_name().to_str().is_some_and(may_hold_one));
    for folder in entries.flatten().filter(|it| it.path().ends_with(".hankweave/events")) {
        let journal = read(folder.path()).unwrap_or_default();
        // A kill can tear a line.
        let events = journal.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice::<Value>);
        let is_new = |it: &Value| it["timestamp"].as_str().is_none_or(|time| time >= began);
        if let Some(fault) = first_fault(events.skip_while(|it| !is_new(it))) {
            panic!("{}: {fault}", folder.path().display());
        }
    }
}

fn first_fault(events: impl IntoIterator<Item = Value>) -> Option<String> {
    let mut newest = String::new();
    for event in events {
        let Some((branch, validator)) = event["type"].as_str().and_then(|it| BRANCHES.get(it))
        else {
            return Some(format!("the schema has no such type: {event}"));
        };
        let validator = validator.get_or_init(|| {
            let mut schema = SCHEMA.clone();
            schema["oneOf"] = json!([branch]);
            jsonschema::validator_for(&schema).unwrap()
        });
        if !validator.is_valid(&event) {
            return Some(format!("this does not fit the schema: {event}"));
        }
        let time = event["timestamp"].as_str().unwrap_or_default();
        if time < &*newest {
            return Some(format!("time goes back from {newest}: {event}"));
        }
        newest = time.into();
    }
    None
}

#[test]
fn a_wrong_field_an_unknown_type_and_a_step_back_in_time_are_each_found() {
    let event = |second: u8, kind: &str, message: Value| {
        let timestamp = format!("2027-01-15T08:00:0{second}.000Z");
        json!({"id": "1", "timestamp": timestamp, "type": kind, "data": {"message": message}})
    };
    let after_a_good_one = |next| first_fault([event(2, "info", json!("a")), next]);
    assert_eq!(after_a_good_one(event(2, "info", json!("b"))), None);
    for (next, fault) in [
        (event(3, "info", json!(1)), "does not fit"),
        (event(3, "news", json!("b")), "no such type"),
        (event(1, "info", json!("b")), "goes back"),
    ] {
        assert!(after_a_good_one(next).unwrap().contains(fault));
    }
}

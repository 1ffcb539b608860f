//! The event types that a trigger can name, and the fields that its conditions can test.

#[cfg(test)]
mod generate;

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};

/// A line for each type: its name, then the paths of its `data`. Anything may follow a path that
/// ends in `.*`. It is generated ahead of time, so that no run pays for building the events schema.
const FIELDS: &str = include_str!("events/fields.txt");

/// Stands for an event's name in the sentinel schema. Only the published file lists the names,
/// because loading checks them itself, to suggest the nearest.
pub struct EventType;

impl JsonSchema for EventType {
    fn schema_name() -> Cow<'static, str> {
        "EventType".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

fn payloads() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = FIELDS.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.split_once(' ').unwrap_or((line, "")))
}

pub fn is_known(event_type: &str) -> bool {
    event_type == "*" || payloads().any(|(name, _)| name == event_type)
}

pub fn nearest(event_type: &str) -> &'static str {
    let names = payloads().map(|(name, _)| name);
    names.min_by_key(|name| strsim::levenshtein(name, event_type)).unwrap_or("*")
}

pub fn paths(event_type: &str) -> impl Iterator<Item = &'static str> {
    let payload = payloads().find(|(name, _)| *name == event_type);
    payload.into_iter().flat_map(|(_, paths)| paths.split_whitespace())
}

pub fn has_path(event_type: &str, path: &str) -> bool {
    let path = path.strip_suffix(".length").unwrap_or(path);
    event_type == "*"
        || paths(event_type).any(|known| {
            let mut known_keys = known.split('.');
            let mut open = false;
            path.split('.').all(|key| {
                let known_key = known_keys.next();
                open |= known_key == Some("*");
                open || known_key == Some(key)
            })
        })
}

//! The `HANKWEAVE_RUNTIME_*` layer. Its names and types come from the schema of `hankweave.json`,
//! so a new key gets its variable for free.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::SettingsFile;
use crate::hank::config::published::{SETTINGS, Schema};
use crate::hank::config::{At, Document, Report, Stage, nearest};
use crate::support::process::Environment;

const PREFIX: &str = "HANKWEAVE_RUNTIME_";

pub(super) fn read(env: &Environment, report: &mut Report) -> SettingsFile {
    let subject = |at: &At<'_>| variable_name(&at.path());
    let layer = as_json(env, report).map(Document::of_value);
    layer.and_then(|mut it| it.decode(Stage::Variables, &subject, report)).unwrap_or_default()
}

/// As a `hankweave.json` would have them. `None` if none is set.
pub(super) fn as_json(env: &Environment, report: &mut Report) -> Option<Value> {
    let names = env.iter().filter_map(|(name, _)| name.to_str());
    let set: Vec<_> = names
        .filter(|name| name.starts_with(PREFIX))
        .filter_map(|name| Some((name, env.get(name)?)))
        .collect();
    if set.is_empty() {
        return None;
    }
    report.heading(Stage::Variables, "Invalid environment variable configuration:");
    let mut keys = BTreeMap::new();
    list_keys(&SETTINGS, &[], &mut keys);

    let mut layer = json!({});
    for (name, text) in set {
        let Some(key) = keys.get(name) else {
            let help = match nearest(&name[PREFIX.len()..], keys.keys().map(|k| &k[PREFIX.len()..]))
            {
                _ if keys.contains_key(&format!("{name}_ENABLED")) => {
                    format!("did you mean {name}_ENABLED?")
                }
                Some(near) => format!("did you mean {PREFIX}{near}?"),
                None => "unset it; only the keys of hankweave.json have variables".into(),
            };
            report.error_in(Stage::Variables, None, format!("Unknown variable {name}")).help(help);
            continue;
        };
        match parse(text, key.kind) {
            Ok(value) => *key.path.iter().fold(&mut layer, |parent, key| &mut parent[key]) = value,
            Err((kind, expected)) => {
                let message =
                    format!("Invalid {kind} value for {}: \"{text}\"", key.path.join("."));
                report
                    .error_in(Stage::Variables, None, message)
                    .help(format!("set {name} to {expected}"));
            }
        }
    }
    Some(layer)
}

struct Key<'a> {
    path: Vec<&'a str>,
    /// Its type in the schema.
    kind: &'a str,
}

fn list_keys<'a>(schema: &'a Schema, path: &[&'a str], keys: &mut BTreeMap<String, Key<'a>>) {
    let schema = SETTINGS.resolve(schema);
    let kind = schema.kind();
    if kind == "object" {
        for (key, property) in &schema.properties {
            list_keys(property, &[path, &[key]].concat(), keys);
        }
    } else if kind != "array" || schema.is_list_of_strings() {
        keys.insert(variable_name(path), Key { path: path.to_vec(), kind });
    }
}

fn variable_name(path: &[impl AsRef<str>]) -> String {
    let mut name = String::from(PREFIX.trim_end_matches('_'));
    for key in path {
        for (index, letter) in key.as_ref().char_indices() {
            if index == 0 || letter.is_ascii_uppercase() {
                name.push('_');
            }
            name.push(letter.to_ascii_uppercase());
        }
    }
    name
}

/// The error names the type and says how to write it.
fn parse(text: &str, kind: &str) -> Result<Value, (&'static str, &'static str)> {
    match kind {
        "boolean" => match text.trim().to_lowercase().as_str() {
            "true" | "1" | "yes" | "on" => Ok(true.into()),
            "false" | "0" | "no" | "off" => Ok(false.into()),
            _ => Err(("boolean", "true or false")),
        },
        "integer" | "number" => {
            text.trim().parse().map(Value::Number).map_err(|_| ("number", "a number with no unit"))
        }
        "array" => {
            // A rule such as `Bash(cut -d, *)` keeps its comma.
            let mut depth = 0;
            let items = text.split(|letter| {
                depth += i32::from(letter == '(') - i32::from(letter == ')');
                letter == ',' && depth <= 0
            });
            Ok(items.map(str::trim).filter(|item| !item.is_empty()).collect())
        }
        _ => Ok(text.into()),
    }
}

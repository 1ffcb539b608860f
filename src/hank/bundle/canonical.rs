//! Canonical JSON, from which a bundle's hashes are computed.

use serde_json::Value;

use crate::support::digest::sha256;

/// No whitespace, keys in the order of their bytes, and scalars as JavaScript prints them.
pub fn canonical(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(","))
        }
        Value::Object(map) => {
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            let entries = entries
                .into_iter()
                .map(|(key, value)| format!("{}:{}", Value::from(&**key), canonical(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(","))
        }
        Value::Number(number) => javascript_number(number.as_f64().unwrap_or_default()),
        _ => value.to_string(),
    }
}

/// `domain` keeps a hash of one kind from ever passing for another.
pub fn hash(domain: &str, value: &Value) -> String {
    sha256(format!("{domain}\0{}", canonical(value)))
}

fn javascript_number(number: f64) -> String {
    match number.abs() {
        0.0 => "0".into(),
        ..1e-6 => format!("{number:e}"),
        1e21.. => format!("{number:e}").replace('e', "e+"),
        _ => number.to_string(),
    }
}

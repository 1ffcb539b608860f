//! Parses a tool call's arguments, and repairs JSON errors that leave the meaning unambiguous. It
//! never closes a string or a bracket, so a truncated call stays unparsable.

use serde_json::{Deserializer, Map, Value};

use super::Arguments;
use super::draft::unfenced;

impl Arguments {
    pub fn parse(raw: &str) -> Self {
        let read = serde_json::from_str(raw).ok().or_else(|| only_object(&repaired(unfenced(raw))));
        read.map_or_else(|| Self::Unparsable(raw.into()), Self::Parsed)
    }
}

/// Models write nothing, or `null`, for no arguments. Gateways send `{}` before them, send them
/// twice, or encode them twice.
fn only_object(text: &str) -> Option<Map<String, Value>> {
    let mut found = Map::new();
    for value in Deserializer::from_str(text).into_iter() {
        let object = match value.ok()? {
            Value::Null => continue,
            Value::Object(object) => object,
            Value::String(encoded) => serde_json::from_str(&encoded).ok()?,
            _ => return None,
        };
        if found.is_empty() {
            found = object;
        } else if !object.is_empty() && object != found {
            return None;
        }
    }
    Some(found)
}

/// With control characters in strings escaped, and no comma before a closing bracket.
fn repaired(text: &str) -> String {
    // In `\d+` the backslash can only stand for itself. Beside a `\n`, a `\\` or a `\'`, it is not
    // clear which backslashes the writer meant as escapes.
    let is_escape = |rest: &str| rest.is_empty() || rest.starts_with(|c| "bfnrtu/'".contains(c));
    let has_plain_backslashes = !text.split('\\').skip(1).any(is_escape);

    let mut repaired = String::with_capacity(text.len());
    let (mut in_string, mut is_escaped) = (false, false);
    for (place, character) in text.char_indices() {
        let rest = &text[place + character.len_utf8()..];
        match character {
            _ if is_escaped => is_escaped = false,
            '"' => in_string = !in_string,
            '\\' if in_string && has_plain_backslashes && !rest.starts_with('"') => {
                repaired.push('\\');
            }
            '\\' if in_string => is_escaped = true,
            '\0'..' ' if in_string => {
                repaired += &format!("\\u{:04x}", u32::from(character));
                continue;
            }
            ',' if !in_string && rest.trim_start().starts_with(['}', ']']) => continue,
            _ => {}
        }
        repaired.push(character);
    }
    repaired
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn damage_with_one_reading_is_mended_and_no_start_of_it_gives_other_arguments() {
        for (raw, meant) in [
            ("{\"a\": \"x\ty\r\n\\\"z\\n\"}", json!({"a": "x\ty\r\n\"z\n"})),
            (r#"{}{"a": "é"}"#, json!({"a": "é"})),
            (r#"{"a": 1} {}"#, json!({"a": 1})),
            (r#"{"a": 1}{"a": 1}"#, json!({"a": 1})),
            (r#""{\"a\": 1}""#, json!({"a": 1})),
            (r#"{"a": [1, ], "b": ",}",}"#, json!({"a": [1], "b": ",}"})),
            (r#"{"a": "\d+\.\"x"}"#, json!({"a": r#"\d+\."x"#})),
            ("```json\n{\"a\": 1}\n```", json!({"a": 1})),
            ("null", json!({})),
        ] {
            assert_eq!(json!(Arguments::parse(raw)), meant, "{raw}");
            for (end, _) in raw.char_indices() {
                if let Arguments::Parsed(early) = Arguments::parse(&raw[..end]) {
                    assert!(early.is_empty() || json!(early) == meant, "{}", &raw[..end]);
                }
            }
        }
    }

    #[test]
    fn what_is_cut_or_has_two_readings_is_left_alone() {
        for raw in [
            "{\"a\": \"x\ny",
            r#"{}{"a": 1"#,
            r#"{"a": 1}{"a": 2}"#,
            r#"{"a": 1} and more"#,
            r#"{"a": "C:\new\dir"}"#,
            r#"{"a": "it\'s"}"#,
            r#"{"a": "say "hi""}"#,
            "[1]",
        ] {
            assert_eq!(Arguments::parse(raw), Arguments::Unparsable(raw.into()));
        }
    }
}

//! Checks a document against the schema of a type, and reads as much of it as is sound.

use std::borrow::Cow;
use std::collections::BTreeSet;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Kind;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::published::FileType;
use super::schema::{LAX, schema_of};
use super::{At, Document, Report, Stage, nearest, spellings};

/// An array in which an unreadable entry keeps its place, so that the others can still be checked.
/// [`At::entries`] reads it.
#[derive(Debug)]
pub struct List<T>(pub(super) Vec<serde_json::Result<T>>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(
            Vec::<Value>::deserialize(deserializer)?
                .into_iter()
                .map(serde_json::from_value)
                .collect(),
        ))
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        Vec::<T>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<T>::json_schema(generator)
    }
}

/// Names a position at the start of a message.
pub type Subject<'a> = &'a dyn Fn(&At<'_>) -> String;

/// The subject that is just the dotted key.
pub fn dotted(at: &At<'_>) -> String {
    if at.pointer.is_empty() { "Configuration".into() } else { at.path().join(".") }
}

impl Document {
    /// Reports every fault of shape, and returns the document without its faulty keys, so that
    /// later stages can find the rest of the problems in the same pass.
    pub fn decode<T: DeserializeOwned + JsonSchema + FileType>(
        &mut self,
        stage: Stage,
        subject: Subject<'_>,
        report: &mut Report,
    ) -> Option<T> {
        self.faults.clear();
        let sound = match T::is_plainly_sound(&self.value) {
            true => self.value.clone(),
            false => self.without_faults::<T>(stage, subject, report),
        };
        let decoded = serde_path_to_error::deserialize(sound);
        decoded.map_err(|error| report.error(stage, &self.root(), error.to_string())).ok()
    }

    fn without_faults<T: JsonSchema>(
        &mut self,
        stage: Stage,
        subject: Subject<'_>,
        report: &mut Report,
    ) -> Value {
        let schema = schema_of::<T>();
        let validator = jsonschema::draft7::new(&schema).expect("our schemas are valid");
        let mut checker = Checker { stage, subject, report, faults: BTreeSet::new() };
        for error in validator.iter_errors(&self.value) {
            let rule = error.schema_path().as_str().rsplit_once('/').map_or("", |(rule, _)| rule);
            let rule = schema.pointer(rule).unwrap_or(&Value::Null);
            checker.explain(&self.at(error.instance_path().to_string()), &error, rule);
        }
        self.faults = checker.faults;

        // Dropping a key can leave its object without a required one, so this goes round again.
        let mut sound = self.value.clone();
        loop {
            let invalid: Vec<_> =
                validator.iter_errors(&sound).flat_map(|e| self.faulty_positions(&e)).collect();
            if invalid.iter().filter_map(|at| remove_key(&mut sound, at)).count() == 0 {
                return sound;
            }
        }
    }

    fn faulty_positions(&self, error: &ValidationError<'_>) -> Vec<At<'_>> {
        let at = self.at(error.instance_path().to_string());
        match error.kind() {
            Kind::AdditionalProperties { unexpected } => {
                unexpected.iter().map(|key| at.key(key)).collect()
            }
            _ => vec![at],
        }
    }
}

/// Removes the key at `at`. A bad entry in an array of plain values takes the array with it.
fn remove_key(root: &mut Value, at: &At<'_>) -> Option<Value> {
    let parent = at.parent()?;
    match root.pointer_mut(&parent.pointer)? {
        Value::Object(map) => map.swap_remove(at.path().last()?),
        Value::Array(items) if !items.iter().any(Value::is_object) => remove_key(root, &parent),
        _ => None,
    }
}

struct Checker<'a> {
    stage: Stage,
    subject: Subject<'a>,
    report: &'a mut Report,
    faults: BTreeSet<String>,
}

impl Checker<'_> {
    /// `rule` is the schema that holds the failed keyword.
    fn explain(&mut self, at: &At<'_>, error: &ValidationError<'_>, rule: &Value) {
        let value = error.instance().as_ref();
        let (at, message, help) = match error.kind() {
            Kind::AdditionalProperties { unexpected } => {
                return unexpected.iter().for_each(|key| self.unknown_key(at, key, rule));
            }
            Kind::Required { property } => {
                let key = property.as_str().unwrap_or_default();
                let help = match rule["properties"][key]["description"].as_str() {
                    Some(description) => format!("add \"{key}\". {description}"),
                    None => format!("add \"{key}\""),
                };
                (at.key(key), "Required".to_owned(), help)
            }
            kind => {
                let (message, help) = wrong_value(kind, value, rule)
                    .unwrap_or_else(|| (error.masked().to_string(), "change this value".into()));
                (at.clone(), spellings::reference_wording(at, kind).unwrap_or(message), help)
            }
        };
        // One value can break several keywords at once.
        if self.faults.insert(at.pointer.clone()) {
            let message = format!("{}: {message}", (self.subject)(&at));
            self.report.error_in(self.stage, at.place(), message).help(help);
        }
    }

    fn unknown_key(&mut self, object: &At<'_>, key: &str, rule: &Value) {
        let known = rule["properties"].as_object().into_iter().flat_map(|keys| keys.keys());
        let known: Vec<_> = known.map(String::as_str).collect();
        let (subject, place) = ((self.subject)(object), object.key(key).key_place());
        if rule[LAX] == true {
            let hint = nearest(key, known).map(|near| format!(". Did you mean \"{near}\"?"));
            let hint = hint.unwrap_or_default();
            self.report
                .warn_in(place, format!("{subject}: unknown field \"{key}\" is ignored{hint}"));
        } else {
            let pattern = rule["patternProperties"].as_object().and_then(|it| it.keys().next());
            let (message, help) = match pattern {
                Some(pattern) => {
                    (format!("\"{key}\" is not a valid name"), format!("a name matches {pattern}"))
                }
                None => spellings::unknown_key(key, &known),
            };
            self.faults.insert(object.key(key).pointer);
            self.report.error_in(self.stage, place, format!("{subject}: {message}")).help(help);
        }
    }
}

/// The message and the suggestion for a value that breaks a keyword of `rule`.
fn wrong_value(kind: &Kind, value: &Value, rule: &Value) -> Option<(String, String)> {
    let bound = |relation: &str, limit: &Value| {
        (format!("Number must be {relation} {limit}"), format!("use a number {relation} {limit}"))
    };
    Some(match kind {
        Kind::Type { .. } => wrong_type(value, &rule["type"]),
        // Our only untagged choice is between a path and a list of paths.
        Kind::AnyOf { .. } => wrong_type(value, &["string", "array"][..].into()),
        Kind::Enum { options } => wrong_choice(value, &strings(options)),
        Kind::Constant { expected_value } => wrong_choice(value, &strings(expected_value)),
        Kind::Minimum { limit } => bound("greater than or equal to", limit),
        Kind::Maximum { limit } => bound("less than or equal to", limit),
        Kind::ExclusiveMinimum { limit } => bound("greater than", limit),
        Kind::MinLength { limit: 1 } => ("cannot be empty".into(), "give it a value".into()),
        Kind::MinItems { limit } => {
            (format!("Array must contain at least {limit} element(s)"), "add an entry".into())
        }
        _ => return None,
    })
}

fn wrong_type(value: &Value, expected: &Value) -> (String, String) {
    let expected = strings(expected).join(" or ");
    let received = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let unquoted = value.as_str().and_then(|text| text.parse::<Value>().ok());
    let help = match (expected.as_str(), value, unquoted) {
        (_, Value::Null, _) => "null is never valid; give a value, or leave the key out",
        ("number" | "integer", _, Some(Value::Number(_)))
        | ("boolean", _, Some(Value::Bool(_))) => "remove the quotes",
        ("number", ..) => "write a plain number, with no unit and a point for decimals",
        ("integer", ..) => "write a whole number, with no unit",
        ("boolean", ..) => "write true or false",
        ("array", ..) => "write a list, in [ and ]",
        ("object", ..) => "write keys and values, in { and }",
        _ => "write a string, in double quotes",
    };
    (format!("Expected {expected}, received {received}"), help.into())
}

fn wrong_choice(value: &Value, options: &[&str]) -> (String, String) {
    let written = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let help = match nearest(&written, options.iter().copied()) {
        Some(near) => format!("did you mean \"{near}\"?"),
        None => format!("use \"{}\"", options.join("\" or \"")),
    };
    let options = options.join("' | '");
    (format!("Invalid enum value. Expected '{options}', received '{written}'"), help)
}

/// The strings of a keyword that takes one or several.
fn strings(value: &Value) -> Vec<&str> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str).collect()
}

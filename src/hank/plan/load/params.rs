//! The hank's `params`: their schemas, and the values that a run gives them.

use std::collections::BTreeMap;
use std::path::Path;

use jsonschema::Validator;
use serde_json::{Map, Value};

use crate::hank::config::{At, Document, ParamSources, Place, Report, Source, Stage, nearest};
use crate::protocol::Params;

/// A value goes into an environment variable, whose size systems limit.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// A value with its origin, for messages.
struct Given {
    /// What it may mean, best first. `--param n=3` is a string or a number, as its schema decides.
    /// It is empty for a value that is not known yet.
    readings: Vec<Value>,
    origin: &'static str,
    place: Option<Place>,
}

/// The value of each parameter that has one. `at` is the `params` key.
pub fn resolve(
    declared: &BTreeMap<String, Map<String, Value>>,
    at: &At<'_>,
    sources: &ParamSources,
    is_called: bool,
    report: &mut Report,
) -> Params {
    let errors_before = report.error_count();
    let mut given = gather(sources, report);
    // What could not be read may have held the values that are missing.
    let is_all_read = report.error_count() == errors_before;
    for (name, it) in given.iter().filter(|(name, _)| !declared.contains_key(*name)) {
        refuse_unknown(name, it, declared, report);
    }
    for (name, value) in &sources.recorded.0 {
        let recorded =
            Given { readings: vec![value.clone()], origin: "the execution", place: None };
        given.entry(name.clone()).or_insert(recorded);
    }

    let mut values = Params::default().with_item(sources.recorded.item().cloned());
    for (name, schema) in declared {
        let at = at.key(name);
        let Some(validator) = compile(name, declared, &at, report) else { continue };
        let default = schema.get("default").and_then(|value| {
            let (readings, place) = (vec![value.clone()], at.key("default").place());
            choose(name, Given { readings, origin: "its default", place }, &validator, report)
        });
        let value = match given.remove(name) {
            Some(given) if given.readings.is_empty() => None,
            Some(mut given) => {
                // The reading that the schema's type asks for is the one that an error is about.
                if schema.get("type").is_some_and(|kind| !allows_a_string(kind)) {
                    given.readings.reverse();
                }
                choose(name, given, &validator, report)
            }
            None if sources.are_needed && is_all_read && !schema.contains_key("default") => {
                let about = schema.get("description").and_then(Value::as_str);
                let about = about.map(|text| format!(": {text}")).unwrap_or_default();
                report
                    .error(Stage::Requirements, &at, format!("Missing parameter {name}{about}"))
                    .help(match is_called {
                        true => "add it to the \"params\" of the step that calls this hank".into(),
                        false => format!("add --param {name}=VALUE, or put it in a --params file"),
                    });
                None
            }
            None => default,
        };
        values.0.extend(value.map(|value| (name.clone(), value)));
    }
    values
}

fn allows_a_string(kind: &Value) -> bool {
    kind == "string" || kind.as_array().is_some_and(|kinds| kinds.iter().any(|it| it == "string"))
}

/// The values of `--params`, and over them those of `--param`.
fn gather(sources: &ParamSources, report: &mut Report) -> BTreeMap<String, Given> {
    let mut given =
        sources.file.as_deref().and_then(|it| read_file(it, report)).unwrap_or_default();
    for (index, (name, text)) in sources.pairs.iter().enumerate() {
        if sources.pairs[..index].iter().any(|(earlier, _)| earlier == name) {
            report
                .error_in(Stage::Requirements, None, format!("--param {name} is given twice"))
                .help("give it once; a list is one JSON value, such as [1, 2]");
        }
        given.insert(
            name.clone(),
            Given { readings: readings(text), origin: "--param", place: None },
        );
    }
    for (name, text) in &sources.arguments {
        let readings = text.as_deref().map(readings).unwrap_or_default();
        given.insert(name.clone(), Given { readings, origin: "the step's params", place: None });
    }
    given
}

fn readings(text: &str) -> Vec<Value> {
    [Value::from(text)].into_iter().chain(text.parse().ok()).collect()
}

fn read_file(path: &Path, report: &mut Report) -> Option<BTreeMap<String, Given>> {
    let lead = format!("Parameters file {}", path.display());
    let source = Source::read(path)
        .map_err(|fault| _ = report.error_in(Stage::Requirements, None, format!("{lead} {fault}")))
        .ok()?;
    let document = Document::parse(source, Stage::Requirements, &lead, report)?;
    let root = document.root();
    let Some(values) = root.value().and_then(Value::as_object) else {
        report
            .error(Stage::Requirements, &root, format!("{lead} must hold one JSON object"))
            .help(r#"write each name with its value, as in {"ticket": "ABC-2"}"#);
        return None;
    };
    let given = |(name, value): (&String, &Value)| {
        let (readings, place) = (vec![value.clone()], root.key(name).place());
        (name.clone(), Given { readings, origin: "--params", place })
    };
    Some(values.iter().map(given).collect())
}

fn refuse_unknown<T>(
    name: &str,
    given: &Given,
    declared: &BTreeMap<String, T>,
    report: &mut Report,
) {
    let names: Vec<_> = declared.keys().map(String::as_str).collect();
    let help = match nearest(name, names.iter().copied()) {
        Some(near) => format!("did you mean {near}?"),
        None if names.is_empty() => "this hank has no \"params\"".into(),
        None => format!("its parameters are {}", names.join(", ")),
    };
    let message = format!("Unknown parameter {name} in {}", given.origin);
    report.error_in(Stage::Requirements, given.place.clone(), message).help(help);
}

/// The validator of a declaration that is sound.
fn compile(
    name: &str,
    declared: &BTreeMap<String, Map<String, Value>>,
    at: &At<'_>,
    report: &mut Report,
) -> Option<Validator> {
    let is_a_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let twin =
        declared.keys().find(|other| other.as_str() < name && other.eq_ignore_ascii_case(name));
    let (fault, help) = match jsonschema::validator_for(&Value::Object(declared[name].clone())) {
        _ if !is_a_name => {
            ("is not a name".into(), "use letters, digits and _, and begin with a letter")
        }
        _ if let Some(twin) = twin => (
            format!("and {twin} would both be {}", Params::variable(name)),
            "give one of them another name",
        ),
        Err(error) => {
            (format!("is not a JSON Schema: {error}"), r#"the simplest is {"type": "string"}"#)
        }
        Ok(validator) => return Some(validator),
    };
    report.error(Stage::Shape, at, format!("Parameter {name} {fault}")).help(help);
    None
}

/// The first reading that fits the schema.
fn choose(name: &str, given: Given, validator: &Validator, report: &mut Report) -> Option<Value> {
    let Given { readings, origin, place } = given;
    let mut value =
        readings.iter().find(|it| validator.is_valid(it)).unwrap_or(&readings[0]).clone();
    // So that the order of keys makes no other execution.
    value.sort_all_objects();
    let text = Params::text_of(&value);
    let (fault, help) = if text.len() > MAX_VALUE_BYTES || text.contains('\0') {
        (
            "is over 64 KiB or holds NUL".into(),
            "put it in a file of the data, and pass the file's name",
        )
    } else if let Err(error) = validator.validate(&value) {
        (
            format!("does not fit: {:.200}", error.to_string()),
            "its schema is under \"params\" in the hank",
        )
    } else {
        return Some(value);
    };
    let message = format!("Parameter {name}, from {origin}, {fault}");
    report.error_in(Stage::Requirements, place, message).help(help);
    None
}

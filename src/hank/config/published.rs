//! The schemas in `schemas/`, as a start reads them. Generating a schema from its type and compiling
//! it costs several times as much as the rest of loading a hank, so that is left for a file
//! with a fault to explain.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{LazyLock, OnceLock};

use regex::Regex;
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::hank::Hank;
use super::schema::{LAX, OUTSIDE_DIGEST};
use super::sentinel::SentinelConfig;
use super::settings::SettingsFile;

pub(super) static HANK: LazyLock<Schema> =
    LazyLock::new(|| Schema::parse(include_str!("../../../schemas/hank.schema.json")));
pub(super) static SETTINGS: LazyLock<Schema> =
    LazyLock::new(|| Schema::parse(include_str!("../../../schemas/hankweave.schema.json")));

/// The type of a whole file.
pub trait FileType {
    /// True only if `value` has no fault of shape and no unknown key.
    fn is_plainly_sound(_value: &Value) -> bool {
        false
    }
}

impl FileType for Hank {
    fn is_plainly_sound(value: &Value) -> bool {
        HANK.accepts(&HANK, value) == Some(true)
    }
}

impl FileType for SettingsFile {
    fn is_plainly_sound(value: &Value) -> bool {
        SETTINGS.accepts(&SETTINGS, value) == Some(true)
    }
}

/// Its published schema is not the one that it is checked against.
impl FileType for SentinelConfig {}

/// The keys of the hank's part `definition` that are marked with [`super::schema::outside_digest`].
pub fn keys_outside_digest(definition: &str) -> Vec<&'static str> {
    let keys = &HANK.definitions[definition].properties;
    keys.iter().filter(|(_, key)| key.is_outside_digest).map(|(name, _)| name.as_str()).collect()
}

#[derive(Default)]
pub(super) struct Schema {
    pub properties: BTreeMap<String, Schema>,
    definitions: BTreeMap<String, Schema>,
    rules: Vec<Rule>,
    is_outside_digest: bool,
}

enum Rule {
    Never,
    Reference(String),
    Type(String),
    Among(Vec<Value>),
    Required(Vec<String>),
    Matches(Pattern),
    KeysByPattern(Vec<(Pattern, Schema)>),
    OtherKeys(Schema),
    Items(Schema),
    Bound(Measure, fn(&f64, &f64) -> bool, f64),
    AllOf(Vec<Schema>),
    OneOf(Vec<Schema>),
    Not(Schema),
    If(Schema),
    Then(Schema),
    Else(Schema),
    /// A keyword that only the full check knows.
    Unknown,
}

/// Compiled when a value first meets it.
struct Pattern(String, OnceLock<Option<Regex>>);

impl Pattern {
    fn new(source: String) -> Self {
        Self(source, OnceLock::new())
    }

    fn matches(&self, text: &str) -> Option<bool> {
        Some(self.1.get_or_init(|| Regex::new(&self.0).ok()).as_ref()?.is_match(text))
    }
}

/// `None` for a value of a type that the bound does not apply to.
type Measure = fn(&Value) -> Option<f64>;

impl Schema {
    fn parse(text: &str) -> Self {
        serde_json::from_str(text).expect("our schemas are valid")
    }

    /// What `schema`, a part of this one, refers to, or else itself.
    pub fn resolve<'a>(&'a self, schema: &'a Self) -> &'a Self {
        schema.reference().and_then(|to| self.definition(to)).unwrap_or(schema)
    }

    fn reference(&self) -> Option<&str> {
        self.rules.iter().find_map(|rule| match rule {
            Rule::Reference(to) => Some(to.as_str()),
            Rule::AllOf(parts) => parts.first()?.reference(),
            _ => None,
        })
    }

    /// The name of its type, or nothing if it has no single one.
    pub fn kind(&self) -> &str {
        let named =
            self.rules.iter().find_map(|it| if let Rule::Type(it) = it { Some(it) } else { None });
        named.map_or("", String::as_str)
    }

    pub fn is_list_of_strings(&self) -> bool {
        self.rules.iter().any(|it| matches!(it, Rule::Items(items) if items.kind() == "string"))
    }

    fn describes(&self, key: &str) -> bool {
        let has_pattern = |rule: &Rule| match rule {
            Rule::KeysByPattern(all) => all.iter().any(|(it, _)| it.matches(key) == Some(true)),
            _ => false,
        };
        self.properties.contains_key(key) || self.rules.iter().any(has_pattern)
    }

    fn definition(&self, reference: &str) -> Option<&Self> {
        self.definitions.get(reference.strip_prefix("#/definitions/")?)
    }

    /// Whether `value` fits `schema`, a part of this one. `None` leaves it to the full check.
    fn accepts(&self, schema: &Self, value: &Value) -> Option<bool> {
        let keys = || value.as_object().into_iter().flatten();
        let declared = keys().filter_map(|(key, it)| Some((schema.properties.get(key)?, it)));
        let condition = schema.rules.iter().find_map(|rule| match rule {
            Rule::If(condition) => Some(self.accepts(condition, value)),
            _ => None,
        });
        let holds = |rule: &Rule| match rule {
            Rule::Never => Some(false),
            Rule::Reference(to) => self.accepts(self.definition(to)?, value),
            Rule::Type(name) => has_type(value, name),
            // JSON Schema takes 1.0 for 1.
            Rule::Among(values) => values
                .iter()
                .all(|it| it.is_string() || it.is_boolean())
                .then(|| values.contains(value)),
            Rule::Required(names) => {
                Some(!value.is_object() || names.iter().all(|name| value.get(name).is_some()))
            }
            Rule::Matches(pattern) => value.as_str().map_or(Some(true), |it| pattern.matches(it)),
            Rule::KeysByPattern(patterns) => all(patterns.iter().flat_map(|(pattern, part)| {
                keys().map(move |(key, it)| match pattern.matches(key)? {
                    true => self.accepts(part, it),
                    false => Some(true),
                })
            })),
            Rule::OtherKeys(other) => {
                let others = keys().filter(|(key, _)| !schema.describes(key));
                all(others.map(|(_, it)| self.accepts(other, it)))
            }
            Rule::Items(item) => {
                all(value.as_array().into_iter().flatten().map(|it| self.accepts(item, it)))
            }
            Rule::Bound(measure, is_within, limit) => {
                Some(measure(value).is_none_or(|size| is_within(&size, limit)))
            }
            Rule::AllOf(parts) => all(parts.iter().map(|part| self.accepts(part, value))),
            Rule::OneOf(parts) => {
                let fitting = parts.iter().map(|part| self.accepts(part, value).map(usize::from));
                Some(fitting.sum::<Option<usize>>()? == 1)
            }
            Rule::Not(other) => Some(!self.accepts(other, value)?),
            Rule::Then(then) if condition?? => self.accepts(then, value),
            Rule::Else(otherwise) if !condition?? => self.accepts(otherwise, value),
            Rule::If(_) | Rule::Then(_) | Rule::Else(_) => Some(true),
            Rule::Unknown => None,
        };
        all(schema.rules.iter().map(holds).chain(declared.map(|(key, it)| self.accepts(key, it))))
    }
}

fn all(mut verdicts: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    verdicts.find(|verdict| *verdict != Some(true)).unwrap_or(Some(true))
}

fn has_type(value: &Value, name: &str) -> Option<bool> {
    Some(match name {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "null" => value.is_null(),
        "number" => value.is_number(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        _ => return None,
    })
}

impl<'de> Deserialize<'de> for Schema {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Keywords)
    }
}

struct Keywords;

impl<'de> Visitor<'de> for Keywords {
    type Value = Schema;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a schema")
    }

    fn visit_bool<E>(self, accepts: bool) -> Result<Schema, E> {
        Ok(Schema { rules: Vec::from_iter((!accepts).then_some(Rule::Never)), ..Schema::default() })
    }

    /// As `items` is for a tuple.
    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Schema, A::Error> {
        IgnoredAny.visit_seq(items)?;
        Ok(Schema { rules: vec![Rule::Unknown], ..Schema::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Schema, A::Error> {
        let letters: Measure = |it| Some(it.as_str()?.chars().count() as f64);
        let entries: Measure = |it| Some(it.as_array()?.len() as f64);
        let mut schema = Schema::default();
        while let Some(keyword) = map.next_key::<&str>()? {
            let rule = match keyword {
                "$ref" => Rule::Reference(map.next_value()?),
                "type" => match map.next_value()? {
                    Value::String(name) => Rule::Type(name),
                    names => any_of_types(&names),
                },
                "enum" => Rule::Among(map.next_value()?),
                "const" => Rule::Among(vec![map.next_value()?]),
                "pattern" => Rule::Matches(Pattern::new(map.next_value()?)),
                "patternProperties" => {
                    let parts = map.next_value::<BTreeMap<String, Schema>>()?.into_iter();
                    Rule::KeysByPattern(parts.map(|(it, part)| (Pattern::new(it), part)).collect())
                }
                "required" => Rule::Required(map.next_value()?),
                "additionalProperties" => Rule::OtherKeys(map.next_value()?),
                "items" => Rule::Items(map.next_value()?),
                "minimum" => Rule::Bound(Value::as_f64, f64::ge, map.next_value()?),
                "exclusiveMinimum" => Rule::Bound(Value::as_f64, f64::gt, map.next_value()?),
                "maximum" => Rule::Bound(Value::as_f64, f64::le, map.next_value()?),
                "minLength" => Rule::Bound(letters, f64::ge, map.next_value()?),
                "maxLength" => Rule::Bound(letters, f64::le, map.next_value()?),
                "minItems" => Rule::Bound(entries, f64::ge, map.next_value()?),
                "allOf" => Rule::AllOf(map.next_value()?),
                "oneOf" => Rule::OneOf(map.next_value()?),
                "not" => Rule::Not(map.next_value()?),
                "if" => Rule::If(map.next_value()?),
                "then" => Rule::Then(map.next_value()?),
                "else" => Rule::Else(map.next_value()?),
                other => {
                    match other {
                        "properties" => schema.properties = map.next_value()?,
                        "definitions" => schema.definitions = map.next_value()?,
                        OUTSIDE_DIGEST => schema.is_outside_digest = map.next_value()?,
                        "$schema" | "title" | "description" | "default" | "examples" | LAX => {
                            map.next_value::<IgnoredAny>()?;
                        }
                        _ => schema.rules.push(map.next_value().map(|IgnoredAny| Rule::Unknown)?),
                    }
                    continue;
                }
            };
            schema.rules.push(rule);
        }
        Ok(schema)
    }
}

/// An integer is also a number, so "any of" is written as "not none of".
fn any_of_types(names: &Value) -> Rule {
    let only = |rule| Schema { rules: vec![rule], ..Schema::default() };
    let names = names.as_array().into_iter().flatten().filter_map(Value::as_str);
    let none = names.map(|name| only(Rule::Not(only(Rule::Type(name.into())))));
    Rule::Not(only(Rule::AllOf(none.collect())))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::json;

    use super::super::schema::{keys_of, schema_of};
    use super::*;
    use crate::hank::config::hank::{Codon, Overrides};

    /// Every file of this name among the fixtures and examples.
    fn samples(name: &str) -> Vec<Value> {
        let folders = ["fixtures", "examples", "src/cli/init"];
        let folders = folders.map(|it| Path::new(env!("CARGO_MANIFEST_DIR")).join(it));
        let files = folders.into_iter().flat_map(walkdir::WalkDir::new).flatten();
        let texts = files.filter(|it| it.file_name() == name).map(|it| std::fs::read(it.path()));
        texts.filter_map(|text| serde_json::from_slice(&text.unwrap()).ok()).collect()
    }

    fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
        let keys = value.as_object().into_iter().flatten().map(|(key, it)| (key.clone(), it));
        let entries = value.as_array().into_iter().flatten().enumerate();
        for (key, inner) in keys.chain(entries.map(|(index, it)| (index.to_string(), it))) {
            pointers(inner, format!("{at}/{}", key.replace('~', "~0").replace('/', "~1")), all);
        }
        all.push(at);
    }

    /// Replaces a value, removes a key, or adds one that the schema has somewhere.
    fn mutate(file: &mut Value, names: &[&str], random: &mut fastrand::Rng) {
        let others = json!([
            null, true, "", "é", "loop", "fresh", 0, 1, 1.0, -1, 0.5, 65536, 4294967296_u64,
            9007199254740992_u64, [], [""], ["a"], [1], [{}], {}, {"a": 1}
        ]);
        let (mut all, other) = (Vec::new(), random.choice(others.as_array().unwrap()).unwrap());
        pointers(file, String::new(), &mut all);
        match (file.pointer_mut(&random.choice(all).unwrap()).unwrap(), random.u8(..4)) {
            (Value::Object(keys), 0) if !keys.is_empty() => {
                let key = random.choice(keys.keys()).unwrap().clone();
                keys.remove(&key);
            }
            (Value::Object(keys), 1 | 2) => {
                keys.insert(random.choice(names).unwrap().to_string(), other.clone());
            }
            (value, _) => *value = other.clone(),
        }
    }

    #[test]
    fn the_quick_check_agrees_with_the_full_one_on_thousands_of_edited_files() {
        let settings = json!({
            "port": 1, "budget": {}, "sandbox": {"network": {}}, "permissions": {}, "sentinel": {},
            "context": {}, "providers": {}, "env": {"A": "b"}, "telemetry": {},
            "agents": {"mine": {"command": "a"}},
        });
        let cases = [
            (&*HANK, schema_of::<Hank>(), samples("hank.json")),
            (&*SETTINGS, schema_of::<SettingsFile>(), vec![settings]),
        ];
        for (quick, full, files) in cases {
            let full = jsonschema::draft7::new(&full).unwrap();
            let parts = quick.definitions.values().chain([quick]);
            let names: Vec<_> = parts.flat_map(|it| it.properties.keys()).map(|it| &**it).collect();
            let (mut random, mut sound) = (fastrand::Rng::with_seed(17), 0);
            for _ in 0..5000 {
                let mut file = random.choice(&files).unwrap().clone();
                mutate(&mut file, &names, &mut random);
                let is_valid = full.is_valid(&file);
                // `None` would mean that a new keyword slows down every start that meets it.
                assert_eq!(quick.accepts(quick, &file), Some(is_valid), "{file}");
                sound += usize::from(is_valid);
            }
            assert!((100..4900).contains(&sound), "{sound}");
        }
    }

    #[test]
    fn the_keys_outside_the_digest_are_those_that_the_types_mark() {
        for (name, keys) in [("Codon", keys_of::<Codon>()), ("Overrides", keys_of::<Overrides>())] {
            let marked = keys.iter().filter(|(_, key)| key[OUTSIDE_DIGEST] == true);
            let mut marked: Vec<_> = marked.map(|(name, _)| name.as_str()).collect();
            let found = keys_outside_digest(name);
            marked.sort();
            assert!(!found.is_empty());
            assert_eq!(found, marked);
        }
    }
}

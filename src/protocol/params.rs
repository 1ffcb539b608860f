//! The values of a hank's parameters, and in a branch its item.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Comparison;
use crate::support::digest;
use crate::support::text::start_of;

/// Of each value, in a listing.
const SHOWN_BYTES: usize = 40;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Params(pub BTreeMap<String, Value>);

impl Params {
    /// Holds a branch's item. No parameter can have this name.
    const ITEM: &str = "$item";
    pub const ITEM_VARIABLE: &str = "HANKWEAVE_ITEM";

    /// Makes a comparison another execution than a plain run.
    const COMPARISON: &str = "$compare";

    pub fn comparison(&self) -> Option<Comparison> {
        Comparison::deserialize(self.0.get(Self::COMPARISON)?).ok()
    }

    pub fn with_comparison(mut self, comparison: Option<&Comparison>) -> Self {
        self.0.extend(comparison.map(|it| (Self::COMPARISON.into(), serde_json::json!(it))));
        self
    }

    pub fn item(&self) -> Option<&Value> {
        self.0.get(Self::ITEM)
    }

    /// With `None`, any item that it has stays.
    pub fn with_item(mut self, item: Option<Value>) -> Self {
        self.0.extend(item.map(|item| (Self::ITEM.into(), item)));
        self
    }

    pub fn without_item(mut self) -> Self {
        self.0.remove(Self::ITEM);
        self
    }

    /// A key of an object, in any letter case, or several keys or indexes with dots between them.
    pub fn field<'a>(item: &'a Value, name: &str) -> Option<&'a Value> {
        let any_case = || {
            let mut fields = item.as_object()?.iter();
            fields
                .find(|(key, _)| key.to_lowercase() == name.to_lowercase())
                .map(|(_, value)| value)
        };
        let below = || {
            let (outer, rest) = name.split_once('.')?;
            Self::field(Self::field(item, outer)?, rest)
        };
        item.get(name)
            .or_else(|| item.get(name.parse::<usize>().ok()?))
            .or_else(any_case)
            .or_else(below)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What a prompt or a process gets: a string as it is, and anything else as JSON.
    pub fn text_of(value: &Value) -> Cow<'_, str> {
        value.as_str().map_or_else(|| value.to_string().into(), Cow::from)
    }

    pub fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        self.0.get(name).map(Self::text_of)
    }

    /// The environment variables that hold them.
    pub fn variables(&self) -> impl Iterator<Item = (String, Cow<'_, str>)> {
        let values = self.0.iter().filter(|(name, _)| *name != Self::COMPARISON);
        values.map(|(name, value)| (Self::variable(name), Self::text_of(value)))
    }

    pub fn variable(name: &str) -> String {
        match name {
            Self::ITEM => Self::ITEM_VARIABLE.into(),
            _ => format!("HANKWEAVE_PARAM_{}", name.to_uppercase()),
        }
    }

    /// `None` if there are none.
    pub fn digest(&self) -> Option<String> {
        (!self.is_empty()).then(|| digest::short(self.canonical()))
    }

    /// All of them as one text to hash. It is empty if there are none.
    pub fn canonical(&self) -> String {
        self.0.iter().map(|(name, value)| format!("{name}={value}\n")).collect()
    }
}

/// `NAME=VALUE` for each, with long values cut.
impl fmt::Display for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair = |(name, value): (&String, _)| match self.comparison() {
            Some(Comparison { models, trials, .. }) if name == Self::COMPARISON => {
                format!("--compare {} --trials {trials}", models.join(","))
            }
            _ => format!("{name}={}", start_of(&Self::text_of(value), SHOWN_BYTES)),
        };
        f.write_str(&self.0.iter().map(pair).collect::<Vec<_>>().join(" "))
    }
}

//! The values of a hank's parameters.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::support::digest;
use crate::support::text::start_of;

/// Of each value, in a listing.
const SHOWN_BYTES: usize = 40;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Params(pub BTreeMap<String, Value>);

impl Params {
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
        self.0.iter().map(|(name, value)| (Self::variable(name), Self::text_of(value)))
    }

    pub fn variable(name: &str) -> String {
        format!("HANKWEAVE_PARAM_{}", name.to_uppercase())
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
        let pair =
            |(name, value)| format!("{name}={}", start_of(&Self::text_of(value), SHOWN_BYTES));
        f.write_str(&self.0.iter().map(pair).collect::<Vec<_>>().join(" "))
    }
}

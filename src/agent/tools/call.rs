//! Parses a tool call's arguments, tolerating the loose forms that models write.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::output::Output;
use super::tool::{Definition, Tool};
use crate::support::text::start_of;

/// The messages are written for the model.
#[derive(Debug, thiserror::Error)]
pub enum BadCall {
    #[error("There is no tool {name:?}. The tools are {known}.")]
    UnknownTool { name: String, known: String },
    #[error("The arguments of {0} must be a JSON object.")]
    NoObject(String),
    #[error("Bad arguments for {tool}, which was not run: {why}.")]
    Arguments { tool: String, why: String },
}

impl BadCall {
    pub fn unknown_tool(name: &str, tools: &[Definition]) -> Self {
        let names: Vec<_> = tools.iter().map(|tool| &*tool.name).collect();
        Self::UnknownTool { name: start_of(name, 80), known: names.join(", ") }
    }
}

impl From<BadCall> for Output {
    fn from(why: BadCall) -> Self {
        Self::error(why.to_string())
    }
}

pub fn arguments<T: Tool>(input: &Value) -> Result<T, BadCall> {
    let mut given = input.as_object().ok_or_else(|| BadCall::NoObject(T::NAME.into()))?.clone();
    // Models often add a `description` that no tool needs.
    given.retain(|name, value| name != "description" && !value.is_null());
    serde_path_to_error::deserialize(Value::Object(given)).map_err(|error| BadCall::Arguments {
        tool: T::NAME.into(),
        why: start_of(&error.to_string(), 400),
    })
}

/// A string. Models also send it as a number.
pub fn word<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    match Value::deserialize(input)? {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(serde::de::Error::custom("expected a string")),
    }
}

/// A count. Models also send `"10"` and `10.0`.
pub fn count<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    let number = match Value::deserialize(input)? {
        Value::String(text) => text.trim().parse().ok(),
        other => other.as_f64(),
    };
    match number {
        Some(number) if number >= 0.0 => Ok(Some(number.ceil() as u64)),
        _ => Err(serde::de::Error::custom("expected a number that is not negative")),
    }
}

/// A boolean. Models also send `"true"`.
pub fn flag<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    let flag = match Value::deserialize(input)? {
        Value::String(text) => text.to_ascii_lowercase().parse().ok(),
        other => other.as_bool(),
    };
    flag.ok_or_else(|| serde::de::Error::custom("expected true or false"))
}

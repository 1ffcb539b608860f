//! What each provider refuses, beyond the shape of a conversation. The rules were read in the
//! vendors' SDKs and in the packages of Pi and LiteLLM; none was seen live. The server knows no
//! provider's name, so a rule goes by the API and the model's id.

mod claude;
mod gemini;
mod openai;
mod schemas;
mod window;

pub use openai::is_mistrals;
use serde_json::Value;
pub use window::too_large;

use super::seen::{Dialect, Seen};

type Verdict = Result<(), String>;

/// `window` replaces the model's usual one.
pub fn check(seen: &Seen, window: Option<u64>) -> Verdict {
    let mut names = std::collections::HashSet::new();
    for name in &seen.tools {
        require(
            super::seen::is_plain(name) && names.insert(name),
            format!("bad tool name {name}"),
        )?;
    }
    match seen.dialect {
        Dialect::Anthropic => claude::messages(seen),
        Dialect::Bedrock => claude::converse(seen),
        Dialect::Chat => openai::chat(seen),
        Dialect::Responses => openai::responses(seen),
        Dialect::Gemini => gemini::check(seen),
    }?;
    window::check_output(seen, window)
}

fn require(holds: bool, otherwise: impl Into<String>) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// `known` is a list with spaces.
fn only_keys(object: &Value, known: &str) -> Verdict {
    let mut keys = object.as_object().into_iter().flat_map(|members| members.keys());
    keys.try_for_each(|key| {
        require(known.split_whitespace().any(|it| it == key), format!("unknown field {key}"))
    })
}

/// An absent value passes.
fn one_of(what: &str, value: &Value, known: &str) -> Verdict {
    let is_known = value.is_null() || known.split_whitespace().any(|it| value == it);
    require(is_known, format!("{what} is {value}, and this model takes only: {known}"))
}

fn at_most(what: &str, value: &Value, most: f64) -> Verdict {
    require(value.as_f64().is_none_or(|it| it <= most), format!("{what} is above {most}"))
}

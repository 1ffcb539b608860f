//! JavaScript regular expressions.

use rquickjs::function::{Constructor, This};
use rquickjs::{Function, Object};

use super::{ScriptError, sandbox};

/// A valid regular expression, with no flags.
#[derive(Debug, Clone)]
pub struct Pattern(String);

impl Pattern {
    pub fn compile(source: &str) -> Result<Self, ScriptError> {
        let pattern = Self(source.into());
        pattern.is_match("")?;
        Ok(pattern)
    }

    pub fn is_match(&self, text: &str) -> Result<bool, ScriptError> {
        sandbox::run(|ctx| {
            let regex: Object =
                ctx.globals().get::<_, Constructor>("RegExp")?.construct((self.0.as_str(),))?;
            regex.get::<_, Function>("test")?.call((This(regex), text))
        })
    }
}

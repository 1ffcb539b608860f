//! Prompt templates.

use rquickjs::{Ctx, Function};

use super::eta::{self, Translation};
use super::{ScriptError, sandbox};

/// A template whose syntax is valid.
#[derive(Debug, Clone)]
pub struct Template(Translation);

impl Template {
    pub fn compile(text: &str) -> Result<Self, ScriptError> {
        let template = Self(eta::translate(text)?);
        template.with_function(|_, _| Ok(()))?;
        Ok(template)
    }

    /// `it` is the JSON of a `Context`, as `render.js` describes it.
    pub fn render(&self, it: &str) -> Result<String, ScriptError> {
        self.with_function(|ctx, template| {
            let render: Function = ctx.eval(include_str!("render.js"))?;
            render.call((template, ctx.json_parse(it)?))
        })
    }

    fn with_function<T>(
        &self,
        then: impl for<'js> FnOnce(&Ctx<'js>, Function<'js>) -> rquickjs::Result<T>,
    ) -> Result<T, ScriptError> {
        let mut result = sandbox::run(|ctx| then(ctx, sandbox::eval_users(ctx, &self.0.source)?));
        if let Err(ScriptError::Thrown { line, .. }) = &mut result {
            *line = line.and_then(|line| self.0.lines.get(line.checked_sub(1)?).copied());
        }
        result
    }
}

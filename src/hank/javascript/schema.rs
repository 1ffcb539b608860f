//! The shape of a structured answer, written as a Zod expression or as JSON Schema.

use std::sync::Arc;

use rquickjs::{Function, Object};
use serde_json::Value;

use super::{ScriptError, sandbox};
use crate::hank::schema::{Document, Mismatch, Validator};

#[derive(Debug, Clone)]
pub struct Schema {
    json: Value,
    checker: Checker,
}

#[derive(Debug, Clone)]
enum Checker {
    /// The expression. It judges answers itself because Zod also fills in defaults, drops unknown
    /// keys and runs refinements, none of which JSON Schema can say.
    Zod(String),
    Json(Arc<Validator>),
}

#[derive(Debug, thiserror::Error)]
pub enum BadSchema {
    #[error("Invalid JSON Schema: {0}")]
    Json(String),
    #[error("Invalid Zod schema code: {0}")]
    Zod(ScriptError),
}

impl Schema {
    /// A JSON object is JSON Schema, and anything else is Zod.
    pub fn compile(source: &str) -> Result<Self, BadSchema> {
        if source.trim_start().starts_with('{') {
            let json = serde_json::from_str(source);
            return Self::from_json(json.map_err(|error| BadSchema::Json(error.to_string()))?);
        }
        let json = call_zod(source, "jsonSchema", &Value::Null).map_err(BadSchema::Zod)?;
        Ok(Self { json, checker: Checker::Zod(source.into()) })
    }

    pub fn from_json(json: Value) -> Result<Self, BadSchema> {
        let validator =
            Validator::new(&json).map_err(|error| BadSchema::Json(error.to_string()))?;
        Ok(Self { json, checker: Checker::Json(Arc::new(validator)) })
    }

    /// What the model is asked for.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// The answer as it is to be recorded, or what is wrong with it.
    pub fn check(&self, answer: Value) -> Result<Value, ScriptError> {
        match &self.checker {
            Checker::Zod(expression) => call_zod(expression, "check", &answer),
            Checker::Json(validator) => validate(validator, &answer, "answer").map(|()| answer),
        }
    }

    /// The same for a list whose elements have this shape.
    pub fn check_each(&self, answer: Value) -> Result<Value, ScriptError> {
        let elements = answer.as_array().ok_or(ScriptError::new("answer: expected an array"))?;
        match &self.checker {
            Checker::Zod(expression) => call_zod(expression, "checkEach", &answer),
            Checker::Json(validator) => {
                for (index, element) in elements.iter().enumerate() {
                    validate(validator, element, &format!("answer/{index}"))?;
                }
                Ok(answer)
            }
        }
    }
}

fn validate(validator: &Validator, value: &Value, name: &str) -> Result<(), ScriptError> {
    let document = Document::parse(&value.to_string());
    let document = document.map_err(|error| ScriptError::new(error.to_string()))?;
    match validator.mismatches(&document, 1).first.pop() {
        Some(Mismatch { place, words }) => Err(ScriptError::new(format!("{name}{place}: {words}"))),
        None => Ok(()),
    }
}

/// Calls a function that `zod.js` offers with the user's schema and one JSON value.
fn call_zod(expression: &str, function: &str, argument: &Value) -> Result<Value, ScriptError> {
    let json: String = sandbox::run(|ctx| {
        let zod: Object = ctx.eval(include_str!("zod.js"))?;
        ctx.globals().set("z", zod.get::<_, Object>("z")?)?;
        let schema: rquickjs::Value = sandbox::eval_users(ctx, expression)?;
        zod.get::<_, Function>(function)?.call((schema, ctx.json_parse(argument.to_string())?))
    })?;
    serde_json::from_str(&json).map_err(|error| ScriptError::new(error.to_string()))
}

//! Checks JSON that a model wrote against a JSON Schema, in memory that its size bounds.

mod document;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod node;
#[cfg(test)]
mod tests;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

pub use document::Document;
use node::{ErrorBudget, Flat, Node};

const MAX_MESSAGE_LENGTH: usize = 300;

#[derive(Debug)]
pub struct Validator(jsonschema::Validator<Flat>);

#[derive(Debug, PartialEq)]
pub struct Mismatch {
    /// A JSON pointer, empty for the top level.
    pub place: String,
    pub words: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct Mismatches {
    /// Empty if the document fits.
    pub first: Vec<Mismatch>,
    pub has_more: bool,
}

impl Validator {
    /// The library is built without the features that would fetch a `$ref`.
    pub fn new(schema: &Value) -> Result<Self, ValidationError<'static>> {
        jsonschema::options_for::<Flat>().build(schema).map(Self)
    }

    pub fn mismatches(&self, document: &Document, most: usize) -> Mismatches {
        if self.0.is_valid(Node::root(document, &ErrorBudget::default())) {
            return Mismatches::default();
        }
        let error_budget = ErrorBudget::default();
        let mut errors = self.0.iter_errors(Node::root(document, &error_budget));
        // The first error was decided on the whole document; later ones may not have been.
        let most = if error_budget.is_used_up() { 1 } else { most };
        let mut first: Vec<_> = errors.by_ref().take(most).map(|it| Mismatch::of(&it)).collect();
        if first.is_empty() {
            first.push(Mismatch { place: String::new(), words: "it does not fit".into() });
        }
        Mismatches { first, has_more: error_budget.is_used_up() || errors.next().is_some() }
    }
}

impl Mismatch {
    fn of(error: &ValidationError) -> Self {
        let mut words = match error.kind() {
            // The library would count them in the value, which may be a stand-in.
            ValidationErrorKind::AdditionalItems { limit } => {
                format!("Additional items are not allowed after the first {limit}")
            }
            _ => error.to_string(),
        };
        // The library's messages begin with the value, and a long one would crowd out the reason.
        if words.len() > MAX_MESSAGE_LENGTH {
            words = error.masked().to_string();
        }
        let place = format!("{:.MAX_MESSAGE_LENGTH$}", error.instance_path().as_str());
        Self { place, words: format!("{words:.MAX_MESSAGE_LENGTH$}") }
    }
}

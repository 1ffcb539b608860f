//! How a provider or a model differs from others on the same API. Adapters read [`Quirks`], and
//! only [`table`] names providers and models.

mod condition;
mod optional;
mod table;
mod types;

pub use self::optional::{OPTIONAL_FIELDS, OptionalField};
pub use self::types::{Fee, ImagesInResults, Level, Quirks, Schemas, Thinking};
use crate::model::catalog::Model;

impl Quirks {
    pub fn of(model: &Model) -> Self {
        let mut quirks = table::USUAL;
        let fitting = table::ROWS.iter().filter(|(all, _)| all.iter().all(|it| it.holds(model)));
        fitting.for_each(|(_, change)| change(&mut quirks));
        quirks
    }
}

/// The most tokens that a request may hold.
pub fn input_limit(model: &Model) -> u64 {
    model.context_limit - Quirks::of(model).reserved_for_output
}

/// Whether a PDF reaches the model as a document, and not as its text.
pub fn takes_documents(model: &Model) -> bool {
    model.reads_pdfs && Quirks::of(model).documents
}

//! Lessons that pass from one execution of a hank to the next, as plain Markdown notes.

#[cfg(any(test, fuzzing))]
mod fuzzed;
mod learning;
mod notebook;
#[cfg(test)]
mod tests;

pub use learning::{Question, Work, consolidation, extraction, lessons};
pub use notebook::{Note, Notebook};

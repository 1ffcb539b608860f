//! The context economy: fewer tokens for the same work. It shapes each tool result once, before the
//! model sees it, so no earlier part of a conversation ever changes. Whatever it shortens says so,
//! and says where the whole is.

mod advice;
mod family;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod governor;
mod index;
mod outline;
mod reads;
mod repeats;
mod shorten;
#[cfg(test)]
mod tests;

pub use advice::{Adviser, standing_instructions};
pub use governor::{CommandOutput, OutputDecision, OutputGovernor};
pub use index::{Index, IndexQuery};
pub use reads::{REPEATED, Reads, WITHHELD, outline_note};
pub use repeats::FIRST_LINES;
pub use shorten::bounded;

const NOTE_START: &str = "[hankweave: ";

/// Appends a note on a line of its own, marked so that the model does not take it for the tool's
/// output.
pub fn annotate(text: &mut String, note: &str) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    *text += &format!("{NOTE_START}{note}]");
}

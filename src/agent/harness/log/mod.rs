//! The agent log: one JSON object a line, in Claude Code's stream format on every harness.
//!
//! Reading is tolerant, because the format grows with each release of Claude Code and people write
//! logs by hand for `--replay`: a field that is missing or has an unknown shape takes its default,
//! and the rest of the line still counts.

mod file;
mod line;
#[cfg(test)]
mod tests;

pub use file::{
    Entry, MAX_LINE_BYTES, ReadError, Reader, Writer, beside_log, check, lines, parse_unmasked,
};
pub use line::*;

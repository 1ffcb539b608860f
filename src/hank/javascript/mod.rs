//! The JavaScript that users write in a sentinel: templates, schemas and regular expressions.
//!
//! Each evaluation gets a QuickJS of its own, with limits on time and memory and no way out: no
//! files, network or environment. Everything here blocks, so async callers use `spawn_blocking`.

mod eta;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod pattern;
mod sandbox;
mod schema;
mod template;
#[cfg(test)]
mod tests;

pub use pattern::Pattern;
pub use sandbox::ScriptError;
pub use schema::Schema;
pub use template::Template;

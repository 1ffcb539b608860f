//! What a hank means: models resolved, prompts assembled, globs compiled and every check passed.

mod globs;
mod prompt;
#[cfg(test)]
mod sample;
mod types;

pub use globs::Globs;
pub use prompt::Prompt;
pub use types::*;

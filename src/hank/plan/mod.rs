//! What a hank means: models resolved, prompts assembled, globs compiled and every check passed.

mod branches;
mod copy_source;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod globs;
mod load;
mod loaded;
mod prices;
mod prompt;
#[cfg(test)]
mod sample;
pub mod sentinel;
mod toolset;
mod types;

pub use branches::*;
pub use copy_source::{CopyFault, CopySource, Tree, parse_gitignore};
pub use globs::Globs;
pub use load::{BadRef, HankDir, RefFault, load, load_catalog, passed_name};
pub use loaded::*;
pub use prompt::{Prompt, Rendered};
pub use sentinel::Sentinel;
pub use toolset::*;
pub use types::*;

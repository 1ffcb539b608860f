//! The built-in agent's tools. Whatever goes wrong in one is a result for the model, never a failure
//! of the run.

mod background;
mod bash;
mod call;
mod capture;
mod directory;
mod edit;
mod excerpt;
mod fetch;
mod files;
mod format;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod glob;
mod grep;
mod home;
mod index;
mod mcp;
mod nearest;
mod output;
mod pdf;
mod read;
mod rewrite;
mod scope;
mod search;
mod state;
mod subtask;
mod task_stop;
#[cfg(test)]
mod tests;
mod tool;
mod toolbox;
mod web_search;
mod write;

pub use self::call::arguments;
pub use self::files::open_regular;
pub use self::output::Output;
pub use self::pdf::parse_if_asked as pdf_parser;
pub use self::scope::Scope;
pub use self::search::MORE_MATCHES;
pub use self::state::{Change, Notice, State};
pub use self::subtask::Subtask;
pub use self::tool::Tool;
use self::tool::{Registered, register};
pub use self::toolbox::{Resolved, Toolbox};
pub use self::web_search::WebSearch;

/// In the order in which they are offered. Each also has a row in `policy::tools`.
static BUILT_IN: &[Registered] = &[
    register::<bash::Bash>(),
    register::<read::Read>(),
    register::<write::Write>(),
    register::<edit::Edit>(),
    register::<grep::Grep>(),
    register::<glob::Glob>(),
    register::<task_stop::TaskStop>(),
    register::<index::Index>(),
    register::<fetch::WebFetch>(),
    register::<subtask::Subtask>(),
    register::<web_search::WebSearch>(),
];

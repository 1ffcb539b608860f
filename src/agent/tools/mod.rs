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
mod glob;
mod grep;
mod home;
mod index;
mod mcp;
mod nearest;
mod pdf;
mod read;
mod rewrite;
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

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::call::arguments;
use self::capture::{Capture, Spills};
use self::excerpt::add_note;
pub use self::files::open_regular;
pub use self::pdf::parse_if_asked as pdf_parser;
pub use self::search::MORE_MATCHES;
pub use self::state::{Change, Notice, State};
pub use self::subtask::Subtask;
pub use self::tool::Tool;
use self::tool::{Registered, register};
pub use self::toolbox::{Resolved, Toolbox};
pub use self::web_search::WebSearch;
use crate::agent::economy::Index;
use crate::hank::config::Context;
use crate::hank::plan::Toolset;
use crate::model::llm::Document;
use crate::store::Layout;
use crate::support::process::{Environment, Supervisor};
use crate::support::secrets;
use crate::workspace::sandbox::Sandbox;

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

/// Where the tools work, and what the model can take in.
pub struct Scope {
    pub layout: Layout,
    pub env: Environment,
    pub supervisor: Supervisor,
    pub sandbox: Sandbox,
    /// The most text in one result.
    pub max_bytes: usize,
    pub sees_images: bool,
    /// The most pages of a PDF that go to the model as a document. More go as text.
    pub max_document_pages: u32,
    pub context: Option<Arc<Context>>,
    pub index: Arc<Mutex<Index>>,
    pub toolset: Arc<Toolset>,
}

impl Scope {
    /// Whether a permission rule keeps the file out of searches.
    fn hides(&self, path: &Path) -> bool {
        self.toolset.permissions.hides_file(path, &self.layout.workspace())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Output {
    pub text: String,
    pub image: Option<Image>,
    pub document: Option<Document>,
    pub is_error: bool,
    pub command: Option<CommandRun>,
    /// To be saved with the result.
    pub changes: Vec<Change>,
}

/// What the output governor needs to know of a shell command.
#[derive(Debug, Clone, PartialEq)]
pub struct CommandRun {
    /// How much of the text the command printed. Its status follows.
    pub printed_bytes: usize,
    /// The file that has all of it, if the text is an excerpt.
    pub saved: Option<PathBuf>,
    /// The end of stderr, where the two streams were kept apart.
    pub errors: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Image {
    pub media_type: &'static str,
    pub bytes: Vec<u8>,
}

impl Output {
    pub fn text(text: String) -> Self {
        Self {
            text,
            image: None,
            document: None,
            is_error: false,
            command: None,
            changes: Vec::new(),
        }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text.into()) }
    }

    fn note(&mut self, note: &str) {
        add_note(&mut self.text, note);
    }
}

/// Cuts a long text as a command's output is cut, and keeps the whole.
async fn capped(output: Output, scope: &Scope, spills: &mut Spills) -> Output {
    let mut capture = Capture::new(scope.max_bytes, spills);
    capture.push(secrets::mask(&output.text).as_bytes()).await;
    Output { text: capture.finish().await.0, ..output }
}

/// Converts a remote call's result into a tool result. `None` means that a stop cancelled the call.
fn remote_result(answer: Option<anyhow::Result<Output>>) -> io::Result<Output> {
    let answer =
        answer.ok_or_else(|| io::Error::other("the run was stopped while it was under way"))?;
    answer.map_err(|error| io::Error::other(format!("{error:#}")))
}

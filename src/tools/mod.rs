//! The built-in agent's tools. Whatever goes wrong in one is a result for the model, never a failure
//! of the run.

mod bash;
mod call;
mod capture;
mod excerpt;
mod files;
mod read;
mod search;
#[cfg(test)]
mod tests;
mod write;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use self::call::Call;
pub use self::call::{Definition, definitions};
use self::capture::Spills;
use self::excerpt::add_note;
pub use self::excerpt::start_of;
pub use self::files::open_regular;
use crate::config::Context;
use crate::economy::Index;
use crate::process::{Environment, Supervisor};
use crate::sandbox::Sandbox;
use crate::secrets;
use crate::store::Layout;

/// Where the tools work, and what the model can take in.
pub struct Scope {
    pub layout: Layout,
    pub env: Environment,
    pub supervisor: Supervisor,
    pub sandbox: Sandbox,
    /// The most text in one result.
    pub max_bytes: usize,
    pub sees_images: bool,
    pub context: Option<Arc<Context>>,
    pub index: Arc<Mutex<Index>>,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Output {
    pub text: String,
    pub image: Option<Image>,
    pub is_error: bool,
    pub command: Option<Ran>,
}

/// What the output governor needs to know of a shell command.
#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Ran {
    /// How much of the text the command printed. Its status follows.
    pub printed_bytes: usize,
    /// The file that has all of it, if the text is an excerpt.
    pub saved: Option<PathBuf>,
    /// The end of stderr, where the two streams were kept apart.
    pub errors: String,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Image {
    pub media_type: &'static str,
    pub bytes: Vec<u8>,
}

impl Output {
    fn text(text: String) -> Self {
        Self { text, image: None, is_error: false, command: None }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text.into()) }
    }
}

pub struct Toolbox {
    scope: Arc<Scope>,
    spills: Spills,
    offered: Vec<Definition>,
}

impl Toolbox {
    /// Command output that is too long to show is kept in `spill_folder`, which is made on demand.
    pub fn new(scope: Scope, spill_folder: PathBuf) -> Self {
        let has_index = scope.context.as_ref().is_some_and(|context| context.index.is_some());
        let tools = definitions().into_iter().chain(has_index.then(call::index));
        let offered = tools.map(|tool| tool.under(&scope.sandbox)).collect();
        Self { offered, scope: Arc::new(scope), spills: Spills::new(spill_folder) }
    }

    pub fn definitions(&self) -> &[Definition] {
        &self.offered
    }

    /// The one way in for every call. It returns soon after `stop` is cancelled.
    pub async fn run(&mut self, name: &str, input: &Value, stop: &CancellationToken) -> Output {
        let (call, ignored) = match Call::parse(name, input, &self.offered) {
            Ok(parsed) => parsed,
            Err(why) => return Output::error(why),
        };
        let mut output = self.dispatch(call, stop).await;
        if !ignored.is_empty() {
            let note = format!("{name} has no such argument, and ignored: {}", ignored.join(", "));
            add_note(&mut output.text, &note);
        }
        // A command's output was masked as it came.
        if output.command.is_none() {
            output.text = secrets::mask(&output.text).into();
        }
        output
    }

    async fn dispatch(&mut self, call: Call, stop: &CancellationToken) -> Output {
        let (scope, stopped) = (self.scope.clone(), stop.clone());
        let (action, result) = match call {
            Call::Bash(call) => {
                ("run the command".into(), bash::run(&scope, &call, &mut self.spills, stop).await)
            }
            Call::Read(call) => (
                format!("read {}", call.file_path),
                looking(stop, move || read::read(&scope, &call)).await,
            ),
            Call::Write(call) => (
                format!("write {}", call.file_path),
                blocking(move || write::write(&scope, &call)).await,
            ),
            Call::Edit(call) => (
                format!("edit {}", call.file_path),
                blocking(move || write::edit(&scope, &call)).await,
            ),
            Call::Grep(call) => (
                "search".into(),
                looking(stop, move || search::grep(&scope, &call, &stopped)).await,
            ),
            Call::Glob(call) => (
                "search".into(),
                looking(stop, move || search::glob(&scope, &call, &stopped)).await,
            ),
            Call::Index(call) => {
                ("index".into(), looking(stop, move || search::index(&scope, &call)).await)
            }
        };
        result.unwrap_or_else(|error| {
            let (action, cause) = (start_of(&action, 500), start_of(&error.to_string(), 1000));
            Output::error(format!("Cannot {action}: {cause}"))
        })
    }
}

async fn blocking(job: impl FnOnce() -> io::Result<Output> + Send + 'static) -> io::Result<Output> {
    tokio::task::spawn_blocking(job).await?
}

/// A job that changes nothing need not be waited for after a stop.
async fn looking(
    stop: &CancellationToken,
    job: impl FnOnce() -> io::Result<Output> + Send + 'static,
) -> io::Result<Output> {
    tokio::select! {
        biased;
        () = stop.cancelled() => Err(io::Error::other("the run was stopped")),
        output = blocking(job) => output,
    }
}

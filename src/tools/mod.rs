//! The built-in agent's tools. Whatever goes wrong in one is a result for the model, never a failure
//! of the run.

mod bash;
mod call;
mod capture;
mod excerpt;
mod fetch;
mod files;
mod mcp;
mod read;
mod search;
#[cfg(test)]
mod tests;
mod write;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use self::call::Call;
pub use self::call::{Definition, definitions};
use self::capture::{Capture, Spills};
use self::excerpt::add_note;
pub use self::files::open_regular;
pub use self::search::MORE_MATCHES;
use crate::config::Context;
use crate::economy::Index;
use crate::plan::Toolset;
use crate::process::{Environment, Supervisor};
use crate::sandbox::Sandbox;
use crate::secrets;
use crate::store::Layout;
use crate::text::start_of;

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
    pub is_error: bool,
    pub command: Option<Ran>,
}

/// What the output governor needs to know of a shell command.
#[derive(Debug, Clone, PartialEq)]
pub struct Ran {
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
        Self { text, image: None, is_error: false, command: None }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text.into()) }
    }
}

pub struct Toolbox {
    scope: Arc<Scope>,
    spills: Spills,
    /// Those that the gate would refuse are here too, so that it gets to say why.
    own: Vec<Definition>,
    servers: mcp::Servers,
}

pub enum Resolved {
    /// The tool's proper name and its arguments, for the gate.
    Call(String, Value),
    /// Nothing is to be run.
    Answered(Output),
}

impl Toolbox {
    /// Command output that is too long to show is kept in `spill_folder`, which is made on demand.
    pub fn new(scope: Scope, spill_folder: PathBuf) -> Self {
        let is_asked_for = |tool: &Definition| match &*tool.name {
            "Index" => scope.context.as_ref().is_some_and(|context| context.index.is_some()),
            name => scope.toolset.picks(name),
        };
        let tools =
            definitions().into_iter().chain(call::optional().into_iter().filter(is_asked_for));
        let own = tools.map(|tool| tool.under(&scope.sandbox)).collect();
        Self {
            own,
            scope: Arc::new(scope),
            spills: Spills::new(spill_folder),
            servers: Default::default(),
        }
    }

    /// Starts the MCP servers, which live as long as this does.
    pub async fn connect(&mut self) -> anyhow::Result<()> {
        let toolset = &self.scope.toolset;
        self.servers =
            mcp::Servers::connect(&toolset.servers, &self.scope, |it| toolset.offers(it)).await?;
        Ok(())
    }

    /// What the model is offered.
    pub fn definitions(&self) -> Vec<Definition> {
        let own = self.own.iter().filter(|tool| self.scope.toolset.offers(&tool.name));
        own.cloned().chain(self.servers.definitions()).collect()
    }

    /// What permission rules call the tool.
    pub fn full_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.servers.full_name(name)
    }

    pub fn resolve(&self, name: &str, mut input: Value) -> Resolved {
        let is_indirect = |tool| name == tool && self.servers.are_on_demand();
        if is_indirect(mcp::SEARCH) {
            return Resolved::Answered(
                self.servers.search(input["query"].as_str().unwrap_or_default()),
            );
        }
        let mut name = name.to_owned();
        if is_indirect(mcp::CALL) {
            name = input["name"].as_str().unwrap_or_default().into();
            input = match input["arguments"].take() {
                Value::String(text) => serde_json::from_str(&text).unwrap_or_default(),
                Value::Null => Value::Object(Default::default()),
                object => object,
            };
        }
        let own = self.own.iter().find(|tool| tool.name.eq_ignore_ascii_case(&name));
        let refusal = match own
            .map(|tool| tool.name.to_string())
            .or(self.servers.has(&name).then(|| name.clone()))
        {
            Some(name) if input.is_object() => return Resolved::Call(name, input),
            Some(name) => format!("The arguments of {name} must be a JSON object."),
            None => call::unknown_tool(&name, &self.definitions()),
        };
        Resolved::Answered(Output::error(refusal))
    }

    /// Whether the call is a command that will run in the sandbox.
    pub fn confines(&self, name: &str, input: &Value) -> bool {
        let sandbox = &self.scope.sandbox;
        sandbox.policy().is_some()
            && matches!(Call::parse(name, input, &self.own), Ok((Call::Bash(call), _))
                if sandbox.for_script(&call.command, call.asks_to_leave_sandbox).policy().is_some())
    }

    /// The one way in for every call but `Agent`. It returns soon after `stop` is cancelled.
    pub async fn run(&mut self, name: &str, input: &Value, stop: &CancellationToken) -> Output {
        if self.servers.has(name) {
            let answer =
                stop.run_until_cancelled(self.servers.call(name, input, &self.scope)).await;
            return self
                .outside(answer)
                .await
                .unwrap_or_else(|error| failure(&format!("call {name}"), &error));
        }
        let (call, ignored) = match Call::parse(name, input, &self.own) {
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

    /// Cuts a long text as a command's output is cut, and keeps the whole.
    pub async fn capped(&mut self, output: Output) -> Output {
        let mut capture = Capture::new(self.scope.max_bytes, &mut self.spills);
        capture.push(secrets::mask(&output.text).as_bytes()).await;
        Output { text: capture.finish().await.0, ..output }
    }

    async fn outside(&mut self, answer: Option<anyhow::Result<Output>>) -> io::Result<Output> {
        let answer =
            answer.ok_or_else(|| io::Error::other("the run was stopped while it was under way"))?;
        Ok(self.capped(answer.map_err(|error| io::Error::other(format!("{error:#}")))?).await)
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
            Call::WebFetch(call) => {
                let page = stop.run_until_cancelled(fetch::fetch(&scope, &call.url)).await;
                (format!("fetch {}", call.url), self.outside(page).await)
            }
        };
        result.unwrap_or_else(|error| failure(&action, &error))
    }
}

fn failure(action: &str, error: &io::Error) -> Output {
    let cause = start_of(&secrets::mask(&error.to_string()), 3000);
    Output::error(format!("Cannot {}: {cause}", start_of(action, 500)))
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

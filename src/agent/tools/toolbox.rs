//! The tools of one prompt: which of them the codon has, and the one way to call them.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::background::Tasks;
use super::bash::Bash;
use super::call::{BadCall, arguments};
use super::capture::Spills;
use super::capture::capped;
use super::output::{Output, remote_result};
use super::scope::Scope;
use super::tool::{Context, Definition, Registered, Tool, failure};
use super::{BUILT_IN, Notice, State, home, mcp};
use crate::hank::policy::Availability;
use crate::support::secrets;

pub struct Toolbox {
    scope: Arc<Scope>,
    spills: Spills,
    tasks: Tasks,
    /// The built-in tools, including those that the gate would refuse, so that the model is told
    /// the gate's reason.
    own: Vec<&'static Registered>,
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
        let is_present = |tool: &&Registered| match Availability::of(tool.name) {
            Some(Availability::Basic) => true,
            Some(Availability::OptIn) => scope.toolset.picks(tool.name),
            _ => (tool.is_implied)(&scope),
        };
        let own = BUILT_IN.iter().filter(is_present).collect();
        Self {
            own,
            scope: Arc::new(scope),
            spills: Spills::new(spill_folder),
            tasks: Tasks::default(),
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
        let own = self.own.iter().filter(|tool| self.scope.toolset.offers(tool.name));
        own.map(|tool| (tool.definition)(&self.scope)).chain(self.servers.definitions()).collect()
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
            Some(name) if input.is_object() => {
                if own.is_some() {
                    home::expand_paths(&name, &mut input, &self.scope.env);
                }
                return Resolved::Call(name, input);
            }
            Some(name) => BadCall::NoObject(name),
            None => BadCall::unknown_tool(&name, &self.definitions()),
        };
        Resolved::Answered(refusal.into())
    }

    /// Whether the call is a command that will run in the sandbox.
    pub fn confines(&self, name: &str, input: &Value) -> bool {
        name == Bash::NAME && arguments::<Bash>(input).is_ok_and(|it| it.is_confined(&self.scope))
    }

    /// Runs a call that needs no model. It returns soon after `stop` is cancelled.
    pub async fn run(
        &mut self,
        name: &str,
        input: &Value,
        state: &State,
        stop: &CancellationToken,
    ) -> Output {
        let Some(tool) = self.own.iter().copied().find(|tool| tool.name == name) else {
            let answer =
                stop.run_until_cancelled(self.servers.call(name, input, &self.scope)).await;
            return match remote_result(answer) {
                Ok(output) => self.capped(output).await,
                Err(error) => failure(&format!("call {name}"), &error),
            };
        };
        let Self { scope, spills, tasks, .. } = self;
        let mut output = (tool.run)(input, Context { scope, state, spills, tasks, stop }).await;
        // A command's output was masked as it came.
        if output.command.is_none() {
            output.text = secrets::mask(&output.text).into();
        }
        output
    }

    /// A notice of the background tasks that have ended since the model was last told.
    pub async fn ended_tasks_notice(&mut self, state: &State) -> Notice {
        self.tasks.ended_tasks_notice(state, &mut self.spills).await
    }

    /// Ends the background tasks, and whatever they have left running.
    pub async fn close(&mut self) {
        self.tasks.end_all().await;
    }

    pub async fn capped(&mut self, output: Output) -> Output {
        capped(output, &self.scope, &mut self.spills).await
    }
}

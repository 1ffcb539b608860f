//! What a tool is: its arguments as a type, what the model is told of it, and how it runs.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::State;
use super::background::Tasks;
use super::call::arguments;
use super::capture::Spills;
use super::output::Output;
use super::scope::Scope;
use crate::agent::contained::contained;
use crate::support::secrets::masked_start;

/// Implemented by the type of a tool's arguments. Use Claude Code's argument names, and deny
/// unknown fields, since ignoring one could give a wrong result.
pub trait Tool: DeserializeOwned + Send + 'static {
    /// As in its row of the table in `policy::tools`.
    const NAME: &'static str;

    fn definition(scope: &Scope) -> Definition;

    /// For a tool that `policy::tools` marks as implied: whether this codon has it.
    fn is_implied(_: &Scope) -> bool {
        false
    }

    /// What a failure says after "Cannot".
    fn action(&self) -> String;

    /// The gate has admitted the call. This must return soon after `context.stop` is cancelled.
    fn run(self, context: Context<'_>) -> impl Future<Output = io::Result<Output>> + Send;
}

/// What a call may use.
pub struct Context<'a> {
    pub scope: &'a Arc<Scope>,
    pub state: &'a State,
    pub spills: &'a mut Spills,
    pub tasks: &'a mut Tasks,
    pub stop: &'a CancellationToken,
}

impl Context<'_> {
    /// Runs file work on a blocking thread. A stop does not cancel it.
    pub async fn blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Scope) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let scope = self.scope.clone();
        contained(move || job(&scope)).await?
    }

    /// Abandons `job` on a stop. Use it only for work that changes nothing.
    pub async fn until_stopped<T>(
        &self,
        job: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(io::Error::other("the run was stopped")),
            output = job => output,
        }
    }
}

/// A tool as it is offered to a model. Every request repeats it, so keep descriptions short.
#[derive(Clone)]
pub struct Definition {
    pub name: Cow<'static, str>,
    pub description: Cow<'static, str>,
    /// JSON Schema of the arguments.
    pub parameters: Value,
}

impl Definition {
    /// A property is its schema, or the bare name of its type.
    pub fn new(
        name: &'static str,
        description: impl Into<Cow<'static, str>>,
        required: &[&str],
        mut properties: Value,
    ) -> Self {
        let schemas = properties.as_object_mut().into_iter().flat_map(|all| all.values_mut());
        schemas.filter(|it| it.is_string()).for_each(|it| *it = json!({"type": it.take()}));
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        Self { name: name.into(), description: description.into(), parameters }
    }
}

/// A [`Tool`] without its type, so that a list can hold them all.
pub struct Registered {
    pub name: &'static str,
    pub definition: fn(&Scope) -> Definition,
    pub is_implied: fn(&Scope) -> bool,
    pub run: for<'a> fn(&'a Value, Context<'a>) -> BoxFuture<'a, Output>,
}

pub const fn register<T: Tool>() -> Registered {
    Registered {
        name: T::NAME,
        definition: T::definition,
        is_implied: T::is_implied,
        run: run::<T>,
    }
}

fn run<'a, T: Tool>(input: &'a Value, context: Context<'a>) -> BoxFuture<'a, Output> {
    Box::pin(async move {
        match arguments::<T>(input) {
            Ok(call) => {
                let action = call.action();
                call.run(context).await.unwrap_or_else(|error| failure(&action, &error))
            }
            Err(why) => why.into(),
        }
    })
}

pub fn failure(action: &str, error: &io::Error) -> Output {
    let cause = masked_start(&error.to_string(), 3000);
    Output::error(format!("Cannot {}: {cause}", masked_start(action, 500)))
}

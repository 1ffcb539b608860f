//! One QuickJS, for one evaluation.

use std::time::Duration;

use rquickjs::context::EvalOptions;
use rquickjs::{CaughtError, Coerced, Context, Ctx, FromJs, Runtime};

use crate::support::clock::Instant;

const TIME_LIMIT: Duration = Duration::from_secs(5);
const MEMORY_LIMIT_MIB: usize = 256;
/// Well inside the 2 MiB that a thread has.
const STACK_BYTES: usize = 1 << 20;
/// How users' code is named in a stack trace, which tells its frames from ours.
const USER_FILE: &str = "<sentinel>";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ScriptError {
    #[error("{message}{}", line.map(|line| format!(" (line {line})")).unwrap_or_default())]
    Thrown { message: String, line: Option<usize> },
    #[error("the script ran for more than {} s", TIME_LIMIT.as_secs())]
    TooSlow,
    #[error("the script needed more than {MEMORY_LIMIT_MIB} MiB of memory")]
    TooLarge,
}

impl ScriptError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self::Thrown { message: message.into(), line: None }
    }

    pub fn is_limit(&self) -> bool {
        matches!(self, Self::TooSlow | Self::TooLarge)
    }
}

pub fn run<T>(script: impl FnOnce(&Ctx<'_>) -> rquickjs::Result<T>) -> Result<T, ScriptError> {
    run_within(TIME_LIMIT, script)
}

pub fn run_within<T>(
    limit: Duration,
    script: impl FnOnce(&Ctx<'_>) -> rquickjs::Result<T>,
) -> Result<T, ScriptError> {
    let runtime = Runtime::new().map_err(|_| ScriptError::TooLarge)?;
    let context = Context::full(&runtime).map_err(|_| ScriptError::TooLarge)?;
    let deadline = Instant::now() + limit;
    runtime.set_memory_limit(MEMORY_LIMIT_MIB << 20);
    runtime.set_max_stack_size(STACK_BYTES);
    runtime.set_interrupt_handler(Some(Box::new(move || Instant::now() >= deadline)));
    context.with(|ctx| {
        script(&ctx).map_err(|error| match CaughtError::from_error(&ctx, error) {
            _ if Instant::now() >= deadline => ScriptError::TooSlow,
            caught => describe(&ctx, caught),
        })
    })
}

/// Evaluates what a user wrote, in sloppy mode, where assigning to an undeclared name is allowed.
pub fn eval_users<'js, T: FromJs<'js>>(ctx: &Ctx<'js>, source: &str) -> rquickjs::Result<T> {
    let mut options = EvalOptions::default();
    options.strict = false;
    options.filename = Some(USER_FILE.into());
    ctx.eval_with_options(source, options)
}

fn describe<'js>(ctx: &Ctx<'js>, caught: CaughtError<'js>) -> ScriptError {
    let (thrown, stack) = match caught {
        CaughtError::Error(error) => return ScriptError::new(error.to_string()),
        // QuickJS throws null when it has no memory left for an error object.
        CaughtError::Value(value) if value.is_null() => return ScriptError::TooLarge,
        CaughtError::Value(value) => (value, None),
        CaughtError::Exception(exception) => (exception.clone().into_value(), exception.stack()),
    };
    match Coerced::<String>::from_js(ctx, thrown) {
        Ok(Coerced(text)) if text.starts_with("InternalError: out of memory") => {
            ScriptError::TooLarge
        }
        Ok(Coerced(text)) => ScriptError::Thrown {
            message: text.strip_prefix("Error: ").unwrap_or(&text).to_owned(),
            line: stack.as_deref().and_then(users_line),
        },
        Err(_) => ScriptError::new("the script threw a value that has no text"),
    }
}

fn users_line(stack: &str) -> Option<usize> {
    let (_, position) = stack.split_once(USER_FILE)?;
    position.split(|c: char| !c.is_ascii_digit()).nth(1)?.parse().ok()
}

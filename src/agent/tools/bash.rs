//! `Bash`: one command in a new shell, which starts where the last one ended.

use std::io;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::call::{count, flag};
use super::capture::Capture;
use super::directory::{Report, can_enter};
use super::excerpt::add_note;
use super::output::{CommandRun, Output};
use super::scope::Scope;
use super::state::Change;
use super::tool::{Context, Definition, Tool};
use crate::agent::economy::OutputGovernor;
use crate::support::clock;
use crate::support::process::{self, Child, Command, Exit};

const USUAL_TIME: Duration = Duration::from_secs(600);
const USUAL_TIME_IN_BACKGROUND: Duration = Duration::from_secs(30 * 60);
const MAX_TIME: Duration = Duration::from_secs(24 * 60 * 60);
pub const GRACE: Duration = Duration::from_secs(1);
const KEPT_ERROR_BYTES: usize = 64 << 10;

/// Reads the command from stdin, because an argument has a size limit and would make a command like
/// `pgrep -f` match itself. A NUL must end the command, so that a partly sent one is not run.
const RECEIVE: &str = "IFS= read -r -d '' HW_COMMAND || exit; exec </dev/null; ";
/// `/bin/sh` cannot read up to a NUL.
const RECEIVE_ARGUMENT: &str = "HW_COMMAND=$1; shift; ";
const EVALUATE: &str = r#"eval "$HW_COMMAND""#;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bash {
    command: String,
    #[serde(default, deserialize_with = "count", rename = "timeout")]
    timeout_milliseconds: Option<u64>,
    #[serde(default, deserialize_with = "count")]
    timeout_seconds: Option<u64>,
    #[serde(default, deserialize_with = "flag")]
    run_in_background: bool,
    #[serde(default, deserialize_with = "flag", rename = "dangerouslyDisableSandbox")]
    asks_to_leave_sandbox: bool,
}

impl Tool for Bash {
    const NAME: &'static str = "Bash";

    fn definition(scope: &Scope) -> Definition {
        let mut properties =
            json!({"command": "string", "timeout": "integer", "run_in_background": "boolean"});
        if scope.sandbox.policy().is_some_and(|it| it.allows_unconfined_calls) {
            properties["dangerouslyDisableSandbox"] = json!({
                "type": "boolean",
                "description": "Run outside the sandbox. Only after the sandbox has refused it.",
            });
        }
        let description = "Run a shell command, with no stdin. Only the working directory carries \
            over. timeout is in ms (default 600000). run_in_background returns at once, with an \
            output file.";
        Definition::new(Self::NAME, description, &["command"], properties)
    }

    fn action(&self) -> String {
        "run the command".into()
    }

    async fn run(self, context: Context<'_>) -> io::Result<Output> {
        let Context { scope, state, spills, tasks, stop } = context;
        let workspace = scope.layout.workspace();
        let directory = state.directory(&workspace);
        // The permission rules checked the command for this directory, so it must not run in
        // another.
        if directory != workspace && !can_enter(scope, &directory).await {
            let text = format!(
                "Not run: the working directory {} is gone. Commands now start in the workspace.",
                directory.display()
            );
            return Ok(Output {
                changes: vec![Change::Directory(String::new())],
                ..Output::error(text)
            });
        }
        if self.run_in_background {
            let spawn = || start(scope, &self, &directory, EVALUATE);
            return tasks.start(spawn, time_limit(&self, USUAL_TIME_IN_BACKGROUND)?, spills).await;
        }
        let (limit, mut report) = (time_limit(&self, USUAL_TIME)?, Report::new());
        let child = start(scope, &self, &directory, &report.after(EVALUATE))?;
        let capture = Capture::new(scope.max_bytes / 2, spills);
        let mut output = wait(child, capture, &mut report, limit, stop).await;
        report.carry_over(scope, state, &mut output).await;
        Ok(output)
    }
}

impl Bash {
    pub fn is_confined(&self, scope: &Scope) -> bool {
        scope.sandbox.for_script(&self.command, self.asks_to_leave_sandbox).policy().is_some()
    }
}

fn time_limit(call: &Bash, usual: Duration) -> io::Result<Duration> {
    let milliseconds = call.timeout_milliseconds.map(Duration::from_millis);
    let limits = [milliseconds, call.timeout_seconds.map(Duration::from_secs)];
    match limits.map(|limit| limit.filter(|limit| !limit.is_zero())) {
        [Some(one), Some(other)] if one != other => {
            Err(io::Error::other("timeout (in ms) and timeout_seconds disagree; give only one"))
        }
        [one, other] => Ok(one.or(other).unwrap_or(usual).min(MAX_TIME)),
    }
}

async fn wait(
    mut child: Child,
    mut capture: Capture<'_>,
    report: &mut Report,
    limit: Duration,
    stop: &CancellationToken,
) -> Output {
    let ending = async {
        tokio::select! {
            () = stop.cancelled() => "Interrupted by a stop. Background processes may have ended too.".to_owned(),
            () = clock::sleep(limit) => format!(
                "Timed out after {} s. Raise timeout (in ms), or set run_in_background.",
                limit.as_secs_f64()
            ),
        }
    };
    tokio::pin!(ending);
    let (mut cut_short, mut errors) = (None, Vec::new());
    let exit = loop {
        // Only `next` may be cancelled, so the capture is never left halfway through a write.
        tokio::select! {
            biased;
            why = &mut ending, if cut_short.is_none() => {
                child.end(GRACE).await;
                cut_short = Some(why);
            }
            output = child.next() => match output {
                process::Output::Stdout(bytes) => capture.push(&report.filter(&bytes)).await,
                process::Output::Stderr(bytes) => {
                    errors.extend(&bytes);
                    errors.drain(..errors.len().saturating_sub(KEPT_ERROR_BYTES));
                    capture.push(&bytes).await;
                }
                process::Output::Exited(exit) => break exit,
            },
        }
    };

    capture.push(&report.rest()).await;
    let (mut text, saved) = capture.finish().await;
    let errors = String::from_utf8_lossy(&errors).into_owned();
    let command = Some(CommandRun { printed_bytes: text.len(), saved, errors });
    let failure = cut_short.or((exit != Exit::Code(0)).then(|| format!("The command {exit}.")));
    match &failure {
        Some(failure) => add_note(&mut text, failure),
        None if text.trim().is_empty() => add_note(&mut text, "No output."),
        None => {}
    }
    Output { is_error: failure.is_some(), command, ..Output::text(text) }
}

/// `launcher` is the script that evaluates the command.
fn start(scope: &Scope, call: &Bash, directory: &Path, launcher: &str) -> io::Result<Child> {
    let script = call.command.as_str();
    if script.contains('\0') {
        return Err(io::Error::other("it holds a NUL character"));
    }
    let policy = scope.sandbox.policy();
    if call.asks_to_leave_sandbox && policy.is_some_and(|it| !it.allows_unconfined_calls) {
        return Err(io::Error::other("dangerouslyDisableSandbox is not allowed here"));
    }
    // One pipe keeps stdout and stderr in order. Two are used when the governor may shorten the
    // output, so that it can keep every error.
    let governor = scope.context.as_ref().map(|context| &context.governor);
    let keeps_apart = !call.run_in_background
        && governor.is_some_and(|it| OutputGovernor::may_replace(it, script));
    let redirect = if keeps_apart { "" } else { "exec 2>&1; " };
    let mut env = scope.env.clone();
    // With this, `cd ..` leads back out of a linked folder such as the data source.
    env.set("PWD", directory);
    let bash = Command::new("bash", directory, &env)
        .args(["-c", &format!("{redirect}{RECEIVE}{launcher}")])
        .stdin(format!("{script}\0"));
    let sandbox = scope.sandbox.for_script(script, call.asks_to_leave_sandbox);
    let spawn = |command| scope.supervisor.spawn(sandbox.confine(command)?).map(Child::masked);
    match spawn(bash) {
        // Small container images have no bash.
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let launcher = format!("{redirect}{RECEIVE_ARGUMENT}{launcher}");
            spawn(Command::shell(&launcher, directory, &env).args(["sh", script]))
        }
        started => started,
    }
}

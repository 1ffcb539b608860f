//! `Bash`: one command in a new shell.

use std::io;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::call::Bash;
use super::capture::{Capture, Spills};
use super::excerpt::add_note;
use super::{Output, Ran, Scope};
use crate::clock;
use crate::economy::OutputGovernor;
use crate::process::{self, Child, Command, Exit};

const DEFAULT_SECONDS: u64 = 600;
const MAX_SECONDS: u64 = 24 * 60 * 60;
const GRACE: Duration = Duration::from_secs(1);
const KEPT_ERROR_BYTES: usize = 64 << 10;

/// The command comes on stdin: an argument has a size limit, and a command that looks for a process
/// by its arguments would find itself. A NUL ends the command, so that the half which a killed
/// runtime had sent is not run.
const LAUNCHER: &str =
    r#"IFS= read -r -d '' HW_COMMAND || exit; exec </dev/null; eval "$HW_COMMAND""#;

pub async fn run(
    scope: &Scope,
    call: &Bash,
    spills: &mut Spills,
    stop: &CancellationToken,
) -> io::Result<Output> {
    let seconds = call.timeout_seconds.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_SECONDS);
    let seconds = seconds.min(MAX_SECONDS);
    let mut child = start(scope, call)?.masked();
    let mut capture = Capture::new(scope.max_bytes / 2, spills);

    let ending = async {
        tokio::select! {
            () = stop.cancelled() => "Interrupted by a stop. Background processes may have ended too.".to_owned(),
            () = clock::sleep(Duration::from_secs(seconds)) => format!(
                "Timed out after {seconds} s. Raise timeout_seconds or run it in the background."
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
                process::Output::Stdout(bytes) => capture.push(&bytes).await,
                process::Output::Stderr(bytes) => {
                    errors.extend(&bytes);
                    errors.drain(..errors.len().saturating_sub(KEPT_ERROR_BYTES));
                    capture.push(&bytes).await;
                }
                process::Output::Exited(exit) => break exit,
            },
        }
    };

    let (mut text, saved) = capture.finish().await;
    let errors = String::from_utf8_lossy(&errors).into_owned();
    let command = Some(Ran { printed_bytes: text.len(), saved, errors });
    let trouble = cut_short.or((exit != Exit::Code(0)).then(|| format!("The command {exit}.")));
    match &trouble {
        Some(trouble) => add_note(&mut text, trouble),
        None if text.trim().is_empty() => add_note(&mut text, "No output."),
        None => {}
    }
    Ok(Output { is_error: trouble.is_some(), command, ..Output::text(text) })
}

fn start(scope: &Scope, call: &Bash) -> io::Result<Child> {
    let script = call.command.as_str();
    if script.contains('\0') {
        return Err(io::Error::other("it holds a NUL character"));
    }
    // One pipe keeps the two outputs in order. Two let the governor keep every error.
    let governor = scope.context.as_ref().map(|context| &context.governor);
    let keeps_apart = governor.is_some_and(|it| OutputGovernor::may_replace(it, script));
    let redirect = if keeps_apart { "" } else { "exec 2>&1; " };
    let workspace = scope.layout.workspace();
    let bash = Command::new("bash", &workspace, &scope.env)
        .args(["-c", &format!("{redirect}{LAUNCHER}")])
        .stdin(format!("{script}\0"));
    let sandbox = scope.sandbox.for_script(script, call.asks_to_leave_sandbox);
    let spawn = |command| scope.supervisor.spawn(sandbox.confine(command)?);
    match spawn(bash) {
        // Small container images have no bash.
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let script = format!("{redirect}{script}");
            spawn(Command::shell(&script, &workspace, &scope.env))
        }
        started => started,
    }
}

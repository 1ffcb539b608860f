//! A step's `verify`, `when` and `unless`, and the command of a `commandSucceeds` loop.

use std::io::{self, Read};
use std::path::Path;

use super::shell::{CommandContext, StepError};
use super::{Root, Scope, Selection};
use crate::hank::plan::{Check, Globs, ShellCommand};
use crate::hank::schema::{Document, Mismatch, Mismatches, Validator};
use crate::protocol::RigFailureType;
use crate::store::Layout;

const MAX_JSON_BYTES: u64 = 64 << 20;
const MAX_SCHEMA_ERRORS: usize = 10;
/// How a shell says that a command cannot be executed, or does not exist.
const CANNOT_RUN: [i32; 2] = [126, 127];

#[derive(Debug, PartialEq)]
pub enum Checked {
    /// What each failed check found, in words that the agent can act on.
    Ran(Vec<String>),
    /// A check could not be run at all.
    Broken(String),
    Cancelled,
}

/// What a failure leads to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AfterFailure {
    Repair,
    /// Another iteration. The agent is not told the cause, so a missing program would use up all of
    /// them.
    Iteration,
    /// A step runs or is passed over, so only a command that ended by itself has answered.
    Decision,
}

/// Every check runs, so that one repair can deal with all that is wrong.
pub async fn run_checks(
    checks: &[Check],
    after_failure: AfterFailure,
    context: &CommandContext,
) -> Checked {
    let mut failures = Vec::new();
    for (index, check) in checks.iter().enumerate() {
        let found = match check.clone() {
            Check::Run(command) => run(&command, index, after_failure, context).await,
            Check::Files(patterns) => {
                context.blocking(move |context| Ok(missing_files(&patterns, context)?)).await
            }
            Check::Json { path, schema } => {
                context.blocking(move |context| Ok(json_faults(&path, &schema, context))).await
            }
        };
        match found {
            Ok(failure) => failures.extend(failure),
            Err(StepError::Cancelled) => return Checked::Cancelled,
            Err(StepError::Failed { message, .. }) => return Checked::Broken(message),
        }
    }
    Checked::Ran(failures)
}

async fn run(
    command: &ShellCommand,
    index: usize,
    after_failure: AfterFailure,
    context: &CommandContext,
) -> Result<Option<String>, StepError> {
    let mut output = Vec::new();
    let Err(error) = context.run_keeping_tail(command, index, &mut output).await else {
        return Ok(None);
    };
    let StepError::Failed { message, kind, exit_code } = error else { return Err(error) };
    let decides = after_failure == AfterFailure::Decision;
    let timed_out = exit_code.is_none() && kind == RigFailureType::Timeout && !decides;
    let agent_can_fix =
        after_failure == AfterFailure::Repair && comes_from_the_workspace(&message, context);
    if !timed_out
        && exit_code.is_none_or(|code| {
            (CANNOT_RUN.contains(&code) && !agent_can_fix) || (decides && code < 0)
        })
    {
        let message = format!("The check `{}` could not be run. {message}", command.run);
        return Err(StepError::Failed { message, kind, exit_code });
    }
    Ok(Some(describe_failure(command, message, exit_code, &output)))
}

/// The `command` step. The error is `None` if it was cancelled, and otherwise says how it failed.
pub async fn run_command(
    command: &ShellCommand,
    context: &CommandContext,
) -> Result<String, Option<String>> {
    let mut output = Vec::new();
    context.run_keeping_tail(command, 0, &mut output).await.map_err(|error| match error {
        StepError::Cancelled => None,
        StepError::Failed { message, exit_code, .. } => {
            Some(describe_failure(command, message, exit_code, &output))
        }
    })
}

fn describe_failure(
    command: &ShellCommand,
    message: String,
    exit_code: Option<i32>,
    output: &[u8],
) -> String {
    let how = match exit_code {
        None => message,
        Some(..0) => "A signal killed it".to_owned(),
        Some(code) => format!("It exited with code {code}"),
    };
    let output = String::from_utf8_lossy(output);
    let printed = match output.trim() {
        "" => String::new(),
        text => format!(" Its output ended:\n{text}"),
    };
    format!("`{}` failed. {how}.{printed}", command.run)
}

/// Whether the error comes from a script in the workspace. A shell's message starts with the
/// script's name.
fn comes_from_the_workspace(message: &str, context: &CommandContext) -> bool {
    let workspace = context.layout.workspace();
    let script = message.split(": ").nth(1).map(|name| workspace.join(name));
    script.is_some_and(|script| script.starts_with(&workspace) && script.is_file())
}

fn missing_files(patterns: &[Globs], context: &CommandContext) -> io::Result<Option<String>> {
    let workspace = Root::new(context.layout.workspace());
    let mut missing = Vec::new();
    for globs in patterns {
        let is_work = |path: &Path| path != Layout::DATA_LINK;
        let found =
            Selection::unfiltered(&workspace, Scope::Matching(globs)).only(&is_work).files()?;
        // A link to nothing is no result.
        if !found.iter().any(|file| workspace.join(&file.path).exists()) {
            missing.push(format!("`{}`", globs.patterns().join("` or `")));
        }
    }
    Ok((!missing.is_empty()).then(|| format!("No file matches {}.", missing.join(", "))))
}

fn json_faults(path: &Path, schema: &Validator, context: &CommandContext) -> Option<String> {
    let shown = path.display();
    let document = match read_json(&context.layout.workspace().join(path), context) {
        Ok(document) => document,
        Err(error) => return Some(format!("`{shown}` cannot be read as JSON: {error}")),
    };
    let Mismatches { first, has_more } = schema.mismatches(&document, MAX_SCHEMA_ERRORS);
    let more = has_more.then(|| "- and more".to_owned());
    let lines: Vec<_> = first.iter().map(describe).chain(more).collect();
    (!lines.is_empty()).then(|| format!("`{shown}` does not fit its schema:\n{}", lines.join("\n")))
}

fn describe(Mismatch { place, words }: &Mismatch) -> String {
    match place.as_str() {
        "" => format!("- at the top level: {words}"),
        pointer => format!("- at `{pointer}`: {words}"),
    }
}

fn read_json(path: &Path, context: &CommandContext) -> anyhow::Result<Document> {
    let file = context.sandbox.files().open(path)?;
    let metadata = file.metadata()?;
    anyhow::ensure!(metadata.is_file(), "it is not a regular file");
    anyhow::ensure!(
        metadata.len() <= MAX_JSON_BYTES,
        "it is larger than {} MiB",
        MAX_JSON_BYTES >> 20
    );
    // It may still be growing.
    let text = io::read_to_string(file.take(MAX_JSON_BYTES))?;
    Ok(Document::parse(text.trim_start_matches('\u{feff}'))?)
}

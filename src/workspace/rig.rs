//! `rigSetup`: the copies and commands that ready the workspace for a codon.

mod replaced;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::files::{self, at};
use super::shell::StepError;
use super::{CommandContext, Root, SetAside};
use crate::hank::plan::{CopySource, RigAction, RigStep};
use crate::protocol::RigFault;
use crate::protocol::{ErrorData, EventBody, Severity};
use crate::store::Layout;
use crate::support::clock::Instant;
use crate::support::fault_point::fault_point;
use replaced::Copied;

#[derive(Debug, Clone, Copy)]
pub struct Rig<'a> {
    pub codon_name: &'a str,
    pub steps: &'a [RigStep],
    pub hank_dir: &'a Path,
    /// `--ignore-rig-failures`.
    pub ignore_failures: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum RigOutcome {
    Done,
    Cancelled,
    Failed(RigFault),
}

pub async fn run_rig(rig: Rig<'_>, context: &CommandContext) -> RigOutcome {
    let mut copies = Vec::new();
    let outcome = run_steps(rig, context, &mut copies).await;
    for copied in copies {
        if outcome == RigOutcome::Cancelled {
            break;
        }
        prune_replaced(copied, context).await;
    }
    outcome
}

async fn run_steps(rig: Rig<'_>, context: &CommandContext, copies: &mut Vec<Copied>) -> RigOutcome {
    let Rig { codon_name, steps, hank_dir, ignore_failures } = rig;
    let (started, total) = (Instant::now(), steps.len());
    let info = |message: String| context.emit(EventBody::info(message));
    let plural = if total == 1 { "" } else { "s" };
    info(format!("Rig setup started for codon '{codon_name}': {total} operation{plural}")).await;

    let mut failures = 0;
    for (index, step) in steps.iter().enumerate() {
        let heading = format!("Rig operation {}/{total}:", index + 1);
        let (operation, result) = match &step.action {
            RigAction::Copy { from, to } => {
                info(format!("{heading} copy {} → {}", from.display(), to.display())).await;
                ("copy", copy(hank_dir, from, to, context).await.map(|copied| copies.push(copied)))
            }
            RigAction::Command(command) => {
                info(format!("{heading} command '{}'", command.run)).await;
                copies.iter_mut().for_each(|copied| copied.is_before_commands = true);
                ("command", context.run(command, index).await)
            }
        };
        let (message, failure_type, exit_code) = match result {
            Ok(()) => continue,
            Err(StepError::Cancelled) => return RigOutcome::Cancelled,
            Err(StepError::Failed { message, kind, exit_code }) => (message, kind, exit_code),
        };
        let ignored_by = (step.allow_failure.then_some("allowFailure=true"))
            .or(ignore_failures.then_some("--ignore-rig-failures"));
        context
            .emit(EventBody::RigSetupFailed {
                codon_id: context.codon.clone(),
                failure_type,
                exit_code,
                command_index: Some(index),
                ignored: ignored_by.is_some(),
            })
            .await;
        let Some(ignored_by) = ignored_by else {
            return RigOutcome::Failed(RigFault { operation, cause: message });
        };
        failures += 1;
        let message =
            format!("Rig setup operation failed but continuing ({ignored_by}): {message}");
        context
            .emit(EventBody::Error(ErrorData::about(&context.codon, Severity::Operation, message)))
            .await;
    }

    let (millis, succeeded) = (started.elapsed().as_millis(), total - failures);
    let failed = if failures > 0 { format!(", {failures} failed") } else { String::new() };
    let tally = format!("{millis}ms, {succeeded} succeeded{failed}");
    info(format!("Rig setup completed for codon '{codon_name}' ({tally})")).await;
    RigOutcome::Done
}

async fn copy(
    hank_dir: &Path,
    from: &Path,
    to: &Path,
    context: &CommandContext,
) -> Result<Copied, StepError> {
    let (hank_dir, from, to) = (hank_dir.to_owned(), from.to_owned(), to.to_owned());
    let (copied, note) =
        context.blocking(move |context| copy_now(&hank_dir, &from, &to, context)).await?;
    if let Some(note) = note {
        context.emit(EventBody::info(note)).await;
    }
    Ok(copied)
}

/// A failure only leaves more on the disk, so it does not fail the rig.
async fn prune_replaced(copied: Copied, context: &CommandContext) {
    match context.blocking(move |context| Ok(copied.prune_replaced(&context.layout)?)).await {
        Ok(Some(kept)) => {
            let note = format!("What a copy replaced is kept in {}", kept.display());
            context.emit(EventBody::info(note)).await;
        }
        Ok(None) => {}
        Err(error) => {
            tracing::warn!("What a copy replaced was not thinned out: {error:?}")
        }
    }
}

/// Also returns what the user should be told.
fn copy_now(
    hank_dir: &Path,
    from: &Path,
    to: &Path,
    context: &CommandContext,
) -> Result<(Copied, Option<String>), StepError> {
    context.check_cancelled()?;
    let shown = from.strip_prefix(hank_dir).unwrap_or(from).display();
    let listed = CopySource::list(hank_dir, from)
        .map_err(|fault| io::Error::other(format!("Copy source \"{shown}\" {fault}")))?;
    let place = locate(&context.layout, to)?;
    let (source, target) =
        (Root::new(from.to_owned()), Root::new(context.layout.workspace().join(&place)));
    // The empty path stands for the source and the target themselves.
    let top = [PathBuf::new()];
    let mut note = None;
    let (folders, copied) = match &listed {
        CopySource::File => (Vec::new(), top.as_slice()),
        CopySource::Tree(tree) => {
            note = tree.exclusions().map(|it| format!("Copy source \"{shown}\": {it}"));
            (top.iter().chain(&tree.directories).collect(), tree.files.as_slice())
        }
    };

    let replaced = files::stat(target.path())?
        .map(|_| SetAside::new(&context.layout).take(target.path(), &place).map(Root::new))
        .transpose()?;
    for folder in &folders {
        fs::create_dir(target.join(folder)).map_err(at(&target.join(folder)))?;
    }
    for file in copied {
        context.check_cancelled()?;
        fault_point("rig.copy");
        files::copy(&source.join(file), &target.join(file))?;
    }

    let made = replaced::creation_time(&fs::symlink_metadata(target.path())?)?;
    Ok((Copied { source, target, made, replaced, is_before_commands: false }, note))
}

/// Where in the workspace `to` really is. Links on the way may lead only to other parts of it.
fn locate(layout: &Layout, to: &Path) -> io::Result<PathBuf> {
    let refuse =
        |reason| io::Error::other(format!("Invalid target path \"{}\": {reason}", to.display()));
    let name = to.file_name().ok_or_else(|| refuse("it names no file or folder"))?;
    let full = layout.workspace().join(to);
    let parent = full.parent().unwrap_or(&full);
    let real = parent.canonicalize().ok().filter(|real| real.is_dir()).ok_or_else(|| {
        io::Error::other(format!("Target parent directory does not exist: {}", parent.display()))
    })?;
    let target = real.join(name);
    let real_layout = Layout::new(layout.root().canonicalize()?);
    match target.strip_prefix(real_layout.workspace()) {
        Ok(place) if place.starts_with(Layout::DATA_LINK) => {
            Err(refuse("it leads into the data source"))
        }
        Ok(place) if place.file_name().is_some() => Ok(place.to_owned()),
        _ => Err(refuse("a link on the way leads out of the workspace")),
    }
}

#[cfg(test)]
mod tests;

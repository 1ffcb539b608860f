//! `--compare --from`: each trial is a copy of an execution, which rolls back and goes on.
//!
//! The parent saves the original once, so that all trials start alike whatever becomes of it.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::moving::relocate_conversations;
use crate::engine::{Engine, Options};
use crate::hank::plan::{Loaded, Plan};
use crate::protocol::{Fork, Time};
use crate::runtime::{RunSpec, read_history};
use crate::store::{Layout, Observed, copy_tree, remove_tree, resolve};
use crate::support::durable::{create_folders, sync_tree};
use crate::support::text::is_listed;
use crate::workspace::Relocation;

/// The saved original's folder, beside those of the trials.
const ORIGINAL: &str = "original";
/// What belongs to the original's process, data, outputs or repository, and not to its history.
const LEFT_OUT: &str = "read-only data branches repository replaced logs runtime.lock heartbeat delivered.json \
    dispatches stores.json";

/// Refuses a fork that no trial could go on from.
pub fn check_fork(fork: &Fork, spec: &RunSpec, loaded: &Loaded) -> Result<()> {
    let (original, shown) = (Observed::at(&fork.execution)?, fork.execution.display());
    ensure!(original.owner().is_none(), "{shown} is running. Wait for it, or stop it");
    ensure!(original.layout.parent().is_none(), "{shown} is a branch, which cannot be forked");
    let its_hank = original.meta.hank_argument().filter(|it| it.exists());
    ensure!(
        its_hank.is_none_or(|it| resolve(&it) == resolve(spec.hank.argument())),
        "{shown} is an execution of another hank"
    );
    let body = loaded.plan.codons().find_map(|codon| codon.bodies().next());
    let items = body.map(|body| body.items.clone()).unwrap_or_default();
    let (plan, history) = (Plan { items, ..loaded.plan.clone() }, read_history(&original.layout)?);
    let engine = Engine::new(Arc::new(plan), history, Options::default(), Time::now());
    engine.check_start_point(&fork.codon).context("--from")
}

/// `trials` is the folder that will hold the trials.
pub fn save_original(fork: &Fork, trials: &Path) -> Result<()> {
    let original = Observed::at(&fork.execution)?;
    let saved = Layout::new(trials.join(ORIGINAL));
    copy(&original.layout, &saved)?;
    sync_tree(saved.root())?;
    ensure!(
        original.owner().is_none(),
        "{} was started while it was copied",
        fork.execution.display()
    );
    Ok(())
}

/// The caller syncs the copy.
pub fn copy_original(fork: &Fork, trial: &Layout) -> Result<()> {
    copy(&Layout::new(trial.root().with_file_name(ORIGINAL)), trial)?;
    let original = Layout::new(&fork.execution).workspace();
    relocate_conversations(trial, &Relocation::new(&original, trial.workspace()))
}

/// Replaces what a kill may have left of an earlier copy.
fn copy(from: &Layout, to: &Layout) -> Result<()> {
    create_folders(&to.private())?;
    let private = fs::read_dir(from.private())?.flatten();
    let private = private.filter(|it| !is_listed(LEFT_OUT, &it.file_name().to_string_lossy()));
    for source in private.map(|it| it.path()).chain([from.workspace(), from.archive()]) {
        let target = to.root().join(source.strip_prefix(from.root())?);
        remove_tree(&target)?;
        if source.is_dir() {
            copy_tree(&source, &target, |entry| entry.path() == from.data_link())?;
        } else if source.is_file() {
            fs::copy(&source, &target)?;
        }
    }
    Ok(())
}

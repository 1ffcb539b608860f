//! `--compare --from`: each trial is a copy of an execution, which rolls back and goes on.
//!
//! The parent saves the original once, so that all trials start alike whatever becomes of it.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use walkdir::WalkDir;

use crate::engine::{Engine, Options};
use crate::hank::plan::{Loaded, Plan};
use crate::protocol::{Fork, Time};
use crate::runtime::{RunSpec, read_history};
use crate::store::record_log::{Draft, LogContents};
use crate::store::{Layout, Observed, copy_tree, remove_tree, replace_file, resolve};
use crate::support::text::is_listed;

/// The saved original's folder, beside those of the trials.
const ORIGINAL: &str = "original";
/// What belongs to the original's process, data, outputs or repository, and not to its history.
const LEFT_OUT: &str =
    "read-only data branches repository replaced logs runtime.lock heartbeat delivered.json";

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
    for entry in WalkDir::new(original.layout.workspace()).into_iter().flatten() {
        let (link, workspace) = (entry.path(), Layout::new(&fork.execution).workspace());
        ensure!(
            !(entry.path_is_symlink()
                && link.read_link().is_ok_and(|it| it.starts_with(workspace))),
            "{} is a link with an absolute path, through which the trials would write into the original. Have the hank make it relative",
            link.display()
        );
    }
    let body = loaded.plan.codons().find_map(|codon| codon.bodies().next());
    let items = body.map(|body| body.items.clone()).unwrap_or_default();
    let (plan, history) = (Plan { items, ..loaded.plan.clone() }, read_history(&original.layout)?);
    let engine = Engine::new(Arc::new(plan), history, Options::default(), Time::now());
    engine.check_start_point(&fork.codon).context("--from")
}

/// `trials` is the folder that will hold the trials.
pub fn save_original(fork: &Fork, trials: &Path) -> Result<()> {
    let original = Observed::at(&fork.execution)?;
    copy(&original.layout, &Layout::new(trials.join(ORIGINAL)))?;
    ensure!(
        original.owner().is_none(),
        "{} was started while it was copied",
        fork.execution.display()
    );
    Ok(())
}

pub fn copy_original(fork: &Fork, trial: &Layout) -> Result<()> {
    copy(&Layout::new(trial.root().with_file_name(ORIGINAL)), trial)?;
    let (old, new) = (Layout::new(&fork.execution).workspace(), trial.workspace());
    let (old, new) = (old.to_string_lossy(), new.to_string_lossy());
    let moved = |record: &[u8]| -> Result<Vec<u8>> {
        let mut value = serde_json::from_slice(record)?;
        move_paths(&mut value, &old, &new);
        Ok(serde_json::to_vec(&value)?)
    };
    let files = WalkDir::new(trial.private().join("runs")).into_iter().flatten();
    for path in files.map(walkdir::DirEntry::into_path).collect::<Vec<_>>() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.ends_with("-transcript.jsonl") {
            let mut draft = Draft::new(&path)?;
            for record in LogContents::of(&path)?.records() {
                draft.push(&moved(&record?)?)?;
            }
            draft.publish()?;
        } else if name.ends_with(".session.jsonl") {
            let text = fs::read_to_string(&path)?;
            let lines = text.lines().map(|line| moved(line.as_bytes()).unwrap_or(line.into()));
            replace_file(
                &path,
                &lines.flat_map(|line| line.into_iter().chain(*b"\n")).collect::<Vec<_>>(),
            )?;
        }
    }
    Ok(())
}

/// An agent that found the original's paths in its conversation would write there. Thoughts are
/// signed by their provider, so they stay as they are.
fn move_paths(value: &mut Value, old: &str, new: &str) {
    match value {
        Value::String(text) => *text = text.replace(old, new),
        Value::Array(items) => items.iter_mut().for_each(|item| move_paths(item, old, new)),
        Value::Object(fields) if fields.get("type").is_none_or(|kind| kind != "thinking") => {
            let moved = |(key, mut field): (String, Value)| {
                move_paths(&mut field, old, new);
                (key.replace(old, new), field)
            };
            *fields = std::mem::take(fields).into_iter().map(moved).collect();
        }
        _ => {}
    }
}

/// Replaces what a kill may have left of an earlier copy. All of it is on disk at the end.
fn copy(from: &Layout, to: &Layout) -> Result<()> {
    fs::create_dir_all(to.private())?;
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
    let written = WalkDir::new(to.root()).into_iter().flatten().filter(|it| !it.path_is_symlink());
    Ok(written.filter_map(|it| File::open(it.path()).ok()).try_for_each(|file| file.sync_all())?)
}

//! `--compare --from`: each trial is a copy of an execution, which rolls back and goes on.
//!
//! The parent saves the original once, so that all trials start alike whatever becomes of it.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use crate::engine::{Engine, Options};
use crate::hank::plan::{Loaded, Plan};
use crate::protocol::{Fork, Time};
use crate::runtime::worker::Worker;
use crate::runtime::{RunSpec, read_history};
use crate::store::mirror::{self, Checked};
use crate::store::record_log::{Draft, LogContents};
use crate::store::{Layout, Observed, copy_tree, remove_tree, replace_file, resolve};
use crate::support::text::is_listed;
use crate::workspace::Relocation;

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
    // An agent that found the original's paths in its conversation would write there.
    let relocation = relocation(fork, trial);
    let moved = |record: &[u8]| -> Result<Vec<u8>> {
        let mut value = serde_json::from_slice(record)?;
        relocation.in_json(&mut value);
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
            let has_a_mirror = !matches!(mirror::repair(&path)?, Checked::Unknown);
            let text = fs::read_to_string(&path)?;
            let lines = text.lines().map(|line| moved(line.as_bytes()).unwrap_or(line.into()));
            replace_file(
                &path,
                &lines.flat_map(|line| line.into_iter().chain(*b"\n")).collect::<Vec<_>>(),
            )?;
            // The old mirror would take the new paths for damage, and undo them.
            if has_a_mirror {
                mirror::make(&path)?;
            }
        }
    }
    Ok(())
}

fn relocation(fork: &Fork, trial: &Layout) -> Relocation {
    Relocation::new(&Layout::new(&fork.execution).workspace(), trial.workspace())
}

/// A trial's images are the original's, so each one that is restored brings that one's path back.
pub struct ForkedFiles {
    relocation: Relocation,
    is_confined: bool,
    are_relocated: AtomicBool,
}

impl ForkedFiles {
    pub fn new(fork: &Fork, trial: &Layout, is_confined: bool) -> Self {
        Self { relocation: relocation(fork, trial), is_confined, are_relocated: false.into() }
    }
}

impl Worker {
    pub fn note_restored_files(&self) {
        self.forked_files().inspect(|it| it.are_relocated.store(false, Ordering::SeqCst));
    }

    /// In a fork, makes sure that no file leads to the original.
    pub async fn relocate_forked_files(&self) -> Result<()> {
        if self.forked_files().is_none_or(|it| it.are_relocated.swap(true, Ordering::SeqCst)) {
            return Ok(());
        }
        let relocate = |worker: &Worker| {
            worker.forked_files().map_or(Ok(()), |it| it.relocation.in_files(it.is_confined))
        };
        // No model is to blame for it.
        let blame_nobody =
            |_: &_| self.context.parent.iter().for_each(|it| it.note_general_fault());
        self.blocking(relocate).await.inspect_err(blame_nobody).context("Cannot fork the files")
    }

    fn forked_files(&self) -> Option<&ForkedFiles> {
        self.context.parent.as_ref()?.forked_files.get()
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

//! A branch that has lain elsewhere: a fork of an execution, or one that has changed machines. Its
//! files and conversations may hold the old path, and an agent that found it would write there.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::runtime::job_runner::JobRunner;
use crate::store::mirror::{self, Checked};
use crate::store::record_log::{Draft, LogContents};
use crate::store::{Layout, parcel};
use crate::support::durable::{replace_file, sync_tree};
use crate::workspace::Relocation;

/// Where the workspace of `layout` has lain before.
pub fn earlier_workspaces(layout: &Layout) -> Result<Vec<PathBuf>> {
    Ok(parcel::earlier_roots(layout)?.into_iter().map(|it| Layout::new(it).workspace()).collect())
}

/// It is safe to repeat.
pub fn relocate_conversations(layout: &Layout, relocation: &Relocation) -> Result<()> {
    let moved = |record: &[u8]| -> Result<Vec<u8>> {
        let mut value = serde_json::from_slice(record)?;
        relocation.in_json(&mut value);
        Ok(serde_json::to_vec(&value)?)
    };
    let files = WalkDir::new(layout.private().join("runs")).into_iter().flatten();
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
            // The old mirror would take the new paths for damage, and undo them.
            mirror::discard(&path)?;
            replace_file(
                &path,
                &lines.flat_map(|line| line.into_iter().chain(*b"\n")).collect::<Vec<_>>(),
            )?;
            if has_a_mirror {
                mirror::make(&path)?;
            }
        }
    }
    Ok(())
}

/// Its images are from before the move, so each one that is restored brings an old path back.
#[derive(Default)]
pub struct MovedFiles {
    /// Each with whether a binary file may keep the old path.
    relocations: Vec<(Relocation, bool)>,
    are_relocated: AtomicBool,
}

impl MovedFiles {
    /// `original` is the workspace that it is a fork of. Unlike those that the branch has left, that
    /// one is still there, so only a sandbox makes its path harmless.
    pub fn of(layout: &Layout, original: Option<PathBuf>, is_confined: bool) -> Result<Self> {
        let from = |old: PathBuf| Relocation::new(&old, layout.workspace());
        let mut relocations = Vec::from_iter(original.map(|it| (from(it), is_confined)));
        for relocation in earlier_workspaces(layout)?.into_iter().map(from) {
            relocate_conversations(layout, &relocation)?;
            relocations.push((relocation, true));
        }
        Ok(Self { relocations, ..Self::default() })
    }

    fn relocate(&self) -> std::io::Result<()> {
        self.relocations.iter().try_for_each(|(it, is_harmless)| it.in_files(*is_harmless))
    }
}

impl JobRunner {
    pub fn note_restored_files(&self) {
        self.moved_files().inspect(|it| it.are_relocated.store(false, Ordering::SeqCst));
    }

    /// Makes sure that no file leads to where the branch has lain before.
    pub async fn relocate_moved_files(&self) -> Result<()> {
        if self.moved_files().is_none_or(|it| it.are_relocated.swap(true, Ordering::SeqCst)) {
            return Ok(());
        }
        let relocate = |runner: &JobRunner| {
            runner.moved_files().map_or(Ok(()), MovedFiles::relocate)?;
            sync_tree(&runner.context.layout.workspace())
        };
        // No model is to blame for it.
        let blame_nobody =
            |_: &_| self.context.parent.iter().for_each(|it| it.note_general_fault());
        let relocated = self.blocking(relocate).await.inspect_err(blame_nobody);
        relocated.context("Cannot rewrite the files that name the workspace's earlier place")
    }

    fn moved_files(&self) -> Option<&MovedFiles> {
        self.context.parent.as_ref()?.moved_files.get().filter(|it| !it.relocations.is_empty())
    }
}

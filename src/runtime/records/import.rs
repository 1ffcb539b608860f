//! The facts of an execution that has no fact log.

use std::fs;
use std::path::Path;

use anyhow::Context;

use crate::engine::{self, Fact};
use crate::protocol::{CodonStatus, StateFile};
use crate::store::{Damaged, Entry, Layout};

/// Empty for a new execution. Where a record is lost this fails, because starting afresh would
/// overwrite what is left and pay for its codons again.
pub fn imported_facts(layout: &Layout) -> anyhow::Result<Vec<Entry<Fact>>> {
    // `state.json` lacks too much to stand in for a log that we wrote: conversations, and some spend.
    if has_our_conversations(layout) {
        return Err(Damaged::new(&layout.facts(), "is missing").into());
    }
    let (path, backup) = (layout.state(), layout.state().with_extension("json.bak"));
    if !path.exists() && !backup.exists() {
        return Ok(Vec::new());
    }
    let state = read(&path).or_else(|error| {
        // The backup is one write behind, and that write may have completed a codon.
        let state = read(&backup).ok().filter(|state| !has_codon_under_way(state));
        state.ok_or_else(|| Damaged::new(&path, format!("cannot be read ({error})")))
    })?;
    let facts = engine::import(&state).with_context(|| Damaged::new(&path, "is damaged"))?;
    Ok(facts.into_iter().map(|(at, fact)| Entry { at, event: None, fact }).collect())
}

fn read(path: &Path) -> anyhow::Result<StateFile> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn has_codon_under_way(state: &StateFile) -> bool {
    state.runs.first().and_then(|run| run.codons.last()).is_some_and(|codon| {
        !matches!(codon.status, CodonStatus::Completed | CodonStatus::Failed | CodonStatus::Skipped)
    })
}

fn has_our_conversations(layout: &Layout) -> bool {
    let mut files = walkdir::WalkDir::new(layout.private().join("runs")).into_iter().flatten();
    files.any(|file| {
        let name = file.file_name().to_string_lossy();
        name.ends_with("-transcript.jsonl") || name.ends_with(".turn.json")
    })
}

//! Claude Code prints no stream events for subagents, so their output tokens are read from their
//! transcripts. Otherwise a budget would learn of them only from the result.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::agent::harness::log::{Content, Entry, Line, Turn};
use crate::agent::harness::outside::lines::Lines;
use crate::agent::harness::translate::is_synthetic;

/// How far each transcript has been read.
#[derive(Default)]
pub struct Subagents(HashMap<PathBuf, (u64, Lines)>);

impl Subagents {
    /// Skips the existing content, which earlier prompts of the session have already counted.
    pub fn skip_existing(&mut self, folder: &Path) {
        self.0.extend(transcripts(folder).map(|(path, size)| (path, (size, Lines::default()))));
    }

    /// The usage of each reply that has ended since the last call.
    pub fn new_usage(&mut self, folder: &Path) -> Vec<Turn> {
        let mut turns = Vec::new();
        for (path, size) in transcripts(folder) {
            let (offset, lines) = self.0.entry(path.clone()).or_default();
            if size > *offset
                && let Err(error) = read_on(&path, offset, lines, &mut turns)
            {
                tracing::warn!("cannot read {}: {error}", path.display());
            }
        }
        turns
    }
}

fn transcripts(folder: &Path) -> impl Iterator<Item = (PathBuf, u64)> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries
        .filter(|entry| entry.path().extension().is_some_and(|extension| extension == "jsonl"))
        .filter_map(|entry| Some((entry.path().to_owned(), entry.metadata().ok()?.len())))
}

fn read_on(
    path: &Path,
    offset: &mut u64,
    lines: &mut Lines,
    turns: &mut Vec<Turn>,
) -> io::Result<()> {
    let agent = path.file_stem().map(|name| name.to_string_lossy().into_owned());
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(*offset))?;
    let mut chunk = vec![0; 64 * 1024];
    while let length @ 1.. = file.read(&mut chunk)? {
        *offset += length as u64;
        for bytes in lines.push(&chunk[..length]).into_iter().flatten() {
            if let Ok(Entry { line: Line::Assistant(mut turn), .. }) = Entry::parse(&bytes)
                && turn.message.stop_reason.is_some()
                && !is_synthetic(&turn.message)
            {
                turn.message.content = Content::default();
                turns.push(Turn { parent_tool_use_id: agent.clone(), ..turn });
            }
        }
    }
    Ok(())
}

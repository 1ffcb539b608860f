//! Builds the prompt that resumes an interrupted Claude Code conversation.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::agent::harness::Assignment;
use crate::agent::harness::log::{Block, Entry, Line};
use crate::agent::harness::outside::resume_prompt::resume_prompt;
use crate::hank::harnesses::Session;
use crate::support::durable::replace_file;

/// The offset at which a turn begins in the transcript. Searching for the prompt would not do,
/// since a loop or an extension repeats it.
#[derive(Serialize, Deserialize)]
pub(super) struct TurnOffset {
    turn: u32,
    pub offset: u64,
}

/// Returns the assignment with the prompt to send, and saves the turn's offset. `live` is the
/// transcript being continued.
pub fn prepare(assignment: &Assignment, live: Option<&Path>) -> io::Result<Assignment> {
    let length = live.map(fs::metadata).transpose()?.map_or(0, |file| file.len());
    let mut mark = TurnOffset { turn: assignment.turn, offset: length };
    let mut prepared = assignment.clone();
    if let Some(session) = assignment.continues.as_ref().filter(|_| assignment.resumes) {
        let log = log_of(session, assignment);
        let earlier = fs::read(turn_offset_path(&log)).ok();
        let earlier = earlier.and_then(|bytes| serde_json::from_slice::<TurnOffset>(&bytes).ok());
        if let Some(earlier) = earlier.filter(|earlier| earlier.turn == assignment.turn) {
            let saved = live.map(|live| Saved::read(live, earlier.offset)).transpose()?;
            match saved.filter(|saved| saved.has_prompt) {
                Some(saved) => {
                    (prepared.prompt, mark) = (resume_prompt(&log, Some(&saved.answered)), earlier)
                }
                // Claude Code refuses to resume a conversation that holds no message.
                None if earlier.offset == 0 => (prepared.continues, mark) = (None, earlier),
                None => {}
            }
        }
    }
    replace_file(&turn_offset_path(&assignment.log), &serde_json::to_vec(&mark)?)?;
    Ok(prepared)
}

pub(super) fn log_of(session: &Session, assignment: &Assignment) -> PathBuf {
    assignment.layout.root().join(&session.transcript).with_extension("").with_extension("log")
}

pub(super) fn turn_offset_path(log: &Path) -> PathBuf {
    log.with_extension("turn.json")
}

/// What the transcript holds of the turn.
#[derive(Default)]
struct Saved {
    has_prompt: bool,
    answered: HashSet<String>,
}

impl Saved {
    fn read(transcript: &Path, offset: u64) -> io::Result<Self> {
        let mut file = File::open(transcript)?;
        file.seek(SeekFrom::Start(offset))?;
        let mut saved = Self::default();
        for line in BufReader::new(file).split(b'\n') {
            let Ok(Entry { json, line: Line::User(turn) }) = Entry::parse(&line?) else { continue };
            for block in turn.message.content.0 {
                match block {
                    // Claude Code reports a call that a signal interrupted as rejected, though it
                    // may have run.
                    Block::ToolResult { .. }
                        if json["toolUseResult"] == "User rejected tool use" => {}
                    Block::ToolResult { tool_use_id, .. } => _ = saved.answered.insert(tool_use_id),
                    _ => saved.has_prompt |= json["isMeta"] != true,
                }
            }
        }
        Ok(saved)
    }
}

//! Reads a transcript file, and the files that it continues.

use std::collections::HashSet;
use std::path::Path;

use super::Remembered;
use super::entry::{Conversation, Entry, Header, Turn, VERSION};
use crate::agent::harness::builtin::cannot_write;
use crate::agent::harness::log;
use crate::model::llm::{Block, Message};
use crate::protocol::{Fault, FaultKind};
use crate::store::record_log::{LogContents, ReadError, RecordLog};
use crate::store::{Damaged, RepairedFile};

/// One file, from its last restart on.
pub struct Saved {
    pub header: Header,
    pub entries: Vec<Entry>,
    pub turn: Option<Turn>,
    /// The number of tool calls in the whole file, including those before the last restart.
    pub calls: usize,
    /// `None` for version 1, which is only read.
    pub log: Option<RecordLog>,
}

impl Saved {
    pub(super) fn read(path: &Path, repaired: &mut Vec<RepairedFile>) -> Result<Self, Fault> {
        let contents = LogContents::of(path).map_err(unreadable)?;
        let mut saved = Self::parse(&contents).map_err(unreadable)?;
        if !contents.has_synced_count() && saved.calls < logged_calls(path) {
            return Err(unreadable(
                Damaged::new(path, "lacks replies that the agent log has").into(),
            ));
        }
        if contents.has_checksums() {
            let (log, found) = contents.repair(None).map_err(|error| cannot_write(path, error))?;
            saved.log = Some(log);
            repaired.extend(found);
        }
        Ok(saved)
    }

    fn parse(contents: &LogContents) -> Result<Self, ReadError> {
        let mut records = (1..).zip(contents.records());
        let first = records.next().map(|(_, record)| record).transpose()?.unwrap_or_default();
        contents.check_format(&first, "hankweave_transcript", VERSION)?;
        let header: Header = contents.parse(1, &first)?;
        let (mut entries, mut turn, mut calls) = (Vec::new(), header.resumes, 0);
        for (line, record) in records {
            let entry = contents.parse(line, &record?)?;
            if matches!(entry, Entry::Restart { .. }) {
                entries.clear();
            }
            if let Entry::Message { message: Message::Assistant { content, .. }, .. } = &entry {
                calls += content.iter().filter(|it| matches!(it, Block::ToolCall(_))).count();
            }
            turn = Turn::after(turn, &entry);
            entries.push(entry);
        }
        Ok(Self { header, entries, turn, calls, log: None })
    }

    /// Reads back no further than the last restart, so the work is bounded by the context window.
    pub(super) fn with_ancestors(
        self,
        root: &Path,
        mut remembered: Option<Remembered>,
        repaired: &mut Vec<RepairedFile>,
    ) -> Result<Conversation, Fault> {
        let mut later = Vec::new();
        let mut seen = HashSet::new();
        let (mut file, mut conversation) = (self, Conversation::default());
        loop {
            let is_whole = matches!(file.entries.first(), Some(Entry::Restart { .. }));
            later.push(file.entries);
            let Some(earlier) = file.header.continues.filter(|_| !is_whole) else { break };
            let path = root.join(&earlier);
            if let Some(remembered) = remembered.take_if(|it| it.is_of(&path)) {
                conversation = remembered.conversation;
                break;
            }
            if !seen.insert(earlier) {
                return Err(unreadable(Damaged::new(&path, "continues itself").into()));
            }
            file = Self::read(&path, repaired)?;
        }
        later.into_iter().rev().flatten().for_each(|entry| conversation.apply(entry));
        Ok(conversation)
    }
}

/// The number of tool calls that the agent log has for the attempt's last prompt. A reply is saved
/// before it is logged, so the transcript must have at least as many.
fn logged_calls(transcript: &Path) -> usize {
    let name = transcript.file_name().unwrap_or_default().to_string_lossy();
    let Some(name) = name.strip_suffix("-transcript.jsonl") else { return 0 };
    let lines = log::lines(&transcript.with_file_name(format!("{name}-claude.log")));
    lines.fold(0, |calls, line| match line {
        log::Line::System(log::System::Init(_)) => 0,
        log::Line::Assistant(turn) if turn.parent_tool_use_id.is_none() => {
            let blocks = turn.message.content.0.iter();
            calls + blocks.filter(|it| matches!(it, log::Block::ToolUse { .. })).count()
        }
        _ => calls,
    })
}

/// A storage fault, because after a codon failure the next run would start the codon again.
pub fn unreadable(error: ReadError) -> Fault {
    let text = format!("Cannot continue the conversation: {}", error.keeping_a_copy());
    Fault::new(FaultKind::Storage, text)
}

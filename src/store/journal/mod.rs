//! The event journal: one JSON event a line, appended across all runs of an execution.

mod diet;
mod files;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod lines;
mod pointer;
mod prefix;
mod repair;
mod tail;
#[cfg(test)]
mod tests;
mod transitions;
mod unpack;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::Deserialize;

pub use diet::{Dieted, Restored, diet, restore};
pub use lines::{event_text, is_about_branches};
pub use prefix::CompressedPrefix;
pub use repair::Transitions;
pub use tail::{JournalPart, JournalReader};
pub use transitions::{
    JournalTransition, each_event, event_time, journal_transitions, restored_after,
};

use super::line_sums::{SumReader, SumWriter};
use super::{Layout, RepairedFile};
use crate::protocol::EventId;
use crate::support::durable::create_folders;
use crate::support::fault_point::{fault_point, tearing_fault_point};
use files::{EventCount, JournalFiles};
use lines::Backwards;
use repair::Inspection;

/// At most this many events have no checksum after a crash.
const EVENTS_BETWEEN_COUNTS: u64 = 1000;

pub struct Journal {
    files: JournalFiles,
    writer: BufWriter<File>,
    total: u64,
    about_branches: u64,
    length: u64,
    sums: SumWriter,
    /// For the diet that follows the run.
    pub prefix: Option<CompressedPrefix>,
}

/// What a client can be told about the events so far.
#[derive(Debug, Clone, Default)]
pub struct History {
    pub path: PathBuf,
    pub total: u64,
    /// Of `total`. Only some clients are sent these.
    pub about_branches: u64,
    /// Newest first. At most [`History::RECENT`] are about branches, and as many are not.
    pub newest: Vec<String>,
}

impl History {
    pub const RECENT: usize = 50;
}

/// Copies an execution's journal into the folder `scratch`, so that it can be served while the
/// execution is resumed, compressed or deleted.
pub fn copy_journal(layout: &Layout, scratch: &Path) -> anyhow::Result<History> {
    let (files, copy) = (JournalFiles::of(layout), JournalFiles::of(&Layout::new(scratch)));
    fs::create_dir_all(&copy.folder)?;
    let mut known = SumReader::open(&files.journal)?;
    diet::export(&files, &File::create(&copy.journal)?)?;
    lines::each(copy.read()?, |line| {
        known.judge(line);
        io::Result::Ok(())
    })?;
    if let Some(line) = known.first_fault() {
        bail!("{} is damaged at line {line}. {}", files.journal.display(), diet::NEXT_RUN_REPAIRS);
    }
    Ok(Journal::open_plain(copy, None, || Ok(Vec::new()))?.0.history()?)
}

impl Journal {
    /// Opens the journal for appending, first restoring it if it was dieted and repairing it if it
    /// is damaged. Only then are `transitions` asked for. The caller holds the execution's lock.
    pub fn open(
        layout: &Layout,
        transitions: impl Fn() -> anyhow::Result<Transitions>,
    ) -> anyhow::Result<(Self, Vec<RepairedFile>)> {
        let files = JournalFiles::of(layout);
        let (diet::Undone { repaired, long }, path) = (diet::undo(&files)?, files.journal.clone());
        let (prefix, inspection) = long.unzip();
        let (journal, also_repaired) = Self::open_plain(files, inspection, transitions)
            .with_context(|| format!("Cannot open {}", path.display()))?;
        Ok((Self { prefix, ..journal }, repaired.into_iter().chain(also_repaired).collect()))
    }

    fn open_plain(
        files: JournalFiles,
        inspection: Option<Inspection>,
        transitions: impl Fn() -> anyhow::Result<Transitions>,
    ) -> anyhow::Result<(Self, Option<RepairedFile>)> {
        create_folders(&files.folder)?;
        let open = || File::options().read(true).append(true).create(true).open(&files.journal);
        add_missing_newline(&open()?)?;
        let mut found = inspection.map_or_else(|| repair::inspect(&files), Ok)?;
        let mut repaired = None;
        if let Inspection::Faulty(how) = found {
            repaired = Some(repair::rewrite(&files, how, &transitions()?)?);
            found = repair::inspect(&files)?;
        }
        let Inspection::Sound { events: total, about_branches, sums } = found else {
            bail!("it keeps changing")
        };
        let file = open()?;
        let length = file.metadata()?.len();
        let mut journal = Self {
            files,
            writer: BufWriter::new(file),
            total,
            about_branches,
            length,
            sums,
            prefix: None,
        };
        journal.save_count()?;
        Ok((journal, repaired))
    }

    /// Buffers one event, given as compact JSON without a newline.
    pub fn append(&mut self, line: &str) -> io::Result<()> {
        fault_point("journal.append");
        self.writer.write_all(line.as_bytes())?;
        self.writer.write_all(b"\n")?;
        self.sums.add(line.as_bytes());
        self.length += line.len() as u64 + 1;
        self.total += 1;
        self.about_branches += u64::from(is_about_branches(line));
        if self.total.is_multiple_of(EVENTS_BETWEEN_COUNTS) {
            self.save_count()?;
        }
        Ok(())
    }

    /// Makes what was appended visible to readers, and safe from the death of this process.
    pub fn flush(&mut self) -> io::Result<()> {
        let has_lines = !self.writer.buffer().is_empty();
        self.writer.flush()?;
        if has_lines {
            tearing_fault_point("journal.torn", &self.files.journal);
        }
        Ok(())
    }

    /// Writes the checksums of the events so far. That is a write of its own, so not one per event.
    pub fn save_sums(&mut self) -> io::Result<()> {
        self.flush()?;
        self.sums.flush()
    }

    pub fn close(mut self) -> io::Result<()> {
        self.save_count()
    }

    pub fn history(&mut self) -> io::Result<History> {
        let (mut newest, mut room_for_others) = (Vec::new(), History::RECENT);
        let mut lines = self.backwards()?;
        while room_for_others > 0
            && let Some(line) = lines.next().transpose()?
        {
            let is_other = !is_about_branches(&line);
            if let Some(event) =
                event_text(&line).filter(|_| is_other || newest.len() < History::RECENT)
            {
                newest.push(event.to_owned());
                room_for_others -= usize::from(is_other);
            }
        }
        let (path, total) = (self.files.journal.clone(), self.total);
        Ok(History { path, total, about_branches: self.about_branches, newest })
    }

    /// The id of the newest `state.transition` event.
    pub fn newest_transition(&mut self) -> io::Result<Option<EventId>> {
        self.newest_id(|kind| kind == "state.transition")
    }

    fn newest_id(&mut self, wanted: fn(&str) -> bool) -> io::Result<Option<EventId>> {
        #[derive(Deserialize)]
        struct Envelope {
            id: EventId,
            r#type: String,
        }
        for line in self.backwards()? {
            if let Ok(event) = serde_json::from_slice::<Envelope>(&line?)
                && wanted(&event.r#type)
            {
                return Ok(Some(event.id));
            }
        }
        Ok(None)
    }

    fn backwards(&mut self) -> io::Result<Backwards<'_>> {
        self.flush()?;
        Ok(Backwards::new(self.writer.get_ref(), self.length))
    }

    fn save_count(&mut self) -> io::Result<()> {
        self.save_sums()?;
        let last_event_id = self.newest_id(|_| true)?;
        fault_point("journal.count");
        EventCount { last_event_id, ..EventCount::new(self.total, self.length) }.write(&self.files)
    }
}

/// Ends a complete last event with a newline if it lacks one, so that the next starts its own line.
fn add_missing_newline(mut file: &File) -> io::Result<()> {
    let tail = Backwards::new(file, file.metadata()?.len()).next().transpose()?;
    match tail.as_deref().and_then(event_text) {
        Some(_) => file.write_all(b"\n"),
        None => Ok(()),
    }
}

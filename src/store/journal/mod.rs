//! The event journal: one JSON event a line, appended across all runs of an execution.

mod diet;
mod lines;
mod pointer;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};

pub use diet::{Dieted, Restored, diet, restore};
pub use lines::event_text;

use super::Layout;
use crate::fault_point::{fault_point, tearing_fault_point};
use crate::protocol::EventId;
use lines::Backwards;

const EVENT_SCHEMA_VERSION: u32 = 2;
/// A start after a crash recounts at most this many events.
const EVENTS_BETWEEN_COUNTS: u64 = 1000;

pub struct Journal {
    files: Files,
    writer: BufWriter<File>,
    total: u64,
    length: u64,
    torn_bytes: Option<u64>,
}

/// What a client can be told about the events so far.
#[derive(Debug, Clone)]
pub struct History {
    pub path: PathBuf,
    pub total: u64,
    /// At most [`History::RECENT`] lines, newest first.
    pub newest: Vec<String>,
}

impl History {
    pub const RECENT: usize = 50;
}

/// Copies an execution's journal into the folder `scratch`, so that it can be served while the
/// execution is resumed, compressed or deleted.
pub fn copy_journal(layout: &Layout, scratch: &Path) -> anyhow::Result<History> {
    let copy = Files::of(&Layout::new(scratch));
    fs::create_dir_all(&copy.folder)?;
    diet::export(&Files::of(layout), &File::create(&copy.journal)?)?;
    Ok(Journal::open_plain(copy)?.history()?)
}

impl Journal {
    /// Opens the journal for appending, first restoring it if it was dieted. The caller holds the
    /// execution's lock.
    pub fn open(layout: &Layout) -> anyhow::Result<Self> {
        let files = Files::of(layout);
        diet::undo(&files)?;
        let path = files.journal.clone();
        Self::open_plain(files).with_context(|| format!("Cannot open {}", path.display()))
    }

    fn open_plain(files: Files) -> io::Result<Self> {
        fs::create_dir_all(&files.folder)?;
        let file = File::options().read(true).append(true).create(true).open(&files.journal)?;
        let torn_bytes = end_last_line(&file)?;
        let length = file.metadata()?.len();

        let saved = Count::read(&files).filter(|count| starts_line(&file, count.byte_length));
        let (mut total, counted) = saved.map_or((0, 0), |c| (c.total_events, c.byte_length));
        let mut rest = BufReader::new(&file);
        rest.seek(SeekFrom::Start(counted))?;
        lines::each(rest, |line| {
            total += u64::from(event_text(line).is_some());
            io::Result::Ok(())
        })?;

        let mut journal = Self { files, writer: BufWriter::new(file), total, length, torn_bytes };
        if counted != length {
            journal.save_count()?;
        }
        Ok(journal)
    }

    /// The size of the unfinished last record that [`Journal::open`] dropped, if there was one.
    pub fn torn_bytes(&self) -> Option<u64> {
        self.torn_bytes
    }

    /// Buffers one event, given as compact JSON without a newline.
    pub fn append(&mut self, line: &str) -> io::Result<()> {
        fault_point("journal.append");
        self.writer.write_all(line.as_bytes())?;
        self.writer.write_all(b"\n")?;
        self.length += line.len() as u64 + 1;
        self.total += 1;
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

    pub fn close(mut self) -> io::Result<()> {
        self.save_count()
    }

    pub fn history(&mut self) -> io::Result<History> {
        let mut newest = Vec::new();
        let mut lines = self.backwards()?;
        while newest.len() < History::RECENT
            && let Some(line) = lines.next().transpose()?
        {
            newest.extend(event_text(&line).map(str::to_owned));
        }
        Ok(History { path: self.files.journal.clone(), total: self.total, newest })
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
        let last_event_id = self.newest_id(|_| true)?;
        fault_point("journal.count");
        Count { last_event_id, ..Count::new(self.total, self.length) }.write(&self.files)
    }
}

/// Ends a last line that has no newline, so that the next event cannot fuse with it. A whole event
/// is kept; anything else is cut off, and its size returned.
fn end_last_line(mut file: &File) -> io::Result<Option<u64>> {
    let length = file.metadata()?.len();
    let tail = Backwards::new(file, length).next().transpose()?.unwrap_or_default();
    if tail.is_empty() {
        Ok(None)
    } else if event_text(&tail).is_some() {
        file.write_all(b"\n").map(|()| None)
    } else {
        let torn = tail.len() as u64;
        file.set_len(length - torn).map(|()| Some(torn))
    }
}

fn starts_line(file: &File, offset: u64) -> bool {
    let mut before = [0];
    offset > 0 && file.read_exact_at(&mut before, offset - 1).is_ok() && before == *b"\n"
}

/// The contents of `.hankweave/events`.
struct Files {
    folder: PathBuf,
    journal: PathBuf,
    count: PathBuf,
    compressed: PathBuf,
    manifest: PathBuf,
    bodies: PathBuf,
}

impl Files {
    fn of(layout: &Layout) -> Self {
        let folder = layout.events();
        Self {
            journal: folder.join("events.jsonl"),
            count: folder.join("events.meta.json"),
            compressed: folder.join("events.jsonl.zst"),
            manifest: folder.join("journal.meta.json"),
            bodies: folder.join("cas"),
            folder,
        }
    }
}

/// `events.meta.json`: how many events the first `byte_length` bytes hold. It only saves a scan, so
/// it is not synced, and one that is damaged is ignored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Count {
    schema_version: u32,
    event_schema_version: Option<u32>,
    total_events: u64,
    byte_length: u64,
    last_event_id: Option<EventId>,
}

impl Count {
    fn new(total_events: u64, byte_length: u64) -> Self {
        Self {
            schema_version: 1,
            event_schema_version: Some(EVENT_SCHEMA_VERSION),
            total_events,
            byte_length,
            last_event_id: None,
        }
    }

    fn read(files: &Files) -> Option<Self> {
        let count: Self = serde_json::from_slice(&fs::read(&files.count).ok()?).ok()?;
        (count.schema_version == 1 && count.total_events <= count.byte_length).then_some(count)
    }

    fn write(&self, files: &Files) -> io::Result<()> {
        fs::write(&files.count, serde_json::to_vec(self)?)
    }
}

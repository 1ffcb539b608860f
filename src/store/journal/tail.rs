//! Reads a journal a part at a time while another process may append to it, compress it or restore
//! it. Nothing is locked, and nothing in the execution is written.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::files::JournalFiles;
use super::{diet, event_text};
use crate::store::Layout;

const PART_BYTES: u64 = 2 << 20;
const MOST_UNPACKED: usize = 4;

pub struct JournalReader {
    scratch: PathBuf,
    /// The plain form of compressed journals, in files with no name. Newest last.
    unpacked: Mutex<VecDeque<((PathBuf, SystemTime), File)>>,
}

/// Positions are bytes of the plain journal.
#[derive(Debug, Default)]
pub struct JournalPart {
    pub events: Vec<String>,
    /// 0 if a repair has rewritten the journal, so that the position asked for begins no event.
    pub from: u64,
    pub next: u64,
    pub length: u64,
}

impl JournalReader {
    pub fn new(scratch: PathBuf) -> Self {
        Self { scratch, unpacked: Mutex::default() }
    }

    /// `from` is 0, or the `next` of an earlier part. It blocks.
    pub fn read(&self, layout: &Layout, from: u64) -> anyhow::Result<JournalPart> {
        let files = JournalFiles::of(layout);
        if let Ok(plain) = File::open(&files.journal) {
            return Ok(part_of(&plain, from)?);
        }
        let Ok(modified) = fs::metadata(&files.compressed).and_then(|it| it.modified()) else {
            return Ok(JournalPart { from, next: from, ..JournalPart::default() });
        };
        let (key, mut unpacked) = ((files.compressed.clone(), modified), self.unpacked.lock());
        if let Some((_, file)) = unpacked.iter().find(|(known, _)| *known == key) {
            return Ok(part_of(file, from)?);
        }
        let file = tempfile::tempfile_in(&self.scratch)?;
        diet::export(&files, &file)?;
        let part = part_of(&file, from)?;
        if unpacked.len() == MOST_UNPACKED {
            unpacked.pop_front();
        }
        unpacked.push_back((key, file));
        Ok(part)
    }
}

fn part_of(file: &File, from: u64) -> io::Result<JournalPart> {
    let mut before = [0];
    let follows_a_line =
        from > 0 && file.read_exact_at(&mut before, from - 1).is_ok() && before == *b"\n";
    let from = if follows_a_line { from } else { 0 };
    let mut part =
        JournalPart { events: Vec::new(), from, next: from, length: file.metadata()?.len() };
    let (mut reader, mut line) = (BufReader::new(file), Vec::new());
    reader.seek(SeekFrom::Start(from))?;
    // A line with no end is still being written.
    while part.next - from < PART_BYTES
        && reader.read_until(b'\n', &mut line)? > 0
        && line.ends_with(b"\n")
    {
        part.events.extend(event_text(&line).map(str::to_owned));
        part.next += line.len() as u64;
        line.clear();
    }
    Ok(part)
}

#[test]
fn a_half_written_line_waits_and_a_rewritten_journal_is_read_anew() {
    let folder = tempfile::tempdir().unwrap();
    let (layout, reader) = (Layout::new(folder.path()), JournalReader::new(folder.path().into()));
    assert!(reader.read(&layout, 0).unwrap().events.is_empty());
    fs::create_dir_all(layout.events()).unwrap();
    let read = |journal: &str, from| {
        fs::write(JournalFiles::of(&layout).journal, journal).unwrap();
        let part = reader.read(&layout, from).unwrap();
        (part.events.concat(), part.from, part.next)
    };
    assert_eq!(read("{\"a\":1}\n{\"b\"", 0), ("{\"a\":1}".into(), 0, 8));
    assert_eq!(read("{\"a\":1}\n{\"b\":2}\n", 8), ("{\"b\":2}".into(), 8, 16));
    assert_eq!(read("{\"c\":33}\n", 8), ("{\"c\":33}".into(), 0, 9));
}

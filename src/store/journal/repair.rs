//! Finds damage in the plain journal, and repairs it. The state transitions come back from the fact
//! log. Any other event that was hit is left out, since the journal is its only record.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};

use super::files::Draft;
use super::transitions::{event_time, restored_after, transition_on};
use super::{JournalFiles, event_text, lines};
use crate::protocol::EventId;
use crate::store::line_sums::{SumReader, SumWriter, Verdict, sums_path};
use crate::store::{Repair, RepairedFile, keep_copy};
use crate::support::durable::sync_folder;

pub const FROM_THE_LOG: Repair =
    Repair::From("facts.jsonl, less any damaged event that is no state transition");

/// Each state transition of the fact log, oldest first, as a line without its newline.
pub type Transitions = Vec<(EventId, String)>;

pub enum Inspection {
    Sound { events: u64, about_branches: u64, sums: SumWriter },
    Faulty(Repair),
}

/// Checks the journal's lines, which it is given in order.
pub struct Inspector {
    known: SumReader,
    sums: SumWriter,
    events: u64,
    about_branches: u64,
    is_torn: bool,
    is_damaged: bool,
}

impl Inspector {
    pub fn new(files: &JournalFiles) -> io::Result<Self> {
        let (known, sums) = (SumReader::open(&files.journal)?, SumWriter::open(&files.journal)?);
        Ok(Self { known, sums, events: 0, about_branches: 0, is_torn: false, is_damaged: false })
    }

    pub fn check(&mut self, lines: impl BufRead) -> io::Result<()> {
        lines::each(lines, |line| {
            match self.known.judge(line) {
                Verdict::Written => {}
                Verdict::Unknown if event_text(line).is_some() => self.sums.add(line),
                Verdict::Unknown if !line.ends_with(b"\n") => self.is_torn = true,
                Verdict::Unknown | Verdict::Altered => self.is_damaged = true,
            }
            self.events += 1;
            self.about_branches += u64::from(lines::is_about_branches(line));
            Ok(())
        })
    }

    /// If the journal is sound, adds the checksums that its last lines lack.
    pub fn finish(self) -> io::Result<Inspection> {
        let Self { known, mut sums, events, about_branches, .. } = self;
        Ok(if self.is_damaged || known.first_fault().is_some() {
            Inspection::Faulty(FROM_THE_LOG)
        } else if self.is_torn {
            Inspection::Faulty(Repair::TornRecordDropped)
        } else {
            sums.flush()?;
            Inspection::Sound { events, about_branches, sums }
        })
    }
}

pub fn inspect(files: &JournalFiles) -> io::Result<Inspection> {
    let mut inspector = Inspector::new(files)?;
    inspector.check(BufReader::with_capacity(64 << 10, File::open(&files.journal)?))?;
    inspector.finish()
}

/// Writes the journal anew from its sound lines, with each lost transition before the next one.
pub fn rewrite(
    files: &JournalFiles,
    how: Repair,
    transitions: &Transitions,
) -> io::Result<RepairedFile> {
    let copy = keep_copy(&files.journal)?;
    let places: HashMap<_, _> =
        transitions.iter().enumerate().map(|(n, (id, _))| (id, n)).collect();
    let draft = Draft::beside(&files.journal)?;
    let mut to = BufWriter::new(draft.as_file());
    let (mut known, mut next) = (SumReader::open(&files.journal)?, 0);
    let mut newest = Default::default();
    lines::each(BufReader::new(File::open(&files.journal)?), |line| {
        if known.judge(line) == Verdict::Altered || event_text(line).is_none() {
            return Ok(());
        }
        if let Some(&place) = transition_on(line).and_then(|found| places.get(&found.id)) {
            let Some(lost) = transitions.get(next..place) else { return Ok(()) };
            for (_, line) in lost {
                writeln!(to, "{}", restored_after(&mut newest, line)?)?;
            }
            next = place + 1;
        }
        newest = event_time(line);
        to.write_all(line)
    })?;
    to.into_inner()?;
    draft.publish(&files.journal)?;
    fs::remove_file(sums_path(&files.journal))?;
    sync_folder(&files.folder)?;
    Ok(RepairedFile { path: files.journal.clone(), how, copy })
}

//! Works out which records a log and its mirror hold between them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::{Draft, RecordLog, framing, mirror_of};
use crate::store::damage::open_if_present;
use crate::store::mirror::is_json;
use crate::store::{Damaged, Repair, RepairedFile, keep_copy};

/// A power cut loses whole sectors, or the end of one.
const SECTOR_BYTES: u64 = 512;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Damaged(#[from] Damaged),
    #[error("Cannot read {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    #[error("{} was written by a newer Hankweave. Upgrade to go on", .0.display())]
    Newer(PathBuf),
}

impl ReadError {
    pub fn keeping_a_copy(self) -> Self {
        match self {
            Self::Damaged(damaged) => damaged.keeping_a_copy().into(),
            other => other,
        }
    }
}

/// The records of a log and its mirror. Reading them changes nothing and needs no lock.
pub struct LogContents {
    path: PathBuf,
    log: FileScan,
    mirror: FileScan,
    /// How many records there are, with none missing in between.
    record_count: u64,
    has_checksums: bool,
}

#[derive(Clone, Copy)]
struct RecordPosition {
    offset: u64,
    checksum: u32,
}

/// What one of the two files holds.
#[derive(Default)]
struct FileScan {
    file: Option<File>,
    synced: Option<u64>,
    /// The records before the first fault.
    leading: Vec<RecordPosition>,
    /// Those after it, by number.
    later: HashMap<u64, RecordPosition>,
    /// Something follows the leading records.
    has_trailing_data: bool,
    has_zeros: bool,
    /// The expected record number at the last bad line that a crash cannot explain.
    garbled: Option<u64>,
}

impl FileScan {
    fn of(path: &Path) -> io::Result<Self> {
        let Some(file) = open_if_present(path)? else { return Ok(Self::default()) };
        let (mut scan, mut expected) = (Self::default(), 0);
        each_line(&file, |offset, line| {
            if offset == 0
                && let Some(synced) = framing::count_in(line)
            {
                scan.synced = Some(synced);
                return;
            }
            let Some(record) = framing::open(line) else {
                scan.has_trailing_data = true;
                if line.contains(&0) {
                    scan.has_zeros = true;
                } else if line.ends_with(b"\n") {
                    scan.garbled = Some(expected);
                }
                return;
            };
            let place = RecordPosition { offset, checksum: record.checksum };
            scan.has_trailing_data |= record.number != expected;
            expected = record.number.saturating_add(1);
            if scan.has_trailing_data {
                scan.later.insert(record.number, place);
            } else {
                scan.leading.push(place);
            }
        })?;
        Ok(Self { file: Some(file), ..scan })
    }

    /// Scans a format 1 log, which has no checksums, so any JSON line counts as a record.
    fn without_checksums(file: File) -> io::Result<Self> {
        let (mut scan, length) = (Self::default(), file.metadata()?.len());
        each_line(&file, |offset, line| {
            if scan.has_trailing_data {
                return;
            }
            let is_ended = line.ends_with(b"\n");
            if is_ended && is_json(line) {
                return scan.leading.push(RecordPosition { offset, checksum: 0 });
            }
            scan.has_trailing_data = true;
            let is_lost_write = line.iter().rposition(|byte| *byte == 0).is_some_and(|zero| {
                let is_run = line[..=zero].ends_with(&[0, 0]);
                let ends_sector = (offset + zero as u64 + 1).is_multiple_of(SECTOR_BYTES);
                is_run && (ends_sector || offset + line.len() as u64 == length)
            });
            scan.garbled = (is_ended && !is_lost_write).then_some(scan.leading.len() as u64);
        })?;
        Ok(Self { file: Some(file), ..scan })
    }

    fn place(&self, number: u64) -> Option<RecordPosition> {
        self.leading.get(number as usize).or_else(|| self.later.get(&number)).copied()
    }

    fn holds_exactly(&self, records: u64) -> bool {
        !self.has_trailing_data && self.leading.len() as u64 == records
    }

    fn is_garbled_from(&self, number: u64) -> bool {
        self.garbled.is_some_and(|garbled| garbled >= number)
    }
}

fn each_line(mut file: &File, mut visit: impl FnMut(u64, &[u8])) -> io::Result<()> {
    file.rewind()?;
    let (mut reader, mut line, mut offset) = (BufReader::new(file), Vec::new(), 0);
    while reader.read_until(b'\n', &mut line)? > 0 {
        visit(offset, &line);
        // The rest of a line that is being written must not pass for another.
        if !line.ends_with(b"\n") {
            break;
        }
        offset += line.len() as u64;
        line.clear();
    }
    Ok(())
}

impl LogContents {
    /// Fails unless all that is missing is what a crash may take: the records since the last sync.
    pub fn of(path: &Path) -> Result<Self, ReadError> {
        let unreadable = |error| ReadError::Io(path.to_owned(), error);
        // Read the mirror's count first, so that with a run still writing, the log has at least
        // that many records.
        let mirror = FileScan::of(&mirror_of(path))
            .map_err(|error| ReadError::Io(mirror_of(path), error))?;
        let mut log = FileScan::of(path).map_err(unreadable)?;
        let has_checksums = mirror.synced.is_some()
            || [&log, &mirror].iter().any(|it| !it.leading.is_empty() || !it.later.is_empty());
        if !has_checksums && let Some(file) = log.file.take() {
            log = FileScan::without_checksums(file).map_err(unreadable)?;
        }

        let mut record_count = 0;
        loop {
            match (log.place(record_count), mirror.place(record_count)) {
                (None, None) => break,
                (Some(one), Some(other)) if one.checksum != other.checksum => {
                    let fault = format!("differs from its mirror at line {}", record_count + 1);
                    return Err(Damaged::new(path, fault).into());
                }
                _ => record_count += 1,
            }
        }
        let contents = Self { path: path.to_owned(), log, mirror, record_count, has_checksums };
        match contents.log.file {
            _ if !contents.lacks_records() => Ok(contents),
            Some(_) => Err(Damaged::at_line(path, record_count as usize + 1).into()),
            None => Err(Damaged::new(path, "is missing").into()),
        }
    }

    fn lacks_records(&self) -> bool {
        let Self { log, mirror, record_count, .. } = self;
        let has_later_records =
            |scan: &FileScan| scan.later.keys().any(|number| number > record_count);
        match mirror.synced {
            Some(synced) => {
                *record_count < synced.max(1)
                    || [log, mirror].iter().any(|scan| has_later_records(scan) && !scan.has_zeros)
                    || log.is_garbled_from(*record_count) && mirror.is_garbled_from(*record_count)
            }
            None => {
                *record_count == 0
                    || has_later_records(log)
                    || has_later_records(mirror)
                    || log.is_garbled_from(*record_count)
            }
        }
    }

    /// Whether its records have checksums, which those of format 1 do not.
    pub fn has_checksums(&self) -> bool {
        self.has_checksums
    }

    /// Whether the mirror counts the synced records, so that a truncated log would be noticed.
    pub fn has_synced_count(&self) -> bool {
        self.mirror.synced.is_some()
    }

    /// Each record as it was appended, in order.
    pub fn records(&self) -> impl Iterator<Item = Result<Vec<u8>, ReadError>> {
        let mut readers = [&self.log, &self.mirror]
            .map(|scan| (scan, scan.file.as_ref().map(BufReader::new), None::<u64>));
        (0..self.record_count).map(move |number| {
            let found = readers.iter_mut().find_map(|(scan, reader, position)| {
                Some((scan.place(number)?.offset, reader.as_mut()?, position))
            });
            let (offset, reader, position) = found.expect("each whole record is in a file");
            let mut line = Vec::new();
            let mut read = || {
                if *position != Some(offset) {
                    reader.seek(SeekFrom::Start(offset))?;
                }
                *position = Some(offset + reader.read_until(b'\n', &mut line)? as u64);
                Ok(())
            };
            read().map_err(|error| ReadError::Io(self.path.clone(), error))?;
            if !self.has_checksums {
                line.pop();
                return Ok(line);
            }
            let changed = || Damaged::at_line(&self.path, number as usize + 1);
            Ok([framing::open(&line).ok_or_else(changed)?.content, b"}"].concat())
        })
    }

    /// Checks the number under `key` in `header`, which is the first record.
    pub fn check_format(&self, header: &[u8], key: &str, newest: u32) -> Result<(), ReadError> {
        match self.parse::<serde_json::Value>(1, header)?[key].as_u64() {
            Some(format) if format > newest.into() => Err(ReadError::Newer(self.path.clone())),
            Some(format @ 1..) if self.has_checksums == (format > 1) => Ok(()),
            _ => Err(Damaged::at_line(&self.path, 1).into()),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, line: usize, record: &[u8]) -> Result<T, ReadError> {
        serde_json::from_slice(record).map_err(|_| match self.has_checksums {
            // The checksum is right, so a newer version wrote a kind of record that we do not know.
            true => ReadError::Newer(self.path.clone()),
            false => Damaged::at_line(&self.path, line).into(),
        })
    }

    /// Whether both files are as they should be.
    fn is_sound(&self) -> bool {
        self.has_synced_count()
            && [&self.log, &self.mirror].iter().all(|it| it.holds_exactly(self.record_count))
    }

    /// Opens the log for appending, first writing both files anew unless they are sound. `header`
    /// then replaces the first record. The caller holds the execution's lock.
    pub fn repair(&self, header: Option<&[u8]>) -> io::Result<(RecordLog, Vec<RepairedFile>)> {
        if let Some(synced) = self.mirror.synced.filter(|_| self.is_sound()) {
            return Ok((RecordLog::open(&self.path, self.record_count, synced)?, Vec::new()));
        }
        let mut repaired = Vec::new();
        if !self.log.holds_exactly(self.record_count) {
            let is_all_there = self.log.leading.len() as u64 == self.record_count;
            let how = match is_all_there && self.log.garbled.is_none() {
                true => Repair::TornRecordDropped,
                false => Repair::From("its mirror"),
            };
            repaired.push(RepairedFile {
                path: self.path.clone(),
                how,
                copy: keep_copy(&self.path)?,
            });
        }
        // A mirror that is merely behind has lost nothing.
        if self.mirror.has_trailing_data {
            let path = mirror_of(&self.path);
            repaired.push(RepairedFile {
                how: Repair::From("its log"),
                copy: keep_copy(&path)?,
                path,
            });
        }
        let mut draft = Draft::new(&self.path)?;
        for (number, record) in self.records().enumerate() {
            let record = record.map_err(io::Error::other)?;
            draft.push(header.filter(|_| number == 0).unwrap_or(&record))?;
        }
        Ok((draft.publish()?, repaired))
    }
}

//! The private, append-only log that is the truth about an execution: a header with the format
//! version, then one entry per record.

use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::RepairedFile;
use super::record_log::{Draft, LogContents, ReadError, RecordLog};
use crate::protocol::{EventId, Time};
use crate::support::fault_point::{fault_point, tearing_fault_point};

/// Format 1 has the same entries, with no checksums and no mirror.
const FORMAT: u32 = 2;

#[derive(Serialize)]
struct Header {
    format: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry<F> {
    pub at: Time,
    /// The journal's event for this fact, by which a journal that fell behind is repaired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<EventId>,
    pub fact: F,
}

/// The fact log as found on disk. Reading it changes nothing.
pub struct StoredFacts(LogContents);

impl StoredFacts {
    pub fn of(path: &Path) -> Result<Self, ReadError> {
        let contents = LogContents::of(path)?;
        let header = contents.records().next().transpose()?.unwrap_or_default();
        contents.check_format(&header, "format", FORMAT)?;
        Ok(Self(contents))
    }

    /// Whether the log's checksums and count prove it complete and unaltered.
    pub fn is_proven(&self) -> bool {
        self.0.has_synced_count()
    }

    /// Each entry, with the number of its line.
    pub fn entries<F: DeserializeOwned>(
        &self,
    ) -> impl Iterator<Item = Result<(usize, Entry<F>), ReadError>> {
        let records = (1..).zip(self.0.records()).skip(1);
        records.map(|(line, record)| Ok((line, self.0.parse(line, &record?)?)))
    }

    /// Repairs the log, and brings it to the present format. The caller holds the execution's lock.
    pub fn open(&self) -> io::Result<(FactLog, Vec<RepairedFile>)> {
        let (log, repaired) = self.0.repair(Some(&header()?))?;
        Ok((FactLog(log), repaired))
    }
}

pub struct FactLog(RecordLog);

impl FactLog {
    pub fn exists(path: &Path) -> bool {
        RecordLog::exists(path)
    }

    /// The whole log appears at once, or not at all.
    pub fn create<F: Serialize>(path: &Path, entries: &[Entry<F>]) -> io::Result<()> {
        let mut draft = Draft::new(path)?;
        draft.push(&header()?)?;
        for entry in entries {
            draft.push(&serde_json::to_vec(entry)?)?;
        }
        fault_point("facts.create");
        draft.publish().map(drop)
    }

    /// The entry survives the death of this process; [`FactLog::sync`] makes it survive a power cut.
    pub fn append<F: Serialize>(&mut self, entry: &Entry<F>) -> io::Result<()> {
        fault_point("facts.append");
        self.0.append(&serde_json::to_vec(entry)?, |path| tearing_fault_point("facts.torn", path))
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if self.0.is_synced() {
            return Ok(());
        }
        fault_point("facts.sync");
        self.0.sync()
    }
}

fn header() -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&Header { format: FORMAT })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn read(path: &Path) -> Result<Vec<String>, ReadError> {
        StoredFacts::of(path)?.entries().map(|entry| Ok(entry?.1.fact)).collect()
    }

    #[test]
    fn format_1_is_read_and_goes_on_as_format_2() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("facts.jsonl");
        let entry = |fact| Entry { at: Time::default(), event: None, fact };
        let one = serde_json::to_string(&entry("one")).unwrap();
        fs::write(&path, format!("{{\"format\":1}}\n{one}\n")).unwrap();
        let (mut log, repaired) = StoredFacts::of(&path).unwrap().open().unwrap();
        log.append(&entry("two")).unwrap();
        assert!(repaired.is_empty() && StoredFacts::of(&path).unwrap().is_proven());
        assert_eq!(read(&path).unwrap(), ["one", "two"]);
    }

    #[test]
    fn damage_and_newer_formats_are_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("facts.jsonl");
        let refusal = || read(&path).unwrap_err().to_string();
        for (text, cause) in [
            ("{\"format\":1}\n{]\n", "damaged at line 2"),
            ("{\"format\":1}\n{}\n", "damaged at line 2"),
            ("{\"format\":2}\n", "damaged at line 1"),
            ("", "damaged at line 1"),
            ("{\"format\":3}\n", "a newer Hankweave"),
        ] {
            fs::write(&path, text).unwrap();
            assert!(refusal().contains(cause), "{text}");
        }
        FactLog::create(&path, &[Entry { at: Time::default(), event: None, fact: 7 }]).unwrap();
        assert!(refusal().contains("a newer Hankweave"));
    }
}

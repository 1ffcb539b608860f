//! The private, append-only log that is the truth about an execution: a header line with the format
//! version, then one JSON entry per line.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{replace_file, sync_folder};
use crate::fault_point::{fault_point, tearing_fault_point};
use crate::protocol::{EventId, Time};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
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

/// How much of a log is whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    length: u64,
    /// A crash left part of an entry after it.
    pub torn: bool,
}

pub struct FactLog {
    path: PathBuf,
    file: File,
    unsynced: bool,
}

impl FactLog {
    /// The whole log appears at once, or not at all.
    pub fn create<F: Serialize>(path: &Path, entries: &[Entry<F>]) -> io::Result<()> {
        let mut bytes = line(&Header { format: FORMAT })?;
        for entry in entries {
            bytes.extend(line(entry)?);
        }
        fault_point("facts.create");
        replace_file(path, &bytes)?;
        path.parent().map_or(Ok(()), sync_folder)
    }

    pub fn read<F: DeserializeOwned>(
        path: &Path,
        mut visit: impl FnMut(Entry<F>) -> anyhow::Result<()>,
    ) -> anyhow::Result<Extent> {
        let mut reader = BufReader::new(File::open(path)?);
        let mut text = Vec::new();
        let mut length = reader.read_until(b'\n', &mut text)? as u64;
        let Header { format } = serde_json::from_slice(&text).context("line 1 is damaged")?;
        ensure!(format == FORMAT, "it has format {format}, so a newer Hankweave wrote it");
        for number in 2.. {
            text.clear();
            let read = reader.read_until(b'\n', &mut text)?;
            if !text.ends_with(b"\n") {
                return Ok(Extent { length, torn: read > 0 });
            }
            match serde_json::from_slice(&text) {
                Ok(entry) => visit(entry).with_context(|| format!("line {number} is damaged"))?,
                // A power cut can leave zeros where the writes since the last sync should be.
                Err(_) if text.contains(&0) => break,
                Err(error) => {
                    bail!("line {number} is damaged, or a newer Hankweave wrote it: {error}")
                }
            }
            length += read as u64;
        }
        Ok(Extent { length, torn: true })
    }

    /// Drops whatever lies beyond `extent`.
    pub fn open(path: &Path, extent: Extent) -> io::Result<Self> {
        let file = OpenOptions::new().append(true).open(path)?;
        if extent.torn {
            file.set_len(extent.length)?;
        }
        Ok(Self { path: path.to_owned(), file, unsynced: false })
    }

    /// The entry survives the death of this process; [`FactLog::sync`] makes it survive a power cut.
    pub fn append<F: Serialize>(&mut self, entry: &Entry<F>) -> io::Result<()> {
        self.unsynced = true;
        fault_point("facts.append");
        self.file.write_all(&line(entry)?)?;
        tearing_fault_point("facts.torn", &self.path);
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.unsynced) {
            fault_point("facts.sync");
            self.file.sync_data()?;
        }
        Ok(())
    }
}

fn line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(value)?;
    bytes.push(b'\n');
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn entry(fact: &str) -> Entry<String> {
        Entry { at: Time::default(), event: None, fact: fact.into() }
    }

    fn read(path: &Path) -> anyhow::Result<(Vec<String>, Extent)> {
        let mut facts = Vec::new();
        let extent = FactLog::read(path, |entry| {
            facts.push(entry.fact);
            Ok(())
        })?;
        Ok((facts, extent))
    }

    #[test]
    fn a_log_cut_anywhere_loses_only_its_torn_entry() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("facts.jsonl");
        FactLog::create(&path, &[entry("one")]).unwrap();
        let whole = fs::read(&path).unwrap();
        let last = line(&entry("größer")).unwrap();
        let tails =
            (1..last.len()).map(|cut| last[..cut].to_vec()).chain([[&[0; 9], &last[..]].concat()]);
        for tail in tails {
            fs::write(&path, [&whole[..], &tail].concat()).unwrap();
            let (_, extent) = read(&path).unwrap();
            assert!(extent.torn);
            FactLog::open(&path, extent).unwrap().append(&entry("two")).unwrap();
            assert_eq!(read(&path).unwrap().0, ["one", "two"]);
        }
    }

    #[test]
    fn damage_and_newer_formats_are_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("facts.jsonl");
        for (text, cause) in
            [("{\"format\":1}\n{]\n", "line 2 is damaged"), ("{\"format\":2}\n", "format 2")]
        {
            fs::write(&path, text).unwrap();
            assert!(read(&path).unwrap_err().to_string().contains(cause));
        }
    }
}

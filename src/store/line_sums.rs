//! Checksums for a file of lines whose format is public and has no field for them: four bytes a
//! line, in a file beside it. A line is written before its sum, so the last lines may have none.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::damage::{checksum, open_if_present, sidecar_path};

const SUM_BYTES: usize = 4;

pub fn sums_path(lines: &Path) -> PathBuf {
    sidecar_path(lines, "sums")
}

fn sum(line: &[u8]) -> u32 {
    checksum(line.strip_suffix(b"\n").unwrap_or(line))
}

#[derive(Debug)]
pub struct SumWriter {
    file: File,
    pending: Vec<u8>,
}

impl SumWriter {
    /// Opens the sums for appending, dropping a partly written last one.
    pub fn open(lines: &Path) -> io::Result<Self> {
        let file = File::options().append(true).create(true).mode(0o600).open(sums_path(lines))?;
        let length = file.metadata()?.len();
        file.set_len(length - length % SUM_BYTES as u64)?;
        Ok(Self { file, pending: Vec::new() })
    }

    pub fn add(&mut self, line: &[u8]) {
        self.pending.extend(sum(line).to_le_bytes());
    }

    /// Call it after the lines themselves have been written.
    pub fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&std::mem::take(&mut self.pending))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Written,
    /// No remaining sum matches the line, so it was changed or duplicated.
    Altered,
    /// The line comes after the last sum.
    Unknown,
}

/// Judges the lines of a file, in order.
#[derive(Debug, Default)]
pub struct SumReader {
    sums: Vec<u32>,
    /// How many lines from the start were as written.
    matched: usize,
    /// Set at the first mismatch: how many times each remaining sum is still expected.
    awaited: Option<HashMap<u32, usize>>,
}

impl SumReader {
    /// If the file may be growing, call this before reading its lines.
    pub fn open(lines: &Path) -> io::Result<Self> {
        let path = sums_path(lines);
        let bytes = open_if_present(&path)?.map(|_| fs::read(&path)).transpose()?;
        let bytes = bytes.unwrap_or_default();
        let sums = bytes.as_chunks::<SUM_BYTES>().0.iter().map(|sum| u32::from_le_bytes(*sum));
        Ok(Self { sums: sums.collect(), ..Self::default() })
    }

    pub fn judge(&mut self, line: &[u8]) -> Verdict {
        if self.awaited.is_none() {
            match self.sums.get(self.matched) {
                None => return Verdict::Unknown,
                Some(&expected) if expected == sum(line) => {
                    self.matched += 1;
                    return Verdict::Written;
                }
                Some(_) => {}
            }
        }
        let awaited = self.awaited.get_or_insert_with(|| {
            let mut awaited = HashMap::new();
            self.sums[self.matched..].iter().for_each(|sum| *awaited.entry(*sum).or_default() += 1);
            awaited
        });
        match awaited.get_mut(&sum(line)) {
            Some(count @ 1..) => {
                *count -= 1;
                Verdict::Written
            }
            _ => Verdict::Altered,
        }
    }

    /// Passes a line that is too long to judge.
    pub fn skip(&mut self) {
        self.matched += usize::from(self.awaited.is_none());
    }

    /// After the last line: the number of the first that was altered, moved or lost, from 1.
    pub fn first_fault(&self) -> Option<usize> {
        (self.matched < self.sums.len()).then_some(self.matched + 1)
    }
}

//! Reading a journal in either direction, with no more than a line in memory.

use std::fs::File;
use std::io::{self, BufRead};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::de::IgnoredAny;

/// The event on a line, or `None` for the blank and damaged lines that every reader skips.
pub fn event_text(line: &[u8]) -> Option<&str> {
    let text = str::from_utf8(line.trim_ascii()).ok()?;
    (text.starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok()).then_some(text)
}

/// Visits each line, with its newline if it has one.
pub fn each<E: From<io::Error>>(
    mut reader: impl BufRead,
    mut visit: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut line = Vec::new();
    while reader.read_until(b'\n', &mut line)? > 0 {
        visit(&line)?;
        line.clear();
    }
    Ok(())
}

/// The pieces between a file's newlines, last first. The first is empty if the file ends with one.
pub struct Backwards<'a> {
    file: &'a File,
    /// How much of the file's start has not been read.
    unread: u64,
    /// Read but not yet returned; `None` at the end.
    pending: Option<Vec<u8>>,
}

impl<'a> Backwards<'a> {
    const BLOCK: usize = 16 * 1024;

    pub fn new(file: &'a File, length: u64) -> Self {
        Self { file, unread: length, pending: Some(Vec::new()) }
    }
}

impl Iterator for Backwards<'_> {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut pending = self.pending.take()?;
        loop {
            if let Some(newline) = pending.iter().rposition(|&byte| byte == b'\n') {
                let line = pending.split_off(newline + 1);
                pending.pop();
                self.pending = Some(pending);
                return Some(Ok(line));
            }
            if self.unread == 0 {
                return Some(Ok(pending));
            }
            // Doubling keeps the work linear in the length of a long line.
            let size = self.unread.min(pending.len().max(Self::BLOCK) as u64);
            self.unread -= size;
            let mut block = vec![0; size as usize];
            if let Err(error) = self.file.read_exact_at(&mut block, self.unread) {
                return Some(Err(error));
            }
            block.append(&mut pending);
            pending = block;
        }
    }
}

/// `line` is an event, whose own type comes before any in its data.
pub fn is_about_branches(line: impl AsRef<[u8]>) -> bool {
    static KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""type":""#));
    let line = line.as_ref();
    KEY.find(line).is_some_and(|at| line[at + KEY.needle().len()..].starts_with(b"branch."))
}

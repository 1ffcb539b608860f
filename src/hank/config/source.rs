//! The text of a file that the user wrote.

use std::fs;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The largest hank, settings, sentinel or prompt file.
pub const MAX_FILE_BYTES: u64 = 8 << 20;

/// Each message continues a sentence that starts with the file's name.
#[derive(Debug, thiserror::Error)]
pub enum ReadFault {
    #[error("does not exist")]
    Missing,
    #[error("is not a regular file")]
    NotRegular,
    #[error("is not readable: {0}")]
    Unreadable(io::Error),
    #[error("is larger than the limit of 8 MiB")]
    TooLarge,
    #[error("holds NUL bytes, so it is binary or UTF-16; save it as UTF-8 text")]
    NotText,
    #[error("is not valid UTF-8 at line {line}; save it as UTF-8 text")]
    NotUtf8 { line: usize },
}

impl From<io::Error> for ReadFault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Self::Missing,
            _ => Self::Unreadable(error),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Source {
    pub path: PathBuf,
    /// With no byte order mark, and `\n` for every line end.
    pub text: String,
    /// The SHA-256 of the bytes on disk.
    pub hash: String,
}

impl Source {
    /// Text that stands for the file at `path`.
    pub fn of_text(path: &Path, text: &str) -> Self {
        Self { path: path.into(), text: text.into(), hash: crate::support::digest::sha256(text) }
    }

    pub fn read(path: &Path) -> Result<Self, ReadFault> {
        // Asked first, because opening a pipe would wait for its writer.
        if !fs::metadata(path)?.is_file() {
            return Err(ReadFault::NotRegular);
        }
        let mut bytes = Vec::new();
        fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(ReadFault::TooLarge);
        }
        Self::decode(path, &bytes)
    }

    /// The file at `path`, whose bytes the caller has read.
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self, ReadFault> {
        if bytes.contains(&0) {
            return Err(ReadFault::NotText);
        }
        let line_of = |offset: usize| bytes[..offset].split(|byte| *byte == b'\n').count();
        let text = str::from_utf8(bytes)
            .map_err(|error| ReadFault::NotUtf8 { line: line_of(error.valid_up_to()) })?;
        Ok(Self {
            path: path.to_owned(),
            text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"),
            hash: crate::support::digest::sha256(bytes),
        })
    }
}

/// A stretch of a file.
#[derive(Debug, Clone)]
pub struct Place {
    pub source: Arc<Source>,
    pub span: Range<usize>,
}

impl Place {
    /// Counted from 1.
    pub fn line(&self) -> usize {
        self.source.text[..self.span.start].matches('\n').count() + 1
    }

    /// Counted from 1, in characters.
    pub fn column(&self) -> usize {
        self.source.text[..self.span.start].chars().rev().take_while(|&c| c != '\n').count() + 1
    }
}

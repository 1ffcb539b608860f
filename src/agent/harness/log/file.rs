//! Reading and appending the lines of an agent log.

use std::borrow::Cow;
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::line::Line;
use crate::protocol::Time;
use crate::store::line_sums::{SumReader, SumWriter, Verdict, sums_path};
use crate::support::blocking::blocking;
use crate::support::secrets;

/// Enough for a tool result that holds a large PDF twice, in base 64.
pub const MAX_LINE_BYTES: usize = 64 << 20;

/// One line, both as it was written and as we understand it.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub json: Value,
    pub line: Line,
}

impl Entry {
    pub fn new(json: Value) -> Self {
        Self { line: Line::deserialize(&json).unwrap_or(Line::Other), json }
    }

    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        let mut json = parse_unmasked(bytes)?;
        secrets::mask_value(&mut json);
        Ok(Self::new(json))
    }
}

/// One JSON object that another program wrote.
pub fn parse_unmasked(bytes: &[u8]) -> serde_json::Result<Value> {
    let text = String::from_utf8_lossy(bytes);
    let object = serde_json::from_str(&text);
    object.or_else(|_| serde_json::from_str(&without_lone_surrogates(&text))).map(Value::Object)
}

/// JavaScript writes half of a character as an escape when it cuts text through an emoji.
fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let source = r"(?i)\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2})|\\)";
        Regex::new(source).expect("a fixed pattern")
    });
    ESCAPE.replace_all(json, |escape: &Captures| match escape.get(1) {
        Some(_) => char::REPLACEMENT_CHARACTER.to_string(),
        None => escape[0].to_owned(),
    })
}

/// Its errors name the log.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    file: File,
    /// `None` for an older log that has no checksums.
    sums: Option<SumWriter>,
}

impl Writer {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_at_line_start(path).map_err(|error| cannot_write(path, &error))
    }

    fn open_at_line_start(path: &Path) -> io::Result<Self> {
        let mut file = OpenOptions::new().create(true).read(true).append(true).open(path)?;
        // A line that a crash tore must not swallow the next one.
        if let Some(last) = file.metadata()?.len().checked_sub(1) {
            let mut byte = [0];
            file.read_exact_at(&mut byte, last)?;
            if byte != *b"\n" {
                file.write_all(b"\n")?;
            }
        }
        let has_sums = file.metadata()?.len() == 0 || sums_path(path).exists();
        Ok(Self {
            path: path.into(),
            file,
            sums: has_sums.then(|| SumWriter::open(path)).transpose()?,
        })
    }

    /// [`Self::open`] for async callers.
    pub async fn open_async(path: &Path) -> io::Result<Self> {
        let path = path.to_owned();
        blocking(move || Self::open(&path)).await
    }

    /// Writes a [`Line`], or any JSON object, with the present time as its `timestamp`.
    pub fn append(&mut self, line: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_value(line)?;
        self.write(json).map_err(|error| cannot_write(&self.path, &error))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn write(&mut self, mut json: Value) -> io::Result<()> {
        if let Some(object) = json.as_object_mut() {
            object.insert("timestamp".into(), Time::now().to_string().into());
        }
        let mut bytes = secrets::mask_json(json.to_string()).into_bytes();
        bytes.push(b'\n');
        self.file.write_all(&bytes)?;
        self.sums.as_mut().map_or(Ok(()), |sums| {
            sums.add(&bytes);
            sums.flush()
        })
    }
}

fn cannot_write(log: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("Cannot write {}: {error}", log.display()))
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The reader yields nothing further.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("line {0} is longer than {max} MiB", max = MAX_LINE_BYTES >> 20)]
    TooLong(usize),
    #[error("line {} is not a JSON object: {}", .0, .1.to_string().replace("line 1 column", "column"))]
    Malformed(usize, serde_json::Error),
    #[error("line {0} is not as it was written")]
    Altered(usize),
}

/// The undamaged lines of a log, for callers that can ignore damage.
pub fn lines(path: &Path) -> impl Iterator<Item = Line> + use<> {
    Reader::verifying(path).into_iter().flatten().flatten().map(|entry| entry.line)
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{} is damaged at line {line}. Put it back from a backup, or correct it and delete {}",
    path.display(),
    sums_path(path).display()
)]
pub struct DamagedLog {
    pub path: PathBuf,
    line: usize,
}

/// Fails unless the log is as it was written, but for a torn last line. One with no checksums, such
/// as a person writes, need only be JSON. An attempt that started no agent has no log.
pub fn check(path: &Path) -> Result<(), DamagedLog> {
    let damaged = |line| Err(DamagedLog { path: path.to_owned(), line });
    let Ok(mut reader) = Reader::verifying(path) else {
        return if path.exists() || sums_path(path).exists() { damaged(1) } else { Ok(()) };
    };
    while let Some(entry) = reader.next() {
        if !matches!(entry, Ok(_) | Err(ReadError::TooLong(_))) && !reader.is_torn {
            return damaged(reader.sums.first_fault().unwrap_or(usize::MAX).min(reader.number));
        }
    }
    reader.sums.first_fault().map_or(Ok(()), damaged)
}

/// Yields each line that is not blank, holding one at a time in memory. It goes on after a bad one.
#[derive(Debug)]
pub struct Reader {
    file: Option<BufReader<File>>,
    number: usize,
    sums: SumReader,
    /// The line that was read last has no newline.
    is_torn: bool,
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = Some(BufReader::new(File::open(path)?));
        Ok(Self { file, number: 0, sums: SumReader::default(), is_torn: false })
    }

    /// Like [`Self::open`], but a line that fails its checksum is an error too.
    pub fn verifying(path: &Path) -> io::Result<Self> {
        Ok(Self { sums: SumReader::open(path)?, ..Self::open(path)? })
    }

    /// The number of the last line read, counted from 1.
    pub fn line_number(&self) -> usize {
        self.number
    }

    fn read(&mut self) -> Result<Option<Entry>, ReadError> {
        let Some(file) = &mut self.file else { return Ok(None) };
        loop {
            let mut bytes = Vec::new();
            if file.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
                return Ok(None);
            }
            self.number += 1;
            if bytes.len() > MAX_LINE_BYTES && !bytes.ends_with(b"\n") {
                file.skip_until(b'\n')?;
                self.sums.skip();
                return Err(ReadError::TooLong(self.number));
            }
            self.is_torn = !bytes.ends_with(b"\n");
            if self.sums.judge(&bytes) == Verdict::Altered {
                return Err(ReadError::Altered(self.number));
            }
            let content = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
            if !content.is_empty() {
                let entry = Entry::parse(content);
                return entry.map(Some).map_err(|error| ReadError::Malformed(self.number, error));
            }
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Entry, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        let item = self.read();
        if matches!(item, Err(ReadError::Io(_))) {
            self.file = None;
        }
        item.transpose()
    }
}

/// The path of another file of the attempt whose agent log is `log`.
pub fn beside_log(log: &Path, suffix: &str) -> PathBuf {
    let name = log.file_name().unwrap_or_default().to_string_lossy();
    log.with_file_name(format!("{}-{suffix}", name.strip_suffix("-claude.log").unwrap_or(&name)))
}

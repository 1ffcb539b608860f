//! A command's output in flat memory: its two ends for the model, and a capped copy on disk.

use std::io;
use std::path::{Path, PathBuf};

use tokio::fs::{self, File};
use tokio::io::AsyncWriteExt;

use super::excerpt::{MAX_LINES, add_note};
use super::output::Output;
use super::scope::Scope;
use crate::support::digest::Sha256;
use crate::support::secrets;

pub const MAX_FILE_BYTES: usize = 32 << 20;
const MAX_FOLDER_BYTES: usize = 1 << 30;

/// The folder of outputs that were too long to show.
pub struct Spills {
    folder: PathBuf,
    bytes_left: usize,
}

impl Spills {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, bytes_left: MAX_FOLDER_BYTES }
    }

    pub fn folder_unless_full(&self) -> io::Result<&Path> {
        match self.bytes_left {
            0 => Err(io::Error::other("too much output is saved already")),
            _ => Ok(&self.folder),
        }
    }

    /// Counts a file that was written into the folder by other means.
    pub async fn charge(&mut self, file: &Path) {
        let size = fs::metadata(file).await.map_or(0, |file| file.len());
        self.bytes_left = self.bytes_left.saturating_sub(size as usize);
    }
}

pub struct Capture<'a> {
    max_bytes: usize,
    total: usize,
    /// The first `max_bytes`.
    head: Vec<u8>,
    /// At least the last `max_bytes`.
    tail: Vec<u8>,
    spills: &'a mut Spills,
    /// Begun once `head` cannot hold everything.
    spill: Option<io::Result<Spill>>,
}

impl<'a> Capture<'a> {
    pub fn new(max_bytes: usize, spills: &'a mut Spills) -> Self {
        Self { max_bytes, total: 0, head: Vec::new(), tail: Vec::new(), spills, spill: None }
    }

    pub async fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len();
        let (fitting, rest) = bytes.split_at(bytes.len().min(self.max_bytes - self.head.len()));
        self.head.extend(fitting);
        self.tail.extend(bytes);
        if self.tail.len() > 2 * self.max_bytes {
            self.tail.drain(..self.tail.len() - self.max_bytes);
        }
        if rest.is_empty() {
            return;
        }
        if self.spill.is_none() {
            self.spill = Some(Spill::begin(self.spills, &self.head).await);
        }
        if let Some(Ok(spill)) = &mut self.spill
            && let Err(error) = spill.write(rest).await
        {
            self.spill = Some(Err(error));
        }
    }

    /// The text to show, and, if that is an excerpt, the file with the full output.
    pub async fn finish(self) -> (String, Option<PathBuf>) {
        let head = String::from_utf8_lossy(&self.head);
        let spill = match self.spill {
            Some(spill) => spill,
            None if head.len() <= self.max_bytes && head.lines().count() <= MAX_LINES => {
                return (head.into_owned(), None);
            }
            None => Spill::begin(self.spills, &self.head).await,
        };
        let mut whole = None;
        let rest = match async { spill?.keep(self.spills).await }.await {
            Ok((path, saved)) if saved == self.total => {
                format!("All of it is in {}", whole.insert(path).display())
            }
            Ok((path, saved)) => format!("Only the first {saved} are in {}", path.display()),
            Err(error) => format!("It could not be saved: {error}"),
        };
        // The end of the output usually holds the outcome, so it gets the most space.
        let mut text = first(&head, MAX_LINES / 4, self.max_bytes / 4).to_owned();
        add_note(&mut text, &format!("Cut here: the output has {} bytes. {rest}", self.total));
        let tail = String::from_utf8_lossy(&self.tail);
        (format!("{text}\n{}", last(&tail, MAX_LINES / 4 * 3, self.max_bytes / 4 * 3)), whole)
    }
}

fn first(text: &str, lines: usize, bytes: usize) -> &str {
    let length = text.split_inclusive('\n').take(lines).map(str::len).sum::<usize>();
    &text[..text.floor_char_boundary(length.min(bytes))]
}

fn last(text: &str, lines: usize, bytes: usize) -> &str {
    let length = text.split_inclusive('\n').rev().take(lines).map(str::len).sum::<usize>();
    &text[text.ceil_char_boundary(text.len() - length.min(bytes))..]
}

struct Spill {
    file: File,
    draft: PathBuf,
    hash: Sha256,
    saved: usize,
    limit: usize,
}

impl Spill {
    async fn begin(spills: &Spills, head: &[u8]) -> io::Result<Self> {
        fs::create_dir_all(spills.folder_unless_full()?).await?;
        let draft = spills.folder.join("running.txt");
        let file = File::create(&draft).await?;
        let limit = spills.bytes_left.min(MAX_FILE_BYTES);
        let mut spill = Self { file, draft, hash: Sha256::default(), saved: 0, limit };
        spill.write(head).await?;
        Ok(spill)
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let bytes = &bytes[..bytes.len().min(self.limit - self.saved)];
        self.hash.update(bytes);
        self.saved += bytes.len();
        self.file.write_all(bytes).await
    }

    /// Named after its content, so that equal outputs give equal results and share a file.
    async fn keep(mut self, spills: &mut Spills) -> io::Result<(PathBuf, usize)> {
        self.file.flush().await?;
        let path = spills.folder.join(format!("{}.txt", &self.hash.hex()[..12]));
        fs::rename(&self.draft, &path).await?;
        spills.bytes_left -= self.saved;
        Ok((path, self.saved))
    }
}

/// Cuts a long text as a command's output is cut, and keeps the whole.
pub async fn capped(output: Output, scope: &Scope, spills: &mut Spills) -> Output {
    let mut capture = Capture::new(scope.max_bytes, spills);
    capture.push(secrets::mask(&output.text).as_bytes()).await;
    Output { text: capture.finish().await.0, ..output }
}

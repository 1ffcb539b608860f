//! Where a command's output goes: its log file, and its newest line for clients.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use super::CommandContext;
use crate::protocol::{EventBody, OutputStream};
use crate::support::clock::Instant;
use crate::support::process::Exit;

pub(super) const MAX_LOG_BYTES: u64 = 64 << 20;
const MAX_LINE_CHARS: usize = 500;
const LINE_INTERVAL: Duration = Duration::from_secs(1);

/// The newest whole line of one stream, which clients get once a second and at the end.
pub struct LatestLine {
    stream: OutputStream,
    /// The start of a line that has not ended yet.
    open: Vec<u8>,
    pub line: String,
    is_sent: bool,
    next_send: Instant,
}

impl LatestLine {
    pub fn new(stream: OutputStream) -> Self {
        Self {
            stream,
            open: Vec::new(),
            line: String::new(),
            is_sent: true,
            next_send: Instant::now(),
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
        self.open.extend_from_slice(bytes);
        if let Some(end) = self.open.iter().rposition(is_break) {
            if let Some(line) =
                self.open[..end].rsplit(is_break).find(|it| !it.trim_ascii().is_empty())
            {
                let line = String::from_utf8_lossy(line.trim_ascii_end());
                self.line = line.chars().take(MAX_LINE_CHARS).collect();
                self.is_sent = false;
            }
            self.open.drain(..=end);
        }
        self.open.truncate(MAX_LINE_CHARS * 4);
    }

    pub fn due(&self) -> Option<Instant> {
        (!self.is_sent).then_some(self.next_send)
    }

    pub fn take(&mut self, context: &CommandContext, command_index: usize) -> Option<EventBody> {
        self.due()?;
        (self.is_sent, self.next_send) = (true, Instant::now() + LINE_INTERVAL);
        let log = context.log.strip_prefix(context.layout.root()).unwrap_or(&context.log);
        Some(EventBody::RigOutput {
            codon_id: context.codon.clone(),
            stream: self.stream,
            line: self.line.clone(),
            command_index,
            source: context.source,
            log: log.to_string_lossy().into_owned(),
        })
    }
}

/// Trouble with the log never fails a command.
pub struct Log {
    /// `None` once full or broken.
    file: Option<File>,
    bytes_left: u64,
    is_mid_line: bool,
}

impl Log {
    pub async fn open(path: &Path) -> Self {
        let opened = async {
            tokio::fs::create_dir_all(path.parent().unwrap_or(path)).await?;
            let file = File::options().create(true).append(true).open(path).await?;
            let bytes_left = MAX_LOG_BYTES.saturating_sub(file.metadata().await?.len());
            io::Result::Ok(Self {
                file: (bytes_left > 0).then_some(file),
                bytes_left,
                is_mid_line: false,
            })
        };
        opened.await.unwrap_or_else(|error| {
            tracing::warn!("Cannot write {}: {error}", path.display());
            Self { file: None, bytes_left: 0, is_mid_line: false }
        })
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        let Some(file) = &mut self.file else { return };
        let kept = &bytes[..bytes.len().min(self.bytes_left as usize)];
        self.bytes_left -= kept.len() as u64;
        self.is_mid_line = !kept.ends_with(b"\n");
        let written = async {
            file.write_all(kept).await?;
            if self.bytes_left == 0 {
                let note = format!("\n[output past {} MiB is not kept]\n", MAX_LOG_BYTES >> 20);
                file.write_all(note.as_bytes()).await?;
            }
            file.flush().await
        };
        let written = written.await;
        if let Err(error) = &written {
            tracing::warn!("Cannot write a command's log: {error}");
        }
        if written.is_err() || self.bytes_left == 0 {
            self.file = None;
        }
    }

    pub async fn close(mut self, exit: Exit) {
        let line_break = if self.is_mid_line { "\n" } else { "" };
        self.write(format!("{line_break}[{exit}]\n").as_bytes()).await;
    }
}

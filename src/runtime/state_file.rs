//! Keeps `state.json` close behind the log, at a cost per event that does not grow with the run.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;

use crate::engine::Engine;
use crate::protocol::{StateFile, Time};
use crate::store::Layout;
use crate::support::clock::Instant;
use crate::support::durable::replace_file_with;
use crate::support::fault_point::fault_point;
use crate::support::secrets;

const SHORTEST_DELAY: Duration = Duration::from_millis(100);
/// A branch has no clients, and most end sooner than this.
const SHORTEST_DELAY_IN_BRANCH: Duration = Duration::from_secs(2);
/// After a write of a large file, the next waits this many times as long as that write took.
const DELAY_PER_WRITE_TIME: u32 = 50;
const SMALL_BYTES: usize = 256 * 1024;

pub struct StateWriter {
    path: PathBuf,
    due: Option<Time>,
    shortest_delay: Duration,
    delay: Duration,
    bytes: usize,
    /// Of the text that was written last. Many facts do not show in it.
    hash: Option<u64>,
}

impl StateWriter {
    pub fn new(layout: &Layout, is_branch: bool) -> Self {
        let delay = if is_branch { SHORTEST_DELAY_IN_BRANCH } else { SHORTEST_DELAY };
        Self { path: layout.state(), due: None, shortest_delay: delay, delay, bytes: 0, hash: None }
    }

    pub fn changed(&mut self, now: Time) {
        self.due.get_or_insert(now + self.delay);
    }

    pub fn due(&self) -> Option<Time> {
        self.due
    }

    pub fn is_small(&self) -> bool {
        self.bytes < SMALL_BYTES
    }

    /// Does nothing if the file is current.
    pub fn write(&mut self, engine: &Engine) -> anyhow::Result<()> {
        if self.due.take().is_none() {
            return Ok(());
        }
        let began = Instant::now();
        let (state, mut text) = (engine.state_file(), TextSummary::new());
        stream(&state, &mut text)?;
        let hash = text.hasher.finish();
        if self.hash != Some(hash) {
            self.replace(&state, text.has_secret)?;
        }
        (self.bytes, self.hash) = (text.bytes, Some(hash));
        if !self.is_small() {
            self.delay = self.shortest_delay.max(began.elapsed() * DELAY_PER_WRITE_TIME);
        }
        Ok(())
    }

    fn replace(&self, state: &StateFile, has_secret: bool) -> anyhow::Result<()> {
        // The backup is for other programs that look for one; ours is the log.
        let backup = self.path.with_extension("json.bak");
        let _ = fs::remove_file(&backup);
        fault_point("state.backup");
        let _ = fs::hard_link(&self.path, &backup);
        fault_point("state.write");
        let replaced = replace_file_with(&self.path, |file| match has_secret {
            true => {
                file.write_all(secrets::mask_json(serde_json::to_string_pretty(state)?).as_bytes())
            }
            false => stream(state, file),
        });
        replaced.with_context(|| format!("Cannot write {}", self.path.display()))
    }
}

/// Held whole, the text of a long run would take more memory than its history does.
fn stream(state: &StateFile, to: &mut dyn Write) -> io::Result<()> {
    let mut buffered = BufWriter::with_capacity(1 << 16, to);
    serde_json::to_writer_pretty(&mut buffered, state)?;
    buffered.flush()
}

struct TextSummary {
    hasher: DefaultHasher,
    bytes: usize,
    search: secrets::Search,
    has_secret: bool,
}

impl TextSummary {
    fn new() -> Self {
        Self {
            hasher: DefaultHasher::new(),
            bytes: 0,
            search: secrets::search(),
            has_secret: false,
        }
    }
}

impl Write for TextSummary {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        self.hasher.write(piece);
        self.bytes += piece.len();
        self.has_secret = self.has_secret || self.search.write_all(piece).is_err();
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

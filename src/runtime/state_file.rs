//! Keeps `state.json` close behind the log, at a cost per event that does not grow with the run.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;

use crate::engine::Engine;
use crate::protocol::Time;
use crate::store::Layout;
use crate::support::clock::Instant;
use crate::support::durable::replace_file;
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
        let text = secrets::mask_json(serde_json::to_string_pretty(&engine.state_file())?);
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&text);
        if self.hash != Some(hash) {
            self.replace(&text)?;
        }
        (self.bytes, self.hash) = (text.len(), Some(hash));
        if !self.is_small() {
            self.delay = self.shortest_delay.max(began.elapsed() * DELAY_PER_WRITE_TIME);
        }
        Ok(())
    }

    fn replace(&self, text: &str) -> anyhow::Result<()> {
        // The backup is for other programs that look for one; ours is the log.
        let backup = self.path.with_extension("json.bak");
        let _ = fs::remove_file(&backup);
        fault_point("state.backup");
        let _ = fs::hard_link(&self.path, &backup);
        fault_point("state.write");
        replace_file(&self.path, text.as_bytes())
            .with_context(|| format!("Cannot write {}", self.path.display()))
    }
}

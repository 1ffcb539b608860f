//! Keeps `state.json` close behind the log, at a cost per event that does not grow with the run.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;

use crate::engine::Engine;
use crate::protocol::Time;
use crate::store::{Layout, replace_file};
use crate::support::clock::Instant;
use crate::support::fault_point::fault_point;
use crate::support::secrets;

const SHORTEST_DELAY: Duration = Duration::from_millis(100);
/// After a write of a large file, the next waits this many times as long as that write took.
const DELAY_PER_WRITE_TIME: u32 = 50;
const SMALL_BYTES: usize = 256 * 1024;

pub struct StateWriter {
    path: PathBuf,
    due: Option<Time>,
    delay: Duration,
    bytes: usize,
}

impl StateWriter {
    pub fn new(layout: &Layout) -> Self {
        Self { path: layout.state(), due: None, delay: SHORTEST_DELAY, bytes: 0 }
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
        // The backup is for other programs that look for one; ours is the log.
        let backup = self.path.with_extension("json.bak");
        let _ = fs::remove_file(&backup);
        fault_point("state.backup");
        let _ = fs::hard_link(&self.path, &backup);
        fault_point("state.write");
        replace_file(&self.path, text.as_bytes())
            .with_context(|| format!("Cannot write {}", self.path.display()))?;
        self.bytes = text.len();
        if !self.is_small() {
            self.delay = SHORTEST_DELAY.max(began.elapsed() * DELAY_PER_WRITE_TIME);
        }
        Ok(())
    }
}

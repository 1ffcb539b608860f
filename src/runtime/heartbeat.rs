//! When the process last ran. The log is silent during a long tool call, so after a kill it alone
//! would not tell how much of a time limit was used.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use crate::protocol::Time;
use crate::store::Layout;

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Heartbeat {
    path: PathBuf,
    /// Made at the first beat, which a short run never reaches.
    file: Option<File>,
    due: Time,
}

impl Heartbeat {
    pub(super) fn new(layout: &Layout) -> Self {
        Self { path: path(layout), file: None, due: Time::now() + INTERVAL }
    }

    pub(super) fn due(&self) -> Time {
        self.due
    }

    /// A beat that is lost only makes a killed run look shorter, so none is synced or fails the run.
    pub(super) fn beat(&mut self, now: Time) {
        self.due = now + INTERVAL;
        if self.file.is_none() {
            self.file = File::create(&self.path).ok();
        }
        if let Some(file) = &self.file {
            let _ = file.write_all_at(now.to_string().as_bytes(), 0);
        }
    }

    pub fn last(layout: &Layout) -> Option<Time> {
        fs::read_to_string(path(layout)).ok()?.parse::<jiff::Timestamp>().ok().map(Time::from)
    }
}

fn path(layout: &Layout) -> PathBuf {
    layout.private().join("heartbeat")
}

//! Notices that somebody else changes the data while a run works on it.

use std::path::PathBuf;

use parking_lot::Mutex;

use super::contents::Contents;
use super::manifest::{Manifest, Record};
use crate::store::{ExecutionRequest, Layout};

/// A content that no real entry has. Recording it makes every later comparison find a change.
const UNKNOWN: &str = "changed during a run";

pub struct DataWatch {
    layout: Layout,
    request: ExecutionRequest,
    /// Commands see the original, so they may have read a change that has been taken back since.
    commands_see_original: bool,
    seen: Mutex<Seen>,
}

struct Seen {
    at_start: Manifest,
    /// The newest reading, which saves hashing new files, such as outputs, again.
    latest: Option<Manifest>,
    /// A change that commands may have read.
    observed_change: Option<PathBuf>,
}

impl DataWatch {
    pub fn new(
        layout: &Layout,
        request: &ExecutionRequest,
        at_start: Manifest,
        commands_see_original: bool,
    ) -> Self {
        let seen = Mutex::new(Seen { at_start, latest: None, observed_change: None });
        Self { layout: layout.clone(), request: request.clone(), commands_see_original, seen }
    }

    /// The name of one change that leaves the run's results out of date. It blocks.
    pub fn change(&self) -> Option<PathBuf> {
        let Seen { at_start, latest, observed_change } = &mut *self.seen.lock();
        if observed_change.is_some() {
            return observed_change.clone();
        }
        let known = latest.as_ref().unwrap_or(at_start);
        let Ok(mut now) =
            Contents::read_with_known_hashes(&self.request, Some(&self.layout), known, |_| {})
        else {
            return Some(self.request.data.path().into());
        };
        let change = now.first_change(&self.layout, at_start, self.commands_see_original);
        *latest = Some(now.into_manifest());
        if let Some(name) = change.as_ref().filter(|_| self.commands_see_original) {
            at_start.records.insert(name.into(), Record::new(UNKNOWN.into()));
            if let Err(error) = at_start.write(&self.layout) {
                tracing::warn!("Cannot record that the data has changed: {error}");
            }
            observed_change.clone_from(&change);
        }
        change
    }
}

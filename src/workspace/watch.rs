//! Reports changes to a codon's files. The system's events only say where to scan; a change is a
//! difference from the previous scan.

mod change;
mod scan;
mod signals;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use change::Change;
use parking_lot::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::hank::plan::Globs;
use crate::protocol::{FileAction, FileNode, Time};
use crate::store::Layout;
use crate::support::clock::{Instant, sleep_until};
use scan::{Scan, Scanner};
use signals::Signals;

/// How long a burst of writes may go on before it is looked at.
const BURST: Duration = Duration::from_millis(50);
/// The time between looks when the system gives no events.
const POLL: Duration = Duration::from_secs(1);

/// Every method is cancel-safe: a change that one call did not return comes from the next.
pub struct Watcher {
    /// `None` when there are no patterns.
    scanner: Option<Arc<Mutex<Scanner>>>,
    signals: Arc<Signals>,
    running: Option<JoinHandle<Scan>>,
    unreported: Vec<Change>,
    /// When the burst that has begun will be looked at.
    due: Option<Instant>,
    pause: Duration,
    /// Some folder has no watch, so only looking everywhere finds every change.
    needs_polling: bool,
    modified: BTreeMap<PathBuf, Time>,
}

impl Watcher {
    /// Also returns the files that match already, as created.
    pub async fn start(layout: &Layout, globs: &Globs) -> (Self, Vec<Change>) {
        let signals = Arc::new(Signals::new(layout));
        let scanner = Scanner::new(layout, globs.clone(), signals.clone());
        let scanner = (!globs.is_empty()).then(|| Arc::new(Mutex::new(scanner)));
        let mut watcher = Self {
            scanner,
            signals,
            running: None,
            unreported: Vec::new(),
            due: None,
            pause: BURST,
            needs_polling: false,
            modified: BTreeMap::new(),
        };
        let existing = watcher.rescan().await;
        (watcher, existing)
    }

    /// Waits for at least one change.
    pub async fn changes(&mut self) -> Vec<Change> {
        loop {
            self.finish_scan().await;
            if !self.unreported.is_empty() {
                return self.report();
            }
            if self.due.is_none() && !self.needs_polling {
                self.signals.until_touched().await;
            }
            let pause = if self.needs_polling { self.pause.max(POLL) } else { self.pause };
            sleep_until(*self.due.get_or_insert(Instant::now() + pause)).await;
            self.begin_scan(self.needs_polling);
        }
    }

    /// Every change made before this call and not yet returned.
    pub async fn flush(&mut self) -> Vec<Change> {
        self.finish_scan().await;
        if self.scanner.is_none() || self.needs_polling || !self.signals.catch_up().await {
            return self.rescan().await;
        }
        if self.signals.is_touched() {
            self.begin_scan(false);
            self.finish_scan().await;
        }
        self.report()
    }

    /// Like `flush`, but scans everything, so it also finds writes through `mmap` or a hard link.
    pub async fn rescan(&mut self) -> Vec<Change> {
        self.finish_scan().await;
        self.begin_scan(true);
        self.finish_scan().await;
        self.report()
    }

    /// The matching files, as of the changes returned so far.
    pub fn tree(&self) -> Vec<FileNode> {
        let mut top = Vec::new();
        for (path, modified) in &self.modified {
            let mut nodes: &mut Vec<FileNode> = &mut top;
            let mut reached = PathBuf::new();
            for name in path {
                reached.push(name);
                let is_directory = reached != *path;
                let name = name.to_string_lossy();
                let is_open = |last: &FileNode| last.is_directory && last.name == name;
                if !(is_directory && nodes.last().is_some_and(is_open)) {
                    nodes.push(FileNode {
                        name: name.into(),
                        path: reached.to_string_lossy().into(),
                        is_directory,
                        last_modified: (!is_directory).then_some(*modified),
                        children: Vec::new(),
                    });
                }
                let last = nodes.len() - 1;
                nodes = &mut nodes[last].children;
            }
        }
        top
    }

    fn begin_scan(&mut self, everywhere: bool) {
        self.due = None;
        let Some(scanner) = self.scanner.clone() else { return };
        if everywhere {
            self.signals.touch(Path::new(""));
        }
        self.running = Some(spawn_blocking(move || scanner.lock().scan()));
    }

    async fn finish_scan(&mut self) {
        let Some(running) = &mut self.running else { return };
        let finished = running.await;
        self.running = None;
        // It fails only when the runtime is ending.
        let Ok(scan) = finished else { return };
        self.needs_polling = scan.needs_polling;
        // A huge file that keeps growing must not keep a core busy with hashing.
        self.pause = BURST.max(scan.took * 4);
        for path in &scan.dropped {
            self.modified.remove(path);
        }
        self.unreported.extend(scan.changes);
    }

    fn report(&mut self) -> Vec<Change> {
        for change in &self.unreported {
            match change.action {
                FileAction::Deleted => self.modified.remove(&change.path),
                _ => self.modified.insert(change.path.clone(), change.modified),
            };
        }
        std::mem::take(&mut self.unreported)
    }
}

#[cfg(test)]
mod tests;

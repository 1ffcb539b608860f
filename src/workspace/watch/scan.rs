//! Looks at the places that were touched, and keeps a watch on each folder that can hold a match.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::change::Change;
use super::signals::{INOTIFY, Signals};
use crate::hank::plan::Globs;
use crate::protocol::{FileAction, Time};
use crate::store::Layout;
use crate::support::clock::Instant;
use crate::support::digest;
use crate::workspace::select::GITIGNORE;
use crate::workspace::{Found, Kind, Root, Scope, Selection, Stamp, files, parallel_map};

const SHORT_CODON: Duration = Duration::from_millis(500);
const QUICK_SCAN: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Scan {
    pub changes: Vec<Change>,
    /// Files that are still there, but ignored by now.
    pub dropped: Vec<PathBuf>,
    pub needs_polling: bool,
    pub took: Duration,
}

struct Known {
    sha256: String,
    /// `None` if the file could change again without a new stamp.
    stamp: Option<Stamp>,
}

pub struct Scanner {
    root: Root,
    globs: Globs,
    signals: Arc<Signals>,
    system: Option<RecommendedWatcher>,
    /// When to ask the system for events, unless that has been done. Giving them up again takes the
    /// kernel longer than a short codon's scans take, and holds up an exit.
    pub listens_from: Option<Instant>,
    known: BTreeMap<PathBuf, Known>,
}

impl Scanner {
    pub fn new(layout: &Layout, globs: Globs, signals: Arc<Signals>) -> Self {
        let root = Root::new(layout.workspace());
        let listens_from = Some(Instant::now() + SHORT_CODON);
        Self { root, globs, signals, system: None, listens_from, known: BTreeMap::new() }
    }

    pub fn scan(&mut self) -> Scan {
        let started = Instant::now();
        let mut scan = Scan::default();
        if self.listens_from.take_if(|from| *from <= started).is_some() {
            self.system = listen(&self.root, &self.globs, &self.signals)
                .inspect_err(|error| tracing::warn!("No file events, so polling: {error}"))
                .ok();
            // A folder is watched as it is read.
            self.signals.touch(Path::new(""));
        }
        let touched = self.signals.take_touched();
        let compared =
            self.find(&touched).and_then(|found| self.compare(&touched, found, &mut scan));
        if let Err(error) = &compared {
            tracing::warn!("Could not look at the watched files: {error}");
        }
        // Nothing tells us when a missing workspace comes back.
        let has_root = self.root.path().symlink_metadata().is_ok_and(|root| root.is_dir());
        scan.needs_polling = compared.is_err() || self.system.is_none() || !has_root;
        scan.took = started.elapsed();
        if scan.took > QUICK_SCAN {
            self.listens_from = self.listens_from.map(|_| started);
        }
        scan
    }

    /// A folder is watched before it is read, so a file made meanwhile is seen one way or the other.
    fn find(&mut self, touched: &BTreeSet<PathBuf>) -> io::Result<Vec<Found>> {
        let is_covered = |path: &Path| path.ancestors().any(|place| touched.contains(place));
        let wanted = |path: &Path| {
            let mut after = touched.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
            is_covered(path) || after.next().is_some_and(|next| next.starts_with(path))
        };
        let selection = Selection::tracked(&self.root, Scope::Matching(&self.globs)).only(&wanted);
        let mut found = selection.walk(|folder| {
            let Some(system) = &mut self.system else { return };
            let mode = match INOTIFY {
                true if is_covered(folder) => RecursiveMode::NonRecursive,
                false if folder.as_os_str().is_empty() && is_covered(folder) => {
                    RecursiveMode::Recursive
                }
                _ => return,
            };
            let full = self.root.join(folder);
            if let Err(error) = system.watch(&full, mode)
                && !matches!(error.kind, notify::ErrorKind::PathNotFound)
                && std::fs::read_dir(&full).is_ok()
            {
                tracing::warn!("No more file events, so polling: {error}");
                self.system = None;
            }
        })?;
        found.retain(|file| file.stamp.kind != Kind::Symlink && is_covered(&file.path));
        Ok(found)
    }

    fn compare(
        &mut self,
        touched: &BTreeSet<PathBuf>,
        found: Vec<Found>,
        scan: &mut Scan,
    ) -> io::Result<()> {
        let stale: Vec<&Found> = found
            .iter()
            .filter(|file| {
                self.known.get(&file.path).is_none_or(|was| was.stamp != Some(file.stamp))
            })
            .collect();
        let read_at = SystemTime::now();
        let hashes = parallel_map(&stale, || (), |(), file| hash(&self.root.join(&file.path)))?;

        let present: BTreeSet<&Path> = found.iter().map(|file| file.path.as_path()).collect();
        let missing: BTreeSet<PathBuf> = touched
            .iter()
            .flat_map(|place| {
                let after = self.known.range(place.clone()..).map(|(path, _)| path);
                after.take_while(move |path| path.starts_with(place))
            })
            .filter(|path| !present.contains(path.as_path()))
            .cloned()
            .collect();
        for path in missing {
            self.known.remove(&path);
            if self.root.stat(&path).map_or(true, |now| now.is_some_and(|now| now.is_file())) {
                scan.dropped.push(path);
                continue;
            }
            let (action, sha256) = (FileAction::Deleted, digest::sha256([]));
            scan.changes.push(Change { path, action, sha256, bytes: 0, modified: Time::now() });
        }

        for (file, hashed) in stale.into_iter().zip(hashes) {
            let Some((sha256, bytes, stamp)) = hashed else { continue };
            let now = Known {
                sha256: sha256.clone(),
                stamp: stamp.is_reliable_at(read_at).then_some(stamp),
            };
            let action = match self.known.insert(file.path.clone(), now) {
                None => FileAction::Created,
                Some(was) if was.sha256 != sha256 => FileAction::Modified,
                Some(_) => continue,
            };
            let (path, modified) = (file.path.clone(), stamp.modified());
            scan.changes.push(Change { path, action, sha256, bytes, modified });
        }
        Ok(())
    }
}

fn hash(path: &Path) -> io::Result<Option<(String, u64, Stamp)>> {
    let (file, stamp) = match files::open(path) {
        Err(error) if files::is_gone(&error) || files::is_out_of_reach(&error) => return Ok(None),
        opened => opened?,
    };
    let (sha256, bytes) = digest::sha256_of(file.take(stamp.size))?;
    Ok(Some((sha256, bytes, stamp)))
}

fn listen(
    root: &Root,
    globs: &Globs,
    signals: &Arc<Signals>,
) -> notify::Result<RecommendedWatcher> {
    let (root, globs, heard) = (root.clone(), globs.clone(), signals.clone());
    let handler = move |event: notify::Result<notify::Event>| {
        let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
            return heard.touch(Path::new(""));
        };
        for path in &event.paths {
            if path.parent() == Some(&heard.cookies) {
                heard.saw_cookie(path);
            } else if let Ok(path) = path.strip_prefix(root.path()) {
                if path.ends_with(GITIGNORE) {
                    heard.touch(path.parent().unwrap_or(path));
                } else if path.as_os_str().is_empty()
                    || globs.is_match(path)
                    || globs.may_match_under(path)
                {
                    heard.touch(path);
                }
            }
        }
    };
    let config =
        Config::default().with_event_kinds(EventKindMask::CORE).with_follow_symlinks(false);
    let mut system = RecommendedWatcher::new(handler, config)?;
    if INOTIFY {
        std::fs::create_dir_all(&signals.cookies)?;
        system.watch(&signals.cookies, RecursiveMode::NonRecursive)?;
    }
    Ok(system)
}

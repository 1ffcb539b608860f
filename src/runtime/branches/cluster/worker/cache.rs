//! The parcels that many branches share, unpacked once and kept up to a size.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use walkdir::WalkDir;

use crate::runtime::branches::cluster::bucket::{Bucket, Stored};
use crate::store::parcel::Reader;
use crate::store::{Mount, Stamp, remove_tree, size_of_tree};
use crate::support::blocking::blocking;
use crate::support::clock::Instant;

type Stamps = HashMap<PathBuf, Option<Stamp>>;
type Entry = Arc<OnceCell<Arc<Unpacked>>>;

pub struct SharedFiles {
    folder: PathBuf,
    most_bytes: u64,
    /// By digest, each with its last use.
    entries: Mutex<HashMap<String, (Entry, Instant)>>,
}

/// Its folder goes when the cache and every branch have let go of it.
pub struct Unpacked {
    pub folder: PathBuf,
    bytes: u64,
    /// Without the right to mount, a change can only be noticed afterwards.
    mount: Option<Mount>,
    stamps: Stamps,
}

impl SharedFiles {
    pub fn new(folder: PathBuf, most_bytes: u64) -> Self {
        Self { folder, most_bytes, entries: Mutex::default() }
    }

    pub async fn get(&self, store: &Bucket, parcel: &Stored) -> Result<Arc<Unpacked>> {
        let digest = parcel.digest();
        let cell = {
            let mut entries = self.entries.lock();
            let entry =
                entries.entry(digest.clone()).or_insert_with(|| (Arc::default(), Instant::now()));
            entry.1 = Instant::now();
            entry.0.clone()
        };
        let unpack = || {
            let (store, parcel, most_bytes) = (store.clone(), parcel.clone(), self.most_bytes);
            // Workers name it alike, unless one that was discarded is still in use.
            let names = (0..).map(|copy| self.folder.join(format!("{digest:.16}-{copy}")));
            let folder = names.into_iter().find(|it: &PathBuf| !it.exists()).unwrap_or_default();
            blocking(move || {
                std::fs::create_dir(&folder)?;
                let mut unpacked =
                    Unpacked { folder, bytes: 0, mount: None, stamps: Stamps::new() };
                Reader::new(store.download(&parcel)?, most_bytes)?
                    .unpack(&unpacked.folder, |_| true)?;
                unpacked.bytes = size_of_tree(&unpacked.folder);
                match Mount::in_place(&unpacked.folder) {
                    Ok(mount) => unpacked.mount = Some(mount),
                    Err(_) => unpacked.stamps = stamps(&unpacked.folder),
                }
                anyhow::Ok(Arc::new(unpacked))
            })
        };
        let unpacked = cell
            .get_or_try_init(unpack)
            .await
            .context("Cannot fetch the step's files (--cache-gb limits them)")?;
        let unpacked = unpacked.clone();
        self.trim().await;
        Ok(unpacked)
    }

    pub fn bytes(&self) -> u64 {
        self.entries.lock().values().filter_map(|(cell, _)| cell.get()).map(|it| it.bytes).sum()
    }

    /// Returns a file of `unpacked` that has changed, if any has. The next branch then gets a new copy.
    pub async fn check(&self, unpacked: &Arc<Unpacked>) -> Option<PathBuf> {
        let own = Some(unpacked.clone()).filter(|it| it.mount.is_none())?;
        let changed = blocking(move || {
            let now = stamps(&own.folder);
            let mut names = now.keys().chain(own.stamps.keys());
            names.find(|name| now.get(*name) != own.stamps.get(*name)).cloned()
        });
        let changed = changed.await?;
        let is_this = |cell: &OnceCell<_>| cell.get().is_some_and(|it| Arc::ptr_eq(it, unpacked));
        self.entries.lock().retain(|_, (cell, _)| !is_this(cell));
        Some(changed)
    }

    /// Drops what has not been used for longest, but nothing that a branch has.
    pub async fn trim(&self) {
        while self.bytes() > self.most_bytes {
            let oldest = {
                let mut entries = self.entries.lock();
                let is_idle = |cell: &Entry| {
                    Arc::strong_count(cell) == 1
                        && cell.get().is_none_or(|it| Arc::strong_count(it) == 1)
                };
                let idle = entries.iter().filter(|(_, (cell, _))| is_idle(cell));
                let digest =
                    idle.min_by_key(|(_, (_, used))| *used).map(|(digest, _)| digest.clone());
                digest.and_then(|digest| entries.remove(&digest))
            };
            let Some(oldest) = oldest else { return };
            blocking(move || drop(oldest)).await;
        }
    }
}

impl Drop for Unpacked {
    fn drop(&mut self) {
        self.mount = None;
        // What stays goes at the worker's next start.
        let _ = remove_tree(&self.folder);
    }
}

fn stamps(folder: &Path) -> Stamps {
    let entries = WalkDir::new(folder).into_iter().flatten();
    let stamp = |entry: walkdir::DirEntry| {
        let name = entry.path().strip_prefix(folder).unwrap_or(entry.path()).to_owned();
        (name, entry.metadata().ok().as_ref().and_then(Stamp::of))
    };
    entries.map(stamp).collect()
}

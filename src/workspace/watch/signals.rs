//! What the system's event thread tells the watcher: where to look, and how far it has got.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};

use crate::store::Layout;
use crate::support::clock;

/// Past this, looking everywhere is cheaper than keeping the list.
const MAX_TOUCHED: usize = 4096;
const CATCH_UP_LIMIT: Duration = Duration::from_secs(2);

/// inotify keeps all events in one ordered queue, and watches one folder at a time. macOS
/// promises no order, and watches a whole tree for the price of one folder.
pub const INOTIFY: bool = cfg!(target_os = "linux");

pub struct Signals {
    /// Files and whole folders, relative to the workspace.
    touched: Mutex<BTreeSet<PathBuf>>,
    wake: Notify,
    pub cookies: PathBuf,
    last_cookie: watch::Sender<PathBuf>,
}

impl Signals {
    pub fn new(layout: &Layout) -> Self {
        Self {
            touched: Mutex::default(),
            wake: Notify::new(),
            cookies: layout.private().join("watch"),
            last_cookie: watch::Sender::default(),
        }
    }

    pub fn touch(&self, path: &Path) {
        let mut touched = self.touched();
        touched.insert(path.to_owned());
        if touched.len() > MAX_TOUCHED {
            *touched = BTreeSet::from([PathBuf::new()]);
        }
        self.wake.notify_one();
    }

    pub fn is_touched(&self) -> bool {
        !self.touched().is_empty()
    }

    pub async fn until_touched(&self) {
        while !self.is_touched() {
            self.wake.notified().await;
        }
    }

    pub fn take_touched(&self) -> BTreeSet<PathBuf> {
        std::mem::take(&mut self.touched())
    }

    pub fn saw_cookie(&self, cookie: &Path) {
        self.last_cookie.send_replace(cookie.to_owned());
    }

    /// Gives a file a new name and waits for that event, which follows those of all earlier writes.
    /// False if that could not be had.
    pub async fn catch_up(&self) -> bool {
        let cookie = self.cookies.join(format!("{:016x}", fastrand::u64(..)));
        // Renaming costs a fraction of making a file and freeing it.
        let old = fs::read_dir(&self.cookies).ok().and_then(|mut all| all.next()?.ok());
        let touch = || match old {
            Some(old) => fs::rename(old.path(), &cookie),
            None => File::create_new(&cookie).map(drop),
        };
        if !INOTIFY || touch().is_err() {
            return false;
        }
        let mut seen = self.last_cookie.subscribe();
        let arrival = async { seen.wait_for(|seen| *seen == cookie).await.is_ok() };
        clock::timeout(CATCH_UP_LIMIT, arrival).await.unwrap_or(false)
    }

    fn touched(&self) -> MutexGuard<'_, BTreeSet<PathBuf>> {
        self.touched.lock()
    }
}

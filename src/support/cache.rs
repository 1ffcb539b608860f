//! Folders of fetched and unpacked hanks. Their commands get run, so no other user may write there.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tempfile::TempDir;

use crate::support::durable;
use crate::support::paths::{create_private, make_private};
use crate::support::process::Environment;

pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// Holds a folder for each bundle, named by its hash.
    pub const BUNDLES: &str = "bundles";
    /// Holds a small file for each branch whose result can be reused, which says where that lies.
    pub const BRANCHES: &str = "branches";
    /// Holds a folder for each repository, and in that one for each commit.
    pub const HANKS: &str = "hanks";
    /// Starts the name of an entry that is being built or removed.
    pub const STAGING: &str = ".staging-";

    /// `HANKWEAVE_CACHE_DIR`, or else `~/.hankweave`.
    pub fn root(cwd: &Path, env: &Environment) -> Option<PathBuf> {
        (env.get("HANKWEAVE_CACHE_DIR").map(|root| cwd.join(root)))
            .or_else(|| Some(cwd.join(env.get("HOME")?).join(".hankweave")))
    }

    /// The folder `name` under [`Cache::root`].
    pub fn open(name: &str, cwd: &Path, env: &Environment) -> anyhow::Result<Self> {
        let root = Self::root(cwd, env)
            .context("There is nowhere to keep the hank. Set HOME or HANKWEAVE_CACHE_DIR")?;
        let folder = root.join(name);
        let claim = || {
            create_private(&folder)?;
            let is_ours = folder.metadata()?.uid() == rustix::process::geteuid().as_raw();
            ensure!(is_ours, "it belongs to another user");
            Ok(make_private(&folder)?)
        };
        claim().with_context(|| {
            format!("Cannot use {} (HANKWEAVE_CACHE_DIR moves it)", folder.display())
        })?;
        Ok(Self { folder })
    }

    pub fn path(&self, entry: impl AsRef<Path>) -> PathBuf {
        self.folder.join(entry)
    }

    /// A place to build an entry in. It goes, with all that is left in it, when it is dropped.
    pub fn staging(&self) -> io::Result<TempDir> {
        tempfile::Builder::new().prefix(Self::STAGING).tempdir_in(&self.folder)
    }
}

/// Makes a finished tree visible at once. Entries are named by their contents, so one that another
/// process has just published is as good.
pub fn publish(built: &Path, entry: &Path) -> io::Result<()> {
    durable::sync_tree(built)?;
    durable::rename(built, entry).or_else(|error| if entry.is_dir() { Ok(()) } else { Err(error) })
}

/// Keeps an entry from being pruned for as long as it lives.
#[derive(Debug)]
pub struct Claim {
    _folder: File,
}

impl Claim {
    /// For a command that uses the entry.
    pub fn shared(entry: &Path) -> io::Result<Self> {
        let folder = File::open(entry)?;
        // Some file systems have no locks.
        let _ = folder.lock_shared();
        Ok(Self { _folder: folder })
    }

    /// For removing the entry. `None` while a command uses it.
    pub fn sole(entry: &Path) -> Option<Self> {
        let folder = File::open(entry).ok()?;
        let is_used = matches!(folder.try_lock(), Err(TryLockError::WouldBlock));
        (!is_used).then_some(Self { _folder: folder })
    }
}

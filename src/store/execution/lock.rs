//! One owner per execution. The lock is the operating system's, so it ends with its process however
//! that ends. The reference's two kinds of lock are respected while they are fresh.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde_json::Value;

use super::server_files;
use crate::protocol::Time;
use crate::store::Layout;
use crate::store::tree::remove_tree;
use crate::support::clock::Instant;
use crate::support::digest::sha256;
use crate::support::process::Supervisor;

const LEASE_NAME: &str = ".hankweave-runtime.lock";
const LEASE_LIFE: Duration = Duration::from_secs(60);
pub const HEARTBEAT_LIFE: Duration = Duration::from_secs(120);
/// A child that was just forked shares the lock until it starts its program, even if the owner dies.
const FORKED_CHILD_GRACE: Duration = Duration::from_secs(3);

/// Outside `.hankweave`, which `-n -f` renames while it holds the lock. It is a file, not the
/// directory itself, because NFS shares only the locks on files between machines.
pub fn path(layout: &Layout) -> PathBuf {
    layout.root().join(".hankweave.lock")
}

pub struct Lock {
    path: PathBuf,
    /// How many processes of a killed owner were ended.
    pub leftovers: usize,
    _file: File,
}

impl Lock {
    /// Returns with no other writer left in the execution, a killed owner's children included.
    pub fn take(layout: &Layout) -> Result<Self> {
        let (path, started) = (path(layout), Instant::now());
        let failed = || format!("Cannot lock {}", path.display());
        let file = loop {
            if let Some(file) = lock_file(&path).with_context(failed)? {
                break file;
            }
            let owner = fs::read_to_string(&path).ok().and_then(|text| text.trim().parse().ok());
            if owner.is_none_or(is_alive) || started.elapsed() > FORKED_CHILD_GRACE {
                return Err(in_use(layout, owner));
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        let mut lock = Self { path, leftovers: 0, _file: file };
        respect_lease(layout)?;
        respect_runtime_lock(layout)?;
        if layout.private().exists() {
            lock.leftovers = Supervisor::end_leftovers(&layout.tag()?);
        }
        Ok(lock)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A file that stays behind is harmless: only the lock on it counts.
        let _ = fs::remove_file(&self.path);
    }
}

/// Blocks a second start of the same hank and data while the first has no execution to lock yet.
pub struct StartLock {
    path: PathBuf,
    _file: File,
}

impl StartLock {
    /// `work` is any text that is the same for starts that would share an execution.
    pub fn take(managed_root: &Path, work: &str) -> Result<Self> {
        let path = managed_root.join(format!(".starting-{:.16}.lock", sha256(work)));
        let file = lock_file(&path).with_context(|| format!("Cannot lock {}", path.display()))?;
        let _file = file.context(
            "Another command is starting this hank on this data, so its execution is in use. \
             Wait for it to end, or add -n to run a second one.",
        )?;
        Ok(Self { path, _file })
    }
}

impl Drop for StartLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// `None` if another process holds it.
fn lock_file(path: &Path) -> io::Result<Option<File>> {
    loop {
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // The last owner may have removed the file between our opening and locking it.
        let locked = file.metadata()?.ino();
        match fs::metadata(path) {
            Ok(current) if current.ino() == locked => {
                // The pid only improves a message, and `--cleanup` must work on a full disk.
                let _ = file.write_all(format!("{:<10}\n", std::process::id()).as_bytes());
                return Ok(Some(file));
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
}

fn in_use(layout: &Layout, owner: Option<i32>) -> anyhow::Error {
    let owner = owner.map(|pid| format!(" (PID: {pid})")).unwrap_or_default();
    anyhow!(
        "Server already running{owner}. Execution {} is in use by another command; stop it or wait for it to end.",
        layout.root().display()
    )
}

fn respect_lease(layout: &Layout) -> Result<()> {
    let lease = layout.root().join(LEASE_NAME);
    let Ok(touched) = fs::metadata(&lease).and_then(|found| found.modified()) else {
        return Ok(());
    };
    if Time::now().since(touched.into()) <= LEASE_LIFE {
        bail!(
            "{} If it was killed, its lease {LEASE_NAME} ends within {} seconds.",
            in_use(layout, None),
            LEASE_LIFE.as_secs()
        );
    }
    remove_tree(&lease).with_context(|| format!("Cannot remove {}", lease.display()))
}

fn respect_runtime_lock(layout: &Layout) -> Result<()> {
    let path = server_files::path(layout);
    let unreadable = || {
        format!(
            "Cannot read {}. If no Hankweave is using this execution, delete it",
            path.display()
        )
    };
    let bytes = match fs::read(&path) {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(());
        }
        bytes => bytes.with_context(unreadable)?,
    };
    // A power cut can leave the file empty or full of zeros.
    if bytes.iter().any(|&byte| byte != 0) {
        let record: Value = serde_json::from_slice(&bytes).with_context(unreadable)?;
        // The oldest form is a bare pid.
        let pid = record.get("pid").unwrap_or(&record).as_i64().and_then(|n| n.try_into().ok());
        let pid: i32 = pid.with_context(unreadable)?;
        let heartbeat = serde_json::from_value::<Time>(record["lastHeartbeat"].clone());
        let is_fresh = heartbeat.map_or(true, |at| Time::now().since(at) <= HEARTBEAT_LIFE);
        // A record with `osLock` is stale whatever its pid, since we now hold its writer's lock.
        if record["osLock"] != true && is_fresh && is_alive(pid) {
            return Err(in_use(layout, Some(pid)));
        }
    }
    fs::remove_file(&path).with_context(|| format!("Cannot remove {}", path.display()))
}

pub fn is_alive(pid: i32) -> bool {
    Pid::from_raw(pid.max(0)).is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH))
}

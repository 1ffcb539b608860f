//! A private copy of the data. Where the file system supports it, the files are clones and take no
//! extra space.
//!
//! It keeps the data's modes, so that what a command copies out of it can be edited. Commands can
//! therefore write to it, and what they changed is put back between steps.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, statvfs, utimensat};

use super::inventory::{Entry, Inventory, Kind, Role, bytes_of, size_in_words};
use super::replaced::{is_regenerable, set_aside};
use super::view::View;
use crate::store::tree::remove_tree;
use crate::store::{Layout, parallel_map};
use crate::support::paths::make_private;

const SET_ID_BITS: u32 = 0o6000;

pub struct PrivateCopy {
    view: View,
    items: Vec<Item>,
}

struct Item {
    entry: Entry,
    place: PathBuf,
    /// The copy's state just after we wrote it. `None` if the original could not be read.
    made: Option<State>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct State {
    /// What a command can see: the mode, the owner, the size and the time of the last write.
    seen: (u32, u32, u64, i64, i64),
    /// Inode and ctime, which reveal a new hard link, or a write that reset the modification time.
    identity: (u64, i64, i64),
}

impl State {
    fn of(path: &Path) -> Option<Self> {
        let it = path.symlink_metadata().ok()?;
        Some(Self {
            seen: (it.mode(), it.uid(), it.len(), it.mtime(), it.mtime_nsec()),
            identity: (it.ino(), it.ctime(), it.ctime_nsec()),
        })
    }

    fn mode(self) -> u32 {
        self.seen.0
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "Commands get a private copy of the data, and there is no room for it ({size}). Free some \
     space; or put the execution on another disk with -e; or give the data on a read-only mount, \
     which on Linux `unshare -r hankweave ...` lets Hankweave make by itself; or add \
     --writable-data, with which commands can change the original"
)]
pub struct NoSpaceForCopy {
    size: String,
}

impl PrivateCopy {
    pub fn make(inventory: Inventory, view: View) -> anyhow::Result<Self> {
        // A copy in the workspace is kept, so copying other executions would nest all earlier
        // copies.
        let is_wanted = |entry: &Entry| {
            entry.kind != Kind::Special
                && !(view.is_in_workspace() && entry.role == Role::Execution)
        };
        let entries: Vec<_> = inventory.entries.into_iter().filter(is_wanted).collect();
        let all: Vec<_> = entries.iter().collect();
        let no_space = NoSpaceForCopy { size: size_in_words(&all) };
        if !fits(&all, view.layout()) {
            return Err(no_space.into());
        }
        let item = |entry: Entry| Item { place: view.place(&entry.path), entry, made: None };
        let mut copy = Self { items: entries.into_iter().map(item).collect(), view };
        match copy.sync_with_original() {
            Err(e) if matches!(e.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                Err(no_space.into())
            }
            made => Ok(made.map(|_| copy)?),
        }
    }

    /// Undoes the commands' changes to the copy. Returns the name of one changed entry.
    pub fn restore(&mut self) -> io::Result<Option<PathBuf>> {
        let is_intact = |(): &mut (), item: &Item| Ok(State::of(&item.place) == item.made);
        if parallel_map(&self.items, || (), is_intact)?.contains(&false) {
            return self.sync_with_original();
        }
        Ok(None)
    }

    /// Folders come first and from the top, so nothing is written through a link that a command
    /// left in the place of one.
    fn sync_with_original(&mut self) -> io::Result<Option<PathBuf>> {
        let (folders, others): (Vec<_>, Vec<_>) =
            self.items.iter().partition(|item| item.entry.found.is_dir());
        let known: HashSet<_> = self.items.iter().map(|item| item.place.as_os_str()).collect();
        let mut changed = Vec::new();
        for folder in &folders {
            changed.extend(self.open(folder, &known).map_err(folder.failed())?);
        }
        let renewed = parallel_map(&others, || (), |(), it| self.put(it).map_err(it.failed()))?;
        changed.extend(renewed.into_iter().flatten());
        for folder in folders.iter().rev() {
            copy_attributes(&folder.entry.found, &folder.place).map_err(folder.failed())?;
        }
        let states = parallel_map(&self.items, || (), |(), item| Ok(State::of(&item.place)))?;
        self.items.iter_mut().zip(states).for_each(|(item, state)| item.made = state);
        Ok(changed.into_iter().find(|name| !is_regenerable(name)))
    }

    /// Makes `folder` exist and be writable, and moves aside what commands added to it.
    fn open(&self, folder: &Item, known: &HashSet<&OsStr>) -> io::Result<Option<PathBuf>> {
        let Item { entry, place, made } = folder;
        let now = State::of(place);
        let mut changed = made
            .filter(|made| now.map(State::mode) != Some(made.mode()))
            .map(|_| entry.name.clone());
        if !place.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            set_aside(self.view.layout(), place, &entry.name)?;
            fs::create_dir_all(place)?;
        }
        make_private(place)?;
        if now != *made {
            for child in fs::read_dir(place)? {
                let child = child?;
                if !known.contains(child.path().as_os_str()) {
                    let name = entry.name.join(child.file_name());
                    set_aside(self.view.layout(), &child.path(), &name)?;
                    changed = changed.or(Some(name).filter(|name| !is_regenerable(name)));
                }
            }
        }
        Ok(changed)
    }

    /// Copies a file or link again unless it is intact. Returns its name if a command changed it.
    fn put(&self, Item { entry, place, made }: &Item) -> io::Result<Option<PathBuf>> {
        let now = State::of(place);
        if now.is_some() && now == *made {
            return Ok(None);
        }
        let is_changed = made.is_some() && now.map(|it| it.seen) != made.map(|it| it.seen);
        if is_changed {
            set_aside(self.view.layout(), place, &entry.name)?;
        } else if now.is_some() {
            remove_tree(place)?;
        }
        let write = || match self.view.write_link(entry, place) {
            Some(written) => written,
            None => fs::copy(&entry.path, place).and_then(|_| copy_attributes(&entry.found, place)),
        };
        let has_no_folder = |error: &io::Error| error.kind() == ErrorKind::NotFound;
        let written = write().or_else(|error| match place.parent() {
            // A file that is a root has no entry for its folder.
            Some(folder) if has_no_folder(&error) => {
                fs::create_dir_all(folder).and_then(|()| write())
            }
            _ => Err(error),
        });
        // What we cannot read, a command could not have read either.
        if written.is_err() && (entry.kind != Kind::File || fs::File::open(&entry.path).is_ok()) {
            written?;
        }
        // Git refreshes its index when it only reads.
        let is_worth_reporting =
            is_changed && !(entry.role != Role::Data && entry.path.ends_with("index"));
        Ok(is_worth_reporting.then(|| entry.name.clone()))
    }
}

impl Item {
    fn failed(&self) -> impl Fn(io::Error) -> io::Error {
        |error| {
            let message = format!("cannot copy {}: {error}", self.entry.path.display());
            io::Error::new(error.kind(), message)
        }
    }
}

fn copy_attributes(original: &Metadata, place: &Path) -> io::Result<()> {
    let written = Timespec { tv_sec: original.mtime(), tv_nsec: original.mtime_nsec() };
    let times = Timestamps { last_access: written, last_modification: written };
    utimensat(CWD, place, &times, AtFlags::empty())?;
    // Only root may give a file away. Another's program must not come to run with our rights.
    let keeps_owner = lchown(place, Some(original.uid()), Some(original.gid())).is_ok();
    let mode = original.mode() & if keeps_owner { !0 } else { !SET_ID_BITS };
    fs::set_permissions(place, Permissions::from_mode(mode))
}

/// Whether the copy fits in nine tenths of the free space. The run needs the rest.
fn fits(entries: &[&Entry], layout: &Layout) -> bool {
    let Ok(disk) = statvfs(layout.private()) else { return true };
    let count = entries.len() as u64;
    let has_inodes = disk.f_files == 0 || count < disk.f_favail;
    // Half a block is lost to each entry, on average.
    let needed = bytes_of(entries) + count * disk.f_frsize.min(4096) / 2;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let files = entries.iter().filter(|entry| entry.kind == Kind::File);
    let largest = files.max_by_key(|entry| entry.found.len());
    has_inodes
        && (disk.f_blocks == 0
            || needed <= free / 10 * 9
            || largest.is_some_and(|file| can_clone(&file.path, &layout.private()).is_ok()))
}

#[cfg(target_os = "linux")]
fn can_clone(file: &Path, folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::ioctl_ficlone(tempfile::tempfile_in(folder)?, fs::File::open(file)?)?)
}

#[cfg(not(target_os = "linux"))]
fn can_clone(file: &Path, folder: &Path) -> io::Result<()> {
    let (file, trial) = (fs::File::open(file)?, tempfile::tempdir_in(folder)?);
    let flags = rustix::fs::CloneFlags::empty();
    Ok(rustix::fs::fclonefileat(file, CWD, trial.path().join("clone"), flags)?)
}

//! Access by real path, and how the runtime opens a file on an agent's behalf.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use crate::support::paths::Route;
use rustix::fs::{CWD, Mode, OFlags, mkdirat, openat};
use rustix::io::Errno;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    Hidden,
    Read,
    Write,
}

/// The real paths at which access changes, outer ones first. Under none of them it is `Read`.
#[derive(Debug, Default, PartialEq)]
pub(super) struct AccessMap(pub BTreeMap<PathBuf, Access>);

impl AccessMap {
    pub fn at(&self, path: &Path) -> Access {
        path.ancestors().find_map(|path| self.0.get(path).copied()).unwrap_or(Access::Read)
    }

    /// The access to the folder that holds `path`.
    pub fn of_parent(&self, path: &Path) -> Access {
        path.parent().map_or(Access::Read, |parent| self.at(parent))
    }

    #[cfg(target_os = "linux")]
    pub fn with(&self, access: Access) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().filter(move |(_, own)| **own == access).map(|(path, _)| path)
    }
}

/// What the runtime may read and write for an agent. With no sandbox, that is everything.
#[derive(Debug, Default)]
pub struct Files(pub(super) Option<AccessMap>);

impl Files {
    /// Opens for reading, without waiting for a pipe's writer.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        if self.0.is_none() {
            return Ok(openat(CWD, path, flags, Mode::empty())?.into());
        }
        let real = Route::of(path)?.end;
        self.require(&real, Access::Read)?;
        let folder = open_folder(real.parent().unwrap_or(&real), false)?;
        let name = real.file_name().unwrap_or(".".as_ref());
        Ok(openat(folder, name, flags | OFlags::NOFOLLOW, Mode::empty())?.into())
    }

    pub fn check_read(&self, path: &Path) -> io::Result<()> {
        match self.0 {
            Some(_) => self.require(&Route::of(path)?.end, Access::Read),
            None => Ok(()),
        }
    }

    pub fn check_write(&self, route: &Route) -> io::Result<()> {
        self.require(&route.end, Access::Write)
    }

    fn require(&self, real: &Path, wanted: Access) -> io::Result<()> {
        match &self.0 {
            Some(paths) if paths.at(real) < wanted || is_process_entry(real) => {
                let action = if wanted == Access::Write { "writing" } else { "reading" };
                let refusal = format!("the sandbox does not allow {action} there");
                Err(io::Error::new(io::ErrorKind::PermissionDenied, refusal))
            }
            _ => Ok(()),
        }
    }
}

/// Whether `real` is under `/proc/<pid>`. The sandbox hides other processes from commands, but the
/// runtime could read its own environment there for an agent.
fn is_process_entry(real: &Path) -> bool {
    let first = real.strip_prefix("/proc").ok().and_then(|rest| rest.iter().next());
    first.is_some_and(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_digit))
}

/// Opens a folder by a path that had no link in it, and fails if a background process has since put
/// one there.
pub fn open_folder(real: &Path, creates: bool) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    let purpose = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    let purpose = OFlags::RDONLY;
    let flags = purpose | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = openat(CWD, "/", flags, Mode::empty())?;
    for name in real.iter().skip(1) {
        folder = match openat(&folder, name, flags, Mode::empty()) {
            Err(Errno::NOENT) if creates => {
                mkdirat(&folder, name, Mode::from_raw_mode(0o777))?;
                openat(&folder, name, flags, Mode::empty())?
            }
            opened => opened?,
        };
    }
    Ok(folder)
}

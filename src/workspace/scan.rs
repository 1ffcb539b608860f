//! Lists the whole workspace, without entering caches.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::store::Layout;
use crate::support::text::is_listed;
use crate::workspace::files::{self, at, joined};
use crate::workspace::{Found, Kind, Root, Stamp, parallel_map};

/// Folders that a tool can make again, and that are too large and busy to copy at every codon.
const CACHE_NAMES: [&str; 2] = ["node_modules", "__pycache__"];
/// The file that marks other such folders: <https://bford.info/cachedir/>.
const CACHE_MARK: &str = "CACHEDIR.TAG";
/// Marks a Python environment. `python -m venv .` makes one of a folder that holds other work, so
/// only its parts can be caches.
const VENV_MARK: &str = "pyvenv.cfg";
const VENV_NAMES: &str =
    "pyvenv.cfg bin lib lib64 include share etc man .gitignore .lock CACHEDIR.TAG";

pub struct Folder {
    pub path: PathBuf,
    pub holds: FolderContents,
}

pub enum FolderContents {
    Entries(Vec<(OsString, Listed)>),
    Cache,
    Unreadable,
}

#[derive(Clone, Copy)]
pub enum Listed {
    File {
        mode: u32,
    },
    Link,
    Folder {
        mode: u32,
    },
    /// A FIFO, socket or device.
    Special,
}

/// Every folder, parents first, and every file and link.
pub fn walk(root: &Root) -> io::Result<(Vec<Folder>, Vec<Found>)> {
    let (mut folders, mut found) = (Vec::new(), Vec::new());
    let is_folder = files::stat(root.path())?.is_some_and(|root| root.is_dir());
    let mut level = Vec::from_iter(is_folder.then(PathBuf::new));
    while !level.is_empty() {
        let listings = parallel_map(&level, || (), |(), path| list(root, path))?;
        for (path, (holds, files)) in std::mem::take(&mut level).into_iter().zip(listings) {
            if let FolderContents::Entries(entries) = &holds {
                let inner = entries.iter().filter(|(_, it)| matches!(it, Listed::Folder { .. }));
                level.extend(inner.map(|(name, _)| path.join(name)));
            }
            found.extend(files);
            folders.push(Folder { path, holds });
        }
    }
    Ok((folders, found))
}

fn is_cache_by_place(root: &Root, folder: &Path) -> bool {
    let venv = |levels_up| {
        let above = folder.ancestors().nth(levels_up).filter(|it| !it.as_os_str().is_empty());
        above.map(|it| root.join(it)).filter(|it| it.join(VENV_MARK).is_file())
    };
    let holds_nothing_else = |venv: PathBuf| {
        let mut entries = fs::read_dir(venv).into_iter().flatten().flatten();
        entries.all(|entry| is_listed(VENV_NAMES, &entry.file_name().to_string_lossy()))
    };
    match folder.file_name().and_then(|name| name.to_str()) {
        // As in `lib/python3.13/site-packages`.
        Some("site-packages") => venv(3).is_some(),
        // The packages' scripts are a cache too, unless the folder may also hold the user's own.
        Some("bin") => venv(1).is_some_and(holds_nothing_else),
        name => name.is_some_and(|name| CACHE_NAMES.contains(&name)),
    }
}

fn list(root: &Root, folder: &Path) -> io::Result<(FolderContents, Vec<Found>)> {
    let is_top = folder.as_os_str().is_empty();
    if is_cache_by_place(root, folder) {
        return Ok((FolderContents::Cache, Vec::new()));
    }
    let read = || {
        let all = fs::read_dir(root.join(folder))?.collect::<io::Result<Vec<_>>>()?;
        let has = |name: &str| all.iter().any(|entry| entry.file_name() == name);
        if !is_top && has(CACHE_MARK) && !has(VENV_MARK) {
            return Ok((FolderContents::Cache, Vec::new()));
        }
        let (mut entries, mut found) = (Vec::new(), Vec::new());
        for entry in all {
            let name = entry.file_name();
            if is_top && name == Layout::DATA_LINK {
                continue;
            }
            let metadata = match entry.metadata() {
                Err(error) if files::is_gone(&error) => continue,
                metadata => metadata?,
            };
            let (mode, stamp) = (metadata.mode() & 0o7777, Stamp::of(&metadata));
            found.extend(stamp.map(|stamp| Found { path: joined(folder, &name), stamp }));
            let listed = match stamp.map(|stamp| stamp.kind) {
                Some(Kind::Symlink) => Listed::Link,
                Some(_) => Listed::File { mode },
                None if metadata.is_dir() => Listed::Folder { mode },
                None => Listed::Special,
            };
            entries.push((name, listed));
        }
        io::Result::Ok((FolderContents::Entries(entries), found))
    };
    read().or_else(|error| match error {
        _ if files::is_gone(&error) => Ok((FolderContents::Entries(Vec::new()), Vec::new())),
        _ if files::is_out_of_reach(&error) && !is_top => {
            Ok((FolderContents::Unreadable, Vec::new()))
        }
        _ => Err(at(&root.join(folder))(error)),
    })
}

//! Writes that outlast a power cut. A file's bytes are safe once it is synced, and its name once
//! its folder is.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::fault_point::fault_point;
use super::paths::{at, folder_of, is_gone};

/// Past this many files, one sync of their whole file system is quicker than one for each.
const MOST_SYNCED_SINGLY: usize = 200;

/// Makes the names in `folder` durable. It is no error if the folder may not be listed, or lies on
/// one of the network and shared-folder mounts that cannot sync one.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match open(folder, OFlags::DIRECTORY).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | Unsupported | PermissionDenied) => {
            Ok(())
        }
        synced => synced,
    }
}

/// Makes the names of `paths` durable, or their removal. Each folder is synced once.
pub fn sync_names(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> io::Result<()> {
    let folders: BTreeSet<_> =
        paths.into_iter().map(|path| folder_of(path.as_ref()).to_owned()).collect();
    folders.iter().try_for_each(|folder| match sync_folder(folder) {
        Err(error) if is_gone(&error) => Ok(()),
        synced => synced.map_err(at(folder)),
    })
}

/// Makes all that is under `top` durable, though not the name `top` itself.
pub fn sync_tree(top: &Path) -> io::Result<()> {
    let entries = WalkDir::new(top).into_iter().flatten();
    let synced = entries.filter(|entry| entry.file_type().is_file() || entry.file_type().is_dir());
    let paths = synced.map(walkdir::DirEntry::into_path).take(MOST_SYNCED_SINGLY + 1);
    sync_each(top, &Vec::from_iter(paths))
}

/// Syncs files and folders of the file system that holds `top`. One that has gone, or that cannot
/// be opened, is passed over.
pub fn sync_each(top: &Path, paths: &[PathBuf]) -> io::Result<()> {
    if paths.len() > MOST_SYNCED_SINGLY {
        return sync_file_system(top).map_err(at(top));
    }
    let opened = || {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
        paths.iter().filter_map(move |path| Some((open(path, flags).ok()?, path)))
    };
    if paths.len() > 2 {
        opened().for_each(|(file, _)| begin_sync(&file));
    }
    opened().try_for_each(|(file, path)| match file.sync_all() {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {
            Ok(())
        }
        synced => synced.map_err(at(path)),
    })
}

/// Starts to write `file` to the disk. Files that are begun together share the wait for their syncs.
#[cfg(target_os = "linux")]
pub fn begin_sync(file: &File) {
    use std::os::fd::AsRawFd;
    // SAFETY: it takes no pointer. The sync that follows reports any failure.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

#[cfg(not(target_os = "linux"))]
pub fn begin_sync(_: &File) {}

#[cfg(target_os = "linux")]
pub fn sync_file_system(top: &Path) -> io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(top)?)?)
}

#[cfg(not(target_os = "linux"))]
pub fn sync_file_system(top: &Path) -> io::Result<()> {
    rustix::fs::sync();
    // Only this also empties the drive's own cache.
    sync_folder(top)
}

fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    File::options().read(true).custom_flags(flags.bits().cast_signed()).open(path)
}

/// Creates `path` and any missing parents.
pub fn create_folders(path: &Path) -> io::Result<()> {
    create_folders_with(path, fs::DirBuilder::new().recursive(true))
}

pub(super) fn create_folders_with(path: &Path, builder: &fs::DirBuilder) -> io::Result<()> {
    let is_new = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.is_dir();
    let new: Vec<_> = path.ancestors().take_while(is_new).collect();
    builder.create(path)?;
    sync_names(new)
}

/// The new name is synced first, so that no power cut leaves neither.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_names([to])?;
    sync_names(Some(from).filter(|from| from.parent() != to.parent()))
}

/// Replaces `path` so that a crash leaves either the old bytes or the new ones.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace_file_with(path, |file| file.write_all(bytes))
}

/// As [`replace_file`], with the bytes that `fill` writes.
pub fn replace_file_with(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(folder_of(path))?;
    fill(draft.as_file_mut())?;
    draft.as_file().sync_data()?;
    fault_point("replace.rename");
    draft.persist(path)?;
    sync_folder(folder_of(path))
}

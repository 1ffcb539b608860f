//! Makes an outside agent's own files outlast a power cut, which it does not do itself.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::support::durable::{create_folders, replace_file_with, sync_each};
use crate::support::paths::folder_of;

/// A crash leaves the old file or the whole new one.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    create_folders(folder_of(to))?;
    replace_file_with(to, |file| io::copy(&mut File::open(from)?, file).map(drop))
}

/// Syncs `path` and the folders above it on its file system, since the agent may have made any.
pub fn sync_with_folders(path: &Path) -> io::Result<()> {
    let device = |folder: &Path| folder.metadata().ok().map(|it| it.dev());
    let folder = folder_of(path);
    let folders = folder.ancestors().take_while(|above| device(above) == device(folder));
    sync_each(folder, &Vec::from_iter([path].into_iter().chain(folders).map(PathBuf::from)))
}

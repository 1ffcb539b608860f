//! Paths that stay inside one folder, whatever links an agent has put in it.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use super::files::{self, at};

/// A folder in which no symlink is followed. Paths given to it are relative.
#[derive(Debug, Clone)]
pub struct Root(PathBuf);

impl Root {
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        // Joining nothing would add a slash, and a trailing slash follows a link.
        match path.as_ref() {
            path if path.as_os_str().is_empty() => self.0.clone(),
            path => self.0.join(path),
        }
    }

    /// `None` also where only a link leads to `path`.
    pub fn stat(&self, path: &Path) -> io::Result<Option<Metadata>> {
        for folder in folders_above(path)? {
            if !files::stat(&self.join(folder))?.is_some_and(|found| found.is_dir()) {
                return Ok(None);
            }
        }
        files::stat(&self.join(path))
    }

    /// Makes the folders above `path` and returns the last, in full. A file or link that stands
    /// where a folder belongs goes to `in_the_way`, which removes it or fails.
    pub fn make_folders(
        &self,
        path: &Path,
        mut in_the_way: impl FnMut(&Path) -> io::Result<()>,
    ) -> io::Result<PathBuf> {
        let mut full = self.0.clone();
        for folder in folders_above(path)? {
            full = self.join(folder);
            match files::stat(&full)? {
                Some(found) if found.is_dir() => continue,
                Some(_) => in_the_way(folder)?,
                None => {}
            }
            fs::create_dir_all(&full).map_err(at(&full))?;
        }
        Ok(full)
    }

    /// Like `make_folders`, but fails at anything in the way.
    pub fn make_free_folders(&self, path: &Path) -> io::Result<PathBuf> {
        self.make_folders(path, |folder| {
            let cause = "a file or link is where a folder is needed";
            Err(at(&self.join(folder))(io::Error::new(ErrorKind::AlreadyExists, cause)))
        })
    }

    /// Makes the folders above `path` writable again, since an agent may have made them read-only.
    pub fn unlock_folders(&self, path: &Path) -> io::Result<()> {
        for folder in folders_above(path)? {
            let full = self.join(folder);
            let Some(found) = files::stat(&full)?.filter(Metadata::is_dir) else { break };
            if found.mode() & 0o700 != 0o700 {
                let unlocked = Permissions::from_mode(found.mode() | 0o700);
                fs::set_permissions(&full, unlocked).map_err(at(&full))?;
            }
        }
        Ok(())
    }

    /// Removes the empty folders above `path`, short of the root.
    pub fn remove_empty_folders(&self, path: &Path) {
        for folder in path.ancestors().skip(1) {
            if folder.as_os_str().is_empty() || fs::remove_dir(self.join(folder)).is_err() {
                break;
            }
        }
    }
}

/// From the root, which is the empty path, down to the parent of `path`.
fn folders_above(path: &Path) -> io::Result<Vec<&Path>> {
    if !path.components().all(|part| matches!(part, Component::Normal(_))) {
        let cause = "the path leads out of its folder";
        return Err(at(path)(io::Error::new(ErrorKind::InvalidInput, cause)));
    }
    let mut folders: Vec<&Path> = path.ancestors().skip(1).collect();
    folders.reverse();
    Ok(folders)
}

//! Where a path leads through its links, and folders that are one user's alone.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

use super::durable;

const MAX_LINKS: usize = 40;
pub const OWNER_ONLY: u32 = 0o700;

/// Where a path leads.
pub struct Route {
    /// It holds no symlink, and need not exist.
    pub end: PathBuf,
    /// The links on the way.
    pub links: Vec<PathBuf>,
}

impl Route {
    /// `path` is absolute.
    pub fn of(path: &Path) -> io::Result<Self> {
        let (mut end, mut links, mut rest) = (PathBuf::new(), Vec::new(), path.to_owned());
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { return Ok(Self { end, links }) };
            let mut after = components.as_path().to_owned();
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = end.pop(),
                _ => end.push(component),
            }
            if let Ok(target) = fs::read_link(&end) {
                links.push(end.clone());
                if links.len() > MAX_LINKS {
                    return Err(io::Error::other("its symbolic links form a loop"));
                }
                end.pop();
                after = target.join(after);
            }
            rest = after;
        }
    }
}

/// Creates `path`, and any missing parents, for this user alone.
pub fn create_private(path: &Path) -> io::Result<()> {
    durable::create_folders_with(path, DirBuilder::new().recursive(true).mode(OWNER_ONLY))
}

/// Creates `path` for this user alone, and fails if it exists.
pub fn claim_private(path: &Path) -> io::Result<()> {
    durable::create_folders_with(path, DirBuilder::new().mode(OWNER_ONLY))
}

pub fn make_private(directory: &Path) -> io::Result<()> {
    fs::set_permissions(directory, Permissions::from_mode(OWNER_ONLY))
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file went away, or became something else, since it was listed.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || error.kind() == io::Error::from(Errno::LOOP).kind()
}

/// Adds the path to an error's message.
pub fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

//! Puts back the link to the data after an agent's `rm -rf *`, so that later codons have their input.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use super::Root;
use super::files::{self, at};
use crate::store::Layout;

pub struct DataLink {
    workspace: Root,
    /// The link and its target, as the process found them. `None` for a copy.
    link: Option<(PathBuf, PathBuf)>,
}

impl DataLink {
    pub fn remember(layout: &Layout) -> Self {
        let (workspace, place) = (Root::new(layout.workspace()), PathBuf::from(Layout::DATA_LINK));
        let read = |link: PathBuf| Some((link.clone(), fs::read_link(workspace.join(link)).ok()?));
        // A single file is linked inside a folder.
        let inside = || {
            let mut entries = fs::read_dir(layout.data_link()).ok()?.flatten();
            let only = entries.next().filter(|_| entries.next().is_none())?;
            read(place.join(only.file_name()))
        };
        let link = read(place.clone()).or_else(inside);
        Self { workspace, link }
    }

    /// Returns whether the data is there. A copy is made again only at the next start.
    pub fn mend(&self) -> io::Result<bool> {
        if files::stat(&self.workspace.join(Layout::DATA_LINK))?.is_some() {
            return Ok(true);
        }
        fs::create_dir_all(self.workspace.path())?;
        let Some((link, target)) = &self.link else { return Ok(false) };
        self.workspace.make_free_folders(link)?;
        symlink(target, self.workspace.join(link)).map(|()| true).map_err(at(link))
    }
}

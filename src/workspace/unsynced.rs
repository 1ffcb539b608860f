//! Syncs what commands have written, so that after a power cut no record says that work was done
//! whose files are gone.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::scan::{self, FolderContents};
use super::{Kind, Root, Stamp, files};
use crate::store::{Layout, resolve};
use crate::support::durable::sync_each;

/// By then the system has written a change to the disk by itself.
const WRITEBACK_TIME: Duration = Duration::from_secs(60);

pub struct UnsyncedChanges {
    layout: Layout,
    includes_data: bool,
    since: SystemTime,
}

impl UnsyncedChanges {
    /// `is_synced` says that all the files are on disk now.
    pub fn new(layout: &Layout, includes_data: bool, is_synced: bool) -> Self {
        let since = SystemTime::now() - if is_synced { Duration::ZERO } else { WRITEBACK_TIME };
        Self { layout: layout.clone(), includes_data, since }
    }

    /// Caches are left out, as they are from images. It blocks.
    pub fn sync(&mut self) -> io::Result<()> {
        let began = SystemTime::now();
        let data = self.includes_data.then(|| resolve(&self.layout.data_link()));
        for root in data.into_iter().chain([self.layout.workspace()]).map(Root::new) {
            sync_each(root.path(), &self.changed_under(&root)?)?;
        }
        self.since = began;
        Ok(())
    }

    fn changed_under(&self, root: &Root) -> io::Result<Vec<PathBuf>> {
        let (folders, found) = scan::walk(root)?;
        let changed = found.into_iter().filter(|file| {
            file.stamp.kind != Kind::Symlink && !file.stamp.is_reliable_at(self.since)
        });
        let mut changed: Vec<_> = changed.map(|file| root.join(file.path)).collect();
        for folder in folders.iter().filter(|it| matches!(it.holds, FolderContents::Entries(_))) {
            let path = root.join(&folder.path);
            if files::stat(&path)?.is_some_and(|it| !Stamp::is_unchanged_since(&it, self.since)) {
                changed.push(path);
            }
        }
        Ok(changed)
    }
}

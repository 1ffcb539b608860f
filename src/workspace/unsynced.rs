//! Syncs what commands have written, so that after a power cut no record says that work was done
//! whose files are gone.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use super::scan::{self, FolderContents};
use super::{Kind, Root, Stamp, files};
use crate::store::{Layout, resolve};
use crate::support::durable::{sync_each, sync_file_system};

/// By then the system has written a change to the disk by itself.
const WRITEBACK_TIME: Duration = Duration::from_secs(60);
/// Past this many files, looking for changes takes longer than a sync of their whole file system.
const MOST_LISTED: usize = 50_000;

pub struct UnsyncedChanges {
    layout: Layout,
    workspace: Tree,
    /// Unless it is read-only.
    data: Option<Tree>,
    since: SystemTime,
}

/// What the last sync learnt of the files under one folder.
#[derive(Default)]
struct Tree {
    /// The inodes of its folders. Files keep their times when their folder is moved in.
    folders: Option<HashSet<u64>>,
    is_too_large: bool,
}

impl UnsyncedChanges {
    /// `is_synced` says that all the files are on disk now.
    pub fn new(layout: &Layout, includes_data: bool, is_synced: bool) -> Self {
        let since = SystemTime::now() - if is_synced { Duration::ZERO } else { WRITEBACK_TIME };
        let (workspace, data) = (Tree::default(), includes_data.then(Tree::default));
        Self { layout: layout.clone(), workspace, data, since }
    }

    /// Caches are left out, as they are from images. It blocks.
    pub fn sync(&mut self) -> io::Result<()> {
        let began = SystemTime::now();
        if let Some(data) = &mut self.data {
            let link = self.layout.data_link();
            data.sync(resolve(&link), self.since)?;
            sync_each(&link, &linked_files(&link))?;
        }
        self.workspace.sync(self.layout.workspace(), self.since)?;
        self.since = began;
        Ok(())
    }
}

/// Data that is one file is given as a folder with a link to it.
fn linked_files(data_link: &Path) -> Vec<PathBuf> {
    let listed = fs::read_dir(data_link).ok().filter(|_| !data_link.is_symlink());
    let paths = listed.into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.is_symlink()).map(|path| resolve(&path)).collect()
}

impl Tree {
    fn sync(&mut self, top: PathBuf, since: SystemTime) -> io::Result<()> {
        let root = Root::new(top);
        // A folder that cannot be listed, such as a dead mount, is no reason to end the run.
        match (!self.is_too_large).then(|| self.changed(&root, since).ok()).flatten() {
            Some(changed) => sync_each(root.path(), &changed),
            None => match sync_file_system(root.path()) {
                Err(error) if files::is_gone(&error) || files::is_out_of_reach(&error) => Ok(()),
                synced => synced,
            },
        }
    }

    fn changed(&mut self, root: &Root, since: SystemTime) -> io::Result<Vec<PathBuf>> {
        let (folders, found) = scan::walk(root)?;
        self.is_too_large = found.len() > MOST_LISTED;
        let (mut changed, mut inodes, mut new) = (Vec::new(), HashSet::new(), HashSet::new());
        for folder in folders.iter().filter(|it| matches!(it.holds, FolderContents::Entries(_))) {
            let path = root.join(&folder.path);
            let Some(status) = files::stat(&path)? else { continue };
            inodes.insert(status.ino());
            let is_new = self.folders.as_ref().is_some_and(|known| !known.contains(&status.ino()));
            new.extend(is_new.then_some(&*folder.path));
            changed.extend((is_new || !Stamp::is_unchanged_since(&status, since)).then_some(path));
        }
        self.folders = Some(inodes);
        let files = found.iter().filter(|file| file.stamp.kind != Kind::Symlink).filter(|file| {
            !file.stamp.is_reliable_at(since)
                || file.path.parent().is_some_and(|it| new.contains(it))
        });
        Ok(files.map(|file| root.join(&file.path)).chain(changed).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn the_older_files_of_a_folder_that_was_moved_in_count_as_changed() {
        let place = tempfile::tempdir().unwrap();
        let [top, outside] = ["top", "outside"].map(|name| place.path().join(name));
        for (folder, file) in [(&top, "old"), (&outside.join("inner"), "moved")] {
            fs::create_dir_all(folder).and_then(|()| fs::write(folder.join(file), "")).unwrap();
        }
        let (mut tree, root) = (Tree::default(), Root::new(top.clone()));
        let mut changed = || tree.changed(&root, SystemTime::now() + WRITEBACK_TIME).unwrap();
        assert!(changed().is_empty());
        fs::rename(outside, top.join("out")).unwrap();
        assert_eq!(changed(), ["out/inner/moved", "out", "out/inner"].map(|it| top.join(it)));
        assert!(changed().is_empty());
    }

    #[test]
    fn data_that_is_one_file_is_found_behind_its_link() {
        let place = tempfile::tempdir().unwrap();
        let [file, folder] = ["a.csv", "link"].map(|name| resolve(place.path()).join(name));
        fs::write(&file, "").and_then(|()| fs::create_dir(&folder)).unwrap();
        symlink(&file, folder.join("a.csv")).unwrap();
        assert_eq!(linked_files(&folder), [file]);
    }
}

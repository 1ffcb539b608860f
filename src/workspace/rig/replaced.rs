//! Prunes what a rig's copy replaced, so that a loop does not keep an installation for each
//! iteration. A file is removed only if its bytes are kept elsewhere, or if the rig's commands made
//! it, nobody has touched it since, and they have now made it again.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::store::Layout;
use crate::support::digest::sha256;
use crate::support::durable::{create_folders, replace_file};
use crate::support::paths::folder_of;
use crate::workspace::{Root, Stamp, files};

/// Longer than a tick of the file clock, so that any later write changes a file's stamp.
const FILE_CLOCK_MARGIN: Duration = Duration::from_millis(40);

/// A copy step that has run.
pub struct Copied {
    pub source: Root,
    pub target: Root,
    /// When the target came to be.
    pub made: SystemTime,
    /// Where the earlier target was moved.
    pub replaced: Option<Root>,
    pub is_before_commands: bool,
}

/// What one run of a copy step records for the next. Losing it only means that less is pruned.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    /// The newest copy that was kept, from `Layout::replaced`.
    kept: Option<PathBuf>,
    /// The `identity` of each file that the rig's commands made.
    made_by_commands: BTreeSet<String>,
}

impl Copied {
    /// Call it once the rig has ended. Returns where the rest of the earlier target is. It blocks.
    pub fn prune_replaced(&self, layout: &Layout) -> io::Result<Option<PathBuf>> {
        let (path, aside) = (self.record_path(layout), Root::new(layout.replaced()));
        let read = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut record: Record = read.unwrap_or_default();

        let mut kept = None;
        if let Some(replaced) = &self.replaced {
            let place = replaced.path().strip_prefix(aside.path()).map_err(io::Error::other)?;
            let is_made_again = |file: &Path, found: &Metadata| {
                record.made_by_commands.contains(&identity(file, found))
                    && matches!(self.target.stat(file), Ok(Some(_)))
            };
            remove_from(&aside, place, &[&self.source, &self.target], is_made_again);
            if files::stat(replaced.path())?.is_some() {
                // What an agent installs in every iteration stays in the newest copy alone.
                if let Some(earlier) = record.kept.replace(place.to_owned()) {
                    remove_from(&aside, &earlier, &[replaced], |_, _| false);
                }
                kept = Some(replaced.path().to_owned());
            }
        }

        record.made_by_commands = self.made_by_commands();
        if record.kept.is_none() && record.made_by_commands.is_empty() {
            files::remove(&path)?;
        } else {
            create_folders(folder_of(&path))?;
            replace_file(&path, &serde_json::to_vec(&record)?)?;
        }
        Ok(kept)
    }

    fn record_path(&self, layout: &Layout) -> PathBuf {
        let target = self.target.path();
        let place = target.strip_prefix(layout.root()).unwrap_or(target);
        let key = [self.source.path(), place].map(|path| path.as_os_str().as_bytes()).join(&0);
        layout.private().join("rig-copies").join(format!("{:.16}.json", sha256(key)))
    }

    /// A file that is older than the copy was moved into it, and may be somebody's work.
    fn made_by_commands(&self) -> BTreeSet<String> {
        if !self.is_before_commands {
            return BTreeSet::new();
        }
        std::thread::sleep(FILE_CLOCK_MARGIN);
        let now = SystemTime::now();
        let is_made = |(file, found): &(PathBuf, Metadata)| {
            Stamp::of(found).is_some_and(|stamp| stamp.is_reliable_at(now))
                && creation_time(found).is_ok_and(|creation_time| creation_time >= self.made)
                && matches!(self.source.stat(file), Ok(None))
        };
        entries(&self.target).filter(is_made).map(|(file, found)| identity(&file, &found)).collect()
    }
}

/// The modification time where the file system records no creation time.
pub fn creation_time(found: &Metadata) -> io::Result<SystemTime> {
    found.created().or_else(|_| found.modified())
}

/// A fingerprint that changes with the file, but not when a folder above it is moved.
fn identity(file: &Path, found: &Metadata) -> String {
    let (inode, size, changed) = (found.ino(), found.len(), (found.ctime(), found.ctime_nsec()));
    format!("{:.16}", sha256(format!("{} {inode} {size} {changed:?}", file.display())))
}

/// Children come before their folder. The empty path is `root` itself.
fn entries(root: &Root) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let walk = WalkDir::new(root.path()).follow_root_links(false).contents_first(true);
    walk.into_iter().flatten().filter_map(|entry| {
        Some((entry.path().strip_prefix(root.path()).ok()?.to_owned(), entry.metadata().ok()?))
    })
}

/// Removes from the copy at `place` what one of `others` has too, and the files that `is_redundant`.
/// Whatever cannot be read or removed stays.
fn remove_from(
    aside: &Root,
    place: &Path,
    others: &[&Root],
    is_redundant: impl Fn(&Path, &Metadata) -> bool,
) {
    if !matches!(aside.stat(place), Ok(Some(_))) {
        return;
    }
    let copy = Root::new(aside.join(place));
    let kind = |found: &Metadata| Stamp::of(found).map(|stamp| stamp.kind);
    let is_in = |other: &Root, path: &Path, found: &Metadata| match other.stat(path) {
        Ok(Some(there)) if found.is_dir() => there.is_dir(),
        Ok(Some(there)) if kind(&there) == kind(found) => {
            files::same_content(&copy.join(path), &other.join(path)).unwrap_or(false)
        }
        _ => false,
    };
    let (mut redundant, mut needed_repositories) = (Vec::new(), BTreeSet::new());
    for (path, found) in entries(&copy) {
        if is_redundant(&path, &found) || others.iter().any(|other| is_in(other, &path, &found)) {
            redundant.push((path, found.is_dir()));
        } else {
            needed_repositories.extend(repository_of(&path).map(Path::to_owned));
        }
    }
    // The commits in a repository can be read only while it is whole.
    redundant.retain(|(path, _)| {
        !repository_of(path).is_some_and(|it| needed_repositories.contains(it))
    });
    for (path, is_folder) in redundant {
        let full = copy.join(&path);
        let remove = || if is_folder { fs::remove_dir(&full) } else { fs::remove_file(&full) };
        if remove().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            let _ = copy.unlock_folders(&path).and_then(|()| remove());
        }
    }
    aside.remove_empty_folders(place);
}

fn repository_of(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|folder| folder.ends_with(".git")).last()
}

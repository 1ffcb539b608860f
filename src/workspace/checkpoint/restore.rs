//! Restores a commit's files, overwriting or removing only content that a checkpoint has.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use git2::Oid;

use super::capture::{self, StatCache};
use super::listing::{self, Listing, Recorded};
use super::store::Store;
use crate::store::Layout;
use crate::support::durable::sync_names;
use crate::support::fault_point::fault_point;
use crate::workspace::files::{self, at};
use crate::workspace::{Kind, Root, SetAside, Stamp, is_reserved, parallel_map};

/// Every version of every file in some commits.
#[derive(Default)]
pub struct SavedVersions {
    versions: BTreeMap<OsString, Vec<Oid>>,
    /// Commits in a row share nearly all of their trees.
    visited: HashSet<(PathBuf, Oid)>,
}

impl SavedVersions {
    pub fn of(store: &Store, commits: impl IntoIterator<Item = Oid>) -> io::Result<Self> {
        let mut saved_versions = Self::default();
        commits.into_iter().try_for_each(|commit| saved_versions.add(store, commit))?;
        Ok(saved_versions)
    }

    fn add(&mut self, store: &Store, commit: Oid) -> io::Result<()> {
        let is_new = |folder: &Path, tree| self.visited.insert((folder.to_owned(), tree));
        listing::visit(store, commit, is_new, |file| {
            let versions = self.versions.entry(file.path.into()).or_default();
            if !versions.contains(&file.blob) {
                versions.push(file.blob);
            }
        })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.versions.keys().map(Path::new)
    }

    fn paths_under(&self, top: &Path) -> Vec<PathBuf> {
        let after = self.versions.range(OsString::from(top)..).map(|(path, _)| path);
        let alike =
            after.take_while(|path| path.as_bytes().starts_with(top.as_os_str().as_bytes()));
        alike.map(PathBuf::from).filter(|path| path.starts_with(top)).collect()
    }

    pub fn has_path(&self, path: &Path) -> bool {
        self.versions.contains_key(path.as_os_str())
    }

    fn has(&self, path: &Path, blob: Oid) -> bool {
        self.versions.get(path.as_os_str()).is_some_and(|versions| versions.contains(&blob))
    }
}

/// What is at a path of the workspace.
enum Present {
    Nothing,
    Folder,
    Saved(Kind, Oid),
    Unsaved,
}

pub struct Restore<'a> {
    workspace: Root,
    store: &'a Store,
    cache: &'a mut StatCache,
    saved_versions: &'a mut SavedVersions,
    aside: SetAside,
    set_aside: Vec<PathBuf>,
    written: Vec<PathBuf>,
    /// Absolute paths of all that was written or removed, and of the folders above.
    renamed: HashSet<PathBuf>,
}

impl<'a> Restore<'a> {
    pub fn new(
        layout: &Layout,
        store: &'a Store,
        cache: &'a mut StatCache,
        saved_versions: &'a mut SavedVersions,
    ) -> Self {
        Self {
            workspace: Root::new(layout.workspace()),
            store,
            cache,
            saved_versions,
            aside: SetAside::new(layout),
            set_aside: Vec::new(),
            written: Vec::new(),
            renamed: HashSet::new(),
        }
    }

    pub fn restore(
        mut self,
        target: Oid,
        listing: &Listing,
        may_remove: impl Fn(&Path) -> bool,
    ) -> io::Result<Vec<PathBuf>> {
        self.saved_versions.add(self.store, target)?;
        let is_surplus = |path: &&Path| listing.get(path).is_none() && may_remove(path);
        let surplus: Vec<PathBuf> =
            self.saved_versions.paths().filter(is_surplus).map(Path::to_owned).collect();
        for path in surplus {
            if self.remove_if_saved(&path)? {
                self.workspace.remove_empty_folders(&path);
            }
        }
        self.make_folders(Path::new("any file"))?;
        for file in &listing.files {
            self.put(file)?;
        }
        self.sync()?;
        Ok(self.set_aside)
    }

    pub fn remove_saved(mut self, path: &Path) -> io::Result<()> {
        let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        self.remove_all_saved(&path)?;
        self.sync()
    }

    fn remove_all_saved(&mut self, top: &Path) -> io::Result<()> {
        for path in self.saved_versions.paths_under(top) {
            self.remove_if_saved(&path)?;
        }
        if self.workspace.stat(top)?.is_some_and(|found| found.is_dir()) {
            remove_empty_tree(&self.workspace.join(top));
        }
        Ok(())
    }

    fn remove_if_saved(&mut self, path: &Path) -> io::Result<bool> {
        let is_saved = matches!(self.look(path)?, Present::Saved(..));
        if is_saved {
            fault_point("rollback.remove");
            self.workspace.unlock_folders(path)?;
            files::remove(&self.workspace.join(path))?;
            self.note_changed_name(path);
        }
        Ok(is_saved)
    }

    fn put(&mut self, file: &Recorded) -> io::Result<()> {
        let full = self.workspace.join(&file.path);
        let present = self.look(&file.path)?;
        if matches!(present, Present::Saved(kind, blob) if (kind, blob) == (file.kind, file.blob)) {
            return Ok(());
        }
        if let Present::Folder = present {
            self.remove_all_saved(&file.path)?;
        }
        let folder = self.make_folders(&file.path)?;
        let staged = files::stage(&folder, "restore", |partial| self.write(file, partial, &full))
            .map_err(at(&file.path))?;
        if let Present::Folder | Present::Unsaved = self.look(&file.path)? {
            self.move_aside(&file.path)?;
        }
        fault_point("rollback.put");
        staged.persist(&full).map_err(|failure| at(&full)(failure.error))?;
        self.note_changed_name(&file.path);
        if file.kind != Kind::Symlink {
            self.written.push(full);
        }
        Ok(())
    }

    fn write(&self, file: &Recorded, to: &Path, replacing: &Path) -> io::Result<()> {
        if file.kind == Kind::Symlink {
            let mut target = Vec::new();
            self.store.copy_blob(file.blob, &mut target)?;
            return symlink(OsStr::from_bytes(&target), to);
        }
        let is_executable = file.kind == Kind::Executable;
        let mode = if is_executable { 0o777 } else { 0o666 };
        let mut copy = File::options().write(true).create_new(true).mode(mode).open(to)?;
        // Git records only the executable bit, and a private file should stay private.
        if let Some(old) = files::stat(replacing)?.filter(fs::Metadata::is_file) {
            let plain = old.permissions().mode() & 0o666 | 0o400;
            let mode = if is_executable { plain | (plain & 0o444) >> 2 } else { plain };
            copy.set_permissions(Permissions::from_mode(mode))?;
        }
        self.store.copy_blob(file.blob, &mut copy).inspect_err(|_| drop(fs::remove_file(to)))
    }

    fn make_folders(&mut self, path: &Path) -> io::Result<PathBuf> {
        self.workspace.unlock_folders(path)?;
        self.workspace.clone().make_folders(path, |obstacle| match self.look(obstacle)? {
            Present::Saved(..) => files::remove(&self.workspace.join(obstacle)),
            _ => self.move_aside(obstacle),
        })
    }

    fn move_aside(&mut self, path: &Path) -> io::Result<()> {
        let from = self.workspace.join(path);
        let name = if path.as_os_str().is_empty() { Path::new("agentRoot") } else { path };
        let to = self.aside.take(&from, name)?;
        tracing::warn!(
            "{} is in no checkpoint, so it was moved to {}",
            from.display(),
            to.display()
        );
        self.set_aside.push(to);
        Ok(())
    }

    fn look(&mut self, path: &Path) -> io::Result<Present> {
        self.try_look(path).or_else(|error| match error {
            _ if files::is_gone(&error) => Ok(Present::Nothing),
            _ if files::is_out_of_reach(&error) => Ok(Present::Unsaved),
            _ => Err(error),
        })
    }

    fn try_look(&mut self, path: &Path) -> io::Result<Present> {
        let Some(found) = self.workspace.stat(path)? else { return Ok(Present::Nothing) };
        let Some(stamp) = Stamp::of(&found) else {
            return Ok(if found.is_dir() { Present::Folder } else { Present::Unsaved });
        };
        let reading = match self.cache.get(path, stamp) {
            Some(known) => known,
            None => capture::identify(&self.workspace.join(path), stamp)?,
        };
        if !self.saved_versions.has(path, reading.blob) {
            return Ok(Present::Unsaved);
        }
        self.cache.remember(path.into(), reading);
        Ok(Present::Saved(reading.stamp.kind, reading.blob))
    }

    fn note_changed_name(&mut self, path: &Path) {
        self.renamed.extend(path.ancestors().map(|path| self.workspace.join(path)));
    }

    /// The run goes on from these files, so a power cut must not bring the abandoned ones back.
    fn sync(&self) -> io::Result<()> {
        parallel_map(&self.written, || (), |(), path| files::open(path)?.0.sync_data())?;
        sync_names(&self.renamed)
    }
}

/// Removes the folders at and under `folder` that hold no file, leaving any `.git` alone.
fn remove_empty_tree(folder: &Path) {
    if folder.file_name().is_none_or(|name| is_reserved(name, false)) {
        return;
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let inner: Vec<PathBuf> = inner.map(|entry| entry.path()).collect();
    inner.iter().for_each(|folder| remove_empty_tree(folder));
    let _ = fs::remove_dir(folder);
}

//! The one walk that turns patterns into files.

use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::Match;
use ignore::gitignore::Gitignore;

use super::files::{self, at, joined};
use super::{Root, Stamp, parallel_map};
use crate::hank::plan::{Globs, parse_gitignore};
use crate::store::Layout;

pub const GITIGNORE: &str = ".gitignore";
const MAX_GITIGNORE_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, Copy)]
pub enum Scope<'a> {
    Everything,
    Matching(&'a Globs),
}

impl Scope<'_> {
    pub fn contains(self, path: &Path) -> bool {
        match self {
            Self::Everything => true,
            Self::Matching(globs) => globs.is_match(path),
        }
    }

    fn covers(self, folder: &Path) -> bool {
        match self {
            Self::Everything => true,
            Self::Matching(globs) => globs.covers(folder),
        }
    }

    pub fn reaches_into(self, folder: &Path) -> bool {
        match self {
            Self::Everything => true,
            Self::Matching(globs) => globs.may_match_under(folder),
        }
    }
}

/// A file or symlink, relative to the root of the walk.
#[derive(Debug)]
pub struct Found {
    pub path: PathBuf,
    pub stamp: Stamp,
}

/// Whether the entry `name` is never checkpointed, watched or archived.
pub fn is_reserved(name: &OsStr, at_top: bool) -> bool {
    let bytes = name.as_bytes();
    // Any case, as on macOS.
    bytes.eq_ignore_ascii_case(b".git")
        || matches!(bytes, b".hankweave" | b".hankweavecheckpoints")
        || bytes.starts_with(b".hankweave.backup-")
        || bytes.starts_with(Layout::PARTIAL.as_bytes())
        || at_top && (name == Layout::DATA_LINK || name == Layout::ARCHIVE)
}

#[derive(Clone, Copy)]
pub struct Selection<'a> {
    root: &'a Root,
    scope: Scope<'a>,
    leaves_out_ignored: bool,
    wanted: &'a (dyn Fn(&Path) -> bool + Sync),
}

impl<'a> Selection<'a> {
    /// What `scope` contains, less reserved names and what `.gitignore` files under `root` ignore.
    pub fn tracked(root: &'a Root, scope: Scope<'a>) -> Self {
        Self { root, scope, leaves_out_ignored: true, wanted: &|_| true }
    }

    /// All that `scope` contains.
    pub fn unfiltered(root: &'a Root, scope: Scope<'a>) -> Self {
        Self { leaves_out_ignored: false, ..Self::tracked(root, scope) }
    }

    /// Passes over the files and whole folders that are not `wanted`.
    pub fn only(self, wanted: &'a (dyn Fn(&Path) -> bool + Sync)) -> Self {
        Self { wanted, ..self }
    }

    /// In git's order, which is that of the paths' bytes.
    pub fn files(self) -> io::Result<Vec<Found>> {
        self.walk(|_| {})
    }

    /// Like `files`, and tells `entering` of each folder before reading it, parents first.
    pub fn walk(self, mut entering: impl FnMut(&Path)) -> io::Result<Vec<Found>> {
        let mut found = Vec::new();
        if matches!(self.scope, Scope::Matching(globs) if globs.is_empty())
            || !files::stat(self.root.path())?.is_some_and(|root| root.is_dir())
        {
            return Ok(found);
        }
        let mut level = vec![Folder { path: PathBuf::new(), rules: None }];
        while !level.is_empty() {
            // With the folders in order, the last sort has little to do.
            level.sort_by_cached_key(|folder| folder.path.join("").into_os_string());
            level.iter().for_each(|folder| entering(&folder.path));
            let listings = parallel_map(&level, || (), |(), folder| self.list(folder))?;
            level.clear();
            for listing in listings {
                found.extend(listing.files);
                level.extend(listing.folders);
            }
        }
        found.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        found.dedup_by(|a, b| a.path.as_os_str() == b.path.as_os_str());
        Ok(found)
    }

    fn list(&self, folder: &Folder) -> io::Result<Listing> {
        let full = self.root.join(&folder.path);
        let mut listing = Listing::default();
        let entries = fs::read_dir(&full).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let Some(entries) = self.tolerate(entries.map_err(at(&full)))? else { return Ok(listing) };
        let mut rules = folder.rules.clone();
        if self.leaves_out_ignored
            && let Some(matcher) = self.tolerate(read_gitignore(&full))?
        {
            rules = Some(Arc::new(Rules { folder: folder.path.clone(), matcher, outer: rules }));
        }
        let scope = if self.scope.covers(&folder.path) { Scope::Everything } else { self.scope };
        listing.files.reserve(entries.len());
        for entry in entries {
            let added = Self { scope, ..*self }.add(&entry, &folder.path, &rules, &mut listing);
            self.tolerate(added.map_err(|error| at(&entry.path())(error)))?;
        }
        listing.files.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        Ok(listing)
    }

    fn add(
        &self,
        entry: &DirEntry,
        folder: &Path,
        rules: &Option<Arc<Rules>>,
        listing: &mut Listing,
    ) -> io::Result<()> {
        let name = entry.file_name();
        if self.leaves_out_ignored && is_reserved(&name, folder.as_os_str().is_empty()) {
            return Ok(());
        }
        let path = joined(folder, &name);
        let is_folder = entry.file_type()?.is_dir();
        let selected = (self.wanted)(&path)
            && if is_folder { self.scope.reaches_into(&path) } else { self.scope.contains(&path) }
            && !rules.as_ref().is_some_and(|rules| rules.ignore(&path, is_folder));
        if selected && is_folder {
            listing.folders.push(Folder { path, rules: rules.clone() });
        } else if selected && let Some(stamp) = Stamp::of(&entry.metadata()?) {
            listing.files.push(Found { path, stamp });
        }
        Ok(())
    }

    /// Agents go on writing during a walk, and a folder that they locked must not stop every later
    /// checkpoint. An unfiltered walk promises everything, so there it does fail.
    fn tolerate<T>(&self, result: io::Result<T>) -> io::Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) if files::is_gone(&error) => Ok(None),
            Err(error) if self.leaves_out_ignored && files::is_out_of_reach(&error) => {
                tracing::warn!("Passing over {error}");
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

struct Folder {
    path: PathBuf,
    rules: Option<Arc<Rules>>,
}

#[derive(Default)]
struct Listing {
    files: Vec<Found>,
    folders: Vec<Folder>,
}

/// One `.gitignore`, and those of the folders above it.
struct Rules {
    folder: PathBuf,
    matcher: Gitignore,
    outer: Option<Arc<Rules>>,
}

impl Rules {
    fn ignore(&self, path: &Path, is_folder: bool) -> bool {
        match self.matcher.matched(path.strip_prefix(&self.folder).unwrap_or(path), is_folder) {
            Match::None => self.outer.as_ref().is_some_and(|outer| outer.ignore(path, is_folder)),
            verdict => verdict.is_ignore(),
        }
    }
}

fn read_gitignore(folder: &Path) -> io::Result<Gitignore> {
    let path = folder.join(GITIGNORE);
    let mut bytes = Vec::new();
    files::open(&path)?.0.take(MAX_GITIGNORE_BYTES).read_to_end(&mut bytes)?;
    Ok(parse_gitignore(".".as_ref(), &bytes).unwrap_or_else(|error| {
        tracing::warn!("Not applying {}: {error}", path.display());
        Gitignore::empty()
    }))
}

#[cfg(test)]
mod tests;

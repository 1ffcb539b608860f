//! Rebuilds the files that an attempt left in a scratch folder, once the workspace has changed.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::collection::Collection;
use crate::hank::plan::Globs;
use crate::store::{Layout, remove_tree};
use crate::workspace::files::{self, at};
use crate::workspace::{Kind, Root, Scope, Selection};

pub type PathFilter<'a> = &'a (dyn Fn(&Path) -> bool + Sync);

/// Writes the wanted files of a saved workspace into an empty folder. Returns the paths that were
/// never saved, such as caches. It blocks.
pub type Unpack = Arc<dyn Fn(&Root, PathFilter) -> io::Result<Vec<PathBuf>> + Send + Sync>;

/// The scratch folder, which is removed when this is dropped.
pub struct Reconstruction(Root);

/// Files that went to the archive: each one's path in the workspace, and where it is now.
pub type Archived = [(PathBuf, PathBuf)];

impl Reconstruction {
    /// `None` if `globs` may match a file that is saved nowhere.
    pub fn build(
        globs: &Globs,
        unpack: &Unpack,
        archived: &Archived,
        layout: &Layout,
    ) -> io::Result<Option<Self>> {
        let layout = Layout::new(layout.root().canonicalize()?);
        let (reconstruction, workspace) =
            (Self(Root::new(Collection::of(&layout).scratch())), Root::new(layout.workspace()));
        let Some(mut unsaved) =
            reconstruction.fill(unpack, archived, &|path| globs.is_match(path))?
        else {
            return Ok(None);
        };
        for path in &unsaved {
            if may_hold_a_match(globs, &workspace, path)? {
                return Ok(None);
            }
        }
        let matched = reconstruction.links()?;
        if !matched.is_empty() {
            // A link may lead to any other file.
            let Some(all) = reconstruction.fill(unpack, archived, &|_| true)? else {
                return Ok(None);
            };
            unsaved = all;
            for link in reconstruction.links()? {
                let end = reconstruction.redirect(&link, &workspace)?;
                if matched.contains(&link) && unsaved.iter().any(|path| end.starts_with(path)) {
                    return Ok(None);
                }
            }
        }
        let data = reconstruction.0.join(Layout::DATA_LINK);
        symlink(layout.data_link(), &data).map_err(at(&data))?;
        Ok(Some(reconstruction))
    }

    pub fn root(&self) -> &Root {
        &self.0
    }

    /// Returns the unsaved paths, or `None` if a wanted file has left the archive.
    fn fill(
        &self,
        unpack: &Unpack,
        archived: &Archived,
        wanted: PathFilter,
    ) -> io::Result<Option<Vec<PathBuf>>> {
        let top = self.0.path();
        remove_tree(top).and_then(|()| fs::create_dir_all(top)).map_err(at(top))?;
        let unsaved = unpack(&self.0, wanted)?;
        for (path, now) in archived.iter().filter(|(path, _)| wanted(path)) {
            if files::stat(now)?.is_none() {
                return Ok(None);
            }
            self.0.make_free_folders(path)?;
            files::remove(&self.0.join(path))?;
            files::copy(now, &self.0.join(path))?;
        }
        Ok(Some(unsaved))
    }

    fn links(&self) -> io::Result<Vec<PathBuf>> {
        let all = Selection::unfiltered(&self.0, Scope::Everything).files()?;
        Ok(all.into_iter().filter(|it| it.stamp.kind == Kind::Symlink).map(|it| it.path).collect())
    }

    /// Makes `link` lead where it led in the workspace, but to the files that are here. Returns
    /// that path, relative to the workspace if it is inside.
    fn redirect(&self, link: &Path, workspace: &Root) -> io::Result<PathBuf> {
        let full = self.0.join(link);
        let target = fs::read_link(&full).map_err(at(&full))?;
        let (mut end, mut stays_inside) = (workspace.join(link), true);
        end.pop();
        for part in target.components() {
            match part {
                Component::ParentDir => drop(end.pop()),
                part => end.push(part),
            }
            stays_inside &= end.starts_with(workspace.path());
        }
        let inside = end.strip_prefix(workspace.path()).ok();
        if !stays_inside {
            files::remove(&full)?;
            symlink(inside.map_or(end.clone(), |it| self.0.join(it)), &full).map_err(at(&full))?;
        }
        Ok(inside.unwrap_or(&end).to_owned())
    }
}

impl Drop for Reconstruction {
    fn drop(&mut self) {
        let _ = remove_tree(self.0.path());
    }
}

/// Whether the unsaved `path` may have held a match. Only today's workspace can tell.
fn may_hold_a_match(globs: &Globs, workspace: &Root, path: &Path) -> io::Result<bool> {
    if !globs.is_match(path) && !globs.may_match_under(path) {
        return Ok(false);
    }
    let is_on_the_way = |other: &Path| other.starts_with(path) || path.starts_with(other);
    let today = Selection::unfiltered(workspace, Scope::Matching(globs)).only(&is_on_the_way);
    Ok(workspace.stat(path)?.is_none() || !today.files()?.is_empty())
}

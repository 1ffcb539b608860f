//! Writes saved files into another folder, and leaves the workspace alone.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use git2::Oid;

use super::image::{Contents, Node};
use super::listing::{Listing, Recorded};
use super::{Checkpoints, git_error};
use crate::hank::plan::Globs;
use crate::protocol::Saved;
use crate::store::Layout;
use crate::workspace::files::at;
use crate::workspace::{Kind, PathFilter, Root, Scope, Selection};

impl Checkpoints {
    /// `to` is empty. Returns the paths whose contents `saved` cannot hold.
    pub fn unpack(&self, saved: &Saved, to: &Root, wanted: PathFilter) -> io::Result<Vec<PathBuf>> {
        let odb = self.store.odb()?;
        let objects = self.store.objects(&odb);
        let (nodes, mut unsaved): (Vec<_>, _) = match saved {
            Saved::Image(image) => {
                let contents = Contents::read(objects, Oid::from_str(image).map_err(git_error)?)?;
                (contents.iter().map(|(path, node)| (path.to_owned(), node)).collect(), Vec::new())
            }
            Saved::Checkpoint { commit, patterns } => {
                let files = Listing::read(&self.store, self.store.find(commit)?)?.files;
                (files.into_iter().map(node_of).collect(), self.untracked(patterns, wanted)?)
            }
        };
        for (path, node) in nodes {
            let full = to.join(&path);
            match node {
                Node::Cache => unsaved.push(path),
                _ if !wanted(&path) => {}
                Node::Unsaved => {}
                Node::Folder { .. } => drop(to.make_free_folders(&path.join("any file"))?),
                Node::Link(blob) => {
                    to.make_free_folders(&path)?;
                    symlink(OsStr::from_bytes(&objects.read(blob)?), &full).map_err(at(&full))?
                }
                Node::File { mode, blob } => {
                    to.make_free_folders(&path)?;
                    objects.verify(blob, &path)?;
                    let mut file = File::create_new(&full).map_err(at(&full))?;
                    objects.copy(blob, &mut file).map_err(at(&full))?;
                    // Some mounts have no modes to set, and the bytes matter more.
                    let _ = file.set_permissions(Permissions::from_mode(mode & 0o777));
                }
            }
        }
        Ok(unsaved)
    }

    /// The wanted files of today's workspace that a checkpoint of `patterns` leaves out.
    fn untracked(&self, patterns: &[String], wanted: PathFilter) -> io::Result<Vec<PathBuf>> {
        let globs = Globs::new(patterns).map_err(io::Error::other)?;
        let tracked = Selection::tracked(&self.workspace, Scope::Matching(&globs)).files()?;
        let tracked: HashSet<_> = tracked.into_iter().map(|file| file.path).collect();
        let is_not_data = |path: &Path| path != Layout::DATA_LINK;
        let all = Selection::unfiltered(&self.workspace, Scope::Everything).only(&is_not_data);
        let all = all.files()?.into_iter().map(|file| file.path);
        Ok(all.filter(|path| wanted(path) && !tracked.contains(path)).collect())
    }
}

fn node_of(Recorded { path, kind, blob }: Recorded) -> (PathBuf, Node) {
    let node = match kind {
        Kind::Symlink => Node::Link(blob),
        Kind::Executable => Node::File { mode: 0o755, blob },
        _ => Node::File { mode: 0o644, blob },
    };
    (path, node)
}

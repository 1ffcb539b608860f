//! Where the data, and all that its links lead to, appears to commands.
//!
//! Each file lies under [`Layout::data_view`] at its own full path. Links can then be made to stay
//! inside, and a rule about a path is easily applied to both places.

use std::fs;
use std::io;
use std::iter::repeat_n;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::inventory::{Entry, Kind};
use crate::store::Layout;

#[derive(Clone)]
pub struct View {
    layout: Layout,
    /// The data's own file or folder, and its place, if that is in the workspace.
    in_workspace: Option<(PathBuf, PathBuf)>,
}

impl View {
    pub fn new(layout: &Layout) -> Self {
        Self { layout: layout.clone(), in_workspace: None }
    }

    pub fn in_workspace(layout: &Layout, data: &Path, place: PathBuf) -> Self {
        Self { layout: layout.clone(), in_workspace: Some((data.into(), place)) }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn is_in_workspace(&self) -> bool {
        self.in_workspace.is_some()
    }

    pub fn place(&self, original: &Path) -> PathBuf {
        let moved = self.in_workspace.as_ref().and_then(|(data, place)| {
            Some(place.iter().chain(original.strip_prefix(data).ok()?).collect())
        });
        moved.unwrap_or_else(|| self.layout.in_data_view(original))
    }

    /// The text of a link at `link` that leads to the place of `original`. It is relative, so that
    /// the execution can be moved.
    pub fn link_text(&self, link: &Path, original: &Path) -> PathBuf {
        let (from, to) = (link.parent().unwrap_or(link), self.place(original));
        let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        let up = repeat_n("..".as_ref(), from.iter().count() - shared);
        let link_text: PathBuf = up.chain(to.iter().skip(shared)).collect();
        if link_text.as_os_str().is_empty() { ".".into() } else { link_text }
    }

    /// Writes at `path` what stands for `entry`, unless that is a plain copy of it.
    pub fn write_link(&self, entry: &Entry, path: &Path) -> Option<io::Result<()>> {
        let link_text =
            entry.leads_to.as_ref().map(|end| self.link_text(&self.place(&entry.path), end));
        match (&entry.kind, link_text) {
            (Kind::Link(text), link_text) => {
                Some(symlink(link_text.as_ref().unwrap_or(text), path))
            }
            (_, Some(link_text)) => {
                Some(fs::write(path, format!("gitdir: {}\n", link_text.display())))
            }
            (_, None) => None,
        }
    }
}

//! Where files go that are in the way and saved nowhere else.

use std::io;
use std::path::{Path, PathBuf};

use super::Root;
use super::files::{self, at};
use crate::protocol::Time;
use crate::store::Layout;
use crate::support::durable;

/// One folder under `.hankweave/replaced/`, made when first needed.
pub struct SetAside {
    replaced: PathBuf,
    folder: Option<PathBuf>,
}

impl SetAside {
    pub fn new(layout: &Layout) -> Self {
        Self { replaced: layout.replaced(), folder: None }
    }

    /// Moves `from` here under the relative path `name`, and returns where it now is.
    pub fn take(&mut self, from: &Path, name: &Path) -> io::Result<PathBuf> {
        let root = Root::new(self.folder()?);
        root.make_free_folders(name)?;
        let to = root.join(name);
        if files::stat(&to)?.is_some() {
            self.folder = None;
            return self.take(from, name);
        }
        durable::sync_names(to.ancestors().skip(1).take_while(|it| *it != self.replaced))?;
        durable::rename(from, &to).map_err(at(from))?;
        Ok(to)
    }

    fn folder(&mut self) -> io::Result<PathBuf> {
        if let Some(folder) = &self.folder {
            return Ok(folder.clone());
        }
        durable::create_folders(&self.replaced).map_err(at(&self.replaced))?;
        let prefix = Time::now().to_string().replace([':', '.'], "-") + "-";
        let made = tempfile::Builder::new().prefix(&prefix).tempdir_in(&self.replaced)?;
        Ok(self.folder.insert(made.keep()).clone())
    }
}

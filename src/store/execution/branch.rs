//! The execution of a branch. Its parent has checked and protected the data, so a branch only links
//! to it, and starts in the same short time however large the data is.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::lock::Lock;
use super::{DataLink, Execution, ExecutionRequest, Layout, Meta, prepare};
use crate::support::paths;

impl Execution {
    /// Locks the branch, and makes its directory if it is new.
    pub fn of_branch(layout: &Layout) -> Result<Self> {
        let failed = || format!("Cannot set up the branch in {}", layout.root().display());
        paths::create_private(layout.root()).with_context(failed)?;
        let lock = Lock::take(layout)?;
        let is_new = !layout.meta().exists();
        prepare::create_folders(layout).with_context(failed)?;
        Ok(Self::locked(layout.clone(), lock, is_new))
    }

    /// Links the workspace to the parent's data, or to `own_data` if the branch gets only a part of
    /// it. `signature` is the parent's.
    pub fn start_branch(
        &mut self,
        request: &ExecutionRequest,
        signature: &str,
        own_data: Option<PathBuf>,
    ) -> Result<()> {
        let layout = &self.layout;
        let parent = layout.parent().context("A branch lies in its parent's directory")?;
        let is_clone = Meta::read(parent.root())?.is_some_and(|meta| meta.is_clone);
        let parents = parent.data_link();
        // Data that is one file is a link in a folder.
        let name = request.data.path().file_name().filter(|_| {
            own_data.is_none() && !parents.is_symlink() && request.data.path().is_file()
        });
        let target = match own_data {
            Some(folder) => fs::create_dir_all(&folder).map(|()| folder),
            None => name.map_or(parents.clone(), |name| parents.join(name)).canonicalize(),
        };
        let file = name.map(|name| layout.data_link().join(name));
        let link = match is_clone && !parents.exists() {
            true => DataLink::left_out(layout),
            false => DataLink::to_protected(layout, file, target.context("Cannot find the data")?),
        };
        link.restore().context("Cannot link to the data")?;
        self.branch_data = Some(Arc::new(link));

        let recorded = Meta::read(layout.root()).ok().flatten();
        let meta = Meta::new(request, signature);
        Meta { created_at: recorded.map_or(meta.created_at, |it| it.created_at), is_clone, ..meta }
            .write(layout)
    }
}

//! An execution directory that this process owns.

mod branch;
mod choose;
mod data;
mod deletion;
mod dialog;
mod git_ignore;
mod lock;
mod lookup;
mod meta;
mod observed;
mod prepare;
mod request;
mod server_files;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

#[cfg(feature = "cluster")]
pub use data::Mount;
pub use data::{Data, DataDamage, DataLink, DataWatch, TextOrigin, note_delivery, separate_mounts};
pub use deletion::{half_deleted, is_managed_folder, size_of_execution, store_lists};
pub use dialog::{Answer, Dialog};
pub use meta::{Meta, executions_of};
pub use observed::Observed;
pub use request::{ExecutionRequest, Flags, Origin, RepositoryState};

use super::Layout;
use super::tree::{self, copy_tree, is_present, remove_tree};
use crate::protocol::Params;
use crate::protocol::RunId;
use crate::support::paths;
use data::InUse;
use lock::Lock;
use server_files::ServerFiles;

const BACKUP_PREFIX: &str = ".hankweave.backup-";

/// Holds the execution's lock until it is dropped.
pub struct Execution {
    layout: Layout,
    is_new: bool,
    // Dropped in this order: nothing is written once the lock is gone.
    server_files: Option<ServerFiles>,
    /// `None` if no command will run.
    data: Option<InUse>,
    /// A branch has this in place of `data`.
    branch_data: Option<Arc<DataLink>>,
    lock: Lock,
    _temporary: Option<Temporary>,
}

impl Execution {
    /// Resumes or creates the execution that `request` describes. An error leaves no new one
    /// behind.
    pub fn open(request: &ExecutionRequest, dialog: &mut dyn Dialog) -> Result<Self> {
        choose::open(request, dialog)
    }

    /// Locks an execution as it is, for a command that starts no run.
    pub fn existing(directory: &Path) -> Result<Self> {
        let layout = find(directory)?;
        let lock = Lock::take(&layout)?;
        Ok(Self::locked(layout, lock, false))
    }

    /// An execution under `temp_root` that has the workspace of `original` but no history, and is
    /// deleted on drop. `data` need not exist any more, since a replay runs no tools.
    pub fn replay_of(original: &Path, data: &Data, temp_root: &Path) -> Result<Self> {
        let original = find(original)?;
        let root = tempfile::Builder::new()
            .prefix("hankweave-replay-")
            .tempdir_in(tree::resolve(temp_root))
            .context("Cannot create a directory for the replay")?
            .keep();
        let temporary = Temporary(root.clone());
        paths::make_private(&root)?;
        let layout = Layout::new(root);
        let lock = Lock::take(&layout)?;
        prepare::create_folders(&layout)?;
        if original.workspace().is_dir() {
            let data_link = original.data_link();
            copy_tree(&original.workspace(), &layout.workspace(), |entry| {
                entry.path() == data_link || entry.path() == layout.root()
            })?;
        }
        let link_type = data::for_replay(&layout, data)?;
        let recorded = Meta::read(original.root()).ok().flatten().unwrap_or_default();
        Meta { link_type, data_protection: None, ..recorded }.write(&layout)?;
        Ok(Self { _temporary: Some(temporary), ..Self::locked(layout, lock, true) })
    }

    fn locked(layout: Layout, lock: Lock, is_new: bool) -> Self {
        Self {
            layout,
            is_new,
            server_files: None,
            data: None,
            branch_data: None,
            lock,
            _temporary: None,
        }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Makes these the values that a resume keeps, and by which the execution is found.
    pub fn record_params(&self, params: &Params) -> Result<()> {
        match Meta::read(self.layout.root())?.filter(|meta| meta.params != *params) {
            Some(meta) => Meta { params: params.clone(), ..meta }.write(&self.layout),
            None => Ok(()),
        }
    }

    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Names the data that this run works on. It stays the same until changed data is accepted:
    /// newer rules, changes that do not count and the hank's own edits all leave it as it is.
    /// `None` in a rollback or a replay, which do not look at the data.
    pub fn data_signature(&self) -> Option<&str> {
        self.data.as_ref().map(|data| &*data.signature)
    }

    /// Whether this start resumed an execution with data other than it last had.
    pub fn accepted_changed_data(&self) -> bool {
        self.data.as_ref().is_some_and(|data| data.has_changed)
    }

    pub fn data_link(&self) -> Arc<DataLink> {
        let unguarded = || Arc::new(DataLink::unguarded(&self.layout));
        self.data
            .as_ref()
            .map(|data| data.link.clone())
            .or(self.branch_data.clone())
            .unwrap_or_else(unguarded)
    }

    pub fn data_watch(&self) -> Option<Arc<DataWatch>> {
        self.data.as_ref()?.watch.clone()
    }

    /// How many processes that a killed run had left were ended before this one wrote anything.
    pub fn leftovers(&self) -> usize {
        self.lock.leftovers
    }

    pub fn name(&self) -> String {
        self.layout.root().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Tells clients where the server listens, until this is dropped. Call it for each new run.
    pub fn set_port(&mut self, port: u16, proxy_port: Option<u16>, run: &RunId) -> Result<()> {
        self.data.iter().for_each(InUse::record_logs);
        let ports = meta::Ports { port, proxy_port };
        match &mut self.server_files {
            Some(server_files) => server_files.announce(ports, run),
            None => ServerFiles::start(&self.layout, ports, run)
                .map(|new| self.server_files = Some(new)),
        }
        .context("Cannot record the server's port")
    }
}

fn find(directory: &Path) -> Result<Layout> {
    let shown = directory.display();
    ensure!(directory.exists(), "Execution directory not found: {shown}");
    let layout = Layout::new(tree::resolve(directory));
    ensure!(
        [layout.meta(), layout.state(), layout.events()].iter().any(|path| is_present(path)),
        "Not an execution directory: {shown} has no .hankweave/execution-meta.json"
    );
    Ok(layout)
}

struct Temporary(PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.0) {
            tracing::warn!("Cannot remove {}: {error}", self.0.display());
        }
    }
}

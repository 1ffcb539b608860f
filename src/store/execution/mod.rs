//! An execution directory that this process owns.

mod choose;
mod data;
mod git_ignore;
mod lock;
mod lookup;
mod meta;
mod observed;
mod prepare;
mod server_files;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use serde::{Deserialize, Serialize};

pub use data::{Data, DataDamage, DataLink, DataWatch, TextOrigin, note_delivery, separate_mounts};
pub use meta::{Meta, executions_of};
pub use observed::{Observed, Owner};

use super::Layout;
use super::tree::{self, copy_tree, is_present, remove_tree};
use crate::protocol::RunId;
use crate::support::paths;
use data::{Contents, InUse};
use lock::Lock;
use server_files::ServerFiles;

const BACKUP_PREFIX: &str = ".hankweave.backup-";

/// The execution that a run asks for. Every path is absolute.
#[derive(Debug, Clone)]
pub struct ExecutionRequest {
    /// `-e`. Without it the execution is a managed one, under `managed_root`.
    pub directory: Option<PathBuf>,
    pub managed_root: PathBuf,
    pub data: Data,
    pub hank_path: PathBuf,
    pub hank_hash: String,
    pub origin: Origin,
    /// The files and folders that the hank names. They are not data, even if they lie among it.
    pub hank_files: Vec<PathBuf>,
    /// The `hank_files` that rigs copy. These do count as data.
    pub rig_sources: Vec<PathBuf>,
    pub output_directory: Option<PathBuf>,
    /// What `Layout::settings` holds in a new execution.
    pub settings_record: Vec<u8>,
    /// Whether model replies come from `--script`.
    pub scripted: bool,
    pub flags: Flags,
}

impl ExecutionRequest {
    /// Twelve hex digits that change when the data does. Writes nothing.
    pub fn signature(&self) -> Result<String> {
        Ok(Contents::read(self, self.earlier_execution().as_ref(), |_| {})?.signature().into())
    }

    /// The execution that `-e` names, or else the newest managed one for this hank and data path.
    fn earlier_execution(&self) -> Option<Layout> {
        let named = self.directory.as_deref().map(tree::resolve);
        let managed = || {
            meta::managed(&self.managed_root)
                .find(|(_, meta)| meta.is_for_hank(self) && meta.is_for_data_at(&self.data))
        };
        named.or_else(|| Some(managed()?.0)).map(Layout::new)
    }

    /// Where executions are or will be made.
    fn execution_paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![tree::resolve(&self.managed_root)];
        if let Some(directory) = &self.directory {
            let layout = Layout::new(tree::resolve(directory));
            // Its parts are listed too, for when the execution directory is the data directory.
            paths.extend([layout.root().into(), layout.workspace(), layout.archive()]);
            paths.extend([layout.private(), lock::path(&layout)]);
        }
        paths
    }

    fn hank_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.hank_files.iter().chain([&self.hank_path]).flat_map(|it| tree::resolve_both_ways(it))
    }
}

/// Where the hank came from. Its file is in a cache unless the user named that file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Origin {
    File,
    Bundle { path: PathBuf, hash: String },
    Remote { url: String },
}

impl Origin {
    /// What the command line calls the hank, if not its file.
    pub fn argument(&self) -> Option<&Path> {
        match self {
            Self::File => None,
            Self::Bundle { path, .. } => Some(path),
            Self::Remote { url } => Some(url.as_ref()),
        }
    }
}

/// The command-line flags of the same names.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Flags {
    pub start_new: bool,
    pub force: bool,
    pub no_wipe: bool,
    pub yes: bool,
    pub ignore_data_mismatch: bool,
    pub copy: bool,
    pub writable_data: bool,
    /// Set by the hank or the settings too.
    pub sandbox: bool,
}

/// How the choice of an execution reaches the user.
pub trait Dialog {
    fn notice(&mut self, text: &str);
    fn warn(&mut self, text: &str);
    fn ask(&mut self, question: &str) -> Answer;

    /// False where every question would be [`Answer::Unattended`].
    fn is_attended(&self) -> bool {
        true
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Yes,
    No,
    /// No user is present, so the question was not asked.
    Unattended,
}

/// Holds the execution's lock until it is dropped.
pub struct Execution {
    layout: Layout,
    is_new: bool,
    // Dropped in this order: nothing is written once the lock is gone.
    server_files: Option<ServerFiles>,
    /// `None` if no command will run.
    data: Option<InUse>,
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
        Self { layout, is_new, server_files: None, data: None, lock, _temporary: None }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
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
        self.data.as_ref().map_or_else(unguarded, |data| data.link.clone())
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

    /// The bytes that [`Execution::delete`] would free.
    pub fn size(&self) -> Result<u64> {
        Ok(own_entries(&self.layout)?.iter().map(|path| tree::size(path)).sum())
    }

    /// Deletes what Hankweave put into the directory. Returns whether the directory went too, which
    /// it does unless it holds something else.
    pub fn delete(self) -> Result<bool> {
        let Self { layout, data, lock, .. } = self;
        drop(data);
        for path in own_entries(&layout)? {
            remove_tree(&path).with_context(|| format!("Cannot remove {}", path.display()))?;
        }
        drop(lock);
        Ok(fs::remove_dir(layout.root()).is_ok())
    }
}

/// `.hankweave` comes last, so that a deletion which is interrupted leaves an execution to delete.
fn own_entries(layout: &Layout) -> Result<Vec<PathBuf>> {
    let mut paths = vec![layout.workspace(), layout.archive()];
    paths.extend(git_ignore::own_file(layout));
    for entry in fs::read_dir(layout.root())? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(BACKUP_PREFIX) {
            paths.push(entry.path());
        }
    }
    paths.push(layout.private());
    Ok(paths)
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

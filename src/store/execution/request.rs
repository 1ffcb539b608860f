//! What a run asks for when it opens an execution.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::choose::is_unfinished;
use super::data::{Contents, Data, logs_of_this_process};
use super::{Meta, lock, meta};
use crate::protocol::Params;
use crate::store::{Layout, tree};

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
    pub params: Params,
    pub flags: Flags,
    /// Set if the workspace is a clone of the data.
    pub repository: Option<RepositoryState>,
}

/// What a clone of the data would hold. The rest of a repository, such as its other branches and
/// what it ignores, does not count as data.
#[derive(Debug, Clone)]
pub struct RepositoryState {
    pub head: String,
    /// A hash of the work that is not committed.
    pub uncommitted: String,
    /// Whether the workspace has `read_only_data_source` too.
    pub is_in_workspace: bool,
}

impl ExecutionRequest {
    /// Twelve hex digits that change when the data does. Writes nothing.
    pub fn signature(&self) -> Result<String> {
        Ok(Contents::read(self, self.earlier_execution().as_ref(), |_| {})?.signature().into())
    }

    /// The execution that `-e` names, or else the newest managed one for this hank and data path.
    pub(super) fn earlier_execution(&self) -> Option<Layout> {
        let named = self.directory.as_deref().map(tree::resolve);
        let managed = || {
            meta::managed(&self.managed_root)
                .find(|(_, meta)| meta.is_for_hank(self) && meta.is_for_data_at(&self.data))
        };
        named.or_else(|| Some(managed()?.0)).map(Layout::new)
    }

    /// The executions, outputs and logs, which may lie inside the data and are no part of it.
    pub fn written_by_run(&self) -> Vec<PathBuf> {
        let (mut paths, data) = (self.execution_paths(), tree::resolve(self.data.path()));
        paths.extend(self.output_directory.as_deref().map(tree::resolve));
        paths.extend(logs_of_this_process());
        paths.retain(|ours| !data.starts_with(ours));
        paths
    }

    /// Whether the workspace has `read_only_data_source`.
    pub(super) fn provides_data(&self) -> bool {
        self.repository.as_ref().is_none_or(|repository| repository.is_in_workspace)
    }

    /// Whether the execution goes on although the data has changed. Its clone is all that it needs,
    /// and people keep working in their repository.
    pub(super) fn outlasts_changes(&self, execution: &Layout, recorded: &Meta) -> bool {
        self.repository.is_some() && recorded.is_for_data_at(&self.data) && is_unfinished(execution)
    }

    /// Where executions are or will be made.
    pub(super) fn execution_paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![tree::resolve(&self.managed_root)];
        if let Some(directory) = &self.directory {
            let layout = Layout::new(tree::resolve(directory));
            // Its parts are listed too, for when the execution directory is the data directory.
            paths.extend([layout.root().into(), layout.workspace(), layout.archive()]);
            paths.extend([layout.private(), lock::path(&layout)]);
        }
        paths
    }

    pub(super) fn hank_paths(&self) -> impl Iterator<Item = PathBuf> {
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

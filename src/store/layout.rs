//! Where things lie in an execution directory.

use std::io;
use std::path::{Path, PathBuf};

use crate::protocol::RunId;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    root: PathBuf,
}

impl Layout {
    pub const DATA_LINK: &str = "read_only_data_source";
    pub const DATA_VIEW: &str = ".hankweave/read-only";
    pub const ARCHIVE: &str = "rigArchive";
    /// Holds a folder for each step that has branches, and in that the execution of each branch.
    pub const BRANCHES: &str = ".hankweave/branches";
    /// Starts the name of a file that is still being written. None is checkpointed or delivered.
    pub const PARTIAL: &str = ".hankweave-partial";

    /// `root` is absolute.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The execution that this one is a branch of.
    pub fn parent(&self) -> Option<Self> {
        let mut above = self.root.ancestors().skip(2);
        above
            .next()
            .filter(|folder| folder.ends_with(Self::BRANCHES))
            .and(above.nth(1))
            .map(Self::new)
    }

    /// Its parent, that one's parent, and so on.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.parent(), Self::parent)
    }

    /// The outermost of its ancestors, or itself.
    pub fn top(&self) -> Self {
        self.ancestors().last().unwrap_or_else(|| self.clone())
    }

    /// What marks the execution's child processes as its own.
    pub fn tag(&self) -> io::Result<String> {
        Ok(self.root.canonicalize()?.to_string_lossy().into_owned())
    }

    pub fn workspace(&self) -> PathBuf {
        self.root.join("agentRoot")
    }

    pub fn data_link(&self) -> PathBuf {
        self.workspace().join(Self::DATA_LINK)
    }

    /// Holds the read-only mount or the private copy that the data's link leads to.
    pub fn data_view(&self) -> PathBuf {
        self.root.join(Self::DATA_VIEW)
    }

    /// Where the view shows `original`, an absolute path with no symlink in it.
    pub fn in_data_view(&self, original: &Path) -> PathBuf {
        self.data_view().join("root").iter().chain(original.iter().skip(1)).collect()
    }

    /// The reverse of [`Layout::in_data_view`], for any execution.
    pub fn original_of(shown: &Path) -> Option<PathBuf> {
        let top = Path::new(Self::DATA_VIEW).join("root");
        let top = shown.ancestors().filter(|folder| folder.ends_with(&top)).last()?;
        Some(Path::new("/").join(shown.strip_prefix(top).ok()?))
    }

    /// Where the first version kept a copy of the data under the sandbox.
    pub fn format_1_data_copy(&self) -> PathBuf {
        self.private().join("data")
    }

    /// Present while the data is being provided, so that half a copy is never taken for it.
    pub fn data_unfinished(&self) -> PathBuf {
        self.private().join("data.unfinished")
    }

    pub fn data_manifest(&self) -> PathBuf {
        self.private().join("data-manifest.zst")
    }

    /// Names the logs and outputs that lie among the data.
    pub fn own_output(&self) -> PathBuf {
        self.private().join("own-output")
    }

    /// Holds a branch that came from another machine and is still to be unpacked.
    pub fn parcels(&self) -> PathBuf {
        self.root.join(".hankweave-parcels")
    }

    /// Has a file for each branch, at any depth, that is now on a queue or a worker.
    pub fn dispatches(&self) -> PathBuf {
        self.private().join("dispatches")
    }

    /// Names the object stores that have something of the execution.
    pub fn stores(&self) -> PathBuf {
        self.private().join("stores.json")
    }

    pub fn archive(&self) -> PathBuf {
        self.root.join(Self::ARCHIVE)
    }

    /// `.hankweave`, which holds everything that the runtime keeps for itself.
    pub fn private(&self) -> PathBuf {
        self.root.join(".hankweave")
    }

    pub fn meta(&self) -> PathBuf {
        self.private().join("execution-meta.json")
    }

    pub fn settings(&self) -> PathBuf {
        self.private().join("settings.json")
    }

    pub fn state(&self) -> PathBuf {
        self.private().join("state.json")
    }

    pub fn facts(&self) -> PathBuf {
        self.private().join("facts.jsonl")
    }

    pub fn prices(&self) -> PathBuf {
        self.private().join("prices.json")
    }

    pub fn events(&self) -> PathBuf {
        self.private().join("events")
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.private().join("checkpoints/.hankweavecheckpoints")
    }

    /// Holds what the runtime keeps for a workspace that is a clone.
    pub fn repository(&self) -> PathBuf {
        self.private().join("repository")
    }

    /// Present once the clone is whole.
    pub fn repository_record(&self) -> PathBuf {
        self.repository().join("clone.json")
    }

    /// Holds what was in the way of a copy or a rollback.
    pub fn replaced(&self) -> PathBuf {
        self.private().join("replaced")
    }

    pub fn archive_manifest(&self) -> PathBuf {
        self.private().join("archive-manifest.json")
    }

    pub fn logs(&self) -> PathBuf {
        self.private().join("logs")
    }

    pub fn run_folder(&self, run: &RunId) -> PathBuf {
        self.root.join(run.folder())
    }
}

//! A workspace that is a clone of the user's git repository, and the branch that comes out of it.
//!
//! All of it is done with libgit2, which starts no program. So no hook, filter or `core.fsmonitor`
//! runs, whether the user set it up or an agent planted it. Everything here blocks.

mod branch;
mod changes;
mod cloning;
mod commit;
mod source;
mod unsupported;
mod user_config;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use git2::{Config, Index, Oid, Repository, RepositoryOpenFlags};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::checkpoint::configure_libgit2;
use super::files;
use super::patch::write_patch;
use crate::store::{Layout, mirror};
use crate::support::durable::replace_file;
pub use branch::check_branch_name;
pub use changes::Changes;
pub use source::Source;
use user_config::Identity;

/// The clone in an execution's workspace.
pub struct WorkingClone {
    layout: Layout,
    record: Record,
}

/// What the runtime knows of the clone. It lies outside the workspace, where no rollback changes it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    /// The user's repository.
    source: PathBuf,
    /// Its `HEAD` when it was cloned, and the branch that this was on.
    base: String,
    base_branch: Option<String>,
    /// Where the run began: `base`, or the commit of the user's uncommitted work on top of it.
    start: String,
    /// The data's signature when it was cloned.
    signature: String,
    author: Identity,
    branch: String,
    /// Each name and commit that this execution has set, or was about to set, a branch to.
    published: Vec<(String, String)>,
}

impl WorkingClone {
    /// `None` if the execution has none, or only half of one.
    pub fn of(layout: &Layout) -> Result<Option<Self>> {
        let path = layout.repository_record();
        let read = || match mirror::read(&path)? {
            Some(bytes) => anyhow::Ok(Some(serde_json::from_slice(&bytes)?)),
            None => Ok(None),
        };
        let record = read().with_context(|| format!("Cannot read {}", path.display()))?;
        Ok(record.map(|record| Self { layout: layout.clone(), record }))
    }

    /// The name of the branch to make.
    pub fn branch(&self) -> &str {
        &self.record.branch
    }

    /// The user's commit that it was cloned at, in words.
    pub fn base(&self) -> String {
        let on = self.record.base_branch.as_ref().map(|name| format!(" ({name})"));
        format!("{:.7}{}", self.record.base, on.unwrap_or_default())
    }

    pub fn signature(&self) -> &str {
        &self.record.signature
    }

    /// Follows a repository that has moved, and a new name for the branch.
    pub fn aim_at(&mut self, source: &Path, branch: Option<&str>) -> Result<()> {
        let branch = branch.unwrap_or(&self.record.branch).to_owned();
        if self.record.source == source && self.record.branch == branch {
            return Ok(());
        }
        (self.record.source, self.record.branch) = (source.to_owned(), branch);
        self.save()
    }

    /// The files that git tracks, ignored or not.
    pub fn tracked_files(&self) -> Result<Vec<PathBuf>> {
        let path = self.git_folder().join("index");
        ensure!(path.is_file(), "{} is missing", path.display());
        configure_libgit2();
        Ok(Index::open(&path)?.iter().map(|entry| path_of(&entry.path).into()).collect())
    }

    /// Keeps files of ours, named from the top of the workspace, out of every commit.
    pub fn ignore(&self, files: &[PathBuf]) -> Result<()> {
        let path = self.open()?.path().join("info/exclude");
        let mut rules = std::fs::read(&path).unwrap_or_default();
        for file in files {
            let escaped = |c: char| "\\*?[ ".contains(c).then_some('\\').into_iter().chain([c]);
            let name: String = file.to_string_lossy().chars().flat_map(escaped).collect();
            let rule = format!("\n/{name}\n");
            if memchr::memmem::find(&rules, rule.as_bytes()).is_none() {
                rules.extend(rule.bytes());
            }
        }
        std::fs::create_dir_all(self.git_folder().join("info"))?;
        Ok(replace_file(&path, &rules)?)
    }

    /// Hands `emit` each file's part of a patch from the run's start to its newest commit.
    pub fn write_patch(&self, emit: &mut dyn FnMut(&[u8])) -> Result<()> {
        let clone = self.open()?;
        let (old, new) = (clone.find_commit(self.start()?)?.tree()?, clone.head()?.peel_to_tree()?);
        Ok(write_patch(&clone, Some(&old), &new, emit)?)
    }

    fn start(&self) -> Result<Oid> {
        Ok(self.record.start.parse()?)
    }

    fn git_folder(&self) -> PathBuf {
        self.layout.workspace().join(".git")
    }

    fn save(&self) -> Result<()> {
        let path = self.layout.repository_record();
        mirror::write_json(&path, &serde_json::to_vec_pretty(&self.record)?)
            .with_context(|| format!("Cannot write {}", path.display()))
    }

    /// The agent controls `.git`, and this process is outside the sandbox. So nothing in there may
    /// lead elsewhere, and its configuration is replaced with the one that the clone began with.
    fn open(&self) -> Result<Repository> {
        let folder = self.git_folder();
        ensure!(
            folder.symlink_metadata().is_ok_and(|found| found.is_dir()),
            "the workspace's .git folder was removed or replaced"
        );
        let hooks = folder.join("hooks");
        for entry in WalkDir::new(&folder).into_iter().filter_entry(|it| it.path() != hooks) {
            let entry = match entry {
                Err(error) if error.io_error().is_some_and(files::is_gone) => continue,
                entry => entry?,
            };
            let name = entry.path().strip_prefix(&folder)?;
            let leads_elsewhere = entry.file_type().is_symlink() || entry.file_type().is_fifo();
            ensure!(!leads_elsewhere, ".git/{} leads out of the clone", name.display());
        }
        // Only the disk knows which spellings it takes for these.
        for name in ["commondir", "objects/info/alternates"] {
            ensure!(
                files::stat(&folder.join(name))?.is_none(),
                ".git/{name} leads out of the clone"
            );
        }
        configure_libgit2();
        let flags = RepositoryOpenFlags::NO_SEARCH
            | RepositoryOpenFlags::NO_DOTGIT
            | RepositoryOpenFlags::BARE;
        let clone = Repository::open_ext(&folder, flags, NO_CEILINGS)?;
        clone.set_config(&Config::open(&self.layout.repository().join("config"))?)?;
        clone.set_workdir(&self.layout.workspace(), false)?;
        Ok(clone)
    }
}

/// Makes libgit2 sync the objects and refs that it writes.
const SYNC_SETTING: &str = "[core]\n\tfsyncObjectFiles = true\n";
const NO_CEILINGS: [&OsStr; 0] = [];

fn path_of(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// Whether the runtime may have put `path` into the workspace.
fn is_ours(path: &Path) -> bool {
    path.starts_with(Layout::DATA_LINK)
        || path.iter().any(|name| name.as_bytes().starts_with(Layout::PARTIAL.as_bytes()))
}

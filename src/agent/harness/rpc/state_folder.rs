//! The folder in which an agent keeps one conversation, and the copies that let an earlier attempt's
//! state go on.
//!
//! The folder's path never changes, since agents put it into their prompts and a new one would miss
//! the provider's cache. A copy is made only when another attempt takes the folder over.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::agent::harness::outside::masking::{mask_folder, replace};
use crate::protocol::{SessionId, file_name};
use crate::store::{Layout, copy_tree, remove_tree, resolve};
use crate::support::durable::replace_file;

/// In the folder. See [`super::Update::Opened`].
pub const CONVERSATION_FILE: &str = "conversation.jsonl";

#[derive(Clone)]
pub struct StateFolder {
    path: PathBuf,
    root: PathBuf,
}

/// Whose state the folder holds. It lies beside the folder, where a sandboxed agent cannot write.
/// This is a stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Owner {
    /// That attempt's record, from the execution directory. `None` while the folder is replaced.
    record: Option<PathBuf>,
    stray_file: Option<StrayFile>,
    /// No agent has started there since its secrets were masked.
    #[serde(default)]
    is_masked: bool,
}

#[derive(Serialize, Deserialize)]
struct StrayFile {
    path: PathBuf,
    /// The folder that it belongs in. A copy of an execution must leave the original's file alone.
    folder: PathBuf,
}

impl StateFolder {
    pub fn of(layout: &Layout, session: &SessionId) -> Self {
        let path = resolve(&layout.private()).join("agents").join(file_name(session));
        Self { path, root: layout.root().into() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn scratch(&self) -> PathBuf {
        self.path.join("scratch")
    }

    /// Call it before each process. Returns the folder inside that is emptied after it.
    pub fn open_to_agent(&self) -> io::Result<PathBuf> {
        let owner = self.owner();
        if owner.is_masked {
            self.set_owner(&Owner { is_masked: false, ..owner })?;
        }
        fs::create_dir_all(self.scratch()).map(|()| self.scratch())
    }

    /// Hands the folder to the attempt with the record `next`, as the one with `earlier` left it.
    /// Returns whether the agent will find that state. Without `is_whole`, some of the state lies
    /// elsewhere, so only the newest can go on.
    pub fn take_over(
        &self,
        earlier: Option<&Path>,
        next: &Path,
        is_whole: bool,
    ) -> io::Result<bool> {
        self.tidy()?;
        let owner = self.owner().record;
        if let Some(owner) = owner.as_deref().filter(|owner| *owner != next && self.path.is_dir()) {
            let (copy, unfinished) = (self.copy_of(owner), self.path.with_extension("copy"));
            remove_tree(&unfinished)?;
            copy_tree(&self.path, &unfinished, |_| false).map_err(io::Error::other)?;
            remove_tree(&copy)?;
            fs::rename(unfinished, copy)?;
        }
        let mut is_found = earlier.is_some() && earlier == owner.as_deref();
        if !is_found {
            self.set_owner(&Owner::default())?;
            remove_tree(&self.path)?;
            if let Some(copy) = earlier.map(|it| self.copy_of(it)).filter(|it| it.is_dir()) {
                copy_tree(&copy, &self.path, |_| false).map_err(io::Error::other)?;
                is_found = is_whole;
            }
        }
        self.set_owner(&Owner { record: Some(next.into()), ..Owner::default() })?;
        Ok(is_found)
    }

    pub fn expect_stray_file(&self, path: PathBuf) -> io::Result<()> {
        let file = StrayFile { path, folder: self.path.clone() };
        self.set_owner(&Owner { stray_file: Some(file), ..self.owner() })
    }

    /// Puts in order what a process left, however it ended.
    pub fn tidy(&self) -> io::Result<()> {
        // A sandboxed agent could make a link lead our reads and writes out of its sandbox.
        let entries = WalkDir::new(&self.path).follow_root_links(false).into_iter().flatten();
        for link in entries.filter(|entry| entry.path_is_symlink()) {
            fs::remove_file(link.path())?;
        }
        let owner = self.owner();
        if let Some(StrayFile { path: file, folder }) = &owner.stray_file {
            if file.is_file() && *folder == self.path {
                let mut source = fs::File::open(file)?;
                replace(&self.path.join(CONVERSATION_FILE), |to| {
                    io::copy(&mut source, to).map(drop)
                })?;
                fs::remove_file(file)?;
            }
            self.set_owner(&Owner { stray_file: None, ..self.owner() })?;
        }
        remove_tree(&self.scratch())?;
        if !owner.is_masked && self.path.is_dir() {
            mask_folder(&self.path)?;
            self.set_owner(&Owner { is_masked: true, ..self.owner() })?;
        }
        Ok(())
    }

    fn copy_of(&self, record: &Path) -> PathBuf {
        self.root.join(record).with_extension("state")
    }

    /// If that is not known, no attempt is taken to own the folder.
    fn owner(&self) -> Owner {
        let bytes = fs::read(self.path.with_extension("json")).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    fn set_owner(&self, owner: &Owner) -> io::Result<()> {
        fs::create_dir_all(self.path.parent().unwrap_or(&self.root))?;
        replace_file(&self.path.with_extension("json"), &serde_json::to_vec(owner)?)
    }
}

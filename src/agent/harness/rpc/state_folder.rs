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

use crate::agent::harness::outside::files::{self, sync_with_folders};
use crate::agent::harness::outside::masking::mask_folder;
use crate::protocol::{SessionId, file_name};
use crate::store::{Layout, copy_tree, mirror, remove_tree, resolve};
use crate::support::durable::{self, create_folders, sync_names, sync_tree};
use crate::support::paths::folder_of;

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
        create_folders(&self.scratch()).map(|()| self.scratch())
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
        if self.path.is_dir() && self.stored_owner().is_none() {
            // An attempt that has no copy was the last to own it. Any other state is copied under
            // a name of its own.
            let last = earlier.filter(|it| !self.copy_of(it).is_dir());
            let record = last.map_or_else(|| next.with_extension("unowned.json"), PathBuf::from);
            self.set_owner(&Owner { record: Some(record), ..Owner::default() })?;
        }
        self.tidy()?;
        let owner = self.owner().record;
        if let Some(owner) = owner.as_deref().filter(|owner| *owner != next && self.path.is_dir()) {
            let (copy, unfinished) = (self.copy_of(owner), self.path.with_extension("copy"));
            remove_tree(&unfinished)?;
            copy_tree(&self.path, &unfinished, |_| false).map_err(io::Error::other)?;
            sync_tree(&unfinished)?;
            remove_tree(&copy)?;
            durable::rename(&unfinished, &copy)?;
        }
        let mut is_found = earlier.is_some() && earlier == owner.as_deref();
        if !is_found {
            self.set_owner(&Owner::default())?;
            remove_tree(&self.path)?;
            if let Some(copy) = earlier.map(|it| self.copy_of(it)).filter(|it| it.is_dir()) {
                copy_tree(&copy, &self.path, |_| false).map_err(io::Error::other)?;
                is_found = is_whole;
            }
            self.sync()?;
        }
        self.set_owner(&Owner { record: Some(next.into()), ..Owner::default() })?;
        Ok(is_found)
    }

    pub fn expect_stray_file(&self, path: PathBuf) -> io::Result<()> {
        let file = StrayFile { path, folder: self.path.clone() };
        self.set_owner(&Owner { stray_file: Some(file), ..self.owner() })
    }

    /// Makes the conversation durable as far as the agent has written it.
    pub fn sync(&self) -> io::Result<()> {
        sync_tree(&self.path)?;
        sync_names([&self.path])?;
        self.owner().stray_file.map_or(Ok(()), |file| sync_with_folders(&file.path))
    }

    /// Puts in order what a process left, however it ended, and makes it durable.
    pub fn tidy(&self) -> io::Result<()> {
        // A sandboxed agent could make a link lead our reads and writes out of its sandbox.
        let entries = WalkDir::new(&self.path).follow_root_links(false).into_iter().flatten();
        for link in entries.filter(|entry| entry.path_is_symlink()) {
            fs::remove_file(link.path())?;
        }
        let owner = self.owner();
        if let Some(StrayFile { path: file, folder }) = &owner.stray_file {
            if file.is_file() && *folder == self.path {
                files::copy(file, &self.path.join(CONVERSATION_FILE))?;
                fs::remove_file(file)?;
            }
            self.set_owner(&Owner { stray_file: None, ..self.owner() })?;
        }
        remove_tree(&self.scratch())?;
        if !owner.is_masked && self.path.is_dir() {
            mask_folder(&self.path)?;
            self.sync()?;
            self.set_owner(&Owner { is_masked: true, ..self.owner() })?;
        }
        Ok(())
    }

    fn copy_of(&self, record: &Path) -> PathBuf {
        self.root.join(record).with_extension("state")
    }

    /// `None` if both the file and its mirror are lost or damaged.
    fn stored_owner(&self) -> Option<Owner> {
        serde_json::from_slice(&mirror::read(&self.path.with_extension("json")).ok()??).ok()
    }

    fn owner(&self) -> Owner {
        self.stored_owner().unwrap_or_default()
    }

    fn set_owner(&self, owner: &Owner) -> io::Result<()> {
        create_folders(folder_of(&self.path))?;
        mirror::write_json(&self.path.with_extension("json"), &serde_json::to_vec(owner)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_state_is_lost_with_the_record_of_its_owner() {
        let root = tempfile::tempdir().unwrap();
        let folder = StateFolder::of(&Layout::new(root.path()), &"s".into());
        let (talk, owner) = (folder.path().join("talk"), folder.path().with_extension("json"));
        let read = |path: &str| fs::read_to_string(root.path().join(path)).unwrap();
        // The attempt `next` adds its name to the state of `earlier`, and the record is lost.
        let go_on = |earlier: Option<&str>, next: &str, loses_mirror: bool| {
            let is_found = folder.take_over(earlier.map(Path::new), next.as_ref(), true).unwrap();
            assert_eq!(is_found, earlier.is_some());
            folder.open_to_agent().unwrap();
            fs::write(&talk, fs::read_to_string(&talk).unwrap_or_default() + next).unwrap();
            fs::write(&owner, "").unwrap();
            if loses_mirror {
                mirror::discard(&owner).unwrap();
            }
            fs::read_to_string(&talk).unwrap()
        };
        go_on(None, "a", false);
        assert_eq!(go_on(Some("a"), "b", true), "ab");
        assert_eq!(go_on(Some("b"), "c", true), "abc");
        assert_eq!(go_on(Some("a"), "d", true), "ad");
        assert_eq!([read("b.state/talk"), read("d.unowned.state/talk")], ["ab", "abc"]);
    }
}

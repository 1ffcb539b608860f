//! Commits what a step has left in the clone.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use git2::{ErrorCode, Index, Oid, Repository, RepositoryState, Sort};
use walkdir::WalkDir;

use super::{Changes, WorkingClone, is_ours};
use crate::store::Layout;
use crate::support::durable::sync_folder;
use crate::support::fault_point::fault_point;
use crate::workspace::{Root, Scope, Selection, files};

impl WorkingClone {
    /// Makes no commit if nothing is uncommitted, so it is safe to repeat. Nor does it in the middle
    /// of a merge or a rebase, which a later step may be meant to finish.
    pub fn commit(&self, message: &str) -> Result<()> {
        let clone = self.open()?;
        if clone.state() != RepositoryState::Clean {
            return Ok(());
        }
        remove_stale_locks(clone.path())?;
        let mut index = clone.index()?;
        self.changes(&clone)?.stage(&mut index, &self.layout.workspace())?;
        index.remove_path(Layout::DATA_LINK.as_ref())?;
        index.remove_dir(Layout::DATA_LINK.as_ref(), 0)?;
        let tree = clone.find_tree(index.write_tree()?)?;
        // libgit2 syncs each object and ref, but not the folders that it makes.
        let objects = self.git_folder().join("objects");
        sync_folder(&objects)?;
        save_index(&index, &self.git_folder())?;
        fault_point("repository.staged");

        let parent = match clone.head() {
            Err(error) if error.code() == ErrorCode::UnbornBranch => None,
            head => {
                let mut head = head?;
                let tip = head.peel_to_commit()?.id();
                let cleaned = without_data_link(&clone, self.start()?, tip)?;
                if cleaned != tip {
                    sync_folder(&objects)?;
                    head.set_target(cleaned, "leave out the data")?;
                }
                Some(clone.find_commit(cleaned)?)
            }
        };
        if parent.as_ref().is_none_or(|parent| parent.tree_id() != tree.id()) {
            let (author, parents) = (self.record.author.now()?, Vec::from_iter(&parent));
            // Both make the same commit, which is on disk before a ref names it.
            clone.commit(None, &author, &author, message, &tree, &parents)?;
            sync_folder(&objects)?;
            clone.commit(Some("HEAD"), &author, &author, message, &tree, &parents)?;
            fault_point("repository.committed");
        }
        Ok(())
    }

    /// A repository that a step made inside the clone counts as files. Git would commit only its
    /// commit's id, which nobody else could fetch.
    fn changes(&self, clone: &Repository) -> Result<Changes> {
        let mut changes = Changes::of(clone, is_ours)?;
        for folder in &changes.nested {
            let root = Root::new(self.layout.workspace().join(folder));
            for file in Selection::tracked(&root, Scope::Everything).files()? {
                let path = folder.join(file.path);
                if !clone.is_path_ignored(&path)? {
                    changes.unstaged.push(path);
                }
            }
        }
        Ok(changes)
    }
}

/// libgit2 would rename its file into place unsynced, and a power cut could leave the clone with an
/// empty index. The draft is named as a lock, so that one which a kill has left is removed.
fn save_index(index: &Index, git_folder: &Path) -> Result<()> {
    let path = git_folder.join("next-index.lock");
    let mut draft = Index::open(&path)?;
    index.iter().try_for_each(|entry| draft.add(&entry))?;
    draft.write()?;
    File::open(&path)?.sync_all()?;
    fs::rename(&path, git_folder.join("index"))?;
    Ok(sync_folder(git_folder)?)
}

/// No step is running, so a lock is that of a process which was ended.
fn remove_stale_locks(git_folder: &Path) -> Result<()> {
    let walk = WalkDir::new(git_folder).into_iter().filter_entry(|it| it.file_name() != "objects");
    for entry in walk.flatten().filter(|it| it.file_type().is_file()) {
        if entry.path().extension().is_some_and(|extension| extension == "lock") {
            files::remove(entry.path())?;
        }
    }
    Ok(())
}

/// The link is ignored, but an agent can force it into a commit. Such commits, and those after
/// them, are made again without it. Returns what takes the place of `tip`.
fn without_data_link(clone: &Repository, start: Oid, tip: Oid) -> Result<Oid> {
    let mut walk = clone.revwalk()?;
    walk.set_sorting(Sort::TOPOLOGICAL | Sort::REVERSE)?;
    walk.push(tip)?;
    walk.hide(start)?;
    let mut replaced = HashMap::new();
    for id in walk {
        let commit = clone.find_commit(id?)?;
        let mut tree = commit.tree()?;
        if tree.get_name(Layout::DATA_LINK).is_some() {
            let mut builder = clone.treebuilder(Some(&tree))?;
            builder.remove(Layout::DATA_LINK)?;
            tree = clone.find_tree(builder.write()?)?;
        } else if !commit.parent_ids().any(|id| replaced.contains_key(&id)) {
            continue;
        }
        let parents = commit.parent_ids().map(|id| *replaced.get(&id).unwrap_or(&id));
        let parents = parents.map(|id| clone.find_commit(id)).collect::<Result<Vec<_>, _>>()?;
        let (author, committer) = (commit.author(), commit.committer());
        let message = String::from_utf8_lossy(commit.message_bytes());
        let again =
            clone.commit(None, &author, &committer, &message, &tree, &Vec::from_iter(&parents))?;
        replaced.insert(commit.id(), again);
    }
    Ok(*replaced.get(&tip).unwrap_or(&tip))
}

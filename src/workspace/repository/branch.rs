//! Makes the branch in the user's repository. That takes one pack of objects and one ref, and
//! nothing else there is written.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use git2::{ConfigLevel, ErrorCode, Oid, Repository, RepositoryState};

use super::{SYNC_SETTING, Source, WorkingClone, source};
use crate::protocol::Branch;
use crate::store::remove_tree;
use crate::support::durable::{create_folders, sync_each, sync_folder, sync_tree};
use crate::support::fault_point::fault_point;
use crate::workspace::files;

/// A part of a name becomes that of a file, with `.lock` added.
const LONGEST_PART: usize = 250;
const LOG_MESSAGE: &str = "hankweave: the run completed";
const OTHER_NAME: &str = "Give --branch another name";

pub fn check_branch_name(name: &str) -> Result<()> {
    let is_valid = git2::Branch::name_is_valid(name).unwrap_or(false)
        && name != "@"
        && !name.starts_with("refs/")
        && !name.contains(char::is_control)
        && name.split('/').all(|part| part.len() <= LONGEST_PART);
    ensure!(is_valid, "{name:?} is not a valid name for a branch. Write one such as fix/ABC-2.");
    Ok(())
}

impl Source {
    /// `clone` is that of the execution which is resumed, and may have made the branch itself.
    pub fn check_branch_is_free(&self, name: &str, clone: Option<&WorkingClone>) -> Result<()> {
        if clone.is_some_and(|clone| clone.record.published.iter().any(|(it, _)| it == name)) {
            return Ok(());
        }
        let (shown, wanted) = (self.path.display(), Path::new(name));
        for reference in self.repository.references_glob("refs/heads/*")?.flatten() {
            let other = super::path_of(reference.name_bytes()).strip_prefix("refs/heads")?;
            ensure!(
                other != wanted,
                "{shown} has a branch {name} already. {OTHER_NAME}, or delete it. If an earlier execution made it, -e resumes that one."
            );
            ensure!(
                !other.starts_with(wanted) && !wanted.starts_with(other),
                "{shown} has a branch {}, so git allows none called {name}. {OTHER_NAME}.",
                other.display()
            );
        }
        let heads = self.repository.commondir().join("refs/heads");
        ensure!(
            rustix::fs::access(&heads, rustix::fs::Access::WRITE_OK).is_ok(),
            "No branch can be made in {shown}, since {} cannot be written to.",
            heads.display()
        );
        Ok(())
    }
}

impl WorkingClone {
    /// Brings the branch up to date with the clone's `HEAD`. Returns `None` if the run changed
    /// nothing. It is safe to repeat.
    pub fn publish(&mut self) -> Result<Option<Branch>> {
        let (clone, theirs) = (self.open()?, self.open_source_for_writing()?);
        let state = clone.state();
        ensure!(
            state == RepositoryState::Clean,
            "a git operation ({state:?}) was left unfinished in {}. Finish or abort it there",
            self.layout.workspace().display()
        );
        let (start, tip) = (clone.find_commit(self.start()?)?, clone.head()?.peel_to_commit()?);
        let is_unchanged = tip.tree_id() == start.tree_id()
            && (tip.id() == start.id() || clone.graph_descendant_of(tip.id(), start.id())?);
        let (tip, name) = (tip.id(), self.record.branch.clone());
        let full_name = format!("refs/heads/{name}");
        let existing = match theirs.find_reference(&full_name) {
            Err(error) if error.code() == ErrorCode::NotFound => None,
            found => Some(found?),
        };
        // An alias of another branch has no target, and is never ours.
        let at = existing.as_ref().map(|it| it.target().unwrap_or(Oid::ZERO_SHA1));
        let is_ours = |id: Oid| self.record.published.contains(&(name.clone(), id.to_string()));
        let made = |commit: Oid| {
            let base = self.record.base_branch.clone();
            Branch { name: name.clone(), commit: commit.to_string(), base }
        };
        match at {
            Some(at) if is_unchanged && !is_ours(at) => return Ok(None),
            None if is_unchanged => return Ok(None),
            Some(at) if at == tip && !is_unchanged => {
                // A kill may have come before the sync.
                return sync_ref(&theirs, &full_name).map(|()| Some(made(at)));
            }
            // The user has built on it.
            Some(at) if !is_ours(at) && is_ours(tip) && theirs.graph_descendant_of(at, tip)? => {
                return Ok(Some(made(at)));
            }
            Some(at) if !is_ours(at) => bail!("someone else has made or moved it. {OTHER_NAME}"),
            _ => {}
        }
        ensure!(
            !is_checked_out(&theirs, &full_name),
            "it is checked out, and changing it would change that HEAD. Switch to another branch, or give --branch another name"
        );
        if let Some(mut outdated) = existing.filter(|_| is_unchanged) {
            outdated.delete()?;
            return sync_ref(&theirs, &full_name).map(|()| None);
        }

        let (branch, is_recorded) = (made(tip), is_ours(tip));
        self.send_objects(&clone, &theirs, tip)?;
        // Recorded first, so that after a kill the branch is known to be ours.
        if is_recorded {
            remove_own_lock(&theirs, &full_name, tip)?;
        } else {
            sync_tree(&self.git_folder())?;
            self.record.published.push((name, tip.to_string()));
            self.save()?;
        }
        fault_point("repository.claimed");
        match at {
            Some(at) => theirs.reference_matching(&full_name, tip, true, at, LOG_MESSAGE)?,
            None => theirs.reference(&full_name, tip, false, LOG_MESSAGE)?,
        };
        fault_point("repository.branch");
        sync_ref(&theirs, &full_name)?;
        Ok(Some(branch))
    }

    /// Whether a ref of the user's repository still reaches the run's last commit. `None` if the
    /// run has made no branch.
    pub fn is_still_delivered(&self) -> Option<bool> {
        let (_, commit) = self.record.published.last()?;
        let is_reached = || -> Result<bool> {
            let (theirs, commit) = (source::open(&self.record.source)?, commit.parse::<Oid>()?);
            let mut tips = theirs.references()?.flatten().flat_map(|it| it.peel_to_commit());
            let reaches = |tip: Oid| {
                tip == commit || theirs.graph_descendant_of(tip, commit).unwrap_or(false)
            };
            Ok(tips.any(|tip| reaches(tip.id())))
        };
        Some(is_reached().unwrap_or(false))
    }

    /// Whether the user's repository has the run's last commit, with a file at each of `paths`.
    pub fn has_delivered(&self, paths: &[PathBuf]) -> Result<bool> {
        let Some((_, commit)) = self.record.published.last() else { return Ok(false) };
        let theirs = source::open(&self.record.source)?;
        let tree = theirs.find_commit(commit.parse()?)?.tree()?;
        Ok(paths.iter().all(|path| tree.get_path(path).is_ok()))
    }

    /// libgit2 syncs a ref before it renames it into place only if the configuration says so.
    fn open_source_for_writing(&self) -> Result<Repository> {
        let (theirs, added) =
            (source::open(&self.record.source)?, self.layout.repository().join("source-config"));
        fs::write(&added, SYNC_SETTING)?;
        theirs.config()?.add_file(&added, ConfigLevel::App, true)?;
        Ok(theirs)
    }

    fn send_objects(&self, clone: &Repository, theirs: &Repository, tip: Oid) -> Result<()> {
        // The user may have rewritten the base away since.
        let base = self.record.base.parse().ok().filter(|base| theirs.find_commit(*base).is_ok());
        let mut builder = clone.packbuilder()?;
        builder.insert_walk(&mut commits(clone, base, tip)?)?;
        if builder.object_count() > 0 {
            let outgoing = self.layout.repository().join("outgoing");
            remove_tree(&outgoing)?;
            fs::create_dir(&outgoing)?;
            builder.write(&outgoing, 0)?;
            let name = builder.name()?.context("the pack has no name")?;
            let packs = theirs.commondir().join("objects/pack");
            create_folders(&packs)?;
            // Git sees a pack once it has its index.
            for file in ["pack", "idx"].map(|extension| format!("pack-{name}.{extension}")) {
                let staged = files::stage_copy(&outgoing.join(&file), &packs, &tip.to_string())?;
                fault_point("repository.pack");
                staged.persist(packs.join(file)).map_err(|failed| failed.error)?;
            }
            sync_folder(&packs)?;
            remove_tree(&outgoing)?;
        }
        // An agent can hide commits from the walk above, with a graft or by making the clone shallow.
        let mut arrived = commits(theirs, base, tip)?;
        arrived.try_for_each(|id| id.map(drop)).context("part of its history is missing")
    }
}

/// A crash while the ref was being set to `tip` leaves its lock, which holds that or nothing.
fn remove_own_lock(repository: &Repository, full_name: &str, tip: Oid) -> Result<()> {
    let lock = repository.commondir().join(format!("{full_name}.lock"));
    let is_own = |text: String| tip.to_string().starts_with(text.trim_end_matches(['\n', '\0']));
    if fs::read_to_string(&lock).is_ok_and(is_own) {
        files::remove(&lock)?;
    }
    Ok(())
}

/// Makes the ref durable, or its removal, with the folders that were made for it. `git pack-refs` may
/// have taken its file.
fn sync_ref(repository: &Repository, full_name: &str) -> Result<()> {
    let common = repository.commondir();
    let own = Path::new(full_name).ancestors();
    let names = [Path::new("packed-refs")].into_iter().chain(own);
    Ok(sync_each(common, &Vec::from_iter(names.map(|name| common.join(name))))?)
}

fn commits(repository: &Repository, after: Option<Oid>, tip: Oid) -> Result<git2::Revwalk<'_>> {
    let mut walk = repository.revwalk()?;
    walk.push(tip)?;
    after.map(|base| walk.hide(base)).transpose()?;
    Ok(walk)
}

/// In any of the repository's working trees. A rebase or a bisection detaches `HEAD`, and notes the
/// branch that it will go back to.
fn is_checked_out(repository: &Repository, full_name: &str) -> bool {
    let common = repository.commondir();
    let linked = fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten();
    linked.map(|entry| entry.path()).chain([common.to_owned()]).any(|folder| {
        ["HEAD", "rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"].iter().any(
            |file| {
                let text = fs::read_to_string(folder.join(file)).unwrap_or_default();
                let named = text.trim_end().trim_start_matches("ref: ");
                named == full_name || full_name.strip_prefix("refs/heads/") == Some(named)
            },
        )
    })
}

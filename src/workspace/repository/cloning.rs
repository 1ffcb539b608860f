//! Makes the clone. It shares no file with the user's repository and has no remote, so nothing that
//! is done in it reaches that repository.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use git2::build::CheckoutBuilder;
use git2::{Config, Oid, Repository, RepositoryInitOptions};
use walkdir::WalkDir;

use super::{Changes, Record, Source, WorkingClone, path_of};
use crate::store::{Layout, remove_tree};
use crate::support::durable::{create_folders, replace_file, sync_tree};
use crate::support::fault_point::fault_point;
use crate::workspace::files;

const UNCOMMITTED_WORK: &str =
    "Uncommitted work\n\nWhat the working tree held, and no commit, when the run began.\n";
/// As in git.
const DEEPEST_ALTERNATE: usize = 5;

/// These outrank the user's own settings in the clone: those would need a person, leave a daemon
/// running, or write what libgit2 cannot read or would read otherwise.
const SETTINGS: [(&str, &str); 7] = [
    ("commit.gpgSign", "false"),
    ("tag.gpgSign", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("core.fsmonitor", "false"),
    ("core.splitIndex", "false"),
    ("core.autocrlf", "false"),
];

impl WorkingClone {
    /// Also returns the uncommitted work that came along. It is safe to repeat after a kill.
    pub fn make(
        layout: &Layout,
        source: Source,
        branch: &str,
        signature: &str,
    ) -> Result<(Self, Changes)> {
        claim_workspace(layout)?;
        let head = source.repository.head()?;
        let base_branch = head.shorthand().ok().filter(|_| head.is_branch()).map(String::from);
        drop(head);
        let clone = init(layout, &source, branch)?;
        fault_point("repository.copied");
        let start = first_commit(&clone, &source)?;
        // The second keeps `--diff` working, whatever an agent does to the history.
        for name in [&format!("refs/heads/{branch}"), "refs/hankweave/start"] {
            clone.reference(name, start, true, "clone")?;
        }
        clone.checkout_head(Some(CheckoutBuilder::new().force()))?;
        sync_tree(&layout.workspace())?;
        fault_point("repository.checked-out");
        let record = Record {
            base: source.head(),
            base_branch,
            start: start.to_string(),
            signature: signature.into(),
            branch: branch.into(),
            published: Vec::new(),
            author: source.config.author,
            source: source.path,
        };
        let made = Self { layout: layout.clone(), record };
        made.save()?;
        fault_point("repository.recorded");
        Ok((made, source.changes))
    }
}

/// Clears away half a clone, and nothing else.
fn claim_workspace(layout: &Layout) -> Result<()> {
    let is_half_made = layout.repository().exists() && !layout.facts().exists();
    for entry in fs::read_dir(layout.workspace())? {
        let path = entry?.path();
        if path != layout.data_link() {
            ensure!(
                is_half_made,
                "the workspace holds {} already. Name another execution directory, or start again with -n -f and without --no-wipe",
                path.display()
            );
            remove_tree(&path)?;
        }
    }
    Ok(create_folders(&layout.repository())?)
}

/// A repository with the source's objects and refs, and no files yet.
fn init(layout: &Layout, source: &Source, branch: &str) -> Result<Repository> {
    let mut options = RepositoryInitOptions::new();
    options.external_template(false).initial_head(&format!("refs/heads/{branch}"));
    let folder = Repository::init_opts(layout.workspace(), &options)?.path().to_owned();
    let theirs = source.repository.commondir();
    copy_objects(&theirs.join("objects"), &folder.join("objects"), 0)?;
    if source.repository.is_shallow() {
        fs::copy(theirs.join("shallow"), folder.join("shallow"))?;
    }
    fs::write(folder.join("packed-refs"), packed_refs(&source.repository)?)?;
    let ours = format!("\n/{}\n{}*\n", Layout::DATA_LINK, Layout::PARTIAL);
    fs::create_dir_all(folder.join("info"))?;
    fs::write(
        folder.join("info/exclude"),
        [&source.config.ignore_rules, ours.as_bytes()].concat(),
    )?;

    let (mut config, author) = (Config::open(&folder.join("config"))?, &source.config.author);
    let identity = [("user.name", &*author.name), ("user.email", &*author.email)];
    SETTINGS.iter().chain(&identity).try_for_each(|(key, value)| config.set_str(key, value))?;
    let own = fs::read_to_string(folder.join("config"))? + super::SYNC_SETTING;
    replace_file(&layout.repository().join("config"), own.as_bytes())?;
    Ok(Repository::open(layout.workspace())?)
}

/// Copies, since through a hard link a write in the workspace would damage the original.
fn copy_objects(from: &Path, to: &Path, depth: usize) -> Result<()> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().as_encoded_bytes();
        match entry.depth() {
            1 => name == b"pack" || name.len() == 2,
            _ if name.starts_with(b"pack-") || name.starts_with(b"loose-") => {
                name.ends_with(b".pack") || name.ends_with(b".idx")
            }
            _ => name.iter().all(u8::is_ascii_hexdigit),
        }
    };
    let walk = WalkDir::new(from).follow_links(true).min_depth(1).max_depth(2);
    for entry in walk.into_iter().filter_entry(is_wanted) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(&copy)?;
        } else if !copy.exists() {
            fs::copy(entry.path(), &copy).map_err(files::at(entry.path()))?;
        }
    }
    let alternates = fs::read(from.join("info/alternates")).unwrap_or_default();
    for line in alternates.split(|&byte| byte == b'\n') {
        if !line.is_empty() && !line.starts_with(b"#") && depth < DEEPEST_ALTERNATE {
            copy_objects(&from.join(path_of(line)), to, depth + 1)?;
        }
    }
    Ok(())
}

/// The tags, and the branches under `origin/` as after `git clone`. A checkout in CI has few
/// branches of its own, so those that it has fetched from its origin count too.
fn packed_refs(source: &Repository) -> Result<String> {
    let mut refs = BTreeMap::new();
    let remote = "refs/remotes/origin/";
    for (theirs, ours) in [("refs/tags/", "refs/tags/"), (remote, remote), ("refs/heads/", remote)]
    {
        for reference in source.references_glob(&format!("{theirs}*"))?.flatten() {
            if let (Ok(name), Some(id)) = (reference.name(), reference.target()) {
                refs.insert(name.replacen(theirs, ours, 1), id);
            }
        }
    }
    Ok(refs.iter().map(|(name, id)| format!("{id} {name}\n")).collect())
}

/// The user's `HEAD`, or a commit on top of it with all that `git add -A` would add there.
fn first_commit(clone: &Repository, source: &Source) -> Result<Oid> {
    if source.changes.files.is_empty() {
        return Ok(source.head);
    }
    // The files are read by the user's rules for line endings and modes, and stored in the clone.
    // The index changes only in memory.
    source.repository.set_odb(&Repository::open_bare(clone.path())?.odb()?)?;
    let mut index = source.repository.index()?;
    let working_tree = source.repository.workdir().context("it has no working tree")?;
    source.changes.stage(&mut index, working_tree)?;
    let tree = clone.find_tree(index.write_tree()?)?;
    let (head, author) = (clone.find_commit(source.head)?, source.config.author.now()?);
    if tree.id() == head.tree_id() {
        return Ok(source.head);
    }
    Ok(clone.commit(None, &author, &author, UNCOMMITTED_WORK, &tree, &[&head])?)
}

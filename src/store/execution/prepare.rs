//! Making a locked directory ready for a run.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::data::{Contents, DataWatch, InUse, Provided, Provider};
use super::lock::Lock;
use super::meta::{LinkType, Protection};
use super::{BACKUP_PREFIX, Dialog, ExecutionRequest, Meta, git_ignore};
use crate::protocol::Time;
use crate::store::Layout;
use crate::store::tree::{is_present, remove_tree, resolve};
use crate::support::digest::sha256;
use crate::support::durable::{self, replace_file, sync_names};
use crate::support::fault_point::fault_point;
use crate::support::paths;

/// What is known of the data that the execution last had.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PreviousData {
    /// The execution is new, or another implementation made it for data elsewhere.
    Unrelated,
    Same,
    /// It cannot be compared, and is taken to be the same.
    Unchecked,
    Changed,
}

/// Sets up a new execution. If that fails, what it created is removed.
pub fn create(
    layout: &Layout,
    request: &ExecutionRequest,
    contents: Contents,
    dialog: &mut dyn Dialog,
) -> Result<InUse> {
    check_git_ceiling_is_possible(layout)?;
    let mut created = vec![layout.private(), layout.workspace(), layout.archive()];
    created.retain(|path| !is_present(path));
    let ignore_file = git_ignore::own_file(layout);
    let set_up = || {
        (create_folders(layout).and_then(|()| git_ignore::write(layout))).with_context(|| {
            format!("Cannot set up the execution in {}", layout.root().display())
        })?;
        replace_file(&layout.settings(), &request.settings_record)?;
        resume(layout, request, contents, &Meta::default(), PreviousData::Unrelated, dialog)
    };
    set_up().inspect_err(|_| {
        created.extend(git_ignore::own_file(layout).filter(|_| ignore_file.is_none()));
        created.iter().for_each(|path| drop(remove_tree(path)));
    })
}

/// `GIT_CEILING_DIRECTORIES` is separated by colons, so it cannot name a path that has one.
fn check_git_ceiling_is_possible(layout: &Layout) -> Result<()> {
    let mut unlistable = layout.root().ancestors().filter(|it| it.to_string_lossy().contains(':'));
    let repository = unlistable.find(|folder| is_present(&folder.join(".git")));
    ensure!(
        repository.is_none(),
        "Commands could not be kept out of the git repository around {}, because its path holds a colon. Name a directory outside it with -e.",
        layout.root().display()
    );
    Ok(())
}

pub fn resume(
    layout: &Layout,
    request: &ExecutionRequest,
    mut contents: Contents,
    recorded: &Meta,
    earlier: PreviousData,
    dialog: &mut dyn Dialog,
) -> Result<InUse> {
    let failed = || format!("Cannot set up the execution in {}", layout.root().display());
    fault_point("setup.folders");
    create_folders(layout).with_context(failed)?;
    let is_same = matches!(earlier, PreviousData::Same | PreviousData::Unchecked);
    let Provided { link, link_type, protection } =
        (Provider { layout, request, recorded, is_same, dialog }.provide(contents.take_entries()))
            .with_context(|| {
                format!("Cannot put {} into the workspace", request.data.path().display())
            })?;

    let mut meta = updated(recorded, request, contents.signature(), earlier);
    (meta.link_type, meta.data_protection) = (link_type, protection);
    let is_edited_in_place = request.flags.writable_data && link_type == LinkType::Symlink;
    // The metadata comes last because it is what makes the directory resumable.
    let recorded =
        contents.record(layout, &meta.data_hash, is_edited_in_place).with_context(failed);
    fault_point("setup.meta");
    let manifest = (recorded.and_then(|manifest| meta.write(layout).map(|()| manifest)))
        .inspect_err(|_| drop(link.close()))?;
    let commands_see_original =
        matches!(protection, Some(Protection::Mount | Protection::Permissions));
    let watch = (!is_edited_in_place && request.data.text().is_none() && !meta.is_clone)
        .then(|| DataWatch::new(layout, request, manifest, commands_see_original).into());
    Ok(InUse {
        layout: layout.clone(),
        request: request.clone(),
        link: link.into(),
        watch,
        signature: meta.data_hash,
        has_changed: earlier == PreviousData::Changed,
        is_edited_in_place,
    })
}

fn updated(
    recorded: &Meta,
    request: &ExecutionRequest,
    signature: &str,
    earlier: PreviousData,
) -> Meta {
    // New values are recorded only once their work is agreed to.
    let mut meta = Meta { params: recorded.params.clone(), ..Meta::new(request, signature) };
    meta.started_new |= recorded.started_new;
    match earlier {
        PreviousData::Same => {
            meta.data_hash.clone_from(&recorded.data_hash);
            meta.data_hash_version = recorded.data_hash_version;
        }
        // The data is as before the hank edited it, so the codons' work is gone. A new signature
        // makes them run again.
        PreviousData::Changed if signature == recorded.data_hash => {
            meta.data_hash = sha256(signature)[..signature.len()].into();
        }
        _ => {}
    }
    if recorded.created_at != Time::default() {
        meta.created_at = recorded.created_at;
    }
    // With `-e` alone the hank is the cached file, which does not say where it came from.
    if request.origin.argument().is_none() && meta.hank_path == recorded.hank_path {
        let Meta { bundle_path, bundle_hash, hank_url, .. } = recorded.clone();
        meta = Meta { bundle_path, bundle_hash, hank_url, ..meta };
    }
    meta
}

/// Removes what first starts left under `managed_root` when they were killed while copying the
/// data. No command finds such a directory, and it may be large.
pub fn remove_abandoned(managed_root: &Path) {
    for entry in fs::read_dir(managed_root).into_iter().flatten().flatten() {
        let layout = Layout::new(entry.path());
        let is_half_made = || {
            is_present(&layout.data_unfinished())
                && !is_present(&layout.meta())
                && !is_present(&layout.facts())
                && names_a_managed_execution(&entry.file_name().to_string_lossy())
        };
        if is_half_made()
            && let Ok(_lock) = Lock::take(&layout)
            && is_half_made()
        {
            let _ = remove_tree(layout.root());
        }
    }
}

/// `executionBaseDir` may hold the user's folders too.
pub fn names_a_managed_execution(name: &str) -> bool {
    let parts: Vec<_> = name.split('-').collect();
    matches!(parts[..], [time, _, signature] if time.parse::<u64>().is_ok() && signature.len() == 6)
}

pub fn create_folders(layout: &Layout) -> io::Result<()> {
    paths::create_private(&layout.private())?;
    // The reference creates it readable by all. Some mounts refuse a change of mode, which is not
    // fatal.
    let _ = paths::make_private(&layout.private());
    [layout.logs(), layout.workspace(), layout.archive()]
        .iter()
        .try_for_each(fs::create_dir_all)?;
    // Whoever made them, a killed start or a person, may not have synced them.
    sync_names([layout.root(), &layout.workspace()])
}

/// Moves an execution's state, and unless `--no-wipe` its workspace, into a backup beside it.
pub fn set_aside(layout: &Layout, request: &ExecutionRequest) -> Result<PathBuf> {
    let wipe = !request.flags.no_wipe && is_present(&layout.workspace());
    for needed in [request.data.path(), &request.hank_path] {
        ensure!(
            !(wipe && resolve(needed).starts_with(layout.workspace())),
            "{} is inside the workspace that --start-new --force would move away. Add --no-wipe, or copy it elsewhere.",
            needed.display()
        );
    }
    let backup = timestamped_path(layout.root(), BACKUP_PREFIX);
    let failed = || format!("Cannot move the old execution to {}", backup.display());
    durable::rename(&layout.private(), &backup).with_context(failed)?;
    if wipe
        && let Err(error) = durable::rename(&layout.workspace(), &Layout::new(&backup).workspace())
    {
        fs::rename(&backup, layout.private()).with_context(failed)?;
        return Err(error).with_context(failed);
    }
    Ok(backup)
}

/// An unused path in `folder`, named by `prefix` and the time.
pub fn timestamped_path(folder: &Path, prefix: &str) -> PathBuf {
    let name = format!("{prefix}{}", Time::now().timestamp().strftime("%Y-%m-%dT%H-%M-%S"));
    let mut path = folder.join(&name);
    let mut number = 1;
    while is_present(&path) {
        number += 1;
        path = folder.join(format!("{name}-{number}"));
    }
    path
}

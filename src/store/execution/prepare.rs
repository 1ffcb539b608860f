//! Making a locked directory ready for a run.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::link::{self, Earlier};
use super::meta::LinkType;
use super::{BACKUP_PREFIX, Meta, Wanted};
use crate::fault_point::fault_point;
use crate::protocol::Time;
use crate::store::tree::{self, is_present, remove_tree, resolve};
use crate::store::{Layout, replace_file};

/// Sets up a new execution. If that fails, what it created is removed.
pub fn create(layout: &Layout, wanted: &Wanted, signature: &str) -> Result<()> {
    let mut created = vec![layout.private(), layout.workspace(), layout.archive()];
    created.retain(|path| !is_present(path));
    let link_type = furnish(layout, wanted, Earlier::Unrelated);
    // The metadata comes last because it is what makes the directory resumable.
    fault_point("setup.meta");
    let result = link_type.and_then(|kind| {
        replace_file(&layout.settings(), &wanted.settings_record)?;
        Meta::new(wanted, signature, kind).write(layout)
    });
    if result.is_err() {
        created.iter().for_each(|path| drop(remove_tree(path)));
    }
    result
}

pub fn resume(
    layout: &Layout,
    wanted: &Wanted,
    signature: &str,
    recorded: &Meta,
    data: Earlier,
) -> Result<()> {
    let mut meta = Meta::new(wanted, signature, furnish(layout, wanted, data)?);
    if recorded.created_at != Time::default() {
        meta.created_at = recorded.created_at;
    }
    // With `-e` alone the hank is the cached file, which does not say where it came from.
    if wanted.origin.argument().is_none() && meta.hank_path == recorded.hank_path {
        let Meta { bundle_path, bundle_hash, hank_url, .. } = recorded.clone();
        meta = Meta { bundle_path, bundle_hash, hank_url, ..meta };
    }
    meta.write(layout)
}

fn furnish(layout: &Layout, wanted: &Wanted, earlier: Earlier) -> Result<LinkType> {
    let root = layout.root().display();
    fault_point("setup.folders");
    create_folders(layout).with_context(|| format!("Cannot set up the execution in {root}"))?;
    link::provide(layout, wanted, earlier)
        .with_context(|| format!("Cannot put {} into the workspace", wanted.data.path().display()))
}

pub fn create_folders(layout: &Layout) -> io::Result<()> {
    tree::create_private(&layout.private())?;
    // The reference leaves it open to all. Some mounts refuse a change of mode, and still serve.
    let _ = tree::make_private(&layout.private());
    [layout.logs(), layout.workspace(), layout.archive()].iter().try_for_each(fs::create_dir_all)
}

/// Moves an execution's state, and unless `--no-wipe` its workspace, into a backup beside it.
pub fn set_aside(layout: &Layout, wanted: &Wanted) -> Result<PathBuf> {
    let wipe = !wanted.flags.no_wipe && is_present(&layout.workspace());
    for needed in [wanted.data.path(), &wanted.hank_path] {
        ensure!(
            !(wipe && resolve(needed).starts_with(layout.workspace())),
            "{} is inside the workspace that --start-new --force would move away. Add --no-wipe, or copy it elsewhere.",
            needed.display()
        );
    }
    let backup = stamped(layout.root(), BACKUP_PREFIX);
    let failed = || format!("Cannot move the old execution to {}", backup.display());
    fs::rename(layout.private(), &backup).with_context(failed)?;
    if wipe && let Err(error) = fs::rename(layout.workspace(), Layout::new(&backup).workspace()) {
        fs::rename(&backup, layout.private()).with_context(failed)?;
        return Err(error).with_context(failed);
    }
    Ok(backup)
}

/// An unused path in `folder`, named by `prefix` and the time.
pub fn stamped(folder: &Path, prefix: &str) -> PathBuf {
    let name = format!("{prefix}{}", Time::now().timestamp().strftime("%Y-%m-%dT%H-%M-%S"));
    let mut path = folder.join(&name);
    let mut number = 1;
    while is_present(&path) {
        number += 1;
        path = folder.join(format!("{name}-{number}"));
    }
    path
}

//! Gives a new branch the files that it starts from.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::child::read_file;
use super::messages::{Inputs, Order};
use super::moving::earlier_workspaces;
use crate::hank::plan::Globs;
use crate::protocol::Sha;
use crate::store::parcel::unpack_execution;
use crate::store::{Layout, copy_tree, remove_tree, resolve};
use crate::support::durable::{replace_file, sync_folder, sync_tree};
use crate::support::fault_point::fault_point;
use crate::workspace::Relocation;
use crate::workspace::checkpoint::Checkpoints;

const FIRST_IMAGE: &str = "first-image.json";

/// Puts together a branch that has come from another machine. Returns whether there was one.
pub fn unpack_parcels(layout: &Layout, order: &Order, is_confined: bool) -> anyhow::Result<bool> {
    let parcels = parcel_files(layout)?;
    if !parcels.is_empty() {
        let seed = || seed(layout, order, is_confined).map(drop);
        unpack_execution(layout, parcels.iter().map(File::open), seed)?;
        forget_parcels(layout)?;
    }
    Ok(!parcels.is_empty())
}

/// Those that are still to be unpacked, in their order.
pub fn parcel_files(layout: &Layout) -> io::Result<Vec<PathBuf>> {
    let numbered = (0..).map(|number: usize| layout.parcels().join(number.to_string()));
    let mut files = Vec::new();
    for file in numbered {
        if !file.try_exists()? {
            break;
        }
        files.push(file);
    }
    Ok(files)
}

/// The first goes first, so that a kill leaves all of them or none that counts.
pub fn forget_parcels(layout: &Layout) -> io::Result<()> {
    if layout.parcels().exists() {
        remove_tree(&layout.parcels().join("0"))?;
        sync_folder(&layout.parcels())?;
    }
    remove_tree(&layout.parcels())
}

/// Returns their image, and the branch's store. A branch that has them already is left alone.
/// `is_confined` says that all its steps run in a sandbox.
pub fn seeded(
    layout: &Layout,
    order: &Order,
    data: &Path,
    is_confined: bool,
) -> anyhow::Result<(Sha, Checkpoints)> {
    let record = layout.private().join(FIRST_IMAGE);
    // Its data does not travel with a branch.
    copy_own_data(layout, order, data)?;
    if let Some(image) = read_file(&record)? {
        return Ok((image, Checkpoints::open(layout)?));
    }
    let mut checkpoints = match &order.fork {
        Some(fork) => {
            super::fork::copy_original(fork, layout)?;
            Checkpoints::open(layout)?
        }
        None => seed(layout, order, is_confined)?,
    };
    let image = checkpoints.take_image()?;
    // A file that a power cut took after the record would count as the branch's change.
    sync_tree(layout.root())?;
    fault_point("branch.seed");
    replace_file(&record, &serde_json::to_vec(&image)?)?;
    Ok((image, checkpoints))
}

fn seed(layout: &Layout, order: &Order, is_confined: bool) -> anyhow::Result<Checkpoints> {
    ensure!(
        !layout.facts().exists(),
        "{FIRST_IMAGE} is missing in {}. Delete the branch's folder to run it anew",
        layout.private().display()
    );
    // A kill may have left some of them.
    let entries = fs::read_dir(layout.workspace())?.map(|entry| entry.map(|it| it.path()));
    let left = entries.collect::<Result<Vec<_>, _>>()?.into_iter();
    left.chain([layout.checkpoints()]).try_for_each(|it| remove_tree(&it))?;
    let mut checkpoints = Checkpoints::open_borrowing(layout)?;
    let parent = parent_of(layout)?;
    let parents = parent.workspace();
    match &order.inputs {
        Some(Inputs { globs, item_file, loose_files }) => {
            let globs = Globs::new(globs)?;
            checkpoints.seed(
                &order.image,
                Some(&|path| globs.is_match(path) || item_file.as_deref() == Some(path)),
            )?;
            for path in loose_files.iter().filter(|path| !path.starts_with(Layout::DATA_LINK)) {
                copy_file(&parents, path, &layout.workspace().join(path))?;
            }
        }
        None => {
            checkpoints.seed(&order.image, None)?;
            for cache in checkpoints
                .files_of(&order.image)?
                .caches
                .iter()
                .filter(|it| parents.join(it).is_dir())
            {
                copy_tree(&parents.join(cache), &layout.workspace().join(cache), |_| false)?;
            }
        }
    }
    for old in earlier_workspaces(&parent)?.iter().chain([&order.workspace]) {
        Relocation::new(old, layout.workspace()).in_files(is_confined)?;
    }
    Ok(checkpoints)
}

fn copy_own_data(layout: &Layout, order: &Order, data: &Path) -> anyhow::Result<()> {
    let Some(Inputs { loose_files, .. }) = &order.inputs else { return Ok(()) };
    remove_tree(&layout.data_view())?;
    let (parents, folder) = (parent_of(layout)?.workspace(), own_data(layout, data));
    for path in loose_files {
        if let Ok(in_data) = path.strip_prefix(Layout::DATA_LINK) {
            let copy = folder.join(in_data);
            copy_file(&parents, path, &copy)?;
            let mut permissions = copy.metadata()?.permissions();
            permissions.set_readonly(true);
            fs::set_permissions(copy, permissions)?;
        }
    }
    Ok(())
}

fn copy_file(workspace: &Path, path: &Path, copy: &Path) -> anyhow::Result<()> {
    copy.parent().map(fs::create_dir_all).transpose()?;
    let copied = fs::copy(workspace.join(path), copy);
    copied.map(drop).with_context(|| format!("Cannot copy {}", path.display()))
}

fn parent_of(layout: &Layout) -> anyhow::Result<Layout> {
    layout.parent().context("A branch lies in its parent's directory")
}

/// The folder for the part of the data that `inputs` selects. It lies where a mount of the data
/// would, so that rules about the original hold for it too.
pub fn own_data(layout: &Layout, data: &Path) -> PathBuf {
    let data = resolve(data);
    let folder = data.parent().filter(|_| data.is_file()).unwrap_or(&data);
    layout.in_data_view(&Layout::original_of(folder).unwrap_or(folder.into()))
}

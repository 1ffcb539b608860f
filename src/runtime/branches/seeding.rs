//! Gives a new branch the files that it starts from.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::child::read_file;
use super::messages::{Inputs, Order};
use crate::hank::plan::Globs;
use crate::protocol::Sha;
use crate::store::{Layout, copy_tree, remove_tree, replace_file, resolve};
use crate::support::fault_point::fault_point;
use crate::workspace::Relocation;
use crate::workspace::checkpoint::Checkpoints;

const FIRST_IMAGE: &str = "first-image.json";

/// Returns their image, and the branch's store. A branch that has them already is left alone.
/// `is_confined` says that all its steps run in a sandbox.
pub fn seeded(
    layout: &Layout,
    order: &Order,
    data: &Path,
    is_confined: bool,
) -> anyhow::Result<(Sha, Checkpoints)> {
    let record = layout.private().join(FIRST_IMAGE);
    if let Some(image) = read_file(&record)? {
        return Ok((image, Checkpoints::open(layout)?));
    }
    let mut checkpoints = match &order.fork {
        Some(fork) => {
            super::fork::copy_original(fork, layout)?;
            Checkpoints::open(layout)?
        }
        None => {
            let checkpoints = seed(layout, order, data)?;
            Relocation::new(&parents_workspace(layout)?, layout.workspace())
                .in_files(is_confined)?;
            checkpoints
        }
    };
    let image = checkpoints.take_image()?;
    fault_point("branch.seed");
    replace_file(&record, &serde_json::to_vec(&image)?)?;
    crate::store::sync_folder(&layout.private())?;
    Ok((image, checkpoints))
}

fn seed(layout: &Layout, order: &Order, data: &Path) -> anyhow::Result<Checkpoints> {
    ensure!(
        !layout.facts().exists(),
        "{FIRST_IMAGE} is missing in {}. Delete the branch's folder to run it anew",
        layout.private().display()
    );
    // A kill may have left some of them.
    let entries = fs::read_dir(layout.workspace())?.map(|entry| entry.map(|it| it.path()));
    let left = entries.collect::<Result<Vec<_>, _>>()?.into_iter();
    left.chain([layout.data_view(), layout.checkpoints()]).try_for_each(|it| remove_tree(&it))?;
    let mut checkpoints = Checkpoints::open_borrowing(layout)?;
    let parents = parents_workspace(layout)?;
    match &order.inputs {
        Some(Inputs { globs, item_file, loose_files }) => {
            let globs = Globs::new(globs)?;
            checkpoints.seed(
                &order.image,
                Some(&|path| globs.is_match(path) || item_file.as_deref() == Some(path)),
            )?;
            for path in loose_files {
                let in_data = path
                    .strip_prefix(Layout::DATA_LINK)
                    .map(|rest| own_data(layout, data).join(rest));
                let copy = in_data.clone().unwrap_or_else(|_| layout.workspace().join(path));
                copy.parent().map(fs::create_dir_all).transpose()?;
                fs::copy(parents.join(path), &copy)
                    .with_context(|| format!("Cannot copy {}", path.display()))?;
                if in_data.is_ok() {
                    let mut permissions = copy.metadata()?.permissions();
                    permissions.set_readonly(true);
                    fs::set_permissions(copy, permissions)?;
                }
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
    Ok(checkpoints)
}

pub fn parents_workspace(layout: &Layout) -> anyhow::Result<PathBuf> {
    Ok(layout.parent().context("A branch lies in its parent's directory")?.workspace())
}

/// The folder for the part of the data that `inputs` selects. It lies where a mount of the data
/// would, so that rules about the original hold for it too.
pub fn own_data(layout: &Layout, data: &Path) -> PathBuf {
    let data = resolve(data);
    layout.in_data_view(data.parent().filter(|_| data.is_file()).unwrap_or(&data))
}

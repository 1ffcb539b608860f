//! `agentRoot/read_only_data_source`: a link to the data, or a copy of it.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::meta::LinkType;
use super::prepare::stamped;
use super::signature::is_execution;
use super::{Data, Wanted};
use crate::fault_point::fault_point;
use crate::store::Layout;
use crate::store::tree::{copy_tree, is_present, remove_tree, resolve};

/// What is known of the data that the workspace already has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Earlier {
    /// The execution is new, so anything there is a leftover.
    Unrelated,
    Same,
    Changed,
}

/// Makes the data appear in the workspace, and says in which form it is there.
pub fn provide(layout: &Layout, wanted: &Wanted, earlier: Earlier) -> Result<LinkType> {
    let (place, outside) = (layout.data_link(), layout.data_copy());
    let link_type = if earlier == Earlier::Same && outside.is_dir() {
        LinkType::Copy
    } else {
        let had_copy = outside.is_dir() && earlier == Earlier::Changed;
        let link_type = provide_in_workspace(layout, wanted, earlier, had_copy)?;
        if outside.is_dir() {
            fs::rename(&outside, stamped(&layout.private(), "data.backup-"))?;
        }
        if link_type == LinkType::Symlink || !wanted.flags.sandbox {
            return Ok(link_type);
        }
        fs::rename(&place, &outside)?;
        link_type
    };
    if is_present(&place) && !is_link(&place) {
        fs::rename(&place, stamped(&layout.private(), "data.backup-"))?;
    }
    remove_tree(&place)?;
    // Relative, so that the execution can be moved.
    symlink(Path::new("..").join(outside.strip_prefix(layout.root())?), place)?;
    Ok(link_type)
}

fn provide_in_workspace(
    layout: &Layout,
    wanted: &Wanted,
    earlier: Earlier,
    had_copy_outside: bool,
) -> Result<LinkType> {
    let place = layout.data_link();
    let has_copy = is_present(&place) && !is_link(&place);
    if has_copy && earlier == Earlier::Same {
        return Ok(LinkType::Copy);
    }
    wanted.data.save()?;
    let source = wanted.data.path();
    let must_copy = wanted.flags.copy
        || wanted.data.text().is_some()
        || had_copy_outside
        || (has_copy && earlier == Earlier::Changed);

    // Built aside and then renamed, so that half a copy is never taken for the data.
    let draft = layout.private().join("data.tmp");
    remove_tree(&draft)?;
    // Some file systems have no symlinks.
    let link_type = if !must_copy && link(source, &draft).is_ok() {
        LinkType::Symlink
    } else {
        copy(source, &draft, &wanted.execution_paths())
            .inspect_err(|_| drop(remove_tree(&draft)))?;
        LinkType::Copy
    };
    if has_copy {
        // An agent may have written there, and no checkpoint holds it.
        fs::rename(&place, stamped(&layout.private(), "data.backup-"))?;
    } else {
        remove_tree(&place)?;
    }
    fault_point("setup.data");
    fs::rename(&draft, &place)?;
    Ok(link_type)
}

pub fn for_replay(layout: &Layout, data: &Data) -> Result<LinkType> {
    let place = layout.data_link();
    if data.text().is_none() && data.path().exists() {
        link(data.path(), &place)?;
        return Ok(LinkType::Symlink);
    }
    fs::create_dir(&place)?;
    if let Some(text) = data.text() {
        fs::write(inside(&place, data.path()), text)?;
    }
    Ok(LinkType::Copy)
}

/// Whether `place` is a symlink, or a directory that holds just one.
fn is_link(place: &Path) -> bool {
    place.is_symlink()
        || fs::read_dir(place).is_ok_and(|entries| {
            let first_two: Vec<_> = entries.flatten().take(2).collect();
            matches!(&first_two[..], [only] if only.path().is_symlink())
        })
}

fn link(source: &Path, place: &Path) -> io::Result<()> {
    if source.is_dir() {
        return symlink(resolve(source), place);
    }
    fs::create_dir(place)?;
    symlink(resolve(source), inside(place, source))
}

fn copy(source: &Path, place: &Path, executions: &[PathBuf]) -> Result<()> {
    if source.is_dir() {
        let ours = resolve(place);
        return copy_tree(&resolve(source), place, |entry| {
            let path = entry.path();
            path == ours || executions.iter().any(|other| other == path) || is_execution(entry)
        });
    }
    fs::create_dir_all(place)?;
    fs::copy(source, inside(place, source))?;
    Ok(())
}

fn inside(place: &Path, file: &Path) -> PathBuf {
    place.join(file.file_name().unwrap_or_default())
}

//! A patch that `git apply` takes: whole, with binary files, modes and renames.

use git2::{Delta, DiffFindOptions, DiffOptions, Patch, Repository, Tree};

/// `git apply` checks a binary file against its full id.
const FULL_ID: u16 = 40;

/// Hands `emit` the part of each file in turn. With no `old`, every file is new.
pub fn write_patch(
    repository: &Repository,
    old: Option<&Tree>,
    new: &Tree,
    emit: &mut dyn FnMut(&[u8]),
) -> Result<(), git2::Error> {
    let mut options = DiffOptions::new();
    options.show_binary(true).id_abbrev(FULL_ID);
    let mut diff = repository.diff_tree_to_tree(old, Some(new), Some(&mut options))?;
    diff.find_similar(Some(DiffFindOptions::new().renames(true)))?;
    // A file that became a link is removed and added, and git needs those two in that order.
    let mut order: Vec<_> = diff.deltas().map(|delta| delta.status()).enumerate().collect();
    order.sort_by_key(|(_, status)| *status != Delta::Deleted);
    for (index, _) in order {
        if let Some(mut patch) = Patch::from_diff(&diff, index)? {
            emit(&patch.to_buf()?);
        }
    }
    Ok(())
}

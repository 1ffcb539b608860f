//! Keeps an execution inside the user's repository from `git add -A`, `git stash -u` and `git clean`.

use std::fs;
use std::io;
use std::path::PathBuf;

use crate::store::Layout;

/// The patterns hold for this folder alone, so that tools which search the workspace or the data
/// and read ignore files above them leave nothing out.
const EVERYTHING_HERE: &str = "# Made by Hankweave. Delete it to let git see this folder.\n/*\n";
const NAME: &str = ".gitignore";

/// For a new execution. A directory that holds files of the user's stays as git saw it.
pub fn write(layout: &Layout) -> io::Result<()> {
    fs::write(layout.private().join(NAME), EVERYTHING_HERE)?;
    let is_ours = |entry: fs::DirEntry| {
        entry.file_name().to_string_lossy().starts_with(".hankweave")
            || [layout.workspace(), layout.archive()].contains(&entry.path())
    };
    if fs::read_dir(layout.root())?.flatten().all(is_ours) {
        fs::write(layout.root().join(NAME), EVERYTHING_HERE)?;
    }
    Ok(())
}

/// The one at the top of the execution, unless it is the user's.
pub fn own_file(layout: &Layout) -> Option<PathBuf> {
    let path = layout.root().join(NAME);
    (path.is_file() && fs::read(&path).ok()? == EVERYTHING_HERE.as_bytes()).then_some(path)
}

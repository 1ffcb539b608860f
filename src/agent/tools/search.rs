//! The choice of files that `Glob` and `Grep` share.

use std::io;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use ignore::WalkBuilder;
use ignore::types::Types;
use tokio_util::sync::CancellationToken;

use super::scope::Scope;
use crate::hank::policy::{fixed_folder, globs_in};

/// The start of the note that ends a result which is not whole.
pub const MORE_MATCHES: &str = "There are more.";
pub const NO_MATCHES: &str = "No matches.";
pub const MAX_PATHS: usize = 1000;

pub fn display(scope: &Scope, path: &Path) -> String {
    path.strip_prefix(scope.layout.workspace()).unwrap_or(path).display().to_string()
}

/// The regular files under `path` that are selected, by name, with the data source last.
pub fn files(
    scope: &Scope,
    path: Option<&str>,
    selection: Selection,
    stop: &CancellationToken,
) -> io::Result<impl Iterator<Item = PathBuf>> {
    let workspace = scope.layout.workspace();
    let base = workspace.join(path.unwrap_or_default());
    base.metadata().map_err(|error| io::Error::other(format!("{}: {error}", base.display())))?;
    // A pattern may repeat the path, as `src/**/*.rs` under `src` does.
    let (under_base, repeated) = (base.join(&selection.folder), workspace.join(&selection.folder));
    let root =
        if !under_base.exists() && repeated.starts_with(&base) { repeated } else { under_base };
    let root: PathBuf = root.components().collect();
    let sandboxed = scope.sandbox.files();
    sandboxed.check_read(&root)?;

    let mut walk = WalkBuilder::new(&root);
    // The data link is added as a root, so that it is searched even though it is a link and may be
    // ignored.
    let data = scope.layout.data_link();
    if root == workspace {
        walk.add(&data);
    }
    // Ignore files above the search, or in the user's home, would make runs differ by machine.
    walk.hidden(false)
        .parents(false)
        .git_global(false)
        .require_git(false)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(move |entry| {
            entry.depth() == 0 || (entry.file_name() != ".git" && entry.path() != data)
        });
    let stop = stop.clone();
    let paths = walk.build().take_while(move |_| !stop.is_cancelled()).flatten();
    Ok(paths.map(ignore::DirEntry::into_path).filter(move |path| {
        let is_named = *path == root;
        (is_named || selection.takes(path.strip_prefix(&root).unwrap_or(path)))
            && path.is_file()
            && sandboxed.check_read(path).is_ok()
            && (is_named || !scope.hides(path))
    }))
}

/// Which of the files under a search's path are wanted.
pub struct Selection {
    /// The folders that the pattern names outright. The walk starts there, so that a pattern may be
    /// absolute or lead into an ignored folder.
    folder: String,
    /// An empty set selects every file.
    included: GlobSet,
    excluded: GlobSet,
    types: Option<Types>,
}

impl Selection {
    pub fn of(pattern: &str) -> io::Result<Self> {
        let folder = fixed_folder(pattern);
        let included = compile(Some(pattern).filter(|it| !it.is_empty()), folder)?;
        Ok(Self { folder: folder.into(), included, excluded: GlobSet::empty(), types: None })
    }

    /// Of several patterns, where `!` before one leaves its files and folders out.
    pub fn of_list(list: &str, types: Option<Types>) -> io::Result<Self> {
        let Some(patterns) = globs_in(list) else { return Ok(Self { types, ..Self::of(list)? }) };
        if patterns.iter().any(|it| it.starts_with(['/', '~']) || it.starts_with("../")) {
            return Err(io::Error::other("a list in glob cannot lead out of path"));
        }
        let excluded = patterns.iter().filter_map(|it| it.strip_prefix('!'));
        let mut included: Vec<_> =
            patterns.iter().copied().filter(|it| !it.starts_with('!')).collect();
        if included.len() == patterns.len() {
            // The list may really be one name with a space in it.
            included.push(list);
        }
        let included = compile(included.into_iter().map(|it| it.trim_start_matches("./")), "")?;
        let excluded =
            compile(excluded.map(|it| it.trim_matches('/').trim_start_matches("./")), "")?;
        Ok(Self { folder: String::new(), included, excluded, types })
    }

    /// `path` is relative to `folder`.
    fn takes(&self, path: &Path) -> bool {
        let mut with_folders = path.ancestors().filter(|it| !it.as_os_str().is_empty());
        (self.included.is_empty() || self.included.is_match(path))
            && !with_folders.any(|it| self.excluded.is_match(it))
            && self.types.as_ref().is_none_or(|types| !types.matched(path, false).is_ignore())
    }
}

/// What follows `folder` in each pattern. One with no `/` matches at any depth.
fn compile<'a>(patterns: impl IntoIterator<Item = &'a str>, folder: &str) -> io::Result<GlobSet> {
    let mut set = GlobSet::builder();
    for pattern in patterns {
        let depth = if pattern.contains('/') { "" } else { "**/" };
        let text = [depth, &pattern[folder.len()..]].concat();
        set.add(GlobBuilder::new(&text).literal_separator(true).build().map_err(io::Error::other)?);
    }
    set.build().map_err(io::Error::other)
}

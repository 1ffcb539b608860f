//! What a group's globs select in the workspace, in a form that is still readable outside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::hank::plan::Globs;
use crate::store::Layout;
use crate::workspace::{CommandContext, Root, Scope, Selection};

/// Links to folders can multiply a tree without end.
const MOST_NESTED_LINKS: usize = 8;

/// The keys are relative to the workspace.
#[derive(Default)]
pub struct Matches {
    pub files: BTreeMap<PathBuf, Source>,
    /// Matched folders, including empty ones.
    pub folders: BTreeSet<PathBuf>,
}

pub enum Source {
    /// The regular file to read, in full.
    File(PathBuf),
    Link {
        target: PathBuf,
        is_dangling: bool,
    },
}

impl Matches {
    /// Looks in the workspace, or in a `reconstruction` of it.
    pub fn find(
        globs: &Globs,
        context: &CommandContext,
        reconstruction: Option<&Root>,
        left_out: Option<&Path>,
    ) -> io::Result<Self> {
        let layout = Layout::new(context.layout.root().canonicalize()?);
        let workspace = Root::new(layout.workspace());
        let root = reconstruction.unwrap_or(&workspace);
        let left_out = left_out.and_then(|directory| directory.canonicalize().ok());
        let left_out = left_out.as_ref().and_then(|it| it.strip_prefix(workspace.path()).ok());
        let wanted = |path: &Path| {
            let name = path.file_name().unwrap_or_default().as_bytes();
            path != Layout::DATA_LINK
                && Some(path) != left_out
                && !name.starts_with(Layout::PARTIAL.as_bytes())
        };
        let mut folders = BTreeSet::new();
        let selection = Selection::unfiltered(root, Scope::Matching(globs)).only(&wanted);
        let found = selection.walk(|folder| {
            if !folder.as_os_str().is_empty() && globs.is_match(folder) {
                folders.insert(folder.to_owned());
            }
        })?;
        let mut names: BTreeSet<_> = found.into_iter().map(|file| file.path).collect();
        names.extend(named_data(&workspace, globs)?);

        let mut resolver = Resolver {
            matches: Self { files: BTreeMap::new(), folders },
            names: &names,
            dereferenced_folders: dereferenced_folders(&layout, root),
            root,
            workspace: &workspace,
            files: context.sandbox.files(),
        };
        for name in &names {
            resolver.add(name.clone(), &root.join(name), 0)?;
        }
        Ok(resolver.matches)
    }

    pub fn has_a_file(&self) -> bool {
        self.files.values().any(|source| !matches!(source, Source::Link { is_dangling: true, .. }))
    }
}

struct Resolver<'a> {
    matches: Matches,
    names: &'a BTreeSet<PathBuf>,
    dereferenced_folders: Vec<PathBuf>,
    /// Where the matches are: the workspace, or a reconstruction of it.
    root: &'a Root,
    workspace: &'a Root,
    files: crate::workspace::sandbox::Files,
}

impl Resolver<'_> {
    /// `depth` is how many links to folders led to `path`.
    fn add(&mut self, name: PathBuf, path: &Path, depth: usize) -> io::Result<()> {
        let is_behind_a_link = depth > 0 || name.starts_with(Layout::DATA_LINK);
        let source = match (fs::read_link(path), path.canonicalize()) {
            (Err(_), Ok(real)) if is_behind_a_link && self.is_hidden(&real) => return Ok(()),
            (Err(_), Ok(real)) => Source::File(real),
            (Err(_), Err(_)) => return Ok(()),
            (Ok(target), Err(_)) => Source::Link { target, is_dangling: true },
            (Ok(target), Ok(real)) => {
                let is_ours = self.dereferenced_folders.iter().any(|home| real.starts_with(home))
                    && !self.is_hidden(&real);
                let link = |target| Source::Link { target, is_dangling: false };
                if depth == 0 && self.is_delivered(&name, &target, &real) {
                    link(target)
                } else if is_ours && real.is_file() {
                    Source::File(real)
                } else if is_ours && real.is_dir() && !lies_in(path, &real) {
                    return self.add_folder(name, Root::new(real), depth + 1);
                } else {
                    // The data's view is gone once the run has ended.
                    link(Layout::original_of(&real).unwrap_or_else(|| self.in_workspace(&real)))
                }
            }
        };
        self.matches.files.insert(name, source);
        Ok(())
    }

    /// An agent can point a link at what the sandbox hides.
    fn is_hidden(&self, real: &Path) -> bool {
        self.files.check_read(&self.in_workspace(real)).is_err()
    }

    /// The workspace path of `real`, if that is in a reconstruction.
    fn in_workspace(&self, real: &Path) -> PathBuf {
        real.strip_prefix(self.root.path()).map_or(real.into(), |path| self.workspace.join(path))
    }

    fn add_folder(&mut self, name: PathBuf, folder: Root, depth: usize) -> io::Result<()> {
        if depth > MOST_NESTED_LINKS {
            let cause = format!("{}: too many links lead to folders with links", name.display());
            return Err(io::Error::other(cause));
        }
        for file in Selection::unfiltered(&folder, Scope::Everything).files()? {
            self.add(name.join(&file.path), &folder.join(&file.path), depth)?;
        }
        self.matches.folders.insert(name);
        Ok(())
    }

    /// Whether the link `name` leads to another match, and so works in the output directory too.
    fn is_delivered(&self, name: &Path, target: &Path, real: &Path) -> bool {
        let mut place = name.parent().unwrap_or(name).to_owned();
        for part in target.components() {
            match part {
                Component::Normal(part) => place.push(part),
                Component::ParentDir if place.pop() => {}
                Component::CurDir => {}
                _ => return false,
            }
        }
        // From inside the data, `..` does not lead to the workspace.
        (self.names.contains(&place) || self.matches.folders.contains(&place))
            && self.root.join(&place).canonicalize().is_ok_and(|found| found == real)
    }
}

fn lies_in(link: &Path, folder: &Path) -> bool {
    link.parent().and_then(|it| it.canonicalize().ok()).is_some_and(|it| it.starts_with(folder))
}

/// A link into one of these folders is delivered as a copy of its target, since they may change or
/// be deleted with the execution. Data that is one file is a link in a folder.
fn dereferenced_folders(layout: &Layout, root: &Root) -> Vec<PathBuf> {
    let data = layout.data_link();
    let single = fs::read_dir(&data).into_iter().flatten().flatten().filter(|_| !data.is_symlink());
    let places = [root.path().to_owned(), layout.workspace(), layout.archive(), data.clone()];
    let places = places.into_iter().chain(single.take(1).map(|entry| entry.path()));
    places.filter_map(|place| place.canonicalize().ok()).chain([layout.data_view()]).collect()
}

/// `**` does not mean the input data, but a pattern that names it does.
fn named_data(workspace: &Root, globs: &Globs) -> io::Result<Vec<PathBuf>> {
    let data = Path::new(Layout::DATA_LINK);
    let starts_there = |glob: &String| Path::new(glob.trim_start_matches("./")).starts_with(data);
    let real = workspace.join(data).canonicalize().ok();
    let Some(real) = real.filter(|_| globs.patterns().iter().any(starts_there)) else {
        return Ok(Vec::new());
    };
    let wanted =
        |path: &Path| globs.is_match(data.join(path)) || globs.may_match_under(data.join(path));
    let inside =
        Selection::unfiltered(&Root::new(real), Scope::Everything).only(&wanted).files()?;
    Ok(inside
        .iter()
        .map(|file| data.join(&file.path))
        .filter(|path| globs.is_match(path))
        .collect())
}

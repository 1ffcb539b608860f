//! The path in a `Read` or `Edit` rule, and the files that it is tried on.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::glob::{BadGlob, Glob};
use super::syntax::{Fault, Polarity};
use crate::hank::config::absolute;
use crate::store::Layout;
use crate::support::paths::Route;

pub const GLOB_MARKS: [char; 5] = ['*', '?', '[', '{', '\\'];

#[derive(Debug, Clone)]
pub struct PathPattern {
    /// The folders before any wildcard: absolute, or relative to the workspace.
    base: PathBuf,
    /// `None` for everything under `base`.
    rest: Option<Glob>,
    /// The one path that it names, if it has no wildcard but a final `/**`.
    pub literal: Option<PathBuf>,
    /// It ends in `/**`.
    pub names_contents: bool,
    starts_with_one_slash: bool,
    case: Case,
}

/// Whether names that differ only in letter case may be those of one file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Matters,
    Folds,
}

impl Case {
    pub const ON_THIS_SYSTEM: Self =
        if cfg!(target_os = "macos") { Self::Folds } else { Self::Matters };

    fn fold(self, path: &Path) -> Cow<'_, Path> {
        if self == Self::Matters {
            return path.into();
        }
        // By way of capitals, since some have two small letters.
        let capitals = path.to_string_lossy().to_uppercase();
        PathBuf::from(capitals.chars().flat_map(char::to_lowercase).collect::<String>()).into()
    }
}

/// A file's path as a call gives it, and with its links resolved.
#[derive(Debug)]
pub struct Target {
    pub named: PathBuf,
    pub real: PathBuf,
    links: Vec<PathBuf>,
    /// A variable decides where it is, so no path rule can vouch for it.
    pub is_uncertain: bool,
    /// The call removes or moves it, and so all that is in it.
    pub takes_contents: bool,
}

impl Target {
    /// `path` is absolute.
    pub fn of(path: &Path) -> Self {
        let named = absolute("/".as_ref(), path);
        let Route { end, links } =
            Route::of(path).unwrap_or_else(|_| Route { end: named.clone(), links: Vec::new() });
        // A rule about the data holds for its mount or copy too.
        let real = Layout::original_of(&end).unwrap_or(end);
        Self { named, real, links, is_uncertain: false, takes_contents: false }
    }

    /// Whether the call changes `file`, by name or by taking its folder away.
    pub fn changes(&self, file: &Target, case: Case) -> bool {
        let (own, other) = (case.fold(&self.real), case.fold(&file.real));
        own == other || (self.takes_contents && other.starts_with(&own) && file.real.exists())
    }

    /// Its name in the workspace, if it is a file of the data that was reached by another way.
    fn through_data_link(&self, workspace: &Path, case: Case) -> Option<PathBuf> {
        if self.named.starts_with(workspace) {
            return None;
        }
        let link = workspace.join(Layout::DATA_LINK);
        let (data, real) = (Self::of(&link).real, case.fold(&self.real));
        Some(link.join(real.strip_prefix(case.fold(&data)).ok()?))
    }
}

impl PathPattern {
    pub fn new(
        written: &str,
        polarity: Polarity,
        home: Option<&Path>,
        case: Case,
    ) -> Result<Self, Fault> {
        // A volume may tell the spellings apart after all, so an allow rule takes only its own.
        let case = if polarity == Polarity::Restricts { case } else { Case::Matters };
        let (anchor, text) = if let Some(rest) = written.strip_prefix("//") {
            (Some(Path::new("/")), rest)
        } else if let Some(rest) = written.strip_prefix("~/").or((written == "~").then_some("")) {
            (
                Some(home.ok_or(("needs HOME, which is not set", "write the path out, after //"))?),
                rest,
            )
        } else if let Some(rest) = written.strip_prefix('/') {
            (Some(Path::new("")), rest)
        } else {
            (None, written)
        };
        let is_glob = |name: &&str| name.contains(GLOB_MARKS);
        let mut names: Vec<_> = text.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        // A folder covers what is in it anyway.
        let names_contents = names.pop_if(|last| *last == "**").is_some();
        let anchor_path = || anchor.unwrap_or("".as_ref()).to_owned();
        let literal = (!names.iter().any(is_glob))
            .then(|| names.iter().fold(anchor_path(), |path, name| path.join(name)));

        let stays_on_top =
            polarity == Polarity::Allows && (names_contents || text.starts_with("./"));
        if anchor.is_none() && names.len() == 1 && names[0] != ".." && !stays_on_top {
            names.insert(0, "**");
        }
        let (fixed, rest) = names.split_at(names.iter().position(is_glob).unwrap_or(names.len()));
        let rest = (!rest.is_empty())
            .then(|| Glob::new(&case.fold(Path::new(&rest.join("/"))).to_string_lossy()))
            .transpose()
            .map_err(|bad| match bad {
                BadGlob::Malformed => {
                    ("is not a valid glob", "close each [ and {, or put a backslash before it")
                }
                BadGlob::TooIntricate => ("is too intricate a glob", "split it into several rules"),
            })?;
        Ok(Self {
            base: fixed.iter().fold(anchor_path(), |path, name| path.join(name)),
            rest,
            literal,
            names_contents,
            starts_with_one_slash: anchor == Some("".as_ref()),
            case,
        })
    }

    /// Whether the pattern looks like a system path, such as `/etc/passwd`, though one slash means
    /// the workspace.
    pub fn looks_absolute(&self) -> bool {
        let first = self.base.iter().next().filter(|_| self.starts_with_one_slash);
        first.is_some_and(|name| Path::new("/").join(name).exists())
    }

    /// For deny and ask: the name, a link on the way or the real file is enough.
    pub fn touches(&self, target: &Target, workspace: &Path) -> bool {
        let base = Target::of(&workspace.join(&self.base));
        let alias = target.through_data_link(workspace, self.case);
        let mut paths =
            [&target.named, &target.real].into_iter().chain(&target.links).chain(&alias);
        let literal = self.literal.as_ref().filter(|_| target.takes_contents);
        paths.any(|path| self.holds(&base.named, path) || self.holds(&base.real, path))
            || literal
                .is_some_and(|path| target.changes(&Target::of(&workspace.join(path)), self.case))
    }

    /// For allow: both the name and the real file must match.
    pub fn covers(&self, target: &Target, workspace: &Path) -> bool {
        let base = Target::of(&workspace.join(&self.base));
        // A link in the workspace may be the agent's own work, and so widens nothing.
        let real_base = match self.base.is_absolute() {
            true => base.real,
            false => absolute(&Target::of(workspace).real, &self.base),
        };
        let holds = |path| self.holds(&base.named, path) || self.holds(&real_base, path);
        !target.is_uncertain && holds(&target.named) && holds(&target.real)
    }

    fn holds(&self, base: &Path, path: &Path) -> bool {
        let (base, path) = (self.case.fold(base), self.case.fold(path));
        let Ok(inside) = path.strip_prefix(base) else { return false };
        let mut ancestors = inside.ancestors().filter(|it| !it.as_os_str().is_empty());
        self.rest.as_ref().is_none_or(|glob| ancestors.any(|path| glob.is_match(path)))
    }
}

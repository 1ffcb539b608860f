//! Everything that can be reached through `read_only_data_source`, linked folders included.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{Access, StatVfsMountFlags, access, statvfs};

use super::repository;
use crate::store::tree::resolve;
use crate::store::{ExecutionRequest, Layout};

/// Virtual file systems, in which a walk or a read may never end.
const SYSTEM_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];

/// No path here holds a symlink, except as the last name of a link's entry.
#[derive(Default)]
pub struct Inventory {
    /// The data's own file or folder.
    pub root: PathBuf,
    /// `root`, and what links lead to outside it.
    pub roots: BTreeSet<PathBuf>,
    /// Each folder comes before what it holds.
    pub entries: Vec<Entry>,
    /// The execution's own folders. Commands do not see them inside the data.
    pub hidden: Vec<PathBuf>,
}

pub struct Entry {
    pub path: PathBuf,
    /// As seen from `read_only_data_source`.
    pub name: PathBuf,
    pub found: Metadata,
    pub kind: Kind,
    pub role: Role,
    /// For a link or a `.git` file that would lead out of a copy: where it ends.
    pub leads_to: Option<PathBuf>,
}

#[derive(PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    EmptyFolder,
    /// Git's own folder.
    Repository,
    Link(PathBuf),
    /// A pipe, a socket or a device.
    Special,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Data,
    /// It changes while the data stays the same, as git's index does.
    Incidental,
    /// Part of another execution.
    Execution,
}

/// An entry that is still to be looked at.
struct Pending {
    path: PathBuf,
    name: PathBuf,
    role: Role,
}

impl Inventory {
    pub fn of(request: &ExecutionRequest) -> Result<Self> {
        let path = request.data.path();
        let name = if check_source(path)?.is_dir() { None } else { path.file_name() };
        let root = resolve(path);
        let mut hidden = request.execution_paths();
        hidden.retain(|ours| !root.starts_with(ours));
        let mut walk = Walk {
            is_own_execution: request.directory.as_deref().is_some_and(|it| resolve(it) == root),
            pending_roots: VecDeque::new(),
            inventory: Self { root: root.clone(), hidden, ..Self::default() },
        };
        walk.add_root(Pending {
            path: root,
            name: name.unwrap_or_default().into(),
            role: Role::Data,
        });
        while let Some(top) = walk.pending_roots.pop_front() {
            walk.tree(top);
        }
        let mut inventory = walk.inventory;
        if inventory.roots.len() > 1 {
            inventory.entries.sort_by(|a, b| a.path.cmp(&b.path));
        }
        Ok(inventory)
    }

    pub fn holds(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.roots.contains(folder))
    }

    /// Whether this user could not change any of it anyway.
    pub fn is_read_only(&self) -> bool {
        let user = rustix::process::geteuid().as_raw();
        let is_fixed = |path: &Path| {
            statvfs(path).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::RDONLY))
                || (fs::metadata(path).is_ok_and(|found| found.uid() != user)
                    && access(path, Access::WRITE_OK).is_err())
        };
        self.entries.iter().all(|entry| {
            (matches!(entry.kind, Kind::Link(_)) || is_fixed(&entry.path))
                && entry.leads_to.as_deref().is_none_or(is_fixed)
        })
    }
}

fn check_source(path: &Path) -> Result<Metadata> {
    let unreadable = || format!("Cannot read the data source {}", path.display());
    let found = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("Data source not found: {}", path.display())
        }
        found => found.with_context(unreadable)?,
    };
    if !found.is_file() && !found.is_dir() {
        bail!(
            "Data source is neither a file nor a directory: {}. To read a pipe, pass - as the data.",
            path.display()
        );
    }
    File::open(path).with_context(unreadable)?;
    Ok(found)
}

struct Walk {
    inventory: Inventory,
    pending_roots: VecDeque<Pending>,
    /// The data directory is the execution directory too.
    is_own_execution: bool,
}

impl Walk {
    fn add_root(&mut self, top: Pending) {
        self.inventory.roots.insert(top.path.clone());
        self.pending_roots.push_back(top);
    }

    fn tree(&mut self, top: Pending) {
        let top_path = top.path.clone();
        let mut stack = vec![top];
        while let Some(pending) = stack.pop() {
            let Pending { path, name, role } = pending;
            // What vanishes meanwhile, or cannot be looked at, is not there for an agent either.
            let Ok(found) = path.symlink_metadata() else { continue };
            let mut entry = Entry { path, name, found, kind: Kind::Special, role, leads_to: None };
            if entry.found.is_dir() {
                let is_top = entry.path == top_path;
                stack.extend(self.folder(&mut entry, is_top).into_iter().rev());
            } else if entry.found.is_symlink() {
                self.link(&mut entry, &top_path);
            } else if entry.found.is_file() {
                entry.kind = Kind::File;
                self.git_file(&mut entry, &top_path);
            }
            self.inventory.entries.push(entry);
        }
    }

    /// Classifies `folder`, and returns its children sorted by name.
    fn folder(&mut self, folder: &mut Entry, is_top: bool) -> Vec<Pending> {
        let listed = fs::read_dir(&folder.path).into_iter().flatten().flatten();
        let names: BTreeSet<OsString> = listed.map(|child| child.file_name()).collect();
        let has = |name: &str| names.contains(std::ffi::OsStr::new(name));
        folder.kind = match names.is_empty() {
            true => Kind::EmptyFolder,
            false if repository::is_git_folder(has) => Kind::Repository,
            false => Kind::Folder,
        };
        let is_execution = has(".hankweave") && Layout::new(&folder.path).meta().exists();
        if is_execution && !is_top {
            folder.role = Role::Execution;
        }
        // When the data is another execution, its `.hankweave` folder counts as data too.
        let counts_records = is_execution && is_top && !self.is_own_execution;
        let mut children = Vec::new();
        for name in &names {
            let path = folder.path.join(name);
            if path.ends_with(Layout::DATA_VIEW) {
                self.inventory.hidden.push(path);
                continue;
            }
            if self.inventory.hidden.contains(&path)
                || self.inventory.roots.contains(&path)
                || SYSTEM_FOLDERS.iter().any(|system| path.as_os_str() == *system)
            {
                continue;
            }
            let is_incidental = (name.as_bytes().starts_with(b".hankweave") && !counts_records)
                || name == ".DS_Store"
                || (folder.kind == Kind::Repository && !repository::is_hashed_as_file(name));
            let role = match folder.role {
                Role::Data if is_incidental => Role::Incidental,
                role => role,
            };
            children.push(Pending { path, name: folder.name.join(name), role });
        }
        children
    }

    fn link(&mut self, link: &mut Entry, top: &Path) {
        let text = fs::read_link(&link.path).unwrap_or_default();
        link.leads_to = target_outside(&link.path, &text, top);
        link.kind = Kind::Link(text);
        if let Some(end) = link.leads_to.clone()
            && self.follow(end, link)
        {
            // The link's target is hashed instead of the link.
            link.role = Role::Incidental;
        }
    }

    /// A worktree or a submodule has its repository elsewhere.
    fn git_file(&mut self, file: &mut Entry, top: &Path) {
        let Some(text) = repository::named_by(&file.path) else { return };
        file.leads_to = target_outside(&file.path, &text, top);
        if let Some(end) = file.leads_to.clone() {
            let followed = self.follow(repository::common_folder(&end), file);
            if self.follow(end, file) || followed {
                file.role = Role::Incidental;
            }
        }
    }

    /// Adds `end` as a root unless it is covered or excluded. Returns whether it was added.
    fn follow(&mut self, end: PathBuf, from: &Entry) -> bool {
        // A folder around the data, such as the user's home, is not data.
        let joins = from.role != Role::Execution
            && !self.inventory.root.starts_with(&end)
            && !self.inventory.holds(&end)
            && !self.inventory.hidden.iter().any(|ours| end.starts_with(ours) && is_own(ours))
            && end.exists();
        if joins {
            self.add_root(Pending { path: end, name: from.name.clone(), role: from.role });
        }
        joins
    }
}

/// Whether `hidden` is an execution or part of one. The managed root is not, since a link may lead
/// to another execution's results.
fn is_own(hidden: &Path) -> bool {
    [Some(hidden), hidden.parent()].into_iter().flatten().any(|it| Layout::new(it).meta().exists())
}

/// The resolved target of `link`, unless it is a relative path that stays inside `top`, and so
/// works in any copy.
fn target_outside(link: &Path, text: &Path, top: &Path) -> Option<PathBuf> {
    let folder = link.parent()?;
    let depth = folder.strip_prefix(top).ok().map(|inside| inside.iter().count());
    let stays_inside = text.components().fold(depth, |depth, part| match part {
        Component::Normal(_) => Some(depth? + 1),
        Component::CurDir => depth,
        Component::ParentDir => depth?.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    });
    if stays_inside.is_some() {
        return None;
    }
    let end = resolve(&folder.join(text));
    let is_special = fs::metadata(&end).is_ok_and(|found| !found.is_file() && !found.is_dir());
    let is_system = ["/proc", "/sys"].iter().any(|system| end.starts_with(system));
    (!is_special && !is_system && end != Path::new("/dev")).then_some(end)
}

pub fn bytes_of(entries: &[&Entry]) -> u64 {
    let files = entries.iter().filter(|entry| entry.found.is_file());
    files.fold(0, |sum, file| sum.saturating_add(file.found.len()))
}

/// Whether reading these entries is slow enough to deserve a progress notice.
pub fn is_slow_to_read(entries: &[&Entry]) -> bool {
    entries.len() > 50_000 || bytes_of(entries) > 500_000_000
}

pub fn size_in_words(entries: &[&Entry]) -> String {
    let files = entries.iter().filter(|entry| entry.found.is_file()).count();
    format!("{} MB in {files} file(s)", bytes_of(entries).div_ceil(1_000_000))
}

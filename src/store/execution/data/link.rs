//! `agentRoot/read_only_data_source` while a run uses it.

use std::fmt;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::copy::PrivateCopy;
use super::mount::Mount;
use super::replaced::set_aside;
use super::write_back::write_back;
use crate::store::Layout;
use crate::store::tree::{is_present, remove_tree};

pub struct DataLink {
    pub(super) layout: Layout,
    /// For data that is one file: its place inside the folder `read_only_data_source`.
    pub(super) file: Option<PathBuf>,
    /// The text of the link. `None` for a copy in the workspace.
    pub(super) target: Option<PathBuf>,
    /// `None` if commands may change what they find there.
    pub(super) guard: Mutex<Option<Guard>>,
    /// One file that a killed run had written in its copy, and that this start undid.
    pub(super) undone_at_start: Mutex<Option<PathBuf>>,
    /// The workspace is a clone of the data, and has no link to it.
    pub(super) is_left_out: bool,
}

pub(super) enum Guard {
    /// This user cannot change the original.
    Permissions,
    Mount {
        _mount: Mount,
    },
    Copy(PrivateCopy),
    /// A copy that lasts for one run. Between runs a link to `data` takes its place.
    TemporaryCopy {
        copy: PrivateCopy,
        data: PathBuf,
    },
}

/// A change to the data that the user should be told about.
#[derive(Debug, PartialEq, Eq)]
pub enum DataDamage {
    /// A command's changes were undone. It holds the name of one changed entry.
    Undone(PathBuf),
    /// A command replaced the link to a single data file, but the original is newer and was kept.
    Superseded(PathBuf),
    Removed,
}

impl fmt::Display for DataDamage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let link = Path::new(Layout::DATA_LINK);
        match self {
            Self::Undone(name) => write!(
                f,
                "A command changed {}. The data is read-only, so that was undone; any file that it \
                 wrote is in .hankweave/replaced/data. If the hank means to edit its data, add \
                 --writable-data.",
                link.join(name).display()
            ),
            Self::Superseded(name) => write!(
                f,
                "A command replaced {}, and the original was written after that. The original \
                 stays, and the command's version is in .hankweave/replaced/data.",
                link.join(name).display()
            ),
            Self::Removed => write!(f, "An earlier step removed {}.", link.display()),
        }
    }
}

impl DataLink {
    /// A link that never restores anything.
    pub fn unguarded(layout: &Layout) -> Self {
        let (file, target, guard, undone_at_start, is_left_out) = Default::default();
        Self { layout: layout.clone(), file, target, guard, undone_at_start, is_left_out }
    }

    /// For a workspace that is a clone of the data, and has no link to it.
    pub fn left_out(layout: &Layout) -> Self {
        Self { is_left_out: true, ..Self::unguarded(layout) }
    }

    /// A link to data that someone else protects. `file` is as for the field.
    pub fn to_protected(layout: &Layout, file: Option<PathBuf>, target: PathBuf) -> Self {
        Self {
            file,
            target: Some(target),
            guard: Some(Guard::Permissions).into(),
            ..Self::unguarded(layout)
        }
    }

    /// Returns `None` on every call after the first.
    pub fn take_undone_at_start(&self) -> Option<PathBuf> {
        self.undone_at_start.lock().take()
    }

    /// Makes the data what it was when the run started, so that each step gets the same input. Data
    /// that is edited in place gets the edits that have not reached it.
    pub fn restore(&self) -> io::Result<Option<DataDamage>> {
        let mut guard = self.guard.lock();
        fs::create_dir_all(self.layout.workspace())?;
        if guard.is_none() && is_present(&self.layout.data_link()) {
            return self.write_back_edit();
        }
        if guard.is_none() && self.target.is_none() {
            return Ok((!self.is_left_out).then_some(DataDamage::Removed));
        }
        let replaced = self.relink()?;
        let changed = match &mut *guard {
            Some(Guard::Copy(copy) | Guard::TemporaryCopy { copy, .. }) => copy.restore()?,
            _ => None,
        };
        Ok(changed.or(replaced).map(DataDamage::Undone))
    }

    fn write_back_edit(&self) -> io::Result<Option<DataDamage>> {
        let (Some(link), Some(original)) = (&self.file, &self.target) else { return Ok(None) };
        let folder = self.layout.data_link();
        if folder.is_symlink() || !folder.is_dir() || link.is_symlink() {
            return Ok(None);
        }
        write_back(link, original)?;
        let name = link.strip_prefix(&folder).unwrap_or(link);
        let is_superseded = set_aside(&self.layout, link, name)?;
        symlink(original, link)?;
        Ok(is_superseded.then(|| DataDamage::Superseded(name.into())))
    }

    /// Recreates the link. Returns the name of an entry that had to be moved aside for it.
    pub(super) fn relink(&self) -> io::Result<Option<PathBuf>> {
        let (folder, mut in_the_way) = (self.layout.data_link(), None);
        let mut clear = |path: &Path| {
            let name = path.strip_prefix(&folder).unwrap_or(path);
            if set_aside(&self.layout, path, name)? {
                in_the_way = Some(name.to_owned());
            }
            io::Result::Ok(())
        };
        if let Some(file) = &self.file {
            if folder.is_symlink() || !folder.is_dir() {
                clear(&folder)?;
                fs::create_dir(&folder)?;
            }
            let mut others = fs::read_dir(&folder)?.flatten().map(|it| it.path());
            others.try_for_each(|other| if other == *file { Ok(()) } else { clear(&other) })?;
        }
        let link = self.file.as_ref().unwrap_or(&folder);
        if let Some(target) = &self.target
            && !fs::read_link(link).is_ok_and(|text| text == *target)
        {
            clear(link)?;
            symlink(target, link)?;
        }
        Ok(in_the_way)
    }

    /// Call it once every command has ended.
    pub fn close(&self) -> io::Result<()> {
        if let Some(Guard::TemporaryCopy { data, .. }) = self.guard.lock().take() {
            link_view_to(&self.layout, &data)?;
        }
        Ok(())
    }
}

/// Replaces the view with a symlink to the original, for a user who looks into the execution.
pub(super) fn link_view_to(layout: &Layout, data: &Path) -> io::Result<()> {
    let place = layout.in_data_view(data);
    remove_tree(&layout.data_view())?;
    place.parent().map(fs::create_dir_all).transpose()?;
    symlink(data, place)
}

//! Choosing how the data appears in the workspace at a start, and putting it there.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

use super::Data;
use super::copy::PrivateCopy;
use super::inventory::{Inventory, is_slow_to_read, size_in_words};
use super::link::{DataLink, Guard, link_view_to};
use super::mount::Mount;
use super::replaced::{is_regenerable, set_aside};
use super::view::View;
use super::write_back::write_back;
use crate::protocol::Time;
use crate::store::execution::meta::{LinkType, Protection};
use crate::store::execution::prepare::timestamped_path;
use crate::store::tree::{is_present, remove_tree, resolve_both_ways};
use crate::store::{Dialog, ExecutionRequest, Layout, Meta};
use crate::support::durable;
use crate::support::fault_point::fault_point;
use crate::support::paths::make_private;

pub struct Provided {
    pub link: DataLink,
    pub link_type: LinkType,
    pub protection: Option<Protection>,
}

pub struct Provider<'a> {
    pub layout: &'a Layout,
    pub request: &'a ExecutionRequest,
    /// Empty for a new execution.
    pub recorded: &'a Meta,
    /// The workspace was last given this very data.
    pub is_same: bool,
    pub dialog: &'a mut dyn Dialog,
}

impl Provider<'_> {
    pub fn provide(mut self, inventory: Inventory) -> Result<Provided> {
        let Self { layout, request, recorded, .. } = self;
        let unfinished = layout.data_unfinished();
        let was_in_place = recorded.writable_data && recorded.link_type == LinkType::Symlink;
        let is_same_file = recorded.resolved_data_path.as_ref() == Some(&inventory.root)
            && inventory.root.is_file()
            && !layout.data_link().is_symlink();
        // A killed run may not have written its edit back to the original. Anything else there is
        // backed up below.
        if was_in_place && is_same_file && request.flags.writable_data {
            write_back(&inside(&layout.data_link(), request.data.path()), &inventory.root)?;
            // This removes the folder only if it is now empty.
            let _ = fs::remove_dir(layout.data_link());
        }
        let may_hold_edits = recorded.data_protection.is_none()
            && !was_in_place
            && self.has_copy()
            && !is_present(&unfinished);
        if may_hold_edits && self.is_same {
            let link = DataLink::unguarded(layout);
            return Ok(Provided { link, link_type: LinkType::Copy, protection: None });
        }
        let undone = self.clear(is_present(&unfinished))?;
        remove_tree(&unfinished)?;
        if !request.provides_data() {
            let link = DataLink::left_out(layout);
            return Ok(Provided { link, link_type: LinkType::Symlink, protection: None });
        }
        // Some file systems have no symlinks.
        let has_links = symlink(".", &unfinished).is_ok();
        if !has_links {
            File::create(&unfinished)?;
        }
        request.data.save()?;
        let inventory =
            if request.data.text().is_some() { Inventory::of(request)? } else { inventory };
        let provided = self.place(inventory, has_links).inspect_err(|_| _ = self.clear(true))?;
        fault_point("setup.data");
        provided.link.relink()?;
        *provided.link.undone_at_start.lock() = undone;
        fs::remove_file(unfinished)?;
        Ok(provided)
    }

    fn place(&mut self, inventory: Inventory, has_links: bool) -> Result<Provided> {
        let Self { layout, request, recorded, .. } = *self;
        let (flags, data) = (request.flags, inventory.root.clone());
        let is_copy = flags.copy
            || request.data.text().is_some()
            || recorded.link_type == LinkType::Copy
            || !has_links;
        let file = data.is_file().then(|| inside(&layout.data_link(), request.data.path()));
        let place = file.clone().unwrap_or_else(|| layout.data_link());
        let view = View::new(layout);
        let into_view = Some(view.link_text(&resolve_both_ways(&place)[1], &data));

        // The sandbox can refuse writes only outside the workspace.
        let (target, guard) = if is_copy && (flags.writable_data || !flags.sandbox || !has_links) {
            let copy = self.copy(inventory, View::in_workspace(layout, &data, place))?;
            (None, (!flags.writable_data).then_some(Guard::Copy(copy)))
        } else if flags.writable_data {
            (Some(data), None)
        } else if !is_copy && inventory.is_read_only() {
            (Some(data), Some(Guard::Permissions))
        } else if !is_copy && let Some(_mount) = mount(&inventory, &view)? {
            (into_view, Some(Guard::Mount { _mount }))
        } else {
            remove_tree(&layout.data_view())?;
            (into_view, Some(Guard::TemporaryCopy { copy: self.copy(inventory, view)?, data }))
        };
        let protection = guard.as_ref().map(|guard| match guard {
            Guard::Permissions => Protection::Permissions,
            Guard::Mount { .. } => Protection::Mount,
            Guard::Copy(_) | Guard::TemporaryCopy { .. } => Protection::Copy,
        });
        Ok(Provided {
            link: DataLink { file, target, guard: guard.into(), ..DataLink::unguarded(layout) },
            link_type: if is_copy { LinkType::Copy } else { LinkType::Symlink },
            protection,
        })
    }

    fn copy(&mut self, inventory: Inventory, view: View) -> Result<PrivateCopy> {
        let entries: Vec<_> = inventory.entries.iter().collect();
        if is_slow_to_read(&entries) {
            self.dialog.notice(&format!("Copying the data ({})...", size_in_words(&entries)));
        }
        PrivateCopy::make(inventory, view)
    }

    /// Whether `read_only_data_source` is more than a link, or than a folder with just one.
    fn has_copy(&self) -> bool {
        let place = self.layout.data_link();
        let holds_one_link = fs::read_dir(&place).is_ok_and(|entries| {
            let first_two: Vec<_> = entries.flatten().take(2).collect();
            matches!(&first_two[..], [only] if only.path().is_symlink())
        });
        is_present(&place) && !place.is_symlink() && !holds_one_link
    }

    /// Removes what the last start provided, saving what commands wrote there, since no checkpoint
    /// has it. Returns the name of one file that was written in a read-only copy.
    fn clear(&self, is_unfinished: bool) -> io::Result<Option<PathBuf>> {
        let Self { layout, recorded, .. } = self;
        let back_up = |path: PathBuf| {
            // A folder can move only if it can be written to.
            make_private(&path)?;
            durable::rename(&path, &timestamped_path(&layout.private(), "data.backup-"))
        };
        if layout.format_1_data_copy().is_dir() {
            back_up(layout.format_1_data_copy())?;
        }
        let mut undone = None;
        if !is_unfinished && recorded.data_protection == Some(Protection::Copy) {
            undone =
                self.save_written(&layout.data_link())?.or(self.save_written(&layout.data_view())?);
        } else if !is_unfinished && self.has_copy() {
            back_up(layout.data_link())?;
        }
        remove_tree(&layout.data_link())?;
        remove_tree(&layout.data_view()).map(|()| undone)
    }

    /// Moves aside the files that were written in `copy`. A killed run never checked its last step.
    fn save_written(&self, copy: &Path) -> io::Result<Option<PathBuf>> {
        let mut saved = None;
        let is_written = |file: &walkdir::DirEntry| {
            let modified = file.metadata().ok().and_then(|found| found.modified().ok());
            file.file_type().is_file()
                && modified.is_some_and(|at| Time::from(at) > self.recorded.last_used)
        };
        let data = self.recorded.resolved_data_path.as_ref().map(|it| self.layout.in_data_view(it));
        for file in
            WalkDir::new(copy).follow_root_links(false).into_iter().flatten().filter(is_written)
        {
            let bases = data.as_deref().into_iter().chain([copy]);
            let name = bases.flat_map(|base| file.path().strip_prefix(base)).next();
            let name = name.unwrap_or("".as_ref());
            file.path().parent().map(make_private).transpose()?;
            set_aside(self.layout, file.path(), name)?;
            saved = saved.or((!is_regenerable(name)).then(|| name.to_owned()));
        }
        Ok(saved)
    }
}

/// `None` where the system does not allow it.
fn mount(inventory: &Inventory, view: &View) -> io::Result<Option<Mount>> {
    // Other processes do not see the mount, so they get a link beneath it.
    link_view_to(view.layout(), &inventory.root)?;
    Ok(Mount::make(inventory, view).ok())
}

/// A replay runs no command, so a link will do.
pub fn for_replay(layout: &Layout, data: &Data) -> Result<LinkType> {
    let (folder, source) = (layout.data_link(), data.path().canonicalize());
    let file = inside(&folder, data.path());
    if data.text().is_none()
        && let Ok(source) = source
    {
        if source.is_dir() {
            symlink(source, folder)?;
        } else {
            fs::create_dir(folder).and_then(|()| symlink(source, file))?;
        }
        return Ok(LinkType::Symlink);
    }
    fs::create_dir(folder)?;
    data.text().map(|text| fs::write(file, text)).transpose()?;
    Ok(LinkType::Copy)
}

fn inside(folder: &Path, file: &Path) -> PathBuf {
    folder.join(file.file_name().unwrap_or_default())
}

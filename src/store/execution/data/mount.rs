//! A read-only mount of the data that only this process and its children see.
//!
//! It needs the right to mount. A user namespace would give that to anyone, but inside one `sudo`
//! and other setuid programs fail, and files of other users lose their owners.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_RECURSIVE, AT_SYMLINK_NOFOLLOW, c_long, syscall};

use super::inventory::Inventory;
use super::view::View;

/// Each link that leaves the data takes up to two mounts, and the sandbox repeats them all for each
/// command.
const MAX_LINKS: usize = 1000;

static HAS_OWN_MOUNTS: AtomicBool = AtomicBool::new(false);

/// Keeps what this process mounts from the rest of the machine, if it has the right to. It holds
/// for the calling thread and for threads that start later, so call it before any child is started.
pub fn separate_mounts() {
    let flags = libc::MS_REC | libc::MS_SLAVE;
    // SAFETY: the one pointer is to a string that lasts, and this kind of call reads no other.
    let is_separate = unsafe {
        libc::unshare(libc::CLONE_NEWNS) == 0
            && libc::mount(null(), c"/".as_ptr(), null(), flags, null()) == 0
    };
    HAS_OWN_MOUNTS.store(is_separate, Ordering::Relaxed);
}

/// Dropping it unmounts.
pub struct Mount(CString);

impl Mount {
    /// Makes `folder` read-only where it is.
    #[cfg(feature = "cluster")]
    pub fn in_place(folder: &Path) -> io::Result<Self> {
        if !HAS_OWN_MOUNTS.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        bind_read_only(folder, folder).and_then(|()| c_path(folder)).map(Self)
    }

    pub(super) fn make(inventory: &Inventory, view: &View) -> io::Result<Self> {
        let links: Vec<_> = inventory.entries.iter().filter(|it| it.leads_to.is_some()).collect();
        if !HAS_OWN_MOUNTS.load(Ordering::Relaxed) || links.len() > MAX_LINKS {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let folder = view.layout().data_view();
        let (path, tmpfs) = (c_path(&folder)?, c"tmpfs".as_ptr());
        let (flags, options) = (libc::MS_NOSUID | libc::MS_NODEV, c"mode=755".as_ptr().cast());
        // SAFETY: all four pointers are to strings that outlive the call.
        checked(unsafe { libc::mount(tmpfs, path.as_ptr(), tmpfs, flags, options) }.into())?;
        let mount = Self(path);

        let is_outermost =
            |root: &&PathBuf| !root.parent().is_some_and(|folder| inventory.holds(folder));
        for root in inventory.roots.iter().filter(is_outermost) {
            let place = view.place(root);
            fs::create_dir_all(if root.is_dir() {
                &place
            } else {
                place.parent().unwrap_or(&place)
            })?;
            if !root.is_dir() {
                File::create(&place)?;
            }
            bind_read_only(root, &place)?;
        }
        for (number, link) in links.into_iter().enumerate() {
            let stand_in = folder.join(number.to_string());
            view.write_link(link, &stand_in).transpose()?;
            bind_read_only(&stand_in, &view.place(&link.path))?;
        }
        let empty = folder.join("empty");
        fs::create_dir(&empty)?;
        for hidden in
            inventory.hidden.iter().filter(|it| inventory.holds(it)).map(|it| view.place(it))
        {
            if hidden.is_dir() {
                bind_read_only(&empty, &hidden)?;
            }
        }
        make_read_only(&File::open(folder)?.into())?;
        Ok(mount)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        // SAFETY: the string outlives the call.
        unsafe { libc::umount2(self.0.as_ptr(), libc::MNT_DETACH) };
    }
}

/// Neither path is followed if it is a link. The mount is never writable, not even for a moment.
fn bind_read_only(source: &Path, target: &Path) -> io::Result<()> {
    let (source, target) = (c_path(source)?, c_path(target)?);
    let flags = libc::OPEN_TREE_CLONE
        | libc::OPEN_TREE_CLOEXEC
        | (AT_RECURSIVE | AT_SYMLINK_NOFOLLOW).cast_unsigned();
    // SAFETY: the string outlives the call, which returns a new descriptor or -1.
    let tree = unsafe {
        let opened = checked(syscall(libc::SYS_open_tree, AT_FDCWD, source.as_ptr(), flags))?;
        OwnedFd::from_raw_fd(opened as i32)
    };
    make_read_only(&tree)?;
    let (tree, flags) = (tree.as_raw_fd(), libc::MOVE_MOUNT_F_EMPTY_PATH);
    // SAFETY: both strings outlive the call.
    checked(unsafe {
        syscall(libc::SYS_move_mount, tree, c"".as_ptr(), AT_FDCWD, target.as_ptr(), flags)
    })?;
    Ok(())
}

/// Makes `mount` and all mounts below it read-only (Linux 5.12). It is made private too, so that no
/// writable mount can appear in it later.
fn make_read_only(mount: &OwnedFd) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let (mount, flags, size) =
        (mount.as_raw_fd(), AT_EMPTY_PATH | AT_RECURSIVE, size_of_val(&change));
    // SAFETY: the string and the structure outlive the call, and `size` is the structure's.
    checked(unsafe {
        syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &raw const change, size)
    })?;
    Ok(())
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

fn checked(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

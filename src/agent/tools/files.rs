//! File access for the tools: opening that cannot hang, and atomic writes that respect the sandbox
//! and read-only data.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use memchr::memmem;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, Mode, OFlags, openat, renameat, unlinkat};

use super::scope::Scope;
use crate::store::{Layout, Meta};
use crate::support::digest::sha256;
use crate::support::fault_point::fault_point;
use crate::support::paths::Route;
use crate::support::secrets::MASK_START;
use crate::workspace::sandbox::{Files, open_folder};

pub const MAX_EDITED_BYTES: usize = 64 << 20;

/// Opens a regular file. A pipe or a device could keep a reader waiting forever.
pub fn open_regular(files: &Files, path: &Path) -> io::Result<File> {
    files.check_read(path)?;
    require_regular(&fs::metadata(path)?)?;
    // Checked again, since the path may have been replaced by a pipe.
    let file = files.open(path)?;
    require_regular(&file.metadata()?)?;
    Ok(file)
}

/// A file's key in the tool state. It is the same through any link, and after the execution is
/// moved.
pub fn name_in_state(scope: &Scope, path: &Path) -> io::Result<String> {
    let (real, workspace) = (Route::of(path)?.end, Route::of(&scope.layout.workspace())?.end);
    Ok(real.strip_prefix(workspace).unwrap_or(&real).to_string_lossy().into())
}

/// Reads at most one byte more than the edit limit, so that the caller can detect a larger file.
pub fn start_of_file(scope: &Scope, target: &Writable) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular(&scope.sandbox.files(), target.path())?
        .take(MAX_EDITED_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A model that copies what it read would replace a real secret with its mask.
pub fn refuse_new_masks(old: &[u8], new: &[u8]) -> io::Result<()> {
    let masks = |bytes| memmem::find_iter(bytes, MASK_START).count();
    if masks(new) > masks(old) {
        return Err(io::Error::other(format!(
            "{MASK_START}…] only stands for a value that you are not shown. Edit the text around \
             it, or write the value from its variable in Bash"
        )));
    }
    Ok(())
}

fn require_regular(metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.is_dir() {
        Err(io::Error::other("it is a folder; Glob lists its files"))
    } else if !metadata.is_file() {
        Err(io::Error::other("it is a pipe, socket or device, not a regular file"))
    } else {
        Ok(())
    }
}

/// A path with no symlink in it that lies outside read-only data, where the sandbox allows writing.
pub struct Writable(PathBuf);

impl Writable {
    pub fn resolve(scope: &Scope, path: &str) -> io::Result<Self> {
        let data = DataSource::of(&scope.layout)?;
        let route = Route::of(&data.workspace.join(path))?;
        // A link inside the data source is part of it wherever it leads.
        route.links.iter().chain([&route.end]).try_for_each(|step| data.refuse(step))?;
        scope.sandbox.files().check_write(&route)?;
        Ok(Self(route.end))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Replaces the file atomically, keeping its mode and owner.
    pub fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        let old = match fs::metadata(&self.0) {
            Ok(old) => Some(old),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        if let Some(old) = &old {
            require_regular(old)?;
            if old.permissions().readonly() {
                return Err(io::Error::other("it is read-only; chmod it first if that is meant"));
            }
        }
        let folder = open_folder(self.0.parent().unwrap_or(&self.0), true)?;
        // The temporary name depends only on the target, so the next write removes one that a kill
        // left behind.
        static ONE_DRAFT: Mutex<()> = Mutex::new(());
        let _turn = ONE_DRAFT.lock();
        let draft_name =
            format!("{}-{:.12}", Layout::PARTIAL, sha256(self.0.as_os_str().as_bytes()));
        let _ = unlinkat(&folder, &draft_name, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut draft =
            File::from(openat(&folder, &draft_name, flags, Mode::from_raw_mode(0o666))?);
        let mut finish = || -> io::Result<()> {
            if let Some(old) = &old {
                // This fails for any user but root, who is the only one that needs it.
                let _ = fchown(&draft, Some(old.uid()), Some(old.gid()));
                draft.set_permissions(old.permissions())?;
            }
            draft.write_all(bytes)?;
            draft.sync_data()?;
            fault_point("tool.write");
            Ok(renameat(&folder, &draft_name, &folder, self.0.file_name().unwrap_or_default())?)
        };
        finish().inspect_err(|_| _ = unlinkat(&folder, &draft_name, AtFlags::empty()))
    }
}

struct DataSource {
    workspace: PathBuf,
    /// The entry in the workspace, and where the user's data really lies.
    roots: Vec<PathBuf>,
}

impl DataSource {
    fn of(layout: &Layout) -> io::Result<Self> {
        let workspace = layout.workspace().canonicalize()?;
        if Meta::has_writable_data(layout) {
            return Ok(Self { workspace, roots: Vec::new() });
        }
        let entry = workspace.join(Layout::DATA_LINK);
        let mut roots = Vec::from_iter(entry.canonicalize());
        if !entry.is_symlink() {
            // Data that is one file is a link inside a real folder.
            let first = fs::read_dir(&entry).into_iter().flatten().flatten().take(1);
            roots.extend(first.flat_map(|child| child.path().canonicalize()));
        }
        let originals: Vec<_> = roots.iter().filter_map(|it| Layout::original_of(it)).collect();
        roots.extend(originals);
        roots.push(entry);
        Ok(Self { workspace, roots })
    }

    fn refuse(&self, path: &Path) -> io::Result<()> {
        // An execution may lie inside its own data, and its workspace stays writable there.
        let holds = |root: &PathBuf| {
            path.starts_with(root)
                && (root.starts_with(&self.workspace) || !path.starts_with(&self.workspace))
        };
        if self.roots.iter().any(holds) {
            return Err(io::Error::other(
                "it is in the read-only data source; work on a copy in the workspace",
            ));
        }
        Ok(())
    }
}

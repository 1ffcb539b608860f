//! How the file tools reach the disk: opening without hanging, and writing without harm.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::OFlags;

use crate::digest::sha256;
use crate::fault_point::fault_point;
use crate::store::Layout;

const MAX_LINKS: usize = 40;

/// Opens a regular file. A pipe or a device could keep a reader waiting forever.
pub fn open_regular(path: &Path) -> io::Result<File> {
    require_regular(&fs::metadata(path)?)?;
    // It may have been swapped for a pipe since.
    let file =
        OpenOptions::new().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
    require_regular(&file.metadata()?)?;
    Ok(file)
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

/// A path with no symlink in it that lies outside the data source.
pub struct Writable(PathBuf);

impl Writable {
    /// Follows `path` link by link. `canonicalize` would not do: the file may not exist yet, and a
    /// link inside the data source is part of it wherever it leads.
    pub fn resolve(layout: &Layout, path: &str) -> io::Result<Self> {
        let data = DataSource::of(layout)?;
        let mut resolved = data.workspace.clone();
        let mut rest = PathBuf::from(path);
        let mut links = 0;
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else { break };
            let mut after = components.as_path().to_owned();
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = resolved.pop(),
                _ => resolved.push(component),
            }
            if let Ok(target) = fs::read_link(&resolved) {
                data.refuse(&resolved)?;
                links += 1;
                if links > MAX_LINKS {
                    return Err(io::Error::other("its symbolic links form a loop"));
                }
                resolved.pop();
                after = target.join(after);
            }
            rest = after;
        }
        data.refuse(&resolved)?;
        Ok(Self(resolved))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Leaves the old bytes or the new ones whatever happens, and keeps the mode and the owner.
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
        let folder = self.0.parent().unwrap_or(&self.0);
        fs::create_dir_all(folder)?;
        // A file's drafts share one name, so writing it again clears what a kill left.
        static ONE_DRAFT: Mutex<()> = Mutex::new(());
        let _turn = ONE_DRAFT.lock();
        let name = format!("{}-{:.12}", Layout::PARTIAL, sha256(self.0.as_os_str().as_bytes()));
        let _ = fs::remove_file(folder.join(&name));
        let mut draft = tempfile::Builder::new()
            .prefix(&name)
            .rand_bytes(0)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        if let Some(old) = &old {
            // Only root may give a file away, and only root needs to.
            let _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.write_all(bytes)?;
        draft.as_file().sync_data()?;
        fault_point("tool.write");
        draft.persist(&self.0)?;
        Ok(())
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
        let entry = workspace.join(Layout::DATA_LINK);
        let mut roots = Vec::from_iter(entry.canonicalize());
        if !entry.is_symlink() {
            // Data that is one file is a link inside a real folder.
            let first = fs::read_dir(&entry).into_iter().flatten().flatten().take(1);
            roots.extend(first.flat_map(|child| child.path().canonicalize()));
        }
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

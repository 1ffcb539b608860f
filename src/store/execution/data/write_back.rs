//! Data that is one file, under `--writable-data`. Commands reach it through a link, and `sed -i`
//! and most editors put a new file in the place of that link.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use crate::store::Layout;
use crate::support::durable::sync_names;

/// Moves a file that stands at `link` to `original`. It stays where it is if the original was
/// written later, or if there is an error.
pub fn write_back(link: &Path, original: &Path) -> io::Result<()> {
    let Some(edited) = link.symlink_metadata().ok().filter(|found| found.is_file()) else {
        return Ok(());
    };
    let write = || {
        let old = fs::metadata(original)?;
        if (old.mtime(), old.mtime_nsec()) > (edited.ctime(), edited.ctime_nsec()) {
            return Ok(());
        }
        let folder = original.parent().unwrap_or(original);
        match tempfile::NamedTempFile::with_prefix_in(Layout::PARTIAL, folder) {
            Ok(mut staged) => {
                io::copy(&mut File::open(link)?, staged.as_file_mut())?;
                // Only root may give a file away.
                let _ = lchown(staged.path(), Some(old.uid()), Some(old.gid()));
                staged.as_file().set_permissions(old.permissions())?;
                staged.as_file().sync_all()?;
                staged.persist(original)?;
                sync_names([original])?;
            }
            // The file may be the user's while its folder is not.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let (mut from, mut to) = (File::open(link)?, File::create(original)?);
                io::copy(&mut from, &mut to).and_then(|_| to.sync_all())?;
            }
            Err(error) => return Err(error),
        }
        fs::remove_file(link)?;
        sync_names([link])
    };
    write().map_err(|error| {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", original.display()))
    })
}

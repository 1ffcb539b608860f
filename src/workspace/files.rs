//! Operations on single files that never follow a link at the end of a path or block on a FIFO.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::Errno;
use tempfile::NamedTempFile;

use super::{Kind, Stamp};
use crate::store::Layout;
pub use crate::support::paths::{at, is_gone};

/// The file may be there, but its permissions or the length of its path keep us from it.
pub fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidFilename)
}

pub fn stat(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::symlink_metadata(path) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if is_gone(&error) => Ok(None),
        Err(error) => Err(at(path)(error)),
    }
}

/// Opens a regular file. Anything else counts as not found.
pub fn open(path: &Path) -> io::Result<(File, Stamp)> {
    let not_a_file = || at(path)(io::Error::new(ErrorKind::NotFound, "not a regular file"));
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    let file = File::options().read(true).custom_flags(flags).open(path).map_err(|error| {
        match Errno::from_io_error(&error) {
            Some(Errno::NXIO | Errno::OPNOTSUPP) => not_a_file(),
            _ => at(path)(error),
        }
    })?;
    let stamp = Stamp::of(&file.metadata()?).ok_or_else(not_a_file)?;
    Ok((file, stamp))
}

/// Whether both are files with the same bytes, or links with the same target.
pub fn same_content(one: &Path, other: &Path) -> io::Result<bool> {
    let stamp = |path| io::Result::Ok(stat(path)?.as_ref().and_then(Stamp::of));
    let (Some(first), Some(second)) = (stamp(one)?, stamp(other)?) else { return Ok(false) };
    match (first.kind, second.kind) {
        (Kind::Symlink, Kind::Symlink) => {
            return Ok(fs::read_link(one)?.as_os_str() == fs::read_link(other)?.as_os_str());
        }
        (Kind::Symlink, _) | (_, Kind::Symlink) => return Ok(false),
        _ if first.size != second.size => return Ok(false),
        _ => {}
    }
    let mut first = BufReader::new(open(one)?.0);
    let mut second = BufReader::new(open(other)?.0);
    loop {
        let (left, right) = (first.fill_buf()?, second.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        first.consume(length);
        second.consume(length);
    }
}

/// Copies a file with its permissions, or a link as a link, to a path that is free. Returns the
/// new file, unless it is a link.
pub fn copy(from: &Path, to: &Path) -> io::Result<Option<File>> {
    if fs::symlink_metadata(from).map_err(at(from))?.is_symlink() {
        return symlink(fs::read_link(from)?, to).map(|()| None).map_err(at(to));
    }
    let (source, stamp) = open(from)?;
    let mut copy = File::create_new(to).map_err(at(to))?;
    // Some mounts have no permissions to set, and the bytes matter more.
    let _ = copy.set_permissions(source.metadata()?.permissions());
    // Bounded, because a background process may still be appending.
    io::copy(&mut source.take(stamp.size), &mut copy).map_err(at(to))?;
    Ok(Some(copy))
}

/// Lets `make` create a file in `folder`, to be given its real name once it is whole. The
/// temporary name depends only on `writer`, so repeating the work clears what a crash left.
pub fn stage<F>(
    folder: &Path,
    writer: &str,
    make: impl FnMut(&Path) -> io::Result<F>,
) -> io::Result<NamedTempFile<F>> {
    let name = format!("{}-{writer}", Layout::PARTIAL);
    remove(&folder.join(&name))?;
    tempfile::Builder::new().prefix(&name).rand_bytes(0).make_in(folder, make)
}

/// A durable copy of `from` in `folder`, waiting for its name.
pub fn stage_copy(from: &Path, folder: &Path, writer: &str) -> io::Result<NamedTempFile<()>> {
    stage(folder, writer, |partial| {
        copy(from, partial)
            .and_then(|file| file.map_or(Ok(()), |file| file.sync_all()))
            .inspect_err(|_| drop(fs::remove_file(partial)))
    })
}

/// Removes a file or link, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if !is_gone(&error) => Err(at(path)(error)),
        _ => Ok(()),
    }
}

/// As `Path::join`, with one allocation in place of two. A walk does this for every file.
pub fn joined(folder: &Path, name: &OsStr) -> PathBuf {
    let mut path = PathBuf::with_capacity(folder.as_os_str().len() + 1 + name.len());
    path.extend([folder.as_os_str(), name]);
    path
}

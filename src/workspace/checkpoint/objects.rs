//! Reading objects, each checked against its id. libgit2 alone would stop at a damaged pack, where
//! this finds the loose copy that was written in its place.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::Path;

use flate2::read::ZlibDecoder;
use git2::{Odb, OdbLookupFlags, Oid};

use super::batch::loose_path;
use super::encoding::Sha1;
use crate::workspace::files::at;

/// The store's folder for loose objects that were found damaged.
const DAMAGED: &str = "damaged";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Sound,
    Missing,
    /// A pack lists the object, but its data cannot be read.
    DamagedInPack,
}

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub store: &'a Path,
    pub odb: &'a Odb<'a>,
}

/// An entry of a tree.
pub struct Entry<'a> {
    /// In octal, as git writes it.
    pub mode: &'a [u8],
    pub name: &'a [u8],
    pub id: Oid,
}

impl Objects<'_> {
    pub fn health(self, id: Oid) -> io::Result<Health> {
        Ok(if self.read_loose(id, io::sink())? {
            Health::Sound
        } else if !self.odb.exists_ext(id, OdbLookupFlags::NO_REFRESH) {
            Health::Missing
        } else if self.odb.read(id).is_ok() {
            Health::Sound
        } else {
            Health::DamagedInPack
        })
    }

    /// Fails unless the saved copy of `path` can be read to its end.
    pub fn verify(self, blob: Oid, path: &Path) -> io::Result<()> {
        match self.health(blob)? {
            Health::Sound => Ok(()),
            _ => Err(damaged(format!("the saved copy of {}", path.display()))),
        }
    }

    /// The whole content, for objects that fit in memory.
    pub fn read(self, id: Oid) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if self.read_loose(id, &mut bytes)? {
            bytes.drain(..memchr::memchr(0, &bytes).map_or(0, |end| end + 1));
            return Ok(bytes);
        }
        let packed = self.odb.read(id).map_err(|_| damaged(format!("object {id}")))?;
        Ok(packed.data().to_vec())
    }

    /// Copies a blob that has been verified. One too large for memory is always loose, and is read
    /// as a stream.
    pub fn copy(self, blob: Oid, to: &mut impl Write) -> io::Result<()> {
        let own = File::open(loose_path(self.store, blob)).ok();
        let Some(loose) = own.or_else(|| self.borrowed(blob)) else {
            return to.write_all(&self.read(blob)?);
        };
        let mut content = BufReader::with_capacity(1 << 16, ZlibDecoder::new(loose));
        content.skip_until(0)?;
        io::copy(&mut content, to).map(drop)
    }

    /// A commit's tree and message.
    pub fn commit(self, id: Oid) -> io::Result<(Oid, String)> {
        let bytes = self.read(id)?;
        let text = String::from_utf8_lossy(&bytes);
        let tree = text.strip_prefix("tree ").and_then(|rest| Oid::from_str(rest.get(..40)?).ok());
        let message = text.split_once("\n\n").map_or("", |(_, message)| message);
        Ok((tree.ok_or_else(|| damaged(format!("commit {id}")))?, message.to_owned()))
    }

    pub fn each_entry(self, tree: Oid, mut visit: impl FnMut(Entry)) -> io::Result<()> {
        let bytes = self.read(tree)?;
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            visit(take_entry(&mut rest).ok_or_else(|| damaged(format!("tree {tree}")))?);
        }
        Ok(())
    }

    /// The loose copy in a store from which this one borrows, which libgit2 would read whole.
    fn borrowed(self, id: Oid) -> Option<File> {
        let objects = self.store.join("objects");
        let lenders = fs::read_to_string(objects.join("info/alternates")).ok()?;
        let open = |lender| File::open(loose_path(objects.join(lender).parent()?, id)).ok();
        lenders.lines().find_map(open)
    }

    /// Whether a sound loose copy was there. A damaged one is moved out of the way and kept.
    fn read_loose(self, id: Oid, copy: impl Write) -> io::Result<bool> {
        let path = loose_path(self.store, id);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(self.borrowed(id).is_some_and(|file| holds(file, id, copy)));
            }
            file => file.map_err(at(&path))?,
        };
        if holds(file, id, copy) {
            return Ok(true);
        }
        let kept = self.store.join(DAMAGED).join(format!("{id}-{}", uuid::Uuid::new_v4()));
        tracing::warn!("A damaged object of the checkpoint store is now at {}", kept.display());
        fs::create_dir_all(self.store.join(DAMAGED))?;
        match fs::rename(&path, kept) {
            // `NotFound`: another thread with the same blob has moved it already.
            Err(error) if error.kind() != ErrorKind::NotFound => Err(at(&path)(error)),
            _ => Ok(false),
        }
    }
}

fn holds(loose: File, id: Oid, copy: impl Write) -> bool {
    let mut hash = Sha1::default();
    hash.update_and_copy(ZlibDecoder::new(loose), copy).is_ok() && hash.id() == id
}

pub(super) fn take_entry<'a>(rest: &mut &'a [u8]) -> Option<Entry<'a>> {
    let (space, end) = (memchr::memchr(b' ', rest)?, memchr::memchr(0, rest)?);
    let id = Oid::from_bytes(rest.get(end + 1..end + 21)?).ok()?;
    let entry = Entry { mode: &rest[..space], name: rest.get(space + 1..end)?, id };
    *rest = &rest[end + 21..];
    Some(entry)
}

fn damaged(what: String) -> io::Error {
    io::Error::new(
        ErrorKind::InvalidData,
        format!("{what} is damaged or missing in the checkpoint store"),
    )
}

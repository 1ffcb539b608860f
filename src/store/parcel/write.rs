//! Writes a parcel. No known secret gets into one.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

use super::{Entry, Header, Item};
use crate::store::{Stamp, StoredPath};
use crate::support::digest::{Sha256, copy_hashing};
use crate::support::paths::at;
use crate::support::secrets;

const COMPRESSION_LEVEL: i32 = 1;
const BLOCK_BYTES: usize = 1 << 16;

pub struct Writer<W: Write> {
    out: zstd::Encoder<'static, W>,
    block: Vec<u8>,
    is_empty: bool,
}

/// What the receiver has at a path.
#[derive(Debug, Clone, PartialEq)]
pub enum Sent {
    Folder {
        mode: u32,
    },
    File {
        stamp: Option<Stamp>,
        /// False if the file could change and keep its stamp.
        is_settled: bool,
        /// Its digest and length, if it was read.
        content: Option<(String, u64)>,
    },
}

impl Sent {
    /// For what the receiver has by other means, while nothing writes to it.
    pub fn as_found(found: &Metadata) -> Self {
        match found.is_dir() {
            true => Self::Folder { mode: found.mode() & 0o777 },
            false => Self::File { stamp: Stamp::of(found), is_settled: true, content: None },
        }
    }

    pub fn is_current(&self, found: &Metadata) -> bool {
        match self {
            Self::Folder { .. } => *self == Self::as_found(found),
            Self::File { stamp, is_settled, .. } => *is_settled && *stamp == Stamp::of(found),
        }
    }
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, header: &Header) -> io::Result<Self> {
        let mut out = zstd::Encoder::new(out, COMPRESSION_LEVEL)?;
        out.include_checksum(true)?;
        let mut writer = Self { out, block: vec![0; BLOCK_BYTES], is_empty: true };
        writer.line(header)?;
        Ok(writer)
    }

    /// Adds what `found` says is at `source`, under `name`. As in an image, there is nothing to add
    /// for what is special or unreadable, or has just gone.
    pub fn add(
        &mut self,
        name: &Path,
        source: &Path,
        found: &Metadata,
        earlier: Option<&Sent>,
    ) -> io::Result<Option<Sent>> {
        let added = if found.is_dir() {
            let mode = found.mode() & 0o777;
            self.item(name, Item::Folder { mode }).map(|()| Some(Sent::Folder { mode }))
        } else if found.is_symlink() {
            let Some(target) = if_readable(source.read_link())? else { return Ok(None) };
            self.item(name, Item::Link(StoredPath(target))).map(|()| Some(Sent::as_found(found)))
        } else if found.is_file() {
            // If a pipe has taken its place, opening that must not wait.
            let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(source);
            if_readable(opened)?.map(|file| self.add_file(name, &file, earlier)).transpose()
        } else {
            Ok(None)
        };
        added.map_err(at(name))
    }

    pub fn remove(&mut self, name: &Path) -> io::Result<()> {
        self.item(name, Item::Removed)
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.line(&Entry::End)?;
        self.out.finish()
    }

    /// Of a file that has only grown, as logs do, only the new part is added.
    fn add_file(&mut self, name: &Path, file: &File, earlier: Option<&Sent>) -> io::Result<Sent> {
        let (found, now) = (file.metadata()?, SystemTime::now());
        let keeps = match earlier {
            Some(Sent::File { content: Some(content), .. })
                if content.1 <= found.len()
                    && copy_hashing(file.take(content.1), io::sink())? == *content =>
            {
                content.1
            }
            _ => 0,
        };
        let stamp = Stamp::of(&found);
        let is_settled = stamp.is_some_and(|stamp| stamp.is_reliable_at(now));
        if let Some(Sent::File { stamp: old, content: content @ Some(_), .. }) = earlier
            && (*old, keeps) == (stamp, found.len())
        {
            return Ok(Sent::File { stamp, is_settled, content: content.clone() });
        }
        let modified = found.modified()?.max(SystemTime::UNIX_EPOCH);
        self.item(name, Item::File { mode: found.mode() & 0o777, modified, keeps })?;

        let (mut search, mut digest, mut length) = (secrets::search(), Sha256::default(), 0);
        while length < found.len() {
            let end = if length < keeps { keeps } else { found.len() };
            let block = &mut self.block[..(end - length).min(BLOCK_BYTES as u64) as usize];
            let count = file.read_at(block, length)?;
            if count == 0 {
                break;
            }
            search.write_all(&block[..count])?;
            digest.update(&block[..count]);
            if length >= keeps {
                self.out.write_all(&(count as u32).to_le_bytes())?;
                self.out.write_all(&block[..count])?;
            }
            length += count as u64;
        }
        self.out.write_all(&0u32.to_le_bytes())?;
        Ok(Sent::File { stamp, is_settled, content: Some((digest.hex(), length)) })
    }

    fn item(&mut self, name: &Path, item: Item) -> io::Result<()> {
        self.is_empty = false;
        self.line(&Entry::Item(StoredPath(name.into()), item))
    }

    fn line(&mut self, value: &impl serde::Serialize) -> io::Result<()> {
        let line = serde_json::to_string(value)? + "\n";
        secrets::search().write_all(line.as_bytes())?;
        self.out.write_all(line.as_bytes())
    }
}

pub fn if_readable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

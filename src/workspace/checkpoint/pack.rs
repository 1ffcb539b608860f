//! A version 2 pack and its index. See `gitformat-pack(5)`.

use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use flate2::Crc;
use git2::Oid;
use tempfile::NamedTempFile;

use super::batch::incoming;
use super::encoding::{ObjectKind, Sha1};

/// The last four bytes are the number of objects, filled in at the end.
const HEADER: &[u8; 12] = b"PACK\0\0\0\x02\0\0\0\0";
/// Marks an offset as a position in the index's table of 64-bit offsets.
const FAR: u32 = 1 << 31;
const DELTA_FROM_ID: u8 = 7;

struct Entry {
    id: Oid,
    crc: u32,
    offset: u64,
}

pub struct Pack {
    file: BufWriter<NamedTempFile>,
    length: u64,
    entries: Vec<Entry>,
}

impl Pack {
    pub fn new(store: &Path) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(1 << 18, incoming(store)?);
        file.write_all(HEADER)?;
        Ok(Self { file, length: HEADER.len() as u64, entries: Vec::new() })
    }

    pub fn add(
        &mut self,
        kind: ObjectKind,
        id: Oid,
        size: usize,
        deflated: &[u8],
    ) -> io::Result<()> {
        self.add_parts(id, &[&entry_header(kind as u8, size), deflated])
    }

    /// Adds an object as its difference from `base`, which must be in this pack too.
    pub fn add_delta(
        &mut self,
        id: Oid,
        base: Oid,
        size: usize,
        deflated: &[u8],
    ) -> io::Result<()> {
        self.add_parts(id, &[&entry_header(DELTA_FROM_ID, size), base.as_bytes(), deflated])
    }

    fn add_parts(&mut self, id: Oid, parts: &[&[u8]]) -> io::Result<()> {
        let (offset, mut crc) = (self.length, Crc::new());
        for part in parts {
            crc.update(part);
            self.file.write_all(part)?;
            self.length += part.len() as u64;
        }
        self.entries.push(Entry { id, crc: crc.sum(), offset });
        Ok(())
    }

    /// The pack and then its index, with their names. Git sees a pack once its index is there.
    pub fn finish(mut self, store: &Path) -> io::Result<Vec<(NamedTempFile, PathBuf)>> {
        let mut pack = self.file.into_inner()?;
        pack.as_file().write_all_at(&(self.entries.len() as u32).to_be_bytes(), 8)?;
        pack.rewind()?;
        let mut hash = Sha1::default();
        hash.update_and_copy(&mut pack, io::sink())?;
        let checksum = hash.id();
        pack.write_all(checksum.as_bytes())?;

        self.entries.sort_unstable_by(|a, b| a.id.as_bytes().cmp(b.id.as_bytes()));
        let mut index = incoming(store)?;
        index.write_all(&index_of(&self.entries, checksum))?;
        let name = |extension| store.join(format!("objects/pack/pack-{checksum}.{extension}"));
        Ok(vec![(pack, name("pack")), (index, name("idx"))])
    }
}

fn entry_header(kind: u8, size: usize) -> Vec<u8> {
    let mut header = vec![kind << 4 | (size & 0x0f) as u8];
    if size >> 4 > 0 {
        header[0] |= 0x80;
        push_size(&mut header, size >> 4);
    }
    header
}

/// Seven bits a byte, lowest first. The high bit says that another byte follows.
pub fn push_size(bytes: &mut Vec<u8>, mut size: usize) {
    while size > 0x7f {
        bytes.push(size as u8 | 0x80);
        size >>= 7;
    }
    bytes.push(size as u8);
}

fn index_of(sorted: &[Entry], pack_checksum: Oid) -> Vec<u8> {
    let mut index = b"\xfftOc\0\0\0\x02".to_vec();
    for first in 0..=u8::MAX {
        let up_to = sorted.partition_point(|entry| entry.id.as_bytes()[0] <= first);
        index.extend((up_to as u32).to_be_bytes());
    }
    sorted.iter().for_each(|entry| index.extend(entry.id.as_bytes()));
    sorted.iter().for_each(|entry| index.extend(entry.crc.to_be_bytes()));
    let mut far = Vec::new();
    for entry in sorted {
        let near = u32::try_from(entry.offset).ok().filter(|offset| *offset < FAR);
        index.extend(near.unwrap_or(FAR | far.len() as u32).to_be_bytes());
        far.extend(near.is_none().then(|| entry.offset.to_be_bytes()));
    }
    index.extend(far.as_flattened());
    index.extend(pack_checksum.as_bytes());
    let checksum = Sha1::of(&[&index]);
    index.extend(checksum.as_bytes());
    index
}

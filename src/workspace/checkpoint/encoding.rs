//! How git names and compresses an object.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use git2::Oid;

#[derive(Debug, Clone, Copy)]
pub enum ObjectKind {
    Commit = 1,
    Tree = 2,
    Blob = 3,
}

impl ObjectKind {
    pub fn header(self, size: u64) -> String {
        let name = match self {
            Self::Commit => "commit",
            Self::Tree => "tree",
            Self::Blob => "blob",
        };
        format!("{name} {size}\0")
    }
}

/// Git's hash. libgit2's own is several times slower, since it looks for forged collisions.
pub struct Sha1(Context);

impl Default for Sha1 {
    fn default() -> Self {
        Self(Context::new(&SHA1_FOR_LEGACY_USE_ONLY))
    }
}

impl Sha1 {
    pub fn of(parts: &[&[u8]]) -> Oid {
        let mut hash = Self::default();
        parts.iter().for_each(|part| hash.0.update(part));
        hash.id()
    }

    /// Hashes all of `content` while copying it to `copy`, and returns its length.
    pub fn update_and_copy(
        &mut self,
        mut content: impl Read,
        mut copy: impl Write,
    ) -> io::Result<u64> {
        // Most objects are small, and clearing a large buffer would cost more than reading them.
        let mut buffer = vec![0; 1 << 12];
        let mut total = 0;
        loop {
            if total >= buffer.len() as u64 {
                buffer.resize(1 << 17, 0);
            }
            let length = content.read(&mut buffer)?;
            if length == 0 {
                return Ok(total);
            }
            self.0.update(&buffer[..length]);
            copy.write_all(&buffer[..length])?;
            total += length as u64;
        }
    }

    pub fn id(self) -> Oid {
        Oid::from_bytes(self.0.finish().as_ref()).expect("SHA-1 has the length of a git id")
    }
}

pub fn object_id(kind: ObjectKind, content: &[u8]) -> Oid {
    Sha1::of(&[kind.header(content.len() as u64).as_bytes(), content])
}

/// Hashes the first `size` bytes of `file` as a blob, and copies that object to `copy`.
pub fn stream_blob(file: &File, size: u64, copy: impl Write) -> io::Result<Oid> {
    let header = ObjectKind::Blob.header(size);
    let mut hash = Sha1::default();
    if hash.update_and_copy(header.as_bytes().chain(file.take(size)), copy)?
        != header.len() as u64 + size
    {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "the file shrank while it was read"));
    }
    Ok(hash.id())
}

/// Reused between objects, since setting zlib up costs more than compressing a small file.
#[derive(Default)]
pub struct Deflater(Option<ZlibEncoder<Vec<u8>>>);

impl Deflater {
    pub fn deflate(&mut self, parts: &[&[u8]]) -> io::Result<Vec<u8>> {
        let encoder =
            self.0.get_or_insert_with(|| ZlibEncoder::new(Vec::new(), Compression::fast()));
        parts.iter().try_for_each(|part| encoder.write_all(part))?;
        encoder.reset(Vec::new())
    }
}

/// A zlib stream of one stored block (RFCs 1950 and 1951), which spares setting zlib up.
pub fn uncompressed(bytes: &[u8]) -> Vec<u8> {
    const ADLER_MODULUS: u32 = 65521;
    let (low, high) = bytes.iter().fold((1, 0), |(low, high), &byte| {
        let low = (low + u32::from(byte)) % ADLER_MODULUS;
        (low, (high + low) % ADLER_MODULUS)
    });
    let length = u16::try_from(bytes.len()).expect("it fits one block");
    let (checksum, lengths) =
        ((high << 16 | low).to_be_bytes(), [length, !length].map(u16::to_le_bytes));
    [&[0x78, 0x01, 0x01], lengths.as_flattened(), bytes, &checksum].concat()
}

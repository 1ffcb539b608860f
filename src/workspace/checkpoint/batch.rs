//! Writes the objects of one commit. A few become loose objects, so that a long loop does not pile
//! up packs for every lookup to search; many become one pack, which takes one sync.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use git2::{Odb, Oid};
use parking_lot::{Mutex, MutexGuard};
use tempfile::NamedTempFile;

use super::objects::{Health, Objects};
use super::pack::Pack;
use crate::protocol::Time;
use crate::support::durable::sync_names;
use crate::support::fault_point::fault_point;
use crate::workspace::files::at;

const AUTHOR: &str = "Hankweave <hankweave@localhost>";
/// The store's folder for files that are still being written.
pub const INCOMING: &str = "incoming";
const MAX_LOOSE_OBJECTS: usize = 24;
const MAX_WAITING_BYTES: usize = 4 << 20;
/// A loose object of this size takes one block of the disk, compressed or not.
const MAX_UNCOMPRESSED_BYTES: usize = 4000;

#[derive(Debug, Clone, Copy)]
pub enum ObjectKind {
    Commit = 1,
    Tree = 2,
    Blob = 3,
}

impl ObjectKind {
    fn header(self, size: u64) -> String {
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
    fn deflate(&mut self, parts: &[&[u8]]) -> io::Result<Vec<u8>> {
        let encoder =
            self.0.get_or_insert_with(|| ZlibEncoder::new(Vec::new(), Compression::fast()));
        parts.iter().try_for_each(|part| encoder.write_all(part))?;
        encoder.reset(Vec::new())
    }
}

/// A zlib stream of one stored block (RFCs 1950 and 1951), which spares setting zlib up.
fn uncompressed(bytes: &[u8]) -> Vec<u8> {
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

/// Nothing that is added can be read before `commit`.
pub struct Batch<'a> {
    store: &'a Path,
    odb: &'a Odb<'a>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    added: HashSet<Oid>,
    /// Held back until it is known whether they are few.
    waiting: Vec<(ObjectKind, Oid, Vec<u8>)>,
    pack: Option<Pack>,
}

impl<'a> Batch<'a> {
    pub fn new(store: &'a Path, odb: &'a Odb<'a>) -> Self {
        Self { store, odb, state: Mutex::default() }
    }

    /// An object counts as stored only if it can be read, so saving repairs what was damaged.
    pub fn health(&self, id: Oid) -> io::Result<Health> {
        Objects { store: self.store, odb: self.odb }.health(id)
    }

    pub fn is_empty(&self) -> bool {
        self.state().added.is_empty()
    }

    pub fn add(
        &self,
        deflater: &mut Deflater,
        kind: ObjectKind,
        id: Oid,
        content: &[u8],
    ) -> io::Result<()> {
        match self.health(id)? {
            Health::Sound => return Ok(()),
            // A second pack might be searched after the damaged one.
            Health::DamagedInPack => {
                return install(vec![self.loose(deflater, kind, id, content)?]);
            }
            Health::Missing => {}
        }
        let mut state = self.state();
        if !state.added.insert(id) {
            return Ok(());
        }
        if state.pack.is_some() {
            drop(state);
            let deflated = deflater.deflate(&[content])?;
            let mut state = self.state();
            return state
                .pack
                .iter_mut()
                .try_for_each(|pack| pack.add(kind, id, content.len(), &deflated));
        }
        state.waiting.push((kind, id, content.to_vec()));
        let bytes: usize = state.waiting.iter().map(|(_, _, content)| content.len()).sum();
        if state.waiting.len() > MAX_LOOSE_OBJECTS || bytes > MAX_WAITING_BYTES {
            let mut pack = Pack::new(self.store)?;
            for (kind, id, content) in state.waiting.drain(..) {
                pack.add(kind, id, content.len(), &deflater.deflate(&[&content])?)?;
            }
            state.pack = Some(pack);
        }
        Ok(())
    }

    /// Stores a file too large for memory, at once.
    pub fn add_stream(&self, file: &File, size: u64) -> io::Result<Oid> {
        let mut encoder = ZlibEncoder::new(incoming(self.store)?, Compression::fast());
        let id = stream_blob(file, size, &mut encoder)?;
        install(vec![(encoder.finish()?, loose_path(self.store, id))])?;
        Ok(id)
    }

    /// Adds the commit itself and puts everything on disk.
    pub fn commit(self, tree: Oid, parent: Option<Oid>, message: &str) -> io::Result<Oid> {
        let parent = parent.map(|id| format!("parent {id}\n")).unwrap_or_default();
        let who = format!("{AUTHOR} {} +0000", Time::now().timestamp().as_second().max(0));
        let message = message.trim_end().replace('\0', " ");
        let text = format!("tree {tree}\n{parent}author {who}\ncommitter {who}\n\n{message}\n");
        let id = object_id(ObjectKind::Commit, text.as_bytes());
        let mut deflater = Deflater::default();
        self.add(&mut deflater, ObjectKind::Commit, id, text.as_bytes())?;

        let State { waiting, pack, .. } = std::mem::take(&mut *self.state());
        if let Some(pack) = pack {
            install(pack.finish(self.store)?)?;
            self.odb.refresh().map_err(super::git_error)?;
        }
        let loose = waiting
            .iter()
            .map(|(kind, id, content)| self.loose(&mut deflater, *kind, *id, content));
        install(loose.collect::<io::Result<_>>()?)?;
        Ok(id)
    }

    fn loose(
        &self,
        deflater: &mut Deflater,
        kind: ObjectKind,
        id: Oid,
        content: &[u8],
    ) -> io::Result<(NamedTempFile, PathBuf)> {
        let mut file = incoming(self.store)?;
        let header = kind.header(content.len() as u64);
        let parts = [header.as_bytes(), content];
        let is_small = content.len() <= MAX_UNCOMPRESSED_BYTES;
        file.write_all(&if is_small {
            uncompressed(&parts.concat())
        } else {
            deflater.deflate(&parts)?
        })?;
        Ok((file, loose_path(self.store, id)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

pub fn loose_path(store: &Path, id: Oid) -> PathBuf {
    let hex = id.to_string();
    store.join("objects").join(&hex[..2]).join(&hex[2..])
}

pub fn incoming(store: &Path) -> io::Result<NamedTempFile> {
    let folder = store.join(INCOMING);
    // Not `create_dir_all`: a store that was deleted must fail, not fill up without a history.
    if !folder.is_dir()
        && let Err(error) = fs::create_dir(&folder)
        && error.kind() != ErrorKind::AlreadyExists
    {
        return Err(at(&folder)(error));
    }
    tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// Syncs every file before any gets its name, so that a name never stands for lost bytes.
pub fn install(written: Vec<(NamedTempFile, PathBuf)>) -> io::Result<()> {
    for (file, path) in &written {
        file.as_file().sync_data().map_err(at(path))?;
    }
    let mut named = Vec::new();
    for (file, path) in written {
        fault_point("checkpoint.install");
        let missing = path.ancestors().skip(1).take_while(|folder| !folder.is_dir());
        named.extend(missing.map(Path::to_owned));
        fs::create_dir_all(path.parent().unwrap_or(&path)).map_err(at(&path))?;
        file.persist(&path).map_err(|failure| at(&path)(failure.error))?;
        named.push(path);
    }
    sync_names(&named)
}

//! Writes the objects of one commit. A few become loose objects, so that a long loop does not pile
//! up packs for every lookup to search; many become one pack, which takes one sync.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use git2::{Odb, Oid};
use parking_lot::{Mutex, MutexGuard};
use tempfile::NamedTempFile;

use super::encoding::{Deflater, ObjectKind, object_id, stream_blob, uncompressed};
use super::objects::{Health, Objects};
use super::pack::Pack;
use crate::protocol::Time;
use crate::support::durable::{begin_sync, sync_names};
use crate::support::fault_point::fault_point;
use crate::workspace::files::at;

const AUTHOR: &str = "Hankweave <hankweave@localhost>";
/// The store's folder for files that are still being written.
pub const INCOMING: &str = "incoming";
const MAX_LOOSE_OBJECTS: usize = 24;
const MAX_WAITING_BYTES: usize = 4 << 20;
/// A loose object of this size takes one block of the disk, compressed or not.
const MAX_UNCOMPRESSED_BYTES: usize = 4000;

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
    written.iter().for_each(|(file, _)| begin_sync(file.as_file()));
    for (file, path) in &written {
        file.as_file().sync_data().map_err(at(path))?;
    }
    let mut named = Vec::new();
    for (file, path) in written {
        fault_point("checkpoint.install");
        let missing = path.ancestors().skip(1).take_while(|folder| !folder.is_dir());
        let missing: Vec<_> = missing.map(Path::to_owned).collect();
        missing.first().map(fs::create_dir_all).transpose().map_err(at(&path))?;
        named.extend(missing);
        file.persist(&path).map_err(|failure| at(&path)(failure.error))?;
        named.push(path);
    }
    sync_names(&named)
}

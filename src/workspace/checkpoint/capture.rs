//! Turns files into blobs, reading only those that may have changed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::SystemTime;

use git2::Oid;

use super::batch::Batch;
use super::encoding::{Deflater, ObjectKind, object_id, stream_blob};
use super::listing::{Listing, Recorded};
use super::objects::Health;
use crate::workspace::files::{self, at};
use crate::workspace::{Found, Kind, Root, Stamp, parallel_map};

const MAX_BYTES_IN_MEMORY: u64 = 2 << 20;
/// For a large file that a background process keeps cutting short.
const READ_ATTEMPTS: usize = 3;
const LOOKUPS_AT_A_TIME: usize = 256;

/// A file's content at one moment.
#[derive(Debug, Clone, Copy)]
pub struct Reading {
    pub stamp: Stamp,
    pub blob: Oid,
    /// Whether any later write is sure to change the stamp.
    is_cacheable: bool,
}

impl Reading {
    /// Of a file that held `blob` at `time`.
    pub fn at(time: SystemTime, stamp: Stamp, blob: Oid) -> Self {
        Self { stamp, blob, is_cacheable: stamp.is_reliable_at(time) }
    }
}

/// The files whose content is known to be stored.
#[derive(Default)]
pub struct StatCache(HashMap<OsString, Reading>);

impl StatCache {
    pub fn get(&self, path: &Path, stamp: Stamp) -> Option<Reading> {
        self.0.get(path.as_os_str()).copied().filter(|known| known.stamp == stamp)
    }

    /// The blob of `reading` is in the store.
    pub fn remember(&mut self, path: OsString, reading: Reading) {
        if reading.is_cacheable {
            self.0.insert(path, reading);
        }
    }

    pub fn learn(&mut self, learned: Vec<(OsString, Reading)>) {
        self.0.reserve(learned.len());
        learned.into_iter().for_each(|(path, reading)| self.remember(path, reading));
    }

    /// Forgets the files that are gone, once they outnumber the `count` that are there.
    pub fn prune(&mut self, count: usize, is_there: impl Fn(&Path) -> bool) {
        if self.0.len() > 2 * count {
            self.0.retain(|path, _| is_there(Path::new(path)));
        }
    }
}

pub struct Captured {
    pub files: Vec<Recorded>,
    pub learned: Vec<(OsString, Reading)>,
}

/// A file that cannot be read keeps the content that it has in `before`.
pub fn capture(
    workspace: &Root,
    found: Vec<Found>,
    before: &Listing,
    cache: &StatCache,
    batch: &Batch,
) -> io::Result<Captured> {
    let mut captured = Captured { files: Vec::with_capacity(found.len()), learned: Vec::new() };
    let mut changed = Vec::new();
    // Each lookup waits for memory, and a large workspace has little else to do.
    let known = parallel_map(
        &Vec::from_iter(found.chunks(LOOKUPS_AT_A_TIME)),
        || (),
        |(), files| {
            let blobs = files.iter().map(|file| Some(cache.get(&file.path, file.stamp)?.blob));
            Ok(Vec::from_iter(blobs))
        },
    )?;
    for (Found { path, stamp }, known) in found.into_iter().zip(known.concat()) {
        match known {
            Some(blob) => captured.files.push(Recorded { path, kind: stamp.kind, blob }),
            None => changed.push(Found { path, stamp }),
        }
    }
    let outcomes = parallel_map(&changed, Deflater::default, |deflater, file| {
        store(&workspace.join(&file.path), file.stamp, deflater, batch)
    })?;
    for (Found { path, .. }, outcome) in changed.into_iter().zip(outcomes) {
        match outcome {
            Outcome::Stored(reading) => {
                captured.learned.push((path.clone().into(), reading));
                captured.files.push(Recorded {
                    path,
                    kind: reading.stamp.kind,
                    blob: reading.blob,
                });
            }
            Outcome::Unreadable => captured.files.extend(before.get(&path).cloned()),
            Outcome::Gone => {}
        }
    }
    Ok(captured)
}

/// What a file holds now, without storing it.
pub fn identify(path: &Path, listed: Stamp) -> io::Result<Reading> {
    read(path, listed).map(|(reading, _)| reading)
}

enum Outcome {
    Stored(Reading),
    Gone,
    Unreadable,
}

enum Content {
    Small(Vec<u8>),
    Large(File),
}

fn store(
    path: &Path,
    listed: Stamp,
    deflater: &mut Deflater,
    batch: &Batch,
) -> io::Result<Outcome> {
    for _ in 0..READ_ATTEMPTS {
        let (mut reading, content) = match read(path, listed) {
            Ok(read) => read,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => continue,
            Err(error) if files::is_gone(&error) => return Ok(Outcome::Gone),
            Err(error) if files::is_out_of_reach(&error) => {
                tracing::warn!("Not checkpointed: {error}");
                return Ok(Outcome::Unreadable);
            }
            Err(error) => return Err(error),
        };
        match content {
            Content::Small(bytes) => batch.add(deflater, ObjectKind::Blob, reading.blob, &bytes)?,
            Content::Large(_) if batch.health(reading.blob)? == Health::Sound => {}
            Content::Large(mut file) => {
                file.rewind()?;
                match batch.add_stream(&file, reading.stamp.size) {
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof => continue,
                    blob => reading.blob = blob?,
                }
            }
        }
        return Ok(Outcome::Stored(reading));
    }
    tracing::warn!("Not checkpointed: {} keeps shrinking while it is read", path.display());
    Ok(Outcome::Unreadable)
}

fn read(path: &Path, listed: Stamp) -> io::Result<(Reading, Content)> {
    let read_at = SystemTime::now();
    let reading = |stamp, blob| Reading::at(read_at, stamp, blob);
    let small = |stamp, bytes: Vec<u8>| {
        (reading(stamp, object_id(ObjectKind::Blob, &bytes)), Content::Small(bytes))
    };
    if listed.kind == Kind::Symlink {
        match fs::read_link(path) {
            // No longer a link.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {}
            target => {
                return Ok(small(listed, target.map_err(at(path))?.into_os_string().into_vec()));
            }
        }
    }
    let (file, stamp) = files::open(path)?;
    if stamp.size > MAX_BYTES_IN_MEMORY {
        let blob = stream_blob(&file, stamp.size, io::sink()).map_err(at(path))?;
        return Ok((reading(stamp, blob), Content::Large(file)));
    }
    let mut bytes = Vec::with_capacity(stamp.size as usize);
    file.take(stamp.size).read_to_end(&mut bytes).map_err(at(path))?;
    Ok(small(stamp, bytes))
}

//! What the data held when an execution last saw it, entry by entry.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use super::inventory::{Entry, Kind};
use super::repository;
use crate::store::{Layout, Stamp};
use crate::support::digest::{Sha256, sha256_of};
use crate::support::durable::replace_file;

const FORMAT: &[u8] = b"hankweave data manifest 1";
const FOLDER: &str = "folder";
const EMPTY_FOLDER: &str = "empty folder";
const SPECIAL: &str = "special";

#[derive(Default, PartialEq)]
pub struct Manifest {
    /// The signature of these contents. Changes to exempt files leave it the same.
    pub signature: String,
    /// A run is editing the data in place, or was killed while it did.
    pub is_being_edited: bool,
    /// By their names under `read_only_data_source`.
    pub records: BTreeMap<OsString, Record>,
}

#[derive(Clone, PartialEq)]
pub struct Record {
    /// A file's SHA-256, or a few words for anything else.
    pub content: String,
    /// While a file's stamp is this one, it need not be read again.
    stamp: String,
    /// It is one of the hank's own files, or a delivered output.
    pub is_exempt: bool,
    /// Not stored. `None` for a folder.
    pub status: Option<Status>,
}

/// The metadata that reveals a write even if the content is unchanged.
#[derive(Clone, Copy, PartialEq)]
pub struct Status {
    modified: (i64, i64),
    changed: (i64, i64),
    /// A new mode or hard link moves `changed` too.
    mode_and_links: (u32, u64),
}

impl Status {
    pub fn of(found: &Metadata) -> Option<Self> {
        (!found.is_dir()).then(|| Self {
            modified: (found.mtime(), found.mtime_nsec()),
            changed: (found.ctime(), found.ctime_nsec()),
            mode_and_links: (found.mode(), found.nlink()),
        })
    }

    fn was_written_since(self, older: Self) -> bool {
        self.modified != older.modified
            || (self.changed != older.changed && self.mode_and_links == older.mode_and_links)
    }
}

pub fn describe_link(text: &Path) -> String {
    format!("link {text:?}")
}

impl Record {
    pub fn new(content: String) -> Self {
        Self { content, stamp: String::new(), is_exempt: false, status: None }
    }

    pub fn read(entry: &Entry) -> Self {
        Self::new(match &entry.kind {
            Kind::File => return Self::of_file(entry),
            Kind::Folder => FOLDER.into(),
            Kind::EmptyFolder => EMPTY_FOLDER.into(),
            Kind::Repository => format!("repository {}", repository::state(&entry.path)),
            Kind::Link(text) => describe_link(text),
            Kind::Special => SPECIAL.into(),
        })
    }

    fn of_file(entry: &Entry) -> Self {
        let read_at = SystemTime::now();
        let Ok((content, _)) = File::open(&entry.path).and_then(sha256_of) else {
            return Self::new("unreadable".into());
        };
        let stamp = Stamp::of(&entry.found).filter(|stamp| stamp.is_reliable_at(read_at));
        Self { stamp: stamp.map(|stamp| stamp.key()).unwrap_or_default(), ..Self::new(content) }
    }

    pub fn is_folder(&self) -> bool {
        self.content == FOLDER || self.content == EMPTY_FOLDER
    }

    /// A folder that is not empty counts only through its entries. Creating the parents of an
    /// execution or of the outputs then changes nothing.
    fn counts(&self) -> bool {
        self.content != FOLDER
    }
}

impl Manifest {
    /// The stored record of `entry`, if its stamp proves that the file is unchanged.
    pub fn unchanged_record(&self, entry: &Entry) -> Option<Record> {
        let record = self.records.get(entry.name.as_os_str())?;
        (Stamp::of(&entry.found)?.key() == record.stamp).then(|| record.clone())
    }

    /// Twelve hex digits.
    pub fn digest(&self) -> String {
        let mut hash = Sha256::default();
        for (name, record) in self.records.iter().filter(|(_, it)| it.counts() && !it.is_exempt) {
            for part in [name.as_bytes(), record.content.as_bytes()] {
                hash.update(part);
                hash.update([0]);
            }
        }
        hash.hex()[..12].into()
    }

    /// The names that differ from `older`, each with its record here or, if it is gone, there.
    pub fn changes<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = (&'a Path, &'a Record)> {
        let here = self.records.iter().filter(|(name, new)| match older.records.get(*name) {
            Some(old) => old.content != new.content && !(old.is_folder() && new.is_folder()),
            None => new.counts(),
        });
        let gone = older.records.iter();
        let gone = gone.filter(|(name, old)| old.counts() && !self.records.contains_key(*name));
        here.chain(gone).map(|(name, record)| (Path::new(name), record))
    }

    /// The names that were written to since `older`, even with the same content. `older` must come
    /// from this process, since statuses are not stored.
    pub fn writes<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = (&'a Path, &'a Record)> {
        let written = self.records.iter().filter(|(name, new)| {
            let statuses = new.status.zip(older.records.get(*name).and_then(|old| old.status));
            new.content != SPECIAL && statuses.is_some_and(|(new, old)| new.was_written_since(old))
        });
        written.map(|(name, record)| (Path::new(name), record))
    }

    /// `None` if there is none, or it fails its checksum. The signature alone then decides.
    pub fn read(layout: &Layout) -> Option<Self> {
        let bytes = zstd::decode_all(&fs::read(layout.data_manifest()).ok()?[..]).ok()?;
        let fields: Vec<_> = bytes.split(|byte| *byte == 0).collect();
        let [FORMAT, signature, is_being_edited, rest @ ..] = &fields[..] else { return None };
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let records = rest.as_chunks().0.iter().map(|[name, content, stamp, is_exempt]| {
            let (content, stamp, is_exempt) = (text(content), text(stamp), is_exempt == b"1");
            (OsStr::from_bytes(name).to_owned(), Record { content, stamp, is_exempt, status: None })
        });
        Some(Self {
            signature: text(signature),
            is_being_edited: is_being_edited == b"1",
            records: records.collect(),
        })
    }

    /// Fields end in a zero byte, the only one that no name holds.
    pub fn write(&self, layout: &Layout) -> io::Result<()> {
        let flag = |is_set| if is_set { &b"1"[..] } else { b"0" };
        let head = [FORMAT, self.signature.as_bytes(), flag(self.is_being_edited)];
        let records = self.records.iter().flat_map(|(name, it)| {
            [name.as_bytes(), it.content.as_bytes(), it.stamp.as_bytes(), flag(it.is_exempt)]
        });
        let mut plain = Vec::new();
        for field in head.into_iter().chain(records) {
            plain.extend_from_slice(field);
            plain.push(0);
        }
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        compressor.include_checksum(true)?;
        replace_file(&layout.data_manifest(), &compressor.compress(&plain)?)
    }
}

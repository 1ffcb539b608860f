//! The journal's files, and the count that is kept beside them.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::protocol::EventId;
use crate::store::Layout;

const EVENT_SCHEMA_VERSION: u32 = 2;

/// The contents of `.hankweave/events`.
pub(super) struct JournalFiles {
    pub folder: PathBuf,
    pub journal: PathBuf,
    pub count: PathBuf,
    pub compressed: PathBuf,
    pub manifest: PathBuf,
    pub bodies: PathBuf,
    /// See [`super::CompressedPrefix`].
    pub prefix: PathBuf,
}

impl JournalFiles {
    pub(super) fn of(layout: &Layout) -> Self {
        let folder = layout.events();
        Self {
            journal: folder.join("events.jsonl"),
            count: folder.join("events.meta.json"),
            compressed: folder.join("events.jsonl.zst"),
            manifest: folder.join("journal.meta.json"),
            prefix: folder.join(".events.jsonl.prefix.zst"),
            bodies: folder.join("cas"),
            folder,
        }
    }

    /// The lines of the journal in either form, with nothing verified.
    pub(super) fn read(&self) -> io::Result<Box<dyn BufRead>> {
        Ok(match File::open(&self.journal) {
            Ok(plain) => Box::new(BufReader::new(plain)),
            Err(_) => Box::new(BufReader::new(zstd::Decoder::new(File::open(&self.compressed)?)?)),
        })
    }
}

/// `events.meta.json`: how many events the first `byte_length` bytes hold. It is for other
/// programs, so it is not synced, and each start writes it anew.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct EventCount {
    pub schema_version: u32,
    pub event_schema_version: Option<u32>,
    pub total_events: u64,
    pub byte_length: u64,
    pub last_event_id: Option<EventId>,
}

impl EventCount {
    pub(super) fn new(total_events: u64, byte_length: u64) -> Self {
        Self {
            schema_version: 1,
            event_schema_version: Some(EVENT_SCHEMA_VERSION),
            total_events,
            byte_length,
            last_event_id: None,
        }
    }

    pub(super) fn read(files: &JournalFiles) -> Option<Self> {
        let count: Self = serde_json::from_slice(&fs::read(&files.count).ok()?).ok()?;
        (count.schema_version == 1 && count.total_events <= count.byte_length).then_some(count)
    }

    pub(super) fn write(&self, files: &JournalFiles) -> io::Result<()> {
        fs::write(&files.count, serde_json::to_vec(self)?)
    }
}

/// A file that is deleted unless it is published. Its name is fixed, so that crashes cannot pile up
/// large leftovers.
pub(super) struct Draft(tempfile::NamedTempFile);

impl Draft {
    pub fn beside(path: &Path) -> io::Result<Self> {
        let path = path.with_added_extension("tmp");
        let file = File::create(&path)?;
        Ok(Self(tempfile::NamedTempFile::from_parts(
            file,
            tempfile::TempPath::try_from_path(path)?,
        )))
    }

    pub fn as_file(&self) -> &File {
        self.0.as_file()
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn publish(self, path: &Path) -> io::Result<()> {
        self.as_file().sync_data()?;
        self.publish_unsynced(path)
    }

    pub fn publish_unsynced(self, path: &Path) -> io::Result<()> {
        self.0.persist(path)?;
        Ok(())
    }
}

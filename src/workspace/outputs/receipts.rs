//! What Hankweave wrote in one output directory, shared by all of a user's executions. A file with
//! no receipt counts as a person's and is never replaced, so a lost receipt loses no data.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::collection::Content;
use crate::protocol::RunId;
use crate::store::{Meta, StoredPath, resolve};
use crate::support::digest;
use crate::support::durable::{create_folders, replace_file, sync_names};
use crate::workspace::files::{self, at};

/// What was last written for one output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// The output's own path, or one beside it.
    pub place: StoredPath,
    pub content: Content,
    pub author: Author,
    pub attempt: usize,
}

/// The execution that delivers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Author {
    /// Its first run, which tells it from an earlier execution in the same directory.
    pub execution: RunId,
    /// Digests of its hank's place with its data's, as given and with links resolved.
    inputs: Vec<String>,
}

impl Author {
    pub fn new(execution: RunId, meta: &Meta) -> Self {
        let hank = match meta.hank_argument() {
            Some(path) if path.is_absolute() => resolve(&path),
            url => url.unwrap_or_default(),
        };
        let with_hank = |data: &PathBuf| {
            let [hank, data] = [&hank, data].map(|path| path.as_os_str().as_bytes());
            let kind = [&[u8::from(meta.scripted)], meta.params.canonical().as_bytes()].concat();
            digest::short([hank, data, &kind].join(&0))
        };
        let data = [&meta.data_path, &meta.resolved_data_path];
        Self { execution, inputs: data.into_iter().flatten().map(with_hank).collect() }
    }

    pub fn has_inputs_of(&self, other: &Self) -> bool {
        self.inputs.iter().any(|input| other.inputs.contains(input))
    }
}

/// A receipt that is written before its file is renamed into place.
#[derive(Serialize, Deserialize)]
struct Intent {
    path: StoredPath,
    receipt: Receipt,
    /// After a kill, the inode tells the renamed file from any other with the same bytes.
    inode: u64,
}

/// The keys are the outputs' paths in the workspace.
pub struct Receipts {
    record: PathBuf,
    by_path: BTreeMap<StoredPath, Receipt>,
    is_changed: bool,
    intents: Option<File>,
    _lock: File,
}

impl Receipts {
    /// Waits for any other execution that is delivering to `directory`, which holds no link.
    pub fn open(folder: &Path, directory: &Path) -> io::Result<Self> {
        create_folders(folder).map_err(at(folder))?;
        let record = folder.join(digest::short(directory.as_os_str().as_bytes()) + ".json");
        let lock = File::create(record.with_extension("lock")).map_err(at(folder))?;
        // Some file systems have no locks.
        let _ = lock.lock();
        let by_path = fs::read(&record).ok().and_then(|it| serde_json::from_slice(&it).ok());
        let by_path = by_path.unwrap_or_default();
        let mut receipts = Self { record, by_path, is_changed: false, intents: None, _lock: lock };

        let left = fs::read(receipts.intents_path()).unwrap_or_default();
        let mut renamed = Vec::new();
        for Intent { path, receipt, inode } in
            left.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice::<Intent>)
        {
            let found = directory.join(&receipt.place.0).symlink_metadata();
            if found.is_ok_and(|found| found.ino() == inode) {
                renamed.extend(receipt.place.0.ancestors().map(|it| directory.join(it)));
                receipts.insert(&path.0, receipt);
            }
        }
        sync_names(renamed)?;
        receipts.save()?;
        Ok(receipts)
    }

    fn intents_path(&self) -> PathBuf {
        self.record.with_extension("intents")
    }

    pub fn get(&self, path: &Path) -> Option<&Receipt> {
        self.by_path.get(&StoredPath(path.to_owned()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Receipt)> {
        self.by_path.iter().map(|(path, receipt)| (&*path.0, receipt))
    }

    /// Call it just before `staged` is renamed to the receipt's place.
    pub fn record_intent(
        &mut self,
        path: &Path,
        receipt: &Receipt,
        staged: &Path,
    ) -> io::Result<()> {
        let inode = staged.symlink_metadata().map_err(at(staged))?.ino();
        let intent = Intent { path: StoredPath(path.to_owned()), receipt: receipt.clone(), inode };
        let mut line = serde_json::to_vec(&intent)?;
        line.push(b'\n');
        let log = self.intents_path();
        let intents = match &mut self.intents {
            Some(intents) => intents,
            none => {
                let created = File::create(&log).map_err(at(&log))?;
                sync_names([&log])?;
                none.insert(created)
            }
        };
        // Or after a power cut the file could be there with no trace of its author.
        intents.write_all(&line).and_then(|()| intents.sync_data()).map_err(at(&log))
    }

    pub fn insert(&mut self, path: &Path, receipt: Receipt) {
        self.is_changed |= self.get(path) != Some(&receipt);
        self.by_path.insert(StoredPath(path.to_owned()), receipt);
    }

    pub fn remove(&mut self, path: &Path) {
        self.is_changed |= self.by_path.remove(&StoredPath(path.to_owned())).is_some();
    }

    pub fn save(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_changed) {
            let bytes = serde_json::to_vec(&self.by_path)?;
            replace_file(&self.record, &bytes).map_err(at(&self.record))?;
        }
        self.intents = None;
        files::remove(&self.intents_path())
    }
}

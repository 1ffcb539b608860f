//! What the data holds now, and whether that is what an execution was made for.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::inventory::{Entry, Inventory, Role, is_slow_to_read, size_in_words};
use super::manifest::{Manifest, Record, Status};
use super::own_output::OwnOutput;
use super::{logs, signature_1};
use crate::store::tree::{is_present, resolve, resolve_both_ways};
use crate::store::{ExecutionRequest, Layout, Meta, RepositoryState, parallel_map};
use crate::support::digest::sha256;

/// Stored beside each signature, to say by which rules it was made.
pub const SIGNATURE_VERSION: u32 = 2;

pub struct Contents<'a> {
    request: &'a ExecutionRequest,
    /// Empty for text, which is not on disk yet.
    inventory: Inventory,
    manifest: Manifest,
    own: OwnOutput,
    /// The output directory, if outputs can land among the data.
    outputs: Option<PathBuf>,
    signature_1: OnceCell<Option<String>>,
}

pub enum Comparison {
    Same,
    /// With one of the names that differ, if they are known.
    Changed(Option<PathBuf>),
    /// A run that edited the data in place was killed, so nobody knows what it left.
    Edited,
    /// The signature's rules are unknown, because another implementation made the execution.
    Unknown,
}

impl<'a> Contents<'a> {
    /// Writes nothing. `earlier` is an execution that may have seen this data: it knows most hashes
    /// already, and which files are logs and outputs.
    pub fn read(
        request: &'a ExecutionRequest,
        earlier: Option<&Layout>,
        notice: impl FnMut(&str),
    ) -> Result<Self> {
        let known = earlier.and_then(Manifest::read).unwrap_or_default();
        Self::read_with_known_hashes(request, earlier, &known, notice)
    }

    pub(super) fn read_with_known_hashes(
        request: &'a ExecutionRequest,
        earlier: Option<&Layout>,
        known: &Manifest,
        mut notice: impl FnMut(&str),
    ) -> Result<Self> {
        let mut contents = Self {
            request,
            inventory: Inventory::default(),
            manifest: Manifest::default(),
            own: OwnOutput::default(),
            outputs: None,
            signature_1: OnceCell::new(),
        };
        if let Some(text) = request.data.text() {
            let name = request.data.path().file_name().unwrap_or_default();
            contents.manifest.records.insert(name.into(), Record::new(sha256(text)));
        } else if let Some(RepositoryState { head, uncommitted, .. }) = &request.repository {
            for (name, content) in [(".git/HEAD", head), ("git status", uncommitted)] {
                contents.manifest.records.insert(name.into(), Record::new(content.clone()));
            }
            contents.inventory = match request.provides_data() {
                true => Inventory::of(request)?,
                false => Inventory { root: resolve(request.data.path()), ..Inventory::default() },
            };
        } else {
            contents.inventory = Inventory::of(request)?;
            contents.find_own_output(earlier, known);
            contents.read_files(known, &mut notice)?;
        }
        contents.manifest.signature = contents.manifest.digest();
        Ok(contents)
    }

    fn find_own_output(&mut self, earlier: Option<&Layout>, known: &Manifest) {
        let Inventory { root, roots, .. } = &self.inventory;
        self.own = earlier.map(|layout| OwnOutput::read(layout, root)).unwrap_or_default();
        // Look for logs after the walk, so that a `tee` has already opened any log that the walk
        // found. It means asking every process, and a log is a file that changes.
        let is_unread = |it: &Entry| {
            it.role == Role::Data && !it.found.is_dir() && known.unchanged_record(it).is_none()
        };
        let mut logs = match self.inventory.entries.iter().any(is_unread) {
            true => logs::of_this_process(),
            false => Vec::new(),
        };
        logs.retain(|log| self.is_inside(log));
        self.own.logs.extend(logs);
        self.outputs = self.request.output_directory.as_deref().map(resolve).filter(|outputs| {
            self.inventory.holds(outputs) || roots.iter().any(|root| root.starts_with(outputs))
        });
    }

    fn is_inside(&self, path: &Path) -> bool {
        self.inventory.holds(path) && !self.inventory.root.starts_with(path)
    }

    fn output_folder(&self) -> Option<PathBuf> {
        self.outputs.clone().filter(|outputs| self.is_inside(outputs))
    }

    fn read_files(&mut self, known: &Manifest, notice: &mut dyn FnMut(&str)) -> io::Result<()> {
        let hank_files = self.request.hank_paths().filter(|path| self.is_inside(path));
        let mut hank_files: HashSet<_> = hank_files.collect();
        // Rig sources count as data. As hank files, an edit would rerun only the codon that copies
        // them, though any codon can read them.
        for source in self.request.rig_sources.iter().flat_map(|it| resolve_both_ways(it)) {
            hank_files.remove(&source);
        }
        let counts = |entry: &&Entry| {
            entry.role == Role::Data
                && !entry.name.as_os_str().is_empty()
                && !self.own.logs.contains(&entry.path)
        };
        let (mut records, mut unread) = (Vec::new(), Vec::new());
        for entry in self.inventory.entries.iter().filter(counts) {
            match known.unchanged_record(entry) {
                Some(record) => records.push((entry, record)),
                None => unread.push(entry),
            }
        }
        if is_slow_to_read(&unread) {
            notice(&format!("Reading the data ({})...", size_in_words(&unread)));
        }
        records.extend(parallel_map(&unread, || (), |(), it| Ok((*it, Record::read(it))))?);
        let records = records.into_iter().map(|(entry, mut record)| {
            let is_hanks =
                !hank_files.is_empty() && entry.path.ancestors().any(|it| hank_files.contains(it));
            record.is_exempt = is_hanks || self.own.was_delivered(&entry.path, &record.content);
            record.status = Status::of(&entry.found);
            (entry.name.clone().into(), record)
        });
        self.manifest.records = records.collect();
        Ok(())
    }

    /// What a new execution would call this data.
    pub fn signature(&self) -> &str {
        &self.manifest.signature
    }

    pub fn compare(&mut self, layout: &Layout, recorded: &Meta) -> Comparison {
        let manifest = Manifest::read(layout).filter(|it| it.signature == recorded.data_hash);
        let is_same = match (manifest, recorded.data_hash_version) {
            (Some(it), _) if it.is_being_edited && recorded.is_for_data_at(&self.request.data) => {
                return Comparison::Edited;
            }
            // Data elsewhere lacks the edits that were made so far.
            (Some(it), _) if it.is_being_edited => false,
            (Some(manifest), _) => {
                let change = self.first_change(layout, &manifest, false);
                return change.map_or(Comparison::Same, |name| Comparison::Changed(Some(name)));
            }
            (None, Some(SIGNATURE_VERSION)) => recorded.data_hash == self.signature(),
            (None, Some(signature_1::VERSION)) => self.signature_1() == Some(&recorded.data_hash),
            (None, _) => return Comparison::Unknown,
        };
        if is_same { Comparison::Same } else { Comparison::Changed(None) }
    }

    /// Whether the signature starts so, under the current rules or those of version 1.
    pub fn has_signature_starting(&self, start: &str) -> bool {
        self.signature().starts_with(start)
            || self.signature_1().is_some_and(|it| it.starts_with(start))
    }

    fn signature_1(&self) -> Option<&str> {
        self.signature_1.get_or_init(|| signature_1::of(self.request, &self.own.logs)).as_deref()
    }

    /// One name that differs from `older`. With `counts_writes`, so does a file that was written to
    /// and holds what it held before.
    pub(super) fn first_change(
        &mut self,
        layout: &Layout,
        older: &Manifest,
        counts_writes: bool,
    ) -> Option<PathBuf> {
        let mut theirs = OwnOutput::read(layout, &self.inventory.root);
        let writes = counts_writes.then(|| self.manifest.writes(older)).into_iter().flatten();
        for (name, record) in self.manifest.changes(older).chain(writes) {
            let [_, path] = resolve_both_ways(&self.inventory.root.join(name));
            let is_ours = |own: &OwnOutput| {
                own.logs.contains(&path)
                    || own.was_delivered(&path, &record.content)
                    || (record.is_folder() && own.has_used(&path))
            };
            if record.is_exempt
                || is_ours(&self.own)
                || is_ours(&theirs)
                || (record.is_folder() && self.is_folder_of_ours(&path))
            {
                continue;
            }
            if !logs::is_about(&path, layout) {
                return Some(name.into());
            }
            theirs.logs.insert(path);
        }
        self.own.extend(theirs);
        None
    }

    /// Whether `folder` contains an execution or the output directory, or lies in the output
    /// directory.
    fn is_folder_of_ours(&self, folder: &Path) -> bool {
        self.inventory.hidden.iter().chain(&self.outputs).any(|ours| ours.starts_with(folder))
            || self.output_folder().is_some_and(|outputs| folder.starts_with(outputs))
    }

    /// Moves the entries out, for providing the data. A second call finds none.
    pub fn take_entries(&mut self) -> Inventory {
        let Inventory { root, roots, hidden, entries } = &mut self.inventory;
        Inventory {
            root: root.clone(),
            roots: roots.clone(),
            hidden: hidden.clone(),
            entries: std::mem::take(entries),
        }
    }

    pub(super) fn into_manifest(self) -> Manifest {
        self.manifest
    }

    /// Writes the manifest, so that the execution knows these contents by `signature`.
    pub fn record(
        mut self,
        layout: &Layout,
        signature: &str,
        is_being_edited: bool,
    ) -> io::Result<Manifest> {
        self.own.logs.retain(|log| is_present(log));
        self.own.delivered.retain(|(folder, _)| self.inventory.holds(folder));
        if self.outputs.is_some() || !self.own.logs.is_empty() || !self.own.delivered.is_empty() {
            self.own.write(layout, &self.inventory.root)?;
        }
        let manifest = Manifest { signature: signature.into(), is_being_edited, ..self.manifest };
        manifest.write(layout).map(|()| manifest)
    }
}

/// Records logs that a `tee` opened only after the data was read.
pub fn record_late_logs(layout: &Layout, data: &Path) -> io::Result<()> {
    let mut own = OwnOutput::read(layout, data);
    let mut logs = logs::of_this_process();
    logs.retain(|log| log.starts_with(data) && log != data && !own.logs.contains(log));
    if logs.is_empty() {
        return Ok(());
    }
    own.logs.extend(logs);
    own.write(layout, data)
}

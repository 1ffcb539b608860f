//! What the data holds now, and whether that is what an execution was made for.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::manifest::{Manifest, Record};
use super::own_output::OwnOutput;
use super::survey::{Entry, Role, Survey};
use super::{amount, is_slow, logs, signature_1};
use crate::digest::sha256;
use crate::store::tree::{is_present, resolve, resolve_both_ways};
use crate::store::{Layout, Meta, Wanted, parallel_map};

/// Stored beside each signature, to say by which rules it was made.
pub const SIGNATURE_VERSION: u32 = 2;

pub struct Contents<'a> {
    wanted: &'a Wanted,
    /// Empty for text, which is not on disk yet.
    survey: Survey,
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
    /// Another implementation made the execution.
    Unknown,
}

impl<'a> Contents<'a> {
    /// Writes nothing. `earlier` is an execution that may have seen this data: it knows most hashes
    /// already, and which files are logs and outputs.
    pub fn read(
        wanted: &'a Wanted,
        earlier: Option<&Layout>,
        mut notice: impl FnMut(&str),
    ) -> Result<Self> {
        let mut contents = Self {
            wanted,
            survey: Survey::default(),
            manifest: Manifest::default(),
            own: OwnOutput::default(),
            outputs: None,
            signature_1: OnceCell::new(),
        };
        if let Some(text) = wanted.data.text() {
            let name = wanted.data.path().file_name().unwrap_or_default();
            contents.manifest.records.insert(name.into(), Record::new(sha256(text)));
        } else {
            contents.survey = Survey::of(wanted)?;
            contents.find_own_output(earlier);
            contents
                .read_files(&earlier.and_then(Manifest::read).unwrap_or_default(), &mut notice)?;
        }
        contents.manifest.signature = contents.manifest.digest();
        Ok(contents)
    }

    fn find_own_output(&mut self, earlier: Option<&Layout>) {
        let Survey { root, roots, .. } = &self.survey;
        self.own = earlier.map(|layout| OwnOutput::read(layout, root)).unwrap_or_default();
        // After the survey, by when a `tee` has opened any file that the survey found.
        let mut logs = logs::of_this_process();
        logs.retain(|log| self.is_inside(log));
        self.own.paths.extend(logs);
        self.outputs = self.wanted.output_directory.as_deref().map(resolve).filter(|outputs| {
            self.survey.holds(outputs) || roots.iter().any(|root| root.starts_with(outputs))
        });
        // One that holds files already may hold the user's, so there only what we deliver is ours.
        let is_unused = |it: &PathBuf| !fs::read_dir(it).is_ok_and(|mut all| all.next().is_some());
        self.own.paths.extend(self.output_folder().filter(is_unused));
    }

    fn is_inside(&self, path: &Path) -> bool {
        self.survey.holds(path) && !self.survey.root.starts_with(path)
    }

    fn output_folder(&self) -> Option<PathBuf> {
        self.outputs.clone().filter(|outputs| self.is_inside(outputs))
    }

    fn read_files(&mut self, known: &Manifest, notice: &mut dyn FnMut(&str)) -> io::Result<()> {
        let hank_files = self.wanted.hank_paths().filter(|path| self.is_inside(path));
        let hank_files: HashSet<_> = hank_files.collect();
        let counts = |entry: &&Entry| {
            entry.role == Role::Data
                && !entry.name.as_os_str().is_empty()
                && !self.own.covers(&entry.path)
        };
        let (mut records, mut unread) = (Vec::new(), Vec::new());
        for entry in self.survey.entries.iter().filter(counts) {
            match known.recall(entry) {
                Some(record) => records.push((entry, record)),
                None => unread.push(entry),
            }
        }
        if is_slow(&unread) {
            notice(&format!("Reading the data ({})...", amount(&unread)));
        }
        records.extend(parallel_map(&unread, || (), |(), it| Ok((*it, Record::read(it))))?);
        let records = records.into_iter().map(|(entry, mut record)| {
            record.is_hanks =
                !hank_files.is_empty() && entry.path.ancestors().any(|it| hank_files.contains(it));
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
            (Some(it), _) if it.is_being_edited && recorded.is_for_data_at(&self.wanted.data) => {
                return Comparison::Edited;
            }
            (Some(manifest), _) => return self.compare_entries(layout, &manifest),
            (None, Some(SIGNATURE_VERSION)) => recorded.data_hash == self.signature(),
            (None, Some(signature_1::VERSION)) => self.has_signature_1(&recorded.data_hash),
            (None, _) => return Comparison::Unknown,
        };
        if is_same { Comparison::Same } else { Comparison::Changed(None) }
    }

    /// By today's rules or by the first.
    pub fn has_signature_starting(&self, start: &str) -> bool {
        self.signature().starts_with(start)
            || self.signature_1().is_some_and(|it| it.starts_with(start))
    }

    fn signature_1(&self) -> Option<&str> {
        self.signature_1.get_or_init(|| signature_1::of(self.wanted, &self.own.paths)).as_deref()
    }

    fn has_signature_1(&mut self, recorded: &str) -> bool {
        let is_same = self.signature_1() == Some(recorded);
        // Those rules left it out, so what it holds is the execution's own.
        self.own.paths.extend(self.output_folder().filter(|_| is_same));
        is_same
    }

    fn compare_entries(&mut self, layout: &Layout, older: &Manifest) -> Comparison {
        let mut theirs = OwnOutput::read(layout, &self.survey.root);
        for (name, record) in self.manifest.changes(older) {
            let [_, path] = resolve_both_ways(&self.survey.root.join(name));
            let is_ours = |own: &OwnOutput| {
                own.covers(&path)
                    || own.was_delivered(&path, &record.content)
                    || (record.is_folder() && own.paths.iter().any(|it| it.starts_with(&path)))
            };
            if record.is_hanks
                || is_ours(&self.own)
                || is_ours(&theirs)
                || (record.is_folder() && self.is_folder_of_ours(&path))
            {
                continue;
            }
            if !logs::is_about(&path, layout) {
                return Comparison::Changed(Some(name.into()));
            }
            theirs.paths.insert(path);
        }
        self.own.extend(theirs);
        Comparison::Same
    }

    /// Whether it is on the way to an execution or to the outputs, or was delivered itself.
    fn is_folder_of_ours(&self, folder: &Path) -> bool {
        self.survey.hidden.iter().chain(&self.outputs).any(|ours| ours.starts_with(folder))
            || self.output_folder().is_some_and(|outputs| folder.starts_with(outputs))
    }

    /// Only once, for providing the data.
    pub fn take_entries(&mut self) -> Survey {
        let Survey { root, roots, hidden, entries } = &mut self.survey;
        Survey {
            root: root.clone(),
            roots: roots.clone(),
            hidden: hidden.clone(),
            entries: std::mem::take(entries),
        }
    }

    /// From now on the execution knows these contents by `signature`.
    pub fn record(
        mut self,
        layout: &Layout,
        signature: &str,
        is_being_edited: bool,
    ) -> io::Result<()> {
        let outputs = self.outputs.as_ref();
        self.own.paths.retain(|path| is_present(path) || Some(path) == outputs);
        self.own.delivered.retain(|(folder, _)| self.survey.holds(folder));
        if outputs.is_some() || !self.own.paths.is_empty() || !self.own.delivered.is_empty() {
            self.own.write(layout, &self.survey.root)?;
        }
        Manifest { signature: signature.into(), is_being_edited, ..self.manifest }.write(layout)
    }
}

/// A `tee` may open its file later than the data was read.
pub fn record_late_logs(layout: &Layout, data: &Path) -> io::Result<()> {
    let mut own = OwnOutput::read(layout, data);
    let mut logs = logs::of_this_process();
    logs.retain(|log| log.starts_with(data) && log != data && !own.covers(log));
    if logs.is_empty() {
        return Ok(());
    }
    own.paths.extend(logs);
    own.write(layout, data)
}

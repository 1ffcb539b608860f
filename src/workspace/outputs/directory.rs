//! The output directory. A result replaces what Hankweave put there before, and never a file that a
//! person wrote or changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Results;
use super::collection::{Collection, Content, Name};
use crate::digest;
use crate::fault_point::fault_point;
use crate::protocol::{Renamed, RunId, Time};
use crate::store::{Layout, note_delivery, replace_file};
use crate::workspace::Root;
use crate::workspace::files::{self, at};

const MAX_CONFLICTS: u32 = 100;

#[derive(Debug, Clone)]
pub struct Destination {
    /// Absolute. It is made when first needed.
    pub directory: PathBuf,
    /// Where the receipts of output directories are kept, for all of the user's executions.
    pub receipts: PathBuf,
    /// Replace a person's files too.
    pub overwrite: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Delivered {
    /// The results in the output directory, in full.
    pub paths: Vec<PathBuf>,
    /// Those that were just put beside a person's file.
    pub renamed: Vec<Renamed>,
    /// Results of attempts that were rolled back, which nothing has replaced.
    pub taken_back: Vec<PathBuf>,
}

/// What was last delivered for one path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Receipt {
    /// The path itself, or the one beside it.
    place: Name,
    content: Content,
    execution: RunId,
    attempt: usize,
}

/// Paths are relative.
struct Delivery<'a> {
    output: Root,
    layout: &'a Layout,
    collection: Collection,
    execution: &'a RunId,
    overwrite: bool,
    receipts: BTreeMap<Name, Receipt>,
    /// The names in each output folder, read once.
    listed: HashMap<PathBuf, BTreeSet<OsString>>,
    written: BTreeSet<PathBuf>,
    delivered: Delivered,
}

pub fn deliver(
    results: &Results,
    Destination { directory, receipts, overwrite }: &Destination,
    layout: &Layout,
    execution: &RunId,
    is_whole: bool,
) -> io::Result<Delivered> {
    fs::create_dir_all(directory).map_err(at(directory))?;
    let output = Root::new(directory.canonicalize()?);
    if layout.workspace().canonicalize().is_ok_and(|workspace| workspace == output.path()) {
        let paths = results.files.keys().map(|path| directory.join(path)).collect();
        return Ok(Delivered { paths, ..Delivered::default() });
    }
    fs::create_dir_all(receipts).map_err(at(receipts))?;
    let record = receipts.join(digest::short(output.path().as_os_str().as_bytes()) + ".json");
    // Other executions may be delivering to the same directory. Some file systems have no locks.
    let lock = File::create(record.with_extension("lock")).map_err(at(receipts))?;
    let _ = lock.lock();
    // Without its receipt a file is taken for a person's, so losing them loses nothing.
    let before: BTreeMap<Name, Receipt> =
        fs::read(&record).ok().and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();

    let mut delivery = Delivery {
        output,
        layout,
        collection: Collection::of(layout),
        execution,
        overwrite: *overwrite,
        receipts: before.clone(),
        listed: HashMap::new(),
        written: BTreeSet::new(),
        delivered: Delivered::default(),
    };
    let outcome = delivery.run(results, is_whole);
    if delivery.receipts != before {
        replace_file(&record, &serde_json::to_vec(&delivery.receipts)?).map_err(at(&record))?;
    }
    let paths = delivery.delivered.paths.iter().map(|path| directory.join(path)).collect();
    outcome.map(|()| Delivered { paths, ..delivery.delivered })
}

impl Delivery<'_> {
    fn run(&mut self, results: &Results, is_whole: bool) -> io::Result<()> {
        if is_whole {
            self.take_back_all_but(results)?;
        }
        for folder in &results.folders {
            self.output.make_free_folders(&folder.join("file"))?;
        }
        for (path, (content, attempt)) in &results.files {
            let place = self.put(path, content)?;
            self.delivered.paths.push(place.clone());
            let (content, execution) = (content.clone(), self.execution.clone());
            let receipt = Receipt { place: Name(place), content, execution, attempt: *attempt };
            self.receipts.insert(Name(path.clone()), receipt);
        }
        fault_point("output.copied");
        files::sync_names(&self.written)
    }

    fn take_back_all_but(&mut self, results: &Results) -> io::Result<()> {
        for (path, receipt) in std::mem::take(&mut self.receipts) {
            let Name(place) = &receipt.place;
            let is_undone = receipt.execution == *self.execution
                && !results.attempts.contains(&receipt.attempt)
                && !results.files.contains_key(&path.0);
            if self.output.stat(place)?.is_none() {
                continue;
            } else if !is_undone {
                self.receipts.insert(path, receipt);
            } else if self.found(place)?.is_some_and(|found| found.is_like(&receipt.content)) {
                self.keep_a_copy(place, &receipt.content)?;
                files::remove(&self.output.join(place))?;
                self.output.remove_empty_folders(place);
                self.delivered.taken_back.push(place.clone());
            }
        }
        Ok(())
    }

    /// Returns where the result is.
    fn put(&mut self, path: &Path, content: &Content) -> io::Result<PathBuf> {
        let folder = self.output.make_free_folders(path)?;
        let last = self.receipts.get(&Name(path.to_owned())).cloned();
        let last_place = last.as_ref().map(|last| last.place.0.clone());
        // Whatever a person has done to this very result since, it was delivered.
        if let Some(Receipt { place: Name(place), content: was, execution, .. }) = &last
            && (was, execution) == (content, self.execution)
            && self.output.stat(place)?.is_some()
            && !self.overwrite
        {
            return Ok(place.clone());
        }

        for place in [path.to_owned()].into_iter().chain(last_place) {
            let Some(found) = self.found(&place)? else {
                if self.output.stat(&place)?.is_none() {
                    return self.write_new(path, content, &folder);
                }
                continue;
            };
            if found.is_like(content) {
                return Ok(place);
            }
            let is_ours = self.collection.holds(&found)
                || last
                    .as_ref()
                    .is_some_and(|it| it.place.0 == place && it.content.is_like(&found));
            if is_ours || self.overwrite {
                self.keep_a_copy(&place, &found)?;
                let full = self.output.join(&place);
                let staged = self.stage(path, content, &folder)?;
                staged.persist(&full).map_err(|failure| at(&full)(failure.error))?;
                return Ok(self.wrote(place));
            }
        }
        // A delivery that was killed has no receipt.
        for place in self.places_beside(path, &folder)? {
            if self.found(&place)?.is_some_and(|found| found.is_like(content)) {
                return Ok(place);
            }
        }
        self.write_new(path, content, &folder)
    }

    fn found(&self, place: &Path) -> io::Result<Option<Content>> {
        match Content::at(&self.output.join(place)) {
            Err(error) if files::is_out_of_reach(&error) => Ok(None),
            found => found,
        }
    }

    /// Of a file that is about to go, unless the collection has it.
    fn keep_a_copy(&self, place: &Path, content: &Content) -> io::Result<()> {
        let Content::File { sha256, .. } = content else { return Ok(()) };
        if self.collection.holds(content) {
            return Ok(());
        }
        let root = Root::new(self.layout.replaced().join(format!("output-{sha256:.12}")));
        let folder = root.make_free_folders(place)?;
        files::stage_copy(&self.output.join(place), &folder, "output")?
            .persist(root.join(place))?;
        Ok(())
    }

    fn stage(
        &self,
        path: &Path,
        content: &Content,
        folder: &Path,
    ) -> io::Result<tempfile::NamedTempFile<()>> {
        fault_point("output.copy");
        let writer = digest::short(self.layout.root().as_os_str().as_bytes());
        let spare = self.layout.workspace().join(path);
        let staged =
            files::stage(folder, &writer, |to| self.collection.copy_out(content, &spare, to));
        let staged = staged?;
        note_delivery(self.layout, staged.path(), folder)?;
        fault_point("output.rename");
        Ok(staged)
    }

    /// Under its own name if that is free, and otherwise beside it.
    fn write_new(&mut self, path: &Path, content: &Content, folder: &Path) -> io::Result<PathBuf> {
        let mut staged = self.stage(path, content, folder)?;
        let original = path.file_name().unwrap_or_default();
        let (stem, extension) = split_name(path);
        let seconds = Time::now().timestamp().as_second();
        let conflict_names = (1..=MAX_CONFLICTS).map(|number| {
            [stem, OsStr::new(&format!("_{number}_{seconds}")), &extension].join(OsStr::new(""))
        });
        for name in [original.to_owned()].into_iter().chain(conflict_names) {
            match staged.persist_noclobber(folder.join(&name)) {
                Ok(()) => {
                    if name != original {
                        let [original, resolved] =
                            [original, &name].map(|it| it.to_string_lossy().into());
                        self.delivered.renamed.push(Renamed { original, resolved });
                    }
                    return Ok(self.wrote(path.with_file_name(name)));
                }
                Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => {
                    staged = failure.file
                }
                Err(failure) => return Err(at(&folder.join(name))(failure.error)),
            }
        }
        let cause = format!("this name and {MAX_CONFLICTS} others are taken");
        Err(at(&self.output.join(path))(io::Error::other(cause)))
    }

    fn wrote(&mut self, place: PathBuf) -> PathBuf {
        self.written.extend(place.ancestors().map(|path| self.output.join(path)));
        place
    }

    /// The files in `folder` that have one of the conflict names of `path`.
    fn places_beside(&mut self, path: &Path, folder: &Path) -> io::Result<Vec<PathBuf>> {
        if !self.listed.contains_key(folder) {
            let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
            self.listed.insert(folder.to_owned(), names.collect::<io::Result<_>>()?);
        }
        let (stem, extension) = split_name(path);
        let prefix = [stem, OsStr::new("_")].join(OsStr::new(""));
        let is_number = |part: &[u8]| !part.is_empty() && part.iter().all(u8::is_ascii_digit);
        let is_conflict_name = |name: &&OsString| {
            name.as_bytes()[prefix.len()..].strip_suffix(extension.as_bytes()).is_some_and(
                |middle| middle.split(|byte| *byte == b'_').map(is_number).eq([true, true]),
            )
        };
        let conflicts = self.listed[folder]
            .range(prefix.clone()..)
            .take_while(|name| name.as_bytes().starts_with(prefix.as_bytes()))
            .filter(is_conflict_name);
        Ok(conflicts.map(|name| path.with_file_name(name)).collect())
    }
}

/// The stem, and the extension with its dot.
fn split_name(path: &Path) -> (&OsStr, OsString) {
    let dotted =
        path.extension().map(|extension| [OsStr::new(""), extension].join(OsStr::new(".")));
    (path.file_stem().unwrap_or_default(), dotted.unwrap_or_default())
}

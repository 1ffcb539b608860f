//! The output directory. A result replaces what Hankweave wrote there before, and never a file that
//! a person wrote or changed.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Results;
use super::collection::{Collection, Content};
use super::conflict_names::{self, Listings};
use super::receipts::{Author, Receipt, Receipts};
use crate::protocol::Renamed;
use crate::store::{Layout, StoredPath, note_delivery};
use crate::support::digest;
use crate::support::durable::{create_folders, sync_names};
use crate::support::fault_point::fault_point;
use crate::workspace::files::{self, at};
use crate::workspace::{Root, Scope, Selection};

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
    /// Earlier outputs that are no longer results, and that nothing has replaced.
    pub removed: Vec<PathBuf>,
}

/// A `path` is an output's in the workspace, and a `place` is in the directory. Both are relative.
struct Delivery<'a> {
    output: Root,
    layout: &'a Layout,
    collection: Collection,
    author: &'a Author,
    overwrite: bool,
    /// Whether a link to a folder, which no receipt names, serves as that folder.
    follows_links: bool,
    receipts: Receipts,
    listings: Listings,
    /// Folders that got a conflict name, by the place that each would have had.
    renamed_folders: HashMap<PathBuf, PathBuf>,
    /// The names that were made or removed, in full.
    changed: BTreeSet<PathBuf>,
    delivered: Delivered,
}

pub fn deliver(
    results: &Results,
    Destination { directory, receipts, overwrite }: &Destination,
    layout: &Layout,
    author: &Author,
    current_attempts: Option<&BTreeSet<usize>>,
) -> io::Result<Delivered> {
    create_folders(directory).map_err(at(directory))?;
    let output = Root::new(directory.canonicalize()?);
    if layout.workspace().canonicalize().is_ok_and(|workspace| workspace == output.path()) {
        let paths = results.files.keys().map(|path| directory.join(path)).collect();
        return Ok(Delivered { paths, ..Delivered::default() });
    }
    let mut delivery = Delivery {
        receipts: Receipts::open(receipts, output.path())?,
        output,
        layout,
        collection: Collection::of(layout),
        author,
        overwrite: *overwrite,
        // A link there may be a sandboxed agent's output whose receipt was lost, and could lead
        // anywhere.
        follows_links: !results.is_from_a_sandbox,
        listings: Listings::default(),
        renamed_folders: HashMap::new(),
        changed: BTreeSet::new(),
        delivered: Delivered::default(),
    };
    let outcome = delivery.run(results, current_attempts);
    outcome.and(delivery.settle())?;
    let paths = delivery.delivered.paths.iter().map(|path| directory.join(path)).collect();
    Ok(Delivered { paths, ..delivery.delivered })
}

impl Delivery<'_> {
    fn run(
        &mut self,
        results: &Results,
        current_attempts: Option<&BTreeSet<usize>>,
    ) -> io::Result<()> {
        for (path, (content, attempt)) in &results.files {
            let place = self.put(path, content, *attempt)?;
            self.delivered.paths.push(place);
        }
        if let Some(current_attempts) = current_attempts {
            self.remove_outdated(results, current_attempts)?;
        }
        for folder in &results.folders {
            let mut place = PathBuf::new();
            for name in folder {
                place.push(name);
                if !self.make_folder(&place, &place)? {
                    break;
                }
            }
        }
        fault_point("output.copied");
        Ok(())
    }

    /// Makes what was done durable, also after a failure. A receipt that outlasted its file would
    /// pass the old file off as the new one.
    fn settle(&mut self) -> io::Result<()> {
        sync_names(&self.changed)?;
        self.receipts.save()
    }

    /// With the folders above it, which may have come or gone with it.
    fn note_change(&mut self, place: &Path) {
        let names = place.ancestors().filter(|it| !it.as_os_str().is_empty());
        self.changed.extend(names.map(|it| self.output.join(it)));
    }

    fn remove_outdated(
        &mut self,
        results: &Results,
        current_attempts: &BTreeSet<usize>,
    ) -> io::Result<()> {
        let is_outdated = |Receipt { author, attempt, .. }: &Receipt| {
            if author.execution == self.author.execution {
                !current_attempts.contains(attempt)
            } else {
                author.has_inputs_of(self.author)
            }
        };
        let outdated: Vec<_> = (self.receipts.iter())
            .filter(|(path, receipt)| is_outdated(receipt) && !results.files.contains_key(*path))
            .map(|(path, _)| path.to_owned())
            .collect();
        for path in outdated {
            if let Some(Receipt { place: StoredPath(place), content, .. }) =
                self.unchanged(&path)?
            {
                self.remove(&place, &content)?;
                self.output.remove_empty_folders(&place);
                self.delivered.removed.push(place);
            }
            self.receipts.remove(&path);
        }
        Ok(())
    }

    /// Returns where the result is.
    fn put(&mut self, path: &Path, content: &Content, attempt: usize) -> io::Result<PathBuf> {
        let author = self.author;
        let receipt = |place: &Path| Receipt {
            place: StoredPath(place.to_owned()),
            content: content.clone(),
            author: author.clone(),
            attempt,
        };
        // This exact result was delivered before, so leave it even if a person has edited it since.
        if let Some(last) = self.receipts.get(path).cloned()
            && (&last.content, &last.author.execution) == (content, &author.execution)
            && self.stat(&last.place.0)?.is_some()
            && !self.overwrite
        {
            self.receipts.insert(path, receipt(&last.place.0));
            return Ok(last.place.0);
        }

        let folder = self.folder_for(path)?;
        let preferred = folder.join(path.file_name().unwrap_or_default());
        self.clear_folder(&preferred)?;
        let ours = self.unchanged(path)?;
        let place = self.choose(&preferred, content, ours.as_ref().map(|it| &*it.place.0))?;
        let (replaced, elsewhere) = match ours {
            Some(ours) if ours.place.0 == place && ours.content == *content => {
                self.receipts.insert(path, receipt(&place));
                return Ok(place);
            }
            Some(ours) if ours.place.0 == place => (Some(ours.content), None),
            elsewhere => match self.found(&place)? {
                // A person's file with the same bytes serves as the result, but gets no receipt.
                Some(theirs) if theirs.has_same_bytes(content) => {
                    self.remove_output(path, elsewhere)?;
                    return Ok(place);
                }
                theirs => (theirs, elsewhere),
            },
        };

        let (staged, full) = (self.stage(path, content, &folder)?, self.output.join(&place));
        if let Some(replaced) = &replaced {
            self.keep_a_copy(&place, replaced)?;
        }
        if elsewhere.is_some() {
            self.remove_output(path, elsewhere)?;
        }
        self.receipts.record_intent(path, &receipt(&place), staged.path())?;
        fault_point("output.rename");
        let renamed = if replaced.is_some() {
            staged.persist(&full)
        } else {
            staged.persist_noclobber(&full)
        };
        renamed.map_err(|failure| at(&full)(failure.error))?;
        self.receipts.insert(path, receipt(&place));
        self.note_change(&place);
        if place != preferred && replaced.is_none() {
            self.note_renamed(&preferred, &place);
        }
        Ok(place)
    }

    /// `preferred`, or a conflict name for it. `ours` is where the output's last version lies
    /// unchanged.
    fn choose(
        &mut self,
        preferred: &Path,
        content: &Content,
        ours: Option<&Path>,
    ) -> io::Result<PathBuf> {
        let is_open = ours == Some(preferred)
            || self.stat(preferred)?.is_none()
            || self
                .found(preferred)?
                .is_some_and(|found| self.overwrite || found.has_same_bytes(content));
        if is_open {
            return Ok(preferred.to_owned());
        }
        if let Some(ours) = ours.filter(|ours| ours.parent() == preferred.parent()) {
            return Ok(ours.to_owned());
        }
        // Without receipts, each start would otherwise add a copy.
        for place in self.listings.conflict_names_of(&self.output, preferred)? {
            if self.found(&place)?.is_some_and(|found| found.has_same_bytes(content)) {
                return Ok(place);
            }
        }
        conflict_names::free_place(&self.output, preferred)
    }

    /// Makes the folder that the output `path` goes into, and returns its place.
    fn folder_for(&mut self, path: &Path) -> io::Result<PathBuf> {
        let (mut folder, mut place) = (PathBuf::new(), PathBuf::new());
        for name in path.parent().into_iter().flatten() {
            folder.push(name);
            place.push(name);
            if !self.make_folder(&folder, &place)? {
                place = self.renamed_folder(&folder, &place)?;
            }
        }
        Ok(place)
    }

    /// Returns false if something of a person's is in the way.
    fn make_folder(&mut self, path: &Path, place: &Path) -> io::Result<bool> {
        let full = self.output.join(place);
        match files::stat(&full)? {
            None => {}
            Some(found) if found.is_dir() => return Ok(true),
            Some(_) => {
                let ours = self.unchanged(path)?.filter(|ours| ours.place.0 == place);
                if ours.is_none() && self.follows_links && full.is_dir() {
                    return Ok(true);
                }
                let found = self.found(place)?.filter(|_| ours.is_some() || self.overwrite);
                let Some(found) = found else { return Ok(false) };
                self.remove(place, &found)?;
                if ours.is_some() {
                    self.receipts.remove(path);
                }
            }
        }
        fs::create_dir(&full).map_err(at(&full))?;
        self.note_change(place);
        Ok(true)
    }

    /// The folder that stands in for `path`, whose place is `taken`: the same one as last time.
    fn renamed_folder(&mut self, path: &Path, taken: &Path) -> io::Result<PathBuf> {
        if !self.renamed_folders.contains_key(taken) {
            let depth = path.iter().count();
            let is_folder = |place: &PathBuf| {
                self.stat(place).is_ok_and(|found| found.is_some_and(|found| found.is_dir()))
            };
            let last = (self.receipts.iter().filter(|(inside, _)| inside.starts_with(path)))
                .map(|(_, receipt)| receipt.place.0.iter().take(depth).collect::<PathBuf>())
                .find(is_folder);
            let place = match last {
                Some(place) => place,
                None => {
                    let place = conflict_names::free_place(&self.output, taken)?;
                    self.note_renamed(taken, &place);
                    place
                }
            };
            self.renamed_folders.insert(taken.to_owned(), place);
        }
        let full = self.output.join(&self.renamed_folders[taken]);
        create_folders(&full).map_err(at(&full))?;
        Ok(self.renamed_folders[taken].clone())
    }

    /// Removes a folder at `place`, unless it holds anything but our unchanged files.
    fn clear_folder(&mut self, place: &Path) -> io::Result<()> {
        if !self.stat(place)?.is_some_and(|found| found.is_dir()) {
            return Ok(());
        }
        let mut ours = Vec::new();
        for (path, _) in self.receipts.iter().filter(|(_, it)| it.place.0.starts_with(place)) {
            ours.extend(self.unchanged(path)?.map(|receipt| (path.to_owned(), receipt)));
        }
        let (root, mut folders) = (Root::new(self.output.join(place)), Vec::new());
        let all = Selection::unfiltered(&root, Scope::Everything)
            .walk(|folder| folders.push(root.join(folder)));
        let places: BTreeSet<_> = ours.iter().map(|(_, it)| &it.place.0).collect();
        if all.is_ok_and(|all| all.iter().all(|file| places.contains(&place.join(&file.path)))) {
            for (path, receipt) in ours {
                self.remove(&receipt.place.0, &receipt.content)?;
                self.receipts.remove(&path);
            }
            // One that holds a pipe or the like stays, and the result goes beside it.
            folders.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
        }
        Ok(())
    }

    /// The receipt of `path`, if its file is still as it was written.
    fn unchanged(&self, path: &Path) -> io::Result<Option<Receipt>> {
        let Some(receipt) = self.receipts.get(path) else { return Ok(None) };
        let found = self.found(&receipt.place.0)?;
        Ok(found.filter(|found| found.has_same_bytes(&receipt.content)).map(|_| receipt.clone()))
    }

    fn stat(&self, place: &Path) -> io::Result<Option<Metadata>> {
        if self.follows_links {
            files::stat(&self.output.join(place))
        } else {
            self.output.stat(place)
        }
    }

    fn found(&self, place: &Path) -> io::Result<Option<Content>> {
        let read = |_| Content::at(&self.output.join(place));
        match self.stat(place).and_then(|found| found.map_or(Ok(None), read)) {
            Err(error) if files::is_out_of_reach(&error) => Ok(None),
            found => found,
        }
    }

    /// Drops the receipt of `path`, and its file if that is `unchanged`.
    fn remove_output(&mut self, path: &Path, unchanged: Option<Receipt>) -> io::Result<()> {
        if let Some(Receipt { place: StoredPath(place), content, .. }) = unchanged {
            self.remove(&place, &content)?;
            self.output.remove_empty_folders(&place);
        }
        self.receipts.remove(path);
        Ok(())
    }

    fn remove(&mut self, place: &Path, content: &Content) -> io::Result<()> {
        self.keep_a_copy(place, content)?;
        self.note_change(place);
        files::remove(&self.output.join(place))
    }

    /// Backs up a file or link that is about to be removed, unless the collection has it.
    fn keep_a_copy(&self, place: &Path, content: &Content) -> io::Result<()> {
        let hash = match content {
            _ if self.collection.holds(content) => return Ok(()),
            Content::File { sha256, .. } => sha256.clone(),
            Content::Link(StoredPath(target)) => digest::sha256(target.as_os_str().as_bytes()),
        };
        // The folder's name includes the place, so one backup's file never blocks another's folder.
        let backup_id = digest::short([hash.as_bytes(), place.as_os_str().as_bytes()].concat());
        let root = Root::new(self.layout.replaced().join(format!("output-{backup_id}")));
        let (folder, backup) = (root.make_free_folders(place)?, root.join(place));
        files::stage_copy(&self.output.join(place), &folder, "output")?.persist(&backup)?;
        let private = self.layout.private();
        sync_names(backup.ancestors().take_while(|it| *it != private))
    }

    fn stage(
        &self,
        path: &Path,
        content: &Content,
        folder: &Path,
    ) -> io::Result<tempfile::NamedTempFile<()>> {
        fault_point("output.copy");
        let writer = digest::short(self.layout.root().as_os_str().as_bytes());
        let (fallback_source, folder) =
            (self.layout.workspace().join(path), self.output.join(folder));
        let staged = files::stage(&folder, &writer, |to| {
            self.collection.copy_out(content, &fallback_source, to)
        })?;
        note_delivery(self.layout, staged.path(), &folder)?;
        Ok(staged)
    }

    fn note_renamed(&mut self, preferred: &Path, place: &Path) {
        let [original, resolved] = [preferred, place]
            .map(|it| it.file_name().unwrap_or_default().to_string_lossy().into());
        self.delivered.renamed.push(Renamed { original, resolved });
    }
}

//! Reads a step's items once, and finds the files that its `inputs` select.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use walkdir::WalkDir;

use crate::engine::{BranchesJob, Listing};
use crate::hank::config::Source;
use crate::hank::plan::{Branching, Globs, ItemSource, Items, MAX_ITEMS};
use crate::protocol::{Params, Sha};
use crate::runtime::job_runner::JobRunner;
use crate::store::{Layout, mirror};
use crate::support::durable::create_folders;
use crate::support::fault_point::fault_point;
use crate::support::text::start_of;
use crate::workspace::checkpoint::ImageFiles;
use crate::workspace::items;
use crate::workspace::repository::WorkingClone;

const MAX_FILE_BYTES: u64 = 64 << 20;
/// An item goes into an environment variable, whose size systems limit.
const MAX_ITEM_BYTES: usize = 64 << 10;
const ITEMS_FILE: &str = "items.json";

/// The files that a step's branches can be given.
pub struct Available {
    /// Those of the image, each with a text that changes when it does.
    pub imaged: BTreeMap<PathBuf, String>,
    /// The folders that the image lacks: the data, and caches.
    pub loose_folders: Vec<PathBuf>,
    workspace: PathBuf,
}

impl Available {
    /// The files outside the image that match, in sorted order. Links are followed, as a branch would.
    pub fn loose_files(&self, globs: &Globs) -> anyhow::Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for top in self.loose_folders.iter().filter(|top| globs.may_match_under(top)) {
            let name = |path: &Path| path.strip_prefix(&self.workspace).unwrap_or(path).to_owned();
            let walk = WalkDir::new(self.workspace.join(top))
                .follow_links(true)
                .into_iter()
                .filter_entry(|it| {
                    !it.file_type().is_dir()
                        || (it.file_name() != ".git" && globs.may_match_under(name(it.path())))
                });
            for entry in walk {
                match entry {
                    Ok(file) if file.file_type().is_file() => {
                        found.extend(Some(name(file.path())).filter(|it| globs.is_match(it)))
                    }
                    Ok(_) => {}
                    // A link to nothing, or into a circle, is no file.
                    Err(error) if error.io_error().is_none_or(crate::workspace::files::is_gone) => {
                    }
                    Err(error) => return Err(error).context("Cannot list the files"),
                }
            }
        }
        found.sort();
        Ok(found)
    }
}

impl JobRunner {
    /// It blocks.
    pub(super) fn available_files(&self, image: &Sha) -> anyhow::Result<Available> {
        let ImageFiles { files, mut caches } = self.checkpoints().files_of(image)?;
        caches.push(Layout::DATA_LINK.into());
        Ok(Available {
            imaged: files.into_iter().collect(),
            loose_folders: caches,
            workspace: self.context.layout.workspace(),
        })
    }

    /// Reads the items and stores them. It blocks.
    pub(super) fn list(&self, job: &BranchesJob, branching: &Branching) -> anyhow::Result<Listing> {
        let layout = &self.context.layout;
        earlier_folders(layout, branching)?;
        if let Some(clone) = WorkingClone::of(layout)? {
            clone.ignore(&branching.indexes())?;
        }
        let image = self
            .checkpoints()
            .take_image_for_branches()
            .context("Cannot save an image of the workspace")?;
        let items = match &branching.items {
            Some(items) => self.read_items(job, items, &image)?,
            None if let Some(comparison) = &branching.comparison => {
                comparison.turns().map(Value::from).collect()
            }
            None => branching.bodies.iter().map(|body| body.name.as_str().into()).collect(),
        };
        let folder = layout.root().join(&job.folder);
        create_folders(&folder)?;
        if let Some(fork) = branching.comparison.as_ref().and_then(|it| it.fork.as_ref()) {
            super::fork::save_original(fork, &folder)?;
        }
        mirror::write_json(&folder.join(ITEMS_FILE), &serde_json::to_vec(&items)?)?;
        fault_point("branches.list");
        Ok(Listing { folder: job.folder.clone(), count: items.len(), image, reuses: job.reuses })
    }

    /// It blocks.
    pub(super) fn stored_items(&self, listing: &Listing) -> anyhow::Result<Vec<Value>> {
        let path = self.context.layout.root().join(&listing.folder).join(ITEMS_FILE);
        let items = mirror::read(&path)?
            .and_then(|bytes| serde_json::from_slice::<Vec<Value>>(&bytes).ok());
        items.filter(|items| items.len() == listing.count).with_context(|| {
            format!(
                "{} is missing or damaged. --restart-codon lists the items again",
                path.display()
            )
        })
    }

    fn read_items(
        &self,
        job: &BranchesJob,
        items: &Items,
        image: &Sha,
    ) -> anyhow::Result<Vec<Value>> {
        let from_file = |path: &Path, parse: &dyn Fn(&str) -> anyhow::Result<Vec<Value>>| {
            let items = self.read_text(job, path).and_then(|text| parse(&text));
            items.with_context(|| format!("Cannot read the items of {}", path.display()))
        };
        let (list, origin) = match &items.source {
            ItemSource::Values(values) => (values.clone(), "\"values\"".into()),
            ItemSource::Files(globs) => {
                (self.matching_files(globs, image)?, globs.patterns().join(", "))
            }
            ItemSource::Json { path, pointer } => (
                from_file(path, &|text| items::from_json(text, pointer))?,
                path.display().to_string(),
            ),
            ItemSource::Lines(path) => {
                (from_file(path, &|text| Ok(items::from_lines(text)))?, path.display().to_string())
            }
            ItemSource::Csv(path) => {
                (from_file(path, &items::from_csv)?, path.display().to_string())
            }
        };
        ensure!(
            list.len() <= MAX_ITEMS,
            "There are over {MAX_ITEMS} items in {origin}, which is the limit"
        );
        ensure!(
            !list.is_empty() || items.may_be_empty,
            "There is no item in {origin}. If that is fine, add \"allowEmpty\": true"
        );
        for (number, item) in (1..).zip(&list) {
            check_item(item, &items.fields)
                .with_context(|| format!("Item {number} of {origin}"))?;
        }
        Ok(list)
    }

    fn matching_files(&self, globs: &Globs, image: &Sha) -> anyhow::Result<Vec<Value>> {
        let mut available = self.available_files(image)?;
        // Nobody means the files of `node_modules` by `**/*.md`.
        available.loose_folders.retain(|top| {
            top == Layout::DATA_LINK
                || globs.patterns().iter().any(|it| Path::new(it).starts_with(top))
        });
        let is_item =
            |path: &&PathBuf| globs.is_match(path) && !path.iter().any(|name| name == ".git");
        let loose = available.loose_files(globs)?;
        let name = |path: &PathBuf| {
            path.to_str()
                .map(String::from)
                .with_context(|| format!("The name of {path:?} is not UTF-8. Rename the file"))
        };
        let names: BTreeSet<_> = available
            .imaged
            .keys()
            .filter(is_item)
            .chain(&loose)
            .map(name)
            .collect::<anyhow::Result<_>>()?;
        Ok(names.into_iter().map(Value::from).collect())
    }

    /// An agent may have left a link there, so it is read with no more rights than the step's commands have.
    fn read_text(&self, job: &BranchesJob, path: &Path) -> anyhow::Result<String> {
        let sandbox = self.context.sandboxes.of(job.task.codon.sandbox.as_ref());
        let file = sandbox.files().open(&self.context.layout.workspace().join(path))?;
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        ensure!(
            file.metadata()?.len() <= MAX_FILE_BYTES,
            "it is larger than the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        );
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Source::decode(path, &bytes)
            .map(|source| source.text)
            .map_err(|fault| anyhow::anyhow!("it {fault}"))
    }
}

fn check_item(item: &Value, fields: &BTreeSet<String>) -> anyhow::Result<()> {
    let text = Params::text_of(item);
    ensure!(
        text.len() <= MAX_ITEM_BYTES && !text.contains('\0'),
        "it is over 64 KiB or holds NUL. Put its content in a file, and list the file"
    );
    match fields.iter().find(|field| Params::field(item, field).is_none()) {
        Some(field) => {
            bail!("a prompt reads <%item.{field}%>, which it lacks: {}", start_of(&text, 200))
        }
        None => Ok(()),
    }
}

/// The folders that the step's `index.json` from an earlier run names. Fails if that file is not ours.
pub fn earlier_folders(layout: &Layout, branching: &Branching) -> anyhow::Result<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct Entry {
        dir: PathBuf,
    }
    let folder = layout.workspace().join(&branching.folder);
    let index = folder.join(Branching::INDEX);
    let is_free = folder.symlink_metadata().is_err() || (!folder.is_symlink() && folder.is_dir());
    let entries = match index.symlink_metadata() {
        Ok(file) if file.is_file() => serde_json::from_slice::<Vec<Entry>>(&fs::read(index)?).ok(),
        found => found.is_err().then(Vec::new),
    };
    let folders = entries.map(|all| all.into_iter().map(|it| it.dir).collect::<Vec<_>>());
    folders
        .filter(|all| is_free && all.iter().all(|it| it.parent() == Some(&branching.folder)))
        .with_context(|| {
            let index = branching.folder.join(Branching::INDEX);
            format!(
                "The step writes {}, and something else is in its place. Give the step another id",
                index.display()
            )
        })
}

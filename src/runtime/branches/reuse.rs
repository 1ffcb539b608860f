//! A branch with `inputs` is known by a key: the hash of all that it can see. The cache has a small
//! file for each key, which names the execution that holds that branch's result.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::listing::Available;
use super::order::Step;
use crate::engine::{BranchEnd, BranchNumber};
use crate::hank::config::Machine;
use crate::hank::plan::{Globs, Item, Kept, steps_digest};
use crate::runtime::job_runner::JobRunner;
use crate::store::{Layout, Meta};
use crate::support::cache::Cache;
use crate::support::digest::{Sha256, sha256, sha256_of};
use crate::workspace::Relocation;
use crate::workspace::checkpoint::Returned;

pub struct Reuse {
    folder: PathBuf,
    /// The entries' paths are from here. It is empty unless the cache travels with a branch.
    root: PathBuf,
    /// Of the branches that are still to run.
    keys: BTreeMap<BranchNumber, String>,
    workspace: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    returned: Returned,
    score: Option<f64>,
    /// The one that it was returned to, whose path its files may hold.
    workspace: Option<PathBuf>,
}

impl Reuse {
    /// A lost entry only costs a branch, so this neither syncs nor fails.
    pub fn remember(&self, number: BranchNumber, returned: Returned, score: Option<f64>) {
        let write = |key: &String| -> anyhow::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            let store = returned.store.strip_prefix(&self.root)?.to_owned();
            let returned = Returned { store, ..returned };
            let workspace = Some(self.workspace.clone());
            file.write_all(&serde_json::to_vec(&Entry { returned, score, workspace })?)?;
            file.persist(self.folder.join(key))?;
            Ok(())
        };
        if let Some(Err(error)) = self.keys.get(&number).map(write) {
            tracing::warn!("Cannot note a branch's result for later executions: {error:#}");
        }
    }

    fn entry(&self, key: &str) -> Option<Entry> {
        let mut entry: Entry =
            serde_json::from_slice(&fs::read(self.folder.join(key)).ok()?).ok()?;
        entry.returned.store = self.root.join(entry.returned.store);
        Some(entry)
    }
}

/// Removes the cache's entries whose execution has been deleted.
pub fn forget_deleted_results(machine: Machine<'_>) {
    let Some(root) = Cache::root(machine.cwd, machine.env) else { return };
    for file in fs::read_dir(root.join(Cache::BRANCHES)).into_iter().flatten().flatten() {
        let entry =
            fs::read(file.path()).ok().and_then(|it| serde_json::from_slice::<Entry>(&it).ok());
        if entry.is_some_and(|entry| !entry.returned.store.exists()) {
            // One that stays costs only its few bytes.
            let _ = fs::remove_file(file.path());
        }
    }
}

impl JobRunner {
    /// `None` if the step has no `inputs`. It blocks.
    pub(super) fn open_reuse(
        &self,
        step: &Step,
        available: &Available,
        pending: &[BranchNumber],
    ) -> anyhow::Result<Option<Reuse>> {
        let (context, Some(inputs)) = (&self.context.branches, &step.branching.inputs) else {
            return Ok(None);
        };
        let (root, folder) = match self.publisher() {
            // A worker keeps no executions, so only the same branch can have a use for a result.
            Some(publisher) => {
                let folder = Layout::new(&publisher.outbox.root).private().join("results");
                fs::create_dir_all(&folder).map(|()| (publisher.outbox.root.clone(), folder))?
            }
            None => match Cache::open(Cache::BRANCHES, &context.cwd, &context.env) {
                Ok(cache) => (PathBuf::new(), cache.path("")),
                // With no home directory there is no later execution to find it either.
                Err(_) => return Ok(None),
            },
        };
        let shared = self.shared_digest(step, available, inputs)?;
        let mut repeats = HashMap::<String, usize>::new();
        let mut keys = BTreeMap::new();
        for (number, item) in step.items.iter().enumerate() {
            // Equal items are separate branches.
            let repeat = repeats
                .entry(sha256(item.to_string()))
                .and_modify(|count| *count += 1)
                .or_default();
            if pending.binary_search(&number).is_err() {
                continue;
            }
            let (body, file) = (step.body(number), step.item_file(number));
            let models: Vec<_> =
                body.items.iter().flat_map(Item::codons).map(|codon| codon.models()).collect();
            let file = file.map(|path| self.file_digest(&path, available)).transpose()?;
            let own = json!([
                shared,
                item,
                repeat,
                file,
                steps_digest(&body.items),
                models,
                body.hank.collect,
                step.arguments(number)
            ]);
            let of_called = body.call.iter().flat_map(|call| &call.own_values);
            let of_called: String = of_called.map(|(name, it)| format!("\n{name}={it}")).collect();
            keys.insert(number, sha256(format!("{own}{of_called}")));
        }
        Ok(Some(Reuse { folder, root, keys, workspace: self.context.layout.workspace() }))
    }

    /// Takes the results of earlier branches that equal any of `wanted`. It blocks.
    pub(super) fn take_equal_results(
        &self,
        reuse: &Reuse,
        wanted: &[BranchNumber],
    ) -> anyhow::Result<Vec<(BranchNumber, BranchEnd)>> {
        let layout = &self.context.layout;
        let top = layout.top();
        let started_new = Meta::read(top.root())?.is_some_and(|meta| meta.started_new);
        let entry = |number: &BranchNumber| Some((*number, reuse.entry(reuse.keys.get(number)?)?));
        let is_allowed =
            |(_, it): &(_, Entry)| !started_new || it.returned.store.starts_with(top.private());
        let found: Vec<_> = wanted.iter().filter_map(entry).filter(is_allowed).collect();
        if found.is_empty() {
            return Ok(Vec::new());
        }
        let were_whole = self
            .checkpoints()
            .adopt(&found.iter().map(|(_, it)| it.returned.clone()).collect::<Vec<_>>())?;
        let adopted = found.into_iter().zip(were_whole).filter(|(_, was_whole)| *was_whole);
        let end = |((number, Entry { returned, score, workspace }), _)| {
            let Returned { mut files, .. } = returned;
            if let Some(older) = workspace.filter(|it: &PathBuf| *it != reuse.workspace) {
                let relocation = Relocation::new(&older, layout.workspace());
                files = self.checkpoints().relocated(&files, &relocation)?;
            }
            // The older execution may now be pruned.
            let own = Returned { store: layout.checkpoints(), files: files.clone() };
            reuse.remember(number, own, score);
            Ok((number, BranchEnd::Completed { files, score, reused: true }))
        };
        adopted.map(end).collect()
    }

    /// Of what every branch of the step can see.
    fn shared_digest(
        &self,
        step: &Step,
        available: &Available,
        inputs: &Globs,
    ) -> anyhow::Result<String> {
        let (context, codon) = (&self.context.branches, &step.task.codon);
        let mut files = Sha256::default();
        for path in
            available.imaged.keys().filter(|path| inputs.is_match(path)).chain(&step.loose_inputs)
        {
            files.update(format!("{path:?} {}\n", self.file_digest(path, available)?));
        }
        let script = context.spec.script.as_deref().map(script_digest).transpose()?;
        let score =
            if let Kept::Best(command) = &step.branching.kept { Some(command) } else { None };
        // Each branch around it, like each iteration of a loop, wants results of its own.
        let layouts =
            [self.context.layout.clone()].into_iter().chain(self.context.layout.ancestors());
        let place = |it: Layout| {
            let (step, branch) = (it.root().parent()?.file_stem()?, it.root().file_name()?);
            it.parent().map(|_| format!("{}/{}", step.display(), branch.display()))
        };
        let place: Vec<_> = layouts.filter_map(place).collect();
        // On each worker it has another path.
        let hank =
            self.publisher().is_none().then(|| context.spec.hank.argument().to_string_lossy());
        let seen: Value = json!([
            hank,
            place,
            step.task.id,
            codon.params,
            context.variables,
            codon.digests.doubtful,
            script,
            score,
            files.hex()
        ]);
        Ok(sha256(seen.to_string()))
    }

    fn file_digest(&self, path: &Path, available: &Available) -> anyhow::Result<String> {
        match available.imaged.get(path) {
            Some(digest) => Ok(digest.clone()),
            None => content_digest(&self.context.layout.workspace().join(path)),
        }
    }
}

/// Scripted replies stand for the model.
fn script_digest(folder: &Path) -> anyhow::Result<Vec<(PathBuf, String)>> {
    let files = WalkDir::new(folder)
        .max_depth(1)
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .filter(|it| it.path().is_file());
    files.map(|file| Ok((file.file_name().into(), content_digest(file.path())?))).collect()
}

fn content_digest(path: &Path) -> anyhow::Result<String> {
    let digest = File::open(path).and_then(sha256_of);
    digest.map(|(digest, _)| digest).with_context(|| format!("Cannot read {}", path.display()))
}

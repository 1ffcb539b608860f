//! The work of a step that runs branches: each is an execution of its own, in a process of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::prompt::variables::{expand, tags};
use super::{Digests, Globs, Item, Termination};
pub use crate::hank::config::hank::{BranchHank, OnBranchExceeded};
use crate::protocol::{Comparison, Params};
use crate::support::cache::Claim;
use crate::support::digest;

pub const MAX_ITEMS: usize = 100_000;

#[derive(Debug, Clone)]
pub struct Branching {
    /// With `None` there is one branch for each body. Otherwise the one body runs for each item.
    pub items: Option<Items>,
    pub bodies: Vec<Body>,
    pub concurrency: usize,
    pub max_failures: usize,
    /// `None` for everything.
    pub inputs: Option<Globs>,
    /// In the workspace. It gets `index.json`, and a folder for each branch.
    pub folder: PathBuf,
    pub kept: Kept,
    pub on_conflict: Option<Body>,
    /// With it there is a body for each model, and a branch for each trial.
    pub comparison: Option<Comparison>,
}

#[derive(Debug, Clone)]
pub struct Items {
    pub source: ItemSource,
    pub may_be_empty: bool,
    /// The fields that prompts read, which every item must have.
    pub fields: BTreeSet<String>,
}

/// Paths are from the workspace.
#[derive(Debug, Clone)]
pub enum ItemSource {
    Files(Globs),
    Json { path: PathBuf, pointer: String },
    Lines(PathBuf),
    Csv(PathBuf),
    Values(Vec<Value>),
}

/// The steps of a branch.
#[derive(Debug, Clone)]
pub struct Body {
    /// Empty in a `forEach`.
    pub name: String,
    /// For checking and showing them. The branch builds its own plan, from `hank`.
    pub items: Vec<Item>,
    pub hank: BranchHank,
    /// Set if the steps are those of another hank.
    pub call: Option<Call>,
}

#[derive(Debug, Clone)]
pub struct Call {
    /// The called hank's file. That of a bundle is in the cache.
    pub file: PathBuf,
    pub claim: Option<Arc<Claim>>,
    /// The folder of the hank that calls it, and the step's `path` from there, as written.
    pub caller_dir: PathBuf,
    pub path: String,
    /// The step's `params`, as written.
    pub params: Map<String, Value>,
    /// What the called hank reads that the step does not give it: a digest of each variable that
    /// it requires, and of each default that it falls back on.
    pub own_values: BTreeMap<String, String>,
}

impl Call {
    /// The text of each value, from the caller's own. It is `None` if they lack what it reads.
    pub fn arguments(&self, own: &Params) -> BTreeMap<String, Option<String>> {
        let text = |value| Some(Params::text_of(&expanded(value, own)?).into_owned());
        self.params.iter().map(|(name, value)| (name.clone(), text(value))).collect()
    }
}

fn expanded(value: &Value, own: &Params) -> Option<Value> {
    match value {
        Value::String(text) => {
            let is_known = tags(text).all(|tag| match tag.param() {
                Some(name) => own.text(name).is_some(),
                None => tag.item_field().is_none() || own.item().is_some(),
            });
            is_known.then(|| expand(text, Path::new(""), own).into())
        }
        Value::Array(items) => items.iter().map(|item| expanded(item, own)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, it)| Some((key.clone(), expanded(it, own)?))).collect()
        }
        other => Some(other.clone()),
    }
}

/// Which of the branches' changes reach the workspace, besides the files that are collected.
#[derive(Debug, Clone, PartialEq)]
pub enum Kept {
    Nothing,
    Merged,
    /// Those of the branch in which this command prints the highest score.
    Best(String),
}

impl Branching {
    pub const INDEX: &str = "index.json";

    /// The index of the step, and then those of the steps in its branches.
    pub fn indexes(&self) -> Vec<PathBuf> {
        let inside = self.all_bodies().flat_map(|body| &body.items).flat_map(Item::codons);
        let inside = inside.filter_map(|codon| Some(&codon.branching()?.folder));
        [&self.folder].into_iter().chain(inside).map(|folder| folder.join(Self::INDEX)).collect()
    }

    /// With `--queue`. A called hank stays with its caller, so that its own branches can spread out.
    pub fn goes_to_workers(&self) -> bool {
        self.comparison.is_some() || self.bodies.iter().all(|body| body.call.is_none())
    }

    pub fn all_bodies(&self) -> impl Iterator<Item = &Body> {
        self.bodies.iter().chain(&self.on_conflict)
    }
}

/// A digest of all in `items` that can change their result, but for the models and the values that
/// may be secrets.
pub fn steps_digest(items: &[Item]) -> String {
    let part = |item: &Item| match item {
        Item::Codon(codon) => {
            json!([codon.id, Digests { doubtful: String::new(), ..codon.digests.clone() }])
        }
        Item::Loop(repeated) => {
            let iterations =
                if let Termination::Iterations(count) = repeated.until { count } else { 0 };
            let archive = repeated.archive.patterns();
            json!([
                repeated.id,
                repeated.until.digest(),
                iterations,
                archive,
                steps_digest(&repeated.items)
            ])
        }
    };
    digest::short(items.iter().map(part).collect::<Value>().to_string())
}

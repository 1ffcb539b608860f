//! The work of a step that runs branches: each is an execution of its own, in a process of its own.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Digests, Globs, Item, Termination};
pub use crate::hank::config::hank::{BranchHank, OnBranchExceeded};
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

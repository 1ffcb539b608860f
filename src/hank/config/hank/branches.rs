//! The keys of the steps that run branches: `forEach`, `parallel` and `hank`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Item;
use crate::hank::config::List;

/// A step that runs one branch for each item.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ForEach {
    /// Where the items come from, such as {"files": ["read_only_data_source/*.md"]}.
    #[serde(default)]
    #[schemars(!default)]
    pub items: Items,
    /// The steps of each branch. A prompt reads <%item%> and <%item.FIELD%>.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub codons: List<Item>,
    /// Whether the step succeeds when there is no item.
    #[serde(default)]
    pub allow_empty: bool,
    #[serde(flatten)]
    pub branching: Branching,
}

/// A step that runs a few different branches side by side.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Parallel {
    /// The steps of each branch, by its name.
    #[serde(default)]
    #[schemars(!default)]
    pub branches: BTreeMap<String, List<Item>>,
    #[serde(flatten)]
    pub branching: Branching,
}

/// A step that runs another hank as one branch.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct HankStep {
    /// Its folder, file or bundle, from this hank's folder.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub path: String,
    /// Values for its parameters. A string may read <%params.NAME%> and <%item%>.
    #[serde(default)]
    pub params: Map<String, Value>,
    #[serde(flatten)]
    pub branching: Branching,
}

/// It has one of files, json, lines, csv and values. Paths are from the workspace.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Items {
    /// Globs. Each file that matches is an item, in sorted order.
    #[schemars(length(min = 1))]
    pub files: Option<Vec<String>>,
    /// A JSON file. Each element of its array is an item.
    #[schemars(length(min = 1))]
    pub json: Option<String>,
    /// Where that array is in the file, such as "/tasks".
    pub pointer: Option<String>,
    /// A text file. Each line that is not blank is an item.
    #[schemars(length(min = 1))]
    pub lines: Option<String>,
    /// A CSV file. Each row is an item, keyed by the header.
    #[schemars(length(min = 1))]
    pub csv: Option<String>,
    /// The items themselves.
    pub values: Option<Vec<Value>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Branching {
    /// How many branches run at a time. The default is 4.
    #[schemars(range(min = 1, max = 1000))]
    pub concurrency: Option<usize>,
    /// How many branches may fail without failing the step.
    #[serde(default)]
    pub max_failures: usize,
    #[serde(default)]
    pub branch_budget: BranchBudget,
    /// Globs of the workspace and the data. A branch gets only these and its item's file, and is
    /// not run again while they stay the same. The default is everything.
    pub inputs: Option<Vec<String>>,
    /// Globs of the files that each branch hands back, into a folder of its own.
    #[schemars(length(min = 1))]
    pub collect: Option<Vec<String>>,
    /// Whether each branch's changes are merged into the workspace.
    pub merge: Option<bool>,
    /// The codon that resolves a conflict of the merge. Without it, a conflict fails the step.
    pub on_conflict: Option<Item>,
    pub pick: Option<Pick>,
}

/// Limits on each branch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BranchBudget {
    /// US dollars.
    #[schemars(extend("exclusiveMinimum" = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_dollars: Option<f64>,
    /// Seconds.
    #[schemars(extend("exclusiveMinimum" = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_time_seconds: Option<f64>,
    #[serde(default)]
    pub on_exceeded: OnBranchExceeded,
}

/// Whether a branch that reaches a limit has failed, or pauses the run once the others have ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnBranchExceeded {
    #[default]
    Fail,
    Pause,
}

/// Takes the workspace of the branch with the highest score.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Pick {
    /// A command that runs in each branch, and prints its score as its last line.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub run: String,
    /// Seconds after which the command is ended and its branch fails. The default is 3600.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub timeout_seconds: Option<f64>,
}

/// What a branch loads in place of the hank file. Its paths are still from that file's folder.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BranchHank {
    /// A hank with the branch's steps. One of ours may follow them, to score or check the result.
    pub text: String,
    pub own_steps: usize,
    pub budget: BranchBudget,
    /// One of these globs must match when the steps are done.
    pub collect: Vec<String>,
    /// Its item names the files whose conflicts it must resolve, one a line.
    pub resolves_conflicts: bool,
    /// See [`Flags::callers`](crate::hank::config::Flags::callers).
    pub callers: Vec<Value>,
    /// In a trial of `--compare`, the model of every codon, which may follow `HARNESS=`.
    pub trial_model: Option<String>,
}

//! `hank.json` as it is written. The doc comments are the descriptions that editors show.
//!
//! A required key with `serde(default)` and `schemars(!default)` is reported when it is missing,
//! and the rest of its codon is still checked.

mod branches;
mod budget;
mod codon;
mod item;
mod steps;

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::schema::outside_digest;
use super::settings::SentinelKeys;
use super::{At, ContextKeys, GuardrailKeys, List};
use crate::hank::harnesses::HarnessChoice;
use crate::model::catalog::ModelDeclaration;
pub use branches::{BranchHank, Branching, ForEach, HankStep, Items, OnBranchExceeded, Parallel};
pub use budget::{CodonBudget, OnExceeded, PoolBudget};
pub use codon::{Codon, ContinuationMode, OnFailure, SentinelEntry};
pub use item::{Item, Loop, Step, TerminateOn, Work};
pub use steps::{BeforeCopy, Check, Command, OutputGroup, RigStep, WorkingDirectory};

/// A workflow: steps that run in order.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(title = "Hank")]
pub struct Hank {
    /// Where an editor finds this schema. It has no effect on a run.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    pub meta: Option<Meta>,
    #[serde(default)]
    pub overrides: Overrides,
    #[serde(default)]
    pub requirements: Requirements,
    /// The values that a run is given with --param, each as a JSON Schema. One with no default is
    /// required. A prompt reads <%params.NAME%>.
    #[serde(default)]
    pub params: BTreeMap<String, Map<String, Value>>,
    pub workspace: Option<Workspace>,
    /// Files that are added to the system prompt of every codon.
    pub global_system_prompt_file: Option<Refs>,
    /// Text that is added to the system prompt of every codon.
    pub global_system_prompt_text: Option<String>,
    /// Models to add to the catalog, or corrections to it.
    #[serde(default)]
    pub models: List<ModelDeclaration>,
    /// The steps, in the order in which they run.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub hank: List<Item>,
}

/// What the workspace begins as. Without this key it is empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Workspace {
    /// A clone of the data, which is a git repository. The run ends in a branch there.
    Repository,
}

/// What the hank is called, for display.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct Meta {
    #[schemars(length(min = 1))]
    pub name: String,
    #[schemars(length(min = 1))]
    pub version: String,
    pub description: Option<String>,
    #[serde(rename = "author")]
    _author: Option<String>,
}

/// Settings that outrank hankweave.json, and yield to variables and flags.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Overrides {
    /// Replaces the model of every codon.
    #[schemars(length(min = 1))]
    pub model: Option<String>,
    /// The agent of every codon that names none.
    pub harness: Option<HarnessChoice>,
    /// Accepted for older hanks. It has no effect.
    #[serde(rename = "dataHashTimeLimit")]
    #[schemars(range(min = 1), transform = outside_digest)]
    _data_hash_time_limit: Option<u64>,
    /// Seconds that a model may stay silent, for codons that set no limit.
    #[schemars(range(min = 1, max = 1800), transform = outside_digest)]
    pub shim_idle_timeout: Option<u32>,
    /// Models that take over from a failing provider, for codons that list none.
    #[serde(default)]
    #[schemars(transform = outside_digest)]
    pub fallback_models: Vec<String>,
    /// Seconds that a codon may wait in all for a provider's limits, for codons that do not say.
    #[schemars(transform = outside_digest)]
    pub wait_for_quota_seconds: Option<u32>,
    #[serde(default)]
    #[schemars(transform = outside_digest)]
    pub sentinel: SentinelKeys,
    #[serde(flatten)]
    pub guardrails: GuardrailKeys,
    pub context: Option<ContextKeys>,
    /// The budget of the whole run.
    #[schemars(transform = outside_digest)]
    pub budget: Option<PoolBudget>,
}

/// What must be present before anything runs.
#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct Requirements {
    /// Names of environment variables.
    #[serde(default)]
    pub env: Vec<String>,
    /// Names of programs on PATH.
    #[serde(default)]
    pub tools: Vec<String>,
}

/// A path inside the hank directory, or a list of them.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged)]
pub enum Refs {
    One(String),
    Many(Vec<String>),
}

impl Refs {
    /// Each path with its position, given the position of the key.
    pub fn located<'a>(&self, at: &At<'a>) -> Vec<(At<'a>, &str)> {
        match self {
            Self::One(path) => vec![(at.clone(), path)],
            Self::Many(paths) => (0..).zip(paths).map(|(i, path)| (at.index(i), &**path)).collect(),
        }
    }
}

impl JsonSchema for Refs {
    fn schema_name() -> Cow<'static, str> {
        "Paths".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "array"], "items": { "type": "string" } })
    }
}

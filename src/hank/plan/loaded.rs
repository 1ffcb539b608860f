//! What goes into loading a hank, and what comes out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Plan;
use crate::hank::config::hank::Meta;
use crate::hank::config::{Flags, Machine, Settings};
use crate::hank::harnesses::{HarnessKind, Program};
use crate::model::catalog::{Model, Provenance};
use crate::support::process::Environment;
use crate::support::secrets::Secret;

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// The hank file: absolute, or relative to the working folder.
    pub hank: &'a Path,
    pub machine: Machine<'a>,
    pub flags: &'a Flags,
    pub access: Access,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Live,
    /// No model will be called, so no credentials are needed and the harness is the built-in one.
    Offline,
    /// As `Offline`, and the hank will run elsewhere, so its `requirements` need not be met here.
    Packing,
}

#[derive(Debug, Clone)]
pub struct Loaded {
    pub plan: Plan,
    pub settings: Settings,
    pub live_settings: crate::hank::config::LiveSettings,
    pub warnings: Vec<String>,
    pub workspace: Option<crate::hank::config::hank::Workspace>,
    /// Absolute.
    pub hank_path: PathBuf,
    /// The SHA-256 of the hank file.
    pub hank_hash: String,
    /// The hank file, `hankweave.json`, and every file or tree that the hank refers to. Absolute.
    pub own_files: Vec<PathBuf>,
    /// The `own_files` that rigs copy.
    pub rig_sources: Vec<PathBuf>,
    /// The program of each outside agent that a codon runs on.
    pub programs: BTreeMap<HarnessKind, Program>,
    /// The runtime's environment, less the `stripped` variables.
    pub env: Environment,
    /// Each `NAME` that `HANKWEAVE_NAME=unset` removed.
    pub stripped: Vec<String>,
    pub secrets: Vec<Secret>,
    pub summary: Summary,
}

/// What startup and `--validate` show beyond the plan. The origins of the run's ceilings are in
/// [`Settings`].
#[derive(Debug, Clone, Default)]
pub struct Summary {
    /// Every parameter that the hank declares, by name.
    pub params: BTreeMap<String, Parameter>,
    pub meta: Option<Meta>,
    pub has_global_system_prompt: bool,
    /// Whether the hank file has a `budget` anywhere.
    pub has_budget: bool,
    /// The `HANKWEAVE_` variables, without that prefix.
    pub overlay: Vec<Variable>,
    /// With `--queue`, the URL of the object store.
    pub store: Option<String>,
    /// Each spelling on each harness, in order of first use.
    pub models: Vec<ModelUse>,
    /// The harnesses that `auto` would have chosen, had they been installed.
    pub missing_harnesses: std::collections::BTreeSet<HarnessKind>,
}

#[derive(Debug, Clone, Default)]
pub struct CodonSummary {
    /// 0 for an inline prompt.
    pub prompt_files: usize,
    /// Line breaks plus one, summed over the files as they are on disk, or of the inline text.
    pub prompt_lines: usize,
    /// Only the codon's own `appendSystemPromptFile`.
    pub system_prompt_files: usize,
    pub env: Vec<Variable>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Variable {
    pub name: String,
    /// The value, masked if the name suggests a secret.
    pub shown: String,
}

#[derive(Debug, Clone)]
pub struct ModelUse {
    pub written: String,
    pub model: Arc<Model>,
    pub provenance: Provenance,
    pub harness: HarnessKind,
}

#[derive(Debug, Clone)]
pub struct Parameter {
    /// Its schema's `type`, if that is one word.
    pub kind: Option<String>,
    pub description: Option<String>,
}

impl Parameter {
    pub(super) fn of(schema: &serde_json::Map<String, serde_json::Value>) -> Self {
        let text = |key| Some(schema.get(key)?.as_str()?.to_owned());
        Self { kind: text("type"), description: text("description") }
    }
}

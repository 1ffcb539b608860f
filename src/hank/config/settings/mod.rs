//! The runtime's settings, resolved through the five layers.

mod file;
#[cfg(feature = "cluster")]
mod for_workers;
mod layers;
mod live;
mod machine;
mod operator_file;
mod traces;
mod variables;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::hank::Overrides;
use super::{ContextLayers, Problems, Report};
use crate::hank::harnesses::{AgentKeys, HarnessChoice, HarnessKind};
use crate::protocol::{Comparison, Params};
use crate::support::process::Environment;
pub use file::{SentinelKeys, SettingsFile};
pub use layers::{Layers, SETTINGS_FILE};
pub use live::LiveSettings;
pub use machine::{Machine, SettingsFiles};
pub use operator_file::OperatorFile;
pub use traces::{Collector, TraceExport};

/// The settings that the command line can give. They outrank every other layer. Those that
/// open a port belong to one process, and are not serialised.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Flags {
    #[serde(skip)]
    pub port: Option<u16>,
    pub autostart: Option<bool>,
    pub without_proxy: Option<bool>,
    pub anthropic_base_url: Option<String>,
    pub model: Option<String>,
    pub output_directory: Option<PathBuf>,
    /// Seconds.
    pub shim_idle_timeout: Option<u32>,
    /// Seconds.
    pub idle_timeout: Option<u8>,
    pub ignore_rig_failures: Option<bool>,
    pub economy: bool,
    /// Dollars.
    pub max_cost: Option<f64>,
    /// Seconds.
    pub max_time: Option<f64>,
    pub sandbox: Option<bool>,
    pub harness: Option<HarnessChoice>,
    #[serde(skip)]
    pub host: Option<String>,
    #[serde(skip)]
    pub token: Option<String>,
    /// Where `hankweave.json` is, if not in the working folder. Absolute.
    pub settings_folder: Option<PathBuf>,
    pub params: ParamSources,
    /// Keys, and the programs of outside agents, need not be on this machine.
    pub skip_credentials: bool,
    /// Set in the process of a branch.
    pub branch: Option<crate::hank::config::hank::BranchHank>,
    /// The `overrides` of each hank that has called this one, outermost first. Their guardrails
    /// hold for it too.
    pub callers: Vec<serde_json::Value>,
    /// `--compare`.
    pub comparison: Option<Comparison>,
    pub queue: Option<Queue>,
    /// Set in a branch that runs on a worker.
    pub worker: Option<OnWorker>,
}

/// `--queue`: where branches are sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub name: String,
    /// The URL of the object store.
    pub store: String,
    /// After so long with no sign of life, a worker's branches go to another.
    pub worker_timeout: Duration,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct OnWorker {
    /// Those in the settings of the run that sent the branch. As a caller's, they can only tighten.
    pub senders_guardrails: Vec<serde_json::Value>,
    /// Those of that run which the hank requires or is passed. They reach its steps, and not the runtime.
    pub variables: BTreeMap<String, String>,
}

impl Flags {
    /// `trial` is one entry of `--compare`: `MODEL` or `HARNESS=MODEL`.
    pub fn for_trial(self, trial: Option<&str>) -> Self {
        match trial.map(Comparison::harness_and_model) {
            None => self,
            Some((harness, model)) => Self {
                harness: harness.and_then(|name| name.parse().ok()).or(self.harness),
                model: Some(model.into()),
                ..self
            },
        }
    }
}

/// The command that hears how a run ended.
#[derive(Debug, Clone, PartialEq)]
pub struct OnEnd {
    pub run: String,
    /// That of `hankweave.json`, so that a resume from another folder finds the same scripts.
    pub directory: PathBuf,
    pub timeout: Duration,
}

/// Where the values of a hank's parameters come from. A later field outranks an earlier one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ParamSources {
    /// Whether a parameter with no value and no default is an error. Only a run needs values.
    pub are_needed: bool,
    /// Those of the execution that is resumed.
    pub recorded: Params,
    /// `--params`.
    pub file: Option<PathBuf>,
    /// `--param`, as typed.
    pub pairs: Vec<(String, String)>,
    /// From the step that calls the hank. A value is `None` until that step runs, if it reads an item.
    pub arguments: BTreeMap<String, Option<String>>,
}

/// What a dollar budget does about a model with no known price.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UnpricedModels {
    #[default]
    Estimate,
    Refuse,
}

/// Paths are absolute.
#[derive(Debug, Clone)]
pub struct Settings {
    /// `None` for any free port.
    pub port: Option<u16>,
    /// `None` for loopback, IPv4 and IPv6. Any address beyond loopback comes with a `token`.
    pub host: Option<IpAddr>,
    pub token: Option<String>,
    pub allowed_origins: Vec<String>,
    /// How long a WebSocket client may stay silent.
    pub idle_timeout: Option<Duration>,
    pub autostart: bool,
    pub without_proxy: bool,
    pub anthropic_base_url: Option<String>,
    /// The global override, as written.
    pub model: Option<String>,
    /// The harness that a flag or a variable named. It outranks a codon's own.
    pub forced_harness: Option<HarnessChoice>,
    /// The harness of a codon that names none.
    pub harness: HarnessChoice,
    /// `agents` and `codexPath`. A command is a bare name or an absolute path.
    pub agents: BTreeMap<HarnessKind, AgentKeys>,
    pub output_directory: Option<PathBuf>,
    /// Where managed executions live. `None` when neither `executionBaseDir` nor `HOME` is set.
    pub managed_root: Option<PathBuf>,
    pub shim_idle_timeout: Option<Duration>,
    /// The default for codons without `waitForQuotaSeconds`.
    pub wait_for_quota: Option<Duration>,
    pub wait_for_outage: Duration,
    pub ignore_rig_failures: bool,
    pub on_end: Option<OnEnd>,
    pub diet_on_finalize: bool,
    pub journal_diet_threshold_bytes: u64,
    pub max_dollars: Option<Ceiling>,
    pub max_seconds: Option<Ceiling>,
    pub unpriced_models: UnpricedModels,
    pub sentinel: SentinelSettings,
    pub context: ContextLayers,
    /// The `autoCompact` of a codon that does not say.
    pub auto_compact: bool,
    /// The `env` key.
    pub variables: Environment,
    /// `None` unless the user asked for spans.
    pub traces: Option<TraceExport>,
    pub no_online_model_checks: bool,
    pub show_costs: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SentinelSettings {
    pub enable_persistence: bool,
    pub health_check_grace_period: Duration,
    pub wait_for_all_health_checks: bool,
    pub drain_timeout: Duration,
}

/// A limit on the whole run, and who set it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ceiling {
    pub value: f64,
    pub layer: Layer,
    /// What the hank asked for, when another layer replaced it.
    pub hank_value: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    Flag,
    Environment,
    Hank,
    /// `hankweave.json`.
    File,
}

impl Settings {
    /// The settings of a mode that has no hank.
    pub fn load(machine: Machine<'_>, flags: &Flags) -> Result<Self, Problems> {
        let mut report = Report::default();
        let layers = Layers::read(machine, flags, &mut report);
        let settings = layers.resolve(&Overrides::default(), &mut report);
        report.finish().map(|_| settings)
    }

    /// As `load`, but ignores invalid settings instead of failing.
    pub fn without_faults(machine: Machine<'_>, flags: &Flags) -> Self {
        let report = &mut Report::default();
        Layers::read(machine, flags, report).resolve(&Overrides::default(), report)
    }
}

//! `hankweave.json` as it is written. The doc comments are the descriptions that editors show.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::UnpricedModels;
use crate::hank::config::context::OtherToolsKeys;
use crate::hank::config::{ContextKeys, GuardrailKeys, List, SandboxKeys};
use crate::hank::harnesses::{AgentKeys, AgentName, HarnessChoice};
use crate::model::catalog::{ModelDeclaration, ProviderDeclaration};

/// Settings for every hank that is run from this directory or, in a user's own file, by that user.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(title = "Hankweave settings", deny_unknown_fields)]
pub struct SettingsFile {
    /// Where an editor finds this schema. It has no effect on a run.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// The WebSocket port. The default, like 0, is any free one.
    pub port: Option<u16>,
    /// The IP address to listen on instead of loopback. It needs a token.
    pub host: Option<String>,
    /// The secret that clients must present.
    #[schemars(length(min = 1))]
    pub token: Option<String>,
    /// Web origins that may connect, such as "https://dashboard.example.com".
    pub allowed_origins: Option<Vec<String>>,
    /// Seconds that a client's connection may stay silent. The default, 0, is no limit.
    pub idle_timeout: Option<u8>,
    /// Whether codons start without a client's command. The default is true.
    pub autostart: Option<bool>,
    /// False sends Claude Code's requests through a logging proxy. The default is true.
    pub without_proxy: Option<bool>,
    /// Where requests for Anthropic's models go.
    pub anthropic_base_url: Option<String>,
    /// Replaces the model of every codon.
    #[schemars(length(min = 1))]
    pub model: Option<String>,
    /// The agent of every codon that names none.
    pub harness: Option<HarnessChoice>,
    /// The Codex program: a name on PATH, or a path from this file's folder. The default is "codex".
    #[schemars(length(min = 1))]
    pub codex_path: Option<String>,
    /// The agents that a harness "acp:NAME" can name. gemini and opencode need no entry.
    #[serde(default)]
    pub agents: BTreeMap<AgentName, AgentKeys>,
    /// Where outputFiles are copied, relative to this file.
    pub output_directory: Option<PathBuf>,
    /// Where executions are kept. The default is ~/.hankweave-executions.
    pub execution_base_dir: Option<PathBuf>,
    /// Seconds that a model may stay silent, for codons that set no limit.
    #[schemars(range(min = 1, max = 1800))]
    pub shim_idle_timeout: Option<u32>,
    /// Seconds that a codon may wait in all for a provider's limits, for codons that do not say.
    pub wait_for_quota_seconds: Option<u32>,
    /// Seconds for which a provider that keeps failing is tried again. The default is 600.
    pub wait_for_outage_seconds: Option<u32>,
    /// A shell command that gets the status as JSON on stdin whenever a run ends.
    #[schemars(length(min = 1))]
    pub on_end: Option<String>,
    /// Seconds after which that command is ended. The default is 60.
    #[schemars(range(min = 1))]
    pub on_end_timeout_seconds: Option<u32>,
    /// Whether every rig step may fail, as with allowFailure.
    pub ignore_rig_failures: Option<bool>,
    /// Whether a finished run's journal is compressed. The default is true.
    pub diet_on_finalize: Option<bool>,
    /// The smallest body that is moved out of a compressed journal. The default is 4096.
    #[schemars(range(min = 1))]
    pub journal_diet_threshold_bytes: Option<u64>,
    /// Whether the terminal UI shows dollar amounts. The default is true.
    pub show_costs: Option<bool>,
    /// Whether the model catalog is never refreshed online.
    pub no_online_model_checks: Option<bool>,
    /// Variables for agents and commands, over those of the environment.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The autoCompact of codons that do not say, unless they are meant to fill their context.
    pub auto_compact_enabled: Option<bool>,
    pub context: Option<ContextKeys>,
    #[serde(flatten)]
    pub other_tools: OtherToolsKeys,
    #[serde(default)]
    pub budget: BudgetKeys,
    #[serde(flatten)]
    pub guardrails: GuardrailKeys,
    #[serde(default)]
    pub sentinel: SentinelKeys,
    #[serde(default)]
    pub telemetry: TelemetryKeys,
    /// Models to add to the catalog, or corrections to it. They outrank the hank's.
    #[serde(default)]
    pub models: List<ModelDeclaration>,
    /// Model servers, by the id that precedes the slash in a model's name.
    #[serde(default)]
    pub providers: BTreeMap<String, ProviderDeclaration>,
    /// Accepted for older files. It has no effect.
    #[serde(rename = "logParsingInterval")]
    #[schemars(range(min = 1))]
    _log_parsing_interval: Option<u64>,
    /// Accepted for older files. It has no effect.
    #[serde(rename = "dataHashTimeLimit")]
    #[schemars(range(min = 1))]
    _data_hash_time_limit: Option<u64>,
}

/// Ceilings on a whole run. Where the hank has one too, the lower applies.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BudgetKeys {
    /// US dollars.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub max_dollars: Option<f64>,
    /// Seconds.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub max_time_seconds: Option<f64>,
    pub unpriced_models: Option<UnpricedModels>,
}

/// How sentinels are run.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SentinelKeys {
    /// Whether a sentinel's conversation is saved to disk. The default is true.
    pub enable_persistence: Option<bool>,
    /// How long startup waits for the providers' health checks. The default is 2000.
    #[schemars(range(min = 1))]
    pub health_check_grace_period_ms: Option<u64>,
    /// Whether startup waits for all of them.
    pub wait_for_all_health_checks: Option<bool>,
    /// How long a codon's end waits for its sentinels' last calls. The default is 60000.
    #[schemars(range(min = 1, max = 3_600_000))]
    pub drain_timeout_ms: Option<u64>,
}

/// OpenTelemetry traces. Nothing is sent unless an endpoint is named.
#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct TelemetryKeys {
    /// With false, no traces are exported, whatever else asks for them.
    pub enabled: Option<bool>,
    /// An OTLP/HTTP collector, such as "http://localhost:4318".
    pub endpoint: Option<String>,
    /// Whether traces are printed to stderr instead of being sent.
    pub debug: Option<bool>,
}

impl SettingsFile {
    /// Its `context` blocks, strongest first.
    pub(super) fn context_blocks(&self) -> impl Iterator<Item = ContextKeys> {
        self.context.clone().into_iter().chain(self.other_tools.blocks())
    }

    pub(super) fn of_flags(flags: &super::Flags) -> Self {
        let flags = flags.clone();
        Self {
            port: flags.port,
            host: flags.host,
            token: flags.token,
            idle_timeout: flags.idle_timeout,
            autostart: flags.autostart,
            without_proxy: flags.without_proxy,
            anthropic_base_url: flags.anthropic_base_url,
            model: flags.model,
            harness: flags.harness,
            guardrails: GuardrailKeys {
                sandbox: SandboxKeys { enabled: flags.sandbox, ..SandboxKeys::default() },
                ..GuardrailKeys::default()
            },
            output_directory: flags.output_directory,
            shim_idle_timeout: flags.shim_idle_timeout,
            ignore_rig_failures: flags.ignore_rig_failures,
            context: flags
                .economy
                .then(|| ContextKeys { enabled: Some(true), ..Default::default() }),
            budget: BudgetKeys {
                max_dollars: flags.max_cost,
                max_time_seconds: flags.max_time,
                unpriced_models: None,
            },
            ..Self::default()
        }
    }

    pub(super) fn of_overrides(overrides: &crate::hank::config::hank::Overrides) -> Self {
        let budget = overrides.budget.as_ref();
        Self {
            model: overrides.model.clone(),
            harness: overrides.harness,
            shim_idle_timeout: overrides.shim_idle_timeout,
            wait_for_quota_seconds: overrides.wait_for_quota_seconds,
            sentinel: overrides.sentinel,
            context: overrides.context.clone(),
            budget: BudgetKeys {
                max_dollars: budget.and_then(|budget| budget.max_dollars),
                max_time_seconds: budget.and_then(|budget| budget.max_time_seconds),
                unpriced_models: None,
            },
            ..Self::default()
        }
    }
}

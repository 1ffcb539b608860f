//! One step that is no loop, from what was written to what runs.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Loader;
use super::agents::{Agent, Agents};
use super::environments::shown;
use super::outline::WrittenCodon;
use super::prompts::Prompts;
use super::record::record;
use crate::hank::config::{At, Context, hank, hank_subject, seconds};
use crate::hank::plan::{
    self, Caps, Codon, CodonSummary, Extension, Format1Hashes, Globs, OnFailure, Prompt, Toolset,
    Variable, Work,
};
use crate::model::catalog::moves_a_provider;
use crate::support::digest::{Sha256, sha256};

/// An unattended run must not wait for ever, and a build or a suite of tests may take long.
const COMMAND_TIMEOUT_SECONDS: f64 = 3600.0;

/// The keys that format 1 hashed as what the agent is given.
const INPUT_KEYS: [&str; 8] = [
    "promptFile",
    "promptText",
    "appendSystemPromptFile",
    "appendSystemPromptText",
    "exhaustWithPrompt",
    "rigSetup",
    "env",
    "continuationMode",
];

impl Loader<'_> {
    /// A codon that lacks its agent is not built, but it is still checked.
    pub(super) fn codon(
        &mut self,
        written: &WrittenCodon<'_>,
        hank: &hank::Hank,
        agents: &Agents,
    ) -> Option<Codon> {
        let (agent, on_exceeded) = (agents.of(written), written.on_exceeded(hank));
        let WrittenCodon { spec, at, .. } = written;
        let as_written = at.value()?;
        let mut sorted = as_written.clone();
        sorted.sort_all_objects();
        let mut inputs = Sha256::default();
        for key in INPUT_KEYS {
            inputs.update(sorted[key].to_string());
        }

        let prompts = written.has_agent().then(|| self.prompts(written, &mut inputs));
        let conditions = self.conditions(&spec.when, &spec.unless, at, &written.label);
        let rig = self.rig(written, &mut inputs);
        let inputs = inputs.hex();
        let sources = self.hashes_of_sources(&rig);
        let rig_fingerprint = sha256(format!(
            "{}{}{}{sources}",
            self.params.canonical(),
            sorted["rigSetup"],
            sorted["env"]
        ));
        let outputs = self.outputs(written);
        let checkpointed = self.globs(&spec.checkpointed_files, &at.key("checkpointedFiles"));
        let archive = self.archive_globs(&spec.archive_on_success, &at.key("archiveOnSuccess"));
        let on_failure = self.on_failure(written);
        let mut schemas = String::new();
        let checks = self.checks(written, &outputs, &mut schemas);
        let mut files = schemas.clone();
        let sentinels = self.sentinels(written, &mut files);
        let rules = self.hank_rules(written);
        let (sandbox, permissions) = self.sandbox(written, agent, rules);
        let mut toolset = Toolset {
            withheld: self.withheld(&spec.env),
            needs_gateway: self.inputs.flags.worker.is_some(),
            asked_for: self.asked_for(&spec.env),
            permissions,
            denials: self.permissions.denials.clone(),
            ..Toolset::default()
        };
        let mut context = None;
        if written.has_agent() {
            [toolset.operators_judge, toolset.hanks_judge] = self.judges(written);
            (toolset.picked, toolset.servers) = self.tools_and_servers(written);
            context = self.context(written);
        }
        let mut digests = self.digests(written, &sorted, prompts.as_ref(), &sources, &files);
        let summary = prompts.as_ref().map(|it| it.summary.clone()).unwrap_or_default();
        let summary = CodonSummary { env: self.variables(written), ..summary };

        let work = match written.work {
            hank::Work::Agent => Work::Agent(self.planned_agent(written, agent?, prompts?)),
            hank::Work::Command(step) => {
                let timeout = step.timeout_seconds.or(Some(COMMAND_TIMEOUT_SECONDS));
                let lead = format!("{}: ", written.label);
                Work::Command(self.shell_command(&step.run, timeout, &at.key("run"), &lead))
            }
            hank::Work::ForEach(keys) => {
                self.for_each(written, keys, hank, agents, &mut digests)?
            }
            hank::Work::Parallel(keys) => self.parallel(written, keys, hank, agents, &mut digests),
            hank::Work::Hank(keys) => self.hank_step(written, keys, hank, agents, &mut digests)?,
        };
        let (budget, model) = (written.budget(), agent.map(|agent| agent.record.clone()));
        let codon = Codon {
            id: spec.id.as_str().into(),
            name: spec.name.clone(),
            keys: Arc::clone(spec),
            params: self.params.clone(),
            work,
            conditions,
            continues_previous: written.continues(),
            rig,
            checkpointed,
            command_env: self.command_env(&spec.env),
            toolset: Arc::new(toolset),
            sandbox,
            outputs,
            archive,
            on_failure,
            extension: written.extension_prompt().map(|prompt| Extension {
                written: prompt.into(),
                prompt: Prompt::text(prompt),
                max: spec.max_extensions(),
            }),
            context,
            fills_context: written.extension_prompt().is_some()
                || written.loops.iter().any(|(it, _)| super::sequence::ends_on_full_context(it)),
            caps: Caps {
                dollars: budget.max_dollars,
                time: budget.max_time_seconds.map(seconds),
                output_tokens: budget.max_output_tokens,
                context_tokens: budget.max_context_tokens,
                on_exceeded,
            },
            sentinels,
            checks,
            quota_wait: (spec.wait_for_quota_seconds.map(|limit| seconds(limit.into())))
                .or(self.settings.wait_for_quota)
                .filter(|limit| !limit.is_zero()),
            outage_wait: self.settings.wait_for_outage,
            digests,
            format_1: Format1Hashes { whole: sha256(format!("{sorted}{inputs}{schemas}")), inputs },
            rig_fingerprint,
            record: Arc::new(record(as_written, spec, model, &self.dir.path)),
            summary,
        };
        self.check_abilities(written, &codon);
        Some(codon)
    }

    fn planned_agent(
        &mut self,
        written: &WrittenCodon<'_>,
        agent: &Agent,
        prompts: Prompts,
    ) -> plan::Agent {
        self.check_web_search(written, agent);
        plan::Agent {
            model: agent.model.clone(),
            harness: agent.harness,
            prompt: prompts.user,
            system_prompt: prompts.system,
            env: agent.env.clone(),
            envs: agent.envs.clone(),
            has_only_a_login: agent.has_only_a_login,
            fallbacks: agent.fallbacks.clone(),
            idle_timeout: (written.spec.shim_idle_timeout.map(|limit| seconds(limit.into())))
                .or(self.settings.shim_idle_timeout),
        }
    }

    fn context(&mut self, written: &WrittenCodon<'_>) -> Option<Arc<Context>> {
        for key in ["autoMemory", "autoDream", "cerebrum"] {
            let at = written.at.key("context").key(key);
            if at.value().is_some() {
                self.refuse_key(&at, "applies to a whole run", "move it to overrides.context");
            }
        }
        self.settings.context.resolve(written.spec.context.as_ref()).map(Arc::new)
    }

    fn on_failure(&mut self, written: &WrittenCodon<'_>) -> OnFailure {
        let WrittenCodon { spec, at, label, .. } = written;
        let policy = spec.on_failure.unwrap_or(hank::OnFailure::Abort);
        if spec.retry_config.is_some()
            && policy != hank::OnFailure::Retry
            && !at.key("onFailure").is_faulty()
        {
            let message = "retryConfig can only be used when onFailure is 'retry'";
            self.refuse_key(&at.key("retryConfig"), message, "add \"onFailure\": \"retry\"");
        }
        if written.in_loop() && written.has_agent() && policy == hank::OnFailure::Abort {
            let verb = if spec.on_failure.is_some() { "uses" } else { "defaults to" };
            self.report.warn(format!(
                "{label}: loop codon {verb} 'onFailure: abort', so one failed iteration ends the run"
            ));
        }
        let retry = spec.retry_config.unwrap_or_default();
        match policy {
            hank::OnFailure::Abort => OnFailure::Abort,
            hank::OnFailure::Ignore => OnFailure::Ignore,
            hank::OnFailure::Retry => OnFailure::Retry {
                max_retries: retry.max_attempts.unwrap_or(3),
                delay: Duration::from_millis(retry.delay_ms.unwrap_or(1000)),
                max_delay: Duration::from_millis(retry.max_delay_ms.unwrap_or(60_000)),
            },
        }
    }

    /// The codon's `env` for display, in the order written.
    fn variables(&mut self, written: &WrittenCodon<'_>) -> Vec<Variable> {
        let at = written.at.key("env");
        let mut variables = Vec::new();
        for (name, value) in at.value().and_then(Value::as_object).into_iter().flatten() {
            let value = value.as_str().unwrap_or_default();
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                let help = "a name cannot be empty or hold =, and neither part can hold NUL";
                self.refuse_key(&at.key(name), "is not a valid environment variable", help);
            }
            if moves_a_provider(name) && self.is_on_or_for_workers() {
                let help = "set it on the workers instead";
                self.refuse_key(
                    &at.key(name),
                    "would send a worker's key to another address",
                    help,
                );
            }
            variables.push(shown(name, value));
        }
        variables
    }

    pub(super) fn globs(&mut self, patterns: &[String], list: &At<'_>) -> Globs {
        for (index, pattern) in patterns.iter().enumerate() {
            if leaves_workspace(pattern) {
                let at = list.index(index);
                let warning = "selects nothing, because globs stay inside the workspace";
                self.report
                    .warn_in(at.place(), format!("{}: \"{pattern}\" {warning}", hank_subject(&at)));
            }
        }
        Globs::new(patterns).unwrap_or_else(|error| {
            let help = "simplify it, or put a backslash before a character that is plain text";
            self.refuse_key(&list.index(error.index), &error.to_string(), help);
            Globs::default()
        })
    }

    pub(super) fn archive_globs(&mut self, patterns: &[String], list: &At<'_>) -> Globs {
        for (index, pattern) in patterns.iter().enumerate() {
            if pattern.is_empty() || leaves_workspace(pattern) {
                let message = "Archive paths must be relative, non-empty and free of '..'";
                self.refuse_key(&list.index(index), message, "give a path inside the workspace");
            }
        }
        self.globs(patterns, list)
    }
}

pub(super) fn leaves_workspace(pattern: &str) -> bool {
    pattern.starts_with('/') || pattern.split('/').any(|name| name == "..")
}

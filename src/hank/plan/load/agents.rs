//! Each codon's model and harness, and the self-test of what they need.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::Loader;
use super::outline::{Outline, WrittenCodon};
use crate::hank::config::hank::{Overrides, TerminateOn};
use crate::hank::config::{At, Place, Stage, hank_subject};
use crate::hank::harnesses::{HarnessChoice, HarnessKind};
use crate::hank::plan::{Access, Fallback, ModelUse};
use crate::model::catalog::{Api, Model, Resolved, check_credentials};
use crate::support::process::Environment;

pub struct Agent {
    pub model: Arc<Model>,
    /// The model as `state.json` shows it.
    pub record: Value,
    pub harness: HarnessKind,
    pub env: Environment,
    pub envs: BTreeMap<HarnessKind, Environment>,
    pub has_only_a_login: bool,
    pub fallbacks: Vec<Fallback>,
}

/// By the codon's ordinal. One whose model is at fault has none.
pub struct Agents(BTreeMap<usize, Agent>);

impl Agents {
    pub fn of(&self, codon: &WrittenCodon<'_>) -> Option<&Agent> {
        self.0.get(&codon.ordinal)
    }
}

impl Loader<'_> {
    pub(super) fn choose_agents(&mut self, outline: &Outline<'_>, overrides: &Overrides) -> Agents {
        let mut agents = Agents(BTreeMap::new());
        for (before, codon) in outline.with_branches().into_iter().flat_map(Outline::agents_in_turn)
        {
            let before = before.filter(|_| codon.continues());
            let previous = before.and_then(|before| agents.of(before));
            let agent =
                self.where_it_runs(codon, |loader| loader.agent(codon, previous, overrides));
            let Some(agent) = agent else { continue };
            if let Some((before, previous)) = before.zip(previous) {
                let starts_loop = codon.loops_without(before).next().is_some();
                self.check_continuation(codon, &agent, previous, starts_loop);
            }
            agents.0.insert(codon.ordinal, agent);
        }
        // From its second iteration on, a loop's first codon follows its last.
        for repeated in outline.with_branches().into_iter().flat_map(Outline::loops) {
            if !matches!(
                repeated.spec.terminate_on,
                TerminateOn::IterationLimit { limit: 1 }
                    | TerminateOn::CommandSucceeds { limit: 1, .. }
            ) && let [first, .., last] = repeated.agents()[..]
                && first.continues()
                && let (Some(agent), Some(previous)) = (agents.of(first), agents.of(last))
            {
                self.check_continuation(first, agent, previous, true);
            }
        }
        let heading = format!("Self-test failed for {} model(s):", self.failed_models.len());
        self.report.heading(Stage::SelfTest, heading);
        agents
    }

    /// `continued` is the agent whose conversation this codon goes on with.
    fn agent(
        &mut self,
        codon: &WrittenCodon<'_>,
        continued: Option<&Agent>,
        overrides: &Overrides,
    ) -> Option<Agent> {
        let env = self.environments.for_builtin(&codon.spec.env);
        let resolved = self.resolve_model(codon, &env);
        let fallback_models = self.resolve_fallbacks(codon, overrides, &env);
        let resolved = resolved?;
        let record = resolved.record();
        let harness = self.harness(codon, &resolved.model, continued, &env);
        let provider = &resolved.model.provider;
        let envs = (HarnessKind::FIXED.into_iter().filter(|kind| kind.can_run(&resolved.model)))
            .map(|kind| (kind, self.environments.for_harness(kind, &codon.spec.env, provider)))
            .collect();
        let has_only_a_login =
            harness.outside().is_some() && check_credentials(provider, &env).is_err();
        let own_env = env;
        let (model, env) =
            self.prepare_model(&codon.spec.env, resolved, harness, self.model_place(codon));

        let mut fallbacks: Vec<Fallback> = Vec::new();
        for (at, resolved) in fallback_models {
            let next = &resolved.model;
            let previous = fallbacks.last().map_or(harness, |last| last.harness);
            let on_plan = self.harness_of_plan(next, &own_env);
            let next_harness = on_plan.unwrap_or(if previous.suits(next) {
                previous
            } else {
                HarnessKind::Builtin
            });
            // A list for the whole hank, or `--model`, may well name the codon's own model. A key
            // and a plan are two ways to reach it, each with its own limit.
            let changes_payer = |earlier: &Model| match earlier.is_on_login {
                true => !next.wants_plan && check_credentials(&next.provider, &own_env).is_ok(),
                false => on_plan.is_some(),
            };
            let is_next =
                |earlier: &Model| earlier.full_id() == next.full_id() && !changes_payer(earlier);
            if !is_next(&model) && !fallbacks.iter().any(|earlier| is_next(&earlier.model)) {
                let (model, agent_env) =
                    self.prepare_model(&codon.spec.env, resolved, next_harness, at.place());
                fallbacks.push(Fallback { model, harness: next_harness, agent_env });
            }
        }
        Some(Agent { model, record, harness, env, envs, has_only_a_login, fallbacks })
    }

    /// The agent that can bill a fallback to the plan that its name asks for, whichever the codon
    /// runs on. Only `--harness builtin` and its variable rule that out.
    fn harness_of_plan(&mut self, model: &Model, env: &Environment) -> Option<HarnessKind> {
        let is_allowed = self.inputs.access == Access::Live
            && self.settings.forced_harness != Some(HarnessChoice::Named(HarnessKind::Builtin));
        let best = (model.wants_plan && is_allowed).then(|| self.best_harness(model, env));
        best.filter(|harness| harness.outside().is_some())
    }

    /// A model that the runtime calls for itself, with the environment that holds its key.
    pub(super) fn side_model(
        &mut self,
        name: &str,
        own_env: &BTreeMap<String, String>,
        at: &At<'_>,
    ) -> Option<(Arc<Model>, Environment)> {
        let env = self.environments.for_builtin(own_env);
        let resolved = self.resolve_name(name, &env, hank_subject(at), at.place())?;
        Some(self.prepare_model(own_env, resolved, HarnessKind::Builtin, at.place()))
    }

    /// Self-tests a model and adds it to the summary. Returns it with its agent's environment.
    fn prepare_model(
        &mut self,
        own_env: &BTreeMap<String, String>,
        Resolved { mut model, warnings, provenance, .. }: Resolved,
        harness: HarnessKind,
        place: Option<Place>,
    ) -> (Arc<Model>, Environment) {
        warnings.iter().for_each(|warning| self.report.warn(warning));
        let full_env = self.environments.for_builtin(own_env);
        let env = self.environments.for_harness(harness, own_env, &model.provider);
        if self.inputs.access == Access::Live {
            self.choose_who_pays(&mut model, harness, &full_env);
        }
        if self.inputs.access == Access::Live && self.needs_credentials() {
            // Check credentials in the full environment, since an outside agent's lacks the
            // variables that only say where a key is.
            let keys = if model.provider.api == Api::Bedrock { &env } else { &full_env };
            self.self_test(place, &model, harness, keys);
        }

        let (model, written) = (Arc::new(model), provenance.requested_as.clone());
        let models = &mut self.summary.models;
        if !models.iter().any(|known| known.written == written && known.harness == harness) {
            models.push(ModelUse { written, model: model.clone(), provenance, harness });
        }
        (model, env)
    }

    fn resolve_model(&mut self, codon: &WrittenCodon<'_>, env: &Environment) -> Option<Resolved> {
        let (global, at) = (self.settings.model.as_ref(), codon.at.key("model"));
        let Some(written) = global.or(codon.spec.model.as_ref()) else {
            self.refuse_key(&at, "Required", "add a \"model\", such as \"haiku\", or pass --model");
            return None;
        };
        let subject = if global.is_some() { "Global model".into() } else { hank_subject(&at) };
        self.resolve_name(written, env, subject, self.model_place(codon))
    }

    /// The codon's own list, even an empty one, replaces the hank's.
    fn resolve_fallbacks<'a>(
        &mut self,
        codon: &WrittenCodon<'a>,
        overrides: &Overrides,
        env: &Environment,
    ) -> Vec<(At<'a>, Resolved)> {
        let (owner, names) = match &codon.spec.fallback_models {
            Some(own) => (codon.at.clone(), own),
            None => (codon.at.root().key("overrides"), &overrides.fallback_models),
        };
        let resolve = |(index, written): (usize, &String)| {
            let at = owner.key("fallbackModels").index(index);
            let resolved = self.resolve_name(written, env, hank_subject(&at), at.place())?;
            Some((at, resolved))
        };
        names.iter().enumerate().filter_map(resolve).collect()
    }

    /// A name that several codons share has one `subject`, and is reported once.
    fn resolve_name(
        &mut self,
        written: &str,
        env: &Environment,
        subject: String,
        place: Option<Place>,
    ) -> Option<Resolved> {
        let unknown = match self.catalog.resolve_in(written, env) {
            Ok(resolved) => return Some(resolved),
            Err(unknown) => unknown,
        };
        let message = format!("{subject}: Invalid model '{written}': {}", unknown.message);
        let help = match &unknown.suggestions[..] {
            [] => "`hankweave --models` lists the names".into(),
            names => format!("did you mean \"{}\"?", names.join("\" or \"")),
        };
        if self.unknown_models.insert(subject) {
            self.report.error_in(Stage::Shape, place, message).help(help);
        }
        None
    }

    fn model_place(&self, codon: &WrittenCodon<'_>) -> Option<Place> {
        match self.settings.model {
            Some(_) => self.global_model_place.clone(),
            None => codon.at.key("model").place(),
        }
    }

    fn harness(
        &mut self,
        codon: &WrittenCodon<'_>,
        model: &Model,
        continued: Option<&Agent>,
        env: &Environment,
    ) -> HarnessKind {
        if self.inputs.access != Access::Live {
            return HarnessKind::Builtin;
        }
        let named = self.settings.forced_harness.or(codon.spec.harness);
        let choice = match (named, continued.map(|agent| agent.harness)) {
            // Where the conversation's harness cannot go on, `check_continuation` says so.
            (None | Some(HarnessChoice::Auto), Some(earlier)) => {
                return if earlier.can_run(model) { earlier } else { HarnessKind::Builtin };
            }
            _ => named.unwrap_or(self.settings.harness),
        };
        let HarnessChoice::Named(harness) = choice else { return self.best_harness(model, env) };
        let Some(agent) = harness.outside().filter(|_| !harness.can_run(model)) else {
            return harness;
        };
        let message = format!(
            "{}: harness \"{harness}\" cannot run model '{}'",
            codon.label,
            model.full_id()
        );
        let (title, models) = (harness.title(), agent.models);
        let help = format!("{title} runs {models} only; use the harness \"auto\"");
        self.report.error(Stage::Rules, &codon.at.key("harness"), message).help(help);
        HarnessKind::Builtin
    }

    /// The reference does not check a loop's first codon, so a change of model there, and a change
    /// of provider anywhere, are only warnings.
    fn check_continuation(
        &mut self,
        codon: &WrittenCodon<'_>,
        agent: &Agent,
        previous: &Agent,
        starts_loop: bool,
    ) {
        let (now, before) = (agent.model.full_id(), previous.model.full_id());
        let lead = format!("{}: Cannot use continuationMode \"continue-previous\"", codon.label);
        let at = codon.at.key("continuationMode");
        if agent.model.id != previous.model.id && !starts_loop {
            let message =
                format!("{lead} when model differs from previous codon ({before}, then {now})");
            self.report
                .error(Stage::Rules, &at, message)
                .help("use one model for both, or \"fresh\"");
        } else if agent.harness != previous.harness {
            let message = format!("{lead} when harness differs from previous codon");
            let help = "set the same \"harness\" on both, or use \"fresh\"";
            self.report.error(Stage::Rules, &at, message).help(help);
        } else if now != before {
            self.report
                .warn(format!("{}: continues on {now} a conversation of {before}", codon.label));
        }
    }
}

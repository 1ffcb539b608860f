//! Who gets which environment variables.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::hank::harnesses::{HarnessKind, Variables};
use crate::hank::plan::Variable;
use crate::model::catalog::{Provider, moves_a_provider};
use crate::support::process::Environment;
use crate::support::secrets::masked;
use crate::support::text::is_listed;

/// After `HANKWEAVE_`, the names that Hankweave itself reads or sets, and the starts of more.
const OWN_NAMES: &str = "TELEMETRY CACHE_DIR RUN_ID CODON_ID ITERATION ITEM";
const OWN_PREFIXES: &str =
    "RUNTIME_ SENTINEL_ TELEMETRY_ TRACE_ REPLAY_ MODEL_CATALOG_ FAULT_ PARAM_";

/// `NAME`, if `variable` is a `HANKWEAVE_NAME` by which a user passes something to a hank's agents.
pub fn passed_name(variable: &str) -> Option<&str> {
    variable.strip_prefix("HANKWEAVE_").filter(|name| !name.is_empty() && !is_own(name))
}

fn is_own(name: &str) -> bool {
    is_listed(OWN_NAMES, name) || OWN_PREFIXES.split(' ').any(|own| name.starts_with(own))
}

pub struct Environments {
    /// The runtime's own, less the stripped variables.
    pub runtime: Environment,
    pub stripped: Vec<String>,
    /// The `HANKWEAVE_` variables without their prefix, `unset` ones included.
    written_overlay: BTreeMap<String, OsString>,
    /// What every child inherits: the runtime's own, less the secrets that are only for us, and
    /// fit for unattended work.
    inherited: Environment,
    /// The settings' `env`, which reaches even an agent that inherits only some variables.
    of_settings: Environment,
    /// The names in `requirements.env`.
    required: BTreeSet<String>,
    /// On a worker, the names in `inherited` whose values are from the run.
    from_sender: BTreeSet<String>,
}

impl Environments {
    pub fn new(env: &Environment, of_settings: &Environment) -> Self {
        let overlay_name = |name: &str| {
            let name = name.strip_prefix("HANKWEAVE_").filter(|name| !name.is_empty())?;
            (!name.starts_with("RUNTIME_") && !name.starts_with("SENTINEL_"))
                .then(|| name.to_owned())
        };
        let written_overlay: BTreeMap<_, _> = env
            .iter()
            .filter_map(|(name, value)| Some((overlay_name(name.to_str()?)?, value.to_owned())))
            .collect();
        let unset = written_overlay.iter().filter(|(_, value)| *value == "unset");
        let stripped: Vec<_> = unset.map(|(name, _)| name.clone()).collect();
        let mut runtime = env.clone().with(of_settings.iter());
        stripped.iter().for_each(|name| runtime.remove(name));
        let inherited = runtime.filtered(|name| {
            !name.starts_with("HANKWEAVE_SENTINEL_") && name != "HANKWEAVE_RUNTIME_TOKEN"
        });
        let mut inherited = inherited.unattended().with(of_settings.iter());
        stripped.iter().for_each(|name| inherited.remove(name));
        let of_settings = of_settings.filtered(|name| !stripped.iter().any(|it| it == name));
        Self {
            runtime,
            stripped,
            written_overlay,
            inherited,
            of_settings,
            required: BTreeSet::new(),
            from_sender: BTreeSet::new(),
        }
    }

    /// Takes the variables of the run that has sent a branch, in place of the worker's. Where a
    /// provider is, and so where its key goes, stays the worker's to say.
    pub fn take_from_sender(&mut self, variables: &BTreeMap<String, String>) {
        for (variable, value) in variables {
            let name = variable.strip_prefix("HANKWEAVE_");
            if moves_a_provider(name.unwrap_or(variable)) || name.is_some_and(is_own) {
                continue;
            }
            self.inherited.set(variable, value);
            match name {
                Some(name) => _ = self.written_overlay.insert(name.into(), value.into()),
                None => _ = self.from_sender.insert(variable.clone()),
            }
        }
    }

    /// A provider's key in the settings' `env` is for the runtime, like one in its environment.
    pub fn keep_from_outside_agents(&mut self, key_variables: &[String]) {
        key_variables.iter().for_each(|name| self.of_settings.remove(name));
    }

    fn overlay(&self) -> impl Iterator<Item = (&String, &OsString)> {
        self.written_overlay.iter().filter(|(_, value)| *value != "unset")
    }

    /// The names that the user passes to the agents.
    pub fn passed_in(&self) -> impl Iterator<Item = &str> {
        self.overlay().map(|(name, _)| name.as_str()).filter(|name| !is_own(name))
    }

    pub fn shown_overlay(&self) -> Vec<Variable> {
        let pairs = self.written_overlay.iter();
        pairs.map(|(name, value)| shown(name, &value.to_string_lossy())).collect()
    }

    /// Whether `name` is set. One that only the overlay sets now reaches commands too, since the
    /// hank says that it needs it.
    pub fn require(&mut self, name: &str) -> bool {
        self.required.insert(name.into());
        if self.from_sender.contains(name) {
            return true;
        } else if let Some(value) = self.runtime.get(name) {
            // Such as a `GIT_ASKPASS` that answers by itself.
            if Environment::is_replaced_when_unattended(name) {
                self.inherited.set(name, value);
            }
            return true;
        }
        let value = self.overlay().find(|(set, value)| *set == name && !value.is_empty());
        let value = value.map(|(_, value)| value.clone());
        value.map(|value| self.inherited.set(name, value)).is_some()
    }

    /// Whether the overlay or `requirements.env` names it.
    pub fn is_asked_for(&self, name: &str) -> bool {
        self.required.contains(name) || self.written_overlay.contains_key(name)
    }

    /// For the built-in agent, before its codon's `env`.
    pub fn for_agents(&self) -> Environment {
        self.inherited.clone().with(self.overlay())
    }

    pub fn for_builtin(&self, own: &BTreeMap<String, String>) -> Environment {
        self.for_agents().with(own)
    }

    pub fn for_commands(&self, own: &BTreeMap<String, String>) -> Environment {
        self.inherited.clone().with(own)
    }

    /// All that the agent of a codon whose `env` is `own` gets on this harness.
    pub fn for_harness(
        &self,
        harness: HarnessKind,
        own: &BTreeMap<String, String>,
        provider: &Provider,
    ) -> Environment {
        let Some(agent) = harness.outside() else { return self.for_builtin(own) };
        let (runtime, inherited) = (&self.runtime, &self.inherited);
        let overlay = self.overlay().collect();
        let env = (agent.environment)(&Variables { runtime, inherited, overlay, own }, provider);
        self.of_settings.clone().with(env.iter())
    }
}

pub fn shown(name: &str, value: &str) -> Variable {
    Variable { name: name.into(), shown: masked(name, value) }
}

#[derive(Debug, thiserror::Error)]
#[error("needs the variable {0}, which is not set")]
pub struct Unset(String);

impl Unset {
    pub const HELP: &str = "set it, or give a default with ${NAME:-default}";
}

/// Replaces each `${NAME}` and `${NAME:-default}`.
pub fn expand(text: &str, env: &Environment) -> Result<String, Unset> {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{(\w+)(?::-([^}]*))?\}").expect("the pattern is valid"));
    let mut missing = None;
    let expanded = VARIABLE.replace_all(text, |found: &Captures| {
        let value = env.get(&found[1]).or(found.get(2).map(|default| default.as_str()));
        missing = missing.take().or(value.is_none().then(|| found[1].to_owned()));
        value.unwrap_or_default().to_owned()
    });
    missing.map_or(Ok(expanded.into_owned()), |name| Err(Unset(name)))
}

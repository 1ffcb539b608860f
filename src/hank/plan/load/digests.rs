//! Digests of what can change a codon's result. Any other edit does not make it run again.

use std::path::Path;
use std::sync::LazyLock;

use serde_json::{Map, Value};

use super::Loader;
use super::outline::WrittenCodon;
use super::prompts::Prompts;
use crate::hank::config::hank::Requirements;
use crate::hank::config::keys_outside_digest;
use crate::hank::plan::{Digests, Rendered, RigAction, RigStep, VariableDigests};
use crate::support::digest::short;
use crate::support::secrets::{Masker, Named, Secret, named};

/// Every key that is not marked where it is declared counts, so a new one is safe by default.
static IGNORED_IN_CODON: LazyLock<Vec<&str>> = LazyLock::new(|| keys_outside_digest("Codon"));
static IGNORED_IN_OVERRIDES: LazyLock<Vec<&str>> =
    LazyLock::new(|| keys_outside_digest("Overrides"));
/// These keys count by the prompt text that they yield, not by their values.
const PROMPT_KEYS: [&str; 4] =
    ["promptFile", "promptText", "appendSystemPromptFile", "appendSystemPromptText"];
const SETUP_KEYS: [&str; 4] = ["rigSetup", "env", "continuationMode", "exhaustWithPrompt"];
/// Keys of other steps than codons. They are limits, or count by the steps in them.
const STEP_KEYS: [&str; 8] = [
    "timeoutSeconds",
    "concurrency",
    "maxFailures",
    "branchBudget",
    "allowEmpty",
    "codons",
    "branches",
    "onConflict",
];
/// These have a digest of their own.
const CONDITION_KEYS: [&str; 2] = ["when", "unless"];

impl Loader<'_> {
    /// Those of all that `rig` copies, joined.
    pub(super) fn hashes_of_sources(&self, rig: &[RigStep]) -> String {
        let hashes = rig.iter().filter_map(|step| match &step.action {
            RigAction::Copy { from, .. } => self.source_hashes.get(from).map(String::as_str),
            RigAction::Command(_) => None,
        });
        hashes.collect()
    }

    /// `written` is the codon with its keys sorted, `sources` the hashes of its rig's sources, and
    /// `files` the text of the schemas and sentinels that it refers to.
    pub(super) fn digests(
        &self,
        codon: &WrittenCodon<'_>,
        written: &Value,
        prompts: Option<&Prompts>,
        sources: &str,
        files: &str,
    ) -> Digests {
        let mut written = written.clone();
        let mut doubtful = String::new();
        for (name, value) in written["env"].as_object_mut().into_iter().flatten() {
            if named(name) == Some(Named::Suspect) {
                doubtful += &short(value.to_string());
            }
            let secret = Secret::guess(name, value.as_str().unwrap_or_default());
            Masker::default().with(secret).value(value);
        }
        let command = written["run"].as_str().unwrap_or_default();
        let setup = SETUP_KEYS.map(|key| written[key].to_string()).concat() + command;
        // A prompt that cannot be read has been reported.
        let render = |prompt: &crate::hank::plan::Prompt| {
            prompt.render(Path::new(""), &Default::default()).ok()
        };
        let system = prompts.and_then(|it| render(it.system.as_ref()?));
        let user = prompts.and_then(|it| render(&it.user));
        let steps = codon.loops.iter().map(|(_, at)| at).chain([&codon.at]);
        let conditions: String =
            steps.filter_map(|at| self.condition_texts.get(at.pointer())).map(short).collect();
        // The hank's `overrides` are about agents, but for the sandbox.
        let overrides = match prompts {
            Some(_) => with_effect(&self.overrides, &IGNORED_IN_OVERRIDES),
            None => self.overrides["sandbox"].clone(),
        };
        Digests {
            doubtful,
            conditions,
            prompts: user.map(|user| Rendered::digest(&user, system.as_ref())).unwrap_or_default(),
            setup: short(setup + sources),
            definition: short(format!(
                "{}{overrides}{files}",
                with_effect(&written, &IGNORED_IN_CODON)
            )),
        }
    }

    /// Secrets are masked before hashing: a new key is no new input, and a digest would help to
    /// guess a short password.
    pub(super) fn variable_digests(
        &self,
        requirements: &Requirements,
        secrets: &[Secret],
    ) -> VariableDigests {
        let required: Vec<_> = requirements.env.iter().map(|name| name.trim()).collect();
        let names: Vec<_> = required.iter().copied().chain(self.environments.passed_in()).collect();
        let mut digests = VariableDigests::default();
        if names.is_empty() {
            return digests;
        }
        let masker = Masker::default().with(secrets.iter().cloned());
        let readers =
            [self.environments.for_agents(), self.environments.for_commands(&Default::default())];
        for name in names {
            let values = readers.each_ref().map(|env| env.get(name).unwrap_or_default()).join("\0");
            let masked = short(masker.text(&values).as_bytes());
            let is_required = required.contains(&name);
            let possible = match named(name) {
                Some(Named::Suspect) => Some(short(&values)),
                None if !is_required => Some(masked.clone()),
                _ => None,
            };
            digests.inputs.extend(is_required.then(|| (name.into(), masked)));
            digests.possible_inputs.extend(possible.map(|digest| (name.into(), digest)));
        }
        digests
    }
}

fn with_effect(keys: &Value, ignored: &[&str]) -> Value {
    let counts = |key: &str| {
        !ignored.contains(&key)
            && !PROMPT_KEYS.contains(&key)
            && !SETUP_KEYS.contains(&key)
            && !CONDITION_KEYS.contains(&key)
            && !STEP_KEYS.contains(&key)
    };
    let all = keys.as_object().into_iter().flatten();
    let kept: Map<_, _> =
        all.filter(|(key, _)| counts(key)).map(|(key, it)| (key.clone(), it.clone())).collect();
    let mut kept = Value::Object(kept);
    kept.sort_all_objects();
    kept
}

//! The secrets that a run knows of, and those that its tools must not get.

use std::collections::BTreeMap;

use super::Loader;
use super::outline::Outline;
use crate::model::catalog::Api;
use crate::support::process::Environment;
use crate::support::secrets::Secret;

/// Without Bedrock or an object store, these are there for the hank's own work.
const AWS_KEYS: [&str; 4] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
];

/// Claude Code inherits these by their prefix.
const OTHER_ANTHROPIC_KEYS: [&str; 4] = [
    "ANTHROPIC_ADMIN_KEY",
    "ANTHROPIC_AWS_API_KEY",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_FOUNDRY_AUTH_TOKEN",
];

/// With these a command could give work to every worker, and read every run's files.
const CLUSTER_KEYS: &str = "TEMPORAL_API_KEY TEMPORAL_TLS_CLIENT_KEY_DATA \
    TEMPORAL_GRPC_META_AUTHORIZATION GOOGLE_SERVICE_ACCOUNT_KEY AZURE_STORAGE_ACCOUNT_KEY \
    AZURE_STORAGE_ACCESS_KEY AZURE_STORAGE_SAS_KEY AZURE_STORAGE_TOKEN AZURE_CLIENT_SECRET";

impl Loader<'_> {
    fn key_variables(&self) -> Vec<String> {
        let mut names = self.catalog.key_variables();
        names.extend(OTHER_ANTHROPIC_KEYS.map(String::from));
        if self.summary.models.iter().any(|used| used.model.provider.api == Api::Bedrock) {
            names.extend(AWS_KEYS.map(String::from));
        }
        names.extend(self.cluster_keys().map(String::from));
        names
    }

    /// On a worker they are there for the worker itself.
    fn cluster_keys(&self) -> impl Iterator<Item = &'static str> {
        let is_on_worker = self.inputs.flags.worker.is_some();
        CLUSTER_KEYS.split_whitespace().chain(AWS_KEYS).filter(move |_| is_on_worker)
    }

    /// For the rigs, checks and commands of a codon whose `env` is `own`.
    pub(super) fn command_env(&self, own: &BTreeMap<String, String>) -> Environment {
        let mut env = self.environments.for_commands(own);
        self.cluster_keys()
            .filter(|name| !self.is_passed(name, own))
            .for_each(|name| env.remove(name));
        env
    }

    /// Whether anything asks to pass the variable to a codon whose `env` is `own`.
    fn is_passed(&self, name: &str, own: &BTreeMap<String, String>) -> bool {
        own.contains_key(name) || self.environments.is_asked_for(name)
    }

    /// The key variables that nothing asks to pass to a codon whose `env` is `own`.
    pub(super) fn withheld(&self, own: &BTreeMap<String, String>) -> Vec<String> {
        let mut names = self.key_variables();
        names.retain(|name| !self.is_passed(name, own));
        names
    }

    /// The key variables that are passed to the codon, with their values.
    pub(super) fn asked_for(&self, own: &BTreeMap<String, String>) -> Environment {
        let (env, withheld) = (self.environments.for_builtin(own), self.withheld(own));
        let names = self.key_variables().into_iter().filter(|name| !withheld.contains(name));
        names.filter_map(|name| Some((name.clone(), env.get(&name)?))).collect()
    }

    pub(super) fn secrets(&self, outline: &Outline<'_>) -> Vec<Secret> {
        let key_variables = self.key_variables();
        let mut secrets = Secret::all_in(self.environments.runtime.iter(), &key_variables);
        for codon in outline.all_codons() {
            secrets.extend(Secret::all_in(&codon.spec.env, &key_variables));
        }
        secrets.extend(self.found_secrets.iter().cloned());
        let written = self.catalog.written_keys().into_iter();
        secrets.extend(written.filter_map(|(id, key)| Secret::key(&format!("{id}.key"), &key)));
        secrets.extend(self.settings.token.iter().filter_map(|token| Secret::key("token", token)));
        secrets
    }
}

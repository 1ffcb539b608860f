//! Who gets which environment variables.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::hank::plan::Variable;
use crate::model::catalog::{Api, Provider, google};
use crate::support::process::Environment;
use crate::support::secrets::masked;

const ANTHROPIC_API: &str = "https://api.anthropic.com";

/// All that Claude Code inherits, beside `CLAUDE_CODE_*` and `ANTHROPIC_*`.
const FOR_CLAUDE: &str = "PATH HOME USER SHELL TMPDIR LANG LC_ALL CLAUDE_CONFIG_DIR HTTP_PROXY \
    HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy NODE_EXTRA_CA_CERTS \
    SSL_CERT_FILE SSL_CERT_DIR HW_INTERNAL_CLAUDE_LEGACY_AUTH";

const FOR_BEDROCK: &str = "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN \
    AWS_BEARER_TOKEN_BEDROCK AWS_PROFILE AWS_REGION AWS_DEFAULT_REGION AWS_CONFIG_FILE \
    AWS_SHARED_CREDENTIALS_FILE AWS_ROLE_ARN AWS_ROLE_SESSION_NAME AWS_WEB_IDENTITY_TOKEN_FILE \
    AWS_CONTAINER_CREDENTIALS_RELATIVE_URI AWS_CONTAINER_CREDENTIALS_FULL_URI \
    AWS_CONTAINER_AUTHORIZATION_TOKEN AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE AWS_CA_BUNDLE \
    AWS_EC2_METADATA_DISABLED";

/// After `HANKWEAVE_`, these begin the names that Hankweave itself reads or sets.
const OWN_NAMES: &str = "RUNTIME_ SENTINEL_ TELEMETRY TRACE_ REPLAY_ MODEL_CATALOG_ FAULT_ CACHE_DIR \
    RUN_ID CODON_ID ITERATION";

/// `NAME`, if `variable` is a `HANKWEAVE_NAME` by which a user passes something to a hank's agents.
pub fn passed_name(variable: &str) -> Option<&str> {
    variable.strip_prefix("HANKWEAVE_").filter(|name| !name.is_empty() && !is_own(name))
}

fn is_own(name: &str) -> bool {
    OWN_NAMES.split(' ').any(|own| name.starts_with(own))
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
    /// The names in `requirements.env`.
    required: BTreeSet<String>,
}

impl Environments {
    pub fn new(env: &Environment) -> Self {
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
        let mut runtime = env.clone();
        stripped.iter().for_each(|name| runtime.remove(name));
        let inherited = filtered(&runtime, |name| {
            !name.starts_with("HANKWEAVE_SENTINEL_") && name != "HANKWEAVE_RUNTIME_TOKEN"
        });
        let mut inherited = inherited.unattended();
        stripped.iter().for_each(|name| inherited.remove(name));
        Self { runtime, stripped, written_overlay, inherited, required: BTreeSet::new() }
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
        if let Some(value) = self.runtime.get(name) {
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
        with(self.inherited.clone(), self.overlay())
    }

    pub fn for_builtin(&self, own: &BTreeMap<String, String>) -> Environment {
        with(self.for_agents(), own)
    }

    pub fn for_commands(&self, own: &BTreeMap<String, String>) -> Environment {
        with(self.inherited.clone(), own)
    }

    pub fn for_claude(&self, own: &BTreeMap<String, String>, provider: &Provider) -> Environment {
        let allowed = filtered(&self.inherited, |name| {
            name.starts_with("CLAUDE_CODE_")
                || name.starts_with("ANTHROPIC_")
                || Environment::is_replaced_when_unattended(name)
                || FOR_CLAUDE.split(' ').any(|allowed| allowed == name)
        });
        let mut env = with(allowed, self.overlay());
        if provider.is_vertex() {
            // The gateway signs in with these.
            let everything = self.for_builtin(own);
            let names = google::VARIABLES.into_iter().chain(provider.key_variable.as_deref());
            return with(with(env, names.filter_map(|it| Some((it, everything.get(it)?)))), own);
        }
        if provider.api != Api::Bedrock {
            if provider.base_url != ANTHROPIC_API || env.get("ANTHROPIC_BASE_URL").is_some() {
                env.set("ANTHROPIC_BASE_URL", &provider.base_url);
            }
            // `providers.anthropic.apiKeyEnv` may name a variable that Claude Code does not know.
            let everything = self.for_builtin(own);
            if let Some(key) = provider.key_variable.as_ref().and_then(|name| everything.get(name))
            {
                env.set("ANTHROPIC_API_KEY", key);
            }
            return with(env, own);
        }
        // AWS keys that a codon sets for its own work must not change who pays for the model.
        let mut env = with(env, own);
        for name in FOR_BEDROCK.split(' ') {
            match self.runtime.get(name) {
                Some(value) => env.set(name, value),
                None => env.remove(name),
            }
        }
        let region = ["AWS_REGION", "AWS_DEFAULT_REGION"].map(|name| self.runtime.get(name));
        if let Some(region) = region[0].or(region[1]).or(provider.region.as_deref()) {
            env.set("AWS_REGION", region);
        }
        env.set("CLAUDE_CODE_USE_BEDROCK", "1");
        env
    }

    /// The program that `name` runs from the runtime's `PATH`.
    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        let dirs = std::env::split_paths(self.runtime.get("PATH")?).filter(|dir| dir.is_absolute());
        dirs.map(|dir| dir.join(name)).find(|path| is_executable(path))
    }
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

pub fn shown(name: &str, value: &str) -> Variable {
    Variable { name: name.into(), shown: masked(name, value) }
}

fn filtered(env: &Environment, keep: impl Fn(&str) -> bool) -> Environment {
    env.iter().filter(|(name, _)| keep(&name.to_string_lossy())).collect()
}

fn with(
    mut env: Environment,
    more: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
) -> Environment {
    more.into_iter().for_each(|(name, value)| env.set(name, value));
    env
}

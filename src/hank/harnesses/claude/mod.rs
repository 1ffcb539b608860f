//! What Claude Code can do, and what it needs.

mod managed_settings;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Conflict, OutsideAgent, Variables};
use crate::model::catalog::{Api, Model, Provider, google};
use crate::support::process::Environment;

pub static CLAUDE_CODE: OutsideAgent = OutsideAgent {
    title: Some("Claude Code"),
    command: Some("claude"),
    path_variable: Some("CLAUDE_PATH_TO_CLAUDE_EXECUTABLE"),
    self_test_label: "claude_cli_executable: Claude CLI",
    how_to_install: "run `npm install -g @anthropic-ai/claude-code`",
    missing_note: MISSING_NOTE,
    can_run: Model::runs_on_claude_code,
    models: "Anthropic's models",
    idle_timeout: Duration::from_secs(180),
    environment,
    has_login: |_, provider, env| has_login(provider, env),
    login: None,
    asks_permission: true,
    lacks: &[],
    lacks_on_login: &[],
    is_address_variable: |name| name.starts_with("ANTHROPIC_") && name.ends_with("BASE_URL"),
    setup_conflict,
    gate_conflict: |_| None,
    sandbox_conflict,
};

const MISSING_NOTE: &str = "
!  Claude Code was not found, so Anthropic models run on the built-in agent.
   It lacks Claude Code's NotebookEdit and task lists, and has
   WebFetch, WebSearch and Agent only where a codon's tools list names them.
   For those, install it: npm install -g @anthropic-ai/claude-code
   To keep the built-in agent and hide this note, pass --harness builtin.";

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

fn environment(variables: &Variables<'_>, provider: &Provider) -> Environment {
    let &Variables { runtime, inherited, ref overlay, own } = variables;
    let allowed = inherited.filtered(|name| {
        name.starts_with("CLAUDE_CODE_")
            || name.starts_with("ANTHROPIC_")
            || Environment::is_replaced_when_unattended(name)
            || FOR_CLAUDE.split(' ').any(|allowed| allowed == name)
    });
    let mut env = allowed.with(overlay.iter());
    if provider.is_vertex() {
        // The gateway signs in with these.
        let everything = variables.all();
        let names = google::VARIABLES.into_iter().chain(provider.key_variable.as_deref());
        return env.with(names.filter_map(|it| Some((it, everything.get(it)?)))).with(own);
    }
    if provider.api != Api::Bedrock {
        if provider.base_url != ANTHROPIC_API || env.get("ANTHROPIC_BASE_URL").is_some() {
            env.set("ANTHROPIC_BASE_URL", &provider.base_url);
        }
        // `providers.anthropic.apiKeyEnv` may name a variable that Claude Code does not know.
        let everything = variables.all();
        if let Some(key) = provider.key_variable.as_ref().and_then(|name| everything.get(name)) {
            env.set("ANTHROPIC_API_KEY", key);
        }
        return env.with(own);
    }
    // AWS keys that a codon sets for its own work must not change who pays for the model.
    let mut env = env.with(own);
    for name in FOR_BEDROCK.split(' ') {
        match runtime.get(name) {
            Some(value) => env.set(name, value),
            None => env.remove(name),
        }
    }
    let region = ["AWS_REGION", "AWS_DEFAULT_REGION"].map(|name| runtime.get(name));
    if let Some(region) = region[0].or(region[1]).or(provider.region.as_deref()) {
        env.set("AWS_REGION", region);
    }
    env.set("CLAUDE_CODE_USE_BEDROCK", "1");
    env
}

fn has_login(provider: &Provider, env: &Environment) -> bool {
    match provider.api {
        Api::Bedrock => env.get("CLAUDE_CODE_SKIP_BEDROCK_AUTH").is_some() || fetches_aws_keys(env),
        _ if provider.is_vertex() => false,
        _ => env.get("CLAUDE_CODE_OAUTH_TOKEN").is_some() || uses_machine_login(env),
    }
}

fn uses_machine_login(env: &Environment) -> bool {
    env.get("HW_INTERNAL_CLAUDE_LEGACY_AUTH") == Some("1")
}

fn fetches_aws_keys(environment: &Environment) -> bool {
    let usual = || Some(Path::new(environment.get("HOME")?).join(".claude"));
    let folder = environment.get("CLAUDE_CONFIG_DIR").map(PathBuf::from).or_else(usual);
    folder
        .and_then(|folder| fs::read(folder.join("settings.json")).ok())
        .and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok())
        .is_some_and(|settings| {
            ["awsAuthRefresh", "awsCredentialExport"].iter().any(|key| settings.get(key).is_some())
        })
}

fn setup_conflict(env: &Environment) -> Option<Conflict> {
    let (key, file) = managed_settings::turning_hooks_off(env)?;
    Some(Conflict {
        message: format!(
            "claude_hooks: {key} in {} turns off the hooks that guard Claude Code's tool calls",
            file.display()
        ),
        help: "add --harness builtin, or have that managed setting lifted",
    })
}

fn sandbox_conflict(env: &Environment) -> Option<Conflict> {
    uses_machine_login(env).then(|| Conflict {
        message: "The sandbox cannot hold Claude Code on this machine's login, which needs the \
            user's own settings folder to be writable"
            .into(),
        help: "set CLAUDE_CODE_OAUTH_TOKEN or a key, and unset HW_INTERNAL_CLAUDE_LEGACY_AUTH",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_counts_only_for_the_provider_that_it_is_for() {
        let signs_in = |api, name: &str| {
            let provider = Provider { api, ..Model::sample().provider };
            has_login(&provider, &Environment::default().with([(name, "1")]))
        };
        assert!(signs_in(Api::Anthropic, "HW_INTERNAL_CLAUDE_LEGACY_AUTH"));
        assert!(signs_in(Api::Anthropic, "CLAUDE_CODE_OAUTH_TOKEN"));
        assert!(!signs_in(Api::Anthropic, "CLAUDE_CODE_SKIP_BEDROCK_AUTH"));
        assert!(signs_in(Api::Bedrock, "CLAUDE_CODE_SKIP_BEDROCK_AUTH"));
        assert!(!signs_in(Api::Bedrock, "CLAUDE_CODE_OAUTH_TOKEN"));
    }
}

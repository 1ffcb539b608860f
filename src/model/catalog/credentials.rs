//! Whether credentials are present. Whether they are good shows only in a request.

use std::fs;
use std::path::{Path, PathBuf};

use super::model::{Api, Provider};
use super::{aws, google};
use crate::support::process::Environment;

/// The error is the self-test's message. `environment` is the one that the agent gets.
pub fn check_credentials(
    provider: &Provider,
    on_claude_code: bool,
    environment: &Environment,
) -> Result<(), String> {
    let is_set = |name: &str| environment.get(name).is_some();
    if provider.api == Api::Bedrock {
        let left_to_claude = on_claude_code
            && (is_set("CLAUDE_CODE_SKIP_BEDROCK_AUTH") || claude_fetches_aws_keys(environment));
        if left_to_claude || aws::has_credentials(environment) {
            return Ok(());
        }
        return Err("No AWS credentials found for Bedrock. Set AWS_BEARER_TOKEN_BEDROCK, \
                    AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For an EC2 \
                    instance's role, set AWS_EC2_METADATA_DISABLED=false."
            .into());
    }
    if provider.is_vertex() && provider.key_variable.is_none() {
        return match google::source(environment) {
            Some(google::Source::File(path)) if !path.is_file() => {
                Err(format!("{} names {}, which is not a file", google::KEY_FILE, path.display()))
            }
            None if !provider.headers.contains_key("authorization") => {
                Err(google::NO_CREDENTIALS.into())
            }
            _ => Ok(()),
        };
    }
    let Some(variable) = provider.key_variable.as_deref() else { return Ok(()) };
    let logged_in = on_claude_code
        && (is_set("CLAUDE_CODE_OAUTH_TOKEN")
            || environment.get("HW_INTERNAL_CLAUDE_LEGACY_AUTH") == Some("1"));
    if logged_in || has_key(provider, environment) {
        Ok(())
    } else if provider.id == "anthropic" {
        Err(format!("No authentication found (set {variable})"))
    } else {
        Err(format!("Missing API key for provider '{}'. Set {variable}.", provider.id))
    }
}

pub(super) fn has_key(provider: &Provider, environment: &Environment) -> bool {
    let token = (provider.id == "anthropic").then_some("ANTHROPIC_AUTH_TOKEN");
    provider.key_variable.as_deref().into_iter().chain(token).any(|v| environment.get(v).is_some())
}

fn claude_fetches_aws_keys(environment: &Environment) -> bool {
    let usual = || Some(Path::new(environment.get("HOME")?).join(".claude"));
    let folder = environment.get("CLAUDE_CONFIG_DIR").map(PathBuf::from).or_else(usual);
    folder
        .and_then(|folder| fs::read(folder.join("settings.json")).ok())
        .and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok())
        .is_some_and(|settings| {
            ["awsAuthRefresh", "awsCredentialExport"].iter().any(|key| settings.get(key).is_some())
        })
}

//! Checks that a provider's credentials are present. Only a request shows whether they are valid.

use std::path::PathBuf;

use super::model::{Api, Provider};
use super::{aws, google};
use crate::support::process::Environment;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoCredentials {
    #[error(
        "No AWS credentials found for Bedrock. Set AWS_BEARER_TOKEN_BEDROCK, AWS_PROFILE, or \
         AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For an EC2 instance's role, set \
         AWS_EC2_METADATA_DISABLED=false."
    )]
    Aws,
    #[error("{}", google::NO_CREDENTIALS)]
    Google,
    #[error("{} names {}, which is not a file", google::KEY_FILE, .0.display())]
    GoogleKeyFile(PathBuf),
    #[error("No authentication found (set {variable})")]
    Anthropic { variable: String },
    #[error("Missing API key for provider '{provider}'. Set {variable}.")]
    Key { provider: String, variable: String },
}

impl NoCredentials {
    /// The provider's key is not in `variable`.
    pub fn key(provider: &Provider, variable: String) -> Self {
        match &*provider.id {
            "anthropic" => Self::Anthropic { variable },
            id => Self::Key { provider: id.into(), variable },
        }
    }
}

/// `environment` is the one that the agent gets.
pub fn check_credentials(
    provider: &Provider,
    environment: &Environment,
) -> Result<(), NoCredentials> {
    if provider.api == Api::Bedrock {
        return if aws::has_credentials(environment) { Ok(()) } else { Err(NoCredentials::Aws) };
    }
    if provider.is_vertex() && provider.key_variable.is_none() {
        return match google::source(environment) {
            Some(google::Source::File(path)) if !path.is_file() => {
                Err(NoCredentials::GoogleKeyFile(path))
            }
            None if !provider.headers.contains_key("authorization") => Err(NoCredentials::Google),
            _ => Ok(()),
        };
    }
    match provider.key_variable.clone().filter(|_| !has_key(provider, environment)) {
        None => Ok(()),
        Some(variable) => Err(NoCredentials::key(provider, variable)),
    }
}

pub(super) fn has_key(provider: &Provider, environment: &Environment) -> bool {
    let token = (provider.id == "anthropic").then_some("ANTHROPIC_AUTH_TOKEN");
    provider.key_variable.as_deref().into_iter().chain(token).any(|v| environment.get(v).is_some())
}

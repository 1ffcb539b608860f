//! What the environment says about an AWS account. Nothing here contacts AWS.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::process::Environment;

pub fn region(environment: &Environment) -> String {
    let named = environment.get("AWS_REGION").or(environment.get("AWS_DEFAULT_REGION"));
    named.map(String::from).or_else(|| profile_region(environment)).unwrap_or("us-east-1".into())
}

fn profile_region(environment: &Environment) -> Option<String> {
    let profile = environment.get("AWS_PROFILE").unwrap_or("default");
    let config = fs::read_to_string(file(environment, "AWS_CONFIG_FILE", "config")?).ok()?;
    let opens_profile = |line: &str| {
        let section = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        section.is_some_and(|name| name.trim_start_matches("profile ").trim() == profile)
    };
    config
        .lines()
        .map(|line| line.trim_start_matches('\u{feff}').trim())
        .skip_while(|line| !opens_profile(line))
        .skip(1)
        .take_while(|line| !line.starts_with('['))
        .filter_map(|line| line.split_once('='))
        .find(|(key, _)| key.trim() == "region")
        .map(|(_, region)| region.trim().into())
}

/// Whether any source of the credential chain is set up. An instance role cannot be detected
/// offline, so the user declares one with `AWS_EC2_METADATA_DISABLED=false`.
pub fn has_credentials(environment: &Environment) -> bool {
    let is_set = |name: &str| environment.get(name).is_some();
    let has_file = |variable, name| file(environment, variable, name).is_some_and(|f| f.is_file());
    [
        "AWS_BEARER_TOKEN_BEDROCK",
        "AWS_PROFILE",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
    ]
    .into_iter()
    .any(is_set)
        || (is_set("AWS_ACCESS_KEY_ID") && is_set("AWS_SECRET_ACCESS_KEY"))
        || environment.get("AWS_EC2_METADATA_DISABLED") == Some("false")
        || has_file("AWS_SHARED_CREDENTIALS_FILE", "credentials")
        || has_file("AWS_CONFIG_FILE", "config")
}

fn file(environment: &Environment, variable: &str, name: &str) -> Option<PathBuf> {
    let usual = || Some(Path::new(environment.get("HOME")?).join(".aws").join(name));
    environment.get(variable).map(PathBuf::from).or_else(usual)
}

//! What the environment says about a Google Cloud account. Nothing here contacts Google.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::errors::UnusableProvider;
use crate::support::process::Environment;

pub const GLOBAL: &str = "global";
pub const KEY_FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
pub const METADATA_HOST: &str = "GCE_METADATA_HOST";
/// Every variable that says whose credentials are used.
pub const VARIABLES: [&str; 4] =
    [KEY_FILE, METADATA_HOST, "CLOUDSDK_CONFIG", "GOOGLE_CLOUD_QUOTA_PROJECT"];
pub const NO_CREDENTIALS: &str = "No Google credentials found for Vertex AI. Run `gcloud auth \
    application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS. For the service account of \
    a machine on Google Cloud, set GCE_METADATA_HOST=metadata.google.internal.";

/// Where Application Default Credentials come from.
pub enum Source {
    File(PathBuf),
    /// Used only when the user names the server, since a machine's account cannot be detected
    /// offline.
    MetadataServer(String),
}

pub fn source(environment: &Environment) -> Option<Source> {
    let usual = || Some(Path::new(environment.get("HOME")?).join(".config/gcloud"));
    let folder = environment.get("CLOUDSDK_CONFIG").map(PathBuf::from).or_else(usual);
    let of_gcloud = folder.map(|folder| folder.join("application_default_credentials.json"));
    let file = environment.get(KEY_FILE).map(PathBuf::from).or(of_gcloud.filter(|it| it.is_file()));
    let server = || Some(Source::MetadataServer(environment.get(METADATA_HOST)?.into()));
    file.map(Source::File).or_else(server)
}

pub(super) fn location(environment: &Environment) -> String {
    let named = environment.get("GOOGLE_CLOUD_LOCATION").or(environment.get("CLOUD_ML_REGION"));
    named.unwrap_or(GLOBAL).trim().into()
}

pub(super) fn origin(location: &str) -> String {
    match location {
        GLOBAL => "https://aiplatform.googleapis.com".into(),
        "us" | "eu" => format!("https://aiplatform.{location}.rep.googleapis.com"),
        region => format!("https://{region}-aiplatform.googleapis.com"),
    }
}

/// The error completes "Provider 'x' cannot be used: ".
pub(super) fn base_url(
    origin: &str,
    environment: &Environment,
) -> Result<String, UnusableProvider> {
    let project =
        project(environment).ok_or(UnusableProvider::NeedsVariable("GOOGLE_CLOUD_PROJECT"))?;
    let location = location(environment);
    // The location is part of the host that the token is sent to.
    for (name, marks) in [(&project, "-.:"), (&location, "-")] {
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c)) {
            return Err(UnusableProvider::GoogleName(name.clone()));
        }
    }
    let origin = origin.trim().trim_end_matches('/').trim_end_matches("/v1");
    Ok(format!("{origin}/v1/projects/{project}/locations/{location}"))
}

fn project(environment: &Environment) -> Option<String> {
    let names = ["GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"];
    let of_file = || {
        let Source::File(path) = source(environment)? else { return None };
        let file: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        file["project_id"].as_str().or(file["quota_project_id"].as_str()).map(String::from)
    };
    names.iter().find_map(|name| environment.get(name)).map(|it| it.trim().into()).or_else(of_file)
}

//! How Claude Code reaches its model: through our gateway, or directly when it signs in by a method
//! that the gateway lacks.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Map, Value};

use crate::agent::harness::Assignment;
use crate::agent::harness::outside::gateway_address;
use crate::hank::policy::hosts::HostPattern;
use crate::model::catalog::{Api, Provider};
use crate::model::gateway::Gateway;
use crate::protocol::Fault;
use crate::support::blocking::blocking;
use crate::support::process::Environment;

const API_KEY: &str = "ANTHROPIC_API_KEY";
const AUTH_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
const LOGIN_TOKEN: &str = "CLAUDE_CODE_OAUTH_TOKEN";
const BEDROCK_TOKEN: &str = "AWS_BEARER_TOKEN_BEDROCK";
const BEDROCK_URL: &str = "ANTHROPIC_BEDROCK_BASE_URL";
const CUSTOM_HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";

/// Suffixes of the `CLAUDE_CODE_USE_*` variables, each of which sends requests to another service.
const OTHER_SERVICES: &str = "BEDROCK VERTEX FOUNDRY MANTLE ANTHROPIC_AWS ANTHROPIC_GOOGLE_CLOUD";

/// The only settings taken from the user's own, since they say how to sign in.
const SIGN_IN_SETTINGS: [&str; 3] = ["apiKeyHelper", "awsAuthRefresh", "awsCredentialExport"];

/// Added to the gateway's timeout, so that the call's idle timeout fires first and gives the
/// clearer message.
const GATEWAY_TIMEOUT_MARGIN: Duration = Duration::from_secs(15 * 60);

pub struct SignIn {
    /// Claude Code's whole environment.
    pub env: Environment,
    pub settings: Map<String, Value>,
    /// Where this machine's login lies, if it is to be used.
    pub login_folder: Option<PathBuf>,
    /// The provider, where Claude Code connects to it itself.
    pub host: Option<HostPattern>,
    pub gateway: Option<Gateway>,
}

impl SignIn {
    pub async fn open(assignment: &Assignment) -> Result<Self, Fault> {
        let (mut env, provider) = (assignment.env.clone(), provider_of(assignment));
        let on_bedrock = provider.api == Api::Bedrock;
        let usual = || Some(Path::new(env.get("HOME")?).join(".claude"));
        let users_folder = env.get("CLAUDE_CONFIG_DIR").map(PathBuf::from).or_else(usual);
        let uses_login = env.get("HW_INTERNAL_CLAUDE_LEGACY_AUTH") == Some("1");
        let settings = match users_folder.clone().filter(|_| uses_login || on_bedrock) {
            Some(folder) => blocking(move || sign_in_settings(&folder)).await,
            None => Map::new(),
        };
        let login_folder = users_folder.filter(|_| uses_login);

        let has_login = uses_login || env.get(LOGIN_TOKEN).is_some();
        let has_own_route = needs_its_own_route(&provider, &env);
        let is_direct = has_own_route
            || match on_bedrock {
                true => env.get(BEDROCK_TOKEN).is_none() && fetches_aws_keys(&settings),
                false => provider.id == "anthropic" && has_login && !has_key(&provider),
            };
        // Only the variables needed to sign in are kept, since the agent's commands inherit them.
        let is_needed = |name: &str| {
            has_own_route || if on_bedrock { name.starts_with("AWS_") } else { name == LOGIN_TOKEN }
        };
        let withheld = assignment.toolset.withheld.iter();
        withheld.filter(|name| !(is_direct && is_needed(name))).for_each(|name| env.remove(name));

        if is_direct && assignment.toolset.needs_gateway {
            let text = "Claude Code would reach its provider by itself, so it could not be held to one worker. Give the worker an API key";
            return Err(Fault::new(crate::protocol::FaultKind::Setup, text));
        } else if is_direct {
            point_at(&provider.base_url, &provider, &mut env);
            pass_headers(&provider, &mut env);
            let host = HostPattern::of_url(&provider.base_url);
            return Ok(Self { env, settings, login_folder, host, gateway: None });
        }
        let idle_limit = assignment.idle_timeout.saturating_add(GATEWAY_TIMEOUT_MARGIN);
        let gateway = Gateway::open(&provider, &assignment.env, idle_limit).await?;
        let url = gateway_address::url(&gateway, assignment);
        point_at(&url, &provider, &mut env);
        env.remove(CUSTOM_HEADERS);
        if on_bedrock {
            // The `AWS_*` variables hold the keys that pay for the model. Restore those that the
            // codon asked for.
            let asked_for = assignment.toolset.asked_for.iter();
            let for_aws = asked_for.filter(|(name, _)| name.to_string_lossy().starts_with("AWS_"));
            for_aws.for_each(|(name, value)| env.set(name, value));
            env.set(BEDROCK_TOKEN, gateway.stand_in());
        } else if provider.is_vertex() {
            env.set("CLAUDE_CODE_SKIP_VERTEX_AUTH", "1");
            env.set(CUSTOM_HEADERS, format!("x-api-key: {}", gateway.stand_in()));
        } else {
            env.remove(AUTH_TOKEN);
            env.set(API_KEY, gateway.stand_in());
        }
        Ok(Self { env, settings: Map::new(), login_folder, host: None, gateway: Some(gateway) })
    }
}

/// The model's provider, with the overrides from Claude Code's own environment variables.
fn provider_of(Assignment { model, env, .. }: &Assignment) -> Provider {
    let mut provider = model.provider.clone();
    let is_set = |name: &String| env.get(name).is_some();
    if provider.api == Api::Bedrock {
        let url =
            env.get(BEDROCK_URL).filter(|_| is_default_bedrock_url(&provider.base_url, &provider));
        provider.base_url = url.map_or(provider.base_url, String::from);
    } else if provider.id == "anthropic" {
        // A key named by `apiKeyEnv` has been copied to the standard variable.
        let usual = [API_KEY, AUTH_TOKEN].map(String::from).iter().any(is_set);
        let named = provider.key_variable.filter(is_set);
        provider.key_variable = named.or(usual.then(|| API_KEY.into()));
    }
    let lines = env.get(CUSTOM_HEADERS).unwrap_or_default().lines();
    for (name, value) in lines.filter_map(|line| line.split_once(':')) {
        provider.headers.entry(name.trim().to_lowercase()).or_insert(Some(value.trim().into()));
    }
    provider
}

fn has_key(provider: &Provider) -> bool {
    let has_header = |name| provider.headers.get(name).is_some_and(Option::is_some);
    provider.key_variable.is_some() || has_header("x-api-key") || has_header("authorization")
}

/// Whether Claude Code must connect directly: the gateway supports neither other services nor
/// client certificates.
fn needs_its_own_route(provider: &Provider, env: &Environment) -> bool {
    let on_bedrock = provider.api == Api::Bedrock;
    let is_own_service =
        |name: &str| on_bedrock && name == "BEDROCK" || provider.is_vertex() && name == "VERTEX";
    let mut others = OTHER_SERVICES.split(' ').filter(|name| !is_own_service(name));
    others.any(|name| is_on(env, &format!("CLAUDE_CODE_USE_{name}")))
        || on_bedrock && is_on(env, "CLAUDE_CODE_SKIP_BEDROCK_AUTH")
        || env.get("CLAUDE_CODE_CLIENT_CERT").is_some()
}

fn fetches_aws_keys(settings: &Map<String, Value>) -> bool {
    !cfg!(feature = "aws") || settings.keys().any(|key| key.starts_with("aws"))
}

fn is_on(env: &Environment, name: &str) -> bool {
    env.get(name).is_some_and(|it| matches!(&*it.to_lowercase(), "1" | "true" | "yes" | "on"))
}

fn sign_in_settings(users_folder: &Path) -> Map<String, Value> {
    let text = fs::read_to_string(users_folder.join("settings.json")).unwrap_or_default();
    let mut settings: Map<_, _> =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    settings.retain(|key, _| SIGN_IN_SETTINGS.contains(&key.as_str()));
    settings
}

fn region(provider: &Provider) -> &str {
    provider.region.as_deref().unwrap_or("us-east-1")
}

fn is_default_bedrock_url(url: &str, provider: &Provider) -> bool {
    url == format!("https://bedrock-runtime.{}.amazonaws.com", region(provider))
}

fn point_at(url: &str, provider: &Provider, env: &mut Environment) {
    if provider.api == Api::Bedrock {
        env.set("CLAUDE_CODE_USE_BEDROCK", "1");
        env.set("AWS_REGION", region(provider));
        if !is_default_bedrock_url(url, provider) {
            env.set(BEDROCK_URL, url);
        }
    } else if provider.is_vertex() {
        let project = provider.base_url.rsplit('/').nth(2).unwrap_or_default();
        env.set("CLAUDE_CODE_USE_VERTEX", "1");
        env.set("ANTHROPIC_VERTEX_PROJECT_ID", project);
        env.set("CLOUD_ML_REGION", region(provider));
        env.set("ANTHROPIC_VERTEX_BASE_URL", url.rsplit_once("/projects/").map_or(url, |it| it.0));
    } else {
        env.set("ANTHROPIC_BASE_URL", url);
    }
    gateway_address::bypass_proxy(url, env);
}

fn pass_headers(provider: &Provider, env: &mut Environment) {
    if let Some(Some(key)) = provider.headers.get("x-api-key") {
        env.set(API_KEY, key);
    }
    let headers = provider.headers.iter();
    let headers = headers.filter_map(|(name, value)| Some(format!("{name}: {}", value.as_ref()?)));
    if let Some(lines) = headers.reduce(|lines, line| format!("{lines}\n{line}")) {
        env.set(CUSTOM_HEADERS, lines);
    }
}

//! Works out how to reach a provider. Its built-in row is overridden by Pi's files, then by
//! environment variables, then by the settings.

use std::collections::BTreeMap;

use reqwest::Url;

use super::credentials::has_key;
use super::errors::UnusableProvider;
use super::model::{Api, Provider};
use super::providers::{self, AZURE, Known, OLLAMA, VERTEX};
use super::{Catalog, aws, google, pi};
use crate::support::http::web_url;
use crate::support::process::Environment;

impl Catalog {
    pub(super) fn provider(
        &self,
        id: &str,
        model: &str,
        environment: &Environment,
    ) -> Result<Provider, UnusableProvider> {
        let known = providers::known(id);
        let declared = self.providers.get(id);
        // A provider that only the settings define ignores Pi's files.
        let from_pi = self.pi.providers.get(id).filter(|_| known.is_some() || declared.is_none());
        let pi_model = from_pi.and_then(|p| p.models.iter().find(|m| m.id == model));
        let route = known.and_then(|known| {
            known.routes.iter().find(|route| route.prefixes.iter().any(|p| model.starts_with(p)))
        });

        let pi_api =
            pi_model.and_then(|m| m.api.as_deref()).or(from_pi.and_then(|p| p.api.as_deref()));
        let api = match (declared.and_then(|d| d.api), pi_api) {
            (Some(api), _) => api,
            (None, Some(name)) => pi::api(name)?,
            (None, None) => (route.map(|route| route.api).or(known.map(|known| known.api)))
                .ok_or(UnusableProvider::MissingInPi("api"))?,
        };
        let (region, regional_url) = if api == Api::Bedrock {
            let region = aws::region(environment);
            let url = format!("https://bedrock-runtime.{region}.amazonaws.com");
            (Some(region), Some(url))
        } else if id == VERTEX {
            let location = google::location(environment);
            let url = google::origin(&location);
            (Some(location), Some(url))
        } else {
            (None, None)
        };

        let pi_url = (pi_model.and_then(|m| m.base_url.as_deref()))
            .or(from_pi.and_then(|p| p.base_url.as_deref()))
            .map(|url| url.trim_end_matches('/').trim_end_matches("/v1beta"));
        let base_url = (self.anthropic_base_url.clone().filter(|_| id == "anthropic"))
            .or(declared.and_then(|d| d.base_url.clone()))
            .or(known.and_then(|known| url_from_variable(known, environment)))
            .or(pi_url.map(String::from))
            .or(regional_url)
            .or(route.map(|route| route.base_url.into()))
            .or(known.map(|known| known.base_url.to_string()).filter(|url| !url.is_empty()))
            .ok_or(match id {
                AZURE => UnusableProvider::NeedsVariable(
                    "AZURE_OPENAI_BASE_URL or AZURE_OPENAI_RESOURCE_NAME",
                ),
                _ => UnusableProvider::MissingInPi("baseUrl"),
            })?;
        let base_url =
            if id == VERTEX { google::base_url(&base_url, environment)? } else { base_url };
        if web_url(&base_url).is_none() {
            return Err(UnusableProvider::BaseUrl {
                variable: known.and_then(|known| known.url_variable),
            });
        }

        let mut provider = Provider {
            id: id.into(),
            api,
            base_url: base_url.trim().trim_end_matches('/').into(),
            key_variable: known.and_then(|known| known.key_variable).map(String::from),
            headers: BTreeMap::new(),
            sends_finish_reason: declared.and_then(|d| d.sends_finish_reason).unwrap_or(true),
            region,
        };
        match declared.and_then(|d| d.api_key_env.clone()) {
            Some(variable) => provider.key_variable = Some(variable),
            None if known.is_none() && declared.is_some() => {}
            None => self.find_other_key(&mut provider, environment)?,
        }
        for (name, value) in from_pi.iter().flat_map(|p| &p.headers) {
            provider.headers.insert(name.to_lowercase(), Some(pi::expand(value, environment)?));
        }
        for (name, value) in declared.iter().flat_map(|d| &d.headers) {
            provider.headers.insert(name.to_lowercase(), value.clone());
        }
        Ok(provider)
    }

    /// Where the usual variable is unset, takes the key from Pi's files.
    fn find_other_key(
        &self,
        provider: &mut Provider,
        environment: &Environment,
    ) -> Result<(), UnusableProvider> {
        let has_key = has_key(provider, environment);
        let written = self.pi.key(&provider.id).filter(|_| !has_key && provider.region.is_none());
        let Some(written) = written else { return Ok(()) };
        if let Some(variable) = pi::variable(written, environment) {
            provider.key_variable = Some(variable.into());
            return Ok(());
        }
        let key = pi::expand(written, environment)?;
        let (header, value) = match provider.api {
            Api::Anthropic => ("x-api-key", key),
            Api::Gemini => ("x-goog-api-key", key),
            _ => ("authorization", format!("Bearer {key}")),
        };
        provider.key_variable = None;
        provider.headers.insert(header.into(), Some(value));
        Ok(())
    }
}

fn url_from_variable(known: &Known, environment: &Environment) -> Option<String> {
    let value = environment.get(known.url_variable?);
    match (known.id, value) {
        (OLLAMA, Some(host)) => Some(ollama_url(host)),
        (AZURE, Some(url)) => Some(azure_url(url)),
        (AZURE, None) => (environment.get("AZURE_OPENAI_RESOURCE_NAME"))
            .map(|name| format!("https://{name}.openai.azure.com/openai/v1")),
        _ => value.map(String::from),
    }
}

/// Ollama's own tools accept a bare `host` or `host:port`.
fn ollama_url(host: &str) -> String {
    let host = host.trim_end_matches('/').trim_end_matches("/v1");
    match (host.contains("://"), host.contains(':')) {
        (true, _) => format!("{host}/v1"),
        (false, true) => format!("http://{host}/v1"),
        (false, false) => format!("http://{host}:11434/v1"),
    }
}

/// Azure's portal shows the endpoint without its path.
fn azure_url(url: &str) -> String {
    let bare = Url::parse(url).is_ok_and(|url| url.path() == "/");
    if bare { format!("{}/openai/v1", url.trim_end_matches('/')) } else { url.into() }
}

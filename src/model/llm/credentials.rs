//! The headers that every request to a provider carries.

use std::sync::Arc;

use reqwest::header::{
    AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT,
};

use super::aws::Signer;
use super::vertex::{self, Account};
use crate::model::catalog::{Api, NoCredentials, Provider, holds_key};
use crate::protocol::{Fault, FaultKind};
use crate::support::http::{OUR_AGENT, Unusable, web_url};
use crate::support::process::Environment;

#[derive(Clone, Default)]
pub struct Credentials {
    /// Defaults, for headers that the request does not set itself.
    usual: HeaderMap,
    headers: HeaderMap,
    omitted: Vec<HeaderName>,
    secrets: Vec<String>,
    /// For Bedrock with no bearer token.
    signer: Option<Arc<Signer>>,
    /// For Vertex with no token of the user's.
    account: Option<Arc<Account>>,
    /// On Vertex the path names the project that pays, so it is set along with the token.
    vertex_path: Option<String>,
}

impl Credentials {
    pub fn new(provider: &Provider, env: &Environment) -> Result<Self, Fault> {
        let mut this = Self::default();
        this.usual.insert(USER_AGENT, HeaderValue::from_static(OUR_AGENT));
        this.usual.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if provider.api == Api::Anthropic {
            this.usual.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }

        if provider.id == "anthropic" {
            this.add_key(AUTHORIZATION, "ANTHROPIC_AUTH_TOKEN", env)?;
        }
        if let Some(variable) = &provider.key_variable {
            let header = match provider.api {
                _ if provider.is_vertex() => AUTHORIZATION,
                Api::Anthropic => HeaderName::from_static("x-api-key"),
                Api::Gemini => HeaderName::from_static("x-goog-api-key"),
                Api::OpenaiChat | Api::OpenaiResponses | Api::Bedrock => AUTHORIZATION,
            };
            this.add_key(header, variable, env)?;
            if this.secrets.is_empty() && provider.api != Api::Bedrock {
                let text = NoCredentials::key(provider, variable.clone()).to_string();
                return Err(Fault::new(FaultKind::Auth, text));
            }
        }

        for (name, value) in &provider.headers {
            let refusal = || {
                let id = &provider.id;
                Unusable(format!("The header {name:?} of provider '{id}' is not valid in HTTP"))
            };
            let header = HeaderName::try_from(name).map_err(|_| refusal())?;
            if holds_key(name) {
                let secret = value.as_deref().and_then(|value| value.split_whitespace().last());
                this.secrets.extend(secret.map(String::from));
            }
            match value {
                Some(value) => this.headers.insert(header, private(value).ok_or_else(refusal)?),
                None => this.headers.remove(&*this.omitted.push_mut(header)),
            };
        }
        if provider.api == Api::Bedrock && !this.headers.contains_key(AUTHORIZATION) {
            this.signer = Some(Arc::new(Signer::new(provider, env)?));
        }
        if provider.is_vertex() {
            this.vertex_path = web_url(&provider.base_url).map(|url| url.path().into());
            let has_token = this.headers.contains_key(AUTHORIZATION);
            this.account = (!has_token).then(|| Arc::new(Account::new(env)));
        }
        Ok(this)
    }

    pub async fn add_to(&self, request: &mut reqwest::Request) -> Result<(), Fault> {
        let headers = request.headers_mut();
        for (name, value) in &self.usual {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        self.omitted.iter().for_each(|name| _ = headers.remove(name));
        for (name, value) in &self.headers {
            // Merge with the request's own beta flags, which its body may depend on.
            let own = headers.get(name).filter(|_| name == "anthropic-beta");
            let both = own.map(|own| [own.as_bytes(), b",", value.as_bytes()].concat());
            let both = both.and_then(|both| HeaderValue::from_bytes(&both).ok());
            headers.insert(name, both.unwrap_or_else(|| value.clone()));
        }
        if let Some(path) = &self.vertex_path {
            vertex::readdress(request, path);
        }
        if let Some(account) = &self.account {
            account.sign(request).await?;
        }
        match &self.signer {
            Some(signer) => signer.sign(request).await,
            None => Ok(()),
        }
    }

    fn add_key(&mut self, header: HeaderName, name: &str, env: &Environment) -> Result<(), Fault> {
        // A key from a file with CRLF line ends brings the CR along.
        let Some(key) = env.get(name).map(str::trim).filter(|key| !key.is_empty()) else {
            return Ok(());
        };
        let scheme = if header == AUTHORIZATION { "Bearer " } else { "" };
        let value = private(&format!("{scheme}{key}")).ok_or_else(|| {
            Fault::new(FaultKind::Auth, format!("{name} holds a line break or a control character"))
        })?;
        self.headers.insert(header, value);
        self.secrets.push(key.into());
        Ok(())
    }

    /// Masks our keys, which some servers quote in an error. A key under 8 bytes is a placeholder,
    /// and is left alone.
    pub fn mask(&self, text: String) -> String {
        let secrets = self.secrets.iter().filter(|secret| secret.len() >= 8);
        secrets.fold(text, |text, secret| text.replace(secret, "[key]"))
    }
}

fn private(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

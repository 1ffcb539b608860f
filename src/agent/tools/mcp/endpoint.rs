//! The address of an HTTP server.

use std::collections::BTreeMap;

use anyhow::ensure;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, LOCATION, USER_AGENT};
use reqwest::{Client, Url};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use serde_json::json;

use crate::agent::tools::{Scope, fetch};
use crate::support::http::OUR_AGENT;

pub struct Endpoint {
    url: Url,
    headers: HeaderMap,
    client: Client,
}

impl Endpoint {
    pub async fn new(
        url: &Url,
        own: &BTreeMap<String, String>,
        scope: &Scope,
    ) -> anyhow::Result<Self> {
        let mut headers = HeaderMap::from_iter([(USER_AGENT, HeaderValue::from_static(OUR_AGENT))]);
        for (name, value) in own {
            headers.insert(name.parse::<HeaderName>()?, value.parse()?);
        }
        Ok(Self { url: url.clone(), headers, client: fetch::client(url, scope).await? })
    }

    pub fn transport(&self) -> StreamableHttpClientTransport<Client> {
        let headers = self.headers.iter().map(|(name, value)| (name.clone(), value.clone()));
        let config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str());
        let config = config.custom_headers(headers.collect());
        StreamableHttpClientTransport::with_client(self.client.clone(), config)
    }

    /// Moves to where the server redirects, if it does. An HTTP client that followed by itself would
    /// turn a POST into a GET at a 301 or a 302.
    pub async fn follow_redirect(&mut self) -> anyhow::Result<bool> {
        let request = self.client.post(self.url.clone()).headers(self.headers.clone());
        let ping = json!({"jsonrpc": "2.0", "id": 0, "method": "ping"});
        let response = request.json(&ping).send().await.ok();
        let next = response.filter(|it| it.status().is_redirection()).and_then(|response| {
            self.url.join(response.headers().get(LOCATION)?.to_str().ok()?).ok()
        });
        let Some(next) = next else { return Ok(false) };
        // The headers may hold a key, and the sandbox has seen only this host.
        ensure!(
            next.origin() == self.url.origin(),
            "it redirects to another origin, {}; give that address as its url if you trust it",
            next.origin().ascii_serialization()
        );
        self.url = next;
        Ok(true)
    }
}

//! Asks a provider for its list of models, which costs nothing.

use std::time::Duration;

use reqwest::{Method, StatusCode};

use super::Client;
use crate::model::catalog::Api;
use crate::model::llm::rejection;
use crate::protocol::{Fault, FaultKind};

const BODY_WAIT: Duration = Duration::from_secs(1);

impl Client {
    /// Fails only if the server cannot be reached or does not know the key. Gateways often have no
    /// list, and a restricted key may be forbidden to read it. The caller bounds the wait.
    pub async fn check_access(&self) -> Result<(), Fault> {
        let path = match self.model.provider.api {
            // Vertex has no model list for a project, but signing a request tests the credentials.
            _ if self.model.provider.is_vertex() => {
                let mut unsent = reqwest::Request::new(Method::GET, self.base_url.clone());
                return self.credentials.add_to(&mut unsent).await;
            }
            Api::Anthropic => "v1/models",
            Api::Gemini => "v1beta/models",
            Api::OpenaiChat | Api::OpenaiResponses => "models",
            // Bedrock's list is on another host, and needs another permission.
            Api::Bedrock => return Ok(()),
        };
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        let response = self.send(reqwest::Request::new(Method::GET, url)).await?;
        // Gemini answers a bad key with 400.
        if !matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::BAD_REQUEST) {
            return Ok(());
        }
        match rejection::of_response(response, BODY_WAIT).await {
            fault if fault.kind != FaultKind::Auth => Ok(()),
            fault => Err(Fault { text: self.credentials.mask(fault.text), ..fault }),
        }
    }
}

//! A fuzz target for the paths that the gateway forwards.

use axum::http::{Method, Uri};
use reqwest::Url;

use super::route::route;
use crate::model::catalog::Api;
use crate::support::fuzz::fuzz_target;

fuzz_target!(fuzz_routes, |text: &str| {
    let apis = [Api::Anthropic, Api::OpenaiChat, Api::OpenaiResponses, Api::Gemini, Api::Bedrock];
    for uri in text.lines().filter_map(|line| line.parse::<Uri>().ok()) {
        let path = uri.path();
        let is_forwarded = |method| apis.iter().any(|api| route(*api, &method, path).is_some());
        if is_forwarded(Method::GET) || is_forwarded(Method::POST) {
            // A URL parser finds the same segments in it.
            let sent = Url::parse(&format!("http://provider.invalid{path}")).unwrap();
            assert_eq!(sent.path().matches('/').count(), path.matches('/').count());
        }
    }
});

//! `--proxy`: passes requests on to Anthropic, or to what stands in for it, and logs what they ask.
//! It adds no credentials, retries or accounting.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use reqwest::Url;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::support::clock;
use crate::support::http::{FORWARDED_BODY_LIMIT, below, causes, end_to_end, http_client, web_url};
use crate::support::process::{Environment, OwnersOnly};

/// The longest wait for a status line. The stream after it lasts as long as the caller listens.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(900);

/// Listens on loopback until it is dropped.
pub struct Proxy {
    port: u16,
    _listeners: JoinSet<io::Result<()>>,
}

struct Upstream {
    base: Url,
    http: reqwest::Client,
}

impl Proxy {
    /// Takes any free port if the preferred one is in use. `env` gives the outer proxy and the CAs.
    pub async fn start(
        preferred_port: u16,
        upstream: &str,
        env: &Environment,
    ) -> anyhow::Result<Self> {
        let base =
            web_url(upstream).context("The proxy's target is not an http:// or https:// URL")?;
        let upstream = Upstream { http: http_client(&base, env)?, base };
        let app = axum::Router::new()
            .fallback(forward)
            .layer(DefaultBodyLimit::max(FORWARDED_BODY_LIMIT));
        let app = app.with_state(Arc::new(upstream));

        let mut bound = bind(preferred_port).await;
        for _ in 0..8 {
            if bound.is_err() {
                bound = bind(0).await;
            }
        }
        let (port, sockets) = bound.context("Cannot start the proxy on loopback")?;
        let mut listeners = JoinSet::new();
        for socket in sockets {
            let socket = OwnersOnly(socket).tap_io(|connection| drop(connection.set_nodelay(true)));
            listeners.spawn(axum::serve(socket, app.clone()).into_future());
        }
        Ok(Self { port, _listeners: listeners })
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

/// Binds both loopback addresses. `localhost` may resolve to either, and a key must not reach
/// another program on the second.
async fn bind(port: u16) -> io::Result<(u16, Vec<TcpListener>)> {
    let ipv4 = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    let port = ipv4.local_addr()?.port();
    match TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await {
        Ok(ipv6) => Ok((port, vec![ipv4, ipv6])),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
        // The machine has no IPv6.
        Err(_) => Ok((port, vec![ipv4])),
    }
}

async fn forward(
    State(upstream): State<Arc<Upstream>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    if matches!(uri.path(), "/" | "/health") {
        return "Hankweave Proxy OK".into_response();
    }
    if is_from_a_web_page(&headers) {
        return (StatusCode::FORBIDDEN, "The proxy serves only local programs").into_response();
    }
    // A query, a header or the text of a body may hold a credential, so none is logged.
    tracing::info!("[LOGGING-MIDDLEWARE] Received request {method} {}", uri.path());
    tracing::info!("[LOGGING-MIDDLEWARE] {}", describe(&body));

    let url = below(&upstream.base, &uri);
    let request = upstream.http.request(method, url).headers(end_to_end(headers)).body(body);
    let cause = match clock::timeout(RESPONSE_TIMEOUT, request.send()).await {
        Ok(Ok(response)) => {
            let (status, headers) = (response.status(), end_to_end(response.headers().clone()));
            tracing::info!("[LOGGING-MIDDLEWARE] Response status {}", status.as_u16());
            return (status, headers, Body::from_stream(response.bytes_stream())).into_response();
        }
        Ok(Err(error)) => causes(&error.without_url()),
        Err(_) => format!("no answer in {} s", RESPONSE_TIMEOUT.as_secs()),
    };
    tracing::warn!("[LOGGING-MIDDLEWARE] The target cannot be reached: {cause}");
    (StatusCode::INTERNAL_SERVER_ERROR, "Proxy Error").into_response()
}

/// The target may be a private gateway that asks for no key, which a page must not be able to use.
fn is_from_a_web_page(headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let name = host.rsplit_once(':').map_or(host, |(name, _port)| name);
    headers.contains_key(header::ORIGIN) || !matches!(name, "localhost" | "127.0.0.1" | "[::1]")
}

fn describe(body: &[u8]) -> String {
    #[derive(Deserialize)]
    struct Summary {
        model: String,
        messages: Vec<IgnoredAny>,
        max_tokens: Option<u64>,
        #[serde(default)]
        stream: bool,
    }
    match serde_json::from_slice(body) {
        Ok(Summary { model, messages, max_tokens, stream }) => format!(
            "model={:.200} messages={} max_tokens={} stream={stream}",
            model.escape_debug().to_string(),
            messages.len(),
            max_tokens.map_or("none".into(), |limit| limit.to_string()),
        ),
        Err(_) => format!("body of {} bytes", body.len()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::provider::{Server, error, reply};

    async fn start(upstream: &str) -> (Proxy, String, reqwest::Client) {
        let env = Environment::default();
        let proxy = Proxy::start(0, upstream, &env).await.unwrap();
        let url = format!("http://localhost:{}", proxy.port());
        let http = http_client(&url.parse().unwrap(), &env).unwrap();
        (proxy, url, http)
    }

    fn question() -> serde_json::Value {
        let messages = json!([{"role": "user", "content": "secret-prompt"}]);
        json!({"model": "m", "max_tokens": 9, "stream": true, "messages": messages})
    }

    #[tokio::test]
    async fn forwards_both_ways_and_logs_no_credential() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
        let _logging = tracing::subscriber::set_default(subscriber);
        // With only one subscriber, tracing lets whichever thread comes first silence a call site.
        let _second = tracing::Dispatch::new(tracing_subscriber::registry());

        let server = Server::start([error(429, "slow").header("retry-after", "7")]);
        let (_proxy, url, http) = start(&format!("{}/gateway/", server.url())).await;
        let post = http.post(format!("{url}/v1/messages?key=secret-query"));
        let response =
            post.header("x-api-key", "secret-key").json(&question()).send().await.unwrap();
        assert_eq!(response.status(), 429);
        assert_eq!(response.headers()["retry-after"], "7");
        assert!(response.text().await.unwrap().contains("slow"));
        http.post(format!("{url}/oauth")).body("secret-token").send().await.unwrap();

        let seen = &server.requests()[0];
        assert_eq!(seen.path, "/gateway/v1/messages?key=secret-query");
        assert_eq!(seen.header("x-api-key"), Some("secret-key"));
        assert_eq!(seen.header("host"), server.url().strip_prefix("http://"));
        assert_eq!(seen.body, question());

        let log = std::fs::read_to_string(log.path()).unwrap();
        assert!(log.contains("[LOGGING-MIDDLEWARE] Received request POST /v1/messages\n"), "{log}");
        assert!(log.contains("model=m messages=1 max_tokens=9 stream=true"), "{log}");
        assert!(log.contains("Response status 429") && !log.contains("secret"), "{log}");
    }

    #[tokio::test]
    async fn a_stream_passes_through_before_it_ends() {
        let server = Server::start([reply().text("never ends").stall()]);
        let (_proxy, url, http) = start(&server.url()).await;
        let post = http.post(format!("{url}/v1/messages")).json(&question());
        let mut response = post.send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let mut received = String::new();
        while !received.contains("text_delta") {
            received += &String::from_utf8_lossy(&response.chunk().await.unwrap().unwrap());
        }
    }

    #[tokio::test]
    async fn answers_for_itself_when_healthy_cut_off_or_called_by_a_page() {
        let (_proxy, url, http) = start("http://127.0.0.1:0").await;
        let answer = async |request: reqwest::RequestBuilder| {
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        };
        for path in ["/", "/health"] {
            let health = answer(http.get(format!("{url}{path}"))).await;
            assert_eq!(health, (200, "Hankweave Proxy OK".into()));
        }
        let post = || http.post(format!("{url}/v1/messages"));
        assert_eq!(answer(post()).await, (500, "Proxy Error".into()));
        assert_eq!(answer(post().header("origin", "http://page.test")).await.0, 403);
        assert_eq!(answer(post().header("host", "page.test:80")).await.0, 403);
    }

    #[tokio::test]
    async fn takes_another_port_when_the_preferred_one_is_in_use() {
        let (first, ..) = start("http://127.0.0.1:0").await;
        let second =
            Proxy::start(first.port(), "http://127.0.0.1:0", &Environment::default()).await;
        assert_ne!(second.unwrap().port(), first.port());
    }
}

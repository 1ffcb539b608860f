//! Forwards one request from the program to the provider, and its reply back.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{TryStreamExt, stream};
use reqwest::Url;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::query::{PendingRequest, Query, Receipt};
use super::route::{Route, route};
use crate::model::catalog::Api;
use crate::model::llm::{Credentials, STREAM_LIMIT, UsageCounter, bounded_body, fault_of_response};
use crate::protocol::{Fault, FaultKind};
use crate::support::clock::timeout;
use crate::support::http::{FORWARDED_BODY_LIMIT, below, end_to_end};
use crate::support::secrets;

/// The gateway's state, shared by all its requests.
pub struct Shared {
    pub stand_in: String,
    pub api: Api,
    pub base_url: Url,
    pub credentials: Credentials,
    pub http: reqwest::Client,
    pub idle_limit: Duration,
    pub next_number: AtomicU64,
    pub queries: mpsc::Sender<Query>,
    pub exchanges: TaskTracker,
    pub closed: CancellationToken,
}

/// Where the clients of each API put their key.
const KEY_HEADERS: [&str; 4] = ["x-api-key", "authorization", "x-goog-api-key", "api-key"];

/// The gateway's own answer.
pub struct Refusal(StatusCode, String);

/// In a shape that the clients of every API can show.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, text) = self;
        let error = json!({"type": "api_error", "message": text});
        (status, Json(json!({"type": "error", "error": error, "message": text}))).into_response()
    }
}

impl From<Fault> for Refusal {
    fn from(Fault { kind, text, .. }: Fault) -> Self {
        tracing::warn!("gateway: {text}");
        let status = match kind {
            FaultKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
            // Clients try a 401 or 403 again, and show their own words for it.
            FaultKind::BedrockAccess | FaultKind::Auth | FaultKind::Setup => {
                StatusCode::BAD_REQUEST
            }
            _ => StatusCode::BAD_GATEWAY,
        };
        Self(status, text)
    }
}

pub async fn serve(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Response, Refusal> {
    // Taken before checking that the gateway is open, so that closing waits for this request's
    // receipt.
    let in_flight = shared.exchanges.token();
    let outgoing = shared.closed.run_until_cancelled(shared.outgoing(request)).await;
    let (request, pending) = outgoing.ok_or_else(closed)??;

    let (head, answer) = oneshot::channel();
    let (pieces, mut body) = mpsc::channel(16);
    let usage = UsageCounter::new(shared.api);
    let exchange = Exchange { shared, pending, usage, fault: None, head: Some(head), pieces };
    // A separate task: this future is dropped when the program disconnects, but the reply must
    // still be counted.
    tokio::spawn(async move {
        exchange.run(request).await;
        drop(in_flight);
    });
    let (status, headers) = answer.await.map_err(|_| closed())??;
    let body = Body::from_stream(stream::poll_fn(move |cx| body.poll_recv(cx)));
    Ok((status, headers, body).into_response())
}

fn closed() -> Refusal {
    Refusal(StatusCode::UNAUTHORIZED, "The agent that this key was made for has ended".into())
}

impl Shared {
    /// The request to send to the provider, still without the key, and its `PendingRequest` if it
    /// costs money.
    async fn outgoing(
        &self,
        request: Request,
    ) -> Result<(reqwest::Request, Option<PendingRequest>), Refusal> {
        let (parts, body) = request.into_parts();
        let refusal = |status, text: &str| Refusal(status, format!("Hankweave's gateway {text}"));
        if !self.has_stand_in(&parts.headers) {
            return Err(refusal(StatusCode::UNAUTHORIZED, "does not know this key"));
        }
        let route = route(self.api, &parts.method, parts.uri.path()).ok_or_else(|| {
            let text = format!("does not pass on {} {}", parts.method, parts.uri.path());
            refusal(StatusCode::NOT_FOUND, &text)
        })?;
        let body = to_bytes(body, FORWARDED_BODY_LIMIT).await.map_err(|_| {
            let text = format!("takes requests of up to {} MiB", FORWARDED_BODY_LIMIT >> 20);
            refusal(StatusCode::PAYLOAD_TOO_LARGE, &text)
        })?;
        // Secrets can only be masked in uncompressed text.
        let is_plain = parts.headers.get(CONTENT_ENCODING).is_none_or(|it| it == "identity");
        let body = String::from_utf8(body.into()).ok().filter(|_| is_plain).ok_or_else(|| {
            refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "takes only uncompressed JSON")
        })?;
        let body = secrets::mask_request(body);
        let pending = match route {
            Route::Paid(model) => Some(self.pending(model, &body)),
            Route::Free => None,
        };

        let mut headers = end_to_end(parts.headers);
        KEY_HEADERS.iter().for_each(|name| _ = headers.remove(*name));
        headers.remove(CONTENT_LENGTH);
        // The reply must be uncompressed, so that its usage can be read.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let mut request = reqwest::Request::new(parts.method, below(&self.base_url, &parts.uri));
        *request.headers_mut() = headers;
        *request.body_mut() = (!body.is_empty()).then(|| body.into());
        Ok((request, pending))
    }

    fn has_stand_in(&self, headers: &HeaderMap) -> bool {
        KEY_HEADERS.iter().flat_map(|name| headers.get_all(*name)).any(|value| {
            let key = value.as_bytes().strip_prefix(b"Bearer ").unwrap_or(value.as_bytes());
            verify_slices_are_equal(key, self.stand_in.as_bytes()).is_ok()
        })
    }

    fn pending(&self, model: Option<String>, body: &str) -> PendingRequest {
        #[derive(Deserialize, Default)]
        struct Asked {
            model: Option<String>,
            #[serde(alias = "max_output_tokens", alias = "max_completion_tokens")]
            max_tokens: Option<u64>,
        }
        let asked: Asked = serde_json::from_str(body).unwrap_or_default();
        PendingRequest {
            number: self.next_number.fetch_add(1, Ordering::Relaxed),
            model: model.or(asked.model).unwrap_or_default(),
            bytes: body.len() as u64,
            max_output: asked.max_tokens,
        }
    }
}

struct Exchange {
    shared: Arc<Shared>,
    pending: Option<PendingRequest>,
    usage: UsageCounter,
    fault: Option<Fault>,
    /// Sends the status and headers to the program. `None` once they are sent.
    head: Option<oneshot::Sender<Result<(StatusCode, HeaderMap), Refusal>>>,
    pieces: mpsc::Sender<io::Result<Bytes>>,
}

/// The end of a reply, which is withheld from the program until its usage is recorded.
type WithheldTail = Vec<u8>;

impl Exchange {
    async fn run(mut self, request: reqwest::Request) {
        let (shared, program) = (self.shared.clone(), self.pieces.clone());
        let (go, admitted) = oneshot::channel();
        match self.pending.clone() {
            Some(pending) => _ = shared.queries.send(Query::Admit { pending, go }).await,
            None => _ = go.send(()),
        }
        let forwarded = tokio::select! {
            biased;
            () = shared.closed.cancelled() => Err(closed()),
            () = program.closed() => Err(closed()),
            forwarded = async {
                admitted.await.map_err(|_| closed())?;
                let forwarded = self.forward(request).await;
                Ok(forwarded.inspect_err(|fault| self.fault = Some(fault.clone()))?)
            } => forwarded,
        };

        if let Some(pending) = self.pending.take() {
            let (reply_id, tokens) = (self.usage.id().map(String::from), self.usage.tokens());
            let (tokens, fault) = (tokens.unwrap_or_default(), self.fault.take());
            let receipt =
                Receipt { pending, reply_id, tokens, stop: self.usage.stop_reason(), fault };
            let (done, booked) = oneshot::channel();
            _ = shared.queries.send(Query::Book { receipt, done }).await;
            _ = booked.await;
        }
        let last = match (forwarded, self.head) {
            (Ok(rest), _) => Ok(rest.into()),
            (Err(refusal), Some(head)) => return drop(head.send(Err(refusal))),
            // The program must see a broken stream as broken.
            (Err(Refusal(_, text)), None) => Err(io::Error::other(text)),
        };
        // A separate task, so that a program that has stopped reading delays nothing.
        tokio::spawn(async move { timeout(shared.idle_limit, program.send(last)).await });
    }

    async fn forward(&mut self, request: reqwest::Request) -> Result<WithheldTail, Fault> {
        let response = self.send(request).await?;
        let (status, mut headers) = (response.status(), end_to_end(response.headers().clone()));
        headers.remove(CONTENT_LENGTH);
        let label = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        let is_stream = status.is_success() && !label.starts_with(b"application/json");
        if let Some(head) = self.head.take() {
            _ = head.send(Ok((status, headers.clone())));
        }

        let mut body = pin!(bounded_body(response, self.shared.idle_limit, STREAM_LIMIT));
        let mut rest = Vec::new();
        while !self.usage.has_ended() {
            let piece = match body.try_next().await {
                Ok(Some(piece)) => piece,
                Err(fault) if !self.usage.is_whole() => return Err(fault),
                _ => break,
            };
            if is_stream {
                self.usage.add_piece(piece.clone());
            }
            if is_stream && !self.usage.is_whole() {
                _ = self.pieces.send(Ok(piece)).await;
            } else {
                rest.extend(piece);
            }
        }

        if !status.is_success() {
            // Some servers quote the key that they refuse.
            let body = self.shared.credentials.mask(String::from_utf8_lossy(&rest).into());
            self.fault = Some(fault_of_response(status, &headers, body.as_bytes()));
            return Ok(body.into());
        }
        match is_stream {
            true => self.fault = self.usage.fault(),
            false => self.usage.add_document(&rest),
        }
        if let Some(PendingRequest { model, .. }) =
            self.pending.as_ref().filter(|_| self.usage.tokens().is_none())
        {
            tracing::warn!("{model} reported no usage, so its reply counts as 0 tokens");
        }
        Ok(rest)
    }

    async fn send(&mut self, mut request: reqwest::Request) -> Result<reqwest::Response, Fault> {
        let Shared { credentials, http, base_url, idle_limit, .. } = &*self.shared;
        let server = base_url.origin().ascii_serialization();
        let sending = async {
            credentials.add_to(&mut request).await?;
            http.execute(request).await.map_err(|error| Fault::of_connection(base_url, &error))
        };
        let response = timeout(*idle_limit, sending).await.map_err(|_| {
            let text = format!("{server} gave no answer in {} s", idle_limit.as_secs());
            Fault::new(FaultKind::Timeout, text)
        })??;
        // The program would follow a redirect itself, with its unmasked body.
        if response.status().is_redirection() {
            let text = format!("{server} redirects. Name its new address as the base URL");
            return Err(Fault::new(FaultKind::Setup, text));
        }
        Ok(response)
    }
}

//! From an accepted socket to a WebSocket, a part of the web page, or a refusal.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::extract::ws::WebSocketUpgrade;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use super::access::Access;
use super::connection;
use super::hub::{Hub, PendingConnection};
use super::page::{Page, Route};
use super::refusal::refusal;
use crate::support::clock;
use crate::support::process::ConnectionEndpoints;

/// The largest message that a client may send.
pub const MESSAGE_LIMIT: usize = 1 << 20;
const CLIENT_LIMIT: usize = 512;
/// Commands are small, and each connection has a buffer of its own.
const READ_BUFFER: usize = 4096;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

struct Served {
    hub: Arc<Hub>,
    access: Access,
    page: Option<Page>,
}

pub fn router(hub: Arc<Hub>, access: Access, page: Option<Page>) -> Router {
    Router::new().fallback(answer).with_state(Arc::new(Served { hub, access, page }))
}

/// Used instead of `axum::serve`, which can neither limit nor end the connections that say nothing.
pub async fn accept(socket: std::net::TcpListener, router: Router, hub: Arc<Hub>) {
    let socket = match TcpListener::from_std(socket) {
        Ok(socket) => socket,
        Err(error) => return tracing::error!("Cannot accept clients: {error}"),
    };
    while let Some(accepted) = hub.closing.run_until_cancelled(socket.accept()).await {
        match accepted {
            Ok((stream, _)) => {
                let Ok(ends) = ConnectionEndpoints::of(&stream) else { continue };
                hub.spawn(serve(stream, router.clone(), hub.admit(ends), hub.clone()));
            }
            Err(error) => {
                tracing::warn!("Cannot accept a client: {error}");
                clock::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        }
    }
}

async fn serve(stream: TcpStream, router: Router, pending: Arc<PendingConnection>, hub: Arc<Hub>) {
    // Otherwise an event can wait 40 ms for the acknowledgement of the one before it.
    let _ = stream.set_nodelay(true);
    let router = TowerToHyperService::new(router);
    let ticket = pending.clone();
    let service = service_fn(move |mut request: hyper::Request<_>| {
        request.extensions_mut().insert(ticket.clone());
        router.call(request)
    });
    let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        _ = connection.with_upgrades() => {}
        () = pending.expired() => {}
        () = hub.closing.cancelled() => {}
    }
}

async fn answer(
    State(served): State<Arc<Served>>,
    Extension(pending): Extension<Arc<PendingConnection>>,
    uri: Uri,
    headers: HeaderMap,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Response {
    let (hub, access) = (served.hub.clone(), &served.access);
    if !access.has_token() && !pending.is_the_owner().await {
        let message =
            "This port serves only the user who opened it. To let others in, set a token.";
        return refusal(StatusCode::FORBIDDEN, message);
    }
    // A header that is not text reads as empty, which no check allows.
    let text = |name: HeaderName| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST);
    if let Some(host) = host.filter(|host| !access.allows_host(host)) {
        let message = format!("Host {host:?} is not this server's. List it in allowedOrigins.");
        return refusal(StatusCode::FORBIDDEN, &message);
    }
    if let Some(origin) = text(header::ORIGIN).filter(|origin| !access.allows_origin(origin, host))
    {
        let message = format!("Origin {origin:?} is not allowed. List it in allowedOrigins.");
        return refusal(StatusCode::FORBIDDEN, &message);
    }
    let in_query = tokens_in(&uri);
    let offered = in_query.iter().map(String::as_str);
    let has_token =
        access.allows_any_token(offered.chain(text(header::AUTHORIZATION).and_then(bearer)));
    let Ok(upgrade) = upgrade else {
        return match served.page.as_ref().zip(Route::of(&uri, &headers)) {
            Some((_, route)) if route.needs_token() && !has_token => token_needed(),
            Some((page, route)) => page.answer(route).await,
            None => websocket_only(host.unwrap_or("localhost")),
        };
    };
    if !has_token {
        return token_needed();
    }
    if hub.execution().is_none() {
        let message =
            "This server lists executions, and has no events. Open its page in a browser.";
        return refusal(StatusCode::NOT_FOUND, message);
    }
    if hub.client_count() >= CLIENT_LIMIT {
        return refusal(StatusCode::SERVICE_UNAVAILABLE, "Too many clients are connected.");
    }
    upgrade
        .read_buffer_size(READ_BUFFER)
        .max_message_size(MESSAGE_LIMIT)
        .max_frame_size(MESSAGE_LIMIT)
        .on_upgrade(
            |socket| async move { hub.spawn(connection::run(socket, pending, hub.clone())) },
        )
}

/// A `+` is a space to a program that encodes a form, and itself to a person who pastes a token.
pub(super) fn tokens_in(uri: &Uri) -> Vec<String> {
    let given =
        uri.query().unwrap_or_default().split('&').filter_map(|it| it.strip_prefix("token="));
    let decoded = |text: String| percent_decode_str(&text).decode_utf8_lossy().into_owned();
    given.flat_map(|token| [token.to_owned(), token.replace('+', " ")].map(decoded)).collect()
}

fn bearer(authorization: &str) -> Option<&str> {
    let (scheme, token) = authorization.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn token_needed() -> Response {
    let message =
        "A valid token is required, as \"Authorization: Bearer <token>\" or ?token=<token>.";
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    (challenge, refusal(StatusCode::UNAUTHORIZED, message)).into_response()
}

fn websocket_only(host: &str) -> Response {
    let body = json!({
        "error": "HTTP API not available",
        "message": "This server only accepts WebSocket connections",
        "websocket": format!("ws://{host}/ws"),
        "help": "Connect to the WebSocket endpoint to interact with Hankweave",
    });
    let any_origin = [(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")];
    (StatusCode::BAD_REQUEST, any_origin, Json(body)).into_response()
}

//! Stands between an outside program and its model provider, on loopback.
//!
//! The program gets a stand-in key, which is good at this gateway alone and only while it is open.
//! The gateway adds the real key and masks secrets in what is sent. Its owner decides when a request
//! may go, and is told what each one used: see [`Query`].

mod exchange;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod query;
mod route;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::exchange::Shared;
pub use self::query::{PendingRequest, Query, Receipt};
use crate::model::catalog::Provider;
use crate::model::llm::{Credentials, base_url};
use crate::protocol::Fault;
use crate::support::blocking::blocking;
use crate::support::http::{Unusable, http_client};
use crate::support::process::Environment;

/// Serves until it is closed or dropped.
pub struct Gateway {
    port: u16,
    shared: Arc<Shared>,
    queries: mpsc::Receiver<Query>,
}

impl Gateway {
    /// `env` holds the provider's key, and names the proxy and the CAs. A request fails once the
    /// provider has been silent for `idle_limit`.
    pub async fn open(
        provider: &Provider,
        env: &Environment,
        idle_limit: Duration,
    ) -> Result<Self, Fault> {
        let base_url = base_url(provider)?;
        let credentials = Credentials::new(provider, env)?;
        let (url, env) = (base_url.clone(), env.clone());
        let http = blocking(move || http_client(&url, &env)).await?;
        let (sender, queries) = mpsc::channel(16);
        let shared = Arc::new(Shared {
            stand_in: format!("hankweave-stand-in-{}", uuid::Uuid::new_v4().simple()),
            api: provider.api,
            credentials,
            http,
            base_url,
            idle_limit,
            next_number: AtomicU64::new(0),
            queries: sender,
            exchanges: TaskTracker::new(),
            closed: CancellationToken::new(),
        });

        let cannot_listen = |error| Unusable(format!("Cannot listen on loopback: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_listen)?;
        let port = listener.local_addr().map_err(cannot_listen)?.port();
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let app = axum::Router::new().fallback(exchange::serve).with_state(shared.clone());
        let closed = shared.closed.clone().cancelled_owned();
        tokio::spawn(axum::serve(listener, app).with_graceful_shutdown(closed).into_future());
        Ok(Self { port, shared, queries })
    }

    /// On 127.0.0.1. It takes the paths that follow the provider's base URL.
    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn stand_in(&self) -> &str {
        &self.shared.stand_in
    }

    /// `None` once it is closed and every request is booked. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Query> {
        tokio::select! {
            biased;
            query = self.queries.recv() => query,
            () = self.shared.exchanges.wait() => None,
        }
    }

    /// Invalidates the stand-in key and aborts the replies in flight. [`Self::next`] still returns
    /// their receipts.
    pub fn close(&self) {
        self.shared.closed.cancel();
        self.shared.exchanges.close();
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.close();
    }
}

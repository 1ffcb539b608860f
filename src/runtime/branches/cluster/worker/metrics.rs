//! `/health`, and `/metrics` in Prometheus's text format.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

use super::Worker;
use super::turn::Outcome;

/// How the turns so far have ended.
#[derive(Default)]
pub struct Turns {
    ended: AtomicU64,
    handed_over: AtomicU64,
    replaced: AtomicU64,
    refused: AtomicU64,
}

impl Turns {
    pub fn count(&self, outcome: &anyhow::Result<Outcome>) {
        let counter = match outcome {
            Ok(Outcome::Ended) => &self.ended,
            Ok(Outcome::HandedOver) => &self.handed_over,
            Ok(Outcome::Replaced) => &self.replaced,
            Err(_) => &self.refused,
        };
        counter.fetch_add(1, Ordering::Relaxed);
    }
}

pub async fn serve(listener: TcpListener, worker: Arc<Worker>) -> std::io::Result<()> {
    let routes = Router::new().route("/health", get(health)).route("/metrics", get(metrics));
    axum::serve(listener, routes.with_state(worker)).await
}

async fn health(State(worker): State<Arc<Worker>>) -> (StatusCode, &'static str) {
    if worker.draining.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else if !worker.reaches_temporal.load(Ordering::Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "Temporal does not answer\n")
    } else if worker.store.is_away() {
        (StatusCode::SERVICE_UNAVAILABLE, "the store does not answer\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn metrics(State(worker): State<Arc<Worker>>) -> String {
    let (traffic, turns) = (worker.store.traffic(), &worker.turns);
    let gauge = |name: &str, help: &str, value: u64| {
        format!("{}hankweave_worker_{name} {value}\n", heading(name, "gauge", help))
    };
    let counters = |name: &str, help: &str, label: &str, values: &[(&str, &AtomicU64)]| {
        let lines = values.iter().map(|(kind, count)| {
            format!(
                "hankweave_worker_{name}{{{label}=\"{kind}\"}} {}\n",
                count.load(Ordering::Relaxed)
            )
        });
        heading(name, "counter", help) + &lines.collect::<String>()
    };
    let outcomes = [
        ("ended", &turns.ended),
        ("handed_over", &turns.handed_over),
        ("replaced", &turns.replaced),
        ("refused", &turns.refused),
    ];
    let requests = [("read", &traffic.reads), ("write", &traffic.writes)];
    let bytes = [("read", &traffic.bytes_read), ("write", &traffic.bytes_written)];
    [
        gauge("slots", "Branches that it can run at a time.", worker.options.slots as u64),
        gauge(
            "branches_running",
            "Branches that it is running.",
            worker.running.lock().len() as u64,
        ),
        gauge("cache_bytes", "Size of the shared files that it keeps.", worker.cache.bytes()),
        counters("branches_total", "Branches that it has taken and let go.", "outcome", &outcomes),
        counters("store_requests_total", "Requests to the store.", "kind", &requests),
        counters("store_bytes_total", "Bytes from and to the store.", "kind", &bytes),
    ]
    .concat()
}

fn heading(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP hankweave_worker_{name} {help}\n# TYPE hankweave_worker_{name} {kind}\n")
}

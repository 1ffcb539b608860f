//! Sends spans in batches, on a task of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use reqwest::header::CONTENT_TYPE;
use tokio::sync::mpsc;

use super::otlp::{self, Span};
use crate::hank::config::{Collector, TraceExport};
use crate::support::clock::{Instant, sleep, timeout, timeout_at};
use crate::support::http::{causes, http_client};
use crate::support::process::Environment;

const BATCH: usize = 512;
/// How long a span waits for others to share its request.
const BATCH_WAIT: Duration = Duration::from_secs(2);
const REQUEST_TIME: Duration = Duration::from_secs(10);
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(5)];

/// Counts the spans that the collector has not accepted, and keeps the first error.
#[derive(Clone, Default)]
pub struct LossCounter(Arc<Mutex<LostSpans>>);

#[derive(Default)]
struct LostSpans {
    spans: usize,
    cause: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{spans} span(s) were not exported: {cause}")]
pub struct SpansLost {
    spans: usize,
    cause: String,
}

impl LossCounter {
    pub fn add_pending(&self) {
        self.lock().spans += 1;
    }

    pub fn record_cause(&self, cause: String) {
        self.lock().cause.get_or_insert_with(|| {
            tracing::warn!("Cannot export spans: {cause}");
            cause
        });
    }

    pub fn report(&self) -> Result<(), SpansLost> {
        match &*self.lock() {
            LostSpans { spans: spans @ 1.., cause: Some(cause) } => {
                Err(SpansLost { spans: *spans, cause: cause.clone() })
            }
            _ => Ok(()),
        }
    }

    fn lock(&self) -> MutexGuard<'_, LostSpans> {
        self.0.lock()
    }
}

pub struct Exporter {
    sink: Sink,
    resource: BTreeMap<String, String>,
    losses: LossCounter,
}

enum Sink {
    Collector(reqwest::Client, Box<Collector>),
    Print(fn(&str)),
}

struct Refusal {
    cause: String,
    is_transient: bool,
}

impl Exporter {
    pub fn new(
        settings: &TraceExport,
        env: &Environment,
        print: fn(&str),
        losses: LossCounter,
    ) -> anyhow::Result<Self> {
        let sink = match &settings.collector {
            Some(collector) => {
                let client = http_client(&collector.url, env)?;
                Sink::Collector(client, Box::new(collector.clone()))
            }
            None => Sink::Print(print),
        };
        Ok(Self { sink, resource: settings.resource.clone(), losses })
    }

    /// Ends when `queue` is closed and empty.
    pub async fn run(self, mut queue: mpsc::Receiver<Span>) {
        while let Some(first) = queue.recv().await {
            let (mut batch, due) = (vec![first], Instant::now() + BATCH_WAIT);
            while batch.len() < BATCH
                && let Ok(Some(span)) = timeout_at(due, queue.recv()).await
            {
                batch.push(span);
            }
            let body = otlp::request(&self.resource, &batch);
            let mut delays = RETRY_DELAYS.into_iter();
            loop {
                match (self.send(&body).await, delays.next()) {
                    (Ok(()), _) => break self.losses.lock().spans -= batch.len(),
                    // A closed queue means that the process is waiting to exit.
                    (Err(Refusal { is_transient: true, .. }), Some(delay))
                        if !queue.is_closed() =>
                    {
                        sleep(delay).await;
                    }
                    (Err(refusal), _) => break self.losses.record_cause(refusal.cause),
                }
            }
        }
    }

    async fn send(&self, body: &str) -> Result<(), Refusal> {
        let (client, collector) = match &self.sink {
            Sink::Collector(client, collector) => (client, collector),
            Sink::Print(print) => {
                print(&format!("[telemetry] {body}"));
                return Ok(());
            }
        };
        let request = (client.post(collector.url.clone()).header(CONTENT_TYPE, "application/json"))
            .headers(collector.headers.clone())
            .body(body.to_owned());
        let sent = timeout(REQUEST_TIME, request.send()).await;
        let status = match sent
            .map_err(|late| Refusal { cause: late.to_string(), is_transient: true })?
        {
            Ok(response) => response.status(),
            // The URL may hold a password.
            Err(error) => {
                return Err(Refusal { cause: causes(&error.without_url()), is_transient: true });
            }
        };
        if status.is_success() {
            return Ok(());
        }
        let is_transient = matches!(status.as_u16(), 429 | 502..=504);
        Err(Refusal { cause: format!("the collector answered {status}"), is_transient })
    }
}

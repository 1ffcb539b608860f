//! What a run tells observability tools: OpenTelemetry spans while it goes, and an upload at its end.

mod export;
mod otlp;
mod spans;
mod upload;

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::hank::config::TraceExport;
use crate::hank::plan::Loaded;
use crate::protocol::{Event, Time};
use crate::support::clock;
use export::{Exporter, LossCounter};
use otlp::Span;
pub use otlp::SpanId;
pub use spans::BranchSpan;
use spans::Spans;
pub use upload::Upload;

/// The spans that may wait for a slow collector. Any more are dropped.
const QUEUE: usize = 4096;
/// The longest that the collector can hold up the exit.
const LAST_FLUSH: Duration = Duration::from_secs(2);

pub struct Tracer {
    spans: Spans,
    queue: mpsc::Sender<Span>,
    losses: LossCounter,
    exporter: JoinHandle<()>,
}

impl Tracer {
    /// Must be called inside a tokio runtime. `print` gets what `telemetry.debug` shows.
    pub fn start(
        settings: &TraceExport,
        loaded: &Loaded,
        branch: Option<BranchSpan>,
        print: fn(&str),
    ) -> anyhow::Result<Self> {
        let (queue, queued) = mpsc::channel(QUEUE);
        let losses = LossCounter::default();
        let exporter = Exporter::new(settings, &loaded.env, print, losses.clone())?;
        let exporter = tokio::spawn(exporter.run(queued));
        Ok(Self { spans: Spans::new(loaded, branch), queue, losses, exporter })
    }

    pub fn current_span(&self) -> Option<SpanId> {
        self.spans.current()
    }

    /// Never waits.
    pub fn observe(&mut self, event: &Event) {
        self.spans.observe(event);
        self.queue_ended_spans();
    }

    /// Ends what is still open and sends it.
    pub async fn finish(mut self) -> Result<(), export::SpansLost> {
        self.spans.end_run(Time::now(), "stopped");
        self.queue_ended_spans();
        drop(self.queue);
        if clock::timeout(LAST_FLUSH, &mut self.exporter).await.is_err() {
            self.exporter.abort();
            self.losses.record_cause("the collector did not answer in time".into());
        }
        self.losses.report()
    }

    fn queue_ended_spans(&mut self) {
        for span in self.spans.ended.drain(..) {
            self.losses.add_pending();
            if self.queue.try_send(span).is_err() {
                self.losses.record_cause("the collector did not keep up".into());
            }
        }
    }
}

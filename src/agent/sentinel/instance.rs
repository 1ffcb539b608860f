//! One loaded sentinel: the state that its tasks share, and its reports to the run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::backlog::{Backlog, Call};
use super::batch::Batch;
use crate::hank::config::SentinelSettings;
use crate::hank::plan::sentinel::{Execution, Order, Watch};
use crate::protocol::{
    CodonId, ErrorData, EventBody, FatalErrorType, SentinelError, SentinelErrorType, SentinelEvent,
    SentinelLoaded, SentinelSource, SentinelState, SentinelStatus, SentinelUnloaded, Severity,
    StrategyName, Time, Tokens, TriggerType, UnloadReason,
};
use crate::store::Layout;

/// The attempt that sentinels are loaded for.
#[derive(Debug, Clone)]
pub struct Context {
    pub codon_id: CodonId,
    pub codon_name: String,
    pub codon_description: Option<String>,
    pub layout: Layout,
    pub settings: SentinelSettings,
    /// Once cancelled, no further request is sent. One that is under way finishes.
    pub ceiling_reached: CancellationToken,
    /// The receiver must keep reading, even while `load`, `drain` or `unload` is awaited.
    pub reports: mpsc::Sender<Report>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Report {
    /// To be published.
    Event(Box<EventBody>),
    /// A line for the person who started the run, who sees no `sentinel.*` events.
    Notice(String),
    /// One model reply, a failed one included. `model` is `<provider>/<id>`.
    Spend { sentinel_id: String, model: String, tokens: Tokens, dollars: f64 },
}

impl Context {
    pub(super) async fn report(&self, report: Report) {
        if let Err(unsent) = self.reports.send(report).await {
            tracing::warn!("A sentinel's report came after its run had ended: {:?}", unsent.0);
        }
    }

    pub(super) async fn warn(&self, message: String) {
        tracing::warn!("{message}");
        let warning = ErrorData::about(&self.codon_id, Severity::Warning, message);
        self.report(Report::Event(Box::new(EventBody::Error(warning)))).await;
    }
}

pub struct Instance {
    pub id: String,
    pub watch: Arc<Watch>,
    pub context: Arc<Context>,
    pub state: watch::Sender<SentinelState>,
    pub backlog: watch::Sender<Backlog>,
    /// Cancelled when the sentinel is to do no more.
    pub stop: CancellationToken,
    has_reported_error: AtomicBool,
}

impl Instance {
    pub fn new(
        id: &str,
        watch: Arc<Watch>,
        context: Arc<Context>,
        stop: CancellationToken,
    ) -> Self {
        let state = SentinelState {
            id: id.into(),
            model: watch.model_name.clone(),
            loaded_at: Time::now(),
            unloaded_at: None,
            llm_call_count: 0,
            failed_llm_calls: 0,
            last_llm_call_at: None,
            total_triggers: 0,
            total_cost: 0.0,
            status: SentinelStatus::Active,
            unload_reason: None,
        };
        let (state, backlog) = (watch::Sender::new(state), watch::Sender::default());
        Self {
            id: id.into(),
            watch,
            context,
            state,
            backlog,
            stop,
            has_reported_error: false.into(),
        }
    }

    pub fn strategy(&self) -> StrategyName {
        match self.watch.execution {
            Execution::Immediate => StrategyName::Immediate,
            Execution::Debounce { .. } => StrategyName::Debounce,
            Execution::Count { .. } => StrategyName::Count,
            Execution::TimeWindow { .. } => StrategyName::TimeWindow,
        }
    }

    /// Publishes a `sentinel.*` event, unless `reportToWebsocket` turns it off.
    pub async fn publish<T>(&self, kind: fn(SentinelEvent<T>) -> EventBody, detail: T) {
        let codon_id = self.context.codon_id.clone();
        let event = kind(SentinelEvent { sentinel_id: self.id.clone(), codon_id, detail });
        let is_enabled = match event {
            EventBody::SentinelTriggered(_) => self.watch.reports.triggers,
            EventBody::SentinelOutput(_) => self.watch.reports.outputs,
            EventBody::SentinelError(_) => self.watch.reports.errors,
            _ => self.watch.reports.lifecycle,
        };
        if is_enabled {
            self.context.report(Report::Event(Box::new(event))).await;
        }
    }

    pub async fn announce(&self, file: Option<String>) {
        let loaded = SentinelLoaded {
            model: self.watch.model_name.clone(),
            trigger_type: match self.watch.trigger.order {
                Order::Single => TriggerType::Event,
                Order::Consecutive | Order::WithGaps => TriggerType::Sequence,
            },
            execution_strategy: self.strategy(),
            conversational: self.watch.trimming.is_some(),
            source: if file.is_some() { SentinelSource::File } else { SentinelSource::Inline },
            source_path: file,
        };
        self.publish(EventBody::SentinelLoaded, loaded).await;
    }

    pub async fn error(&self, error_type: SentinelErrorType, message: String, failures: u32) {
        tracing::warn!("Sentinel {}: {message}", self.id);
        if !self.has_reported_error.swap(true, Ordering::Relaxed) {
            self.notify(&format!("failed (any further errors are in server.log): {message}")).await;
        }
        let retriable = error_type == SentinelErrorType::ModelCall;
        let error =
            SentinelError { error_type, message, retriable, consecutive_failure_count: failures };
        self.publish(EventBody::SentinelError, error).await;
    }

    async fn notify(&self, predicate: &str) {
        self.context.report(Report::Notice(format!("Sentinel {} {predicate}", self.id))).await;
    }

    pub async fn warn(&self, predicate: &str) {
        self.context.warn(format!("Sentinel {} {predicate}", self.id)).await;
    }

    pub async fn spend(&self, tokens: Tokens) -> f64 {
        if tokens.total() == 0 {
            return 0.0;
        }
        let (model, dollars) = (self.watch.model.full_id(), self.watch.model.cost(tokens));
        self.state.send_modify(|state| state.total_cost += dollars);
        let sentinel_id = self.id.clone();
        self.context.report(Report::Spend { sentinel_id, model, tokens, dollars }).await;
        dollars
    }

    pub async fn queue(&self, batches: impl IntoIterator<Item = Batch>) {
        let overflowed = || self.backlog.borrow().overflowed > 0;
        for events in batches.into_iter().filter(|_| !self.stop.is_cancelled()) {
            let said = overflowed();
            self.backlog
                .send_modify(|backlog| backlog.push(Call { events, queued_at: Time::now() }));
            // Only once, since the warning is itself an event that may match.
            if !said && overflowed() {
                self.warn(
                    "matches faster than its model answers, so its oldest waiting calls are \
                     dropped. Narrow its trigger, or batch with debounce, count or timeWindow.",
                )
                .await;
            }
        }
    }

    /// Drops the waiting calls and says how many there were.
    pub fn abandon(&self) -> usize {
        let mut dropped = 0;
        self.backlog.send_modify(|backlog| dropped = backlog.abandon());
        dropped
    }

    /// Unloads the sentinel after a fault that every later call would hit too, if
    /// `unloadOnFatalError` allows.
    pub async fn fatal(&self, error_type: FatalErrorType) {
        if self.watch.unload_on_fatal_error {
            self.unload(UnloadReason::FatalError, Some(error_type)).await;
        }
    }

    /// Only the first call has an effect.
    pub async fn unload(&self, reason: UnloadReason, error_type: Option<FatalErrorType>) {
        self.stop.cancel();
        let was_active = self.state.send_if_modified(|state| {
            let active = state.status == SentinelStatus::Active;
            if active {
                state.status = SentinelStatus::Unloaded;
                state.unloaded_at = Some(Time::now());
                state.unload_reason = (reason != UnloadReason::Shutdown).then_some(reason);
            }
            active
        });
        if !was_active {
            return;
        }
        if matches!(reason, UnloadReason::ConsecutiveFailures | UnloadReason::FatalError) {
            self.notify("cannot work, and is unloaded for the rest of this codon.").await;
        }
        let overflowed = self.backlog.borrow().overflowed;
        let lost = overflowed + self.abandon();
        if lost > 0 {
            self.warn(&format!("was unloaded with {lost} call(s) never made.")).await;
        }
        let SentinelState { total_cost, llm_call_count, .. } = *self.state.borrow();
        let unloaded =
            SentinelUnloaded { reason, error_type, final_cost: total_cost, llm_call_count };
        self.publish(EventBody::SentinelUnloaded, unloaded).await;
    }
}

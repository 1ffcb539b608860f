//! The sentinels of one attempt of one codon.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::anyhow;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::caller::Caller;
use super::health::{self, Account};
use super::instance::{Context, Instance};
use super::intake::{self, Input};
use super::output::Outputs;
use crate::hank::plan::Sentinel;
use crate::hank::plan::sentinel::Watch;
use crate::model::llm::Client;
use crate::protocol::{Event, EventBody, SentinelState, UnloadReason};
use crate::support::blocking::blocking;
use crate::support::clock::timeout;

const INBOX_EVENTS: usize = 10_000;
/// How long unloading waits for a script or a file write. Model calls are cancelled at once.
const UNLOAD_LIMIT: Duration = Duration::from_secs(10);

/// The owner calls `load`, then `offer` for every event, `drain` before the checkpoint and again
/// after `codon.completed`, and last `unload`. Clones share one set, so that a task can drain while
/// the dispatcher offers. Dropping the last clone stops all work and reports nothing.
#[derive(Clone)]
pub struct Sentinels(Arc<Set>);

struct Set {
    context: Arc<Context>,
    instances: Vec<Arc<Instance>>,
    inbox: mpsc::Sender<Input>,
    /// Events that found the inbox full.
    missed: AtomicUsize,
    callers: TaskTracker,
    stop: DropGuard,
}

/// A required sentinel that could not load.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NotLoaded {
    /// The ref of its file, or the id of an inline one.
    pub reference: String,
    pub reason: String,
}

/// All that a sentinel needs in order to start.
struct Ready {
    watch: Arc<Watch>,
    client: Client,
    outputs: Outputs,
}

impl Sentinels {
    /// Starts none if a required one cannot load. It may be cancelled by dropping it.
    pub async fn load(sentinels: &[Sentinel], context: Context) -> Result<Self, Vec<NotLoaded>> {
        let context = Arc::new(context);
        let (mut ready, mut not_loaded) = (Vec::new(), Vec::new());
        for (sentinel, prepared) in sentinels.iter().zip(prepare_all(sentinels, &context).await) {
            match prepared.map_err(|error| format!("{error:#}")) {
                Ok(prepared) => ready.push((sentinel, prepared)),
                Err(reason) if sentinel.required => {
                    let reference = sentinel.file.as_ref().unwrap_or(&sentinel.id).clone();
                    not_loaded.push(NotLoaded { reference, reason });
                }
                Err(reason) => {
                    context.warn(format!("Skipping sentinel {}: {reason}", sentinel.id)).await
                }
            }
        }
        if !not_loaded.is_empty() {
            return Err(not_loaded);
        }

        let stop = CancellationToken::new().drop_guard();
        let (callers, mut instances) = (TaskTracker::new(), Vec::new());
        for (sentinel, Ready { watch, client, outputs }) in ready {
            let instance =
                Instance::new(&sentinel.id, watch, context.clone(), stop.token().child_token());
            let instance = Arc::new(instance);
            instance.announce(sentinel.file.clone()).await;
            callers.spawn(Caller::new(instance.clone(), client, outputs).run());
            instances.push(instance);
        }
        callers.close();
        let (inbox, offered) = mpsc::channel(INBOX_EVENTS);
        let intake = intake::run(instances.clone(), offered);
        tokio::spawn(stop.token().clone().run_until_cancelled_owned(intake));
        Ok(Self(Arc::new(Set { context, instances, inbox, missed: 0.into(), callers, stop })))
    }

    /// Never waits. An event that finds the inbox full is missed, and the next drain says so.
    pub fn offer(&self, event: &Event) {
        use EventBody::{
            SentinelError, SentinelLoaded, SentinelOutput, SentinelTriggered, SentinelUnloaded,
        };
        let is_own = matches!(
            event.body,
            SentinelLoaded(_)
                | SentinelTriggered(_)
                | SentinelOutput(_)
                | SentinelError(_)
                | SentinelUnloaded(_)
        );
        if is_own || self.0.instances.iter().all(|instance| instance.stop.is_cancelled()) {
            return;
        }
        match self.0.inbox.try_reserve() {
            Ok(place) => place.send(Input::Event(Box::new(event.clone()))),
            Err(TrySendError::Full(())) => drop(self.0.missed.fetch_add(1, Ordering::Relaxed)),
            Err(TrySendError::Closed(())) => {}
        }
    }

    /// One for each sentinel that loaded, in the codon's order.
    pub fn states(&self) -> Vec<SentinelState> {
        self.0.instances.iter().map(|instance| instance.state.borrow().clone()).collect()
    }

    /// Makes a call of each partial batch and waits for all calls. At `limit`, those not yet begun
    /// are dropped, and one under way goes on until `unload`. It may be cancelled by dropping it.
    pub async fn drain(&self, limit: Duration) {
        if timeout(limit, self.finish_calls()).await.is_err() {
            for instance in self
                .0
                .instances
                .iter()
                .filter(|instance| instance.backlog.borrow().unfinished() > 0)
            {
                let (seconds, dropped) = (limit.as_secs_f64(), instance.abandon());
                let warning = format!(
                    "did not finish within {seconds} s; {dropped} waiting call(s) were dropped."
                );
                instance.warn(&warning).await;
            }
        }
        self.report_missed().await;
    }

    async fn finish_calls(&self) {
        // Either step fails only when the set has been unloaded, which leaves nothing to flush.
        let (done, flushed) = oneshot::channel();
        let _ = self.0.inbox.send(Input::Flush(done)).await;
        let _ = flushed.await;
        for instance in &self.0.instances {
            let mut backlog = instance.backlog.subscribe();
            drop(backlog.wait_for(|backlog| backlog.unfinished() == 0).await);
        }
    }

    async fn report_missed(&self) {
        let missed = self.0.missed.swap(0, Ordering::Relaxed);
        if missed > 0 {
            let warning = format!("Sentinels missed {missed} event(s) that came too fast to test.");
            self.0.context.warn(warning).await;
        }
    }

    /// Cuts off calls that are under way. When it returns, all spend has been reported.
    pub async fn unload(&self, reason: UnloadReason) {
        self.0.stop.token().cancel();
        if timeout(UNLOAD_LIMIT, self.0.callers.wait()).await.is_err() {
            tracing::warn!("A sentinel was still at work when it was unloaded");
        }
        self.report_missed().await;
        for instance in &self.0.instances {
            instance.unload(reason, None).await;
        }
    }
}

/// Sentinels that share an account share its health check, and all checks run side by side.
async fn prepare_all(sentinels: &[Sentinel], context: &Arc<Context>) -> Vec<anyhow::Result<Ready>> {
    let mut checks = BTreeMap::new();
    let mut preparations = Vec::new();
    for sentinel in sentinels {
        let watch = sentinel.watch.clone();
        let connected = blocking(move || connect(watch?)).await.map(|(watch, client)| {
            let check = checks.entry(Account::of(&watch)).or_insert_with_key(|account| {
                health::check(account.clone(), client.clone(), context.settings).shared()
            });
            (check.clone(), watch, client)
        });
        let (id, context) = (sentinel.id.clone(), context.clone());
        preparations.push(async move {
            let (check, watch, client) = connected?;
            let provider = &watch.model.provider.id;
            check.await.map_err(|fault| {
                anyhow!("Provider '{provider}' health check failed: {}", fault.failure().message)
            })?;
            blocking(move || {
                Ok(Ready { outputs: Outputs::create(&id, &watch, &context)?, watch, client })
            })
            .await
        });
    }
    join_all(preparations).await
}

/// Blocks while certificates are read.
fn connect(watch: Arc<Watch>) -> anyhow::Result<(Arc<Watch>, Client)> {
    let client = Client::new(watch.model.clone(), &watch.key_env)?;
    Ok((watch, client))
}

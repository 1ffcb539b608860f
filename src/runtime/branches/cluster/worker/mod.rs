//! `hankweave worker`: takes branches from a queue, as many at a time as it has slots.
//!
//! `turn` runs one of them, in the directory that `staging` has made from the `cache`.

mod cache;
mod metrics;
mod staging;
mod turn;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use temporalio_client::tonic::Status;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::SHORT_PATIENCE;
use super::bucket::Bucket;
use super::temporal::{Task, Temporal, Ticket};
use crate::hank::config::{Flags, Machine, Settings};
use crate::runtime::StopRequests;
use crate::store::{remove_tree, separate_mounts};
use crate::support::cache::{Cache, Claim};
use crate::support::clock;
use crate::support::process::{Environment, Supervisor};
use cache::SharedFiles;
use metrics::Turns;
use turn::Outcome;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_REFUSAL_PAUSE: Duration = Duration::from_secs(30);
/// For a branch that has been told to stop at once to publish what it has.
const STOP_TIME: Duration = Duration::from_secs(10);

pub struct WorkerOptions {
    pub queue: String,
    pub store: String,
    pub slots: usize,
    pub cache_bytes: u64,
    /// How long a branch that is handed over may take to end its request or its tool call.
    pub drain_time: Duration,
    /// For health and metrics.
    pub listen: Option<SocketAddr>,
}

/// What the turns of one worker share.
struct Worker {
    options: WorkerOptions,
    temporal: Temporal,
    store: Bucket,
    cache: SharedFiles,
    /// Has a folder for each turn.
    turns_folder: PathBuf,
    cwd: PathBuf,
    env: Environment,
    supervisor: Supervisor,
    /// Of the health and metrics, which sandboxed commands must not reach.
    port: u16,
    tell: fn(&str),
    /// The newest task of each dispatch that is running.
    running: Mutex<HashMap<String, watch::Sender<Vec<u8>>>>,
    /// In this order: take no more and hand over, stop at once, kill.
    draining: CancellationToken,
    hurrying: CancellationToken,
    abandoning: CancellationToken,
    reaches_temporal: AtomicBool,
    /// Before each poll. A worker that can run nothing is always free, and would take every task.
    refusal_pause: Mutex<Duration>,
    turns: Turns,
}

/// Blocks until a signal has come and every branch is handed over.
pub fn serve(
    options: WorkerOptions,
    machine: Machine<'_>,
    signals: fn() -> io::Result<StopRequests>,
    tell: fn(&str),
) -> Result<()> {
    separate_mounts();
    let patience = Settings::load(machine, &Flags::default())?.wait_for_outage;
    let (root, _claim) = claim_folder(machine)?;
    let tag = root.to_string_lossy();
    Supervisor::end_leftovers(&tag);
    let (turns_folder, cache_folder) = (root.join("turns"), root.join("cache"));
    for folder in [&turns_folder, &cache_folder] {
        remove_tree(folder).and_then(|()| std::fs::create_dir(folder))?;
    }
    let tokio =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let served = tokio.block_on(async {
        Bucket::open(&options.store, machine.env, SHORT_PATIENCE)?.check().await?;
        let listener = match options.listen {
            Some(address) => Some(
                tokio::net::TcpListener::bind(address).await.with_context(|| format!("Cannot listen on {address}"))?,
            ),
            None => None,
        };
        let address = listener.as_ref().map(|it| it.local_addr()).transpose()?;
        let worker = Arc::new(Worker {
            temporal: Temporal::connect(&options.queue, machine.env).await?,
            store: Bucket::open_telling(&options.store, machine.env, patience, move |line| tell(&line))?,
            cache: SharedFiles::new(cache_folder.clone(), options.cache_bytes),
            turns_folder,
            cwd: machine.cwd.into(),
            env: machine.env.clone(),
            supervisor: Supervisor::new(&tag),
            port: address.map_or(0, |it| it.port()),
            tell,
            running: Mutex::default(),
            draining: CancellationToken::new(),
            hurrying: CancellationToken::new(),
            abandoning: CancellationToken::new(),
            reaches_temporal: true.into(),
            refusal_pause: Mutex::default(),
            turns: Turns::default(),
            options,
        });
        tokio::spawn(worker.clone().obey(signals()?));
        tokio::spawn(worker.clone().stay_present());
        listener.map(|listener| tokio::spawn(metrics::serve(listener, worker.clone())));
        address.inspect(|it| tell(&format!("Health and metrics: http://{it}/health and /metrics")));
        let WorkerOptions { queue, slots, .. } = &worker.options;
        tell(&format!(
            "Worker {} has {slots} slot(s) on the queue {queue}. It runs whatever that queue is given, with this machine's keys.",
            worker.temporal.identity()
        ));
        worker.work().await;
        worker.supervisor.end_all().await;
        Ok(())
    });
    tokio.shutdown_timeout(STOP_TIME);
    served
}

/// The first folder that no other worker of this user has. Where all workers have the same one, a
/// branch keeps its path when it moves, and with that its provider's prompt cache.
fn claim_folder(machine: Machine<'_>) -> Result<(PathBuf, Claim)> {
    let folders = Cache::open("workers", machine.cwd, machine.env)?;
    for number in 1.. {
        let folder = folders.path(format!("{number}"));
        std::fs::create_dir_all(&folder)?;
        if let Some(claim) = Claim::sole(&folder) {
            return Ok((folder.canonicalize()?, claim));
        }
    }
    unreachable!("a machine runs only so many workers")
}

impl Worker {
    async fn work(self: &Arc<Self>) {
        let (slots, turns) = (Arc::new(Semaphore::new(self.options.slots)), TaskTracker::new());
        let take_tasks = async {
            while let Ok(slot) = slots.clone().acquire_owned().await {
                let pause = *self.refusal_pause.lock();
                clock::sleep(pause).await;
                if let Some(Some(task)) = self.note(self.temporal.take_task().await).await {
                    let worker = self.clone();
                    turns.spawn(async move { (worker.carry_out(task).await, slot) });
                }
            }
        };
        self.draining.run_until_cancelled(take_tasks).await;
        turns.close();
        turns.wait().await;
    }

    async fn carry_out(self: Arc<Self>, Task { token, heartbeat_timeout, ticket }: Task) {
        let (token, outcome) = match ticket {
            Err(refusal) => (token, Err(refusal)),
            Ok(ticket) => {
                let Some(newest) = self.begin(&ticket, token) else { return };
                let dispatch = ticket.dispatch.clone();
                let outcome = tokio::select! {
                    outcome = turn::take(&self, ticket) => outcome,
                    never = self.beat(&newest, heartbeat_timeout / 4) => match never {},
                };
                self.running.lock().remove(&dispatch);
                (newest.borrow().clone(), outcome)
            }
        };
        self.turns.count(&outcome);
        let longer = (*self.refusal_pause.lock() * 2).clamp(RETRY_PAUSE / 8, LONGEST_REFUSAL_PAUSE);
        *self.refusal_pause.lock() = if outcome.is_err() { longer } else { Duration::ZERO };
        // If this is lost, Temporal times the task out, and the next worker finds how things stand.
        let _ = match outcome {
            Ok(Outcome::Ended) => self.temporal.complete(token).await,
            Ok(Outcome::HandedOver) => self.temporal.give_back(token, "It is shutting down").await,
            Ok(Outcome::Replaced) => self.temporal.give_back(token, "It was replaced").await,
            Err(error) => {
                (self.tell)(&format!("Cannot run a branch: {error:#}"));
                self.temporal.give_back(token, &format!("{error:#}")).await
            }
        };
    }

    /// `None` if the branch is running here already, as after an outage of Temporal. It then goes on
    /// under the new task.
    fn begin(&self, ticket: &Ticket, token: Vec<u8>) -> Option<watch::Receiver<Vec<u8>>> {
        let mut running = self.running.lock();
        if let Some(newest) = running.get(&ticket.dispatch) {
            newest.send_replace(token);
            return None;
        }
        let (sender, newest) = watch::channel(token);
        running.insert(ticket.dispatch.clone(), sender);
        Some(newest)
    }

    /// A branch goes on even if Temporal has given it up, until the store says that another has it.
    async fn beat(
        &self,
        newest: &watch::Receiver<Vec<u8>>,
        interval: Duration,
    ) -> std::convert::Infallible {
        loop {
            clock::sleep(interval).await;
            let token = newest.borrow().clone();
            let _ = self.temporal.heartbeat(token).await;
        }
    }

    async fn stay_present(self: Arc<Self>) {
        while let Some(answer) =
            self.draining.run_until_cancelled(self.temporal.show_presence()).await
        {
            self.note(answer).await;
        }
    }

    /// Tells when an outage of Temporal begins and ends, and pauses during one.
    async fn note<T>(&self, answer: Result<T, Status>) -> Option<T> {
        let address = &self.temporal.address;
        match (self.reaches_temporal.swap(answer.is_ok(), Ordering::Relaxed), &answer) {
            (true, Err(status)) => {
                (self.tell)(&format!("Temporal at {address} does not answer: {}", status.message()))
            }
            (false, Ok(_)) => (self.tell)(&format!("Temporal at {address} answers again.")),
            _ => {}
        }
        if answer.is_err() {
            clock::sleep(RETRY_PAUSE).await;
        }
        answer.ok()
    }

    /// Each further signal skips a wait.
    async fn obey(self: Arc<Self>, mut signals: StopRequests) {
        signals.next().await;
        (self.tell)(&format!(
            "Draining: {} branch(es) go to other workers.",
            self.running.lock().len()
        ));
        self.draining.cancel();
        let _ = clock::timeout(self.options.drain_time, signals.next()).await;
        self.hurrying.cancel();
        let _ = clock::timeout(STOP_TIME, signals.next()).await;
        self.abandoning.cancel();
    }
}

//! What every job works with: the run's shared resources, and its line to the dispatcher.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::branches::{BranchContext, Parent};
use super::briefing::CodonDigests;
use super::harnesses::Harnesses;
use super::memory_update::Memory;
use super::message::Message;
use super::questions::Questions;
use super::services::BackgroundProcesses;
use crate::agent::harness::{Inbox, Stop};
use crate::agent::sentinel::{self, Sentinels};
use crate::hank::config::Settings;
use crate::protocol::EventBody;
use crate::store::{DataLink, DataWatch, Layout};
use crate::support::blocking::blocking;
use crate::support::process::Supervisor;
use crate::workspace::checkpoint::Checkpoints;
use crate::workspace::sandbox::Sandboxes;
use crate::workspace::{Destination, UnsyncedChanges};

/// What jobs work with.
pub struct JobContext {
    pub layout: Layout,
    pub data_link: Arc<DataLink>,
    pub data_watch: Option<Arc<DataWatch>>,
    pub hank_dir: PathBuf,
    /// As the run began with them. `JobRunner::settings` has the reloaded ones.
    pub settings: Settings,
    /// `None` with no output directory.
    pub destination: Option<Destination>,
    pub supervisor: Supervisor,
    pub sandboxes: Sandboxes,
    pub harnesses: Harnesses,
    pub checkpoints: Arc<Mutex<Checkpoints>>,
    pub unsynced: Mutex<UnsyncedChanges>,
    pub memory: Option<Memory>,
    pub questions: Questions,
    pub branches: BranchContext,
    /// Set if this execution is a branch.
    pub parent: Option<Arc<Parent>>,
}

#[derive(Clone)]
pub(super) struct JobRunner {
    pub context: Arc<JobContext>,
    /// As they were when the attempt began, so that its conversation sees no change.
    pub settings: Arc<Settings>,
    /// Stops the current job.
    pub stop: Stop,
    pub inbox: Inbox,
    pub ceiling_reached: CancellationToken,
    /// The sentinels of the current attempt.
    pub sentinels: Option<Sentinels>,
    pub codon_digests: Arc<Mutex<CodonDigests>>,
    pub background: Arc<Mutex<BackgroundProcesses>>,
    /// The files of the execution in the output directory. A process first delivers all of them.
    pub delivered: Arc<Mutex<BTreeSet<PathBuf>>>,
    outbox: mpsc::Sender<Message>,
    pub sentinel_outbox: mpsc::Sender<sentinel::Report>,
}

impl JobRunner {
    pub fn new(
        context: Arc<JobContext>,
        outbox: mpsc::Sender<Message>,
        sentinel_outbox: mpsc::Sender<sentinel::Report>,
    ) -> Self {
        let ceiling_reached = CancellationToken::new();
        Self {
            background: Arc::new(Mutex::new(BackgroundProcesses::new(&context.supervisor))),
            settings: Arc::new(context.settings.clone()),
            context,
            stop: Stop::default(),
            inbox: Inbox::default(),
            ceiling_reached,
            sentinels: None,
            codon_digests: Arc::default(),
            delivered: Arc::default(),
            outbox,
            sentinel_outbox,
        }
    }

    pub async fn send(&self, message: Message) {
        // With no dispatcher the process is exiting.
        let _ = self.outbox.send(message).await;
    }

    /// Returns once all that was sent is on disk. If it could not be written, the job must spend
    /// and change nothing more, and stays here until the process exits.
    pub async fn barrier(&self) {
        let (answer, answered) = oneshot::channel();
        self.send(Message::Barrier(answer)).await;
        if answered.await.is_err() {
            std::future::pending().await
        }
    }

    /// Ends the run as a crash would. It never returns, so the job does nothing more.
    pub async fn break_off(&self, error: anyhow::Error) {
        self.send(Message::Broken(error)).await;
        std::future::pending().await
    }

    pub async fn emit(&self, event: EventBody) {
        self.send(Message::Emit(event)).await;
    }

    /// As `emit`, for a blocking thread.
    pub fn emit_blocking(&self, event: EventBody) {
        let _ = self.outbox.blocking_send(Message::Emit(event));
    }

    pub fn tell_blocking(&self, line: String) {
        let _ = self.outbox.blocking_send(Message::Tell(line));
    }

    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&JobRunner) -> T + Send + 'static,
    ) -> T {
        let runner = self.clone();
        blocking(move || work(&runner)).await
    }

    /// Returns once what commands have written is on disk, and otherwise never.
    pub async fn sync_files(&self) {
        if let Err(error) = self.blocking(|runner| runner.context.unsynced.lock().sync()).await {
            self.break_off(anyhow::Error::new(error).context("Cannot sync the workspace")).await
        }
    }

    pub fn checkpoints(&self) -> parking_lot::MutexGuard<'_, Checkpoints> {
        self.context.checkpoints.lock()
    }
}

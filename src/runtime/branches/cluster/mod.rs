//! Runs branches on other machines. Temporal says which worker takes a branch, and notices when one
//! is lost. All else goes through an object store, which alone decides who may go on with a branch.
//!
//! A run's `fleet` sends each branch with the step's `shipment`, and `following` reads its `mailbox`.
//! A `worker` takes it from the queue, and carries the messages of an ordinary branch process.

mod bucket;
mod fleet;
mod following;
mod mailbox;
mod recall;
mod records;
mod shipment;
mod temporal;
mod worker;

use std::time::Duration;

use anyhow::Result;

use crate::hank::config::{Machine, Queue};
use bucket::Bucket;
pub(super) use fleet::Fleet;
pub(super) use recall::recall;
pub use records::{clear_stores, close_dispatches, note_store};
use temporal::Temporal;
pub use worker::{WorkerOptions, serve};

/// How long a command that a person waits for tries to reach a server.
const SHORT_PATIENCE: Duration = Duration::from_secs(5);

pub fn require_feature() -> Result<()> {
    Ok(())
}

/// Refuses a run whose branches could not be sent. It blocks.
pub fn check(queue: &Queue, machine: Machine<'_>) -> Result<()> {
    block_on(async {
        Bucket::open(&queue.store, machine.env, SHORT_PATIENCE)?.check().await?;
        Temporal::connect(&queue.name, machine.env).await.map(drop)
    })
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

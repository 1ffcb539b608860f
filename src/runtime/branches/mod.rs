//! Runs the branches of a step, each as a child execution in a process of its own.
//!
//! `job` lists the items, has `scheduler` run a process for each, and has `gather` bring the results
//! back. `child` is such a process, and `messages` all that passes between the two. With `--queue`,
//! `cluster` carries the same messages to a process on another machine.

mod child;
#[cfg_attr(not(feature = "cluster"), path = "cluster_absent.rs")]
pub mod cluster;
mod fork;
mod gather;
mod job;
mod link;
mod listing;
mod messages;
mod moving;
mod order;
mod pace;
mod process;
mod progress;
mod publishing;
mod reuse;
mod saying;
mod scheduler;
mod seeding;

use std::path::PathBuf;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::RunSpec;
use super::trace::SpanId;
use crate::hank::plan::{Loaded, VariableDigests};
use crate::support::process::Environment;
pub use child::{BRANCH_FLAG, run_branch};
pub(super) use fork::check_fork;
pub(super) use link::Parent;
pub(super) use messages::Order;
pub use reuse::forget_deleted_results;
pub(super) use saying::report_news;
pub(super) use scheduler::Note;

/// What a run passes down to its branches.
pub struct BranchContext {
    pub spec: RunSpec,
    pub cwd: PathBuf,
    /// The operator's keys and settings. It is no part of any message.
    pub env: Environment,
    pub variables: VariableDigests,
    /// The hank file, and every file or tree that it refers to.
    #[cfg(feature = "cluster")]
    pub hank_files: Vec<PathBuf>,
    pub data_signature: String,
    /// The port of the whole run's server, which sandboxed commands must not reach.
    pub port: u16,
    /// Of the step that is running, if the run is traced.
    pub span: Mutex<Option<SpanId>>,
    /// Reaches the scheduler of the step that is running.
    scheduler: Mutex<Option<mpsc::UnboundedSender<Note>>>,
}

impl BranchContext {
    pub fn new(
        spec: RunSpec,
        machine: crate::hank::config::Machine<'_>,
        loaded: &Loaded,
        data_signature: String,
        port: u16,
    ) -> Self {
        Self {
            spec,
            cwd: machine.cwd.to_owned(),
            env: machine.env.clone(),
            variables: loaded.plan.variables.clone(),
            #[cfg(feature = "cluster")]
            hank_files: loaded.own_files.clone(),
            data_signature,
            port,
            span: Mutex::default(),
            scheduler: Mutex::default(),
        }
    }

    /// Returns false if no step's branches are running.
    pub(super) fn tell_scheduler(&self, note: Note) -> bool {
        self.scheduler.lock().as_ref().is_some_and(|scheduler| scheduler.send(note).is_ok())
    }
}

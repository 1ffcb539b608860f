//! Runs one execution. [`run_execution`] is the only way in: a [`RunSpec`] says what to run, the
//! [`Ports`] connect it to whoever started it, and a [`RunResult`] says how it ended.
//!
//! `start` opens the execution, `dispatcher` feeds the engine, and `jobs` does what the engine asks.

mod agent;
mod assignment;
pub mod audit;
mod branches;
mod briefing;
mod data;
mod delivery;
mod disk_space;
mod dispatcher;
mod harnesses;
mod heartbeat;
mod images;
mod job_runner;
mod jobs;
mod memory_update;
mod message;
mod ports;
mod preview;
mod prompt;
mod questions;
mod recording;
mod records;
mod repository;
mod rerun_question;
mod restore;
mod result;
mod sandbox;
mod server_log;
mod service_files;
mod services;
mod spec;
mod start;
mod state_file;
mod steps;
#[cfg(test)]
mod tests;
mod tidying;
pub mod trace;
mod traces;
mod view;

pub use branches::{BRANCH_FLAG, cluster, forget_deleted_results, run_branch};
pub use heartbeat::Heartbeat;
pub use ports::{Admission, Clients, EventSink, Frontend, Ports, Ready, StopRequests};
pub use preview::{Preview, preview};
pub use records::read_history;
pub use result::{Ended, NotStarted, RunResult, resume_command};
pub use spec::{Goal, HankLocation, RunSpec, managed_root};
pub use start::run_execution;
pub use view::{read_branches, read_brief_view, read_view, read_view_for_clients};

//! Runs one execution. [`run_execution`] is the only way in: a [`RunSpec`] says what to run, the
//! [`Ports`] connect it to whoever started it, and a [`RunResult`] says how it ended.
//!
//! `start` opens the execution, `dispatcher` feeds the engine, and `jobs` does what the engine asks.

mod afterwork;
mod agent;
pub mod audit;
mod data;
mod delivery;
mod desk;
mod dispatcher;
mod heartbeat;
mod images;
mod jobs;
mod ports;
mod prompt;
mod recap;
mod recording;
mod records;
mod rerun_question;
mod restore;
mod result;
mod room;
mod sandbox;
mod server_log;
mod services;
mod spec;
mod start;
mod state_file;
#[cfg(test)]
mod tests;
pub mod trace;
mod traces;

pub use heartbeat::Heartbeat;
pub use ports::{Admission, Clients, EventSink, Frontend, Ports, Ready, StopRequests};
pub use records::read_history;
pub use result::{Ended, NotStarted, RunResult, resume_command};
pub use spec::{Goal, HankLocation, RunSpec, managed_root};
pub use start::run_execution;

//! Sentinels watch a codon's events and record a model's answers about them. They cannot steer,
//! stop or slow the agent.
//!
//! ```text
//! offer ─▶ inbox ─▶ intake (trigger, batch) ─▶ a backlog each ─▶ a caller each ─▶ files, reports
//! ```

mod backlog;
mod batch;
mod caller;
mod health;
mod history;
mod instance;
mod intake;
mod output;
mod set;
#[cfg(test)]
mod tests;
mod trigger;

pub use instance::{Context, Report};
pub use set::Sentinels;

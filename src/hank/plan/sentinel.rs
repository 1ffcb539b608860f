//! A compiled sentinel: prompts read, scripts compiled, model resolved and defaults filled in.

mod compile;
mod destination;
#[cfg(test)]
pub mod sample;
mod shape;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde_json::Value;

pub use crate::hank::config::sentinel::{Execution, Trimming};
use crate::hank::javascript::{Pattern, Template};
use crate::model::catalog::{Model, Provenance};
use crate::support::process::Environment;
pub use compile::{Finding, Sources, compile};
pub use destination::Destination;
pub use shape::Shape;

/// One entry of a codon's `sentinels`.
#[derive(Debug, Clone)]
pub struct Sentinel {
    pub id: String,
    /// The ref of its file, or `None` for an inline one.
    pub file: Option<String>,
    /// Whether the codon fails if it does not load.
    pub required: bool,
    /// What it does, or why it cannot load.
    pub watch: Result<Arc<Watch>, CannotLoad>,
}

/// Every reason why a sentinel cannot run here.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct CannotLoad(pub Vec<String>);

#[derive(Debug, Clone)]
pub struct Watch {
    pub name: String,
    pub description: Option<String>,
    /// The model as written, which is how events and state name it.
    pub model_name: String,
    pub model: Arc<Model>,
    pub provenance: Provenance,
    /// The environment, with each `HANKWEAVE_SENTINEL_<NAME>` standing in for `<NAME>`.
    pub key_env: Environment,
    pub trigger: Trigger,
    pub execution: Execution,
    pub system_prompt: Option<Template>,
    pub user_prompt: Template,
    /// Present for a conversation.
    pub trimming: Option<Trimming>,
    pub temperature: f64,
    pub max_output_tokens: u64,
    pub max_retries: u32,
    pub format: Format,
    /// Without one, the log gets a new name at each load.
    pub log: Option<Destination>,
    pub last_value: Option<Destination>,
    /// The failed calls in a row that unload it.
    pub failure_limit: Option<u32>,
    pub unload_on_fatal_error: bool,
    pub reports: Reports,
}

/// An event trigger is a pattern of one step.
#[derive(Debug, Clone)]
pub struct Trigger {
    /// The event types that it sees, where `*` is all.
    pub on: Vec<String>,
    pub steps: Vec<SequenceStep>,
    pub order: Order,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// An event trigger.
    Single,
    Consecutive,
    WithGaps,
}

#[derive(Debug, Clone)]
pub struct SequenceStep {
    /// `*` is any.
    pub event_type: String,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone)]
pub struct Condition {
    pub path: Vec<String>,
    pub test: Test,
}

#[derive(Debug, Clone)]
pub enum Test {
    OneOf(Vec<Value>),
    NoneOf(Vec<Value>),
    Contains(String),
    Matches(Pattern),
    Above(f64),
    Below(f64),
}

#[derive(Debug, Clone)]
pub enum Format {
    Text { separator: String },
    JsonLines,
    Structured(Box<Shape>),
}

/// Which of its events are published.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reports {
    pub lifecycle: bool,
    pub triggers: bool,
    pub outputs: bool,
    pub errors: bool,
}

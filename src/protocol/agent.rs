//! What a harness tells the engine of one prompt, and what the engine allows it.

use std::collections::BTreeMap;

use super::{Fault, ModelUsage, Tokens};

/// What is left under the limits as the prompt starts, for a harness that asks for several replies
/// at once. The harness is told when a limit is reached.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Headroom {
    pub dollars: Option<f64>,
    pub output_tokens: Option<u64>,
}

/// Tokens that no earlier report has counted.
#[derive(Debug, Clone, PartialEq)]
pub struct Spend {
    /// Without a provider prefix.
    pub model: String,
    pub tokens: Tokens,
    pub cost: f64,
    /// Every token of the reply so far, cached input included.
    pub context_tokens: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Outcome {
    pub end: End,
    /// The harness's own figures for this call alone. They replace the sum of its `Spent` reports,
    /// and are never less.
    pub totals: Option<Totals>,
    /// The context filled up and was compacted along the way.
    pub compacted: bool,
    /// -1 if no process exited.
    pub exit_code: i32,
}

#[derive(Debug, Clone, PartialEq)]
pub enum End {
    Success,
    Failed(Fault),
    Stopped,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Totals {
    pub cost: f64,
    pub tokens: Tokens,
    pub by_model: Option<BTreeMap<String, ModelUsage>>,
}

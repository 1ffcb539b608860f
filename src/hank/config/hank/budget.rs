//! The `budget` key of a codon, a loop and `overrides`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::protocol::Allocation;

/// Limits on one attempt of a codon.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CodonBudget {
    /// US dollars.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub max_dollars: Option<f64>,
    /// Seconds since the agent started.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub max_time_seconds: Option<f64>,
    /// Output tokens, summed over all replies.
    #[schemars(range(min = 1))]
    pub max_output_tokens: Option<u64>,
    /// The input and output tokens of any one reply.
    #[schemars(range(min = 1))]
    pub max_context_tokens: Option<u64>,
    /// The default is the loop's value, then the hank's. With none, the run goes on and is incomplete.
    pub on_exceeded: Option<OnExceeded>,
}

/// Limits that several codons draw on.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PoolBudget {
    /// US dollars.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub max_dollars: Option<f64>,
    /// Seconds.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub max_time_seconds: Option<f64>,
    #[serde(default)]
    pub allocation: Allocation,
    /// The fraction of maxDollars for each child, by id. It needs a proportional allocation.
    #[schemars(extend(
        "additionalProperties" = { "type": "number", "exclusiveMinimum": 0, "maximum": 1 }
    ))]
    pub shares: Option<BTreeMap<String, f64>>,
    /// The default for the codons inside.
    pub on_exceeded: Option<OnExceeded>,
}

/// Whether a codon that reaches a limit ends as a success, fails, or pauses the run. The run's own
/// ceiling pauses unless this is "fail".
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnExceeded {
    Complete,
    Fail,
    /// Stop the run with exit code 75. A higher limit continues inside the codon.
    Pause,
}

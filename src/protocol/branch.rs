//! What clients are told of a step's branches.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BranchState {
    Running,
    Completed,
    Failed,
    /// It was stopped or paused, and a resume goes on inside it.
    Interrupted,
}

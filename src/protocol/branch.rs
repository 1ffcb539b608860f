//! What clients are told of a step's branches.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::CodonId;
use crate::support::text::elapsed;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BranchState {
    Running,
    Completed,
    Failed,
    /// It was stopped or paused, and a resume goes on inside it.
    Interrupted,
}

impl fmt::Display for BranchState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How far a step's branches have come. The counts leave out those that resolve conflicts.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BranchesView {
    pub count: usize,
    pub completed: usize,
    /// Of those that completed.
    pub reused: usize,
    pub failed: usize,
    pub running: usize,
    /// An estimate from the branches that have ended, while others run.
    pub seconds_left: Option<f64>,
    /// Holds each branch's execution under its name. It is relative to this execution's directory.
    pub folder: String,
    /// Some of those that have started: first the failed ones, and the completed ones last.
    pub listed: Vec<BranchView>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BranchView {
    pub name: String,
    pub state: BranchState,
    pub cost: f64,
    /// Nothing ran, so it has no execution of its own.
    pub reused: bool,
    pub error: Option<String>,
}

/// Which of a step's branches a client wants listed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BranchQuery {
    /// Without it, the newest step that has branches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub codon_id: Option<CodonId>,
    /// A part of the name, the state or the error, in any letter case.
    pub find: String,
    /// How many of the matching ones to leave out.
    pub from: usize,
}

/// The answer to a [`BranchQuery`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BranchList {
    pub codon_id: CodonId,
    /// Every step that has branches, oldest first.
    pub steps: Vec<CodonId>,
    pub from: usize,
    pub matching: usize,
    pub branches: BranchesView,
    pub command_id: String,
}

impl BranchesView {
    /// A step may have 100,000 branches, so a client asks for the others.
    pub const MOST_LISTED: usize = 100;
}

/// Such as `5 of 9 completed (2 reused), 1 failed, 3 running, about 40s left`. The alternate
/// form says of what.
impl fmt::Display for BranchesView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if f.alternate() { " branches" } else { "" };
        write!(f, "{} of {}{noun} completed", self.completed, self.count)?;
        if self.reused > 0 {
            write!(f, " ({} reused)", self.reused)?;
        }
        for (count, state) in [(self.failed, "failed"), (self.running, "running")] {
            if count > 0 {
                write!(f, ", {count} {state}")?;
            }
        }
        self.seconds_left.map_or(Ok(()), |left| write!(f, ", about {} left", elapsed(left.ceil())))
    }
}

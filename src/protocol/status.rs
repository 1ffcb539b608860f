//! The answer to `plan.status`: the plan as it stands, for a client that draws it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlanStatus {
    pub phase: Phase,
    /// Once the phase is `finished`.
    pub outcome: Option<Box<super::RunOutcome>>,
    /// Of every run of the execution, sentinels included.
    pub usage: Consumption,
    pub items: Vec<PlanRow>,
    pub command_id: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    Working,
    /// Waiting for a command.
    Idle,
    AwaitingApproval,
    RetryWait,
    RollingBack,
    Stopping,
    /// The work is done, and only connected clients keep the server up.
    Finished,
}

/// A codon or a loop.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlanRow {
    pub id: String,
    pub name: String,
    pub state: CodonState,
    pub usage: Consumption,
    /// Of a loop that has begun, from 0.
    pub iteration: Option<u32>,
    pub max_iterations: Option<u32>,
    /// Of a loop, in that iteration.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub codons: Vec<PlanRow>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CodonState {
    Pending,
    /// `--only` ran an earlier codon again and undid this one's result, so it is to run again.
    OutOfDate,
    Running,
    Completed,
    /// Its work is done, and its outputs have not reached the output directory.
    Undelivered,
    StoppedByBudget,
    /// No budget was left for it.
    NotRun,
    Skipped,
    /// Its `when` or `unless` said that it need not run.
    PassedOver,
    Interrupted,
    Failed,
    /// Failed under `onFailure: "ignore"`.
    Ignored,
}

impl CodonState {
    /// Whether it has a time to show.
    pub fn has_worked(self) -> bool {
        !matches!(self, Self::Pending | Self::OutOfDate | Self::NotRun | Self::PassedOver)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Pending => "not started",
            Self::OutOfDate => "out of date",
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Undelivered => "outputs not delivered",
            Self::StoppedByBudget => "cut short by its budget",
            Self::NotRun => "not run (no budget left)",
            Self::Skipped => "skipped",
            Self::PassedOver => "passed over",
            Self::Interrupted => "interrupted",
            Self::Failed => "failed",
            Self::Ignored => "failed (ignored)",
        }
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Consumption {
    pub dollars: f64,
    pub seconds: f64,
    pub max_dollars: Option<f64>,
    pub max_seconds: Option<f64>,
}

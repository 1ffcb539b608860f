//! How a run ended. The exit code, the summary, `--status` and clients all show this one value.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{CodonId, Currency};
use crate::support::text::shell_word;

/// `EX_TEMPFAIL`: the work can be finished later.
pub const WORK_IS_LEFT: u8 = 75;

// The log stores it too, so it only ever gains defaulted fields and variants.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunOutcome {
    pub state: RunState,
    pub exit_code: u8,
    /// Absent only where every codon simply completed.
    pub reason: Option<String>,
    #[serde(flatten)]
    pub choices: Choices,
    /// Absent where nothing is left to do.
    pub remedy: Option<Remedy>,
    /// The command that goes on.
    pub command: Option<String>,
    /// What must happen besides.
    pub advice: Option<String>,
    /// Set if the run completed in a clone of the data, and changed it.
    pub branch: Option<Branch>,
}

/// A branch in the user's repository that holds a run's work.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Branch {
    pub name: String,
    pub commit: String,
    /// The branch that the run started from. Absent if `HEAD` was detached.
    pub base: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    /// Every codon is done, by its own work or by a person's choice.
    Completed,
    /// The run reached its end and left work undone on the way.
    Incomplete,
    /// It waits for a higher limit, an approval or a decision.
    Paused,
    /// By a client or a rollback, with work left.
    Stopped,
    /// By a signal, with work left.
    Interrupted,
    Failed,
}

/// The codons that count as done because a person said so.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Choices {
    /// By a client.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<CodonId>,
    /// They failed under `onFailure: "ignore"`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<CodonId>,
    /// Their results are older than an edit, and `--keep-completed` accepted them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<CodonId>,
}

/// What takes an execution further.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "of", rename_all = "kebab-case")]
pub enum Remedy {
    Resume,
    /// A resume keeps the conversation that failed.
    ResumeOrRestart,
    RaiseCeiling(Currency),
    /// One that the hank gives a codon or a loop.
    RaiseLimit,
    Approve(CodonId),
    RunFrom(CodonId),
    RerunOrKeep,
    /// The data changed during the run.
    AcceptData,
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:.7})", self.name, self.commit)
    }
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl RunOutcome {
    pub fn new(state: RunState, reason: Option<String>, remedy: Option<Remedy>) -> Self {
        let exit_code = match state {
            RunState::Completed | RunState::Stopped => 0,
            RunState::Incomplete | RunState::Paused => WORK_IS_LEFT,
            RunState::Interrupted | RunState::Failed => 1,
        };
        let choices = Choices::default();
        Self {
            state,
            exit_code,
            reason,
            choices,
            remedy,
            command: None,
            advice: None,
            branch: None,
        }
    }

    /// Puts the remedy into words. `resume` is the command that resumes the execution.
    pub fn with_resume_command(self, resume: &str) -> Self {
        let Some(remedy) = &self.remedy else { return self };
        let flags = match remedy {
            // `-y` agrees to the edited hank.
            Remedy::RaiseLimit => " -y".to_owned(),
            Remedy::AcceptData => " -f".to_owned(),
            Remedy::Approve(codon) => format!(" --approve {}", shell_word(&**codon)),
            Remedy::RunFrom(codon) => format!(" --from {}", shell_word(&**codon)),
            _ => String::new(),
        };
        let advice = match remedy {
            Remedy::ResumeOrRestart => Some(
                "It goes on inside the codon. If the conversation itself is at fault, add --restart-codon.",
            ),
            Remedy::RaiseCeiling(Currency::Duration) => Some("Add a higher --max-time."),
            Remedy::RaiseCeiling(_) => Some("Add a higher --max-cost."),
            Remedy::RaiseLimit => Some("Raise that limit in the hank first."),
            Remedy::RerunOrKeep => Some("Add --rerun-changed or --keep-completed."),
            Remedy::AcceptData => {
                Some("That runs the codons again. To accept their results, add --keep-completed.")
            }
            Remedy::Resume | Remedy::Approve(_) | Remedy::RunFrom(_) => None,
        };
        Self { command: Some(format!("{resume}{flags}")), advice: advice.map(Into::into), ..self }
    }
}

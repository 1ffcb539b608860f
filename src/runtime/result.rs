//! How a run ended, for whoever started it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::engine::Exit;
use crate::hank::config::Problems;
use crate::protocol::{ExecutionView, RunOutcome};
use crate::support::text::shell_word;

pub type RunResult = Result<Ended, NotStarted>;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub exit: Exit,
    pub outcome: RunOutcome,
    /// False after a forced exit, which leaves the run as a crash would.
    pub run_is_closed: bool,
    /// `None` for a replay, whose directory is gone.
    pub execution: Option<PathBuf>,
    pub view: ExecutionView,
}

/// Nothing was spent.
#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum NotStarted {
    /// A report of all that is wrong with the hank and the settings.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Refused(String),
}

impl From<anyhow::Error> for NotStarted {
    fn from(error: anyhow::Error) -> Self {
        let text = format!("{error:#}");
        if error.is::<Problems>() { Self::Invalid(text) } else { Self::Refused(text) }
    }
}

/// The execution remembers its flags, so this is all that a resume needs.
pub fn resume_command(hank: Option<&Path>, execution: &Path) -> String {
    let hank = hank.map(|hank| format!(" --config {}", shell_word(hank))).unwrap_or_default();
    format!("hankweave{hank} -e {}", shell_word(execution))
}

//! What one process tells the engine at its start, besides the plan and the history.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Lease, RecordedChecks};
use crate::protocol::{RollbackTarget, Time};

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub execution: PathBuf,
    pub pid: u32,
    pub hank_name: Option<String>,
    /// Seeds the random part of run ids.
    pub seed: u64,
    pub autostart: bool,
    pub headless: bool,
    /// Recorded logs are played, so no command runs.
    pub replay: bool,
    /// Replies come from `--script`.
    pub scripted: bool,
    /// The results that a replay uses in place of running checks.
    pub recorded_checks: RecordedChecks,
    /// False where no model may be called.
    pub sentinels: bool,
    pub has_output_directory: bool,
    /// The workspace is a clone of the data.
    pub has_repository: bool,
    /// Roll back to this and exit, instead of running.
    pub rollback: Option<RollbackTarget>,
    /// Roll back to just before this codon or loop, and run on.
    pub from: Option<String>,
    /// Pause after this codon or loop.
    pub until: Option<String>,
    /// `from` and `until` are the same, and nothing else may run.
    pub only: bool,
    pub on_edit: OnEdit,
    /// `None` where the data is not looked at, as in a rollback.
    pub data_signature: Option<String>,
    /// Whether the data has changed since the last start.
    pub data_has_changed: bool,
    /// Codons may write to the data, which no rollback restores.
    pub edits_data: bool,
    /// When the process before this one was last known to run.
    pub last_alive: Option<Time>,
    /// `None` where the execution will not outlive the process.
    pub resume_command: Option<String>,
    /// Run an interrupted codon from its checkpoint, instead of going on inside it.
    pub restart_codon: bool,
    /// The codons that `--approve` names.
    pub approved: Vec<String>,
    /// Run only so many items of each `forEach`, and pause.
    pub sample: Option<usize>,
    /// The first lease, in the process of a branch.
    pub lease: Lease,
    /// The execution began as a copy of another, and `from` is where it goes on.
    pub is_fork: bool,
}

/// What becomes of completed codons that are no longer current.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum OnEdit {
    /// They run again, with all that follows them.
    #[default]
    Rerun,
    /// They run again even if the edit may not affect their results.
    RerunInDoubt,
    Keep,
}

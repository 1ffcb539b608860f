//! What the workspace and the engine tell each other.

use serde::{Deserialize, Serialize};

use super::{CodonId, Sha};

#[derive(Debug, Clone, PartialEq)]
pub struct RigFault {
    /// `copy` or `command`.
    pub operation: &'static str,
    pub cause: String,
}

/// The files to go back to.
#[derive(Debug, Clone, PartialEq)]
pub struct Rewind {
    pub image: Sha,
    /// Oldest first, the images before and after each time that a person changed the workspace.
    /// Those changes stay.
    pub edits: Vec<(Sha, Sha)>,
    /// The newest image, if it was taken while the engine was idle. Changes since then are a
    /// person's too.
    pub rested: Option<Sha>,
}

/// How much a workspace holds, roughly: enough to notice that it was deleted or emptied.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Occupancy {
    Nothing,
    /// What `rm -rf *` leaves.
    HiddenFiles,
    Files,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Undelivered {
    pub codon: Option<CodonId>,
    pub message: String,
    pub obstacle: Obstacle,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    /// A command or a copy failed, and may succeed at another try.
    Failure,
    /// The codon left no such file.
    NoMatch,
    /// Later codons have changed the workspace, and the codon's files were not saved.
    MovedOn,
}

/// The workspace at one point of a run.
#[derive(Debug, Clone)]
pub enum Saved {
    Image(Sha),
    /// For a point that has no image, as in format 1.
    Checkpoint {
        commit: Sha,
        patterns: Vec<String>,
    },
}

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
    /// The newest image, if any change since is a person's too.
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
    /// The files that the codon left are no longer at hand.
    MovedOn,
}

/// The workspace at one point of a run.
#[derive(Debug, Clone)]
pub enum Saved {
    Image(Sha),
    /// All that there is of a point from before images were taken.
    Checkpoint {
        commit: Sha,
        patterns: Vec<String>,
    },
}

//! The protocol between a parent and a branch: one JSON value a line, first an [`Order`]. Files are
//! named by their content, and nothing here assumes that both ends share memory or a disk.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::{BranchEnd, Effort, Lease, Spent};
use crate::hank::plan::BranchHank;
use crate::protocol::{AgentMessage, CodonId, ErrorCode, Fork, Params, Question, Resolution, Sha};
use crate::runtime::memory_update::Notes;
use crate::runtime::trace::BranchSpan;

/// A branch or a worker refuses any other, as when the binary was replaced during a run. It also
/// covers parcels, and all else that a run and its workers share.
pub const VERSION: u32 = 2;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    pub hank: BranchHank,
    /// With the branch's item.
    pub params: Params,
    /// For a hank that is called, in place of `params`.
    pub arguments: BTreeMap<String, Option<String>>,
    /// For a trial that starts from a copy of an execution, and not from `image`.
    pub fork: Option<Fork>,
    pub span: Option<BranchSpan>,
    /// The workspace to start from.
    pub image: Sha,
    /// The parent's workspace, as files and items name it. It may be on another machine.
    pub workspace: PathBuf,
    /// `None` for a called hank, which has notes of its own.
    pub notes: Option<Notes>,
    /// `None` for all of the workspace and the data.
    pub inputs: Option<Inputs>,
    pub data_signature: String,
    pub lease: Lease,
}

/// Paths are from the workspace.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inputs {
    /// What to take from the image.
    pub globs: Vec<String>,
    pub item_file: Option<PathBuf>,
    /// The files to take that no image holds: those of the data, and those in caches.
    pub loose_files: Vec<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ToBranch {
    Lease(Lease),
    Stop,
    Answer {
        request: String,
        resolution: Resolution,
    },
    /// Send nothing to this provider for so long.
    Hold {
        provider: String,
        wait: Duration,
    },
    /// One more of `--jobs`, until the branch returns it or ends.
    Slot,
    Say(Say),
    /// Answers [`FromBranch::Publish`].
    Published,
}

/// A person's message for the agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Say {
    pub message: AgentMessage,
    /// Set if it is for a branch of the branch.
    pub branch: Option<PathBuf>,
    pub if_codon: Option<CodonId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct News {
    pub message_id: String,
    /// Set if a branch of the branch has the message.
    pub branch: Option<PathBuf>,
    pub fate: Fate,
    /// It is only for the client that has sent the message.
    pub is_reply: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Fate {
    /// With this text.
    Saved(String),
    Delivered,
    Undelivered,
    Refused(ErrorCode, String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromBranch {
    /// All that it has spent, in all its runs.
    Spent {
        model: String,
        total: Spent,
    },
    WantsLease,
    /// `is_its_own` is false for a question that it passes on, while its other branches work.
    Asks {
        question: Question,
        limit: Duration,
        is_its_own: bool,
    },
    Withdraws {
        request: String,
    },
    RateLimited {
        provider: String,
        wait: Duration,
    },
    /// Of a message.
    News(News),
    WantsSlot,
    ReturnsSlot,
    /// On a worker: these files are parcels, to be put into the store in this order.
    Publish {
        parcels: Vec<PathBuf>,
        /// It is the last, and takes the place of all before it.
        is_whole: bool,
    },
    /// Its last message. A branch that ends without one was killed.
    Ended(Report),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub end: BranchEnd,
    pub effort: Effort,
    /// The digest of its steps as it read them, which differs from the parent's if a prompt has been
    /// edited since the run began.
    pub steps: String,
}

impl Report {
    pub fn of(end: BranchEnd) -> Self {
        Self { end, effort: Effort::default(), steps: String::new() }
    }
}

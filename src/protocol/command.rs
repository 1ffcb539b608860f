//! What clients ask for.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClientId, CodonId, RunId};

/// A command for the engine, with what is needed to answer it.
#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    pub client: ClientId,
    /// The `id` that the client gave the command.
    pub id: String,
    pub command: Command,
    /// The codon that the client means. The command is refused if it would act on another.
    pub if_codon: Option<CodonId>,
}

/// What the server tells the runtime of its clients.
#[derive(Debug, Clone, PartialEq)]
pub enum FromClient {
    /// Sent for each handshake, once its response and `server.ready` are on their way.
    Joined {
        client: ClientId,
        can_write: bool,
        can_answer: bool,
    },
    Left {
        client: ClientId,
    },
    /// A well-formed command that its sender has the right to give.
    Request(Request),
}

/// The commands that reach the engine. The server itself answers `ping`, `ping.broadcast`,
/// `history.sync`, `branch.list` and `branch.follow`.
#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    Start {
        codon: CodonId,
        skip_rig: bool,
    },
    Next,
    Redo,
    Skip,
    ForceStop {
        reason: Option<String>,
    },
    ListCheckpoints {
        run: Option<RunId>,
    },
    PlanStatus,
    Answer {
        request: String,
        allows: bool,
    },
    /// `branch` is a name or a directory, or several of them for a branch of a branch.
    Say {
        text: String,
        message_id: Option<String>,
        branch: Option<PathBuf>,
    },
    Rollback {
        target: RollbackTarget,
        auto_restart: bool,
    },
    Shutdown {
        reason: Option<String>,
    },
    ForceShutdown {
        reason: Option<String>,
    },
}

impl Command {
    /// Its `type` on the wire.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Start { .. } => "codon.start",
            Self::Next => "codon.next",
            Self::Redo => "codon.redo",
            Self::Skip => "codon.skip",
            Self::ForceStop { .. } => "codon.forceStop",
            Self::ListCheckpoints { .. } => "checkpoint.list",
            Self::Answer { .. } => "permission.answer",
            Self::Say { .. } => "codon.say",
            Self::PlanStatus => "plan.status",
            Self::Rollback { target: RollbackTarget::Codon(..), .. } => "rollback.toCodon",
            Self::Rollback { target: RollbackTarget::LastSuccess, .. } => "rollback.toLastSuccess",
            Self::Rollback { .. } => "rollback.toCheckpoint",
            Self::Shutdown { .. } => "server.shutdown",
            Self::ForceShutdown { .. } => "server.force_shutdown",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum RollbackTarget {
    /// A commit id or a prefix of one.
    Checkpoint(String),
    Codon(CodonId, CheckpointChoice),
    LastSuccess,
    /// The recovery snapshot of the newest rollback.
    Undo,
    /// From the command line: a codon's id if the history has one, else a commit id's prefix.
    Name(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckpointChoice {
    RigSetup,
    Completed,
    Error,
    Skipped,
    /// The attempt's earliest checkpoint.
    Start,
    /// The attempt's latest checkpoint.
    End,
}

impl std::fmt::Display for CheckpointChoice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorCode {
    InvalidJson,
    InvalidHandshake,
    HandshakeRequired,
    InvalidCommand,
    InsufficientPermissions,
    RollbackInProgress,
    ShuttingDown,
    UnknownCodon,
    CodonRunning,
    NoCodonRunning,
    NoMoreCodons,
    NothingToRedo,
    StaleCommand,
    RequestNotFound,
    MessageRefused,
    RunNotFound,
    CheckpointNotFound,
    AmbiguousCheckpoint,
    RollbackFailed,
    SentinelLoadFailure,
}

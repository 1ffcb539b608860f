//! What clients ask for.

use serde::{Deserialize, Serialize};

use super::{ClientId, CodonId, RunId};

/// A command for the engine, with what is needed to answer it.
#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    pub client: ClientId,
    /// The `id` that the client gave the command.
    pub id: String,
    pub command: Command,
}

/// The commands that reach the engine. The server itself answers `ping`, `ping.broadcast` and
/// `history.sync`.
#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    Start { codon: CodonId, skip_rig: bool },
    Next,
    Redo,
    Skip,
    ForceStop { reason: Option<String> },
    ListCheckpoints { run: Option<RunId> },
    Rollback { target: RollbackTarget, auto_restart: bool },
    Shutdown { reason: Option<String> },
    ForceShutdown { reason: Option<String> },
}

#[derive(Debug, Clone, PartialEq)]
pub enum RollbackTarget {
    /// A commit id or a prefix of one.
    Checkpoint(String),
    Codon(CodonId, CheckpointChoice),
    LastSuccess,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
    RunNotFound,
    CheckpointNotFound,
    AmbiguousCheckpoint,
    RollbackFailed,
    SentinelLoadFailure,
}

//! Reading what a client sent, and writing the messages that the server itself answers with.

use std::path::PathBuf;

use axum::extract::ws::Utf8Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::protocol::{
    BranchQuery, ClientId, CodonId, Command, ErrorCode, ErrorData, Event, EventBody, EventId,
    RollbackTarget, Severity, Time,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    ReadOnly,
    ReadAndWrite,
}

#[derive(Debug, Clone, Copy)]
pub struct Handshake {
    pub mode: Mode,
    pub send_previous_events: bool,
    /// The client has a person who answers `permission.requested`.
    pub can_answer: bool,
    /// It gets `execution.view` events.
    pub wants_view: bool,
    /// It gets `branch.started` and `branch.ended`, which a client of the reference would not know.
    pub wants_branches: bool,
    /// After the last view, the server waits a little for it to leave by itself.
    pub lingers: bool,
}

/// A message that has passed every check of the server.
pub enum Incoming {
    Handshake(Handshake),
    Command { id: String, action: Action, if_codon: Option<CodonId> },
}

pub enum Action {
    Ping,
    PingAll,
    SyncHistory,
    /// With `None`, no branch any more.
    FollowBranch(Option<PathBuf>),
    /// Of the branch in this directory, or else of the execution.
    ListBranches(Option<PathBuf>, BranchQuery),
    Engine(Command),
}

impl Action {
    fn is_open_to_readers(&self) -> bool {
        matches!(
            self,
            Self::Ping
                | Self::SyncHistory
                | Self::FollowBranch(_)
                | Self::ListBranches(..)
                | Self::Engine(Command::ListCheckpoints { .. } | Command::PlanStatus)
        )
    }
}

/// `mode` is that of the sender's last handshake. The error is the refusal to send back.
pub fn read(frame: &[u8], mode: Option<Mode>) -> Result<Incoming, Box<ErrorData>> {
    let message: Value = serde_json::from_slice(frame).map_err(|error| {
        refusal(ErrorCode::InvalidJson, format!("Command execution failed: {error}"), None)
    })?;
    let id = message["id"].as_str();
    let kind = message["type"].as_str().unwrap_or_default();
    if kind == "handshake" {
        let data = &message["data"];
        let mode = Mode::deserialize(&data["mode"]).map_err(|_| {
            let text = r#"Invalid handshake: data.mode must be "readonly" or "readandwrite""#;
            refusal(ErrorCode::InvalidHandshake, text, id)
        })?;
        return Ok(Incoming::Handshake(Handshake {
            mode,
            send_previous_events: data["sendPreviousEvents"] == true,
            can_answer: data["canAnswer"] == true,
            wants_view: data["view"] == true,
            wants_branches: data["branches"] == true || data["view"] == true,
            lingers: data["view"] == true && data["linger"] == true,
        }));
    }
    let Some(mode) = mode else {
        let text = "Handshake required before sending commands";
        return Err(refusal(ErrorCode::HandshakeRequired, text, id));
    };
    let data = Fields(message.get("data"));
    // Commands with no keys of their own take any `data`.
    let if_codon = message["data"].get("ifCodon").map_or(Some(None), |_| data.optional("ifCodon"));
    let (Some(command_id), Some(action), Some(if_codon)) = (id, action(kind, data), if_codon)
    else {
        return Err(refusal(ErrorCode::InvalidCommand, "Invalid command format", id));
    };
    if mode == Mode::ReadOnly && !action.is_open_to_readers() {
        let text = "Cannot execute state-modifying commands in read-only mode";
        let mut error = refusal(ErrorCode::InsufficientPermissions, text, id);
        error.severity = Some(Severity::Operation);
        error.context = Some(format!("Attempted command: {kind}"));
        return Err(error);
    }
    Ok(Incoming::Command { id: command_id.into(), action, if_codon })
}

pub fn refusal(code: ErrorCode, message: impl Into<String>, id: Option<&str>) -> Box<ErrorData> {
    Box::new(ErrorData {
        message: message.into(),
        code: Some(code),
        command_id: id.map(Into::into),
        ..ErrorData::default()
    })
}

fn action(kind: &str, data: Fields) -> Option<Action> {
    let rollback =
        |target| Some(Command::Rollback { target, auto_restart: data.flag("autoRestart")? });
    Some(Action::Engine(match kind {
        "ping" => return Some(Action::Ping),
        "ping.broadcast" => return Some(Action::PingAll),
        "history.sync" => return Some(Action::SyncHistory),
        "branch.follow" => return Some(Action::FollowBranch(data.optional("directory")?)),
        "branch.list" => {
            let query = data.0.map_or(Ok(BranchQuery::default()), BranchQuery::deserialize).ok()?;
            return Some(Action::ListBranches(data.optional("directory")?, query));
        }
        "codon.start" => Command::Start {
            codon: data.required("codonId")?,
            skip_rig: data.flag("skipPreCommands")?,
        },
        "codon.next" => Command::Next,
        "codon.redo" => Command::Redo,
        "codon.skip" => Command::Skip,
        "codon.forceStop" => Command::ForceStop { reason: data.optional("reason")? },
        "checkpoint.list" => Command::ListCheckpoints { run: data.optional("runId")? },
        "permission.answer" => Command::Answer {
            request: data.required("requestId")?,
            allows: data.required("allow")?,
        },
        "codon.say" => Command::Say {
            text: data.required("text")?,
            message_id: data.optional("messageId")?,
            branch: data.optional("branch")?,
        },
        "plan.status" => Command::PlanStatus,
        "rollback.toCheckpoint" => {
            rollback(RollbackTarget::Checkpoint(data.required("checkpointSha")?))?
        }
        "rollback.toCodon" => rollback(RollbackTarget::Codon(
            data.required("codonId")?,
            data.required("checkpointType")?,
        ))?,
        "rollback.toLastSuccess" => rollback(RollbackTarget::LastSuccess)?,
        "server.shutdown" => Command::Shutdown { reason: data.optional("reason")? },
        "server.force_shutdown" => Command::ForceShutdown { reason: data.optional("reason")? },
        _ => return None,
    }))
}

/// A command's `data`. Each method gives `None` for a value of the wrong type, `null` included.
#[derive(Clone, Copy)]
struct Fields<'a>(Option<&'a Value>);

impl Fields<'_> {
    fn optional<T: DeserializeOwned>(self, key: &str) -> Option<Option<T>> {
        let Some(data) = self.0 else { return Some(None) };

        data.as_object()?.get(key).map(T::deserialize).transpose().ok()
    }

    fn required<T: DeserializeOwned>(self, key: &str) -> Option<T> {
        self.optional(key)?
    }

    fn flag(self, key: &str) -> Option<bool> {
        Some(self.optional(key)?.unwrap_or(false))
    }
}

pub fn text(event: &Event) -> Utf8Bytes {
    let serialised = serde_json::to_string(event).or_else(|error| {
        let message = format!("Cannot send an event: {error}");
        let error = ErrorData { message, ..ErrorData::default() };
        serde_json::to_string(&Event::now(EventBody::Error(error)))
    });
    crate::support::secrets::mask_json(serialised.unwrap_or_default()).into()
}

/// `history` holds journal lines, which go out as they are.
pub fn handshake_response(
    client: &ClientId,
    mode: Mode,
    history: &[&str],
    total: u64,
) -> Utf8Bytes {
    format!(
        r#"{{"type":"handshake.response","data":{{"clientId":{},"mode":{},"eventHistory":[{}],"totalEvents":{total}}}}}"#,
        json!(client),
        json!(mode),
        history.join(","),
    )
    .into()
}

/// `event` is a journal line, or empty.
pub fn history_batch(event: &str, has_more: bool, command_id: &str) -> Utf8Bytes {
    let now = Time::now();
    format!(
        r#"{{"id":"{}","timestamp":"{now}","type":"history.batch","data":{{"events":[{event}],"hasMore":{has_more},"commandId":{}}}}}"#,
        EventId::new(now),
        json!(command_id),
    )
    .into()
}

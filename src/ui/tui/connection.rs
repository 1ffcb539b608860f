//! The connection: every event once and in order, history first, and the plan's status after each
//! change.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use super::Role;
use crate::protocol::{CheckpointType, Command, PlanStatus, RollbackTarget, Time};
use crate::support::clock::{Instant, sleep_until, timeout};
use crate::ui::socket::{self, Socket};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The least time between two questions for the plan's status.
const STATUS_PAUSE: Duration = Duration::from_millis(100);
/// How often the status is asked for anyway. That also keeps an idle timeout from ending the
/// connection.
const STATUS_REFRESH: Duration = Duration::from_secs(1);
const STATUS_ID: &str = "status";
/// The most live events that wait for the history to end. Beyond this, the rest of the history is
/// skipped.
const MOST_HELD: usize = 2_000;

pub enum Update {
    Event(Event),
    Status(PlanStatus),
    Checkpoints(Vec<Checkpoint>),
}

/// Loosely typed, because another version's server may send types and fields that are new here.
#[derive(Debug, Deserialize)]
pub struct Event {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub timestamp: Time,
    #[serde(default)]
    pub data: Value,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub codon_id: String,
    pub checkpoint_type: CheckpointType,
    pub sha: String,
    pub timestamp: Time,
}

pub struct Connection {
    pub execution: PathBuf,
    socket: Socket,
    ready: VecDeque<Update>,
    /// How many of the events from before the handshake have yet to come.
    history_remaining: u64,
    held: Vec<Event>,
    status_asked: Instant,
    /// `None` while an answer is awaited, and for good with a server that knows no `plan.status`.
    status_due: Option<Instant>,
}

impl Connection {
    pub async fn open(port: u16, token: Option<&str>, role: Role) -> anyhow::Result<Self> {
        timeout(CONNECT_TIMEOUT, Self::shake_hands(port, token, role)).await.map_err(|_| {
            anyhow!("The server on port {port} did not answer within {CONNECT_TIMEOUT:?}")
        })?
    }

    async fn shake_hands(port: u16, token: Option<&str>, role: Role) -> anyhow::Result<Self> {
        let socket = socket::connect(port, token).await?;
        let mut connection = Self {
            execution: PathBuf::new(),
            socket,
            ready: VecDeque::new(),
            history_remaining: 0,
            held: Vec::new(),
            status_asked: Instant::now(),
            status_due: Some(Instant::now()),
        };
        let mode = if role == Role::Owner { "readandwrite" } else { "readonly" };
        connection.write(
            json!({"type": "handshake", "data": {"mode": mode, "canAnswer": role == Role::Owner}}),
        )
        .await;
        loop {
            let event = connection.read().await.context("The server closed the connection")?;
            match &*event.kind {
                "handshake.response" => {
                    connection.history_remaining = event.data["totalEvents"].as_u64().unwrap_or(0);
                    connection.write(json!({"id": "history", "type": "history.sync"})).await;
                }
                "server.ready" => {
                    connection.execution =
                        event.data["executionPath"].as_str().unwrap_or("").into();
                    return Ok(connection);
                }
                _ => connection.route_event(event),
            }
        }
    }

    /// `None` once the connection has ended. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Update> {
        loop {
            if let Some(update) = self.ready.pop_front() {
                return Some(update);
            }
            let due = self.status_due;
            tokio::select! {
                event = self.read() => match event {
                    Some(event) => self.route_event(event),
                    None if self.held.is_empty() => return None,
                    None => self.end_history(),
                },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    self.write(json!({"id": STATUS_ID, "type": Command::PlanStatus.name()})).await;
                    (self.status_asked, self.status_due) = (Instant::now(), None);
                }
            }
        }
    }

    pub async fn send(&mut self, command: &Command) {
        let data = match command {
            Command::ForceStop { reason: Some(reason) } => json!({"reason": reason}),
            Command::Rollback { target: RollbackTarget::Checkpoint(sha), auto_restart } => {
                json!({"checkpointSha": sha, "autoRestart": auto_restart})
            }
            Command::Rollback { auto_restart, .. } => json!({"autoRestart": auto_restart}),
            Command::Answer { request, allows } => json!({"requestId": request, "allow": allows}),
            _ => json!({}),
        };
        self.write(json!({"id": "key", "type": command.name(), "data": data})).await;
        self.request_status_soon();
    }

    fn route_event(&mut self, mut event: Event) {
        match &*event.kind {
            "plan.status" => {
                self.status_due = Some(Instant::now() + STATUS_REFRESH);
                self.ready.extend(PlanStatus::deserialize(event.data).map(Update::Status));
            }
            "checkpoint.list" => {
                let listed = Vec::deserialize(&event.data["checkpoints"]);
                self.ready.extend(listed.map(Update::Checkpoints));
            }
            "history.batch" if self.history_remaining > 0 => {
                let events = event.data["events"].as_array_mut().map(std::mem::take);
                // What the journal gained after the handshake also comes live.
                for past in events.into_iter().flatten().take(self.history_remaining as usize) {
                    self.history_remaining -= 1;
                    self.ready.extend(Event::deserialize(past).map(Update::Event));
                }
                if self.history_remaining == 0 || event.data["hasMore"] != true {
                    self.end_history();
                }
            }
            "history.batch" => {}
            // `--view` has no plan to report.
            "error" if event.data["commandId"] == STATUS_ID => {}
            // This is how the reference refuses `plan.status`, with no command id.
            "error" if event.data["message"] == "Invalid command format" => {}
            kind => {
                if kind == "error" && event.data["commandId"] == "history" {
                    self.history_remaining = 0;
                }
                self.request_status_soon();
                self.held.push(event);
                if self.history_remaining == 0 || self.held.len() > MOST_HELD {
                    self.end_history();
                }
            }
        }
    }

    fn end_history(&mut self) {
        self.history_remaining = 0;
        self.ready.extend(self.held.drain(..).map(Update::Event));
    }

    fn request_status_soon(&mut self) {
        self.status_due = self.status_due.map(|due| due.min(self.status_asked + STATUS_PAUSE));
    }

    async fn read(&mut self) -> Option<Event> {
        loop {
            if let Message::Text(text) = self.socket.next().await?.ok()?
                && let Ok(event) = serde_json::from_str(&text)
            {
                return Some(event);
            }
        }
    }

    /// A broken connection shows in the next read.
    async fn write(&mut self, message: Value) {
        let _ = self.socket.send(Message::text(message.to_string())).await;
    }
}

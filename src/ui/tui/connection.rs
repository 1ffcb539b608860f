//! The connection: every event once and in order, history first, and the execution's view after
//! each change.

use std::collections::VecDeque;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Role;
use super::keys::Action;
use crate::protocol::{
    BranchList, CheckpointType, CodonId, Command, ExecutionView, RollbackTarget, Time,
};
use crate::ui::socket::{self, Joined, Socket};

/// The most live events that wait for the history to end. Beyond this, the rest of the history is
/// skipped.
const MOST_HELD: usize = 2_000;
/// The id of every `branch.list`.
pub const BRANCH_QUERY: &str = "branches";

pub enum Update {
    Event(Event),
    View(Box<ExecutionView>),
    Checkpoints(Vec<Checkpoint>),
    Branches(Box<BranchList>),
    /// With the id of the command that follows the branch.
    OfBranch(String, Vec<Event>),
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
    #[serde(default)]
    pub rolled_back: bool,
}

pub struct Connection {
    pub execution: PathBuf,
    socket: Socket,
    ready: VecDeque<Update>,
    /// How many of the events from before the handshake have yet to come.
    history_remaining: u64,
    held: Vec<Event>,
}

impl Connection {
    pub async fn open(port: u16, token: Option<&str>, role: Role) -> anyhow::Result<Self> {
        let mode = if role == Role::Owner { "readandwrite" } else { "readonly" };
        let data = json!({"mode": mode, "canAnswer": role == Role::Owner, "view": true});
        let Joined { socket, execution, earlier } = socket::join(port, token, data).await?;
        let mut connection = Self {
            execution,
            socket,
            ready: VecDeque::new(),
            history_remaining: 0,
            held: Vec::new(),
        };
        for event in earlier.into_iter().flat_map(Event::deserialize) {
            if event.kind == "handshake.response" {
                connection.history_remaining = event.data["totalEvents"].as_u64().unwrap_or(0);
                connection.write(json!({"id": "history", "type": "history.sync"})).await;
            } else {
                connection.route_event(event);
            }
        }
        Ok(connection)
    }

    /// `None` once the connection has ended. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Update> {
        loop {
            if let Some(update) = self.ready.pop_front() {
                return Some(update);
            }
            match self.read().await {
                Some(event) => self.route_event(event),
                None if self.held.is_empty() => return None,
                None => self.end_history(),
            }
        }
    }

    pub async fn send(&mut self, action: Action) {
        let (id, kind, mut data, directory) = match action {
            Action::Send(command, codon) => return self.send_command(&command, codon).await,
            Action::ListBranches(of, query) => {
                (BRANCH_QUERY.into(), "branch.list", json!(query), of)
            }
            Action::FollowBranch(directory, id) => (id, "branch.follow", json!({}), directory),
            Action::Interrupt | Action::Leave | Action::Redraw => return,
        };
        if let Some(directory) = directory {
            data["directory"] = directory.to_string_lossy().into();
        }
        self.write(json!({"id": id, "type": kind, "data": data})).await;
    }

    async fn send_command(&mut self, command: &Command, if_codon: Option<CodonId>) {
        let mut data = match command {
            Command::Say { text, branch: Some(branch), .. } => {
                json!({"text": text, "branch": branch.to_string_lossy()})
            }
            Command::ForceStop { reason: Some(reason) } => json!({"reason": reason}),
            Command::Rollback { target: RollbackTarget::Checkpoint(sha), auto_restart } => {
                json!({"checkpointSha": sha, "autoRestart": auto_restart})
            }
            Command::Rollback { auto_restart, .. } => json!({"autoRestart": auto_restart}),
            Command::Say { text, .. } => json!({"text": text}),
            Command::Answer { request, allows } => json!({"requestId": request, "allow": allows}),
            _ => json!({}),
        };
        if let Some(codon) = if_codon {
            data["ifCodon"] = json!(codon);
        }
        self.write(json!({"id": "key", "type": command.name(), "data": data})).await;
    }

    fn route_event(&mut self, mut event: Event) {
        match &*event.kind {
            "execution.view" => self.ready.extend(Box::deserialize(event.data).map(Update::View)),
            "branch.list" => self.ready.extend(Box::deserialize(event.data).map(Update::Branches)),
            "branch.events" => {
                let id = event.data["commandId"].as_str().unwrap_or_default().to_owned();
                let events = Vec::deserialize(event.data["events"].take());
                self.ready.extend(events.map(|events| Update::OfBranch(id, events)));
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
            kind => {
                if kind == "error" && event.data["commandId"] == "history" {
                    self.history_remaining = 0;
                }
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

    async fn read(&mut self) -> Option<Event> {
        socket::read(&mut self.socket).await
    }

    async fn write(&mut self, message: Value) {
        socket::write(&mut self.socket, message).await
    }
}

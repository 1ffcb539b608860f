//! The client behind `--say`: sends one message, and follows what becomes of it.

use std::path::{Path, PathBuf};

use anyhow::bail;
use serde_json::{Value, json};

use super::socket::{self, Joined, Socket};
use crate::protocol::{AgentMessage, CodonId, MessageState};
use crate::store::Layout;

pub struct Sender {
    socket: Socket,
    /// As a path on the server's machine.
    pub execution: PathBuf,
}

/// What the server has said of a message.
pub struct News {
    pub codon: CodonId,
    /// The directory of the branch that has it, from the execution.
    pub branch: Option<PathBuf>,
    pub state: MessageState,
    /// The text as it was saved.
    pub text: Option<String>,
}

impl Sender {
    pub async fn connect(port: u16, token: Option<&str>) -> anyhow::Result<Self> {
        let data = json!({"mode": "readandwrite", "branches": true});
        let Joined { socket, execution, .. } = socket::join(port, token, data).await?;
        Ok(Self { socket, execution })
    }

    pub async fn send(&mut self, AgentMessage { id, text }: &AgentMessage, branch: Option<&Path>) {
        let mut data = json!({"text": text, "messageId": id});
        if let Some(branch) = branch {
            data["branch"] = branch.to_string_lossy().into();
        }
        self.write(json!({"id": id, "type": "codon.say", "data": data})).await;
    }

    /// The next news of the message with this id. `None` if none will come soon, because the
    /// connection has ended, or the attempt or branch for which it was `saved`. A refusal is an error.
    pub async fn news(&mut self, id: &str, saved: Option<&News>) -> anyhow::Result<Option<News>> {
        let outermost = saved
            .and_then(|it| it.branch.as_ref()?.strip_prefix(Layout::BRANCHES).ok()?.iter().nth(1));
        while let Some(event) = self.read().await {
            let data = &event["data"];
            let text = |key: &str| data[key].as_str();
            let state = match event["type"].as_str().unwrap_or_default() {
                "message.saved" => MessageState::Saved,
                "message.delivered" => MessageState::Delivered,
                "message.undelivered" => MessageState::Undelivered,
                "codon.completed" if saved.is_some() => break,
                "branch.ended" if outermost.is_some_and(|it| it.to_str() == text("branch")) => {
                    break;
                }
                // The reference refuses a command that it does not know with no command id.
                "error"
                    if data["commandId"] == id || data["message"] == "Invalid command format" =>
                {
                    bail!("The message was not taken. {}.", text("message").unwrap_or_default())
                }
                _ => continue,
            };
            if data["messageId"] == id {
                let codon = text("codonId").unwrap_or_default().into();
                return Ok(Some(News {
                    codon,
                    branch: text("branch").map(Into::into),
                    state,
                    text: text("text").map(Into::into),
                }));
            }
        }
        Ok(None)
    }

    async fn read(&mut self) -> Option<Value> {
        socket::read(&mut self.socket).await
    }

    async fn write(&mut self, message: Value) {
        socket::write(&mut self.socket, message).await
    }
}

//! A person's messages for the working agent, as a harness sees them.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Report, Reporter, Stop};
use crate::protocol::{AgentMessage, MessageState};
use crate::support::fault_point::fault_point;

/// The codon's messages, oldest first. Each is on disk before it appears here.
#[derive(Debug, Clone, Default)]
pub struct Inbox {
    messages: Arc<Mutex<Vec<(AgentMessage, MessageState)>>>,
    change: Arc<Notify>,
}

impl Inbox {
    pub fn replace(&self, messages: Vec<(AgentMessage, MessageState)>) {
        *self.messages.lock() = messages;
        self.change.notify_one();
    }

    /// Returns at once if it has changed since this last returned. Only one task may wait.
    pub async fn changed(&self) {
        self.change.notified().await;
    }

    /// Those that have not been reported as delivered.
    pub fn waiting(&self) -> Vec<AgentMessage> {
        self.in_state(MessageState::Saved)
    }

    /// The waiting messages, unless no further request may be sent to answer them.
    pub async fn to_hand_over(&self, reporter: &Reporter, stop: &Stop) -> Vec<AgentMessage> {
        if self.waiting().is_empty() {
            return Vec::new();
        }
        reporter.flush().await;
        if stop.spending.is_cancelled() { Vec::new() } else { self.waiting() }
    }

    /// What to tell the agent after a compaction: the newest delivered messages that fit, without
    /// those that it still `has`.
    pub fn reminder(
        &self,
        max_bytes: usize,
        has: impl Fn(&AgentMessage) -> bool,
    ) -> Option<String> {
        let delivered = self.in_state(MessageState::Delivered);
        let mut bytes = 0;
        let texts = delivered.iter().rev().filter(|it| !has(it)).map(message_for_model);
        let fitting = texts.take_while(|text| {
            bytes += text.len() + 2;
            bytes <= max_bytes
        });
        fitting.reduce(|newer, older| format!("{older}\n\n{newer}"))
    }

    fn in_state(&self, wanted: MessageState) -> Vec<AgentMessage> {
        let all = self.messages.lock();
        all.iter().filter(|(_, state)| *state == wanted).map(|(it, _)| it.clone()).collect()
    }
}

/// The first line of [`message_for_model`]. A conversation that holds it has the message.
pub fn message_heading(message: &AgentMessage) -> String {
    format!(
        "[Message {} from the user who runs this workflow. Take it into account, and go on with your task.]",
        message.id
    )
}

pub fn message_for_model(message: &AgentMessage) -> String {
    format!("{}\n{}", message_heading(message), message.text)
}

impl Reporter {
    /// Call it once the saved conversation holds the message. It has left [`Inbox::waiting`] when
    /// this returns.
    pub async fn delivered(&self, message: &AgentMessage) {
        fault_point("message.in-conversation");
        self.send(Report::Delivered(message.id.clone())).await;
        self.flush().await;
        fault_point("message.delivered");
    }
}

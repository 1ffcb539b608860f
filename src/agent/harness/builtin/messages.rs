//! Gives the agent what a person has told it since its last request.

use super::agent::Agent;
use super::request::Source;
use crate::agent::harness::inbox::{message_for_model, message_heading};
use crate::model::llm::{Message, Part};
use crate::protocol::{AgentMessage, Fault};

impl Agent<'_> {
    /// Call it before any compaction, which would hide that a message is there already.
    pub async fn add_messages(&mut self) -> Result<(), Fault> {
        let reporter = self.recorder.reporter();
        for message in self.job.inbox.to_hand_over(&reporter, self.stop).await {
            if !holds(self.transcript.messages(), &message) {
                self.transcript.add(Message::user(message_for_model(&message)))?;
            }
            self.recorder.handed_over(&message)?;
            reporter.delivered(&message).await;
        }
        Ok(())
    }

    /// Whether a message earns the agent another turn. A script has no reply for one.
    pub async fn has_messages_to_answer(&self) -> bool {
        matches!(self.source, Source::Model(_))
            && !self.job.inbox.to_hand_over(&self.recorder.reporter(), self.stop).await.is_empty()
    }
}

pub fn holds(conversation: &[Message], message: &AgentMessage) -> bool {
    let heading = message_heading(message);
    conversation.iter().any(|said| {
        matches!(said, Message::User { content }
            if matches!(content.first(), Some(Part::Text { text }) if text.starts_with(&heading)))
    })
}

//! Gives the agent a person's messages: with its prompt, by steering, or by starting it again.

use super::{Call, Ending, Process};
use crate::agent::harness::inbox::{message_for_model, message_heading};
use crate::agent::harness::log::System;
use crate::agent::harness::outside::storage;
use crate::protocol::AgentMessage;
use crate::support::blocking::blocking;
use crate::support::fault_point::fault_point;

impl<'a> Call<'a> {
    /// Logs the messages that this process has not been sent, and returns them as one text.
    pub(super) async fn take_messages(&mut self, process: &mut Process<'a>) -> Option<String> {
        let mut texts = Vec::new();
        for message in self.job.inbox.to_hand_over(self.reporter, self.stop).await {
            if process.handed_over.insert(message.id.clone()) {
                texts.push(message_for_model(&message));
                self.recorder.system(System::Message(message)).await;
                fault_point("message.handed-over");
            }
        }
        (!texts.is_empty()).then(|| texts.join("\n\n"))
    }

    /// Whether a message waits for the running turn.
    pub(super) fn has_message_for(&self, process: &Process<'a>) -> bool {
        let mut waiting = self.job.inbox.waiting().into_iter();
        process.is_in_turn
            && process.has_answered
            && !self.stop.spending.is_cancelled()
            && waiting.any(|message| !process.handed_over.contains(&message.id))
    }

    pub(super) async fn hand_over_messages(&mut self, process: &mut Process<'a>) {
        if !self.has_message_for(process) {
            return;
        }
        if process.dialect.can_steer() {
            if let Some(text) = self.take_messages(process).await {
                process.dialect.steer(&text, &mut process.connection);
            }
        } else if !process.has_open_calls() && self.metering.is_between_requests() {
            self.ending = Some(Ending::Restart);
        }
    }

    /// Reports each waiting message that is in `text`, which is part of the saved conversation.
    pub(super) async fn confirm_messages(&mut self, text: &str) {
        for message in self.job.inbox.waiting() {
            if text.contains(&message_heading(&message)) {
                self.report_delivered(&message).await;
            }
        }
    }

    /// At the model's first answer in a turn, when every message so far went with the prompt.
    pub(super) async fn confirm_prompted_messages(&mut self, process: &mut Process<'a>) {
        for message in self.job.inbox.waiting() {
            if process.handed_over.contains(&message.id) {
                self.report_delivered(&message).await;
            }
        }
    }

    /// The conversation is synced first, so that no power cut leaves the record without the message.
    async fn report_delivered(&mut self, message: &AgentMessage) {
        let folder = self.conversation.folder.clone();
        match blocking(move || folder.sync()).await {
            Ok(()) => self.reporter.delivered(message).await,
            Err(error) => self.fail(storage(error)),
        }
    }
}

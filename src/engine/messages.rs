//! `codon.say`: a person's messages for the agent of one codon.
//!
//! A message belongs to the codon that was under way when it came. It waits for that codon's agent
//! through kills, pauses and failures, until the codon has a result or another one starts.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::commands::Refusal;
use super::{Activity, Effect, Engine, Fact, History};
use crate::protocol::{
    AgentMessage, CodonId, ErrorCode, EventBody, MessageState, Request, timed_id,
};
use crate::support::text::start_of;

const MOST_WAITING: usize = 20;
const MAX_ID_BYTES: usize = 64;

/// Part of the released format, as every fact is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MessageFact {
    Saved {
        codon: CodonId,
        message: AgentMessage,
    },
    Delivered(String),
    /// The codon's work goes on in a new conversation, which has none of its messages.
    Renewed,
    /// The conversation that has the delivered messages was given up.
    Forgotten,
    /// The codon is over.
    Closed,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Messages {
    /// Every message of the execution, by id.
    all: HashMap<String, (CodonId, MessageState)>,
    /// Those of the codon that is not over yet, oldest first.
    open: Vec<AgentMessage>,
}

impl Messages {
    pub(super) fn apply(&mut self, fact: &MessageFact) {
        match fact {
            MessageFact::Saved { codon, message } => {
                self.all.insert(message.id.clone(), (codon.clone(), MessageState::Saved));
                self.open.push(message.clone());
            }
            MessageFact::Delivered(id) => self.set(id, MessageState::Delivered),
            MessageFact::Renewed => {
                self.open.clone().iter().for_each(|it| self.set(&it.id, MessageState::Saved))
            }
            MessageFact::Forgotten => self.open = self.waiting(),
            MessageFact::Closed => {
                self.waiting().iter().for_each(|it| self.set(&it.id, MessageState::Undelivered));
                self.open.clear();
            }
        }
    }

    fn set(&mut self, id: &str, state: MessageState) {
        if let Some((_, old)) = self.all.get_mut(id) {
            *old = state;
        }
    }

    fn waiting(&self) -> Vec<AgentMessage> {
        let is_waiting = |it: &&AgentMessage| self.all[&it.id].1 == MessageState::Saved;
        self.open.iter().filter(is_waiting).cloned().collect()
    }

    /// The codon that the open messages are for.
    fn codon(&self) -> Option<&CodonId> {
        self.open.first().map(|message| &self.all[&message.id].0)
    }
}

impl History {
    /// The codon that the message is for, and what became of it.
    pub fn message(&self, id: &str) -> Option<(CodonId, MessageState)> {
        self.messages.all.get(id).cloned()
    }
}

impl Engine {
    /// The messages of the codon that is under way, oldest first.
    pub fn inbox(&self) -> Vec<(AgentMessage, MessageState)> {
        let Messages { all, open } = &self.history.messages;
        open.iter().map(|message| (message.clone(), all[&message.id].1)).collect()
    }

    pub(super) fn say(
        &mut self,
        request: &Request,
        text: &str,
        id: Option<&str>,
    ) -> Result<(), Refusal> {
        // A client that missed the answer may safely send the same message again.
        if let Some(event) = id.and_then(|id| self.message_event(id, &request.id)) {
            self.effects.push(Effect::Reply(request.client.clone(), event));
            return Ok(());
        }
        let text = text.trim();
        self.check_message(text, id)?;
        let codon = self.addressee()?;
        let id = id.map_or_else(|| timed_id(self.now, 5, &mut self.rng), str::to_owned);
        let message = AgentMessage { id: id.clone(), text: text.into() };
        self.record_message(MessageFact::Saved { codon, message });
        self.announce_message(&id, &request.id);
        Ok(())
    }

    fn check_message(&self, text: &str, id: Option<&str>) -> Result<(), Refusal> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let is_bad =
            |id: &str| !(1..=MAX_ID_BYTES).contains(&id.len()) || !id.chars().all(is_plain);
        let why = if text.is_empty() {
            "The message is empty".into()
        } else if text.len() > AgentMessage::MAX_BYTES {
            format!(
                "The message has {} bytes, and the most is {}. Put the text into a file in the workspace, and name that file",
                text.len(),
                AgentMessage::MAX_BYTES
            )
        } else if id.is_some_and(is_bad) {
            format!("A messageId is 1 to {MAX_ID_BYTES} letters, digits, dashes and underscores")
        } else if self.options.replay {
            "This is a replay, in which no agent listens".into()
        } else if self.history.messages.waiting().len() >= MOST_WAITING {
            format!("{MOST_WAITING} messages already wait for the agent")
        } else {
            return Ok(());
        };
        Err(Refusal::new(ErrorCode::MessageRefused, why))
    }

    /// The codon whose agent is at work, or may soon be.
    pub(super) fn addressee(&self) -> Result<CodonId, Refusal> {
        let why = match &self.activity {
            Activity::Attempt(active) if active.task.codon.branching().is_some() => {
                format!(
                    "Step {} runs no agent of its own. Name one of its branches",
                    active.task.id
                )
            }
            Activity::Attempt(active) if active.task.codon.agent().is_none() => {
                format!("Step {} runs no agent", active.task.id)
            }
            Activity::Attempt(active) if !active.is_ending() => return Ok(active.task.id.clone()),
            &Activity::RetryWait { failed, .. }
                if self.route.place(self.history[failed].slot()).codon.agent().is_some() =>
            {
                return Ok(self.history[failed].codon_id());
            }
            _ => "No agent is at work".into(),
        };
        Err(Refusal::new(ErrorCode::NoCodonRunning, why))
    }

    pub(super) fn message_delivered(&mut self, id: String) {
        if self.history.message(&id).is_some_and(|(_, state)| state == MessageState::Saved) {
            self.record_message(MessageFact::Delivered(id.clone()));
            self.announce_message(&id, "");
        }
    }

    /// Call it before an attempt of `codon` opens that starts a conversation of its own. Only a
    /// retry is told again what the agent before it was told.
    pub(super) fn carry_messages_to(&mut self, codon: &CodonId, is_retry: bool) {
        match self.history.messages.codon() {
            None => {}
            Some(addressee) if addressee != codon => self.close_messages(),
            Some(_) if is_retry => self.renew_messages(),
            Some(_) => self.record_message(MessageFact::Forgotten),
        }
    }

    pub(super) fn renew_messages(&mut self) {
        if self.history.messages.codon().is_some() {
            self.record_message(MessageFact::Renewed);
        }
    }

    pub(super) fn close_messages(&mut self) {
        let Some(codon) = self.history.messages.codon().cloned() else { return };
        let waiting = self.history.messages.waiting();
        self.record_message(MessageFact::Closed);
        for AgentMessage { id, text } in waiting {
            self.announce_message(&id, "");
            let text = start_of(&text, 200);
            self.effects.push(Effect::Tell(format!("Codon {codon} never got the message: {text}")));
        }
    }

    fn record_message(&mut self, fact: MessageFact) {
        self.record(Fact::Message(fact));
        self.effects.push(Effect::UpdateInbox);
    }

    fn announce_message(&mut self, id: &str, command: &str) {
        let event = self.message_event(id, command);
        self.effects.extend(event.map(Effect::Emit));
    }

    /// The event that says where the message stands.
    fn message_event(&self, id: &str, command: &str) -> Option<EventBody> {
        let ((codon_id, state), message_id) = (self.history.message(id)?, id.to_owned());
        Some(match state {
            MessageState::Saved => {
                let text = self.history.messages.open.iter().find(|it| it.id == id)?.text.clone();
                EventBody::MessageSaved {
                    message_id,
                    codon_id,
                    branch: None,
                    text,
                    command_id: command.into(),
                }
            }
            MessageState::Delivered => {
                EventBody::MessageDelivered { message_id, codon_id, branch: None }
            }
            MessageState::Undelivered => {
                EventBody::MessageUndelivered { message_id, codon_id, branch: None }
            }
        })
    }
}

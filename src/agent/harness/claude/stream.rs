//! Follows the model's stream, the only live source of a reply's output tokens.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use crate::agent::harness::log::{Message, Turn, Usage};
use crate::protocol::Tokens;

/// The reply that the agent (`None`) and each subagent is receiving.
#[derive(Default)]
pub struct Streams(HashMap<Option<String>, Message>);

impl Streams {
    /// Reads a `stream_event` line, and returns the usage of a reply that it ends or cuts off.
    pub fn read(&mut self, line: &Value) -> Option<Turn> {
        let agent = line["parent_tool_use_id"].as_str().map(String::from);
        let event = &line["event"];
        let message = match event["type"].as_str()? {
            "message_start" => {
                self.0.insert(agent.clone(), Message::deserialize(&event["message"]).ok()?)?
            }
            "message_delta" => {
                let mut message = self.0.remove(&agent)?;
                let at_start = Tokens::from(message.usage.unwrap_or_default());
                let at_end = Usage::deserialize(&event["usage"]).unwrap_or_default();
                message.usage = Some(at_start.combine(at_end.into(), u64::max).into());
                message.stop_reason = event["delta"]["stop_reason"].as_str().map(String::from);
                message
            }
            _ => return None,
        };
        Some(Turn { message, parent_tool_use_id: agent, error: None })
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_empty()
    }

    /// The usage of the replies that will never end. Their input was paid for all the same.
    pub fn abandon(&mut self) -> Vec<Turn> {
        let turn = |(agent, message)| Turn { message, parent_tool_use_id: agent, error: None };
        self.0.drain().map(turn).collect()
    }
}

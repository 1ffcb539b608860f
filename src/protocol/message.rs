//! What a person tells an agent while it works.

use serde::{Deserialize, Serialize};

// The log stores it too, so it only ever gains defaulted fields.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentMessage {
    /// No other message of the execution has it.
    pub id: String,
    pub text: String,
}

impl AgentMessage {
    /// With its heading, this much fits into the answer of one of Claude Code's hooks.
    pub const MAX_BYTES: usize = 8000;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MessageState {
    /// It is on disk, and waits for the agent.
    Saved,
    /// It is in the agent's conversation.
    Delivered,
    /// Its codon is over, and no agent will get it.
    Undelivered,
}

//! What Claude Code sends to a hook.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use crate::protocol::SessionId;

#[derive(Clone, Deserialize)]
pub struct Event {
    pub hook_event_name: HookPoint,
    pub cwd: PathBuf,
    pub session_id: Option<SessionId>,
    #[serde(default)]
    pub transcript_path: PathBuf,
    #[serde(default)]
    pub tool_use_id: String,
    #[serde(default)]
    pub tool_name: String,
    #[serde(default)]
    pub tool_input: Value,
    #[serde(default)]
    pub tool_response: Value,
    /// Set within a subagent.
    pub agent_id: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub enum HookPoint {
    UserPromptSubmit,
    PreToolUse,
    PostToolUse,
    PostToolUseFailure,
    PostToolBatch,
    PostCompact,
    /// Registered only for the start that follows a compaction.
    SessionStart,
    SubagentStart,
    Stop,
}

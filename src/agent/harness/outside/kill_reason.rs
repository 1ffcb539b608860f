//! Why an outside agent's process was ended, and the `result` line that says so.

use std::time::Duration;

use serde_json::{Value, json};

use crate::agent::harness::log::{Line, ResultLine};
use crate::protocol::{Fault, FaultKind};

/// Why Hankweave ended the process.
#[derive(Debug, Clone, PartialEq)]
pub enum KillReason {
    Stopped,
    /// It gave its result and did not exit.
    Lingered,
    Idle(Duration),
    /// The provider refused the key with this status, and the agent would retry for minutes.
    Refused(u16),
    /// It would wait for a provider's limit (the engine's job), lacks an MCP server, or is stuck.
    Fault(Fault),
    LogFailed(String),
}

impl KillReason {
    /// A `result` line with this reason, and the usage that the agent printed when interrupted, if
    /// any.
    pub fn result_line(&self, printed: Option<Value>) -> Value {
        let (result, reason, api_error_status) = match self {
            Self::Stopped | Self::Lingered => ("The agent was stopped".into(), "stopped", None),
            Self::Idle(limit) => {
                let text = format!("Idle timeout: no events received for {}ms", limit.as_millis());
                (text, "idle", None)
            }
            Self::Refused(status) => {
                let text = format!("The provider refused the API key or login (HTTP {status})");
                (text, "api_error", Some(*status))
            }
            Self::Fault(fault) => (fault.text.clone(), "api_error", None),
            Self::LogFailed(text) => (text.clone(), "log_failed", None),
        };
        let figures = printed.and_then(|json| serde_json::from_value(json).ok());
        json!(Line::Result(ResultLine {
            subtype: "error".into(),
            is_error: true,
            result,
            errors: None,
            terminal_reason: Some(reason.into()),
            api_error_status,
            fault_kind: match self {
                Self::Fault(fault) => Some(fault.kind),
                Self::LogFailed(_) => Some(FaultKind::Storage),
                _ => None,
            },
            ..figures.unwrap_or_default()
        }))
    }
}

//! Why a model was called, when it was not for an agent's own work.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The fact log stores these names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    Sentinel(String),
    SessionSummary,
    Memory,
    Dream,
    AutoMode,
}

/// Named after the setting that turns it on.
impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sentinel(id) => write!(f, "sentinel {id}"),
            Self::SessionSummary => f.write_str("sessionSummary"),
            Self::Memory => f.write_str("autoMemory"),
            Self::Dream => f.write_str("autoDream"),
            Self::AutoMode => f.write_str("autoMode"),
        }
    }
}

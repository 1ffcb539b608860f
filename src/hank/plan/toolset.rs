//! What a codon's agent may work with.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::Url;

use crate::hank::policy::{Availability, NamePattern, Permissions, Touches};
use crate::model::catalog::Model;
use crate::support::process::Environment;

#[derive(Debug, Clone, Default)]
pub struct Toolset {
    /// Variables of the agent's environment that its tools do not get.
    pub withheld: Vec<String>,
    /// On a worker, each request must wait until the branch is published, and only a gateway can hold
    /// those of an outside agent.
    pub needs_gateway: bool,
    /// The provider keys that the hank asks for by name, with the values that it means.
    pub asked_for: Environment,
    /// The codon's `tools`.
    pub picked: Option<Vec<NamePattern>>,
    pub servers: Vec<McpServer>,
    pub permissions: Permissions,
    /// For calls that the operator's rules ask about.
    pub operators_judge: Option<Judge>,
    /// For calls that only the hank's rules ask about.
    pub hanks_judge: Option<Judge>,
    /// Shared by all codons of a run.
    pub denials: Arc<Mutex<Denials>>,
}

#[derive(Debug, Clone)]
pub struct McpServer {
    pub name: String,
    pub transport: Transport,
}

#[derive(Debug, Clone)]
pub enum Transport {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String> },
    Http { url: Url, headers: BTreeMap<String, String> },
}

/// The model of `autoMode`.
#[derive(Debug, Clone)]
pub struct Judge {
    pub model: Arc<Model>,
    /// The environment that holds the model's key.
    pub env: Environment,
    pub limits: Denials,
    pub accepts_edits: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Denials {
    pub in_a_row: u32,
    pub total: u32,
}

impl Toolset {
    pub fn picks(&self, tool: &str) -> bool {
        self.picked.iter().flatten().any(|pattern| pattern.matches(tool))
    }

    /// Whether the codon's `tools` list excludes `tool`. Basic tools are excluded only if the list
    /// names another basic one.
    pub fn leaves_out(&self, tool: &str) -> bool {
        let is_in_question = match Availability::of(tool) {
            Some(Availability::Basic) => Availability::Basic.tools().any(|basic| self.picks(basic)),
            Some(Availability::OptIn) => true,
            _ => Touches::of(tool) == Touches::Subagent || tool.starts_with("mcp__"),
        };
        self.picked.is_some() && is_in_question && !self.picks(tool)
    }

    /// Whether the gate could refuse a call, as the rules stand now.
    pub fn limits_calls(&self) -> bool {
        self.permissions.restrict() || Availability::Basic.tools().any(|it| self.leaves_out(it))
    }

    pub fn offers(&self, tool: &str) -> bool {
        !self.leaves_out(tool) && !self.permissions.hides_tool(tool)
    }
}

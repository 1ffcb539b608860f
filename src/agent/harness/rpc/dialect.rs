//! What differs between agents that speak JSON-RPC: how one is started, and what its messages mean.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::connection::{Connection, Incoming, RequestId};
use crate::agent::harness::Assignment;
use crate::hank::harnesses::Program;
use crate::protocol::{Fault, Tokens};
use crate::support::process::Environment;

pub trait Launcher: Clone + Send + Sync + 'static {
    /// It may block, to write the agent's settings.
    fn launch(&self, setup: Setup<'_>) -> io::Result<Launch>;

    /// Whether all of a conversation lies in [`Setup::folder`], so that a copy of that can go on.
    fn keeps_conversation_in_folder(&self, program: &Program, has_gateway: bool) -> bool;

    /// Whether the agent tells each reply's usage, so that a limit holds without the gateway.
    fn reports_each_reply(&self) -> bool;
}

pub struct Setup<'a> {
    pub job: &'a Assignment,
    pub program: &'a Program,
    /// With no provider's key but those that the hank asks for.
    pub env: Environment,
    /// `None` on the agent's own login.
    pub gateway: Option<GatewayAccess>,
    /// The agent may write here, and finds it as the conversation left it.
    pub folder: &'a Path,
    /// A folder inside that, which is emptied after each process.
    pub scratch: &'a Path,
    /// The agent's own id of the conversation to go on with.
    pub continues: Option<&'a str>,
    /// What the agent has reported as the cost of that conversation.
    pub reported_cost: f64,
    /// The codon's system prompt, with the workspace's instruction files.
    pub instructions: Option<&'a str>,
}

#[derive(Clone)]
pub struct GatewayAccess {
    /// Stands for the provider's base URL.
    pub url: String,
    pub key: String,
}

pub struct Launch {
    pub args: Vec<String>,
    pub env: Environment,
    pub dialect: Box<dyn Dialect>,
}

/// One process's side of the protocol. It does no I/O but through the connection, and never waits.
pub trait Dialect: Send + Sync {
    /// Begins the handshake, which leads to [`Update::Opened`].
    fn open(&mut self, agent: &mut Connection);

    /// An error ends the process.
    fn read(&mut self, message: Incoming, agent: &mut Connection) -> Result<Vec<Update>, Fault>;

    /// Starts a turn, which leads to [`Update::TurnEnded`]. `instructions` are given if the
    /// conversation does not have them yet.
    fn prompt(&mut self, instructions: Option<&str>, text: &str, agent: &mut Connection);

    /// Answers an [`Update::Asks`]. A refusal is in words for the model.
    fn answer(&mut self, request: RequestId, refusal: Option<&str>, agent: &mut Connection);

    /// Whether [`Self::steer`] and [`Self::interrupt`] work, and keep what the turn has done. If
    /// not, the process is killed in their place and its conversation is loaded again.
    fn can_steer(&self) -> bool {
        false
    }

    /// Adds `text` to the running turn, which leads to [`Update::Heard`] unless the turn ends first.
    fn steer(&mut self, _text: &str, _agent: &mut Connection) {}

    fn interrupt(&mut self, _agent: &mut Connection) {}

    /// What it has held back for the end of a turn, when that will not come.
    fn leftovers(&mut self) -> Vec<Update> {
        Vec::new()
    }

    /// Whether the agent may be silent for long on work that is no open tool call.
    fn is_working(&self) -> bool {
        false
    }
}

#[derive(Debug, PartialEq)]
pub enum Update {
    Opened {
        id: String,
        /// The user's messages so far. `None` for a new conversation, even if an old one was asked
        /// for.
        history: Option<String>,
        /// Where the agent saves the conversation, if not in its folder. It is moved to
        /// [`super::CONVERSATION_FILE`] when the process has ended.
        stray_file: Option<PathBuf>,
    },
    /// The saved conversation has this message of the user.
    Heard(String),
    Text(String),
    Thinking(String),
    /// A call is new, or more is known of it.
    Tool(ToolCall),
    /// The agent waits for permission to make the call with this id.
    Asks(RequestId, String),
    ToolEnded {
        id: String,
        text: String,
        is_error: bool,
        has_run: bool,
    },
    /// Counted only where no gateway counts.
    Used(Tokens),
    /// The turn's last reply may have been cut or thrown away. Heeded only where no gateway saw it.
    MayBeCut,
    /// What the agent says that the whole conversation has cost.
    CostSoFar(f64),
    Compacted,
    RateLimited(Duration),
    Notice(String),
    TurnEnded(Result<(), Fault>),
}

/// One of the agent's calls, in the terms of our own tools.
#[derive(Debug, Clone, PartialEq)]
pub struct ToolCall {
    pub id: String,
    /// One for each file, command or address that it touches. Never empty.
    pub actions: Vec<Action>,
    /// `None` for the workspace.
    pub cwd: Option<PathBuf>,
    /// Whether `actions` say all that the rules need to know.
    pub is_known: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Action {
    pub tool: String,
    pub input: Value,
}

impl ToolCall {
    pub fn of(id: &str, tool: &str, input: Value) -> Self {
        Self { id: id.into(), actions: vec![Action::new(tool, input)], cwd: None, is_known: true }
    }

    /// Each action with the id that it has in the log and in events.
    pub fn numbered_actions(&self) -> impl Iterator<Item = (String, &Action)> {
        self.actions.iter().enumerate().map(|(place, action)| match place {
            0 => (self.id.clone(), action),
            _ => (format!("{}-{}", self.id, place + 1), action),
        })
    }
}

impl Action {
    pub fn new(tool: &str, input: Value) -> Self {
        Self { tool: tool.into(), input }
    }
}

//! The interface between the runtime and a harness.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::Inbox;
use crate::hank::config::Context;
use crate::hank::harnesses::Session;
use crate::hank::plan::Toolset;
use crate::model::catalog::Model;
use crate::model::llm::{Patience, Tool};
use crate::protocol::{
    CodonId, Denial, Fault, Headroom, Outcome, Purpose, Question, Resolution, Spend, Tokens,
};
use crate::store::Layout;
use crate::support::process::Environment;
use crate::workspace::sandbox::Sandbox;

/// Runs one prompt to its end. The runtime drives: it calls [`Harness::run`] once for a codon's
/// prompt and once more for each extension, so loops, budgets and retry policy stay in the engine
/// and mean the same on every harness.
///
/// An implementer owes:
/// - [`Report::Started`] before any other report, and each token in exactly one [`Report::Spent`].
/// - Every line of the agent log, appended as it happens, with the prompt after the `init` line.
/// - An [`Outcome`] in every case. There is no error type, because a failure still has spend and a
///   session that must not be lost.
/// - A bound on every wait.
/// - Each message of [`Assignment::inbox`], once, to the agent itself and never to a subagent: with
///   its next tool result, or as one more turn if it would otherwise end. Log it as it is handed
///   over, and call [`Reporter::delivered`] only when a resume would find it in the conversation. A
///   kill can come just before that call, so first look for a waiting message in the conversation.
///   A message that is never reported goes to the next call, or its sender learns that it was not
///   delivered.
///
/// The future is never dropped to cancel it. [`Stop`] asks it to end, and it then returns within a
/// few seconds with [`End::Stopped`], after ending the processes that it is waiting for and
/// reporting what was spent.
pub trait Harness: Send + Sync {
    fn run(&self, assignment: Assignment, reporter: Reporter, stop: Stop)
    -> BoxFuture<'_, Outcome>;
}

#[derive(Debug, Clone)]
pub struct Assignment {
    pub codon: CodonId,
    pub model: Arc<Model>,
    /// The codon's fallbacks. The engine switches to them; only a replay meets one within a call.
    pub fallbacks: Vec<Arc<Model>>,
    pub prompt: String,
    /// Follows the harness's own system prompt.
    pub system_prompt: Option<String>,
    /// The conversation to go on with. It keeps its id.
    pub continues: Option<Session>,
    /// In place of `continues`: the agent logs, oldest first, of a conversation that comes from
    /// another harness. The last is `log`.
    pub told_from: Vec<PathBuf>,
    /// How many prompts this codon's conversation had before this one: extensions and repairs.
    pub turn: u32,
    /// Whether `continues` may already have been given this prompt, before a crash, a stop or a
    /// provider's failure. If so, continue from what it holds, and repeat no reply or tool call.
    pub resumes: bool,
    pub inbox: Inbox,
    /// How much longer the engine would wait for limits to reset. See [`Assignment::waits_out`].
    pub quota_wait: Duration,
    /// How long to retry a failing provider. The harness does this waiting, so that its tools and
    /// subagents keep running.
    pub patience: Patience,
    pub headroom: Headroom,
    /// How many attempts of this codon came before in this run.
    pub retries: u32,
    pub layout: Layout,
    /// The attempt's agent log: absolute, ending in `-claude.log`, in a folder that exists. No other
    /// attempt has this name, so other files of the attempt are named after it.
    pub log: PathBuf,
    /// The agent's whole environment, provider keys included.
    pub env: Environment,
    pub toolset: Arc<Toolset>,
    pub sandbox: Sandbox,
    pub idle_timeout: Duration,
    pub auto_compact: bool,
    /// The context economy. Its language and rules are in `system_prompt` already.
    pub context: Option<Arc<Context>>,
}

impl Assignment {
    pub fn reports_resets(&self) -> bool {
        !self.quota_wait.is_zero()
    }

    /// Whether the engine will wait for this fault to pass, so that the harness must fail at once
    /// on it. Any other gets the harness's usual retries.
    pub fn waits_out(&self, fault: &Fault) -> bool {
        self.reports_resets() && fault.limit_resets_in().is_some_and(|wait| wait <= self.quota_wait)
    }
}

/// What a harness would send to open a conversation on an assignment, for `--show-prompt`.
#[derive(Debug, Serialize)]
pub struct Opening {
    /// All of the system prompt that Hankweave writes.
    pub system: Option<String>,
    pub prompt: String,
    /// The tools that Hankweave defines.
    pub tools: Vec<Tool>,
    /// Sentences on what is sent besides.
    pub notes: Vec<String>,
}

#[derive(Debug)]
pub enum Report {
    Started(Session),
    Spent(Spend),
    /// A model call that is not the agent's own, and so no part of [`Totals`].
    SpentBeside(Purpose, Spend),
    /// A model reply has arrived. Sent once per reply, after its blocks.
    Replied,
    Thinking(String),
    Text(String),
    ToolUse {
        id: String,
        name: String,
        input: serde_json::Value,
    },
    ToolResult {
        id: String,
        text: String,
        is_error: bool,
    },
    /// The id of a message. See [`Reporter::delivered`].
    Delivered(String),
    Denied(Denial),
    /// Puts a question to a person, who has `limit` to answer.
    Ask {
        question: Question,
        limit: Duration,
        answer: oneshot::Sender<Resolution>,
    },
    /// Something that a person watching should know, such as a wait before a request is tried again.
    Notice(String),
    /// The provider has refused a request for its rate, and the next try comes after this long.
    RateLimited(Duration),
    /// Answered once every earlier report is saved and acted on.
    Barrier(oneshot::Sender<()>),
    /// Answered once the files that tools have written are on disk.
    SyncFiles(oneshot::Sender<()>),
}

#[derive(Debug, Clone)]
pub struct Reporter(mpsc::Sender<Report>);

impl Reporter {
    pub fn channel() -> (Self, mpsc::Receiver<Report>) {
        let (sender, receiver) = mpsc::channel(64);
        (Self(sender), receiver)
    }

    pub async fn send(&self, report: Report) {
        // A closed channel means that the runtime is exiting, which `Stop` already signals.
        let _ = self.0.send(report).await;
    }

    pub async fn spent_beside(&self, purpose: Purpose, model: &Model, tokens: Tokens) {
        if tokens.total() > 0 {
            self.send(Report::SpentBeside(purpose, model.spend(tokens))).await;
        }
    }

    /// Returns once every earlier report is on disk and [`Stop`] reflects it. Wait for this before
    /// spending more.
    pub async fn flush(&self) {
        let (sender, answer) = oneshot::channel();
        self.send(Report::Barrier(sender)).await;
        let _ = answer.await;
    }

    /// Wait for this before saving a result which says that files were written.
    pub async fn sync_files(&self) {
        let (sender, answer) = oneshot::channel();
        self.send(Report::SyncFiles(sender)).await;
        let _ = answer.await;
    }
}

/// Asks a job to end.
#[derive(Debug, Clone)]
pub struct Stop {
    /// End at once.
    pub now: CancellationToken,
    /// Send no further model request; the tools of a reply that is paid for may finish. A harness
    /// that cannot hold back a request ends at once. `now` implies this.
    pub spending: CancellationToken,
}

impl Default for Stop {
    fn default() -> Self {
        let now = CancellationToken::new();
        Self { spending: now.child_token(), now }
    }
}

/// How an agent finds the data.
#[derive(Debug, Clone, Copy)]
pub enum DataAccess {
    ReadOnly,
    Writable,
    /// The workspace is a clone of it.
    Cloned,
}

impl DataAccess {
    pub fn new(is_clone: bool, is_writable: bool) -> Self {
        match (is_clone, is_writable) {
            (true, _) => Self::Cloned,
            (false, true) => Self::Writable,
            (false, false) => Self::ReadOnly,
        }
    }
}

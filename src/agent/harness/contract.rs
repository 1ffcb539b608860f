//! What the runtime and a harness owe each other.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::Fault;
use crate::hank::config::Context;
use crate::hank::plan::{HarnessKind, Toolset};
use crate::model::catalog::Model;
use crate::model::llm::Patience;
use crate::protocol::{
    CodonId, Denial, ModelUsage, Purpose, Question, Resolution, SessionId, Tokens,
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
/// - Every line of the agent log, appended as it happens.
/// - An [`Outcome`] in every case. There is no error type, because a failure still has spend and a
///   session that must not be lost.
/// - A bound on every wait.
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
    /// How many prompts this codon's conversation had before this one: extensions and repairs.
    pub turn: u32,
    /// `continues` may have been given this prompt already, and was cut short by a crash, a stop or a
    /// provider's failure. Go on from whatever it holds, and repeat no reply and no tool call.
    pub resumes: bool,
    /// How much longer the engine would wait for limits to reset. See [`Assignment::waits_out`].
    pub quota_wait: Duration,
    /// For a provider that fails. The harness does this waiting, so its tools and subagents live on.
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

/// What is left under the limits as the prompt starts, for a harness that asks for several replies
/// at once. [`Stop`] says when a limit is reached.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Headroom {
    pub dollars: Option<f64>,
    pub output_tokens: Option<u64>,
}

/// A conversation as one attempt left it. Later attempts never change what this names, so a retry or
/// a rollback continues from exactly this point.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub id: SessionId,
    pub harness: HarnessKind,
    /// Relative to the execution directory, in the harness's own format.
    pub transcript: PathBuf,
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
    Denied(Denial),
    /// Puts a question to a person, who has `limit` to answer.
    Ask {
        question: Question,
        limit: Duration,
        answer: oneshot::Sender<Resolution>,
    },
    /// Something that a person watching should know, such as a wait before a request is tried again.
    Notice(String),
    /// Answered once every earlier report is saved and acted on.
    Barrier(oneshot::Sender<()>),
}

/// Tokens that no earlier report has counted.
#[derive(Debug, Clone, PartialEq)]
pub struct Spend {
    /// Without a provider prefix.
    pub model: String,
    pub tokens: Tokens,
    pub cost: f64,
    /// Every token of the reply so far, cached input included.
    pub context_tokens: u64,
}

impl Spend {
    /// Of one whole reply.
    pub fn of(model: &Model, tokens: Tokens) -> Self {
        let (cost, context_tokens) = (model.cost(tokens), tokens.total());
        Self { model: model.id.clone(), tokens, cost, context_tokens }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Outcome {
    pub end: End,
    /// The harness's own figures for this call alone. They replace the sum of its `Spent` reports,
    /// and are never less.
    pub totals: Option<Totals>,
    /// The context filled up and was compacted along the way.
    pub compacted: bool,
    /// -1 where there was none.
    pub exit_code: i32,
}

#[derive(Debug, Clone, PartialEq)]
pub enum End {
    Success,
    Failed(Fault),
    Stopped,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Totals {
    pub cost: f64,
    pub tokens: Tokens,
    pub by_model: Option<BTreeMap<String, ModelUsage>>,
}

#[derive(Debug, Clone)]
pub struct Reporter(mpsc::Sender<Report>);

impl Reporter {
    pub fn channel() -> (Self, mpsc::Receiver<Report>) {
        let (sender, receiver) = mpsc::channel(64);
        (Self(sender), receiver)
    }

    pub async fn send(&self, report: Report) {
        // With no listener the runtime is exiting, and `Stop` says so.
        let _ = self.0.send(report).await;
    }

    pub async fn spent_beside(&self, purpose: Purpose, model: &Model, tokens: Tokens) {
        if tokens.total() > 0 {
            self.send(Report::SpentBeside(purpose, Spend::of(model, tokens))).await;
        }
    }

    /// Returns once every earlier report is on disk and [`Stop`] reflects it. Wait for this before
    /// spending more.
    pub async fn settle(&self) {
        let (sender, answer) = oneshot::channel();
        self.send(Report::Barrier(sender)).await;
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

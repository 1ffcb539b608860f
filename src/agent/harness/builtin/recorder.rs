//! Tells the runtime and the agent log what happens, and keeps the totals.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use crate::agent::harness::log::{self, Line, System};
use crate::agent::harness::outside::storage;
use crate::agent::harness::{Assignment, Report, Reporter};
use crate::agent::tools::Output;
use crate::hank::harnesses::Session;
use crate::hank::policy::Availability;
use crate::model::catalog::Model;
use crate::model::llm::{Arguments, Block, Reply, StopReason};
use crate::protocol::{AgentMessage, End, Fault, Outcome, Tokens, Totals};
use crate::support::clock::Instant;
use crate::support::digest::sha256;
use crate::support::fault_point::{fault_point, tearing_fault_point};

pub struct Recorder {
    /// The id of the `Agent` call whose subagent is running, if any.
    pub subagent_of: Option<String>,
    model: Arc<Model>,
    reporter: Reporter,
    log: Option<log::Writer>,
    session_id: Option<String>,
    started: Instant,
    /// Behind a lock because it is updated while a request borrows the agent.
    tally: Mutex<Tally>,
    replies: u64,
    last_text: String,
    compacted: bool,
}

#[derive(Default)]
struct Tally {
    totals: Totals,
    waited: Duration,
}

impl Recorder {
    pub fn new(model: Arc<Model>, reporter: Reporter) -> Self {
        Self {
            subagent_of: None,
            model,
            reporter,
            log: None,
            session_id: None,
            started: Instant::now(),
            tally: Mutex::default(),
            replies: 0,
            last_text: String::new(),
            compacted: false,
        }
    }

    pub async fn open_log(&mut self, path: &Path) -> Result<(), Fault> {
        self.log = Some(log::Writer::open_async(path).await.map_err(storage)?);
        Ok(())
    }

    pub async fn started(&mut self, job: &Assignment, session: Session) -> Result<(), Fault> {
        let key = self.model.provider.key_variable.clone();
        self.session_id = Some(session.id.to_string());
        self.write(Line::System(System::Init(log::Init {
            cwd: job.layout.workspace().display().to_string(),
            session_id: session.id.to_string(),
            tools: Availability::Basic.tools().map(String::from).collect(),
            model: self.model.full_id(),
            permission_mode: "bypassPermissions".into(),
            api_key_source: key.filter(|name| job.env.get(name).is_some()).unwrap_or("none".into()),
        })))?;
        self.reporter.send(Report::Started(session)).await;
        Ok(())
    }

    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    pub async fn flush(&self) {
        self.reporter.flush().await;
    }

    pub async fn notice(&self, text: String) {
        self.reporter.send(Report::Notice(text)).await;
    }

    pub async fn rate_limited(&self, wait: Duration) {
        self.reporter.send(Report::RateLimited(wait)).await;
    }

    pub fn waited(&self, time: Duration) {
        self.tally().waited += time;
    }

    /// `fee` is in dollars, on top of the tokens.
    pub async fn spent(&self, tokens: Tokens, fee: f64) {
        if fee == 0.0 && tokens.total() == 0 {
            return;
        }
        let mut spend = self.model.spend(tokens);
        spend.cost += fee;
        {
            let totals = &mut self.tally().totals;
            totals.cost += spend.cost;
            totals.tokens += tokens;
        }
        self.reporter.send(Report::Spent(spend)).await;
    }

    /// Takes the text of a reply saved before an interruption, without reporting or counting it
    /// again.
    pub fn restore_last_text(&mut self, reply: &Reply) {
        self.last_text = reply.text();
    }

    /// Notes that the context was compacted before an interruption.
    pub fn was_compacted(&mut self) {
        self.compacted = true;
    }

    pub async fn replied(&mut self, reply: &Reply) -> Result<(), Fault> {
        self.replies += 1;
        self.last_text = reply.text();
        let blocks: Vec<_> = reply.blocks.iter().filter_map(logged_block).collect();
        let stop_reason = match reply.stop {
            StopReason::EndTurn => "end_turn",
            StopReason::ToolUse => "tool_use",
            StopReason::MaxTokens => "max_tokens",
            StopReason::Refusal => "refusal",
        };
        self.write(Line::Assistant(self.turn(log::Message {
            // A fresh id: log readers merge lines that share one, and some servers repeat theirs.
            id: Some(format!("msg_{}", uuid::Uuid::new_v4().simple())),
            kind: Some("message".into()),
            role: "assistant".into(),
            model: Some(self.model.id.clone()),
            content: log::Content(blocks.clone()),
            usage: Some(reply.tokens.into()),
            stop_reason: Some(stop_reason.into()),
        })))?;
        for block in blocks {
            let report = match block {
                log::Block::Text { text } => Report::Text(text),
                log::Block::Thinking { thinking } => Report::Thinking(thinking),
                log::Block::ToolUse { id, name, input } => Report::ToolUse { id, name, input },
                _ => continue,
            };
            self.reporter.send(report).await;
        }
        self.reporter.send(Report::Replied).await;
        Ok(())
    }

    pub async fn tool_result(&mut self, call_id: &str, output: Output) -> Result<(), Fault> {
        let (id, Output { text, is_error, .. }) = (public_id(call_id), output);
        let result =
            log::Block::ToolResult { tool_use_id: id.clone(), content: text.clone(), is_error };
        self.write(Line::User(self.turn(log::Message {
            role: "user".into(),
            content: log::Content(vec![result]),
            ..log::Message::default()
        })))?;
        self.reporter.send(Report::ToolResult { id, text, is_error }).await;
        Ok(())
    }

    /// A subagent's prompt is in the call that started it.
    pub fn prompted(&mut self, text: &str) -> Result<(), Fault> {
        if self.subagent_of.is_some() {
            return Ok(());
        }
        self.write(Line::System(System::Prompt { text: text.into() }))
    }

    pub fn handed_over(&mut self, message: &AgentMessage) -> Result<(), Fault> {
        self.write(Line::System(System::Message(message.clone())))
    }

    pub fn resized(&mut self, sizes: log::Resized) -> Result<(), Fault> {
        if sizes.bytes_before == sizes.bytes_after {
            return Ok(());
        }
        self.write(Line::System(System::Economy(sizes)))
    }

    pub fn compacted(
        &mut self,
        pre_tokens: Option<u64>,
        post_tokens: Option<u64>,
    ) -> Result<(), Fault> {
        // A subagent's compaction must not end a loop that runs until the context is full.
        if self.subagent_of.is_some() {
            return Ok(());
        }
        self.compacted = true;
        let metadata = log::CompactMetadata { trigger: "auto".into(), pre_tokens, post_tokens };
        self.write(Line::System(System::CompactBoundary(log::Compaction {
            session_id: self.session_id.clone(),
            compact_metadata: Some(metadata),
        })))
    }

    /// A stopped agent leaves no `result` line, so that no reader takes its work for finished.
    pub fn finish(mut self, end: End) -> Outcome {
        let Tally { totals, waited } = std::mem::take(&mut *self.tally());
        let fault = if let End::Failed(fault) = &end { Some(fault) } else { None };
        let result_line = log::ResultLine {
            subtype: if fault.is_some() { "error" } else { "success" }.into(),
            is_error: fault.is_some(),
            duration_ms: self.started.elapsed().as_millis() as u64,
            duration_api_ms: waited.as_millis() as u64,
            num_turns: self.replies,
            result: fault.map_or(&self.last_text, |fault| &fault.text).clone(),
            fault_kind: fault.map(|fault| fault.kind),
            session_id: self.session_id.clone(),
            total_cost_usd: Some(totals.cost),
            usage: Some(totals.tokens.into()),
            ..log::ResultLine::default()
        };
        let exit_code = match end {
            End::Success => 0,
            End::Failed(_) => 1,
            End::Stopped => -1,
        };
        if end != End::Stopped
            && let Err(fault) = self.write(Line::Result(result_line))
        {
            // The outcome is still correct without the line, and failing now would repeat paid
            // work.
            tracing::warn!("{fault}");
        }
        Outcome { end, totals: Some(totals), compacted: self.compacted, exit_code }
    }

    fn write(&mut self, line: Line) -> Result<(), Fault> {
        let Some(writer) = &mut self.log else { return Ok(()) };
        fault_point("agent-log.append");
        writer.append(&line).map_err(storage)?;
        tearing_fault_point("agent-log.torn", writer.path());
        Ok(())
    }

    fn turn(&self, message: log::Message) -> log::Turn {
        log::Turn { message, parent_tool_use_id: self.subagent_of.clone(), ..log::Turn::default() }
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock()
    }
}

fn logged_block(block: &Block) -> Option<log::Block> {
    Some(match block {
        Block::Text { text, .. } | Block::Thinking { text, .. } if text.is_empty() => return None,
        Block::Text { text, .. } => log::Block::Text { text: text.clone() },
        Block::Thinking { text, .. } => log::Block::Thinking { thinking: text.clone() },
        Block::ToolCall(call) => log::Block::ToolUse {
            id: public_id(&call.id),
            name: call.name.clone(),
            input: Value::Object(match &call.arguments {
                Arguments::Parsed(object) => object.clone(),
                Arguments::Unparsable(_) => serde_json::Map::new(),
            }),
        },
    })
}

/// A call's id in one of the two forms that log readers accept. The provider is still sent the
/// original.
pub fn public_id(id: &str) -> String {
    let is_shaped = |prefix, allowed: fn(&u8) -> bool| {
        id.strip_prefix(prefix)
            .is_some_and(|rest| !rest.is_empty() && rest.bytes().all(|b| allowed(&b)))
    };
    if is_shaped("toolu_", |byte| byte.is_ascii_alphanumeric() || *byte == b'_')
        || is_shaped("call_", u8::is_ascii_hexdigit)
    {
        return id.to_owned();
    }
    format!("toolu_{}", &sha256(id)[..24])
}

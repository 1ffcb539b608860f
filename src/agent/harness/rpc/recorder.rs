//! Writes what an agent does as lines of the agent log, and reports them as a replay would.

use std::io;

use serde_json::{Value, json};

use super::dialect::ToolCall;
use crate::agent::harness::log::{
    Block, Content, Entry, Init, Line, Message, ResultLine, System, Turn, Writer,
};
use crate::agent::harness::outside::kill_reason::KillReason;
use crate::agent::harness::outside::rounds::Rounds;
use crate::agent::harness::translate::Translator;
use crate::agent::harness::{Assignment, Reporter};
use crate::hank::harnesses::Session;
use crate::store::resolve;
use crate::support::clock::Instant;
use crate::support::secrets;

pub struct Recorder<'a> {
    job: &'a Assignment,
    reporter: &'a Reporter,
    session: Session,
    log: Writer,
    pub translator: Translator,
    rounds: Rounds,
    began: Instant,
    replies: u64,
    /// The id of the reply that the next block belongs to, until a result or a prompt ends it.
    reply_id: Option<String>,
    last_text: String,
    /// The log cannot be written, or the agent is stuck.
    pub problem: Option<KillReason>,
}

impl<'a> Recorder<'a> {
    pub async fn open(
        job: &'a Assignment,
        reporter: &'a Reporter,
        session: Session,
    ) -> io::Result<Self> {
        let log = Writer::open_async(&job.log).await?;
        Ok(Self {
            job,
            reporter,
            log,
            translator: Translator::new(job.model.clone(), session.clone()),
            session,
            rounds: Rounds::new(job.layout.workspace()),
            began: Instant::now(),
            replies: 0,
            reply_id: None,
            last_text: String::new(),
            problem: None,
        })
    }

    pub async fn started(&mut self) {
        let init = Init {
            cwd: resolve(&self.job.layout.workspace()).to_string_lossy().into(),
            session_id: self.session.id.to_string(),
            model: self.job.model.id.clone(),
            ..Init::default()
        };
        self.system(System::Init(init)).await;
    }

    pub async fn system(&mut self, line: System) {
        if matches!(line, System::Prompt { .. } | System::Message(_)) {
            self.reply_id = None;
        }
        self.line(Line::System(line)).await;
    }

    pub async fn block(&mut self, block: Block) {
        if let Block::Text { text } = &block {
            self.last_text.clone_from(text);
        }
        let id = self.reply_id.get_or_insert_with(|| {
            self.replies += 1;
            format!("msg_{}", uuid::Uuid::new_v4().simple())
        });
        let message = Message {
            id: Some(id.clone()),
            kind: Some("message".into()),
            role: "assistant".into(),
            model: Some(self.job.model.id.clone()),
            content: Content(vec![block]),
            ..Message::default()
        };
        self.line(Line::Assistant(Turn { message, ..Turn::default() })).await;
    }

    pub async fn tool_call(&mut self, call: &ToolCall) {
        for (id, action) in call.numbered_actions() {
            let (name, input) = (action.tool.clone(), action.input.clone());
            self.block(Block::ToolUse { id, name, input }).await;
        }
    }

    pub async fn tool_result(&mut self, call: &ToolCall, text: &str, is_error: bool) {
        self.reply_id = None;
        let result =
            |(tool_use_id, _)| Block::ToolResult { tool_use_id, content: text.into(), is_error };
        let content = Content(call.numbered_actions().map(result).collect());
        let message = Message { role: "user".into(), content, ..Message::default() };
        self.line(Line::User(Turn { message, ..Turn::default() })).await;
    }

    /// Closes the prompt. The line has no figures, so the booked replies alone are its spend.
    pub async fn result(&mut self, failure: Option<&KillReason>) {
        let mut line = ResultLine {
            subtype: "success".into(),
            duration_ms: self.began.elapsed().as_millis() as u64,
            num_turns: self.replies,
            result: self.last_text.clone(),
            session_id: Some(self.session.id.to_string()),
            ..ResultLine::default()
        };
        if let Some(Line::Result(failed)) =
            failure.map(|it| Entry::new(it.result_line(Some(json!(line)))).line)
        {
            line = failed;
        }
        self.line(Line::Result(line)).await;
    }

    pub async fn line(&mut self, mut line: Line) {
        _ = secrets::mask_fields(&mut line);
        if let Err(error) = self.log.append(&line) {
            self.problem.get_or_insert(KillReason::LogFailed(error.to_string()));
        }
        if let Line::Assistant(turn) | Line::User(turn) = &line
            && let Err(stuck) = self.rounds.read(turn, &Value::Null).await
        {
            self.problem.get_or_insert(KillReason::Fault(stuck));
        }
        for report in self.translator.read(line) {
            self.reporter.send(report).await;
        }
    }
}

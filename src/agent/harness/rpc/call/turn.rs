//! What each of the agent's updates leads to, from the first prompt to the end of the last turn.

use std::path::PathBuf;

use super::{Call, Ending, Process};
use crate::agent::harness::Report;
use crate::agent::harness::log::{Block, Compaction, System};
use crate::agent::harness::outside::storage;
use crate::agent::harness::rpc::conversation::FirstPrompt;
use crate::agent::harness::rpc::dialect::Update;
use crate::model::llm::StopReason;
use crate::protocol::{Fault, FaultKind};
use crate::support::blocking::blocking;

const MAX_NUDGES: u32 = 3;

impl<'a> Call<'a> {
    pub(super) async fn apply(&mut self, update: Update, process: &mut Process<'a>) {
        if matches!(update, Update::Text(_) | Update::Thinking(_) | Update::Tool(_)) {
            self.note_answer(process).await;
        }
        // An update of a call that is open already is no sign that the model has gone on.
        match &update {
            Update::Tool(call) if process.calls.contains_key(&call.id) => {}
            Update::Tool(call) => self.last_reply.note_new_call(&call.id),
            Update::Text(_) => self.last_reply.note_words(),
            _ => {}
        }
        match update {
            Update::Opened { .. } if self.ending.is_some() => {}
            Update::Opened { id, history, stray_file } => {
                process.agent_id = Some(id);
                self.send_first_prompt(history, stray_file, process).await;
            }
            // Until the model answers, a resume would not load this conversation.
            Update::Heard(text) if process.has_answered => self.confirm_messages(&text).await,
            Update::Heard(_) => {}
            Update::Text(text) => self.recorder.block(Block::Text { text }).await,
            Update::Thinking(thinking) => self.recorder.block(Block::Thinking { thinking }).await,
            Update::Tool(call) => self.note_call(call, process).await,
            Update::Asks(request, id) => process.note_question(request, &id),
            Update::ToolEnded { id, text, is_error, has_run } => {
                self.note_result(&id, text, is_error, has_run, process).await;
            }
            Update::Used(tokens) => self.book_reported(tokens).await,
            Update::MayBeCut => self.last_reply.is_in_doubt = true,
            Update::CostSoFar(dollars) => {
                self.conversation.record.reported_cost = dollars;
                self.save_conversation().await;
            }
            Update::Compacted => {
                self.recorder.system(System::CompactBoundary(Compaction::default())).await;
            }
            Update::RateLimited(wait) => self.reporter.send(Report::RateLimited(wait)).await,
            Update::Notice(text) => self.reporter.send(Report::Notice(text)).await,
            Update::TurnEnded(result) => self.end_turn(result, process).await,
        }
    }

    async fn send_first_prompt(
        &mut self,
        history: Option<String>,
        stray_file: Option<PathBuf>,
        process: &mut Process<'a>,
    ) {
        let is_loaded = history.is_some();
        self.conversation.note_opened(history.as_deref(), self.job);
        let (conversation, job) = (self.conversation.clone(), self.job.clone());
        let prepared = blocking(move || {
            stray_file.map(|file| conversation.folder.expect_stray_file(file)).transpose()?;
            conversation.save().map(|()| conversation.first_prompt(&job, is_loaded))
        });
        let FirstPrompt { instructions, retelling, prompt } = match prepared.await {
            Ok(prepared) => prepared,
            Err(error) => return self.fail(storage(error)),
        };
        self.recorder.started().await;
        self.record_unlogged().await;
        self.recorder.system(System::Prompt { text: prompt.clone() }).await;
        if retelling.is_some() {
            let text =
                "The agent cannot load the conversation as it was, and is told it from the log";
            self.reporter.send(Report::Notice(text.into())).await;
        }
        // A kill may have come between a message's delivery and the record of it.
        self.confirm_messages(history.as_deref().or(retelling.as_deref()).unwrap_or("")).await;
        let messages = self.take_messages(process).await;
        let parts: Vec<_> = retelling.into_iter().chain([prompt]).chain(messages).collect();
        process.begin_turn(instructions.as_deref(), &parts.join("\n\n"));
    }

    /// The model's first words in a turn prove that the conversation has the turn's prompt.
    async fn note_answer(&mut self, process: &mut Process<'a>) {
        self.metering.note_reply();
        if std::mem::replace(&mut process.has_answered, true) {
            return;
        }
        self.check_metering().await;
        let id = process.agent_id.as_deref().unwrap_or_default();
        if self.conversation.note_answer(id, self.job.turn) {
            self.save_conversation().await;
        }
        self.confirm_prompted_messages(process).await;
    }

    async fn end_turn(&mut self, result: Result<(), Fault>, process: &mut Process<'a>) {
        process.is_in_turn = false;
        if self.ending.is_some() {
            return;
        }
        // The provider's own words say more than an agent's account of them, and some agents end a
        // turn on a failed request as if nothing had happened.
        let last_reply = std::mem::take(&mut self.last_reply);
        let stop = last_reply.stop;
        let result = result.err().filter(|_| stop != Some(StopReason::MaxTokens));
        if let Some(fault) = self.metering.unrecovered_fault().or(result) {
            return self.fail(fault);
        }
        if stop == Some(StopReason::Refusal) {
            return self.fail(Fault::new(FaultKind::Unusable, "The model refused to go on"));
        }
        let nudge = last_reply.nudge();
        if !process.has_answered && nudge.is_none() {
            let text = "The agent ended its turn without a word or a tool call";
            return self.fail(Fault::new(FaultKind::Unusable, text));
        }
        process.handed_over.clear();
        if let Some(text) = nudge.clone() {
            self.nudges += 1;
            if self.nudges > MAX_NUDGES {
                let text = format!("The agent keeps stopping before it has finished: {text}");
                return self.fail(Fault::new(FaultKind::Unusable, text));
            }
            self.recorder.system(System::Prompt { text }).await;
        }
        let next: Vec<_> = nudge.into_iter().chain(self.take_messages(process).await).collect();
        match next.is_empty() {
            true => self.ending = Some(Ending::Done),
            false => process.begin_turn(None, &next.join("\n\n")),
        }
    }
}

impl Process<'_> {
    fn begin_turn(&mut self, instructions: Option<&str>, text: &str) {
        (self.is_in_turn, self.has_answered) = (true, false);
        self.calls.clear();
        self.dialect.prompt(instructions, text, &mut self.connection);
    }
}

//! The agent loop: ask the model, save its reply, run the tools, repeat.

use serde_json::Value;

use super::economy_filter::EconomyFilter;
use super::recorder::Recorder;
use super::request::Source;
use super::stray_call::is_stray_call;
use super::summary::Summariser;
use super::transcript::Transcript;
use super::unusable::{Unusable, UnusableCount};
use crate::agent::harness::gate::Gate;
use crate::agent::harness::instructions::Notices;
use crate::agent::harness::repetition::{Answer, Repetition, Round};
use crate::agent::harness::{Assignment, Stop};
use crate::agent::tools::{Output, Toolbox};
use crate::model::llm::{Arguments, Block, Message, Reply, Retries, StopReason, Tool, ToolCall};
use crate::protocol::{End, Fault, FaultKind};
use crate::support::clock::Instant;
use crate::support::text::start_of;

pub const NOT_RUN: &str = "Not run: the run was stopped.";

/// Methods return `Err(End)` when the work ends early, by a stop or a failure.
pub struct Agent<'a> {
    pub job: &'a Assignment,
    pub stop: &'a Stop,
    pub recorder: &'a mut Recorder,
    pub transcript: Transcript,
    pub source: Source,
    pub gate: &'a Gate<'a>,
    pub toolbox: &'a mut Toolbox,
    /// Fixed for the whole call, so that the prompt cache holds.
    pub tools: &'a [Tool],
    pub retries: Retries,
    pub economy_filter: Option<EconomyFilter>,
    pub summariser: Summariser,
    pub notices: Notices,
}

impl Agent<'_> {
    pub async fn run(&mut self) -> Result<(), End> {
        let ended = self.converse().await;
        let summary_saved = self.finish_summary().await;
        ended.and(summary_saved)
    }

    async fn converse(&mut self) -> Result<(), End> {
        let mut unusable_count = UnusableCount::default();
        let mut repetition = Repetition::new(self.job.layout.workspace());
        self.transcript.close_unanswered_calls()?;
        if self.transcript.final_reply().is_none() {
            let is_new_codon = self.transcript.turn().is_none() && self.job.turn == 0;
            let notice = self.transcript.tool_state().resume_notice(is_new_codon);
            self.transcript.add_notice(notice)?;
        }
        if self.transcript.turn().is_none() {
            self.transcript.add_prompt(self.job)?;
            self.recorder.prompted(&self.job.prompt)?;
        }
        if self.transcript.turn().is_some_and(|turn| turn.compacted) {
            self.recorder.was_compacted();
        }
        let mut saved = self.transcript.final_reply();
        loop {
            let reply = match saved.take() {
                Some(reply) => {
                    self.recorder.restore_last_text(&reply);
                    reply
                }
                None => self.new_reply().await?,
            };
            let advice = if reply.stop == StopReason::Refusal {
                return Err(refusal(&reply).into());
            } else if reply.calls().next().is_some() {
                self.run_calls(&reply, &mut unusable_count, &mut repetition).await?
            } else if reply.stop == StopReason::MaxTokens {
                Some(unusable_count.add(Unusable::Cut)?)
            } else if self.meant_to_call(&reply) {
                Some(unusable_count.add(Unusable::StrayCall)?)
            } else if reply.text().trim().is_empty() {
                Some(unusable_count.add(Unusable::Empty)?)
            } else if let Some(warning) = self.running_tasks_warning() {
                unusable_count.add(Unusable::TasksLeft)?;
                self.transcript.add(Message::user(warning))?;
                None
            } else if self.has_messages_to_answer().await {
                None
            } else {
                return self.conclude();
            };
            let ended_tasks_notice =
                self.toolbox.ended_tasks_notice(self.transcript.tool_state()).await;
            self.transcript.add_notice(ended_tasks_notice)?;
            if let Some(advice) = advice {
                self.transcript.add(Message::user(advice))?;
            }
        }
    }

    /// Never under `--script`, because a script has no extra reply to answer the warning with.
    fn running_tasks_warning(&self) -> Option<String> {
        let Source::Model(_) = self.source else { return None };
        self.transcript.tool_state().running_tasks_warning()
    }

    /// Whether a reply with no tool call was meant to have one. A script's last reply always counts
    /// as final.
    fn meant_to_call(&self, reply: &Reply) -> bool {
        match &self.source {
            Source::Script(script) if !script.has_reply_left() => false,
            _ => {
                let has_called =
                    self.transcript.messages().iter().any(|it| matches!(it, Message::Tool(_)));
                reply.stop == StopReason::ToolUse
                    || is_stray_call(&reply.text(), self.tools, has_called)
            }
        }
    }

    async fn new_reply(&mut self) -> Result<Reply, End> {
        self.add_nested_instructions().await?;
        self.add_messages().await?;
        let reply = self.next_reply().await?;
        // The cost is saved before the reply, so the ledger covers every saved reply and a resume
        // has nothing to add. A kill between the two loses the reply but keeps its cost.
        self.recorder.flush().await;
        self.transcript.add_reply(&reply)?;
        self.recorder.replied(&reply).await?;
        Ok(reply)
    }

    /// Answers every call in order, and returns what else the model should be told.
    async fn run_calls(
        &mut self,
        reply: &Reply,
        unusable_count: &mut UnusableCount,
        repetition: &mut Repetition,
    ) -> Result<Option<&'static str>, End> {
        self.recorder.flush().await;
        let started = Instant::now();
        let (mut round, mut refused) = (None::<Round>, Unusable::Empty);
        let mut calls = reply.calls().peekable();
        while let Some(call) = calls.next() {
            let output = match arguments(reply, call) {
                _ if self.stop.now.is_cancelled() => Output::error(NOT_RUN),
                Ok(input) => {
                    let output = self.use_tool(&call.id, &call.name, input.clone()).await?;
                    round.get_or_insert_default().add(&call.name, &input, &answer(&output));
                    output
                }
                Err(why) => {
                    refused = why;
                    Output::error(why.advice())
                }
            };
            let output = self.apply_economy(call, output, calls.peek().is_none()).await?;
            self.transcript.add_result(&call.id, &output)?;
            self.recorder.tool_result(&call.id, output).await?;
        }
        if self.stop.now.is_cancelled() {
            return Err(End::Stopped);
        }
        let Some(round) = round else {
            // No call was usable, and their error results already carry the advice.
            return Ok(unusable_count.add(refused).map(|_| None)?);
        };
        *unusable_count = UnusableCount::default();
        Ok(repetition.after(round, started.elapsed()).await?)
    }
}

fn answer(output: &Output) -> Answer<'_> {
    let document = output.document.iter().map(|document| document.base64.as_bytes());
    let images = output.image.iter().map(|image| &image.bytes[..]).chain(document).collect();
    Answer { text: &output.text, is_error: output.is_error, images }
}

fn arguments(reply: &Reply, call: &ToolCall) -> Result<Value, Unusable> {
    // Some servers repair the JSON of a truncated call, so the last call may be incomplete even if
    // it parses.
    let is_last = matches!(reply.blocks.last(), Some(Block::ToolCall(last)) if last.id == call.id);
    match &call.arguments {
        _ if is_last && reply.stop == StopReason::MaxTokens => Err(Unusable::CutCall),
        Arguments::Parsed(object) => Ok(Value::Object(object.clone())),
        Arguments::Unparsable(_) => Err(Unusable::BadArguments),
    }
}

fn refusal(reply: &Reply) -> Fault {
    let text = format!("The model refused to go on. {}", start_of(&reply.text(), 500));
    Fault::new(FaultKind::Unusable, text.trim_end())
}

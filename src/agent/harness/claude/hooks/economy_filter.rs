//! The parts of the context economy that can be applied through Claude Code's hooks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::event::{Event, HookPoint};
use crate::agent::economy::{
    self, Adviser, CommandOutput, OutputDecision, OutputGovernor, annotate,
};
use crate::agent::harness::Assignment;
use crate::agent::harness::log::{Line, Resized, System, Writer, beside_log};
use crate::hank::config::Context;
use crate::support::clock::Instant;
use crate::support::secrets;

pub struct EconomyFilter {
    context: Arc<Context>,
    log: PathBuf,
    governor: OutputGovernor,
    adviser: Adviser,
}

impl EconomyFilter {
    pub fn new(job: &Assignment) -> Option<Self> {
        let context = job.context.clone()?;
        Some(Self {
            log: job.log.clone(),
            governor: OutputGovernor::new(context.governor, beside_log(&job.log, "output")),
            adviser: Adviser::new(&context, Instant::now()),
            context,
        })
    }

    pub fn answer(&mut self, event: &Event) -> Option<Value> {
        let Event { tool_input: input, tool_response: response, .. } = event;
        let is_main_agent = event.agent_id.is_none();
        if event.tool_name == "Bash" && is_main_agent {
            self.adviser.command_ended(event.hook_event_name == HookPoint::PostToolUseFailure);
        }
        match (event.hook_event_name, &*event.tool_name) {
            (HookPoint::PostToolBatch, _) if is_main_agent => {
                advice(self.adviser.round_ended(Instant::now()))
            }
            // Claude Code itself moves a very long output to a file, and shows only its start.
            (HookPoint::PostToolUse, "Bash") if response["persistedOutputPath"].is_null() => {
                let shown = secrets::mask(response["stdout"].as_str()?);
                let printed = CommandOutput { shown: &shown, ..CommandOutput::default() };
                let decision =
                    self.governor.decide_for_command(input["command"].as_str()?, printed);
                self.apply_decision(decision, response, "stdout")
            }
            (HookPoint::PostToolUse, "Grep") => {
                let decision =
                    self.governor.decide_for_hits(&secrets::mask(response["content"].as_str()?));
                self.apply_decision(decision, response, "content")
            }
            (HookPoint::PostToolUse, "Read") if self.context.outlines => {
                let source = response["file"]["content"].as_str();
                let source =
                    source.filter(|_| input["offset"].is_null() && input["limit"].is_null())?;
                advice(economy::outline_note(Path::new(input["file_path"].as_str()?), source))
            }
            _ => None,
        }
    }

    fn apply_decision(
        &self,
        decision: OutputDecision,
        response: &Value,
        key: &str,
    ) -> Option<Value> {
        let short = match decision {
            OutputDecision::Keep => return None,
            OutputDecision::Advise(note) => return advice([note]),
            OutputDecision::Replace(short) => short,
        };
        let sizes =
            Resized { bytes_before: response[key].as_str()?.len(), bytes_after: short.len() };
        // Errors are ignored: only the audit reads this line, and an unwritable log stops the codon
        // anyway.
        let _ = Writer::open(&self.log)
            .and_then(|mut log| log.append(&Line::System(System::Economy(sizes))));
        let mut response = response.clone();
        response[key] = short.into();
        Some(json!({"updatedToolOutput": response}))
    }
}

fn advice(notes: impl IntoIterator<Item = String>) -> Option<Value> {
    let mut text = String::new();
    notes.into_iter().for_each(|note| annotate(&mut text, &note));
    (!text.is_empty()).then(|| json!({"additionalContext": text}))
}

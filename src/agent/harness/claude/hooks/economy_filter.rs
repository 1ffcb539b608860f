//! The parts of the context economy that can be applied through Claude Code's hooks.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::event::{Event, HookPoint};
use crate::agent::economy::{
    self, Adviser, CommandOutput, OutputDecision, OutputGovernor, annotate,
};
use crate::agent::harness::Assignment;
use crate::agent::harness::log::{Resized, beside_log};
use crate::hank::config::Context;
use crate::support::clock::Instant;
use crate::support::secrets;

pub struct EconomyFilter {
    context: Arc<Context>,
    governor: OutputGovernor,
    adviser: Adviser,
}

pub struct Filtered {
    /// For Claude Code.
    pub answer: Value,
    /// For the agent log, if the result was shortened.
    pub resized: Option<Resized>,
}

impl EconomyFilter {
    pub fn new(job: &Assignment) -> Option<Self> {
        let context = job.context.clone()?;
        Some(Self {
            governor: OutputGovernor::new(context.governor, beside_log(&job.log, "output")),
            adviser: Adviser::new(&context, Instant::now()),
            context,
        })
    }

    /// Blocks: may save the full output.
    pub fn answer(&mut self, event: &Event) -> Option<Filtered> {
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
                apply_decision(decision, response, "stdout")
            }
            (HookPoint::PostToolUse, "Grep") => {
                let decision =
                    self.governor.decide_for_hits(&secrets::mask(response["content"].as_str()?));
                apply_decision(decision, response, "content")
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
}

fn apply_decision(decision: OutputDecision, response: &Value, key: &str) -> Option<Filtered> {
    let short = match decision {
        OutputDecision::Keep => return None,
        OutputDecision::Advise(note) => return advice([note]),
        OutputDecision::Replace(short) => short,
    };
    let sizes = Resized { bytes_before: response[key].as_str()?.len(), bytes_after: short.len() };
    let mut response = response.clone();
    response[key] = short.into();
    Some(Filtered { answer: json!({"updatedToolOutput": response}), resized: Some(sizes) })
}

fn advice(notes: impl IntoIterator<Item = String>) -> Option<Filtered> {
    let mut text = String::new();
    notes.into_iter().for_each(|note| annotate(&mut text, &note));
    (!text.is_empty())
        .then(|| Filtered { answer: json!({"additionalContext": text}), resized: None })
}

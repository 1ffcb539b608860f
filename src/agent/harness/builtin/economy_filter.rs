//! Applies the context economy to the built-in agent's tool results.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::agent::Agent;
use super::{beside_log, off_thread};
use crate::agent::economy::{
    self, Adviser, CommandOutput, OutputDecision, OutputGovernor, Reads, annotate,
};
use crate::agent::harness::Assignment;
use crate::agent::harness::log::Resized;
use crate::agent::tools::{Change, MORE_MATCHES, Output, open_regular};
use crate::hank::config::{Context, DuplicateMode};
use crate::model::llm::{Arguments, Block, Message, Part, ToolCall};
use crate::protocol::Fault;
use crate::support::clock::Instant;
use crate::workspace::sandbox::{Files, Sandbox};

const LARGEST_OUTLINED: u64 = 1 << 20;

pub struct EconomyFilter {
    context: Arc<Context>,
    workspace: PathBuf,
    sandbox: Sandbox,
    governor: OutputGovernor,
    adviser: Adviser,
    reads: Reads,
}

impl Agent<'_> {
    /// `ends_round` is set for the last call of a reply.
    pub async fn apply_economy(
        &mut self,
        call: &ToolCall,
        mut output: Output,
        ends_round: bool,
    ) -> Result<Output, Fault> {
        let Some(mut economy_filter) = self.economy_filter.take() else { return Ok(output) };
        let (call, bytes_before) = (call.clone(), output.text.len());
        let shape = move |_: &_| {
            economy_filter.shape(&call, &mut output, ends_round);
            Ok((Some(economy_filter), output))
        };
        (self.economy_filter, output) = off_thread(self.job, shape).await?;
        self.recorder.resized(Resized { bytes_before, bytes_after: output.text.len() })?;
        Ok(output)
    }
}

impl EconomyFilter {
    /// `conversation` is what the model has in its context already.
    pub fn new(job: &Assignment, conversation: &[Message]) -> Option<Self> {
        let context = job.context.clone()?;
        let mut economy_filter = Self {
            workspace: job.layout.workspace(),
            sandbox: job.sandbox.clone(),
            governor: OutputGovernor::new(context.governor, beside_log(&job.log, "output")),
            adviser: Adviser::new(&context, Instant::now()),
            reads: Reads::default(),
            context,
        };
        let mut paths = HashMap::new();
        for message in conversation {
            match message {
                Message::Assistant { content, .. } => {
                    paths.extend(content.iter().filter_map(|block| match block {
                        Block::ToolCall(call) => Some((&call.id, economy_filter.whole_read(call)?)),
                        _ => None,
                    }));
                }
                Message::Tool(result) => {
                    if let (Some(path), [Part::Text { text }]) =
                        (paths.get(&result.call_id), &result.content[..])
                    {
                        economy_filter.reads.answered(path, text);
                    }
                }
                Message::User { .. } => {}
            }
        }
        Some(economy_filter)
    }

    pub fn compacted(&mut self) {
        self.reads = Reads::default();
    }

    fn shape(&mut self, call: &ToolCall, output: &mut Output, ends_round: bool) {
        let command = arguments(call, "Bash").and_then(|it| it.get("command")?.as_str());
        if let (Some(command), Some(ran)) = (command, output.command.take()) {
            self.adviser.command_ended(output.is_error);
            let (shown, status) = output.text.split_at(ran.printed_bytes);
            let printed = CommandOutput { shown, saved: ran.saved.as_deref(), errors: &ran.errors };
            let status = status.trim_start().to_owned();
            let decision = self.governor.decide_for_command(command, printed);
            apply_decision(decision, &mut output.text, &status);
        } else if output.is_error || output.image.is_some() || output.document.is_some() {
        } else if arguments(call, "Grep").is_some() {
            let (hits, status) = match output.text.rfind(&format!("\n[{MORE_MATCHES} ")) {
                Some(end) => (
                    &output.text[..=end],
                    "[Those are only the first hits. Narrow the pattern or the path for more.]",
                ),
                None => (&*output.text, ""),
            };
            apply_decision(self.governor.decide_for_hits(hits), &mut output.text, status);
        } else if let Some(path) = self.whole_read(call) {
            if let Some(short) = self.governor.shortened_read(&output.text) {
                output.text = short;
                // So that `Write` does not take the file for one that the model has seen whole.
                for change in &mut output.changes {
                    if let Change::Shown { lines, .. } = change {
                        lines.end = lines.start + economy::FIRST_LINES as u64;
                    }
                }
            }
            self.shape_read(&path, &mut output.text);
        }
        if ends_round {
            for note in self.adviser.round_ended(Instant::now()) {
                annotate(&mut output.text, &note);
            }
        }
    }

    fn shape_read(&mut self, path: &Path, text: &mut String) {
        let is_repeat = self.reads.repeats(path, text);
        match self.context.duplicate_reads {
            DuplicateMode::Deny if is_repeat => {
                text.clear();
                annotate(text, economy::WITHHELD);
            }
            DuplicateMode::Warn if is_repeat => annotate(text, economy::REPEATED),
            _ if self.context.outlines => {
                outline(&self.sandbox.files(), path).inspect(|outline| annotate(text, outline));
            }
            _ => {}
        }
        self.reads.answered(path, text);
    }

    fn whole_read(&self, call: &ToolCall) -> Option<PathBuf> {
        let arguments = arguments(call, "Read")?;
        let is_absent = |key: &&str| arguments.get(*key).is_none_or(Value::is_null);
        let is_whole = ["offset", "limit", "pages"].iter().all(is_absent);
        let path = self.workspace.join(arguments.get("file_path")?.as_str()?);
        is_whole.then(|| path.components().collect())
    }
}

fn arguments<'a>(call: &'a ToolCall, tool: &str) -> Option<&'a Map<String, Value>> {
    match &call.arguments {
        Arguments::Parsed(arguments) if call.name.eq_ignore_ascii_case(tool) => Some(arguments),
        _ => None,
    }
}

fn apply_decision(decision: OutputDecision, text: &mut String, status: &str) {
    match decision {
        OutputDecision::Keep => {}
        OutputDecision::Advise(advice) => annotate(text, &advice),
        OutputDecision::Replace(short) => {
            *text = format!("{short}\n{status}").trim_end().to_owned()
        }
    }
}

/// Reads the file again, because the tool result may hold only its start.
fn outline(files: &Files, path: &Path) -> Option<String> {
    let mut source = Vec::new();
    open_regular(files, path).ok()?.take(LARGEST_OUTLINED).read_to_end(&mut source).ok()?;
    economy::outline_note(path, String::from_utf8_lossy(&source).trim_start_matches('\u{feff}'))
}

//! Parses a script. Unlike the log reader, this refuses a mistake that would silently drop a step
//! or its cost, since the run would then pass without doing what its author wrote.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::agent::harness::log::{self, Entry, Line, System, Turn};
use crate::agent::harness::translate::{fault_of, has_failed, is_synthetic};
use crate::model::llm::{Arguments, Block, Reply, StopReason, ToolCall};
use crate::protocol::{Fault, Tokens};

pub enum ScriptedStep {
    Reply(Reply),
    /// The recorded agent compacted its context here.
    Compacted,
}

/// The part of a script that answers one prompt.
#[derive(Default)]
pub struct PromptScript {
    pub steps: VecDeque<ScriptedStep>,
    /// The error in its `result` line, if any.
    pub failure: Option<Fault>,
    pub last_line: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum ScriptError {
    #[error("No script for codon {codon}. Create {}.", path.display())]
    Missing { codon: String, path: PathBuf },
    #[error("Script {}: {cause}", path.display())]
    InFile { path: PathBuf, cause: String },
    #[error("Script {}:{line}: {cause}", path.display())]
    AtLine { path: PathBuf, line: usize, cause: String },
}

const MAX_BYTES: u64 = 1 << 30;

#[derive(Default)]
pub struct Parsed {
    /// One for the codon's prompt, then one for each extension.
    pub parts: Vec<PromptScript>,
    /// The workspace path of the recorded run.
    pub workspace: Option<String>,
}

pub fn parse(path: &Path) -> Result<Parsed, ScriptError> {
    let in_file = |why: &dyn std::fmt::Display| ScriptError::InFile {
        path: path.into(),
        cause: why.to_string(),
    };
    if path.metadata().is_ok_and(|file| file.len() > MAX_BYTES) {
        return Err(in_file(&"it is larger than 1 GiB"));
    }
    let mut reader = log::Reader::open(path).map_err(|error| in_file(&error))?;
    let mut parsed = Parsed::default();
    let mut part = PromptScript::default();
    while let Some(entry) = reader.next() {
        let Entry { json, line } = entry.map_err(|error| in_file(&error))?;
        let number = reader.line_number();
        let at_line =
            |why: &str| ScriptError::AtLine { path: path.into(), line: number, cause: why.into() };
        part.last_line = number;
        match line {
            Line::Assistant(turn) if is_own(&turn) => {
                check_reply(&json["message"], &turn).map_err(at_line)?;
                part.add(turn.message);
            }
            Line::System(System::Usage(turn)) if is_own(&turn) => part.add_usage(&turn.message),
            Line::System(System::Resumed(_)) if parsed.workspace.is_none() => {
                return Err(at_line(
                    "this log is only the rest of a codon that was interrupted and resumed, and a \
                     script must hold all of it. Use --replay, or put the log of the earlier run \
                     before it in one file.",
                ));
            }
            // The prompt was resumed, so the failure or stop before this line did not end it.
            Line::System(System::Resumed(resumed))
                if parsed.parts.len() > resumed.turn as usize =>
            {
                part = PromptScript { failure: None, ..parsed.parts.pop().unwrap_or_default() };
            }
            Line::System(System::Init(init)) => _ = parsed.workspace.get_or_insert(init.cwd),
            Line::System(System::CompactBoundary(boundary))
                if boundary.compact_metadata.as_ref().is_none_or(|it| it.trigger != "manual") =>
            {
                part.steps.push_back(ScriptedStep::Compacted);
            }
            Line::Result(result_line) => {
                part.failure = has_failed(&result_line)
                    .then(|| fault_of(&result_line, true, None, String::new()));
                parsed.parts.push(std::mem::take(&mut part).with_text_replies_merged());
            }
            Line::Other if is_mistyped(&json) => {
                return Err(at_line(r#""type" must be "assistant" or "result"."#));
            }
            _ => {}
        }
    }
    if !part.steps.is_empty() {
        parsed.parts.push(part.with_text_replies_merged());
    }
    if parsed.parts.is_empty() {
        return Err(in_file(&r#"it has no "assistant" line."#));
    }
    Ok(parsed)
}

/// Whether the main agent's model wrote the line, and not a subagent or Claude Code itself.
fn is_own(turn: &Turn) -> bool {
    turn.parent_tool_use_id.is_none() && !is_synthetic(&turn.message)
}

/// Whether an unknown line is probably a misspelt `assistant` or `result` line. Real logs have many
/// other line types, but none with these keys.
fn is_mistyped(json: &Value) -> bool {
    json["type"] != "system"
        && (!json["type"].is_string()
            || ["message", "content", "text", "input", "is_error"]
                .iter()
                .any(|key| json.get(key).is_some()))
}

fn check_reply(json: &Value, turn: &Turn) -> Result<(), &'static str> {
    if !json["content"].is_string() && !json["content"].is_array() {
        return Err("message.content must be a string or a list of blocks.");
    }
    for (index, block) in turn.message.content.0.iter().enumerate() {
        let kind = json["content"][index]["type"].as_str().unwrap_or_default();
        let is_providers = matches!(kind, "redacted_thinking" | "server_tool_use")
            || kind.ends_with("_tool_result");
        if *block == log::Block::Other && !is_providers {
            return Err(
                r#"a block must be {"type":"text","text":…}, {"type":"thinking","thinking":…} or {"type":"tool_use","name":…,"input":…}."#,
            );
        }
    }
    let usage = json["usage"].as_object().into_iter().flatten();
    let mut counts = usage.filter(|(name, _)| name.ends_with("_tokens")).map(|(_, count)| count);
    if counts.any(|count| !count.is_u64() && !count.is_null()) {
        return Err("the counts in message.usage must be whole numbers.");
    }
    Ok(())
}

impl PromptScript {
    fn add(&mut self, message: log::Message) {
        let id = message.id.clone().unwrap_or_default();
        if self.reply_with(&id).is_none() {
            self.steps.push_back(ScriptedStep::Reply(Reply {
                searches: Default::default(),
                id,
                model: String::new(),
                blocks: Vec::new(),
                stop: StopReason::EndTurn,
                tokens: Tokens::default(),
            }));
        }
        if let Some(ScriptedStep::Reply(reply)) = self.steps.back_mut() {
            update_usage(reply, &message);
            reply.blocks.extend(message.content.0.into_iter().filter_map(block));
        }
    }

    fn add_usage(&mut self, message: &log::Message) {
        if let Some(reply) = self.reply_with(message.id.as_deref().unwrap_or_default()) {
            update_usage(reply, message);
        }
    }

    fn reply_with(&mut self, id: &str) -> Option<&mut Reply> {
        match self.steps.back_mut() {
            Some(ScriptedStep::Reply(reply)) if !id.is_empty() && reply.id == id => Some(reply),
            _ => None,
        }
    }

    /// Merges each text-only reply into the reply after it, since a text-only reply would end the
    /// agent's work.
    fn with_text_replies_merged(mut self) -> Self {
        let mut later_reply: Option<&mut Reply> = None;
        let mut joined = Vec::new();
        for (index, step) in self.steps.iter_mut().enumerate().rev() {
            let ScriptedStep::Reply(reply) = step else { continue };
            if reply.stop == StopReason::EndTurn && reply.calls().next().is_some() {
                reply.stop = StopReason::ToolUse;
            }
            let is_final = reply.stop == StopReason::EndTurn && !reply.text().trim().is_empty();
            match &mut later_reply {
                Some(later) if is_final => {
                    later.blocks.splice(..0, reply.blocks.drain(..));
                    later.tokens += reply.tokens;
                    joined.push(index);
                }
                _ => later_reply = Some(reply),
            }
        }
        for index in joined {
            self.steps.remove(index);
        }
        self
    }
}

/// Each line of a reply repeats its usage so far.
fn update_usage(reply: &mut Reply, message: &log::Message) {
    reply.tokens = reply.tokens.combine(message.usage.unwrap_or_default().into(), u64::max);
    match message.stop_reason.as_deref() {
        Some("max_tokens") => reply.stop = StopReason::MaxTokens,
        Some("refusal") => reply.stop = StopReason::Refusal,
        _ => {}
    }
}

fn block(block: log::Block) -> Option<Block> {
    Some(match block {
        log::Block::Text { text } => Block::text(text),
        log::Block::Thinking { thinking } => Block::thinking(thinking),
        log::Block::ToolUse { id, name, input } => {
            let id =
                if id.is_empty() { format!("toolu_{}", uuid::Uuid::new_v4().simple()) } else { id };
            let arguments = match input {
                Value::Object(object) => Arguments::Parsed(object),
                other => Arguments::Unparsable(other.to_string()),
            };
            Block::ToolCall(ToolCall::new(id, name, arguments))
        }
        log::Block::ToolResult { .. } | log::Block::Other => return None,
    })
}

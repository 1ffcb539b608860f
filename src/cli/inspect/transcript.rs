//! `--transcript`: a codon's conversation for a person to read. It comes from the agent logs, which
//! have one format on every harness and grow while the agent works.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, bail};
use serde_json::Value;

use super::not_run;
use crate::agent::harness::log::{self, Block, Line, System, Turn};
use crate::cli::{Invocation, print};
use crate::engine::History;
use crate::protocol::{BranchQuery, MessageState};
use crate::runtime::read_history;
use crate::support::printable::{one_line, plain};
use crate::support::text::{shell_word, start_of};

/// How much is shown of a tool's result, and of each argument of its call.
const SHOWN_LINES: usize = 20;
const SHOWN_BYTES: usize = 2000;

impl Invocation {
    pub(in crate::cli) fn transcript(&self, codon: &str) -> anyhow::Result<()> {
        let layout = self.observed()?.layout;
        let history = read_history(&layout)?;
        let id = history.changes_of(codon).ok_or_else(|| not_run(codon, &history))?.codon;
        let query = BranchQuery { codon_id: Some(id.clone()), ..BranchQuery::default() };
        if let Some(list) = history.branch_list(&query, false) {
            let folder = shell_word(layout.root().join(list.branches.folder));
            bail!(
                "The agents of step {} work in its branches. Name one with -e {folder}/NAME",
                one_line(&id)
            );
        }
        let tries = (history.logs_to_replay().remove(&id))
            .with_context(|| format!("No agent has worked on {}.", one_line(&id)))?;
        for (number, logs) in (1..).zip(&tries) {
            let which = match tries.len() {
                1 => String::new(),
                all => format!(", try {number} of {all}"),
            };
            print::out(format!("Codon {}{which}", one_line(&id)));
            let logs: Vec<_> = logs.iter().map(|log| layout.root().join(log)).collect();
            let mut printer = Printer::new(&history);
            logs.iter().for_each(|log| printer.count_messages(log));
            for log in &logs {
                if let Err(damaged) = log::check(log) {
                    print::err(format!("Damaged lines are left out. {damaged}"));
                }
                log::lines(log).for_each(|line| printer.print(line));
            }
            if !printer.has_prompt {
                print::err("This log does not have the prompt.");
            }
            if printer.was_cut {
                let paths: Vec<_> = logs.iter().map(|log| log.display().to_string()).collect();
                print::err(one_line(&format!(
                    "What is cut here is whole in {}",
                    paths.join(" and ")
                )));
            }
        }
        Ok(())
    }
}

struct Printer<'a> {
    history: &'a History,
    /// How many lines are still to come for each message. A kill can have undone all but the last.
    messages: HashMap<String, usize>,
    /// The tool of each call that has no result yet.
    calls: HashMap<String, String>,
    sessions: HashSet<String>,
    has_prompt: bool,
    was_cut: bool,
}

impl<'a> Printer<'a> {
    fn new(history: &'a History) -> Self {
        let (messages, calls, sessions) = Default::default();
        Self { history, messages, calls, sessions, has_prompt: false, was_cut: false }
    }

    fn count_messages(&mut self, log: &Path) {
        for line in log::lines(log) {
            if let Line::System(System::Message(message)) = line {
                *self.messages.entry(message.id).or_default() += 1;
            }
        }
    }

    fn print(&mut self, line: Line) {
        match line {
            Line::System(System::Init(init)) if self.sessions.insert(init.session_id.clone()) => {
                print::out(one_line(&format!("Model {}, session {}", init.model, init.session_id)));
            }
            Line::System(System::Prompt { text }) => {
                self.has_prompt = true;
                entry("Prompt", &text);
            }
            Line::System(System::Message(message)) => {
                let to_come = self.messages.entry(message.id.clone()).or_default();
                *to_come = to_come.saturating_sub(1);
                let state = self.history.message(&message.id).map(|(_, state)| state);
                if *to_come == 0 && state == Some(MessageState::Delivered) {
                    entry("Message from you", &message.text);
                }
            }
            Line::System(System::Resumed(_)) => entry("Resumed after an interruption", ""),
            Line::System(System::CompactBoundary(_)) => entry("The context was compacted", ""),
            Line::Assistant(turn) => self.print_turn(turn, true),
            Line::User(turn) => self.print_turn(turn, false),
            Line::Result(result) if result.is_error => entry("Failed", &result.result),
            _ => {}
        }
    }

    fn print_turn(&mut self, turn: Turn, is_reply: bool) {
        let who = if turn.parent_tool_use_id.is_some() { "Subagent" } else { "Agent" };
        for block in turn.message.content.0 {
            match block {
                Block::Text { text } if is_reply && turn.error.is_none() => entry(who, &text),
                Block::Thinking { thinking } if !thinking.is_empty() => {
                    entry(&format!("{who} thinks"), &thinking)
                }
                Block::ToolUse { id, name, input } => {
                    entry(&format!("{who} calls {name}"), &self.arguments(&input));
                    self.calls.insert(id, name);
                }
                Block::ToolResult { tool_use_id, content, is_error } => {
                    let tool = self.calls.remove(&tool_use_id).unwrap_or("a tool".into());
                    let kind = if is_error { "Error from" } else { "Result of" };
                    entry(&format!("{kind} {tool}"), &self.shortened(&content));
                }
                _ => {}
            }
        }
    }

    fn arguments(&mut self, input: &Value) -> String {
        let Some(fields) = input.as_object() else { return self.shortened(&input.to_string()) };
        let lines = fields.iter().map(|(name, value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            format!("{name}: {}", self.shortened(&text).replace('\n', "\n  "))
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    fn shortened(&mut self, text: &str) -> String {
        let text = text.trim_end();
        let end = text.match_indices('\n').nth(SHOWN_LINES - 1).map_or(text.len(), |(at, _)| at);
        if end == text.len() && end <= SHOWN_BYTES {
            return text.into();
        }
        self.was_cut = true;
        let (lines, bytes) = (text.lines().count(), text.len());
        format!(
            "{}\n[cut: {lines} line(s), {bytes} bytes in all]",
            start_of(&text[..end], SHOWN_BYTES)
        )
    }
}

/// Every line of `text` is indented, so none can pass for a heading.
fn entry(heading: &str, text: &str) {
    let text = plain(text);
    let body: String = text.lines().map(|line| format!("\n    {line}")).collect();
    print::out(format!("\n[{}]{body}", one_line(heading)));
}

//! What tool results cost, estimated from their sizes in the agent logs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use crate::agent::economy::bounded;
use crate::agent::harness::log::{self, Block, Line, System};
use crate::protocol::CodonId;
use crate::store::Layout;
use crate::support::tokens;

const LISTED: usize = 10;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimates {
    /// The costliest first.
    pub by_tool: Vec<ToolRow>,
    pub largest_outputs: Vec<Output>,
    pub repeated_reads: Vec<RepeatedRead>,
    pub economy: Savings,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolRow {
    pub name: String,
    pub calls: usize,
    /// The tokens of its results, each counted once.
    pub tokens: usize,
    /// Each result counted for every request of its attempt that carried it.
    pub tokens_sent: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    pub codon: CodonId,
    pub tool: String,
    /// The command, path or pattern.
    pub subject: String,
    pub tokens: usize,
}

/// Whole reads of one file in one attempt.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RepeatedRead {
    pub codon: CodonId,
    pub path: String,
    pub reads: usize,
    /// The tokens of all reads but the first.
    pub tokens: usize,
}

/// Net savings: the notes that the context economy added to results are subtracted.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Savings {
    pub shortened_results: usize,
    pub tokens_saved: i64,
    pub tokens_not_sent: i64,
}

struct Call {
    tool: String,
    subject: String,
    is_whole_read: bool,
}

#[derive(Default)]
struct Tally {
    tools: BTreeMap<String, ToolRow>,
    estimates: Estimates,
}

pub fn estimate_all<'a>(
    layout: &Layout,
    logs: impl Iterator<Item = (CodonId, &'a Path)>,
) -> Estimates {
    let mut tally = Tally::default();
    logs.for_each(|(codon, log)| tally.read(&codon, &layout.root().join(log), &layout.workspace()));
    let Tally { tools, mut estimates } = tally;
    estimates.by_tool = tools.into_values().collect();
    estimates.by_tool.sort_by_key(|row| Reverse((row.tokens_sent, row.tokens)));
    estimates.repeated_reads.sort_by_key(|read| Reverse((read.tokens, read.reads)));
    estimates.repeated_reads.truncate(LISTED);
    estimates
}

impl Tally {
    fn read(&mut self, codon: &CodonId, log: &Path, workspace: &Path) {
        let mut calls = HashMap::new();
        let mut reads = BTreeMap::<String, (usize, usize)>::new();
        // What the next request carries: each tool's results, and what the economy took out of them.
        let (mut carried, mut spared) = (HashMap::<String, usize>::new(), 0);
        let mut reply = None;
        for line in log::lines(log) {
            let turn = match line {
                Line::System(System::CompactBoundary(_)) => {
                    (carried, spared) = Default::default();
                    continue;
                }
                Line::System(System::Economy(change)) => {
                    let saved = tokens::of_code(change.bytes_before) as i64
                        - tokens::of_code(change.bytes_after) as i64;
                    self.estimates.economy.shortened_results += usize::from(saved > 0);
                    self.estimates.economy.tokens_saved += saved;
                    spared += saved;
                    continue;
                }
                Line::Assistant(turn) | Line::User(turn) => turn,
                _ => continue,
            };
            let is_own = turn.parent_tool_use_id.is_none();
            if is_own && turn.message.id.is_some() && turn.message.id != reply {
                reply = turn.message.id;
                self.estimates.economy.tokens_not_sent += spared;
                carried.iter().for_each(|(tool, tokens)| self.row(tool).tokens_sent += tokens);
            }
            for block in turn.message.content.0 {
                match block {
                    Block::ToolUse { id, name, input } => {
                        calls.insert(id, Call::new(name, &input, workspace));
                    }
                    Block::ToolResult { tool_use_id, content, is_error } => {
                        let Some(call) = calls.remove(&tool_use_id) else { continue };
                        let tokens = tokens::of_code(content.len());
                        *carried.entry(call.tool.clone()).or_default() +=
                            tokens * usize::from(is_own);
                        if call.is_whole_read && !is_error {
                            let (count, later) = reads.entry(call.subject.clone()).or_default();
                            *later += if *count > 0 { tokens } else { 0 };
                            *count += 1;
                        }
                        self.answered(codon, call, tokens);
                    }
                    _ => {}
                }
            }
        }
        let repeated = reads.into_iter().filter(|(_, (reads, _))| *reads > 1);
        self.estimates.repeated_reads.extend(repeated.map(|(path, (reads, tokens))| {
            RepeatedRead { codon: codon.clone(), path, reads, tokens }
        }));
    }

    fn answered(&mut self, codon: &CodonId, Call { tool, subject, .. }: Call, tokens: usize) {
        let row = self.row(&tool);
        row.calls += 1;
        row.tokens += tokens;
        let largest = &mut self.estimates.largest_outputs;
        let place = largest.partition_point(|output| output.tokens >= tokens);
        largest.insert(place, Output { codon: codon.clone(), tool, subject, tokens });
        largest.truncate(LISTED);
    }

    fn row(&mut self, tool: &str) -> &mut ToolRow {
        let new = || ToolRow { name: tool.into(), ..ToolRow::default() };
        self.tools.entry(tool.into()).or_insert_with(new)
    }
}

impl Call {
    fn new(tool: String, input: &Value, workspace: &Path) -> Self {
        let subject = match input["file_path"].as_str().map(|path| workspace.join(path)) {
            Some(path) => path.strip_prefix(workspace).unwrap_or(&path).display().to_string(),
            None => {
                let keys = ["command", "pattern", "url", "query", "description"];
                bounded(keys.iter().find_map(|key| input[key].as_str()).unwrap_or_default(), 120)
            }
        };
        let is_whole_read = tool == "Read" && input["offset"].is_null() && input["limit"].is_null();
        Self { tool, subject, is_whole_read }
    }
}

//! Gathers the calls and results in an agent's log lines into rounds, to tell when it is stuck.

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::agent::harness::log::{Block, Turn};
use crate::agent::harness::repetition::{Answer, Repetition, Round};
use crate::protocol::Fault;
use crate::support::clock::Instant;

pub struct Rounds {
    workspace: PathBuf,
    /// The main agent, and each subagent under the call that started it.
    agents: HashMap<Option<String>, Agent>,
}

struct Agent {
    repetition: Repetition,
    /// The name and input of each call that has no result yet.
    open: HashMap<String, (String, Value)>,
    round: Round,
    began: Instant,
}

impl Rounds {
    pub fn new(workspace: PathBuf) -> Self {
        Self { workspace, agents: HashMap::new() }
    }

    /// `json` is the whole line, which has the images that `turn` leaves out.
    pub async fn read(&mut self, turn: &Turn, json: &Value) -> Result<(), Fault> {
        let agent = self.agents.entry(turn.parent_tool_use_id.clone()).or_insert_with(|| Agent {
            repetition: Repetition::new(self.workspace.clone()),
            open: HashMap::new(),
            round: Round::default(),
            began: Instant::now(),
        });
        let mut answered = Vec::new();
        for (index, block) in turn.message.content.0.iter().enumerate() {
            match block {
                Block::ToolUse { id, name, input } => {
                    if agent.open.is_empty() {
                        agent.began = Instant::now();
                    }
                    agent.open.insert(id.clone(), (name.clone(), input.clone()));
                }
                Block::ToolResult { tool_use_id, content, is_error } => {
                    let Some((name, input)) = agent.open.remove(tool_use_id) else { continue };
                    let parts = json["message"]["content"][index]["content"].as_array();
                    let images = parts.into_iter().flatten().map(|part| &part["source"]["data"]);
                    let images = images.filter_map(Value::as_str).map(str::as_bytes).collect();
                    let answer = Answer { text: content, is_error: *is_error, images };
                    agent.round.add(&name, &input, &answer);
                    answered.push(Some(tool_use_id.clone()));
                }
                _ => {}
            }
        }
        if !answered.is_empty() && agent.open.is_empty() {
            // The warning is dropped: this stream is read too late to add it to the round's results.
            agent.repetition.after(std::mem::take(&mut agent.round), agent.began.elapsed()).await?;
        }
        self.agents.retain(|started_by, _| !answered.contains(started_by));
        Ok(())
    }
}

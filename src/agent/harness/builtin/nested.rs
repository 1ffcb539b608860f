//! Gives the agent a folder's instructions once it has touched that folder.

use serde_json::Value;

use super::agent::Agent;
use super::off_thread;
use crate::agent::harness::instructions::{Instructions, touched};
use crate::model::llm::{Arguments, Block, Message, Part, ToolCall};
use crate::protocol::Fault;

impl Agent<'_> {
    /// Adds the instructions for the folders that the newest reply's calls touched. What was
    /// already given is read from the conversation, so a resume repeats nothing and instructions
    /// that a compaction dropped are given again.
    pub async fn add_nested_instructions(&mut self) -> Result<(), Fault> {
        let messages = self.transcript.messages();
        let newest = messages.iter().rev().find_map(|message| match message {
            Message::Assistant { content, .. } => Some(content),
            _ => None,
        });
        let calls = newest.into_iter().flatten().filter_map(|block| match block {
            Block::ToolCall(ToolCall { name, arguments: Arguments::Parsed(input), .. }) => {
                Some((name.clone(), Value::Object(input.clone())))
            }
            _ => None,
        });
        let calls: Vec<_> = calls.collect();
        if calls.is_empty() {
            return Ok(());
        }
        let said = messages.iter().flat_map(|message| match message {
            Message::User { content } => &content[..],
            _ => &[],
        });
        let said = said.filter_map(|part| match part {
            Part::Text { text } => Some(text.as_str()),
            _ => None,
        });
        let said: String = said.collect();
        let state = self.transcript.tool_state().clone();
        let found = off_thread(self.job, move |job| {
            let root = job.layout.workspace();
            let shell = state.directory(&root);
            let paths = calls.iter().flat_map(|(tool, input)| {
                let cwd = if tool.eq_ignore_ascii_case("Bash") { &shell } else { &root };
                touched(&root, cwd, tool, input)
            });
            let has = |name: &str| Instructions::holds(&said, name);
            let paths: Vec<_> = paths.collect();
            Ok(Instructions::for_paths(job, &paths, Instructions::MAX_BYTES, &has))
        });
        let found = found.await?;
        if let Some(notice) = self.notices.for_addition(&found) {
            self.recorder.notice(notice).await;
        }
        match found.text {
            Some(text) => self.transcript.add(Message::user(text)),
            None => Ok(()),
        }
    }
}

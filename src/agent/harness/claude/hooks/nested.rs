//! Gives Claude Code a folder's instructions once it has touched that folder.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde_json::Value;

use super::event::Event;
use super::{ADDED_CONTEXT, CONTEXT_BYTES};
use crate::agent::harness::Assignment;
use crate::agent::harness::instructions::{Instructions, touched};
use crate::agent::tools::open_regular;

/// The instructions that each agent has been given, by agent id. The main agent's id is `None`.
#[derive(Default)]
pub struct Nested(HashMap<Option<String>, String>);

impl Nested {
    /// The new instructions for the paths that a tool call touched. Blocks.
    pub fn after(&mut self, event: &Event, job: &Assignment) -> Instructions {
        let given = self.0.entry(event.agent_id.clone()).or_insert_with(|| {
            let is_continued = job.continues.is_some() && event.agent_id.is_none();
            if is_continued { given_earlier(&event.transcript_path, job) } else { String::new() }
        });
        let workspace = job.layout.workspace();
        let paths = touched(&workspace, &event.cwd, &event.tool_name, &event.tool_input);
        let has = |name: &str| Instructions::holds(given, name);
        let found = Instructions::for_paths(job, &paths, CONTEXT_BYTES, &has);
        given.extend(found.text.as_deref());
        found
    }

    pub fn compacted(&mut self, event: &Event) {
        self.0.insert(event.agent_id.clone(), String::new());
    }
}

/// What hooks have added to the conversation since its last compaction.
fn given_earlier(transcript: &Path, job: &Assignment) -> String {
    let mut given = String::new();
    let Ok(file) = open_regular(&job.sandbox.files(), transcript) else { return given };
    for line in BufReader::new(file).split(b'\n').map_while(Result::ok) {
        let entry: Value = serde_json::from_slice(&line).unwrap_or_default();
        if entry["subtype"] == "compact_boundary" {
            given.clear();
        } else if entry["attachment"]["type"] == ADDED_CONTEXT {
            given += &entry["attachment"]["content"].to_string();
        }
    }
    given
}

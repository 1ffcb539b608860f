//! A fuzz target for the results of searches that Claude Code shows to a hook.

use std::fs;
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::event::Event;
use super::searches::withhold_hidden_files;
use crate::agent::harness::fuzzed::job_in;
use crate::hank::config::{Document, Report, Stage};
use crate::hank::policy::Rules;
use crate::store::resolve;
use crate::support::fuzz::fuzz_target;

/// How often a response names the file, in its list or at the start of a line.
fn mentions(response: &Value, name: &str) -> usize {
    let names = response["filenames"].as_array().into_iter().flatten();
    let lines = response["content"].as_str().unwrap_or_default().lines();
    let hits = lines.filter_map(|line| line.strip_prefix(name));
    names.filter(|it| it.as_str() == Some(name)).count()
        + hits.filter(|rest| rest.starts_with([':', '-'])).count()
}

fuzz_target!(fuzz_hooked_searches, rounds = 200, |text: &str| {
    let Ok(response) = serde_json::from_str::<Value>(text) else { return };
    let folder = TempDir::new().unwrap();
    let mut job = job_in(&resolve(folder.path()));
    let workspace = job.layout.workspace();
    fs::create_dir_all(&workspace).unwrap();
    for name in ["old-key", "notes"] {
        fs::write(workspace.join(name), "").unwrap();
    }
    let keys = serde_json::from_value(json!({"deny": ["Read(old-key)"]})).unwrap();
    let (document, mut report) = (Document::default(), Report::default());
    Arc::make_mut(&mut job.toolset).permissions.hank =
        Rules::read(&keys, &document.root(), None, Stage::Shape, &mut report);

    let event = json!({"hook_event_name": "PostToolUse", "cwd": workspace, "tool_name": "Grep"});
    let mut event: Event = serde_json::from_value(event).unwrap();
    event.tool_response = response.clone();
    assert_eq!(withhold_hidden_files(&mut event, &job), event.tool_response != response);
    assert_eq!(mentions(&event.tool_response, "old-key"), 0);
    assert_eq!(mentions(&event.tool_response, "notes"), mentions(&response, "notes"));
});

//! What `--replay` plays.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde::Deserialize;

use super::read_history;
use crate::engine::RecordedChecks;
use crate::protocol::{CodonId, EventBody, FileSource, FileUpdate};
use crate::store::{Layout, each_event};

pub struct Recording {
    /// For each codon, the agent logs of each of its tries.
    pub logs: HashMap<CodonId, Vec<Vec<PathBuf>>>,
    pub checks: RecordedChecks,
    pub changes: RecordedChanges,
}

impl Recording {
    pub fn read(directory: &Path) -> anyhow::Result<Self> {
        let layout = Layout::new(directory);
        ensure!(layout.private().is_dir(), "Not an execution directory: {}", directory.display());
        let history = read_history(&layout)?;
        let (mut logs, checks) = (history.logs_to_replay(), history.checks_to_replay());
        ensure!(
            !logs.is_empty() || checks.has_steps(),
            "No valid codon log files found in replay directory {}",
            directory.display()
        );
        for (resumes, log) in logs.values_mut().flatten().flat_map(|one| one.iter_mut().enumerate())
        {
            *log = directory.join(&log);
            crate::agent::harness::log::check(log)?;
            // A resume that had only checks left to run wrote no log.
            ensure!(
                log.is_file() || resumes > 0,
                "Replay mode requires all codon logs to be present, and {} is not",
                log.display()
            );
        }
        Ok(Self { logs, checks, changes: RecordedChanges::read(&layout) })
    }
}

/// The `file.updated` events of each tool call, by its codon and id. A replay runs no tool, so no
/// watcher would see those changes.
#[derive(Default)]
pub struct RecordedChanges(HashMap<(CodonId, String), Vec<EventBody>>);

#[derive(Deserialize)]
#[serde(tag = "type", content = "data", rename_all_fields = "camelCase")]
enum Journaled {
    #[serde(rename = "assistant.action")]
    Call { codon_id: CodonId, tool_use_id: String },
    #[serde(rename = "file.updated")]
    Change(FileUpdate),
}

impl RecordedChanges {
    fn read(layout: &Layout) -> Self {
        let (mut all, mut codon) = (Self::default(), CodonId::from(""));
        each_event(layout, |line| match serde_json::from_slice(line) {
            Ok(Journaled::Call { codon_id, tool_use_id }) => {
                // A scripted retry uses its ids again.
                all.0.remove(&(codon_id.clone(), tool_use_id));
                codon = codon_id;
            }
            Ok(Journaled::Change(update)) => {
                let FileSource::ToolUse { tool_use_id } = update.source.clone() else { return };
                let event = EventBody::FileUpdated(update);
                all.0.entry((codon.clone(), tool_use_id)).or_default().push(event);
            }
            Err(_) => {}
        });
        all
    }

    pub fn of_call(&self, codon: &CodonId, id: &str) -> Vec<EventBody> {
        self.0.get(&(codon.clone(), id.to_owned())).cloned().unwrap_or_default()
    }
}

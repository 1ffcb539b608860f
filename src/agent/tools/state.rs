//! What the tools remember of one conversation. It is saved with the conversation, change by change,
//! so that a resume finds it as the model left it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Line numbers start at 1, and a range that reaches the end of its file ends at `u64::MAX`.
pub const ALL_LINES: Range<u64> = 1..u64::MAX;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// Where the next command starts, relative to the workspace.
    directory: String,
    /// The output file of each background task whose end the model has not been told of, by id.
    tasks: BTreeMap<String, String>,
    shown: BTreeMap<String, ShownLines>,
}

/// What the model has seen of one file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct ShownLines {
    /// The file's size then. With another size, its lines are no longer those that were seen.
    bytes: u64,
    /// In order, and no two touch.
    ranges: Vec<Range<u64>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Directory(String),
    TaskStarted {
        id: String,
        output: String,
    },
    TaskEnded {
        id: String,
    },
    Shown {
        file: String,
        bytes: u64,
        lines: Range<u64>,
    },
    /// The model changed the file's size itself, and so still knows what it knew.
    Edited {
        file: String,
        bytes_before: u64,
        bytes: u64,
    },
}

/// Something to tell the model that answers no call.
#[derive(Debug, Default)]
pub struct Notice {
    pub text: String,
    pub changes: Vec<Change>,
}

impl Notice {
    pub(super) fn add(&mut self, note: &str, change: Change) {
        super::excerpt::add_note(&mut self.text, note);
        self.changes.push(change);
    }
}

impl State {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Directory(directory) => self.directory = directory,
            Change::TaskStarted { id, output } => _ = self.tasks.insert(id, output),
            Change::TaskEnded { id } => _ = self.tasks.remove(&id),
            Change::Edited { file, bytes_before, bytes } => {
                if let Some(shown) = self.shown.get_mut(&file).filter(|it| it.bytes == bytes_before)
                {
                    shown.bytes = bytes;
                }
            }
            Change::Shown { file, bytes, mut lines } => {
                let shown = self.shown.entry(file).or_default();
                if shown.bytes != bytes {
                    *shown = ShownLines { bytes, ranges: Vec::new() };
                }
                let seen = &mut shown.ranges;
                seen.retain(|other| {
                    let is_apart = other.end < lines.start || lines.end < other.start;
                    if !is_apart {
                        lines = lines.start.min(other.start)..lines.end.max(other.end);
                    }
                    is_apart
                });
                seen.insert(seen.partition_point(|other| other.start < lines.start), lines);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Where the next command starts.
    pub fn directory(&self, workspace: &Path) -> PathBuf {
        workspace.join(&self.directory).components().collect()
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &String> {
        self.tasks.keys()
    }

    /// For a model that ends its turn, perhaps in the belief that a task's end will wake it. A task
    /// that was killed then might leave half a result.
    pub fn running_tasks_warning(&self) -> Option<String> {
        let ids: Vec<_> = self.tasks.keys().map(String::as_str).collect();
        (!ids.is_empty()).then(|| {
            format!(
                "You have not seen the end of background task {}. Nothing will wake you. If you \
                 need its result, sleep in Bash and read its output. If it still runs and you do \
                 not, end it with TaskStop. Then give your final reply again.",
                ids.join(", ")
            )
        })
    }

    /// `None` for a file that the model has seen whole, or has never looked at.
    pub(super) fn first_unseen_line(&self, file: &str) -> Option<u64> {
        let first = self.shown.get(file)?.ranges.first()?;
        (*first != ALL_LINES).then_some(if first.start > 1 { 1 } else { first.end })
    }

    /// Tells a resumed or continued conversation that its background tasks have ended, and resets
    /// the directory for a new codon.
    pub fn resume_notice(&self, is_new_codon: bool) -> Notice {
        let mut notice = Notice::default();
        for (id, output) in &self.tasks {
            let note = format!(
                "Background task {id} is no longer running, and may not have finished. Its output \
                 is in {output}"
            );
            notice.add(&note, Change::TaskEnded { id: id.clone() });
        }
        if is_new_codon && !self.directory.is_empty() {
            notice.add("Commands start in the workspace again.", Change::Directory(String::new()));
        }
        notice
    }
}

//! What a fresh codon is told before its prompt: the hank's notes, and a digest of what earlier
//! codons changed and last said.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::memory_update::Memory;
use crate::agent::economy::bounded;
use crate::agent::harness::log::{self, Block, Line};
use crate::engine::{AgentJob, Predecessor};
use crate::hank::config::{Context, Settings};
use crate::hank::harnesses::HarnessKind;
use crate::hank::plan::Codon;
use crate::hank::policy::Touches;
use crate::store::Layout;
use crate::support::text::single_spaced;
use crate::support::tokens;
use crate::workspace::checkpoint::{self, FileChange};

const NAMED_FILES: usize = 15;
const SAID_BYTES: usize = 600;

/// The codon's `context`, with the approved notes added to its rules.
pub fn context_of(
    codon: &Codon,
    settings: &Settings,
    memory: Option<&Memory>,
) -> Option<Arc<Context>> {
    let mut context = settings.context.resolve(codon.keys.context.as_ref())?;
    if let Some(memory) = memory {
        context.rules.extend(memory.notes.approved.iter().cloned());
    }
    Some(Arc::new(context))
}

/// The text that goes before the prompt. It is empty, or ends in a blank line. It blocks.
pub fn briefing(
    job: &AgentJob,
    context: Option<&Context>,
    harness: HarnessKind,
    layout: &Layout,
    memory: Option<&Memory>,
    digests: &mut CodonDigests,
) -> String {
    let codon = &job.task.codon;
    let opens = job.takes_over || (job.turn == 0 && !codon.continues_previous);
    let Some(context) = context.filter(|_| opens) else { return String::new() };
    let digest = digests.digest(layout, &job.earlier, context.digest_tokens(harness));
    let notes = memory.and_then(|memory| memory.notes.unapproved_hints.clone());
    notes.into_iter().chain(digest).map(|part| part + "\n\n").collect()
}

/// Each codon's paragraph by its newest log, so that no log is read twice.
#[derive(Default)]
pub struct CodonDigests(HashMap<PathBuf, CodonDigest>);

struct CodonDigest {
    changed: String,
    said: String,
}

impl CodonDigests {
    /// `earlier` is newest first. A codon whose paragraph does not fit ends the digest. It blocks.
    fn digest(&mut self, layout: &Layout, earlier: &[Predecessor], budget: u32) -> Option<String> {
        let budget = budget as usize;
        let max_bytes = tokens::code_bytes(budget.min(400 + budget / 4));
        self.0.retain(|log, _| earlier.iter().any(|codon| codon.logs.first() == Some(log)));
        let frame = |body: &str| {
            format!(
                "<earlier-steps>\nFor context, the latest steps of this workflow, newest first. \
                 Their whole logs are in {}.\n{body}</earlier-steps>",
                layout.private().join("runs").display()
            )
        };
        let mut body = String::new();
        for codon in earlier {
            let Some(log) = codon.logs.first() else { continue };
            let CodonDigest { changed, said } =
                self.0.entry(log.clone()).or_insert_with(|| CodonDigest::of(layout, codon));
            let entry = |said_bytes| {
                let said = bounded(said, said_bytes);
                format!("{} ({}). Changed: {changed}. Said: {said}\n", codon.id, codon.outcome)
            };
            let fits = |entry: &String| frame(&body).len() + entry.len() <= max_bytes;
            let Some(entry) = [SAID_BYTES, SAID_BYTES / 4].map(entry).into_iter().find(fits) else {
                break;
            };
            body += &entry;
        }
        (!body.is_empty()).then(|| frame(&body))
    }
}

impl CodonDigest {
    fn of(layout: &Layout, codon: &Predecessor) -> Self {
        let workspace = layout.workspace();
        let mut files = BTreeMap::new();
        let mut said = String::new();
        let mut writes = HashMap::new();
        let lines = codon.logs.iter().rev().flat_map(|log| log::lines(&layout.root().join(log)));
        for line in lines {
            let is_agents =
                matches!(&line, Line::Assistant(turn) if turn.parent_tool_use_id.is_none());
            let (Line::Assistant(turn) | Line::User(turn)) = line else { continue };
            for block in turn.message.content.0 {
                match block {
                    Block::Text { text } if is_agents => said = text,
                    Block::ToolUse { id, name, input }
                        if Touches::of(&name) == Touches::FileToEdit =>
                    {
                        writes
                            .extend(input["file_path"].as_str().map(|path| (id, path.to_owned())));
                    }
                    Block::ToolResult { tool_use_id, is_error: false, .. } => {
                        files.extend(writes.remove(&tool_use_id).map(|path| {
                            let path = Path::new(path.trim_start_matches("./"));
                            (
                                path.strip_prefix(&workspace).unwrap_or(path).display().to_string(),
                                "",
                            )
                        }));
                    }
                    _ => {}
                }
            }
        }
        // Checkpoints also know what shell commands did, but only to the files that they track.
        for (from, to) in codon.spans.iter().rev() {
            for file in checkpoint::diff(layout, from.as_ref(), to).unwrap_or_default().files {
                let mark = if file.change == FileChange::Deleted { " (deleted)" } else { "" };
                files.insert(file.path, mark);
            }
        }

        let named = files.iter().take(NAMED_FILES).map(|(path, mark)| bounded(path, 100) + mark);
        let more =
            files.len().checked_sub(NAMED_FILES + 1).map(|more| format!("{} more", more + 1));
        let changed = named.chain(more).reduce(|list, name| format!("{list}, {name}"));
        let said = single_spaced(&said);
        Self { changed: changed.unwrap_or("no file that is known".into()), said }
    }
}

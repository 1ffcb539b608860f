//! What an outside agent is told in place of a prompt that it was already working on.

use std::collections::HashSet;
use std::path::Path;

use crate::agent::harness::log::{Block, Line, Reader, System};
use crate::support::text::start_of;

const RESUME_PROMPT: &str = "Your work was interrupted. Go on from where it stopped, without redoing what \
    is done. Background processes may have ended. If the task is finished, say so.";
const UNANSWERED_CALLS: &str = "You had made these calls, whose results were lost. Nobody rejected them. Each may have run in \
    full, in part or not at all, so check before you repeat it:";
const QUOTED_BYTES: usize = 500;

/// It lists the last process's calls that are not `answered`. They come from the agent log, because
/// an agent may save its transcript late, or hide calls that have no result.
pub fn resume_prompt(log: &Path, answered: &HashSet<String>) -> String {
    let mut unanswered = Vec::new();
    for entry in Reader::verifying(log).into_iter().flatten().flatten() {
        match entry.line {
            Line::System(System::Init(_)) => unanswered.clear(),
            Line::Assistant(turn) if turn.parent_tool_use_id.is_none() => {
                unanswered.extend(turn.message.content.0.into_iter().filter_map(
                    |block| match block {
                        Block::ToolUse { id, name, input } if !answered.contains(&id) => {
                            Some(format!("- {name} {}", start_of(&input.to_string(), QUOTED_BYTES)))
                        }
                        _ => None,
                    },
                ));
            }
            _ => {}
        }
    }
    if unanswered.is_empty() {
        RESUME_PROMPT.into()
    } else {
        format!("{RESUME_PROMPT}\n\n{UNANSWERED_CALLS}\n{}", unanswered.join("\n"))
    }
}

//! What an outside agent is told in place of a prompt that it was already working on.

use std::collections::HashSet;
use std::path::Path;

use crate::agent::harness::log::{self, Block, Line, System};
use crate::support::text::start_of;

const RESUME_PROMPT: &str = "Your work was interrupted. Go on from where it stopped, without redoing what \
    is done. Background processes may have ended. If the task is finished, say so.";
const UNANSWERED_CALLS: &str = "You had made these calls, whose results were lost. Nobody rejected them. Each may have run in \
    full, in part or not at all, so check before you repeat it:";
const QUOTED_BYTES: usize = 500;

/// It lists the last process's calls that have no result. They come from the agent log, because an
/// agent may save its transcript late, or hide calls that have no result. `saved` has the ids of the
/// results in that transcript. Without it, the log's own results count.
pub fn resume_prompt(log: &Path, saved: Option<&HashSet<String>>) -> String {
    let (mut ids, mut unanswered) = (Vec::new(), Vec::new());
    for line in log::lines(log) {
        let turn = match line {
            Line::System(System::Init(_)) => {
                (ids, unanswered) = (Vec::new(), Vec::new());
                continue;
            }
            Line::Assistant(turn) | Line::User(turn) if turn.parent_tool_use_id.is_none() => turn,
            _ => continue,
        };
        for block in turn.message.content.0 {
            match block {
                Block::ToolUse { id, name, input } if saved.is_none_or(|it| !it.contains(&id)) => {
                    let input = start_of(&input.to_string(), QUOTED_BYTES);
                    ids.push(id);
                    unanswered.push(format!("- {name} {input}"));
                }
                // Some providers repeat their ids, so a result answers only the latest such call.
                Block::ToolResult { tool_use_id, .. } if saved.is_none() => {
                    if let Some(place) = ids.iter().rposition(|id| *id == tool_use_id) {
                        ids.remove(place);
                        unanswered.remove(place);
                    }
                }
                _ => {}
            }
        }
    }
    if unanswered.is_empty() {
        RESUME_PROMPT.into()
    } else {
        format!("{RESUME_PROMPT}\n\n{UNANSWERED_CALLS}\n{}", unanswered.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_call_is_not_answered_by_an_earlier_result_with_its_id() {
        let line = |role, block| json!({"type": role, "message": {"content": [block]}});
        let call = |name| line("assistant", json!({"type": "tool_use", "id": "c", "name": name}));
        let result = line("user", json!({"type": "tool_result", "tool_use_id": "c"}));
        let log = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&log, format!("{}\n{result}\n{}\n", call("Read"), call("Bash"))).unwrap();
        assert!(resume_prompt(log.path(), None).ends_with("repeat it:\n- Bash {}"));
    }
}

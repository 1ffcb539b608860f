//! Keeps what a `Read` rule hides out of the results of Claude Code's `Grep` and `Glob`.

use super::event::Event;
use crate::agent::harness::Assignment;

/// Returns whether it took anything out.
pub fn withhold_hidden_files(event: &mut Event, job: &Assignment) -> bool {
    let (permissions, workspace) = (&job.toolset.permissions, job.layout.workspace());
    if !matches!(&*event.tool_name, "Grep" | "Glob") || !permissions.restrict() {
        return false;
    }
    let is_hidden = |name: &str| {
        let path = event.cwd.join(name);
        path.is_file() && permissions.hides_file(&path, &workspace)
    };
    let Some(response) = event.tool_response.as_object_mut() else { return false };
    let before = response.clone();
    if let Some(names) = response.get_mut("filenames").and_then(|names| names.as_array_mut()) {
        names.retain(|name| !name.as_str().is_some_and(is_hidden));
    }
    if let Some(content) = response.get_mut("content") {
        // A hit starts with `path:`, a line of context with `path-`, and a path may hold either.
        let is_shown =
            |line: &&str| !line.match_indices([':', '-']).any(|(end, _)| is_hidden(&line[..end]));
        let lines = content.as_str().unwrap_or_default().split_inclusive('\n');
        *content = lines.filter(is_shown).collect::<String>().into();
    }
    *response != before
}

//! The prompts that an agent is sent: the codon's own, an extension or a request for a repair.

use std::path::Path;

use crate::engine::{AgentJob, PromptKind};
use crate::hank::plan::Rendered;

const TAKING_OVER: &str = "Another agent began this task and was cut off. Its work so far is in the \
    working directory: look at it first, and do not redo what is done.";

/// Also returns the codon's own prompt, if the words include it.
pub fn of(job: &AgentJob, workspace: &Path) -> anyhow::Result<(String, Option<Rendered>)> {
    let codon = &job.task.codon;
    let follow_up = match (&job.ask, &codon.extension) {
        (PromptKind::Extension, Some(extension)) => Some(extension.prompt.render(workspace)?.text),
        (PromptKind::Repair(report), _) => Some(format!(
            "The checks of your work failed:\n\n{report}\n\nFix the causes. The checks run again when you stop."
        )),
        _ => None,
    };
    if let Some(text) = follow_up.as_ref().filter(|_| !job.takes_over) {
        return Ok((text.clone(), None));
    }
    let task = codon.prompt.render(workspace)?;
    let parts =
        [Some(task.text.clone()), job.takes_over.then(|| TAKING_OVER.to_owned()), follow_up];
    Ok((parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"), Some(task)))
}

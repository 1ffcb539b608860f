//! The prompts that an agent is sent: the codon's own, an extension or a request for a repair.

use std::path::Path;

use crate::engine::{AgentJob, PromptKind};
use crate::hank::plan::Rendered;
use crate::protocol::PromptMetadata;

const TAKING_OVER: &str = "Another agent began this task and was cut off. Its work so far is in the \
    working directory: look at it first, and do not redo what is done.";

pub struct Prompts {
    pub user: String,
    pub system: Option<String>,
    /// The front matter of the codon's own prompt, if `user` includes that prompt.
    pub metadata: Option<PromptMetadata>,
    /// The digest of both prompts, if this job opens the conversation.
    pub digest: Option<String>,
}

impl Prompts {
    /// Reads the prompt files as they are now. It blocks.
    pub fn read(job: &AgentJob, workspace: &Path) -> anyhow::Result<Self> {
        let (user, codon_prompt) = user_prompt(job, workspace)?;
        let system = job.task.codon.working_agent().system_prompt.as_ref();
        let system =
            system.map(|prompt| prompt.render(workspace, &job.task.codon.params)).transpose()?;
        let opening = codon_prompt.as_ref().filter(|_| !job.resumes);
        let digest = opening.map(|prompt| prompt.digest(system.as_ref()));
        let metadata = codon_prompt.and_then(|prompt| prompt.metadata);
        Ok(Self { user, system: system.map(|prompt| prompt.text), metadata, digest })
    }
}

/// Also returns the codon's own prompt, if the text includes it.
fn user_prompt(job: &AgentJob, workspace: &Path) -> anyhow::Result<(String, Option<Rendered>)> {
    let codon = &job.task.codon;
    let follow_up = match (&job.ask, &codon.extension) {
        (PromptKind::Extension, Some(extension)) => {
            Some(extension.prompt.render(workspace, &codon.params)?.text)
        }
        (PromptKind::Repair(report), _) => Some(format!(
            "The checks of your work failed:\n\n{report}\n\nFix the causes. The checks run again when you stop."
        )),
        _ => None,
    };
    if let Some(text) = follow_up.as_ref().filter(|_| !job.takes_over) {
        return Ok((text.clone(), None));
    }
    let task = codon.working_agent().prompt.render(workspace, &codon.params)?;
    anyhow::ensure!(!task.text.trim().is_empty(), "The prompt is empty with these parameters");
    let parts =
        [Some(task.text.clone()), job.takes_over.then(|| TAKING_OVER.to_owned()), follow_up];
    Ok((parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"), Some(task)))
}

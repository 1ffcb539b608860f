//! The job that would open a codon's conversation, for `--show-prompt`.

use std::path::PathBuf;
use std::time::Duration;

use super::{AgentJob, BadName, Engine, PromptKind, Task};
use crate::protocol::CodonId;

pub struct OpeningJob {
    pub job: AgentJob,
    /// All that comes before the codon has run.
    pub is_reached: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum NoPrompt {
    #[error(transparent)]
    Name(#[from] BadName),
    #[error("step {0} runs no agent, so it has no prompt")]
    NoAgent(CodonId),
}

impl Engine {
    /// As if the codon, or the first one of the loop, started now after the codons before it.
    pub fn opening_job(&self, name: &str) -> Result<OpeningJob, NoPrompt> {
        let slot = self.route.resolve(name)?.first;
        let place = self.route.place(&slot);
        place.codon.agent().ok_or_else(|| NoPrompt::NoAgent(slot.id()))?;
        let before = self.before(place.order());
        let task = Task {
            id: slot.id(),
            codon: place.codon.clone(),
            run: "preview".into(),
            iteration: slot.iteration(),
            log: PathBuf::new(),
        };
        let job = AgentJob {
            earlier: self.predecessors_of(&task.codon, before.attempt()),
            task,
            continues: None,
            told_from: Vec::new(),
            ask: PromptKind::Prompt,
            turn: 0,
            resumes: false,
            takes_over: false,
            fallback: None,
            quota_wait: Duration::ZERO,
            outage_wait: Duration::ZERO,
            time_left: None,
            headroom: Default::default(),
            is_first: true,
            retries: 0,
        };
        let next = self.route.next_from(before, &self.history);
        Ok(OpeningJob { job, is_reached: next.is_some_and(|next| next.is(&slot)) })
    }
}

//! An execution as its history alone tells it, for those who look on and have no plan.

use std::collections::HashSet;
use std::time::Duration;

use serde::Serialize;

use super::attempt::Attempt;
use super::fact::Verdict;
use super::history::History;
use crate::protocol::{CodonId, CodonState, RunStatus, Time};

#[derive(Debug, Clone, PartialEq)]
pub struct Overview {
    /// Of the newest run. `Running` also after a crash that no later start has noticed.
    pub status: Option<RunStatus>,
    /// The newest attempt of each codon on the current line, oldest first.
    pub codons: Vec<CodonOverview>,
    /// Whether the last of them belongs to the newest run.
    pub ends_with_codon: bool,
    /// Of the newest run.
    pub pause: Option<super::Pause>,
    pub cost: f64,
    pub time: Duration,
    pub last_activity: Option<Time>,
}

/// Also an entry of `--status --json`.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CodonOverview {
    pub id: CodonId,
    pub name: String,
    pub state: CodonState,
    pub cost: f64,
    pub seconds: f64,
    pub failure: Option<String>,
}

impl Attempt {
    pub(super) fn state(&self) -> CodonState {
        let Some(ending) = self.ending() else { return CodonState::Running };
        match ending.verdict {
            _ if ending.not_run => CodonState::NotRun,
            Verdict::Completed if ending.budget_exceeded.is_some() => CodonState::StoppedByBudget,
            Verdict::Completed => CodonState::Completed,
            Verdict::Skipped => CodonState::Skipped,
            Verdict::Failed(_) => CodonState::Failed,
            Verdict::Ignored(_) => CodonState::Ignored,
            Verdict::Interrupted(_) => CodonState::Interrupted,
        }
    }

    /// Where no process is at work on it, so that it cannot be running.
    pub(super) fn state_at_rest(&self) -> CodonState {
        if self.ending.is_some() { self.state() } else { CodonState::Interrupted }
    }

    /// Why it failed or was interrupted.
    pub(super) fn cause(&self) -> Option<String> {
        self.verdict().and_then(Verdict::failure).map(|failure| failure.message.clone())
    }
}

impl History {
    /// `now` is `None` where no process is at work, so that an open run's clock has stopped.
    pub fn overview(&self, now: Option<Time>) -> Overview {
        let until = now.unwrap_or(self.last_fact);
        let mut seen = HashSet::new();
        let newest = self.line().filter(|attempt| seen.insert(attempt.codon_id()));
        let mut codons: Vec<_> = newest
            .map(|attempt| CodonOverview {
                id: attempt.codon_id(),
                name: attempt.opening.name.clone(),
                state: if now.is_some() { attempt.state() } else { attempt.state_at_rest() },
                cost: self.ledger.of_codon(&attempt.codon_id()),
                seconds: (attempt.progress.used.time + attempt.duration(until)).as_secs_f64(),
                failure: attempt.cause(),
            })
            .collect();
        codons.reverse();
        let last = self.head().filter(|head| head.run + 1 == self.runs.len());
        Overview {
            status: self.runs.last().map(|run| run.status),
            codons,
            ends_with_codon: last.is_some(),
            pause: self.runs.last().and_then(|run| run.pause.clone()),
            cost: self.ledger.total(),
            time: self.run_time(until),
            last_activity: self.runs.last().map(|_| self.last_fact),
        }
    }
}

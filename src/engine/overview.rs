//! An overview of an execution from its history alone, for `--status` and the web page, which load
//! no plan.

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
    /// The codon that the newest run was at work on when it was last heard of.
    pub open_codon: Option<CodonId>,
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
            _ if self.reopened => CodonState::Interrupted,
            Verdict::Completed if self.reached_a_limit() && !self.has_answered() => {
                CodonState::StoppedByBudget
            }
            Verdict::Completed => CodonState::Completed,
            Verdict::Skipped if self.passed_over().is_some() => CodonState::PassedOver,
            Verdict::Skipped => CodonState::Skipped,
            Verdict::Failed(_) => CodonState::Failed,
            Verdict::Ignored(_) => CodonState::Ignored,
            Verdict::Interrupted(_) => CodonState::Interrupted,
        }
    }

    /// The state when no process runs the execution: an open attempt counts as interrupted.
    pub(super) fn state_when_stopped(&self) -> CodonState {
        if self.ending.is_some() { self.state() } else { CodonState::Interrupted }
    }

    /// Why it failed or was interrupted.
    pub(super) fn cause(&self) -> Option<String> {
        self.verdict().and_then(Verdict::failure).map(|failure| failure.message.clone())
    }
}

impl History {
    /// `now` is `None` if no process runs the execution. An open run's clock then stops at its last
    /// fact.
    pub fn overview(&self, now: Option<Time>) -> Overview {
        let until = now.unwrap_or(self.last_fact);
        let codons = (self.newest_attempts_in_order().into_iter())
            .map(|attempt| CodonOverview {
                id: attempt.codon_id(),
                name: attempt.start.name.clone(),
                state: if now.is_some() { attempt.state() } else { attempt.state_when_stopped() },
                cost: self.ledger.of_codon(&attempt.codon_id()),
                seconds: (attempt.progress.used.time + attempt.duration(until)).as_secs_f64(),
                failure: attempt.cause(),
            })
            .collect();
        let open = self
            .of_current_run()
            .next()
            .filter(|last| last.state_when_stopped() == CodonState::Interrupted);
        Overview {
            status: self.runs.last().map(|run| run.status),
            codons,
            open_codon: open.map(Attempt::codon_id),
            cost: self.ledger.total(),
            time: self.run_time(until),
            last_activity: self.runs.last().map(|_| self.last_fact),
        }
    }
}

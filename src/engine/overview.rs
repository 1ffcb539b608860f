//! An execution as its history alone tells it, for those who look on and have no plan.

use std::collections::HashSet;
use std::time::Duration;

use super::fact::Verdict;
use super::history::{Attempt, History};
use crate::protocol::{CodonId, RowState, RunStatus, Sha, Time};

#[derive(Debug, Clone, PartialEq)]
pub struct Overview {
    /// Of the newest run. `Running` also after a crash that no later start has noticed.
    pub status: Option<RunStatus>,
    /// The newest attempt of each codon on the current line, oldest first.
    pub codons: Vec<CodonOverview>,
    /// Whether the last of them belongs to the newest run.
    pub ends_with_codon: bool,
    /// Whether the last of them was interrupted by a limit that pauses.
    pub is_paused: bool,
    pub cost: f64,
    pub time: Duration,
    pub last_activity: Option<Time>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CodonOverview {
    pub id: CodonId,
    pub name: String,
    pub state: RowState,
    pub cost: f64,
    pub time: Duration,
    pub failure: Option<String>,
}

/// The two commits between which a codon's changes lie, its rig's included.
#[derive(Debug, Clone, PartialEq)]
pub struct Span {
    pub codon: CodonId,
    /// `None` if nothing was tracked before it.
    pub from: Option<Sha>,
    /// `None` if it has not reached a checkpoint of its own.
    pub to: Option<Sha>,
    /// False if `to` is from before its end.
    pub is_final: bool,
}

impl Attempt {
    pub(super) fn state(&self) -> RowState {
        let Some(ending) = self.ending() else { return RowState::Running };
        match ending.verdict {
            _ if ending.not_run => RowState::NotRun,
            Verdict::Completed if ending.budget_exceeded.is_some() => RowState::StoppedByBudget,
            Verdict::Completed => RowState::Completed,
            Verdict::Skipped => RowState::Skipped,
            Verdict::Failed(_) => RowState::Failed,
            Verdict::Ignored(_) => RowState::Ignored,
            Verdict::Interrupted(_) => RowState::Interrupted,
        }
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
                state: match attempt.state() {
                    RowState::Running if now.is_none() => RowState::Interrupted,
                    state => state,
                },
                cost: self.ledger.of_codon(&attempt.codon_id()),
                time: attempt.progress.used.time + attempt.duration(until),
                failure: attempt.verdict().and_then(Verdict::failure).map(|it| it.message.clone()),
            })
            .collect();
        codons.reverse();
        let last = self.head().filter(|head| head.run + 1 == self.runs.len());
        Overview {
            status: self.runs.last().map(|run| run.status),
            codons,
            ends_with_codon: last.is_some(),
            is_paused: last.and_then(Attempt::ending).is_some_and(|ending| {
                matches!(ending.verdict, Verdict::Interrupted(_))
                    && ending.budget_exceeded.is_some()
            }),
            cost: self.ledger.total(),
            time: self.run_time(until),
            last_activity: self.runs.last().map(|_| self.last_fact),
        }
    }

    /// Of the codon's newest attempt on the current line, together with the tries that led to it.
    /// A loop's codon without `#N` means its newest iteration.
    pub fn span(&self, codon: &str) -> Option<Span> {
        let is_named = |it: &&Attempt| *it.codon_id() == *codon || *it.slot().codon == *codon;
        let newest = self.line().find(is_named)?;
        let tries = self.line_from(Some(newest.id)).take_while(|it| it.slot().is(newest.slot()));
        let first = tries.clone().last()?;
        let before = first.parent.map(|parent| &self[parent]);
        // The baseline holds what earlier codons made before anything tracked it.
        let baseline = first.tracking.as_ref().and_then(|tracking| tracking.baseline.clone());
        let from = baseline.or_else(|| before?.files.clone());
        let inherited = before.and_then(|before| before.tip.as_ref());
        let to = newest.tip.clone().filter(|tip| Some(tip) != inherited);
        let is_final = newest.final_checkpoint.is_some();
        Some(Span { codon: newest.codon_id(), from, to, is_final })
    }
}

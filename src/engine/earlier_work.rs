//! What earlier codons did, for the digest in a codon's prompt and for `autoMemory`.

use std::path::PathBuf;
use std::sync::Arc;

use super::Engine;
use super::attempt::Attempt;
use super::fact::{AttemptId, Verdict};
use super::summary::CodonResult;
use crate::hank::plan::Codon;
use crate::protocol::{CodonId, Purpose, Sha};

/// More would not fit in a digest, and the cost of starting a codon must not grow with the run.
const ATTEMPTS_LOOKED_AT: usize = 24;

/// A codon that ran before, with all its tries. The lists are newest first.
#[derive(Debug, Clone)]
pub struct Predecessor {
    pub id: CodonId,
    pub outcome: &'static str,
    /// Relative to the execution directory.
    pub logs: Vec<PathBuf>,
    /// The commits before and after the agent's work.
    pub spans: Vec<(Option<Sha>, Sha)>,
}

pub struct UnreviewedWork {
    /// The codon that ran last. Its model writes the notes.
    pub codon: Arc<Codon>,
    /// Oldest first, each with its log.
    pub attempts: Vec<(CodonResult, PathBuf)>,
}

impl Engine {
    /// For the prompt of `codon`, if it follows the attempt `after`. Newest first.
    pub(super) fn predecessors_of(
        &self,
        codon: &Codon,
        after: Option<AttemptId>,
    ) -> Vec<Predecessor> {
        let has_digest = codon.context.is_some() && !codon.continues_previous;
        let line = self.history.line_from(after.filter(|_| has_digest)).take(ATTEMPTS_LOOKED_AT);
        let passed = line.filter(|attempt| {
            attempt.session.is_some()
                && (attempt.is_done() || attempt.verdict() == Some(&Verdict::Skipped))
        });
        let predecessor = |attempt: &Attempt| {
            let tries = || self.history.tries(attempt.id);
            Predecessor {
                id: attempt.codon_id(),
                outcome: self.codon_result(attempt.id).state.label(),
                logs: tries().map(|one| one.start.log.clone()).collect(),
                spans: tries().filter_map(|one| self.history.agent_span(one)).collect(),
            }
        };
        passed.map(predecessor).collect()
    }

    /// The attempts since a model last wrote notes, those that failed or were rolled back included.
    pub fn unreviewed_work(&self) -> Option<UnreviewedWork> {
        let is_new = |attempt: &&Attempt| {
            attempt.spendings.iter().all(|spending| spending.purpose != Some(Purpose::Memory))
        };
        let new = self.history.attempts.iter().rev().take_while(is_new);
        let worked: Vec<_> = new.filter(|attempt| attempt.session.is_some()).collect();
        let codon = worked
            .iter()
            .filter_map(|attempt| self.route.find(attempt.slot()))
            .find(|it| it.codon.agent().is_some())?
            .codon
            .clone();
        let attempts =
            worked.iter().rev().map(|it| (self.codon_result(it.id), it.start.log.clone()));
        Some(UnreviewedWork { codon, attempts: attempts.collect() })
    }
}

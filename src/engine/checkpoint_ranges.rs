//! The commits between which each attempt's changes lie, for `--diff` and the web page.

use super::attempt::Attempt;
use super::history::History;
use crate::protocol::{Changes, CheckpointType, CheckpointView, CodonId, Sha};

/// A codon's changes, its rig's included.
#[derive(Debug, Clone, PartialEq)]
pub struct CodonChanges {
    pub codon: CodonId,
    /// `None` if it has not reached a checkpoint of its own.
    pub changes: Option<Changes>,
    /// False if they end before the codon did.
    pub is_final: bool,
}

impl History {
    /// The changes of the codon's newest attempt on the current line. A loop's codon without `#N`
    /// means its newest iteration.
    pub fn changes_of(&self, codon: &str) -> Option<CodonChanges> {
        let is_named = |it: &&Attempt| *it.codon_id() == *codon || *it.slot().codon == *codon;
        let newest = self.line().find(is_named)?;
        let (changes, is_final) = (self.changes_up_to(newest), newest.final_checkpoint.is_some());
        Some(CodonChanges { codon: newest.codon_id(), changes, is_final })
    }

    /// The changes of the attempt, and of the tries that led to it.
    pub(super) fn changes_up_to(&self, last: &Attempt) -> Option<Changes> {
        let first =
            self.line_from(Some(last.id)).take_while(|it| it.slot().is(last.slot())).last()?;
        let inherited = first.parent.and_then(|parent| self[parent].tip.as_ref());
        let to = last.tip.clone().filter(|tip| Some(tip) != inherited)?;
        Some(Changes { from: self.files_before(first), to })
    }

    /// On the current line.
    pub fn newest_checkpoint(&self) -> Option<&Sha> {
        self.line().next()?.tip.as_ref()
    }

    fn files_before(&self, attempt: &Attempt) -> Option<Sha> {
        // The baseline holds what earlier codons made before anything tracked it.
        let baseline = attempt.tracking.as_ref().and_then(|it| it.baseline.clone());
        baseline.or_else(|| self[attempt.parent?].files.clone())
    }

    /// The commits before and after its agent's work.
    pub(super) fn agent_span(&self, attempt: &Attempt) -> Option<(Option<Sha>, Sha)> {
        let last =
            self.checkpoints_of(attempt).pop().filter(|it| it.r#type != CheckpointType::RigSetup);
        last.map(|it| (it.changes.from, it.changes.to))
    }

    /// Oldest first.
    pub(super) fn checkpoints_of(&self, attempt: &Attempt) -> Vec<CheckpointView> {
        let prepared_by = attempt.start.prepared_by;
        let mut from = if prepared_by.is_some() && prepared_by != attempt.parent {
            attempt.rig_checkpoint.clone()
        } else {
            self.files_before(attempt)
        };
        // A reused rig checkpoint is listed only with the attempt that ran the rig.
        (attempt.checkpoints())
            .filter(|(kind, _)| prepared_by.is_none() || *kind != CheckpointType::RigSetup)
            .map(|(kind, sha)| CheckpointView {
                r#type: kind,
                changes: Changes { from: from.replace(sha.clone()), to: sha.clone() },
            })
            .collect()
    }
}

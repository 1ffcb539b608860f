//! The commits between which each attempt's changes lie, and whether a rollback undid it. `--diff`
//! and the web page need these, and no event has them.

use std::collections::HashSet;

use serde::Serialize;

use super::attempt::Attempt;
use super::history::History;
use crate::protocol::{CheckpointType, CodonId, CodonState, RunId, Sha};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lineage {
    run_id: RunId,
    /// Its place among the attempts of its run, from 0.
    index: usize,
    name: String,
    rolled_back: bool,
    state: CodonState,
    /// Oldest first.
    checkpoints: Vec<CheckpointRange>,
}

#[derive(Debug, Serialize)]
struct CheckpointRange {
    r#type: CheckpointType,
    sha: Sha,
    /// The files as the step found them. `None` if nothing was tracked yet.
    from: Option<Sha>,
}

/// The two commits between which a codon's changes lie, its rig's included.
#[derive(Debug, Clone, PartialEq)]
pub struct CommitRange {
    pub codon: CodonId,
    /// `None` if nothing was tracked before it.
    pub from: Option<Sha>,
    /// `None` if it has not reached a checkpoint of its own.
    pub to: Option<Sha>,
    /// False if `to` is from before its end.
    pub is_final: bool,
}

impl History {
    /// Oldest first.
    pub fn lineage(&self) -> Vec<Lineage> {
        let line: HashSet<_> = self.line().map(|attempt| attempt.id).collect();
        let runs = self.attempts.chunk_by(|one, other| one.run == other.run);
        runs.flat_map(|attempts| attempts.iter().enumerate())
            .map(|(index, attempt)| Lineage {
                run_id: self.run_of(attempt).id.clone(),
                index,
                name: attempt.start.name.clone(),
                rolled_back: !line.contains(&attempt.id),
                state: attempt.state(),
                checkpoints: self.links(attempt),
            })
            .collect()
    }

    /// The range of the codon's newest attempt on the current line, with the tries that led to it.
    /// A loop's codon without `#N` means its newest iteration.
    pub fn span(&self, codon: &str) -> Option<CommitRange> {
        let is_named = |it: &&Attempt| *it.codon_id() == *codon || *it.slot().codon == *codon;
        let newest = self.line().find(is_named)?;
        let tries = self.line_from(Some(newest.id)).take_while(|it| it.slot().is(newest.slot()));
        let first = tries.clone().last()?;
        let inherited = first.parent.and_then(|parent| self[parent].tip.as_ref());
        let to = newest.tip.clone().filter(|tip| Some(tip) != inherited);
        let is_final = newest.final_checkpoint.is_some();
        Some(CommitRange { codon: newest.codon_id(), from: self.files_before(first), to, is_final })
    }

    fn files_before(&self, attempt: &Attempt) -> Option<Sha> {
        // The baseline holds what earlier codons made before anything tracked it.
        let baseline = attempt.tracking.as_ref().and_then(|it| it.baseline.clone());
        baseline.or_else(|| self[attempt.parent?].files.clone())
    }

    /// The commits before and after its agent's work.
    pub(super) fn agent_span(&self, attempt: &Attempt) -> Option<(Option<Sha>, Sha)> {
        let last = self.links(attempt).pop().filter(|link| link.r#type != CheckpointType::RigSetup);
        last.map(|link| (link.from, link.sha))
    }

    fn links(&self, attempt: &Attempt) -> Vec<CheckpointRange> {
        let prepared_by = attempt.start.prepared_by;
        let mut from = if prepared_by.is_some() && prepared_by != attempt.parent {
            attempt.rig_checkpoint.clone()
        } else {
            self.files_before(attempt)
        };
        // A reused rig checkpoint is listed only with the attempt that ran the rig.
        (attempt.checkpoints())
            .filter(|(kind, _)| prepared_by.is_none() || *kind != CheckpointType::RigSetup)
            .map(|(kind, sha)| CheckpointRange {
                r#type: kind,
                sha: sha.clone(),
                from: from.replace(sha.clone()),
            })
            .collect()
    }
}

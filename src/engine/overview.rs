//! An execution as its history alone tells it, for those who look on and have no plan.

use super::history::{Attempt, History};
use crate::protocol::{CodonId, Sha};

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

impl History {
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

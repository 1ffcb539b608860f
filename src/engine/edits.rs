//! Edits to the part of a hank that an execution has left behind, and the way back to them.

use std::collections::HashSet;

use super::fact::{Cursor, Slot};
use super::{Engine, Rerun};

impl Engine {
    /// For each codon that has not run as it is now written: its first such slot, and a sentence
    /// that says so. In the order of the plan.
    pub(super) fn edits_behind(&self) -> Vec<(Slot, String)> {
        let mut seen = HashSet::new();
        let mut edits = Vec::new();
        for attempt in self.history.line().filter(|attempt| seen.insert(attempt.codon_id())) {
            if let Some(place) = self.route.find(attempt.slot())
                && attempt.succeeded()
                && attempt
                    .opening
                    .fingerprint
                    .as_ref()
                    .is_some_and(|then| *then != place.codon.fingerprint)
            {
                edits.push((
                    self.route.slot_of(place),
                    format!("Codon {} has changed since it completed.", place.codon.id),
                ));
            }
        }
        let reached = self.next_slot().map(|slot| self.route.place(&slot).order());
        for slot in
            self.route.slots(&self.history).into_iter().filter(|slot| !seen.contains(&slot.id()))
        {
            if reached.is_none_or(|reached| self.route.place(&slot).order() < reached) {
                let edit = format!(
                    "Codon {} lies before the point that this execution has reached, and has not run.",
                    slot.codon
                );
                edits.push((slot, edit));
            }
        }
        edits.sort_by_key(|(slot, _)| self.route.place(slot).order());
        let mut named = HashSet::new();
        edits.retain(|(slot, _)| named.insert(slot.codon.clone()));
        edits
    }

    /// Where `--from` or `--rerun-changed` asks to roll back to, if there is anything to undo.
    pub(super) fn rerun_point(&self) -> Result<Option<Cursor>, String> {
        let slot = match &self.options.rerun {
            None => None,
            Some(Rerun::Changed) => self.edits_behind().into_iter().next().map(|(slot, _)| slot),
            Some(Rerun::From(name)) => Some(
                self.route
                    .named(name)
                    .ok_or_else(|| format!("--from: the hank has no codon or loop {name}"))?,
            ),
        };
        let Some(slot) = slot else { return Ok(None) };
        let order = self.route.place(&slot).order();
        let before = self.history.line().find(|attempt| {
            attempt.is_done()
                && self.route.find(attempt.slot()).is_some_and(|place| place.order() < order)
        });
        let cursor = before.map_or(Cursor::Beginning, |attempt| Cursor::After(attempt.id));
        let is_next =
            self.route.next_from(cursor, &self.history).is_some_and(|next| next.is(&slot));
        if !is_next && self.options.rerun != Some(Rerun::Changed) {
            return Err(format!("--from: this execution has not reached codon {}", slot.id()));
        }
        Ok(Some(cursor).filter(|cursor| cursor.attempt() != self.history.position.head))
    }
}

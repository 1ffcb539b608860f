//! Edits to the part of a hank that an execution has left behind, and the way back to them.

use std::collections::HashSet;

use super::fact::Cursor;
use super::{Engine, Rerun};

/// A position in the plan, as `Place::order` gives it.
type Order = (usize, u32, usize);
const END: Order = (usize::MAX, 0, 0);

impl Engine {
    /// For each codon that has not run as it is now written: where that first shows, and a sentence
    /// that says so. In the order of the plan.
    pub(super) fn edits_behind(&self) -> Vec<(Order, String)> {
        let reached = self.next_slot().map_or(END, |slot| self.route.place(&slot).order());
        let mut seen = HashSet::new();
        let newest: Vec<_> =
            self.history.line().filter(|attempt| seen.insert(attempt.codon_id())).collect();
        let mut edits = Vec::new();
        let mut following = reached;
        // A resume comes back to whatever follows the newest attempt that is done.
        let mut is_passed = false;
        for attempt in &newest {
            let place = self.route.find(attempt.slot());
            following = place.map_or(following, |place| place.order());
            let (id, then) = (&attempt.slot().codon, attempt.opening.fingerprint.as_ref());
            is_passed |= attempt.is_done();
            let ended = if attempt.succeeded() { "completed" } else { "ended" };
            let edit = match place {
                None if attempt.succeeded() => {
                    format!("Codon {id} has been removed or moved since it completed.")
                }
                _ if !is_passed => continue,
                Some(place) if then.is_some_and(|then| *then != place.codon.fingerprint) => {
                    format!("Codon {id} has changed since it {ended}.")
                }
                _ => continue,
            };
            edits.push((following, id.clone(), edit));
        }
        // These hold the further iterations of a loop whose limit was raised.
        let successors = (newest.iter())
            .filter(|attempt| attempt.settled && self.route.find(attempt.slot()).is_some())
            .filter_map(|attempt| self.route.next_from(Cursor::After(attempt.id), &self.history));
        for slot in self.route.slots(&self.history).into_iter().chain(successors) {
            let (order, id) = (self.route.place(&slot).order(), slot.id());
            if order < reached && !seen.contains(&id) {
                let edit = format!(
                    "Codon {id} lies before the point that this execution has reached, and has not run."
                );
                edits.push((order, slot.codon, edit));
            }
        }
        edits.sort_by_key(|(order, ..)| *order);
        let mut named = HashSet::new();
        edits.retain(|(_, id, _)| named.insert(id.clone()));
        edits.into_iter().map(|(order, _, edit)| (order, edit)).collect()
    }

    /// Where `--from` or `--rerun-changed` asks to roll back to, if there is anything to undo.
    pub(super) fn rerun_point(&self) -> Result<Option<Cursor>, String> {
        let cursor = match &self.options.rerun {
            None => None,
            Some(Rerun::Changed) => {
                self.edits_behind().first().map(|(order, _)| self.before(*order))
            }
            Some(Rerun::From(name)) => Some(self.before_codon(name)?),
        };
        Ok(cursor.filter(|cursor| cursor.attempt() != self.history.position.head))
    }

    fn before_codon(&self, name: &str) -> Result<Cursor, String> {
        let Some(slot) = self.route.named(name) else {
            let ids: Vec<_> = self.route.plan.items.iter().map(|item| &**item.id()).collect();
            return Err(format!(
                "--from: the hank has no codon or loop {name}. Give an id, such as {}",
                ids[..ids.len().min(10)].join(", ")
            ));
        };
        let cursor = self.before(self.route.place(&slot).order());
        match self.route.next_from(cursor, &self.history) {
            Some(next) if next.is(&slot) => Ok(cursor),
            _ => Err(format!(
                "--from: this execution has not reached codon {}. Name an earlier one, or leave --from out",
                slot.id()
            )),
        }
    }

    fn before(&self, order: Order) -> Cursor {
        let before = self.history.line().find(|attempt| {
            attempt.is_done()
                && self.route.find(attempt.slot()).is_some_and(|place| place.order() < order)
        });
        before.map_or(Cursor::Beginning, |attempt| Cursor::After(attempt.id))
    }
}

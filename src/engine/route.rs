//! The order of a plan's slots. It is worked out from the hank as it is now, never stored, so a
//! resume sees the author's edits.

use std::collections::HashMap;
use std::sync::Arc;

use super::attempt::Attempt;
use super::fact::{Cursor, Slot};
use super::history::History;
use crate::hank::plan::{Codon, Item, Loop, Plan, Termination};
use crate::protocol::{CodonId, ItemId, LoopContext};

pub struct Route {
    pub plan: Arc<Plan>,
    /// For each codon, the index of its item and its own index there.
    places: HashMap<ItemId, (usize, usize)>,
}

/// A slot, found in the plan.
#[derive(Clone, Copy)]
pub struct Place<'plan> {
    pub item_index: usize,
    pub codon_index: usize,
    pub codon: &'plan Arc<Codon>,
    pub within: Option<(&'plan Loop, u32)>,
}

impl Place<'_> {
    /// Sorts slots in the order in which they run.
    pub fn order(&self) -> (usize, u32, usize) {
        (self.item_index, self.within.map_or(0, |(_, iteration)| iteration), self.codon_index)
    }

    pub fn ends_iteration(&self) -> bool {
        self.within.is_some_and(|(repeated, _)| self.codon_index + 1 == repeated.codons.len())
    }

    pub fn in_last_iteration(&self) -> bool {
        self.within.is_some_and(
            |(repeated, iteration)| matches!(repeated.until, Termination::Iterations(limit) | Termination::CommandSucceeds { limit, .. } if iteration + 1 >= limit),
        )
    }

    pub fn waits_for_full_context(&self) -> bool {
        self.within
            .is_some_and(|(repeated, _)| matches!(repeated.until, Termination::ContextExceeded))
    }
}

impl Route {
    pub fn new(plan: Arc<Plan>) -> Self {
        let places = plan.items.iter().enumerate().flat_map(|(item_index, item)| {
            item.codons()
                .iter()
                .enumerate()
                .map(move |(index, codon)| (codon.id.clone(), (item_index, index)))
        });
        Self { places: places.collect(), plan }
    }

    /// `None` if an edit has removed the codon, or moved it into or out of its loop.
    pub fn find(&self, slot: &Slot) -> Option<Place<'_>> {
        let &(item_index, codon_index) = self.places.get(&slot.codon)?;
        let item = self.plan.items.get(item_index).filter(|item| item.id() == slot.item())?;
        let within = match item {
            Item::Loop(repeated) => Some((repeated, slot.iteration()?)),
            Item::Codon(_) => None,
        };
        Some(Place { item_index, codon_index, codon: &item.codons()[codon_index], within })
    }

    /// The first slot of a codon or a loop, or the slot with this runtime id.
    pub fn named(&self, name: &str) -> Option<Slot> {
        let of_codon = |id: &str, iteration| {
            let &(item_index, codon_index) = self.places.get(&ItemId::from(id))?;
            self.slot(item_index, codon_index, iteration)
        };
        let of_loop =
            || self.slot(self.plan.items.iter().position(|item| **item.id() == *name)?, 0, 0);
        of_codon(name, 0).or_else(of_loop).or_else(|| {
            let (id, iteration) = CodonId::split(name)?;
            of_codon(id, iteration).filter(|slot| slot.within.is_some())
        })
    }

    /// Panics if the slot is not in this plan.
    pub fn place(&self, slot: &Slot) -> Place<'_> {
        self.find(slot).expect("the slot came from this plan")
    }

    pub fn next(&self, history: &History) -> Option<Slot> {
        self.next_from(history.position.cursor, history)
    }

    pub fn next_from(&self, cursor: Cursor, history: &History) -> Option<Slot> {
        let last = match cursor {
            Cursor::Beginning => None,
            Cursor::After(id) | Cursor::Accepted(id) => Some(id),
            Cursor::Prepared(id) => match self.find(history[id].slot()) {
                Some(place) => return Some(self.slot_of(place)),
                None => history[id].parent,
            },
        };
        let still_planned = history
            .line_from(last)
            .filter(|attempt| Some(attempt.id) == last || attempt.is_done())
            .find_map(|attempt| Some((attempt, self.find(attempt.slot())?)));
        match still_planned {
            Some((attempt, place)) => self.after(place, attempt.ended_loop),
            None => self.slot(0, 0, 0),
        }
    }

    /// The newest attempts of whatever comes just before `slot`, newest first.
    pub fn predecessors<'a>(
        &self,
        slot: &Slot,
        history: &'a History,
    ) -> impl Iterator<Item = &'a Attempt> + use<'a> {
        let place = self.place(slot);
        let (previous_slot, previous_item) = match (place.within, place.codon_index) {
            (Some((repeated, iteration @ 1..)), 0) => {
                (self.slot(place.item_index, repeated.codons.len() - 1, iteration - 1), None)
            }
            (Some((_, iteration)), index @ 1..) => {
                (self.slot(place.item_index, index - 1, iteration), None)
            }
            _ => (
                None,
                place.item_index.checked_sub(1).map(|index| self.plan.items[index].id().clone()),
            ),
        };
        // A loop may have ended on any of its codons, so the history says which slot was its last.
        let previous = previous_slot.or_else(|| {
            let item = previous_item?;
            history
                .line()
                .find(|attempt| *attempt.slot().item() == item)
                .map(|attempt| attempt.slot().clone())
        });
        history
            .line()
            .filter(move |attempt| previous.as_ref().is_some_and(|slot| attempt.slot().is(slot)))
    }

    /// The flat plan that clients see: each loop up to the iteration that it has reached.
    pub fn slots(&self, history: &History) -> Vec<Slot> {
        // For each item: its last iteration, and the codon at which that one was cut short.
        let mut reached: HashMap<usize, (u32, Option<usize>)> = HashMap::new();
        let upcoming =
            self.next(history).filter(|_| history.head().is_none_or(|head| head.finalized));
        let known = upcoming.iter().map(|slot| (slot, false));
        for (slot, cut) in
            known.chain(history.line().map(|attempt| (attempt.slot(), attempt.ended_loop)))
        {
            if let Some((place, iteration)) = self.find(slot).zip(slot.iteration()) {
                let here = (iteration, cut.then_some(place.codon_index));
                let furthest = reached.entry(place.item_index).or_insert(here);
                if iteration > furthest.0 {
                    *furthest = here;
                }
            }
        }
        let mut slots = Vec::new();
        for (item_index, item) in self.plan.items.iter().enumerate() {
            let (last, cut) = reached.get(&item_index).copied().unwrap_or_default();
            for iteration in 0..=last {
                let count = cut
                    .filter(|_| iteration == last)
                    .map_or(item.codons().len(), |index| index + 1);
                slots
                    .extend((0..count).filter_map(|index| self.slot(item_index, index, iteration)));
            }
        }
        slots
    }

    pub fn slot_of(&self, place: Place<'_>) -> Slot {
        let within = place.within.map(|(repeated, iteration)| LoopContext {
            loop_id: repeated.id.clone(),
            iteration,
            codon_index_in_loop: place.codon_index,
        });
        Slot { codon: place.codon.id.clone(), within }
    }

    fn after(&self, place: Place<'_>, ended_loop: bool) -> Option<Slot> {
        match place.within.filter(|_| !ended_loop) {
            Some((_, iteration)) if !place.ends_iteration() => {
                self.slot(place.item_index, place.codon_index + 1, iteration)
            }
            Some((_, iteration)) if !place.in_last_iteration() => {
                self.slot(place.item_index, 0, iteration + 1)
            }
            _ => self.slot(place.item_index + 1, 0, 0),
        }
    }

    fn slot(&self, item_index: usize, codon_index: usize, iteration: u32) -> Option<Slot> {
        let item = self.plan.items.get(item_index)?;
        let within = match item {
            Item::Loop(repeated) => Some((repeated, iteration)),
            Item::Codon(_) => None,
        };
        Some(self.slot_of(Place {
            item_index,
            codon_index,
            codon: item.codons().get(codon_index)?,
            within,
        }))
    }
}

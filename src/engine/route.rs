//! The order of a plan's slots. It is worked out from the hank as it is now, never stored, so a
//! resume sees the author's edits.

use std::collections::HashMap;
use std::sync::Arc;

use super::attempt::Attempt;
use super::fact::{AttemptId, Cursor, Slot};
use super::history::History;
pub use super::place::{InLoop, Order, Place};
use crate::hank::plan::{Item, Plan};
use crate::protocol::{CodonId, ItemId};

pub struct Route {
    pub plan: Arc<Plan>,
    /// For each codon and loop, the index of its top-level item, then its index in each loop.
    addresses: HashMap<ItemId, Vec<usize>>,
}

/// How far one run of a loop has come.
#[derive(Clone, Copy, Default)]
struct Reached {
    iteration: u32,
    /// The item at which that iteration was cut short.
    left_at: Option<usize>,
}

impl Route {
    pub fn new(plan: Arc<Plan>) -> Self {
        fn add(items: &[Item], outer: &[usize], addresses: &mut HashMap<ItemId, Vec<usize>>) {
            for (index, item) in items.iter().enumerate() {
                let address = [outer, &[index]].concat();
                if let Item::Loop(repeated) = item {
                    add(&repeated.items, &address, addresses);
                }
                addresses.insert(item.id().clone(), address);
            }
        }
        let mut addresses = HashMap::new();
        add(&plan.items, &[], &mut addresses);
        Self { addresses, plan }
    }

    /// `None` if an edit has removed the codon, or moved it into or out of a loop.
    pub fn find(&self, slot: &Slot) -> Option<Place<'_>> {
        let place = self.first_of(&slot.codon, &Vec::from_iter(slot.iterations()))?;
        let loops = place.loops();
        let has_its_loops =
            loops.iter().map(|it| &it.repeated.id).eq(slot.loops().map(|it| &it.loop_id));
        (place.codon.id == slot.codon && has_its_loops).then_some(place)
    }

    /// The first slot of a codon or a loop, whose id may be followed by iterations.
    pub fn named(&self, name: &str) -> Option<Slot> {
        let (mut id, mut iterations) = (name, Vec::new());
        loop {
            if let Some(place) = self.first_of(&id.into(), &iterations) {
                return (iterations.len() <= place.loops().len()).then(|| place.slot());
            }
            let (rest, iteration) = CodonId::split(id)?;
            iterations.insert(0, iteration);
            id = rest;
        }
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
                Some(place) => return Some(place.slot()),
                None => history[id].parent,
            },
        };
        let still_planned = history
            .line_from(last)
            .filter(|attempt| Some(attempt.id) == last || attempt.is_done())
            .find_map(|attempt| Some((attempt, self.find(attempt.slot())?)));
        let next = match still_planned {
            Some((attempt, place)) => self.after(place, attempt.loops_left),
            None => self.descend(0, |_| (0, 0)),
        };
        next.map(|place| place.slot())
    }

    /// The attempts of whatever comes just before `slot`, on the line from `head`, newest first.
    pub fn predecessors<'a>(
        &self,
        slot: &Slot,
        head: Option<AttemptId>,
        history: &'a History,
    ) -> impl Iterator<Item = &'a Attempt> + use<'a> {
        // A loop may have ended on any of its codons, so the history says which slot was its last.
        let previous = self.item_before(self.place(slot)).and_then(|id| {
            let mut slots = history.line_from(head).map(Attempt::slot);
            slots.find(|slot| slot.id() == id || slot.loop_ids().contains(&id))
        });
        history
            .line_from(head)
            .filter(move |attempt| previous.is_some_and(|slot| attempt.slot().is(slot)))
    }

    /// The flat plan that clients see: each loop up to the iteration that it has reached.
    pub fn slots(&self, history: &History) -> Vec<Slot> {
        let mut reached: HashMap<CodonId, Reached> = HashMap::new();
        let upcoming =
            self.next(history).filter(|_| history.head().is_none_or(|head| head.finalized));
        let past = history.line().map(|attempt| (attempt.slot(), attempt.loops_left));
        for (slot, left) in upcoming.iter().map(|slot| (slot, 0)).chain(past) {
            let Some(place) = self.find(slot) else { continue };
            let loops = place.loops();
            for (depth, &InLoop { iteration, index, .. }) in loops.iter().enumerate() {
                let here =
                    Reached { iteration, left_at: (depth + left >= loops.len()).then_some(index) };
                let furthest = reached.entry(place.loop_id(depth)).or_insert(here);
                if iteration > furthest.iteration {
                    *furthest = here;
                }
            }
        }
        let mut slots = Vec::new();
        for (item_index, item) in self.plan.items.iter().enumerate() {
            add_slots(item_index, item, &[], &reached, &mut slots);
        }
        slots
    }

    /// The id, with its iterations, of the codon or loop that runs just before `place`.
    fn item_before(&self, place: Place<'_>) -> Option<CodonId> {
        let mut loops = place.loops();
        while let Some(InLoop { repeated, iteration, index }) = loops.pop() {
            let (iteration, item) = match (iteration, index) {
                (0, 0) => continue,
                (_, 0) => (iteration - 1, repeated.items.last()?),
                _ => (iteration, &repeated.items[index - 1]),
            };
            let iterations = loops.iter().map(|it| it.iteration).chain([iteration]);
            return Some(CodonId::in_loops(item.id(), iterations));
        }
        Some(CodonId::from(&**self.plan.items[place.item_index.checked_sub(1)?].id()))
    }

    fn after(&self, place: Place<'_>, loops_left: usize) -> Option<Place<'_>> {
        let mut loops = place.loops_going_on(loops_left);
        match loops.last_mut() {
            Some(it) if it.is_last_item() => (it.iteration, it.index) = (it.iteration + 1, 0),
            Some(it) => it.index += 1,
            None => return self.descend(place.item_index + 1, |_| (0, 0)),
        }
        self.descend(place.item_index, |depth| {
            loops.get(depth).map_or((0, 0), |it| (it.iteration, it.index))
        })
    }

    /// The codon with this id, or the first one of the loop with it. Iterations that are not given
    /// are 0.
    fn first_of(&self, id: &ItemId, iterations: &[u32]) -> Option<Place<'_>> {
        let (&item_index, indexes) = self.addresses.get(id)?.split_first()?;
        self.descend(item_index, |depth| {
            (iterations.get(depth).copied().unwrap_or(0), indexes.get(depth).copied().unwrap_or(0))
        })
    }

    /// Goes from a top-level item down to a codon. `choose` gives the iteration and the index for
    /// the loop at each depth.
    fn descend(
        &self,
        item_index: usize,
        choose: impl Fn(usize) -> (u32, usize),
    ) -> Option<Place<'_>> {
        let (mut item, mut loops) = (self.plan.items.get(item_index)?, Vec::new());
        loop {
            let repeated = match item {
                Item::Codon(codon) => return Some(Place::new(item_index, &loops, codon)),
                Item::Loop(repeated) => repeated,
            };
            let (iteration, index) = choose(loops.len());
            loops.push(InLoop { repeated, iteration, index });
            item = repeated.items.get(index)?;
        }
    }
}

fn add_slots<'plan>(
    item_index: usize,
    item: &'plan Item,
    around: &[InLoop<'plan>],
    reached: &HashMap<CodonId, Reached>,
    slots: &mut Vec<Slot>,
) {
    let repeated = match item {
        Item::Codon(codon) => return slots.push(Place::new(item_index, around, codon).slot()),
        Item::Loop(repeated) => repeated,
    };
    let id = CodonId::in_loops(&repeated.id, around.iter().map(|it| it.iteration));
    let last = reached.get(&id).copied().unwrap_or_default();
    for iteration in 0..=last.iteration {
        let left_at = last.left_at.filter(|_| iteration == last.iteration);
        for (index, inner) in
            repeated.items.iter().enumerate().take(left_at.map_or(usize::MAX, |at| at + 1))
        {
            let loops = [around, &[InLoop { repeated, iteration, index }]].concat();
            add_slots(item_index, inner, &loops, reached, slots);
        }
    }
}

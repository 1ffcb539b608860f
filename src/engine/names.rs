//! The codon or loop that a name on the command line stands for.

use std::sync::Arc;

use super::fact::Slot;
use super::route::{Order, Route};
use crate::hank::config::nearest;
use crate::hank::plan::Plan;
use crate::protocol::{CodonId, ItemId};

const MOST_NAMED: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum BadName {
    #[error("the hank has no codon or loop {name}.{hint} Give an id, such as {some_ids}")]
    Unknown { name: String, hint: String, some_ids: String },
    #[error("{name} runs in the branches of step {step}. Name that step")]
    InBranch { name: String, step: ItemId },
    #[error("{id} is in no loop that `{name}` could count. Write {plain}")]
    TooManyIterations { name: String, id: String, plain: CodonId },
    #[error("loop {repeated} never reaches iteration {iteration}. Iterations count from 0")]
    PastLimit { repeated: ItemId, iteration: u32 },
}

/// A stretch of the plan: one codon, or a loop, or one iteration of a loop.
pub struct Named {
    pub(super) first: Slot,
    order: Order,
    /// For a loop: its id, and how many of `first`'s iterations, outermost first, hold throughout.
    repeated: Option<(ItemId, usize)>,
}

impl Named {
    pub fn in_plan(plan: &Plan, name: &str) -> Result<Self, BadName> {
        Route::new(Arc::new(plan.clone())).resolve(name)
    }

    /// Whether all of it lies before the start of `other`.
    pub fn ends_before(&self, other: &Self) -> bool {
        self.is_over_at(&other.first, other.order)
    }

    fn is_over_at(&self, slot: &Slot, order: Order) -> bool {
        let holds_it = self.repeated.as_ref().is_some_and(|(id, fixed)| {
            slot.loops().any(|it| it.loop_id == *id)
                && slot.iterations().take(*fixed).eq(self.first.iterations().take(*fixed))
        });
        order > self.order && !holds_it
    }
}

impl Route {
    /// Iterations that `name` does not give are 0.
    pub fn resolve(&self, name: &str) -> Result<Named, BadName> {
        let (id, given) = CodonId::parts(name);
        let Some(first) = self.named(name) else {
            return Err(match self.named(id) {
                Some(slot) => BadName::TooManyIterations {
                    name: name.into(),
                    id: id.into(),
                    plain: CodonId::in_loops(id, given.into_iter().take(slot.loops().count())),
                },
                None => self.unknown(name),
            });
        };
        let place = self.place(&first);
        let loops = place.loops();
        if let Some(it) = loops.iter().find(|it| it.repeated.until.is_past_limit(it.iteration)) {
            let (repeated, iteration) = (it.repeated.id.clone(), it.iteration);
            return Err(BadName::PastLimit { repeated, iteration });
        }
        let depth = loops.iter().position(|it| *it.repeated.id == *id);
        let repeated = depth.map(|depth| (ItemId::from(id), depth.max(given.len())));
        Ok(Named { order: place.order(), first, repeated })
    }

    /// Whether `slot` comes after all of `named`.
    pub fn is_past(&self, named: &Named, slot: &Slot) -> bool {
        self.find(slot).is_some_and(|place| named.is_over_at(slot, place.order()))
    }

    fn unknown(&self, name: &str) -> BadName {
        if let Some((step, _)) = self.plan.branch_with(CodonId::without_iteration(name)) {
            return BadName::InBranch { name: name.into(), step: step.id.clone() };
        }
        let codons = self.plan.own_codons().into_iter().map(|codon| &*codon.id);
        let ids: Vec<_> = codons.chain(self.plan.loops().map(|it| &*it.id)).collect();
        let near = nearest(CodonId::without_iteration(name), ids.iter().copied());
        BadName::Unknown {
            name: name.into(),
            hint: near.map(|near| format!(" Did you mean {near}?")).unwrap_or_default(),
            some_ids: ids[..ids.len().min(MOST_NAMED)].join(", "),
        }
    }
}

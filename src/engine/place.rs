//! Where a slot lies in the plan: its codon, and the loops around it.

use std::sync::Arc;

use super::fact::Slot;
use crate::hank::plan::{Codon, Loop, MAX_NESTING, Termination};
use crate::protocol::{CodonId, LoopContext};

#[derive(Clone, Copy)]
pub struct Place<'plan> {
    /// Of the top-level item that it belongs to.
    pub item_index: usize,
    pub codon: &'plan Arc<Codon>,
    loops: [Option<InLoop<'plan>>; MAX_NESTING],
}

/// A position in one loop.
#[derive(Clone, Copy)]
pub struct InLoop<'plan> {
    pub repeated: &'plan Loop,
    pub iteration: u32,
    /// Of the loop's item that holds the codon.
    pub index: usize,
}

/// Sorts places in the order in which they run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Order(usize, [(u32, usize); MAX_NESTING]);

impl Order {
    pub const FIRST: Self = Self(0, [(0, 0); MAX_NESTING]);
    pub const END: Self = Self(usize::MAX, Self::FIRST.1);
}

impl InLoop<'_> {
    pub fn is_last_item(&self) -> bool {
        self.index + 1 == self.repeated.items.len()
    }

    pub fn in_last_iteration(&self) -> bool {
        matches!(self.repeated.until, Termination::Iterations(limit) | Termination::CommandSucceeds { limit, .. } if self.iteration + 1 >= limit)
    }

    pub fn waits_for_full_context(&self) -> bool {
        matches!(self.repeated.until, Termination::ContextExceeded)
    }
}

impl<'plan> Place<'plan> {
    pub fn new(item_index: usize, loops: &[InLoop<'plan>], codon: &'plan Arc<Codon>) -> Self {
        Self { item_index, codon, loops: std::array::from_fn(|depth| loops.get(depth).copied()) }
    }

    /// Outermost first. A loop's *depth* is its index here.
    pub fn loops(&self) -> Vec<InLoop<'plan>> {
        self.loops.iter().flatten().copied().collect()
    }

    pub fn innermost(&self) -> Option<InLoop<'plan>> {
        self.loops.iter().flatten().next_back().copied()
    }

    /// Tells one run of the loop at `depth` from those in other iterations of the loops around it.
    pub fn loop_id(&self, depth: usize) -> CodonId {
        let loops = self.loops();
        CodonId::in_loops(&loops[depth].repeated.id, loops[..depth].iter().map(|it| it.iteration))
    }

    pub fn order(&self) -> Order {
        Order(
            self.item_index,
            self.loops.map(|it| it.map_or((0, 0), |it| (it.iteration, it.index))),
        )
    }

    pub fn waits_for_full_context(&self) -> bool {
        self.loops.iter().flatten().any(InLoop::waits_for_full_context)
    }

    /// The loops that go on after this codon, if it leaves the `left` innermost ones early.
    pub fn loops_going_on(&self, left: usize) -> Vec<InLoop<'plan>> {
        let mut loops = self.loops();
        loops.truncate(loops.len().saturating_sub(left));
        while loops.pop_if(|it| it.is_last_item() && it.in_last_iteration()).is_some() {}
        loops
    }

    pub fn slot(&self) -> Slot {
        let context = |it: &InLoop<'_>| LoopContext {
            loop_id: it.repeated.id.clone(),
            iteration: it.iteration,
            codon_index_in_loop: it.index,
        };
        let mut outer: Vec<_> = self.loops.iter().flatten().map(context).collect();
        Slot { codon: self.codon.id.clone(), within: outer.pop(), outer }
    }
}

//! How the dollars of the run and of its loops are divided among their steps.

use std::sync::LazyLock;

use super::budget::DollarLimit;
use super::history::History;
use super::route::Place;
use crate::hank::plan::{Codon, Item, Loop, Plan, Pool};
use crate::protocol::{Allocation, CodonId, ItemId};

/// Of a loop that has a share, and no budget of its own.
static PLAIN: LazyLock<Pool> = LazyLock::new(Pool::default);

/// The run's dollars or one loop's, as they stand.
pub struct PoolState<'plan> {
    pool: &'plan Pool,
    items: &'plan [Item],
    /// `None` for the run.
    pub depth: Option<usize>,
    pub total: Option<f64>,
    pub spent: f64,
}

/// The pools around `place`, from the run's inward.
pub fn pools<'plan>(
    plan: &'plan Plan,
    place: Place<'plan>,
    history: &History,
) -> Vec<PoolState<'plan>> {
    let (pool, spent) = (&plan.budget, history.ledger.total());
    let mut pools =
        vec![PoolState { pool, items: &plan.items, depth: None, total: pool.dollars, spent }];
    for (depth, repeated) in place.loops().into_iter().map(|it| it.repeated).enumerate() {
        let outer = &pools[pools.len() - 1];
        if repeated.is_pool_in(outer.pool) {
            let pool = repeated.budget.as_ref().unwrap_or(&PLAIN);
            let spent = history.line_spend.of(&place.loop_id(depth));
            let total =
                outer.for_loop(repeated, spent).into_iter().chain(pool.dollars).reduce(f64::min);
            pools.push(PoolState {
                pool,
                items: &repeated.items,
                depth: Some(depth),
                total,
                spent,
            });
        }
    }
    pools
}

/// The codon's dollar limit. `own` is what its interrupted attempts spent. That is added back to
/// the pools, because it is counted against the returned limit.
pub fn dollars(plan: &Plan, place: Place<'_>, history: &History, own: f64) -> Option<DollarLimit> {
    let mut pools = pools(plan, place, history);
    let nearest = pools.pop()?;
    let granted = match nearest.total {
        Some(total) => Some(nearest.grant(place, history, total, own)),
        None => place.codon.caps.dollars.map(|cap| DollarLimit::new(cap, "codon cap")),
    };
    let remaining = pools.iter().rev().filter_map(|outer| {
        let source =
            if outer.depth.is_none() { "global remaining" } else { "outer loop remaining" };
        Some(DollarLimit::new(outer.total? - outer.spent + own, source))
    });
    granted.into_iter().chain(remaining).reduce(DollarLimit::lower)
}

/// Whether the codon draws on the part of the pool that no share claims.
fn uses_unshared_dollars(pool: &Pool, codon: &Codon) -> bool {
    codon.spends() && !pool.shares.contains_key(&codon.id) && codon.caps.dollars.is_none()
}

/// How many in `items` draw on that part. A loop that is a pool counts once.
fn takers(pool: &Pool, items: &[Item]) -> usize {
    let count = |item: &Item| match item {
        Item::Codon(codon) => usize::from(uses_unshared_dollars(pool, codon)),
        Item::Loop(inner) if inner.is_pool_in(pool) => {
            usize::from(!pool.shares.contains_key(&inner.id))
        }
        Item::Loop(inner) => takers(pool, &inner.items),
    };
    items.iter().map(count).sum()
}

pub fn unshared(pool: &Pool, total: f64) -> f64 {
    (1.0 - pool.shares.values().sum::<f64>()) * total
}

impl<'plan> PoolState<'plan> {
    /// What a loop in this pool may spend over its iterations, of which it has `spent` some.
    fn for_loop(&self, repeated: &Loop, spent: f64) -> Option<f64> {
        let (pool, total) = (self.pool, self.total?);
        Some(match pool.shares.get(&repeated.id) {
            Some(share) => share * total,
            // The total less what other items spent, which stays the same at each launch and after
            // a resume.
            None if pool.allocation == Allocation::Shared => total - (self.spent - spent),
            None => {
                let takers = self.items.iter().filter(|item| match item {
                    Item::Codon(codon) => uses_unshared_dollars(pool, codon),
                    Item::Loop(other) => !pool.shares.contains_key(&other.id),
                });
                unshared(pool, total) / takers.count().max(1) as f64
            }
        })
    }

    /// How many takers of the unshared part follow `place`, up to the end of the iteration.
    fn later_takers(&self, place: Place<'_>) -> usize {
        let loops = place.loops();
        let inner =
            loops[self.depth.unwrap_or(0)..].iter().map(|it| &it.repeated.items[it.index + 1..]);
        let top = self.depth.is_none().then(|| &self.items[place.item_index + 1..]);
        inner.chain(top).map(|items| takers(self.pool, items)).sum()
    }

    /// Each child with a share that has had its turn before `place`, with its id in that turn.
    fn earlier(&self, place: Place<'_>) -> Vec<(&'plan ItemId, CodonId)> {
        let shares = &self.pool.shares;
        let has_a_share = move |item: &&Item| shares.contains_key(item.id());
        let Some(depth) = self.depth else {
            let items = self.items[..place.item_index].iter().filter(has_a_share);
            return items.map(|item| (item.id(), CodonId::from(&**item.id()))).collect();
        };
        let loops = place.loops();
        let (around, here) = (&loops[..depth], loops[depth]);
        let turns = (0..=here.iteration).flat_map(|round| {
            let count = if round == here.iteration { here.index } else { self.items.len() };
            self.items[..count].iter().filter(has_a_share).map(move |item| {
                let iterations = around.iter().map(|it| it.iteration).chain([round]);
                (item.id(), CodonId::in_loops(item.id(), iterations))
            })
        });
        turns.collect()
    }

    fn grant(&self, place: Place<'_>, history: &History, total: f64, own: f64) -> DollarLimit {
        let (pool, codon, spent) = (self.pool, place.codon, self.spent - own);
        let remaining = total - spent;
        let strict = pool.allocation == Allocation::ProportionalStrict;
        // Each turn uses up its share of the total, so a loop with shares has only so many turns.
        let available = if strict && !pool.shares.is_empty() {
            let unused = |(id, turn): (&ItemId, CodonId)| {
                Some((pool.shares.get(id)? * total - history.line_spend.of(&turn)).max(0.0))
            };
            remaining - self.earlier(place).into_iter().filter_map(unused).sum::<f64>()
        } else {
            remaining
        };
        match (pool.shares.get(&codon.id), codon.caps.dollars) {
            (Some(share), cap) => {
                let kind = if strict { "strict" } else { "proportional" };
                let source = format!("{kind} share ({:.0}% of ${total:.2})", share * 100.0);
                let granted = DollarLimit::new((share * total).min(available), source);
                let capped = cap.map(|cap| {
                    DollarLimit::new(cap, format!("codon cap (share was ${:.2})", granted.amount))
                });
                capped.into_iter().fold(granted, DollarLimit::lower)
            }
            (None, Some(cap)) => DollarLimit::new(cap, "codon cap")
                .lower(DollarLimit::new(remaining, "global remaining")),
            (None, None) if pool.allocation == Allocation::Shared => {
                DollarLimit::new(remaining, "shared pool")
            }
            (None, None) => DollarLimit::new(
                (unshared(pool, total) / (self.later_takers(place) + 1) as f64).min(available),
                if strict { "uniform share (strict)" } else { "uniform share" },
            ),
        }
    }
}

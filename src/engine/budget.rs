//! What a codon may spend, and when it has spent it.

use std::time::Duration;

use super::attempt::Used;
use super::history::History;
use super::route::Place;
use crate::plan::{Codon, Item, Loop, Plan, Pool};
use crate::protocol::{Allocation, BudgetLimits, CodonId, Currency, Exceeded, ItemId, Time};

/// Sums of prices drift by rounding; less than this is nothing.
const DUST: f64 = 1e-9;

/// One attempt's limits.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Limits {
    dollars: Option<Grant>,
    time: Option<Allowance>,
    output_tokens: Option<u64>,
    context_tokens: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
struct Grant {
    amount: f64,
    source: String,
}

#[derive(Debug, Clone, PartialEq)]
struct Allowance {
    from: Time,
    span: Duration,
    /// Set where the loop's clock is the one that binds: its id and its whole limit.
    of_loop: Option<(ItemId, Duration)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Trip {
    pub exceeded: Exceeded,
    pub message: String,
}

impl Limits {
    /// The limits of the codon at `place`, if its agent were launched at `now` after interrupted
    /// attempts that have `used` some of them.
    pub fn at(plan: &Plan, place: Place<'_>, history: &History, used: Used, now: Time) -> Self {
        let caps = place.codon.caps;
        Self {
            dollars: dollars(plan, place, history, used.cost),
            time: time(
                plan,
                place,
                history,
                caps.time.map(|cap| cap.saturating_sub(used.time)),
                now,
            ),
            output_tokens: caps.output_tokens,
            context_tokens: caps.context_tokens,
        }
    }

    /// As [`Limits::at`], without the codon's own clock, which its rig does not use up.
    pub fn before_launch(plan: &Plan, place: Place<'_>, history: &History, now: Time) -> Self {
        Self {
            time: time(plan, place, history, None, now),
            ..Self::at(plan, place, history, Used::default(), now)
        }
    }

    pub fn without_clock(self) -> Self {
        Self { time: None, ..self }
    }

    pub fn wire(&self) -> BudgetLimits {
        BudgetLimits {
            max_dollars: self.dollars.as_ref().map(|grant| grant.amount),
            max_time_seconds: self.time.as_ref().map(|time| time.span.as_secs_f64()),
            max_output_tokens: self.output_tokens,
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.time.as_ref().map(|time| time.from + time.span)
    }

    /// The first limit that is reached.
    pub fn check(
        &self,
        Used { cost, tokens, .. }: Used,
        context_tokens: u64,
        now: Time,
    ) -> Option<Trip> {
        let of_tokens = |currency, label: &str, used: u64, limit: Option<u64>| {
            limit.filter(|&limit| used >= limit).map(|limit| Trip {
                exceeded: Exceeded { currency, limit: limit as f64, used: used as f64 },
                message: format!("{label} tokens {used} exceeded limit {limit}"),
            })
        };
        (self.dollars.as_ref().and_then(|grant| grant.check(cost)))
            .or_else(|| {
                of_tokens(
                    Currency::OutputTokens,
                    "Output",
                    tokens.output_tokens,
                    self.output_tokens,
                )
            })
            .or_else(|| {
                of_tokens(Currency::ContextTokens, "Context", context_tokens, self.context_tokens)
            })
            .or_else(|| self.time.as_ref()?.check(now))
    }
}

impl Grant {
    fn new(amount: f64, source: impl Into<String>) -> Self {
        Self { amount: amount.max(0.0), source: source.into() }
    }

    fn lower(self, other: Grant) -> Grant {
        if other.amount + DUST < self.amount { other } else { self }
    }

    fn check(&self, used: f64) -> Option<Trip> {
        let Self { amount: limit, source } = self;
        (used + DUST >= *limit).then(|| Trip {
            exceeded: Exceeded { currency: Currency::Cost, limit: *limit, used },
            message: format!("Cost ${used:.4} exceeded limit ${limit:.4} [{source}]"),
        })
    }
}

impl Allowance {
    fn check(&self, now: Time) -> Option<Trip> {
        let elapsed = now.since(self.from);
        let (label, limit, used) = match &self.of_loop {
            Some((id, limit)) => {
                (format!("Loop {id} duration"), *limit, *limit - self.span + elapsed)
            }
            None => ("Duration".to_owned(), self.span, elapsed),
        };
        let (limit, used) = (limit.as_secs_f64(), used.as_secs_f64());
        (elapsed >= self.span).then(|| Trip {
            exceeded: Exceeded { currency: Currency::Duration, limit, used },
            message: format!("{label} {used:.1}s exceeded limit {limit}s"),
        })
    }
}

/// The trip, if the run's dollars are used up. A codon's own limit cannot tell, because sentinels
/// spend beside it.
pub fn ceiling_trip(plan: &Plan, history: &History) -> Option<Trip> {
    Grant::new(plan.budget.dollars?, "run ceiling").check(history.ledger.total())
}

/// Whether the loop's own dollars or time are used up.
pub fn loop_is_spent(plan: &Plan, repeated: &Loop, history: &History, now: Time) -> bool {
    let time = repeated.budget.as_ref().and_then(|pool| pool.time);
    time.is_some_and(|limit| history.loop_time(&repeated.id, now) >= limit)
        || loop_pool(plan, repeated, history)
            .is_some_and(|pool| history.ledger.of_item(&repeated.id) + DUST >= pool)
}

fn time(
    plan: &Plan,
    place: Place<'_>,
    history: &History,
    cap: Option<Duration>,
    now: Time,
) -> Option<Allowance> {
    let of_run = plan.budget.time.map(|limit| limit.saturating_sub(history.run_time(now)));
    let of_loop = place.within.and_then(|(repeated, _)| {
        let limit = repeated.budget.as_ref()?.time?;
        Some((
            limit.saturating_sub(history.loop_time(&repeated.id, now)),
            Some((repeated.id.clone(), limit)),
        ))
    });
    let candidates = [cap, of_run].into_iter().flatten().map(|span| (span, None)).chain(of_loop);
    candidates.min_by_key(|(span, _)| *span).map(|(span, of_loop)| Allowance {
        from: now,
        span,
        of_loop,
    })
}

/// `own` is in the ledger, but is this codon's to count against what it is granted.
fn dollars(plan: &Plan, place: Place<'_>, history: &History, own: f64) -> Option<Grant> {
    let ledger = &history.ledger;
    let codon = place.codon;
    let own_cap = || codon.caps.dollars.map(|cap| Grant::new(cap, "codon cap"));
    if let Some((repeated, iteration)) =
        place.within.filter(|(repeated, _)| is_pool(plan, repeated))
    {
        let pool = repeated.budget.clone().unwrap_or_default();
        let in_loop = loop_pool(plan, repeated, history).map(|total| {
            let earlier_slots = (0..=iteration).flat_map(|round| {
                let count =
                    if round == iteration { place.codon_index } else { repeated.codons.len() };
                repeated.codons[..count].iter().map(move |earlier| (&earlier.id, round))
            });
            Division {
                pool: &pool,
                total,
                spent: ledger.of_item(&repeated.id) - own,
                later_takers: repeated.codons[place.codon_index + 1..]
                    .iter()
                    .filter(|later| is_taker(&pool, later))
                    .count(),
            }
            .grant(
                codon,
                earlier_slots
                    .map(|(id, round)| (id, ledger.of_codon(&CodonId::in_loop(id, round)))),
            )
        });
        let of_run = plan
            .budget
            .dollars
            .map(|total| Grant::new(total - ledger.total() + own, "global remaining"));
        return in_loop.or_else(own_cap).into_iter().chain(of_run).reduce(Grant::lower);
    }

    let Some(total) = plan.budget.dollars else { return own_cap() };
    let pool = &plan.budget;
    let takers = |item: &Item, skip: usize| match item {
        Item::Loop(repeated) if is_pool(plan, repeated) => {
            usize::from(!pool.shares.contains_key(&repeated.id))
        }
        _ => item.codons().iter().skip(skip).filter(|later| is_taker(pool, later)).count(),
    };
    let later_takers = match pool.allocation {
        Allocation::Shared => 0,
        _ => (plan.items[place.item_index..].iter().enumerate())
            .map(|(offset, item)| takers(item, if offset == 0 { place.codon_index + 1 } else { 0 }))
            .sum(),
    };
    let earlier =
        plan.items[..place.item_index].iter().map(|item| (item.id(), ledger.of_item(item.id())));
    Some(Division { pool, total, spent: ledger.total() - own, later_takers }.grant(codon, earlier))
}

fn is_pool(plan: &Plan, repeated: &Loop) -> bool {
    repeated.budget.is_some() || plan.budget.shares.contains_key(&repeated.id)
}

/// Whether it draws on the part of the pool that no share claims.
fn is_taker(pool: &Pool, codon: &Codon) -> bool {
    !pool.shares.contains_key(&codon.id) && codon.caps.dollars.is_none()
}

fn unshared(pool: &Pool, total: f64) -> f64 {
    (1.0 - pool.shares.values().sum::<f64>()) * total
}

/// All that a loop may spend over its iterations.
fn loop_pool(plan: &Plan, repeated: &Loop, history: &History) -> Option<f64> {
    let run = &plan.budget;
    let granted = run.dollars.filter(|_| is_pool(plan, repeated)).map(|total| {
        match run.shares.get(&repeated.id) {
            Some(share) => share * total,
            // Less what others spent, so that the grant is the same at each launch and after a resume.
            None if run.allocation == Allocation::Shared => {
                total - (history.ledger.total() - history.ledger.of_item(&repeated.id))
            }
            None => {
                let takers = plan.items.iter().filter(|item| match item {
                    Item::Codon(codon) => is_taker(run, codon),
                    Item::Loop(other) => !run.shares.contains_key(&other.id),
                });
                unshared(run, total) / takers.count() as f64
            }
        }
    });
    granted
        .into_iter()
        .chain(repeated.budget.as_ref().and_then(|pool| pool.dollars))
        .reduce(f64::min)
}

/// A pool of dollars at the moment that one of its codons launches.
struct Division<'a> {
    pool: &'a Pool,
    total: f64,
    spent: f64,
    later_takers: usize,
}

impl Division<'_> {
    /// `earlier` is each earlier child with its spend.
    fn grant<'a>(&self, codon: &Codon, earlier: impl Iterator<Item = (&'a ItemId, f64)>) -> Grant {
        let Self { pool, total, spent, later_takers } = *self;
        let remaining = total - spent;
        let strict = pool.allocation == Allocation::ProportionalStrict;
        let available = if strict {
            let unused =
                |(id, used): (&ItemId, f64)| Some((pool.shares.get(id)? * total - used).max(0.0));
            remaining - earlier.filter_map(unused).sum::<f64>()
        } else {
            remaining
        };
        match (pool.shares.get(&codon.id), codon.caps.dollars) {
            (Some(share), cap) => {
                let kind = if strict { "strict" } else { "proportional" };
                let source = format!("{kind} share ({:.0}% of ${total:.2})", share * 100.0);
                let granted = Grant::new((share * total).min(available), source);
                let capped = cap.map(|cap| {
                    Grant::new(cap, format!("codon cap (share was ${:.2})", granted.amount))
                });
                capped.into_iter().fold(granted, Grant::lower)
            }
            (None, Some(cap)) => {
                Grant::new(cap, "codon cap").lower(Grant::new(remaining, "global remaining"))
            }
            (None, None) if pool.allocation == Allocation::Shared => {
                Grant::new(remaining, "shared pool")
            }
            (None, None) => Grant::new(
                (unshared(pool, total) / (later_takers + 1) as f64).min(available),
                if strict { "uniform share (strict)" } else { "uniform share" },
            ),
        }
    }
}

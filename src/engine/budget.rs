//! What a codon may spend, and when it has spent it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Engine;
use super::attempt::Used;
use super::history::History;
use super::route::Place;
use crate::hank::plan::{Codon, Item, Loop, OnExceeded, Plan, Pool};
use crate::protocol::{
    Allocation, BudgetLimits, CodonId, Currency, Exceeded, Headroom, ItemId, Time,
};

/// Sums of prices have rounding errors, so smaller differences are ignored.
const DOLLAR_EPSILON: f64 = 1e-9;

/// One attempt's limits.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Limits {
    dollars: Option<DollarLimit>,
    time: Option<TimeLimit>,
    output_tokens: Option<u64>,
    context_tokens: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
struct DollarLimit {
    amount: f64,
    source: String,
}

#[derive(Debug, Clone, PartialEq)]
struct TimeLimit {
    from: Time,
    span: Duration,
    /// The loop's id and its whole time limit, if the loop's limit is the tightest one.
    of_loop: Option<(ItemId, Duration)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct LimitHit {
    pub exceeded: Exceeded,
    pub message: String,
    /// The run's ceiling is reached, and not just a limit of the codon or its loop.
    pub is_ceiling: bool,
}

impl LimitHit {
    /// What to do about the limit. Reaching the run's ceiling never completes a codon: it pauses or
    /// fails the run.
    pub fn action(&self, codon: &Codon) -> OnExceeded {
        match codon.caps.on_exceeded {
            Some(OnExceeded::Fail) => OnExceeded::Fail,
            _ if self.is_ceiling => OnExceeded::Pause,
            written => written.unwrap_or(OnExceeded::Complete),
        }
    }
}

/// What the hank allows a codon in one currency, leaving aside what has been spent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfiguredLimits {
    currency: Currency,
    of_codon: Option<f64>,
    of_loop: Option<f64>,
    /// The dollars that a proportional run gives the codon or its loop.
    share_of_run: Option<f64>,
    /// The fraction that a proportional loop gives the codon.
    share_of_loop: Option<f64>,
}

impl ConfiguredLimits {
    pub fn of(plan: &Plan, place: Place<'_>, currency: Currency) -> Self {
        let caps = place.codon.caps;
        let pool = place.within.and_then(|(repeated, _)| repeated.budget.as_ref());
        let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
        let (of_codon, of_loop) = match currency {
            Currency::Cost => (caps.dollars, pool.and_then(|pool| pool.dollars)),
            Currency::Duration => (seconds(caps.time), seconds(pool.and_then(|pool| pool.time))),
            Currency::OutputTokens => (caps.output_tokens.map(|count| count as f64), None),
            Currency::ContextTokens => (caps.context_tokens.map(|count| count as f64), None),
        };
        let fraction = |pool: &Pool, id: &ItemId| {
            let is_divided = currency == Currency::Cost && pool.allocation != Allocation::Shared;
            is_divided.then(|| pool.shares.get(id).copied().unwrap_or(unshared(pool, 1.0)))
        };
        let of_run = fraction(&plan.budget, plan.items[place.item_index].id());
        Self {
            currency,
            of_codon,
            of_loop,
            share_of_run: of_run.zip(plan.budget.dollars).map(|(share, total)| share * total),
            share_of_loop: pool.and_then(|pool| fraction(pool, &place.codon.id)),
        }
    }

    /// What `plan` allows in the same currency.
    pub fn renewed(&self, plan: &Plan, place: Place<'_>) -> Self {
        Self::of(plan, place, self.currency)
    }

    /// Whether `plan` raises or removes any of these limits.
    pub fn are_raised(&self, plan: &Plan, place: Place<'_>) -> bool {
        let all = |it: &Self| [it.of_codon, it.of_loop, it.share_of_run, it.share_of_loop];
        let mut pairs = all(self).into_iter().zip(all(&self.renewed(plan, place)));
        pairs.any(|(then, now)| {
            then.is_some_and(|then| now.is_none_or(|now| now > then + DOLLAR_EPSILON))
        })
    }
}

impl Engine {
    /// The limit that is reached, if any is. A ceiling outranks the codon's own `limits`.
    pub(super) fn limit_hit(
        &self,
        limits: &Limits,
        used: Used,
        context_tokens: u64,
    ) -> Option<LimitHit> {
        self.ceiling_hit().or_else(|| limits.check(used, context_tokens, self.now))
    }

    /// The run's ceiling, if it is reached. It is checked apart from the codon's limits, since
    /// those leave out what sentinels spend.
    pub(super) fn ceiling_hit(&self) -> Option<LimitHit> {
        let of_time = || {
            let (limit, used) = (self.route.plan.budget.time?, self.history.run_time(self.now));
            time_limit_hit("Duration", limit, used)
        };
        self.dollar_ceiling_hit()
            .or_else(of_time)
            .map(|limit_hit| LimitHit { is_ceiling: true, ..limit_hit })
    }

    pub(super) fn dollar_ceiling_hit(&self) -> Option<LimitHit> {
        let ceiling = self.route.plan.budget.dollars.map(|it| DollarLimit::new(it, "run ceiling"));
        self.unpriced.limit_hit.clone().or_else(|| ceiling?.check(self.history.ledger.total()))
    }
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

    pub fn postpone(&mut self, span: Duration) {
        self.time.iter_mut().for_each(|time| time.from = time.from + span);
    }

    pub fn wire(&self) -> BudgetLimits {
        BudgetLimits {
            max_dollars: self.dollars.as_ref().map(|grant| grant.amount),
            max_time_seconds: self.time.as_ref().map(|time| time.span.as_secs_f64()),
            max_output_tokens: self.output_tokens,
        }
    }

    pub fn headroom(&self, Used { cost, tokens, .. }: Used) -> Headroom {
        Headroom {
            dollars: self.dollars.as_ref().map(|grant| grant.amount - cost),
            output_tokens: self.output_tokens.map(|it| it.saturating_sub(tokens.output_tokens)),
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.time.as_ref().map(|time| time.from + time.span)
    }

    /// The first limit that is reached.
    fn check(
        &self,
        Used { cost, tokens, .. }: Used,
        context_tokens: u64,
        now: Time,
    ) -> Option<LimitHit> {
        let of_tokens = |currency, label: &str, used: u64, limit: Option<u64>| {
            limit.filter(|&limit| used >= limit).map(|limit| LimitHit {
                exceeded: Exceeded { currency, limit: limit as f64, used: used as f64 },
                message: format!("{label} tokens {used} exceeded limit {limit}"),
                is_ceiling: false,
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

impl DollarLimit {
    fn new(amount: f64, source: impl Into<String>) -> Self {
        Self { amount: amount.max(0.0), source: source.into() }
    }

    fn lower(self, other: DollarLimit) -> DollarLimit {
        if other.amount + DOLLAR_EPSILON < self.amount { other } else { self }
    }

    fn check(&self, used: f64) -> Option<LimitHit> {
        let Self { amount: limit, source } = self;
        (used + DOLLAR_EPSILON >= *limit).then(|| LimitHit {
            exceeded: Exceeded { currency: Currency::Cost, limit: *limit, used },
            message: format!("Cost ${used:.4} exceeded limit ${limit:.4} [{source}]"),
            is_ceiling: false,
        })
    }
}

impl TimeLimit {
    fn check(&self, now: Time) -> Option<LimitHit> {
        let elapsed = now.since(self.from);
        let (label, limit, used) = match &self.of_loop {
            Some((id, limit)) => {
                (format!("Loop {id} duration"), *limit, *limit - self.span + elapsed)
            }
            None => ("Duration".to_owned(), self.span, elapsed),
        };
        time_limit_hit(&label, limit, used)
    }
}

fn time_limit_hit(label: &str, limit: Duration, used: Duration) -> Option<LimitHit> {
    let is_reached = used >= limit;
    let (limit, used) = (limit.as_secs_f64(), used.as_secs_f64());
    is_reached.then(|| LimitHit {
        exceeded: Exceeded { currency: Currency::Duration, limit, used },
        message: format!("{label} {used:.1}s exceeded limit {limit}s"),
        is_ceiling: false,
    })
}

/// Which of the loop's own dollars and time is used up, if either is.
pub fn loop_is_out_of(
    plan: &Plan,
    repeated: &Loop,
    history: &History,
    now: Time,
) -> Option<Currency> {
    let time = repeated.budget.as_ref().and_then(|pool| pool.time);
    let is_out_of_time = time.is_some_and(|limit| history.loop_time(&repeated.id, now) >= limit);
    let is_out_of_dollars = loop_pool(plan, repeated, history)
        .is_some_and(|pool| history.line_spend.of_item(&repeated.id) + DOLLAR_EPSILON >= pool);
    is_out_of_dollars.then_some(Currency::Cost).or(is_out_of_time.then_some(Currency::Duration))
}

fn time(
    plan: &Plan,
    place: Place<'_>,
    history: &History,
    cap: Option<Duration>,
    now: Time,
) -> Option<TimeLimit> {
    let of_run = plan.budget.time.map(|limit| limit.saturating_sub(history.run_time(now)));
    let of_loop = place.within.and_then(|(repeated, _)| {
        let limit = repeated.budget.as_ref()?.time?;
        Some((
            limit.saturating_sub(history.loop_time(&repeated.id, now)),
            Some((repeated.id.clone(), limit)),
        ))
    });
    let candidates = [cap, of_run].into_iter().flatten().map(|span| (span, None)).chain(of_loop);
    candidates.min_by_key(|(span, _)| *span).map(|(span, of_loop)| TimeLimit {
        from: now,
        span,
        of_loop,
    })
}

/// The codon's dollar limit. `own` is what its interrupted attempts spent. That is added back to
/// the pools, because it is counted against the returned limit.
fn dollars(plan: &Plan, place: Place<'_>, history: &History, own: f64) -> Option<DollarLimit> {
    let ledger = &history.ledger;
    let codon = place.codon;
    let own_cap = || codon.caps.dollars.map(|cap| DollarLimit::new(cap, "codon cap"));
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
            PoolState {
                pool: &pool,
                total,
                spent: history.line_spend.of_item(&repeated.id) - own,
                later_unshared_codons: repeated.codons[place.codon_index + 1..]
                    .iter()
                    .filter(|later| uses_unshared_dollars(&pool, later))
                    .count(),
            }
            .grant(
                codon,
                earlier_slots.map(|(id, round)| {
                    (id, history.line_spend.of_codon(&CodonId::in_loop(id, round)))
                }),
            )
        });
        let of_run = plan
            .budget
            .dollars
            .map(|total| DollarLimit::new(total - ledger.total() + own, "global remaining"));
        return in_loop.or_else(own_cap).into_iter().chain(of_run).reduce(DollarLimit::lower);
    }

    let Some(total) = plan.budget.dollars else { return own_cap() };
    let pool = &plan.budget;
    let takers = |item: &Item, skip: usize| match item {
        Item::Loop(repeated) if is_pool(plan, repeated) => {
            usize::from(!pool.shares.contains_key(&repeated.id))
        }
        _ => item
            .codons()
            .iter()
            .skip(skip)
            .filter(|later| uses_unshared_dollars(pool, later))
            .count(),
    };
    let later_unshared_codons = match pool.allocation {
        Allocation::Shared => 0,
        _ => (plan.items[place.item_index..].iter().enumerate())
            .map(|(offset, item)| takers(item, if offset == 0 { place.codon_index + 1 } else { 0 }))
            .sum(),
    };
    let earlier = plan.items[..place.item_index]
        .iter()
        .map(|item| (item.id(), history.line_spend.of_item(item.id())));
    Some(
        PoolState { pool, total, spent: ledger.total() - own, later_unshared_codons }
            .grant(codon, earlier),
    )
}

fn is_pool(plan: &Plan, repeated: &Loop) -> bool {
    repeated.budget.is_some() || plan.budget.shares.contains_key(&repeated.id)
}

/// Whether the codon draws on the part of the pool that no share claims.
fn uses_unshared_dollars(pool: &Pool, codon: &Codon) -> bool {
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
            // The total less what other items spent, which stays the same at each launch and after
            // a resume.
            None if run.allocation == Allocation::Shared => {
                total - (history.ledger.total() - history.line_spend.of_item(&repeated.id))
            }
            None => {
                let takers = plan.items.iter().filter(|item| match item {
                    Item::Codon(codon) => uses_unshared_dollars(run, codon),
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
struct PoolState<'a> {
    pool: &'a Pool,
    total: f64,
    spent: f64,
    later_unshared_codons: usize,
}

impl PoolState<'_> {
    /// `earlier` is each earlier child with its spend.
    fn grant<'a>(
        &self,
        codon: &Codon,
        earlier: impl Iterator<Item = (&'a ItemId, f64)>,
    ) -> DollarLimit {
        let Self { pool, total, spent, later_unshared_codons } = *self;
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
                (unshared(pool, total) / (later_unshared_codons + 1) as f64).min(available),
                if strict { "uniform share (strict)" } else { "uniform share" },
            ),
        }
    }
}

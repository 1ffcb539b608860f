//! What a codon may spend, and when it has spent it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Engine;
use super::attempt::Used;
use super::history::History;
use super::route::Place;
use super::shares::{dollars, pools, unshared};
use crate::hank::plan::{Codon, OnExceeded, Plan, Pool};
use crate::protocol::{Allocation, BudgetLimits, Currency, Exceeded, Headroom, ItemId, Time};

/// Sums of prices have rounding errors, so smaller differences are ignored.
const DOLLAR_EPSILON: f64 = 1e-9;

/// One attempt's limits.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Limits {
    dollars: Option<DollarLimit>,
    time: Option<TimeLimit>,
    output_tokens: Option<u64>,
    context_tokens: Option<u64>,
    /// The step costs nothing, so no dollar limit holds it back.
    is_free: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DollarLimit {
    pub amount: f64,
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
            // The branches that have not run would be missing from the result.
            _ if self.is_ceiling || codon.branching().is_some() => OnExceeded::Pause,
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
    /// For each loop around its own: that loop's limit, and the fraction that it passes inward.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    of_outer_loops: Vec<Option<f64>>,
}

impl ConfiguredLimits {
    pub fn of(plan: &Plan, place: Place<'_>, currency: Currency) -> Self {
        let caps = place.codon.caps;
        let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
        let of_codon = match currency {
            Currency::Cost => caps.dollars,
            Currency::Duration => seconds(caps.time),
            Currency::OutputTokens => caps.output_tokens.map(|count| count as f64),
            Currency::ContextTokens => caps.context_tokens.map(|count| count as f64),
        };
        let limit = |pool: &Pool| match currency {
            Currency::Cost => pool.dollars,
            Currency::Duration => seconds(pool.time),
            Currency::OutputTokens | Currency::ContextTokens => None,
        };
        let fraction = |pool: &Pool, id: &ItemId| {
            let is_divided = currency == Currency::Cost && pool.allocation != Allocation::Shared;
            is_divided.then(|| pool.shares.get(id).copied().unwrap_or(unshared(pool, 1.0)))
        };
        let of_run = fraction(&plan.budget, plan.items[place.item_index].id());
        let mut of_loops = place.loops().into_iter().rev().map(|it| {
            let (pool, child) = (it.repeated.budget.as_ref(), it.repeated.items[it.index].id());
            [pool.and_then(limit), pool.and_then(|pool| fraction(pool, child))]
        });
        let [of_loop, share_of_loop] = of_loops.next().unwrap_or_default();
        Self {
            currency,
            of_codon,
            of_loop,
            share_of_run: of_run.zip(plan.budget.dollars).map(|(share, total)| share * total),
            share_of_loop,
            of_outer_loops: of_loops.flatten().collect(),
        }
    }

    /// What `plan` allows in the same currency.
    pub fn renewed(&self, plan: &Plan, place: Place<'_>) -> Self {
        Self::of(plan, place, self.currency)
    }

    /// Whether `plan` raises or removes any of these limits.
    pub fn are_raised(&self, plan: &Plan, place: Place<'_>) -> bool {
        let all = |it: &Self| {
            [&[it.of_codon, it.of_loop, it.share_of_run, it.share_of_loop][..], &it.of_outer_loops]
                .concat()
        };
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
        let ceiling = if limits.is_free { self.time_ceiling_hit() } else { self.ceiling_hit() };
        ceiling.or_else(|| limits.check(used, context_tokens, self.now))
    }

    /// The run's ceiling, if it is reached. It is checked apart from the codon's limits, since
    /// those leave out what sentinels spend.
    pub(super) fn ceiling_hit(&self) -> Option<LimitHit> {
        let of_dollars = self.dollar_ceiling_hit().map(|hit| LimitHit { is_ceiling: true, ..hit });
        of_dollars.or_else(|| self.time_ceiling_hit())
    }

    fn time_ceiling_hit(&self) -> Option<LimitHit> {
        let (limit, used) = (self.route.plan.budget.time?, self.history.run_time(self.now));
        time_limit_hit("Duration", limit, used).map(|hit| LimitHit { is_ceiling: true, ..hit })
    }

    pub(super) fn dollar_ceiling_hit(&self) -> Option<LimitHit> {
        let ceiling = self.route.plan.budget.dollars.map(|it| DollarLimit::new(it, "run ceiling"));
        self.unpriced
            .limit_hit
            .clone()
            .or_else(|| self.lease_hit())
            .or_else(|| ceiling?.check(self.history.ledger.total()))
    }
}

impl Limits {
    /// The limits of the codon at `place`, if its agent were launched at `now` after interrupted
    /// attempts that have `used` some of them.
    pub fn at(plan: &Plan, place: Place<'_>, history: &History, used: Used, now: Time) -> Self {
        let caps = place.codon.caps;
        Self {
            is_free: !place.codon.spends(),
            dollars: dollars(plan, place, history, used.cost).filter(|_| place.codon.spends()),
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
    pub fn new(amount: f64, source: impl Into<String>) -> Self {
        Self { amount: amount.max(0.0), source: source.into() }
    }

    pub fn lower(self, other: DollarLimit) -> DollarLimit {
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

/// Which of its own dollars and time the loop at `depth` has used up, if either.
pub fn loop_is_out_of(
    plan: &Plan,
    place: Place<'_>,
    depth: usize,
    history: &History,
    now: Time,
) -> Option<Currency> {
    let time = place.loops()[depth].repeated.budget.as_ref().and_then(|pool| pool.time);
    let is_out_of_time =
        time.is_some_and(|limit| history.loop_time(&place.loop_id(depth), now) >= limit);
    let is_out_of_dollars = pools(plan, place, history).iter().any(|pool| {
        pool.depth == Some(depth)
            && pool.total.is_some_and(|total| pool.spent + DOLLAR_EPSILON >= total)
    });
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
    let of_loops = place.loops().into_iter().enumerate().filter_map(|(depth, it)| {
        let limit = it.repeated.budget.as_ref()?.time?;
        let left = limit.saturating_sub(history.loop_time(&place.loop_id(depth), now));
        Some((left, Some((it.repeated.id.clone(), limit))))
    });
    let candidates = [cap, of_run].into_iter().flatten().map(|span| (span, None)).chain(of_loops);
    candidates.min_by_key(|(span, _)| *span).map(|(span, of_loop)| TimeLimit {
        from: now,
        span,
        of_loop,
    })
}

//! The budgets of the run and of its loops: their rules, and warnings about limits that will not
//! work as their author probably expects.

use super::Loader;
use super::agents::{Agent, Agents};
use super::outline::{Outline, WrittenCodon, WrittenItem};
use crate::hank::config::hank::{Hank, OnFailure, PoolBudget};
use crate::hank::config::{At, Stage, UnpricedModels, seconds};
use crate::hank::harnesses::Need;
use crate::hank::plan::{OnExceeded, Pool};
use crate::model::catalog::{Model, Price};
use crate::protocol::Allocation;

/// Fractions such as 0.33 + 0.56 + 0.11 miss 1 by rounding alone.
const ROUNDING: f64 = 1e-9;

pub fn pool(written: &PoolBudget) -> Pool {
    let shares = written.shares.iter().flatten().map(|(id, share)| (id.as_str().into(), *share));
    Pool {
        dollars: written.max_dollars,
        time: written.max_time_seconds.map(seconds),
        allocation: written.allocation,
        shares: shares.collect(),
        on_exceeded: written.on_exceeded,
    }
}

/// A codon or a loop, as its pool sees it.
struct Child<'a> {
    id: &'a str,
    /// A codon's own `maxDollars`.
    cap: Option<f64>,
    is_codon: bool,
}

impl<'a> Child<'a> {
    /// A command takes no dollars, as if its cap were 0.
    fn of_item(item: &WrittenItem<'a>) -> Self {
        let cap = |codon: &WrittenCodon<'_>| {
            codon.budget().max_dollars.or((!codon.spends()).then_some(0.0))
        };
        match item {
            WrittenItem::Codon(codon) => Self { id: item.id(), cap: cap(codon), is_codon: true },
            WrittenItem::Loop(_) => Self { id: item.id(), cap: None, is_codon: false },
        }
    }
}

fn percent(fraction: f64) -> f64 {
    (fraction * 1000.0).round() / 10.0
}

impl Loader<'_> {
    /// Checks every budget of the hank, and returns the run's.
    pub(super) fn run_budget(
        &mut self,
        hank: &Hank,
        root: &At<'_>,
        outline: &Outline<'_>,
        agents: &Agents,
    ) -> Pool {
        let written = hank.overrides.budget.as_ref();
        let run = Pool {
            dollars: self.settings.max_dollars.map(|ceiling| ceiling.value),
            time: self.settings.max_seconds.map(|ceiling| seconds(ceiling.value)),
            ..written.map(pool).unwrap_or_default()
        };
        self.summary.has_budget = written.is_some()
            || outline.loops().any(|repeated| repeated.spec.budget.is_some())
            || outline.codons().any(|codon| codon.spec.budget.is_some());

        if let Some(written) = written {
            let children: Vec<_> = outline.items.iter().map(Child::of_item).collect();
            self.check_pool(written, &root.key("overrides").key("budget"), &children);
            self.warn_of_shares(&run, &children, None);
        }
        for codon in outline.all_codons() {
            self.where_it_runs(codon, |loader| {
                loader.check_codon(codon, agents.of(codon), &run, codon.on_exceeded(hank))
            });
        }
        for repeated in outline.with_branches().into_iter().flat_map(Outline::loops) {
            if let Some(written) = &repeated.spec.budget {
                let children: Vec<_> = repeated.items.iter().map(Child::of_item).collect();
                self.check_pool(written, &repeated.at.key("budget"), &children);
                self.warn_of_shares(&pool(written), &children, Some(&repeated.spec.id));
            }
        }
        for (index, item) in outline.items.iter().enumerate() {
            let on_exceeded = match item {
                WrittenItem::Codon(codon) => codon.on_exceeded(hank).filter(|_| codon.spends()),
                WrittenItem::Loop(repeated) => {
                    repeated.spec.budget.iter().chain(written).find_map(|pool| pool.on_exceeded)
                }
            };
            let shares_dollars = run.dollars.is_some() && run.allocation == Allocation::Shared;
            if index > 0 && shares_dollars && on_exceeded == Some(OnExceeded::Fail) {
                self.report.warn(format!(
                    "Budget: '{}' has onExceeded: \"fail\" but is not first in a shared pool. \
                     Earlier codons may leave it too little.",
                    item.id()
                ));
            }
        }
        run
    }

    /// Whether the whole hank is under one: its own, its caller's, or that of its branch.
    pub(super) fn has_dollar_limit(&self) -> bool {
        self.settings.max_dollars.is_some()
            || self.calls.has_dollar_limit
            || self.inputs.flags.branch.as_ref().is_some_and(|it| it.budget.max_dollars.is_some())
    }

    fn check_pool(&mut self, written: &PoolBudget, at: &At<'_>, children: &[Child<'_>]) {
        if written.allocation != Allocation::Shared && written.max_dollars.is_none() {
            let message = "Proportional allocation requires budget.maxDollars";
            self.refuse_key(&at.key("maxDollars"), message, "add the amount that is divided");
        }
        let (Some(shares), shares_at) = (&written.shares, at.key("shares")) else { return };
        if written.allocation == Allocation::Shared && !at.key("allocation").is_faulty() {
            let message =
                "budget.shares requires allocation mode 'proportional' or 'proportional-strict'";
            self.refuse_key(&shares_at, message, "add \"allocation\": \"proportional\"");
        }
        let total: f64 = shares.values().sum();
        if total > 1.0 + ROUNDING {
            let help = format!("they sum to {}%; lower some of them", percent(total));
            self.refuse_key(&shares_at, "budget.shares values must sum to at most 1.0", &help);
        }
        let known: Vec<_> = children.iter().map(|child| child.id).collect();
        let unknown: Vec<_> =
            shares.keys().map(String::as_str).filter(|id| !known.contains(id)).collect();
        if !unknown.is_empty() {
            let message =
                format!("budget.shares references unknown child IDs: {}", unknown.join(", "));
            self.refuse_key(
                &shares_at,
                &message,
                &format!("its children are {}", known.join(", ")),
            );
        }
    }

    fn warn_of_shares(&mut self, pool: &Pool, children: &[Child<'_>], in_loop: Option<&str>) {
        let Some(dollars) = pool.dollars.filter(|_| !pool.shares.is_empty()) else { return };
        let left = 1.0 - pool.shares.values().sum::<f64>();
        let (place, kind, shares) = match in_loop {
            Some(id) => (format!(" (in loop '{id}')"), "loop", format!("Loop '{id}' shares")),
            None => (String::new(), "proportional", "Shares".to_owned()),
        };
        let mut has_unshared_child = false;
        for Child { id, cap, is_codon } in children {
            match (pool.shares.get(&(*id).into()), cap) {
                (Some(share), Some(cap)) if *cap > share * dollars + ROUNDING => {
                    self.report.warn(format!(
                        "Budget: '{id}'{place} has maxDollars ${cap:.2} but its {kind} allocation \
                         is only ${:.2} ({}% of ${dollars:.2}). The cap will never be reached.",
                        share * dollars,
                        percent(*share),
                    ));
                }
                (None, None) if left < ROUNDING && *is_codon => self.report.warn(format!(
                    "Budget: '{id}'{place} has no share and shares sum to 100%. It will start with \
                     $0 budget and immediately exceed."
                )),
                (None, None) => has_unshared_child = true,
                _ => {}
            }
        }
        if left > ROUNDING && !has_unshared_child {
            self.report.warn(format!(
                "Budget: {shares} sum to {}%, leaving {}% (${:.2}) unallocated with no unshared \
                 codons to absorb it.",
                percent(1.0 - left),
                percent(left),
                left * dollars,
            ));
        }
    }

    fn check_codon(
        &mut self,
        codon: &WrittenCodon<'_>,
        agent: Option<&Agent>,
        run: &Pool,
        on_exceeded: Option<OnExceeded>,
    ) {
        let (id, own) = (&codon.spec.id, codon.budget());
        let loop_seconds =
            codon.loop_budgets().find_map(|(id, it)| Some((id, it.max_time_seconds?)));
        if let (Some(cap), Some((loop_id, limit))) = (own.max_time_seconds, loop_seconds)
            && cap > limit
        {
            self.report.warn(format!(
                "Budget: '{id}' (in loop '{loop_id}') has maxTimeSeconds {cap}s but loop limit is \
                 {limit}s. The codon cap will never be reached."
            ));
        }
        let is_timed =
            own.max_time_seconds.is_some() || loop_seconds.is_some() || run.time.is_some();
        if is_timed && codon.extension_prompt().is_some() {
            self.report.warn(format!(
                "Budget: '{id}' has exhaustWithPrompt but is subject to a time budget. Time may \
                 run out before the context is full."
            ));
        }
        if on_exceeded == Some(OnExceeded::Fail) && codon.spec.on_failure == Some(OnFailure::Retry)
        {
            self.report.warn(format!(
                "Budget: '{id}' has onExceeded: \"fail\" and onFailure: \"retry\". Budget-exceeded \
                 retries will likely fail again, so that failure ends the run."
            ));
        }
        if let Some(agent) = agent.filter(|_| codon.has_dollar_limit() || self.has_dollar_limit()) {
            let fallbacks = agent.fallbacks.iter().map(|it| (it.harness, &it.model));
            for (harness, model) in [(agent.harness, &agent.model)].into_iter().chain(fallbacks) {
                self.check_price(codon, model);
                self.require(codon, harness, model, Need::SpendLimit);
            }
        }
    }

    fn check_price(&mut self, codon: &WrittenCodon<'_>, model: &Model) {
        let (is_priced, outcome) = match &model.price {
            Price::Unknown if model.is_hosted_and_unpriced() => {
                (false, "has no known price, so the run stops unless its replies name their cost")
            }
            Price::Unknown => (false, "has no known price, so the budget cannot stop it"),
            Price::Estimated(_) => (false, "has no known price, so its spend is an estimate"),
            Price::Listed(rates) | Price::Declared(rates) if rates.input + rates.output == 0.0 => {
                (true, "is priced at $0, so the budget cannot stop it")
            }
            _ => return,
        };
        let (id, name) = (&codon.spec.id, model.full_id());
        let subject = format!("'{id}' is subject to a dollar budget but '{name}'");
        if is_priced || self.settings.unpriced_models == UnpricedModels::Estimate {
            self.report.warn(format!("Budget: {subject} {outcome}."));
        } else {
            let message =
                format!("Budget policy unpricedModels: \"refuse\": {subject} has no known price");
            let help = "give the model a \"cost\" under \"models\"";
            self.report.error(Stage::Rules, &codon.at.key("model"), message).help(help);
        }
    }
}

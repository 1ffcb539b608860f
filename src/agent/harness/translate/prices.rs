//! Prices the tokens in a log, and decides when our price replaces the log's own dollar figure.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::agent::harness::log::{ResultLine, Usage};
use crate::model::catalog::{Api, Catalog, Model, Price};
use crate::protocol::{Tokens, Totals};
use crate::support::process::Environment;

pub struct Prices {
    assigned: Arc<Model>,
    others: HashMap<String, Option<Model>>,
}

impl Prices {
    pub fn new(assigned: Arc<Model>) -> Self {
        Self { assigned, others: HashMap::new() }
    }

    /// The codon's model stands in for one that is not named or not in the catalog.
    pub fn model(&mut self, name: Option<&str>) -> &Model {
        let Some(name) = name.filter(|name| !self.is_assigned(name)) else { return &self.assigned };
        let look_up = || {
            let nothing = Environment::default();
            let (catalog, _) = Catalog::new(&nothing, None, &BTreeMap::new(), &[]);
            let full_name = format!("{}/{name}", self.assigned.provider.id);
            Some(catalog.resolve_in(&full_name, &nothing).ok()?.model)
        };
        self.others.entry(name.into()).or_insert_with(look_up).as_ref().unwrap_or(&self.assigned)
    }

    /// Claude Code may add a date or a context size, as in `claude-haiku-4-5-20251001` or `…[1m]`.
    fn is_assigned(&self, name: &str) -> bool {
        let is_date = |text: &str| text.len() == 8 && text.bytes().all(|b| b.is_ascii_digit());
        name.strip_prefix(&self.assigned.id).is_some_and(|rest| {
            rest.is_empty()
                || rest.starts_with('[')
                || rest.strip_prefix(['-', '@']).is_some_and(is_date)
        })
    }

    /// Whether our price replaces Claude Code's total. Claude Code prices Bedrock at Anthropic's
    /// rates, though regional models cost more. Tiered prices are excluded, since they cannot be
    /// applied to a total.
    fn overrides_reported_cost(&self) -> bool {
        let Model { price, provider, tiers, .. } = &*self.assigned;
        match price {
            Price::Declared(_) => true,
            Price::Listed(_) => provider.api == Api::Bedrock && tiers.is_empty(),
            Price::Estimated(_) | Price::Unknown => false,
        }
    }

    /// The totals in a `result` line. `None` if it has neither usage nor cost.
    pub fn totals(&mut self, result_line: ResultLine, spent: &Totals) -> Option<Totals> {
        let ResultLine { usage, total_cost_usd, model_usage, .. } = result_line;
        if usage.is_none() && total_cost_usd.is_none() {
            return None;
        }
        let tokens = usage.map_or(spent.tokens, Tokens::from);
        let is_overruled = self.overrides_reported_cost();
        let Some(mut by_model) = model_usage.filter(|models| !models.is_empty()) else {
            let stated = total_cost_usd.filter(|_| !is_overruled);
            let cost = stated.unwrap_or_else(|| base_rate_cost(&self.assigned, tokens));
            return Some(Totals { cost: storable(cost), tokens, by_model: None });
        };

        let mut cost = total_cost_usd.unwrap_or(by_model.values().map(|u| u.cost_usd).sum());
        let is_alone = by_model.len() == 1;
        for (name, usage) in &mut by_model {
            let name = Some(name.as_str()).filter(|name| !is_alone && !self.is_assigned(name));
            let is_guess = usage.passed_through.get("costBasis").is_some_and(|b| b == "unknown");
            if is_guess || is_overruled && name.is_none() {
                let ours = base_rate_cost(self.model(name), Usage::from(&*usage).into());
                cost = cost - usage.cost_usd + ours;
                usage.cost_usd = ours;
            }
        }
        Some(Totals { cost: storable(cost), tokens, by_model: Some(by_model) })
    }
}

/// JSON has no infinity, so the log could not be read back.
fn storable(cost: f64) -> f64 {
    if cost > 0.0 { cost.min(f32::MAX.into()) } else { 0.0 }
}

/// The cost at the base rate, since a sum does not show which replies had a higher tier. The caller
/// uses its running sum if that is higher.
fn base_rate_cost(model: &Model, sum: Tokens) -> f64 {
    model.price.rates().map_or(0.0, |rates| rates.cost(sum))
}

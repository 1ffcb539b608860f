//! Stops a run whose dollar limit cannot be kept, because nothing says what a model costs.

use std::collections::HashSet;

use super::Engine;
use super::active_attempt::ActiveAttempt;
use super::budget::LimitHit;
use super::fact::SideSpend;
use crate::model::catalog::Model;
use crate::protocol::{Currency, Exceeded, Tokens};

#[derive(Default)]
pub struct Unpriced {
    /// The models whose replies have named their cost.
    cost_reporting_models: HashSet<String>,
    /// Once set, it counts as the run's ceiling, so that no later codon spends either.
    pub limit_hit: Option<LimitHit>,
}

impl Engine {
    pub(super) fn note_reported_cost(&mut self, model: &Model, tokens: Tokens) {
        if tokens.billed.is_some() {
            self.unpriced.cost_reporting_models.insert(model.full_id());
        }
    }

    /// Called only after a whole reply, since a broken one ends before it reports its cost.
    pub(super) fn require_known_cost(&mut self, active: &mut ActiveAttempt) {
        let used = self.history[active.id].used(self.now);
        let limit = active.limits.headroom(used).dollars.map(|left| left + used.cost);
        self.stop_if_cost_unknown(active.model(), limit, used.cost);
        self.stop_spending(active, self.unpriced.limit_hit.clone());
    }

    /// Sentinels and judges count against the run's ceiling only.
    pub(super) fn require_known_side_cost(&mut self, active: &ActiveAttempt, spend: &SideSpend) {
        let codon = &active.task.codon;
        let watches = codon.sentinels.iter().flat_map(|sentinel| &sentinel.watch);
        let judges = codon.toolset.operators_judge.iter().chain(&codon.toolset.hanks_judge);
        let mut models = watches.map(|it| &it.model).chain(judges.map(|it| &it.model));
        if let Some(model) = models.find(|it| it.id == spend.model || it.full_id() == spend.model) {
            self.note_reported_cost(model, spend.tokens);
            self.stop_if_cost_unknown(
                model,
                self.route.plan.budget.dollars,
                self.history.ledger.total(),
            );
        }
    }

    fn stop_if_cost_unknown(&mut self, model: &Model, limit: Option<f64>, used: f64) {
        let Some(limit) = limit.filter(|_| model.is_hosted_and_unpriced()) else { return };
        let name = model.full_id();
        if self.unpriced.cost_reporting_models.contains(&name)
            || self.options.scripted
            || self.options.replay
        {
            return;
        }
        self.unpriced.limit_hit.get_or_insert(LimitHit {
            exceeded: Exceeded { currency: Currency::Cost, limit, used },
            message: format!(
                "The dollar limit cannot be kept: '{name}' has no known price, and its replies name \
                 no cost. Give it a \"cost\" under \"models\", which may be 0."
            ),
            is_ceiling: true,
        });
    }
}

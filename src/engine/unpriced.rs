//! Stops a run whose dollar limit cannot be kept, because nothing says what a model costs.

use std::collections::HashSet;

use super::Engine;
use super::attempt_start::Active;
use super::budget::LimitHit;
use super::fact::SideSpend;
use crate::model::catalog::Model;
use crate::protocol::{Currency, Exceeded, Tokens};

#[derive(Default)]
pub struct Unpriced {
    /// The models whose replies have named their cost.
    billing: HashSet<String>,
    /// It stands for the run's ceiling from now on, so that no later codon spends either.
    pub limit_hit: Option<LimitHit>,
}

impl Engine {
    pub(super) fn note_bill(&mut self, model: &Model, tokens: Tokens) {
        if tokens.billed.is_some() {
            self.unpriced.billing.insert(model.full_id());
        }
    }

    /// After a whole reply, since a broken one ends before its cost is named.
    pub(super) fn check_bill(&mut self, active: &mut Active) {
        let used = self.history[active.id].used(self.now);
        let limit = active.limits.headroom(used).dollars.map(|left| left + used.cost);
        self.stop_if_unbilled(active.model(), limit, used.cost);
        self.stop_spending(active, self.unpriced.limit_hit.clone());
    }

    /// Sentinels and judges count against the run's ceiling only.
    pub(super) fn check_side_bill(&mut self, active: &Active, spend: &SideSpend) {
        let codon = &active.task.codon;
        let watches = codon.sentinels.iter().flat_map(|sentinel| &sentinel.watch);
        let judges = codon.toolset.operators_judge.iter().chain(&codon.toolset.hanks_judge);
        let mut models = watches.map(|it| &it.model).chain(judges.map(|it| &it.model));
        if let Some(model) = models.find(|it| it.id == spend.model || it.full_id() == spend.model) {
            self.note_bill(model, spend.tokens);
            self.stop_if_unbilled(
                model,
                self.route.plan.budget.dollars,
                self.history.ledger.total(),
            );
        }
    }

    fn stop_if_unbilled(&mut self, model: &Model, limit: Option<f64>, used: f64) {
        let Some(limit) = limit.filter(|_| model.is_hosted_and_unpriced()) else { return };
        let name = model.full_id();
        if self.unpriced.billing.contains(&name) || self.options.scripted || self.options.replay {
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

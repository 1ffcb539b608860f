//! The ledger in detail: who spent what, on which model.

use std::path::Path;

use super::attempt::{Attempt, Spending};
use super::fact::{AttemptStep, SideSpend};
use super::history::History;
use super::{Activity, Engine};
use crate::protocol::{CodonId, Purpose, Tokens};

impl Attempt {
    pub(super) fn spend(&mut self, model: &str, cost: f64, tokens: Tokens) {
        self.add_spending(None, model, cost, tokens);
        self.cost += cost;
        self.tokens += tokens;
    }

    pub(super) fn add_spending(
        &mut self,
        purpose: Option<&Purpose>,
        model: &str,
        cost: f64,
        tokens: Tokens,
    ) {
        let is_same = |it: &&mut Spending| it.purpose.as_ref() == purpose && it.model == model;
        if let Some(spending) = self.spendings.iter_mut().find(is_same) {
            spending.cost += cost;
            spending.tokens += tokens;
        } else {
            let (codon, purpose, model) = (self.codon_id(), purpose.cloned(), model.into());
            // Every attempt stays in memory, and most have one of these.
            self.spendings.reserve_exact(1);
            self.spendings.push(Spending { codon, purpose, model, cost, tokens });
        }
    }

    /// A harness's closing totals may differ from the sum of its replies. The difference goes to the
    /// model that spent most.
    fn reconciled_spendings(&self) -> Vec<Spending> {
        let (mut own, side): (Vec<_>, Vec<_>) =
            self.spendings.iter().cloned().partition(|it| it.purpose.is_none());
        own.sort_by(|one, other| one.cost.total_cmp(&other.cost));
        let model = own.pop().map(|main| main.model);
        if model.is_some() || self.cost > 0.0 || self.tokens.total() > 0 {
            let (mut cost, mut tokens) = (self.cost, self.tokens);
            for other in &own {
                cost -= other.cost;
                tokens = tokens.combine(other.tokens, u64::saturating_sub);
            }
            let model = model.unwrap_or_else(|| "unknown".into());
            own.push(Spending { codon: self.codon_id(), purpose: None, model, cost, tokens });
        }
        [own, side].concat()
    }
}

impl History {
    /// Oldest first. Their costs add up to the ledger's.
    pub fn spendings(&self) -> Vec<Spending> {
        self.own_attempts().flat_map(Attempt::reconciled_spendings).collect()
    }

    /// The agent log of each of its own attempts, relative to the execution directory.
    pub fn logs(&self) -> impl Iterator<Item = (CodonId, &Path)> {
        self.own_attempts().map(|attempt| (attempt.codon_id(), attempt.start.log.as_path()))
    }

    /// Without those of the execution that it is a fork of, which paid for them.
    fn own_attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().skip(self.forked_at.unwrap_or(0))
    }
}

impl Engine {
    pub fn has_money_left(&self) -> bool {
        self.dollar_ceiling_hit().is_none()
    }

    pub(super) fn spent_beside(&mut self, spend: SideSpend) {
        let Activity::Attempt(mut active) = self.take_activity() else {
            unreachable!("what spends beside an agent ends before its attempt is left")
        };
        self.require_known_side_cost(&active, &spend);
        self.record_step(active.id, AttemptStep::SideSpent(spend));
        self.stop_spending(&mut active, self.ceiling_hit());
        self.activity = Activity::Attempt(active);
    }

    pub(super) fn spent_after_run(&mut self, spend: SideSpend) {
        if let Some(newest) = self.history.attempts.last() {
            self.record_step(newest.id, AttemptStep::SideSpent(spend));
        }
    }
}

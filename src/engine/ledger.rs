//! What has been spent, as the facts so far add up.

use std::collections::HashMap;

use super::attempt::Attempt;
use super::branches::BranchFact;
use super::fact::{AttemptId, AttemptStep};
use super::history::History;
use super::spend_curve::SpendCurve;
use crate::protocol::{CodonId, SpendPoint, Time, Tokens};

/// Every dollar spent, abandoned attempts included.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Ledger {
    /// What the codons' agents spent.
    pub agents: f64,
    /// What sentinels and other side calls spent.
    pub side: f64,
    pub tokens: Tokens,
    /// The model that was paid last.
    pub last_model: String,
    pub curve: SpendCurve,
    by_codon: HashMap<CodonId, f64>,
}

impl Ledger {
    pub(super) fn note_model(&mut self, step: &AttemptStep) {
        let model = match step {
            AttemptStep::Spent { model, .. } => model,
            AttemptStep::SideSpent(spend) => &spend.model,
            AttemptStep::Branches(fact) if let BranchFact::Spent { model, .. } = &**fact => model,
            _ => return,
        };
        self.last_model.clone_from(model);
    }

    pub fn total(&self) -> f64 {
        self.agents + self.side
    }

    pub fn of_codon(&self, codon: &CodonId) -> f64 {
        self.by_codon.get(codon).copied().unwrap_or_default()
    }
}

/// Dollars, by codon and by loop.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Spend(HashMap<CodonId, f64>);

impl Spend {
    pub fn of(&self, step: &CodonId) -> f64 {
        self.0.get(step).copied().unwrap_or_default()
    }

    pub fn add(&mut self, attempt: &Attempt, dollars: f64) {
        for step in attempt.slot().loop_ids().into_iter().chain([attempt.codon_id()]) {
            *self.0.entry(step).or_default() += dollars;
        }
    }
}

impl History {
    /// Books what an attempt's cost and tokens have grown or shrunk by since `before`.
    pub(super) fn charge(&mut self, at: Time, id: AttemptId, before: (f64, Tokens)) {
        let attempt = &self.attempts[id.0];
        if (attempt.cost, attempt.tokens) == before {
            return;
        }
        let dollars = attempt.cost - before.0;
        self.runs[attempt.run].cost += dollars;
        self.ledger.agents += dollars;
        self.line_spend.add(attempt, dollars);
        *self.ledger.by_codon.entry(attempt.codon_id()).or_default() += dollars;
        self.ledger.tokens += attempt.tokens;
        self.ledger.tokens = self.ledger.tokens.combine(before.1, u64::saturating_sub);
        self.plot_spending(at);
    }

    pub(super) fn charge_beside(&mut self, at: Time, dollars: f64, tokens: Tokens) {
        self.ledger.side += dollars;
        self.ledger.tokens += tokens;
        self.plot_spending(at);
    }

    fn plot_spending(&mut self, at: Time) {
        let (cost, tokens) = (self.ledger.total(), self.ledger.tokens.total());
        let seconds = self.run_time(at).as_secs_f64();
        self.ledger.curve.add(SpendPoint { seconds, cost, tokens });
    }
}

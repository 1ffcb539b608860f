//! Where each codon stands, for `budget.summary` and for the line that tells of a codon's end.

use std::fmt;
use std::time::Duration;

use super::Engine;
use super::fact::AttemptId;
use crate::protocol::{
    BudgetActual, BudgetLimits, BudgetRow, BudgetStatus, BudgetTotals, CodonId, CodonState,
    EventBody, LoopContext,
};

#[derive(Debug, Clone, PartialEq)]
pub struct CodonResult {
    pub codon: CodonId,
    pub state: CodonState,
    pub cost: f64,
    pub time: Duration,
    failure: Option<String>,
    within: Option<LoopContext>,
    limits: BudgetLimits,
    reached_a_limit: bool,
    output_tokens: u64,
}

impl CodonResult {
    pub fn was_not_run(&self) -> bool {
        self.state == CodonState::NotRun
    }
}

impl fmt::Display for CodonResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Codon {} {}", self.codon, self.state.label())?;
        if !self.was_not_run() {
            write!(f, " after {:.1}s, ${:.4}", self.time.as_secs_f64(), self.cost)?;
        }
        match (self.state, &self.failure) {
            (CodonState::Failed | CodonState::Ignored, Some(cause)) => write!(f, ": {cause}"),
            _ => Ok(()),
        }
    }
}

impl Engine {
    /// In the order of the plan.
    pub(super) fn codon_results(&self) -> Vec<CodonResult> {
        let newest = self.history.newest_attempts();
        let codon_results = self.route.slots(&self.history).into_iter().map(|slot| {
            let codon = slot.id();
            let cost = self.history.ledger.of_codon(&codon);
            match newest.get(&codon) {
                Some(attempt) => CodonResult { cost, ..self.codon_result(attempt.id) },
                None => CodonResult {
                    codon,
                    state: self.history.state_before_start(&slot.id()),
                    cost,
                    time: Duration::ZERO,
                    failure: None,
                    within: slot.within,
                    limits: BudgetLimits::default(),
                    reached_a_limit: false,
                    output_tokens: 0,
                },
            }
        });
        codon_results.collect()
    }

    pub(super) fn codon_result(&self, id: AttemptId) -> CodonResult {
        let attempt = &self.history[id];
        CodonResult {
            codon: attempt.codon_id(),
            state: attempt.state_when_stopped(),
            failure: attempt.cause(),
            cost: attempt.cost,
            time: attempt.duration(self.now),
            within: attempt.slot().within.clone(),
            limits: attempt.limits.unwrap_or_default(),
            reached_a_limit: attempt.reached_a_limit(),
            output_tokens: attempt.tokens.output_tokens,
        }
    }

    pub(super) fn emit_budget_summary(&mut self) {
        let pool = &self.route.plan.budget;
        let ceiling = BudgetLimits {
            max_dollars: pool.dollars,
            max_time_seconds: pool.time.map(|time| time.as_secs_f64()),
            max_output_tokens: None,
        };
        if ceiling == BudgetLimits::default()
            && self.history.of_current_run().all(|attempt| attempt.limits.is_none())
        {
            return;
        }
        self.emit(EventBody::BudgetSummary {
            ceiling,
            allocation: pool.allocation,
            rows: self.codon_results().into_iter().filter_map(budget_row).collect(),
            totals: BudgetTotals {
                budget_dollars: pool.dollars,
                actual_dollars: self.history.ledger.total(),
                actual_time_seconds: self.history.run_time(self.now).as_secs_f64(),
            },
        });
    }
}

/// `None` for a codon that has not started, for which clients know no status.
fn budget_row(codon_result: CodonResult) -> Option<BudgetRow> {
    let status = match codon_result.state {
        CodonState::Pending | CodonState::OutOfDate => return None,
        CodonState::Completed if codon_result.reached_a_limit => BudgetStatus::Exceeded,
        CodonState::Completed | CodonState::Undelivered => BudgetStatus::Completed,
        CodonState::NotRun | CodonState::StoppedByBudget => BudgetStatus::Exceeded,
        CodonState::Skipped | CodonState::PassedOver => BudgetStatus::Skipped,
        CodonState::Running
        | CodonState::Interrupted
        | CodonState::Failed
        | CodonState::Ignored => BudgetStatus::Failed,
    };
    Some(BudgetRow {
        codon_id: codon_result.codon,
        loop_context: codon_result.within,
        status,
        budget: codon_result.limits,
        actual: BudgetActual {
            dollars: codon_result.cost,
            time_seconds: codon_result.time.as_secs_f64(),
            output_tokens: codon_result.output_tokens,
        },
    })
}

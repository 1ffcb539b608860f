//! An execution that is itself a branch or a fork, and what it tells its parent.

use super::branches::{Effort, Spent};
use super::{Engine, Fact};
use crate::protocol::FaultKind;

/// What a branch tells its parent of its run, beyond the outcome.
#[derive(Debug, Clone, Default)]
pub struct AsBranch {
    /// The last line that its last step printed.
    pub printed: Option<String>,
    pub met_a_general_fault: bool,
    /// Its last fault was the provider's, and says nothing of the model.
    pub met_an_outage: bool,
    pub lost_its_lease: bool,
    pub effort: Effort,
}

/// What ended the newest attempt, if the fault lay outside its work.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct LastFault {
    /// It would meet any branch of the same run.
    pub is_general: bool,
    pub is_outage: bool,
}

impl LastFault {
    pub fn of(kind: FaultKind) -> Self {
        use FaultKind::*;
        Self {
            is_general: matches!(kind, Auth | Billing | BedrockAccess | Setup | Storage),
            is_outage: matches!(kind, RateLimit | Transport | Server),
        }
    }
}

impl Engine {
    /// All that the execution has spent, and on which model last.
    pub fn spent_so_far(&self) -> (Spent, &str) {
        if self.options.is_fork && self.history.forked_at.is_none() {
            return Default::default();
        }
        let ledger = &self.history.ledger;
        (Spent { cost: ledger.total(), tokens: ledger.tokens }, &ledger.last_model)
    }

    /// A copy of another execution starts its ledger and clock anew, and goes back only once.
    pub(super) fn note_fork(&mut self) {
        if self.options.is_fork && self.history.forked_at.is_none() {
            self.record(Fact::Forked);
        }
        if self.history.forked_at.is_some_and(|count| count < self.history.attempts.len()) {
            self.options.from = None;
        }
    }

    pub fn as_branch(&self) -> AsBranch {
        let own = self.history.newest_attempts_in_order().into_iter();
        let own = own.filter(|attempt| Some(attempt.id.0) >= self.history.forked_at);
        let repairs = own.map(|attempt| attempt.progress.repairs as usize).sum();
        AsBranch {
            printed: self.history.head().and_then(|head| head.progress.printed.clone()),
            met_a_general_fault: self.last_fault.is_general,
            lost_its_lease: self.has_lost_its_lease(),
            met_an_outage: self.last_fault.is_outage,
            effort: Effort { seconds: self.history.run_time(self.now).as_secs_f64(), repairs },
        }
    }
}

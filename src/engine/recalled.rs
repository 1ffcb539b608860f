//! Books what branches on workers have spent after their step had lost sight of them.

use std::path::Path;

use super::branches::{BranchFact, BranchNumber, Branches, Spent};
use super::fact::{AttemptId, AttemptStep};
use super::{Engine, History};

#[derive(Debug)]
pub enum Recalled {
    /// All that this branch has spent.
    Total(BranchNumber, Spent),
    /// What a branch of the hank that the step calls has spent beyond that hank's ledger.
    OfCalledHank(Spent),
}

impl History {
    /// The newest attempt whose branches lie in `folder`.
    pub fn step_with_folder(&self, folder: &Path) -> Option<(AttemptId, &Branches)> {
        let attempts = self.attempts.iter().rev();
        let mut steps = attempts.filter_map(|it| Some((it.id, it.progress.branches.as_ref()?)));
        steps.find(|(_, branches)| branches.listing.folder == folder)
    }
}

impl Engine {
    pub(super) fn book_recalled(&mut self, folder: &Path, model: String, spend: Recalled) {
        let Some((attempt, branches)) = self.history.step_with_folder(folder) else { return };
        let (branch, total) = match spend {
            Recalled::Total(branch, total) => (branch, total),
            Recalled::OfCalledHank(more) => {
                let before = branches.known.get(&0).map(|it| it.reported).unwrap_or_default();
                let tokens = before.tokens.combine(more.tokens, u64::saturating_add);
                (0, Spent { cost: before.cost + more.cost, tokens })
            }
        };
        if let Some(Spent { cost, tokens }) = branches.added_by(branch, total) {
            let fact = BranchFact::Spent { branch, model, cost, tokens, total };
            self.record_step(attempt, AttemptStep::Branches(Box::new(fact)));
        }
    }
}

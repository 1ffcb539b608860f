//! Sums up the trials of a comparison by model.

use std::path::Path;

use super::branches::Branch;
use super::history::History;
use crate::protocol::{BranchState, Comparison, Interval, ModelResult};

impl History {
    /// `None` before the trials have begun. `execution` is this one's directory.
    pub(super) fn results_by_model(
        &self,
        comparison: &Comparison,
        execution: &Path,
    ) -> Option<Vec<ModelResult>> {
        let branches = self.head()?.progress.branches.as_ref()?;
        let has_run = |trial: &&Branch| match trial.state() {
            BranchState::Completed | BranchState::Failed => !trial.met_a_general_fault(),
            BranchState::Running | BranchState::Interrupted => false,
        };
        let result = |model: &String| {
            let numbers = comparison.turns().enumerate().filter(|(_, of)| of == model);
            let trials: Vec<_> = numbers
                .filter_map(|(number, _)| branches.known.get(&number).map(Box::as_ref))
                .filter(has_run)
                .collect();
            let passed = trials.iter().filter(|it| it.state() == BranchState::Completed).count();
            let cost = trials.iter().fold(0.0, |sum, trial| sum + trial.cost);
            let folder = execution.join(&branches.listing.folder);
            ModelResult {
                model: model.clone(),
                trials: trials.len(),
                passed,
                interval: Interval::wilson(passed, trials.len()),
                repairs: trials.iter().map(|trial| trial.effort.repairs).sum(),
                cost,
                seconds: trials.iter().fold(0.0, |sum, trial| sum + trial.effort.seconds),
                cost_per_pass: (passed > 0).then(|| cost / passed as f64),
                executions: trials.iter().map(|trial| folder.join(&trial.name)).collect(),
            }
        };
        Some(comparison.models.iter().map(result).collect())
    }
}

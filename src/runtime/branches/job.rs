//! The job of a step with branches, from its list of items to its outcome.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::cluster;
use super::order::{Branch, Step};
use super::progress::Progress;
use super::reuse::Reuse;
use super::scheduler::Scheduler;
use crate::engine::{
    BranchEnd, BranchEvent, BranchNumber, Branches, BranchesFault, BranchesJob, BranchesOutcome,
    Effort, Input, Pause, Sample,
};
use crate::hank::config::Queue;
use crate::hank::plan::Branching;
use crate::protocol::BranchState;
use crate::runtime::job_runner::JobRunner;
use crate::runtime::message::Message;
use crate::support::text::start_of;

const FAILURES_NAMED: usize = 3;
const ERROR_BYTES: usize = 1000;

pub(super) fn failed(message: String) -> BranchesOutcome {
    BranchesOutcome::Failed(BranchesFault { message, is_general: false, keeps_work: true })
}

impl JobRunner {
    pub async fn branches(&self, job: BranchesJob) -> BranchesOutcome {
        self.try_branches(job).await.unwrap_or_else(|error| failed(format!("{error:#}")))
    }

    async fn try_branches(&self, mut job: BranchesJob) -> anyhow::Result<BranchesOutcome> {
        let branching = job.task.codon.branching().expect("the step has branches").clone();
        let edits_data = self.context.branches.spec.opening.writable_data;
        ensure!(
            !edits_data || branching.inputs.is_none(),
            "With \"inputs\" a branch gets a copy of the data, so --writable-data would lose its edits. Leave out one of the two"
        );
        self.repair_data().await?;
        let (earlier, retries_failed, task) =
            (job.known.take(), job.retries_failed, job.task.clone());
        let hands_on_sample = job.hands_on_sample;
        let mut known = match earlier {
            Some(known) => known,
            None => {
                let branching = branching.clone();
                let listing = self.blocking(move |runner| runner.list(&job, &branching)).await?;
                self.send(Message::Input(Input::Branch(BranchEvent::Listed(listing.clone()))))
                    .await;
                Branches::new(listing)
            }
        };
        self.recall_branches(Some(&known.listing.folder), self.queue_for(&branching)).await?;
        let mut retried = BTreeSet::new();
        // A second try for a failed trial would flatter its model.
        let is_comparison = branching.comparison.is_some();
        for (number, branch) in known.known.iter_mut().filter(|(_, it)| {
            retries_failed && it.error().is_some() && (it.met_a_general_fault() || !is_comparison)
        }) {
            branch.end = None;
            retried.insert(*number);
        }

        let (listing, progress) = (known.listing.clone(), Progress::new(known, is_comparison));
        let is_pending = |number: &usize| {
            !matches!(
                progress.end_of(*number),
                Some(BranchEnd::Completed { .. } | BranchEnd::Failed { .. })
            )
        };
        let pending: Vec<_> = (0..listing.count).filter(is_pending).collect();
        let unstarted: Vec<_> = pending
            .iter()
            .copied()
            .filter(|it| !progress.branches.known.contains_key(it))
            .collect();
        let wanted = pending.clone();
        let prepare = move |runner: &JobRunner| {
            let (items, available) =
                (runner.stored_items(&listing)?, runner.available_files(&listing.image)?);
            let loose_inputs = branching
                .inputs
                .as_ref()
                .map(|it| available.loose_files(it))
                .transpose()?
                .unwrap_or_default();
            let (loose_folders, data_signature) =
                (available.loose_folders.clone(), runner.context.branches.data_signature.clone());
            let step = Step {
                task,
                branching,
                listing,
                items,
                loose_folders,
                loose_inputs,
                data_signature,
                workspace: runner.context.layout.workspace(),
                notes: runner.context.memory.as_ref().map(|memory| memory.notes.clone()),
            };
            let reuse = runner.open_reuse(&step, &available, &wanted)?;
            let equal = reuse
                .as_ref()
                .filter(|_| step.listing.reuses)
                .map(|it| runner.take_equal_results(it, &unstarted));
            anyhow::Ok((
                Arc::new(step),
                reuse.map(Arc::new),
                equal.transpose()?.unwrap_or_default(),
            ))
        };
        let (step, reuse, equal): (_, Option<Arc<Reuse>>, _) = self.blocking(prepare).await?;

        let mut scheduler = Scheduler::new(self, &step, reuse, progress);
        for (number, end) in equal {
            scheduler.record_end(number, end, Effort::default()).await;
        }
        let queue = self.queue(pending, &retried, &scheduler.progress, &step.branching);
        let has_sampled = self.sample(&step.branching).is_some() && !queue.is_empty();
        scheduler.run(queue.into_iter().map(Branch::OfItem).collect()).await;

        // Some may have been sent by an earlier start, and not been taken up again.
        if self.stop.spending.is_cancelled() && !self.is_orphaned() {
            self.recall_branches(Some(&step.listing.folder), None).await?;
        }

        if let Some(path) = self.repair_data().await? {
            let message = format!(
                "A branch changed {path}. The data is read-only, so that was undone, but other branches may have read it. \
                 With \"inputs\" or --sandbox, a branch cannot reach the others' data"
            );
            return Ok(BranchesOutcome::Failed(BranchesFault {
                message,
                is_general: false,
                keeps_work: false,
            }));
        }
        let sample = self.sample(&step.branching).filter(|_| hands_on_sample);
        match self.outcome_before_gathering(
            &step,
            &scheduler.progress,
            has_sampled && sample.is_none(),
        ) {
            Some(BranchesOutcome::Failed(fault)) => {
                self.write_index_only(&step, &scheduler.progress).await?;
                Ok(BranchesOutcome::Failed(fault))
            }
            Some(BranchesOutcome::Paused(Pause::Sampled(estimate)))
                if let Some(count) =
                    sample.filter(|it| has_results(&step, &scheduler.progress, *it)) =>
            {
                self.gather(&step, &mut scheduler, Some((count, estimate))).await
            }
            Some(outcome) => Ok(outcome),
            None => self.gather(&step, &mut scheduler, None).await,
        }
    }

    /// `None` if the step's branches run on this machine.
    pub(super) fn queue_for(&self, branching: &Branching) -> Option<&Queue> {
        self.context.branches.spec.settings.queue.as_ref().filter(|_| branching.goes_to_workers())
    }

    /// Ends and fetches the branches that an earlier start has left on workers, and books what they
    /// have spent. Those that the current step, which has this folder, sent to `queue` go on.
    pub async fn recall_branches(
        &self,
        step: Option<&Path>,
        queue: Option<&Queue>,
    ) -> anyhow::Result<()> {
        if !self.context.layout.top().dispatches().exists() {
            return Ok(());
        }
        let recalled = cluster::recall(self, step, queue).await;
        recalled.context("Cannot call back the branches that were left on workers")
    }

    fn sample(&self, branching: &Branching) -> Option<usize> {
        self.context.branches.spec.sample.filter(|_| branching.items.is_some())
    }

    /// Those that were interrupted go first, since they hold a part of the budget. Those that failed
    /// before go last, so that a few bad items cannot keep the others from starting.
    fn queue(
        &self,
        mut pending: Vec<BranchNumber>,
        retried: &BTreeSet<BranchNumber>,
        progress: &Progress,
        branching: &Branching,
    ) -> Vec<BranchNumber> {
        let sample = self.sample(branching).unwrap_or(usize::MAX);
        pending.retain(|&number| {
            number < sample && !matches!(progress.end_of(number), Some(BranchEnd::Completed { .. }))
        });
        pending.sort_by_key(|number| {
            (retried.contains(number), !progress.branches.known.contains_key(number))
        });
        pending
    }

    /// `None` if the step has succeeded so far.
    fn outcome_before_gathering(
        &self,
        step: &Step,
        progress: &Progress,
        has_sampled: bool,
    ) -> Option<BranchesOutcome> {
        let ends = || progress.of_items().filter_map(|(_, branch)| branch.end.as_ref());
        let completed = ends().filter(|end| matches!(end, BranchEnd::Completed { .. })).count();
        let mut failures: Vec<_> = progress.of_items().map(|(_, branch)| branch).collect();
        failures.sort_by_key(|branch| !branch.met_a_general_fault());
        let errors: Vec<_> =
            failures.iter().filter_map(|it| Some((&it.name, it.error()?))).collect();
        let (count, mut pauses) = (
            step.items.len(),
            ends().filter_map(|end| if let BranchEnd::Paused(it) = end { Some(it) } else { None }),
        );
        let left = count - completed - errors.len();
        let failure = |lead: String| {
            let named = errors
                .iter()
                .take(FAILURES_NAMED)
                .map(|(name, error)| format!("\n- {name}: {}", start_of(error, ERROR_BYTES)));
            let index = step.branching.folder.join(Branching::INDEX);
            let message = format!(
                "{lead}{}\n{} lists them all. A resume runs those that did not complete.",
                named.collect::<String>(),
                index.display()
            );
            let is_general =
                ends().any(|end| matches!(end, BranchEnd::Failed { is_general: true, .. }));
            Some(BranchesOutcome::Failed(BranchesFault { message, is_general, keeps_work: true }))
        };
        if self.stop.now.is_cancelled() || (left > 0 && self.stop.spending.is_cancelled()) {
            Some(BranchesOutcome::Stopped)
        } else if left > 0 && progress.general_fault().is_some() {
            failure(format!(
                "{}. No more were started, since they would fail in the same way:",
                progress.summary()
            ))
        } else if let Some(pause) = pauses.find(|pause| !matches!(pause, Pause::Sampled(_))) {
            Some(BranchesOutcome::Paused(pause.clone()))
        } else if left > 0 || (has_sampled && errors.len() <= step.branching.max_failures) {
            Some(BranchesOutcome::Paused(Pause::Sampled(estimate(step, progress))))
        } else if step.branching.comparison.is_some() {
            let fault = progress.of_items().find(|(_, trial)| trial.met_a_general_fault());
            fault.and_then(|(_, trial)| {
                let error = start_of(trial.error()?, ERROR_BYTES);
                Some(failed(format!("Trial {} could not run to its end: {error}", trial.name)))
            })
        } else if errors.len() > step.branching.max_failures || (completed == 0 && count > 0) {
            failure(format!("{}:", progress.summary()))
        } else {
            None
        }
    }
}

/// Whether the step would succeed if the first `count` items were all. A branch that has stopped at
/// a sample of its own has no result.
fn has_results(step: &Step, progress: &Progress, count: usize) -> bool {
    let of =
        |state| progress.of_items().filter(|it| *it.0 < count && it.1.state() == state).count();
    let (completed, failed) = (of(BranchState::Completed), of(BranchState::Failed));
    completed > 0 && completed + failed == count && failed <= step.branching.max_failures
}

/// What all items would take, going by those that have run. A branch that has itself stopped at a
/// sample counts with its own estimate.
fn estimate(step: &Step, progress: &Progress) -> Sample {
    let figures = progress.of_items().filter_map(|(_, branch)| match branch.end.as_ref()? {
        BranchEnd::Paused(Pause::Sampled(sample)) => {
            let (cost, seconds) = sample.totals();
            Some((cost.max(branch.cost), seconds.max(branch.effort.seconds)))
        }
        BranchEnd::Completed { reused: false, .. } | BranchEnd::Failed { .. } => {
            Some((branch.cost, branch.effort.seconds))
        }
        _ => None,
    });
    let (sampled, cost, seconds) = figures.fold((0, 0.0, 0.0), |(count, cost, seconds), one| {
        (count + 1, cost + one.0, seconds + one.1)
    });
    let items = step.items.len();
    let to_run = items - progress.of_items().filter(|(_, it)| it.is_reused()).count();
    let mean = |sum: f64| sum / sampled.max(1) as f64;
    let (cost, seconds) = (
        mean(cost) * to_run as f64,
        mean(seconds) * to_run.div_ceil(step.branching.concurrency) as f64,
    );
    Sample { codon: step.task.id.clone(), sampled, items, cost, seconds, earlier: Vec::new() }
}

//! Brings what the branches returned into the parent's workspace, in item order, so that the result
//! does not depend on which finished first.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;
use serde_json::Value;

use super::job::failed;
use super::listing::earlier_folders;
use super::order::{Branch, Step};
use super::progress::Progress;
use super::scheduler::Scheduler;
use crate::engine::{BranchEnd, BranchNumber, BranchesOutcome, Sample, WorkspaceFact};
use crate::hank::plan::{Branching, Kept};
use crate::runtime::images::restore_notices;
use crate::runtime::job_runner::JobRunner;
use crate::support::fault_point::fault_point;
use crate::workspace::checkpoint::{Conflict, Gathering, Returned, Take};

const PATHS_NAMED: usize = 20;

/// An entry of `index.json`.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Entry<'a> {
    item: &'a Value,
    status: Status,
    dir: PathBuf,
    cost: f64,
    reused: bool,
    error: Option<&'a str>,
    score: Option<f64>,
    picked: Option<bool>,
    /// The branch's own execution directory, from the workspace.
    execution: Option<PathBuf>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Completed,
    Failed,
}

impl JobRunner {
    /// With `sample`, as if only so many of the first items were there.
    pub(super) async fn gather(
        &self,
        step: &Arc<Step>,
        scheduler: &mut Scheduler<'_>,
        sample: Option<(usize, Sample)>,
    ) -> anyhow::Result<BranchesOutcome> {
        let count = sample.as_ref().map_or(step.items.len(), |(count, _)| *count);
        let mut gathering = self.begin_gathering(step).await?;
        let completed = || {
            scheduler.progress.of_items().filter(|(number, it)| {
                **number < count && matches!(it.end, Some(BranchEnd::Completed { .. }))
            })
        };
        let mut summary = scheduler.progress.summary();
        let mut taken: Vec<_> = match step.branching.kept {
            Kept::Nothing => Vec::new(),
            Kept::Merged => completed().map(|(number, _)| *number).collect(),
            Kept::Best(_) => {
                Vec::from_iter(best(&scheduler.progress, count).map(|(number, score)| {
                    summary += &format!("; picked {} with a score of {score}", step.name(number));
                    number
                }))
            }
        };
        let with_history = taken.len() == 1;
        while !taken.is_empty() {
            let take = |number: &BranchNumber| {
                let returned = self.returned(step, &scheduler.progress, *number)?;
                Some(Take { branch: step.name(*number), returned, with_history })
            };
            let takes: Vec<_> = taken.iter().filter_map(take).collect();
            let merged;
            (merged, gathering) = self
                .blocking(move |runner| {
                    (runner.checkpoints().merge(&mut gathering, &takes), gathering)
                })
                .await;
            let (image, Some(Conflict { at, paths })) =
                merged.context("Cannot merge the branches")?
            else {
                break;
            };
            let of = taken[at];
            let resolver = Branch::Resolver { of, image, paths: paths.join("\n") };
            let outcome = self.resolve(step, scheduler, &resolver, of, &paths).await;
            if let Some(outcome) = outcome {
                if matches!(outcome, BranchesOutcome::Failed(_)) {
                    self.write_index_only(step, &scheduler.progress).await?;
                }
                return Ok(outcome);
            }
            taken.splice(..=at, [step.number(&resolver)]);
        }
        // The fact that records the outcome also ends the pending restore.
        self.write_back(step, &scheduler.progress, count, gathering).await?;
        Ok(BranchesOutcome::Gathered(summary, sample))
    }

    /// For a step that has failed: the index and the collected files, and no branch's changes.
    pub(super) async fn write_index_only(
        &self,
        step: &Arc<Step>,
        progress: &Progress,
    ) -> anyhow::Result<()> {
        self.write_back(step, progress, step.items.len(), self.begin_gathering(step).await?)
            .await?;
        self.record(WorkspaceFact::RestoreDone).await;
        Ok(())
    }

    /// Runs `onConflict`. Returns `None` if it has resolved the conflict.
    async fn resolve(
        &self,
        step: &Step,
        scheduler: &mut Scheduler<'_>,
        resolver: &Branch,
        of: BranchNumber,
        paths: &[String],
    ) -> Option<BranchesOutcome> {
        let more = paths.len().saturating_sub(PATHS_NAMED);
        let conflict = format!(
            "The changes of branch {} conflict with earlier ones in {}{}. Nothing was merged, and the branches are kept in {}",
            step.name(of),
            paths[..paths.len() - more].join(", "),
            if more > 0 { format!(" and {more} more") } else { String::new() },
            self.context.layout.root().join(&step.listing.folder).display(),
        );
        if step.branching.on_conflict.is_none() || of >= step.items.len() {
            return Some(failed(format!(
                "{conflict}. Give the step an \"onConflict\" codon, and a resume has it resolved."
            )));
        }
        let number = step.number(resolver);
        if !matches!(scheduler.progress.end_of(number), Some(BranchEnd::Completed { .. })) {
            scheduler.run([resolver.clone()].into()).await;
        }
        match scheduler.progress.end_of(number) {
            Some(BranchEnd::Completed { .. }) => None,
            Some(BranchEnd::Paused(pause)) => Some(BranchesOutcome::Paused(pause.clone())),
            _ if self.stop.spending.is_cancelled() => Some(BranchesOutcome::Stopped),
            Some(BranchEnd::Failed { error, .. }) => {
                Some(failed(format!("{conflict}. onConflict failed: {error}")))
            }
            _ => Some(failed(format!("{conflict}."))),
        }
    }

    async fn begin_gathering(&self, step: &Step) -> anyhow::Result<Gathering> {
        let indexes = step.branching.indexes().into_iter().skip(1).collect();
        Ok(self.blocking(move |runner| runner.checkpoints().begin_gathering(indexes)).await?)
    }

    /// Adds the collected files and the index, and changes the workspace. It leaves a restore pending,
    /// so that a kill before the caller's next fact undoes all of it.
    async fn write_back(
        &self,
        step: &Arc<Step>,
        progress: &Progress,
        count: usize,
        mut gathering: Gathering,
    ) -> anyhow::Result<()> {
        let collects = step.branching.bodies.iter().any(|body| !body.hank.collect.is_empty());
        let folder = |number| {
            (step.branching.folder.join(step.name(number)), self.returned(step, progress, number))
        };
        let folders: Vec<_> = (0..count).filter(|_| collects).map(folder).collect();
        let (text, branching) = (index(step, progress, count)?, step.branching.clone());
        let collected = self.blocking(move |runner| {
            let stale = earlier_folders(&runner.context.layout, &branching)?;
            let index = branching.folder.join(Branching::INDEX);
            runner.checkpoints().collect(&mut gathering, &stale, &folders, (&index, text))?;
            anyhow::Ok(gathering)
        });
        let gathering = collected.await.context("Cannot collect the branches' files")?;
        self.record(WorkspaceFact::RestorePending(gathering.start.clone())).await;
        self.barrier().await;
        let written = self.blocking(move |runner| {
            let report = runner.checkpoints().finish_gathering(&gathering)?;
            fault_point("branches.gather");
            restore_notices(&report).for_each(|line| runner.tell_blocking(line));
            anyhow::Ok(())
        });
        // Half of the files must not pass for a failed step's workspace, so the run ends as in a crash.
        if let Err(error) = written.await {
            self.break_off(error.context("Cannot write the branches' files")).await;
        }
        Ok(())
    }

    /// `None` unless the branch has completed.
    fn returned(&self, step: &Step, progress: &Progress, number: BranchNumber) -> Option<Returned> {
        let BranchEnd::Completed { files, reused, .. } = progress.end_of(number)? else {
            return None;
        };
        let own = &self.context.layout;
        let store =
            if *reused { own.checkpoints() } else { step.layout(own, number).checkpoints() };
        Some(Returned { store, files: files.clone() })
    }
}

/// Of equal scores, the first item's wins.
fn best(progress: &Progress, count: usize) -> Option<(BranchNumber, f64)> {
    let scores = progress.of_items().filter_map(|(number, branch)| match branch.end {
        Some(BranchEnd::Completed { score, .. }) if *number < count => Some((*number, score?)),
        _ => None,
    });
    scores.reduce(|best, next| if next.1 > best.1 { next } else { best })
}

fn index(step: &Step, progress: &Progress, count: usize) -> serde_json::Result<Vec<u8>> {
    let picks = matches!(step.branching.kept, Kept::Best(_));
    let picked = best(progress, count).map(|(number, _)| number);
    let entries = step.items.iter().take(count).enumerate().map(|(number, item)| {
        let (name, branch) = (step.name(number), progress.branches.known.get(&number));
        let (status, error, score) = match progress.end_of(number) {
            Some(BranchEnd::Completed { score, .. }) => (Status::Completed, None, *score),
            Some(BranchEnd::Failed { error, .. }) => (Status::Failed, Some(&**error), None),
            _ => (Status::Failed, Some("It has not run to its end"), None),
        };
        let reused = branch.is_some_and(|it| it.is_reused());
        Entry {
            item,
            status,
            dir: step.branching.folder.join(&name),
            cost: branch.map_or(0.0, |it| it.cost),
            reused,
            error,
            score: score.filter(|_| picks),
            picked: picks.then_some(picked == Some(number)),
            execution: branch
                .filter(|_| !reused)
                .map(|_| PathBuf::from("..").join(&step.listing.folder).join(&name)),
        }
    });
    serde_json::to_vec_pretty(&entries.collect::<Vec<_>>())
}

//! A step that runs branches. One job runs them all; the engine records what it reports, and decides
//! what each may spend.

use std::path::PathBuf;

use super::active_attempt::{ActiveAttempt, Stage};
use super::as_branch::LastFault;
use super::branches::{BranchEnd, BranchFact, BranchNumber, Branches, Effort, Listing, Spent};
use super::fact::AttemptStep;
use super::{Activity, BranchesJob, Engine, Job, Pause, Sample};
use crate::protocol::{EventBody, file_name};
use crate::store::Layout;

/// What the job reports while it runs.
#[derive(Debug)]
pub enum BranchEvent {
    Listed(Listing),
    /// It is about to start, or has spent its lease.
    WantsLease(BranchNumber, String),
    /// All that it has spent so far, and on which model last. A repeated report changes nothing.
    Spent(BranchNumber, String, Spent),
    Ended {
        branch: BranchNumber,
        name: String,
        end: BranchEnd,
        effort: Effort,
    },
}

#[derive(Debug)]
pub enum BranchesOutcome {
    /// With a line that sums the branches up, and perhaps of how many it is only a sample.
    Gathered(String, Option<(usize, Sample)>),
    Stopped,
    Paused(Pause),
    Failed(BranchesFault),
}

#[derive(Debug)]
pub struct BranchesFault {
    pub message: String,
    /// It would meet any branch, also of a step around this one.
    pub is_general: bool,
    /// The results of the branches that succeeded can be trusted.
    pub keeps_work: bool,
}

impl Engine {
    pub(super) fn run_branches(&mut self, active: Box<ActiveAttempt>) {
        self.begin_work(&active, "branches");
        let attempt = &self.history[active.id];
        if attempt.progress.answer.is_some() {
            return self.after_turn(active);
        }
        if self.options.replay {
            return self.replay_work(active);
        }
        let earlier =
            self.history.earlier_at_slot(active.id).find(|it| it.progress.branches.is_some());
        // A person who asks for the step again does not want the old results back.
        let is_asked_again = earlier.is_some_and(|last| {
            let is_redone = attempt.parent == Some(last.id);
            last.undone_on_request || is_redone || self.is_given_up(last)
        });
        let resumed = attempt.start.resumes.map(|id| &self.history[id]);
        let continued = earlier.filter(|last| {
            attempt.progress.branches.is_none()
                && !is_asked_again
                && self.continues_sample(attempt, last)
        });
        let (retries_failed, hands_on_sample) =
            (resumed.is_some_and(|it| it.has_failed()), self.has_items_after(attempt.slot()));
        if let Some(earlier) = continued.map(|it| it.id) {
            self.record_branches(&active, BranchFact::Continued(earlier));
        }
        let job = BranchesJob {
            task: active.task.clone(),
            // With the attempt's number, since two ids can give one name.
            folder: PathBuf::from(Layout::BRANCHES).join(format!(
                "{}.{}",
                file_name(&active.task.id),
                active.id.0
            )),
            known: self.history[active.id].progress.branches.clone(),
            reuses: !is_asked_again,
            retries_failed,
            hands_on_sample,
        };
        self.start_job(Job::Branches(Box::new(job)));
        self.wait_in(active, Stage::Branches);
    }

    pub(super) fn branch_event(&mut self, event: BranchEvent) {
        let Activity::Attempt(mut active) = self.take_activity() else {
            unreachable!("{event:?} arrived with no branches running")
        };
        match event {
            BranchEvent::Listed(listing) => {
                self.record_branches(&active, BranchFact::Listed(listing))
            }
            BranchEvent::WantsLease(branch, name) => active.lessees.add_waiting(branch, name),
            BranchEvent::Spent(branch, model, total) => {
                self.branch_spent(&mut active, branch, model, total)
            }
            BranchEvent::Ended { branch, name, end, effort } => {
                active.lessees.remove(branch);
                self.record_branches(&active, BranchFact::Ended { branch, name, end, effort });
                let ended = &self.branches_of(&active).known[&branch];
                self.emit(EventBody::BranchEnded {
                    codon_id: active.task.id.clone(),
                    branch: ended.name.clone(),
                    state: ended.state(),
                    cost: ended.cost,
                    reused: ended.is_reused(),
                    error: ended.error().map(Into::into),
                });
            }
        }
        self.grant_leases(&mut active);
        self.activity = Activity::Attempt(active);
    }

    pub(super) fn branches_done(
        &mut self,
        mut active: Box<ActiveAttempt>,
        outcome: BranchesOutcome,
    ) {
        let was_stopped = active.interrupt.is_some() || active.limit_hit.is_some();
        match outcome {
            BranchesOutcome::Gathered(summary, sample) => {
                self.notice(format!("Step {}: {summary}", active.task.id));
                self.record_step(active.id, AttemptStep::Printed(summary));
                let of_sample = |(count, sample)| BranchFact::GatheredSample(count, sample);
                self.record_branches(&active, sample.map_or(BranchFact::Gathered, of_sample));
                self.after_turn(active);
            }
            BranchesOutcome::Failed(fault) if active.interrupt.is_none() => {
                self.last_fault = LastFault { is_general: fault.is_general, is_outage: false };
                active.limit_hit = None;
                self.branches_failed(active, &fault);
            }
            BranchesOutcome::Paused(Pause::Sampled(last)) if !was_stopped => {
                self.end_paused(active, Pause::Sampled(Sample { earlier: self.samples(), ..last }))
            }
            BranchesOutcome::Paused(pause) if !was_stopped => self.end_paused(active, pause),
            _ => self.end_with_agent(active),
        }
    }

    /// Panics before the items are listed.
    pub(super) fn branches_of(&self, active: &ActiveAttempt) -> &Branches {
        self.history[active.id].progress.branches.as_ref().expect("the items are listed first")
    }

    fn branch_spent(
        &mut self,
        active: &mut ActiveAttempt,
        branch: BranchNumber,
        model: String,
        total: Spent,
    ) {
        let Some(Spent { cost, tokens }) = self.branches_of(active).added_by(branch, total) else {
            return;
        };
        self.announce_spend(active, &model, cost, tokens);
        self.record_branches(active, BranchFact::Spent { branch, model, cost, tokens, total });
        let limit_hit = self.limit_hit(&active.limits, self.history[active.id].used(self.now), 0);
        self.stop_spending(active, limit_hit);
    }

    fn record_branches(&mut self, active: &ActiveAttempt, fact: BranchFact) {
        self.record_step(active.id, AttemptStep::Branches(Box::new(fact)));
    }
}

//! Leases: a parent sets dollars aside for each running branch, so that together they pass its limit
//! by no more than one reply each. A branch that has spent its lease waits for a top-up, and a parent
//! that is a branch itself asks its own parent.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::active_attempt::ActiveAttempt;
use super::branches::{BranchFact, BranchNumber, Branches};
use super::budget::LimitHit;
use super::fact::AttemptStep;
use super::{Activity, Effect, Engine};
use crate::protocol::{Currency, EventBody, Exceeded};

/// Smaller leases would cost more in round trips than they hold.
const LEAST_TOP_UP: f64 = 0.001;
/// Less than this is a rounding error, and no money.
const DUST: f64 = 1e-12;

/// What a process may spend of its parent's budget.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Lease {
    #[default]
    Unlimited,
    /// Until its whole ledger has reached this many dollars.
    UpTo(f64),
    /// A limit above it is reached. It finishes what is paid for, and pauses.
    Ended,
}

/// The branches that this process runs for the active attempt.
#[derive(Default)]
pub struct Lessees {
    running: BTreeSet<BranchNumber>,
    /// Those that need a first lease or a top-up, each with its name.
    waiting: VecDeque<(BranchNumber, String)>,
}

impl Lessees {
    pub fn add_waiting(&mut self, branch: BranchNumber, name: String) {
        if self.waiting.iter().all(|(waiting, _)| *waiting != branch) {
            self.waiting.push_back((branch, name));
        }
    }

    pub fn remove(&mut self, branch: BranchNumber) {
        self.running.remove(&branch);
        self.waiting.retain(|(waiting, _)| *waiting != branch);
    }

    /// The dollars that are set aside and not spent.
    fn reserved(&self, branches: &Branches) -> f64 {
        let is_waiting = |number: &BranchNumber| self.waiting.iter().any(|(it, _)| it == number);
        // A branch that a kill cut off may have spent its lease without saying so. That stays set
        // aside for as long as the others can go on without it.
        let is_stuck = self.running.iter().all(is_waiting);
        let holders =
            branches.leased.iter().filter(|number| self.running.contains(number) || !is_stuck);
        holders.map(|number| branches.known[number].unspent()).sum()
    }
}

impl Engine {
    /// Whether a model request must wait for a top-up.
    pub fn has_spent_its_lease(&self) -> bool {
        matches!(self.lease, Lease::UpTo(dollars) if self.history.ledger.total() >= dollars)
    }

    pub fn has_lost_its_lease(&self) -> bool {
        self.lease == Lease::Ended
    }

    /// The end of the lease counts as the run's ceiling.
    pub(super) fn lease_hit(&self) -> Option<LimitHit> {
        let used = self.history.ledger.total();
        self.has_lost_its_lease().then(|| LimitHit {
            exceeded: Exceeded { currency: Currency::Cost, limit: used, used },
            message: "The run that this branch belongs to has reached a limit".into(),
            is_ceiling: true,
        })
    }

    pub(super) fn lease_changed(&mut self, lease: Lease) {
        if self.has_lost_its_lease() {
            return;
        }
        self.lease = lease;
        match self.take_activity() {
            Activity::Attempt(mut active) => {
                self.stop_spending(&mut active, self.lease_hit());
                self.grant_leases(&mut active);
                self.activity = Activity::Attempt(active);
            }
            other => self.activity = other,
        }
    }

    /// Answers the waiting branches in turn, for as long as there is something to give.
    pub(super) fn grant_leases(&mut self, active: &mut ActiveAttempt) {
        while active.limit_hit.is_none()
            && let Some((number, name)) = active.lessees.waiting.front().cloned()
            && let Some(dollars) = self.next_lease(active, number)
        {
            active.lessees.waiting.pop_front();
            let fact = BranchFact::Leased { branch: number, name: name.clone(), dollars };
            self.record_step(active.id, AttemptStep::Branches(Box::new(fact)));
            if active.lessees.running.insert(number) {
                let directory = self.branches_of(active).listing.folder.join(&name);
                self.emit(EventBody::BranchStarted {
                    codon_id: active.task.id.clone(),
                    branch: name,
                    directory,
                });
            }
            self.effects.push(Effect::Lease(number, dollars.map_or(Lease::Unlimited, Lease::UpTo)));
        }
    }

    /// `None` if the branch must wait, and `Some(None)` if nothing limits it.
    fn next_lease(&mut self, active: &ActiveAttempt, number: BranchNumber) -> Option<Option<f64>> {
        let of_limits = active.limits.headroom(self.history[active.id].used(self.now)).dollars;
        let of_lease = match self.lease {
            _ if !active.task.codon.spends() => None,
            Lease::Unlimited => None,
            Lease::UpTo(dollars) => Some(dollars - self.history.ledger.total()),
            Lease::Ended => return None,
        };
        let Some(left) = of_limits.into_iter().chain(of_lease).reduce(f64::min) else {
            return Some(None);
        };
        let branches = self.branches_of(active);
        let known = branches.known.get(&number);
        let (spent, unspent) = known.map_or((0.0, 0.0), |it| (it.reported.cost, it.unspent()));
        let reserved = active.lessees.reserved(branches);
        // After a kill it takes up its old lease, unless the limit has been lowered below that.
        if unspent > 0.0
            && !active.lessees.running.contains(&number)
            && left >= reserved.max(unspent)
        {
            return Some(Some(spent + unspent));
        }
        let held = if active.lessees.running.contains(&number) { unspent } else { 0.0 };
        let free = left - reserved;
        if free > DUST {
            // Half stays behind, so that a branch seldom waits for another to end.
            let concurrency = active.task.codon.branching().map_or(1, |it| it.concurrency);
            let top_up = (free / (2 * concurrency) as f64).max(LEAST_TOP_UP.min(free));
            return Some(Some(spent + held + top_up));
        }
        if of_lease.is_some() && of_limits.is_none_or(|left| left - reserved > DUST) {
            self.effects.push(Effect::AskForLease);
        }
        None
    }
}

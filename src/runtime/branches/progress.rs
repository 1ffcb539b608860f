//! How far a step's branches have come, and the few lines that tell a person of it.

use std::time::Duration;

use crate::engine::{Branch, BranchEnd, BranchNumber, Branches, Effort};
use crate::protocol::CodonId;
use crate::support::clock::Instant;
use crate::support::text::{dollars, start_of};

const LINE_INTERVAL: Duration = Duration::from_secs(10);
/// If this many fail alike before any succeeds, the rest would too.
const ALIKE_FAILURES: usize = 3;
/// The index has every failure.
const FAILURES_TOLD: usize = 10;
const ERROR_BYTES: usize = 300;

pub struct Progress {
    /// As the engine has them.
    pub branches: Branches,
    /// A branch has succeeded, or failures are results like any other, as in a comparison.
    tolerates_alike_failures: bool,
    /// Of this run.
    errors: Vec<String>,
    general_fault: Option<String>,
    pub next_line: Instant,
}

impl Progress {
    pub fn new(known: Branches, is_comparison: bool) -> Self {
        let has_a_success = known
            .known
            .values()
            .any(|it| matches!(it.end, Some(BranchEnd::Completed { reused: false, .. })));
        let next_line = Instant::now() + LINE_INTERVAL;
        Self {
            branches: known,
            tolerates_alike_failures: has_a_success || is_comparison,
            errors: Vec::new(),
            general_fault: None,
            next_line,
        }
    }

    /// Why no more branches should start, if that is so.
    pub fn general_fault(&self) -> Option<&str> {
        self.general_fault.as_deref()
    }

    pub fn forget_general_fault(&mut self) {
        self.general_fault = None;
    }

    pub fn end_of(&self, number: BranchNumber) -> Option<&BranchEnd> {
        self.branches.known.get(&number)?.end.as_ref()
    }

    /// The branches of items, without those that resolve conflicts.
    pub fn of_items(&self) -> impl Iterator<Item = (&BranchNumber, &Branch)> + Clone {
        self.branches.known.range(..self.branches.listing.count).map(|(number, it)| (number, &**it))
    }

    pub fn started(&mut self, number: BranchNumber, name: String) {
        let branch = self.branches.known.entry(number).or_default();
        (branch.name, branch.end) = (name, None);
    }

    /// Returns whether that is more than before.
    pub fn spent(&mut self, number: BranchNumber, total: f64) -> bool {
        let branch = self.branches.known.entry(number).or_default();
        let new = (total - std::mem::replace(&mut branch.reported.cost, total)).max(0.0);
        branch.cost += new;
        new > 0.0
    }

    /// Returns a line if the end deserves one.
    pub fn ended(
        &mut self,
        number: BranchNumber,
        name: &str,
        end: BranchEnd,
        effort: Effort,
    ) -> Option<String> {
        let branch = self.branches.known.entry(number).or_default();
        (branch.name, branch.effort) = (name.into(), effort);
        let (error, is_general) = match branch.end.insert(end) {
            BranchEnd::Failed { error, is_general } => (&*error, *is_general),
            end => {
                self.tolerates_alike_failures |=
                    matches!(end, BranchEnd::Completed { reused: false, .. });
                return None;
            }
        };
        // Times, ids and the branch's own name differ even where the cause is the same.
        self.errors.push(error.replace(name, "").replace(|c: char| c.is_ascii_digit(), ""));
        let are_alike = !self.tolerates_alike_failures
            && self.errors.len() == ALIKE_FAILURES
            && self.errors.iter().all(|it| *it == self.errors[0]);
        if is_general || are_alike {
            self.general_fault.get_or_insert_with(|| error.clone());
        }
        (self.errors.len() <= FAILURES_TOLD)
            .then(|| format!("branch {name} failed: {}", start_of(error, ERROR_BYTES)))
    }

    /// Such as `198 of 200 branches completed (150 reused), 2 failed`.
    pub fn summary(&self) -> String {
        format!("{:#}", self.branches.view(false))
    }

    pub fn line(&mut self, step: &CodonId) -> String {
        self.next_line = Instant::now() + LINE_INTERVAL;
        let cost = dollars(self.branches.known.values().map(|it| it.cost).sum());
        format!("Step {step}: {:#}, {cost} so far", self.branches.view(true))
    }
}

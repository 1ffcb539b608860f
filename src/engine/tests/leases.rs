//! Leases under random timing, with branches that do as real ones do: spend only within their
//! lease, report their total, and ask for more.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::simulator::{Simulator, item, plan};
use crate::engine::*;
use crate::hank::plan::{Body, Branching, Kept, Plan, Pool, Work};
use crate::protocol::RunState;

const DEAREST_REPLY: f64 = 0.25;

/// What a branch's own log holds, which outlasts its parent.
#[derive(Default)]
struct Child {
    spent: f64,
    replies_left: u32,
    has_completed: bool,
}

struct World {
    run: Simulator,
    children: Vec<Child>,
    concurrency: usize,
    /// Those that this process of the parent has admitted.
    running: BTreeSet<BranchNumber>,
}

fn fan_out(concurrency: usize, ceiling: f64) -> Plan {
    let body = Body {
        name: String::new(),
        items: vec![item("work", |_| {})],
        hank: Default::default(),
        call: None,
    };
    let branching = Branching {
        comparison: None,
        items: None,
        bodies: vec![body],
        concurrency,
        max_failures: 0,
        inputs: None,
        folder: "each".into(),
        kept: Kept::Nothing,
        on_conflict: None,
    };
    let step = item("each", |codon| codon.work = Work::Branches(Arc::new(branching)));
    plan(vec![step], Pool { dollars: Some(ceiling), ..Pool::default() })
}

impl World {
    fn tell(&mut self, event: BranchEvent) {
        self.run.feed(Input::Branch(event));
    }

    fn report(&mut self, number: BranchNumber) {
        let total = Spent { cost: self.children[number].spent, ..Spent::default() };
        self.tell(BranchEvent::Spent(number, "model".into(), total));
    }

    fn end(&mut self, branch: BranchNumber, end: BranchEnd) {
        self.running.remove(&branch);
        self.run.leases.remove(&branch);
        self.tell(BranchEvent::Ended {
            branch,
            name: branch.to_string(),
            end,
            effort: Default::default(),
        });
    }

    fn ask(&mut self, number: BranchNumber) {
        self.run.leases.remove(&number);
        self.running.insert(number);
        self.tell(BranchEvent::WantsLease(number, number.to_string()));
    }

    /// One thing that could happen next. Returns false if nothing can.
    fn step(&mut self, rng: &mut Rng, kills: bool) -> bool {
        let Some(Job::Branches(job)) = &mut self.run.job else {
            self.run.finish_job(true);
            return true;
        };
        let listing = Listing {
            folder: "each".into(),
            count: self.children.len(),
            image: "0".into(),
            reuses: false,
        };
        if job.known.is_none() {
            job.known = Some(Branches::new(listing.clone()));
            self.tell(BranchEvent::Listed(listing));
            return true;
        }
        let is_next = |number: &usize| {
            !self.children[*number].has_completed && !self.running.contains(number)
        };
        let next = (0..self.children.len()).find(is_next).filter(|_| !self.run.spending_stopped);
        let may_act =
            |number: &&usize| self.run.leases.contains_key(number) || self.run.spending_stopped;
        let able: Vec<_> = self.running.iter().filter(may_act).copied().collect();
        match (next.filter(|_| self.running.len() < self.concurrency), rng.choice(able)) {
            (Some(number), able) if able.is_none() || rng.bool() => self.ask(number),
            (_, Some(number)) => self.act(number, rng, kills),
            _ if self.running.is_empty() => {
                let is_whole = self.children.iter().all(|child| child.has_completed);
                self.run.job = None;
                let outcome = if is_whole {
                    BranchesOutcome::Gathered(String::new(), None)
                } else {
                    BranchesOutcome::Stopped
                };
                self.run.feed(Input::Done(Done::Branches(outcome)));
            }
            _ => return false,
        }
        true
    }

    fn act(&mut self, number: BranchNumber, rng: &mut Rng, kills: bool) {
        // A branch begins with its total, and a repeated report must change nothing.
        self.report(number);
        let child = &mut self.children[number];
        let has_lease = matches!(self.run.leases.get(&number), Some(Lease::UpTo(dollars)) if child.spent < *dollars);
        // It may not have heard yet that the leases have ended.
        let is_stopped = self.run.spending_stopped && (!has_lease || rng.bool());
        if child.replies_left == 0 {
            child.has_completed = true;
            self.end(
                number,
                BranchEnd::Completed { files: "0".into(), score: None, reused: false },
            );
        } else if is_stopped {
            self.end(number, BranchEnd::Stopped);
        } else if !has_lease {
            self.ask(number);
        } else {
            (child.spent, child.replies_left) =
                (child.spent + rng.f64() * DEAREST_REPLY, child.replies_left - 1);
            if kills && rng.u8(..15) == 0 { self.restart() } else { self.report(number) }
        }
    }

    fn restart(&mut self) {
        self.running.clear();
        self.run.restart();
    }

    /// Returns what the branches have really spent.
    fn run_to_end(&mut self, rng: &mut Rng, kills: bool) -> f64 {
        for _ in 0..100_000 {
            if self.run.exit.is_some() {
                return self.children.iter().map(|child| child.spent).sum();
            }
            assert!(self.step(rng, kills), "every branch waits for a lease that never comes");
        }
        panic!("the run does not end");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn branches_pass_the_ceiling_by_one_reply_each_at_most_and_every_dollar_is_counted_once(seed: u64, kills: bool) {
        let rng = &mut Rng::with_seed(seed);
        let (concurrency, ceiling) = (rng.usize(1..6), rng.f64() * 5.0 + 0.01);
        let children = (0..rng.usize(1..12)).map(|_| Child { replies_left: rng.u32(1..8), ..Child::default() }).collect();
        let mut world = World { run: Simulator::headless(fan_out(concurrency, ceiling)), children, concurrency, running: BTreeSet::new() };

        let spent = world.run_to_end(rng, kills);
        prop_assert!(spent <= ceiling + concurrency as f64 * DEAREST_REPLY, "{spent} of {ceiling}");
        match world.run.outcome() {
            (RunState::Completed, 0) => prop_assert!(world.children.iter().all(|child| child.has_completed)),
            // No money lies idle in a lease while the run pauses.
            outcome => prop_assert!(outcome == (RunState::Paused, 75) && spent + 1e-6 >= ceiling, "{outcome:?} at {spent} of {ceiling}"),
        }

        world.run.plan = Arc::new(fan_out(concurrency, 100.0));
        world.restart();
        let spent = world.run_to_end(rng, kills);
        prop_assert_eq!(world.run.outcome(), (RunState::Completed, 0));
        prop_assert!((world.run.engine.history.ledger.total() - spent).abs() < 1e-9);
        prop_assert_eq!(&world.run.reloaded_history(), &world.run.engine.history);
    }
}

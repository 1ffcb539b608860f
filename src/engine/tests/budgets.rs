use std::time::Duration;

use super::simulator::*;
use crate::engine::{Exit, Input};
use crate::hank::plan::{Codon, OnExceeded, OnFailure, Pool, Termination};
use crate::protocol::{Allocation, CodonState, Currency, End, FaultKind, RunState};

fn dollars(total: f64) -> Pool {
    Pool { dollars: Some(total), ..Pool::default() }
}

/// The dollar limit of each attempt, in cents.
fn grants(run: &Simulator) -> Vec<i64> {
    let limits =
        run.engine.history.attempts.iter().filter_map(|attempt| attempt.limits?.max_dollars);
    limits.map(|dollars| (dollars * 100.0).round() as i64).collect()
}

#[test]
fn each_allocation_divides_the_ceiling_its_own_way() {
    for (allocation, expected) in [
        (Allocation::Shared, [1000, 800, 550, 510]),
        (Allocation::Proportional, [500, 300, 100, 200]),
        (Allocation::ProportionalStrict, [500, 300, 100, 160]),
    ] {
        let shares = [("a".into(), 0.5), ("b".into(), 0.3)]
            .into_iter()
            .filter(|_| allocation != Allocation::Shared);
        let pool = Pool { allocation, shares: shares.collect(), ..dollars(10.0) };
        let mut run =
            Simulator::headless(plan(["a", "b", "c", "d"].map(|id| item(id, |_| {})).into(), pool));
        for cost in [2.0, 2.5, 0.4, 0.0] {
            run.agent(cost, End::Success);
        }
        assert_eq!(grants(&run), expected, "{allocation:?}");
    }
}

#[test]
fn a_loop_draws_on_its_own_pool_and_ends_when_it_trips() {
    let capped = item("work", |codon| codon.caps.dollars = Some(1.5));
    let items = vec![
        item("first", |_| {}),
        repeated("rounds", Termination::Iterations(9), Some(dollars(4.0)), vec![capped]),
        item("last", |_| {}),
    ];
    let mut run = Simulator::headless(plan(items, dollars(10.0)));
    for cost in [3.0, 1.4, 1.4, 1.3, 0.0] {
        run.agent(cost, End::Success);
    }
    assert_eq!(grants(&run), [1000, 150, 150, 120, 290]);
    assert_eq!(run.launched(), ["first", "work#0", "work#1", "work#2", "last"]);
    assert!(run.said("Cost $1.3000 exceeded limit $1.2000 [global remaining]"));
}

#[test]
fn a_ceiling_that_the_last_reply_of_a_codon_passes_pauses_before_the_next() {
    let items = || vec![item("a", |_| {}), item("b", |_| {})];
    let mut run = Simulator::headless(plan(items(), dollars(1.0)));
    run.agent(1.2, End::Success);
    assert_eq!(run.outcome(), (RunState::Paused, 75));
    assert_eq!(
        run.states(),
        [("a".into(), CodonState::Completed), ("b".into(), CodonState::Pending)]
    );

    run.plan = plan(items(), dollars(2.0)).into();
    run.restart();
    run.agent(1.0, End::Success);
    assert_eq!((run.launched(), grants(&run)), (vec!["a", "b"], vec![100, 80]));
    assert_eq!(run.outcome(), (RunState::Completed, 0));
}

#[test]
fn a_codon_with_no_share_never_runs_until_it_gets_one() {
    let hank = |share| {
        let accepting = |codon: &mut Codon| codon.caps.on_exceeded = Some(OnExceeded::Complete);
        let shares = [("b".into(), share)].into();
        let pool = Pool { allocation: Allocation::Proportional, shares, ..dollars(10.0) };
        plan(vec![item("a", accepting), item("b", accepting)], pool)
    };
    let mut run = Simulator::headless(hank(1.0));
    run.agent(1.0, End::Success);
    assert_eq!(run.outcome(), (RunState::Incomplete, 75));
    run.restart();
    assert_eq!((run.launched(), run.outcome()), (vec!["b"], (RunState::Incomplete, 75)));
    run.plan = hank(0.5).into();
    run.restart();
    (0..2).for_each(|_| run.agent(1.0, End::Success));
    assert_eq!((run.launched(), run.outcome()), (vec!["b", "a", "b"], (RunState::Completed, 0)));
}

#[test]
fn a_freeze_counts_against_no_clock() {
    let minute = Duration::from_secs(60);
    let timed = || Pool { time: Some(minute), ..Pool::default() };
    let work = item("a", |codon| codon.caps.time = Some(minute));
    let rounds = repeated("rounds", Termination::Iterations(2), Some(timed()), vec![work]);
    let mut run = Simulator::headless(plan(vec![rounds], timed()));
    run.run_to_agent();
    run.open_session();
    run.now = run.now + minute * 60;
    run.feed(Input::Frozen(minute * 60));
    run.pass(minute / 2);
    assert!(!run.stop_asked);
    run.end_agent(End::Success);
    run.agent(0.1, End::Success);
    assert_eq!(run.outcome(), (RunState::Completed, 0));
    assert_eq!(run.engine.history.run_time(run.now), minute / 2);
    assert_eq!(run.engine.history.attempts[0].used(run.now).time, minute / 2);
}

#[test]
fn retries_use_up_the_ceiling() {
    let retry =
        OnFailure::Retry { max_retries: 9, delay: Duration::ZERO, max_delay: Duration::ZERO };
    let flaky = item("a", |codon| {
        (codon.on_failure, codon.caps.on_exceeded) = (retry, Some(OnExceeded::Fail))
    });
    let mut run = Simulator::headless(plan(vec![flaky], dollars(1.0)));
    for _ in 0..3 {
        run.agent(0.4, fault(FaultKind::Unusable));
    }
    assert_eq!(grants(&run), [100, 60, 20]);
    assert!(matches!(&run.exit, Some(Exit::Failed(cause)) if cause.contains("Budget exceeded")));
}

#[test]
fn time_stops_the_agent_and_downtime_is_free() {
    let pool = Pool { time: Some(Duration::from_secs(100)), ..Pool::default() };
    let mut run = Simulator::headless(plan(vec![item("a", |_| {})], pool));
    run.open_session();
    run.pass(Duration::from_secs(30));
    run.spend(0.1);
    run.restart();
    run.run_to_agent();
    run.open_session();
    run.pass(Duration::from_secs(69));
    assert!(!run.stop_asked);
    run.pass(Duration::from_secs(1));
    assert!(run.stop_asked);
    run.end_agent(End::Stopped);
    run.run_to_agent();
    let exceeded = run.engine.history.head().unwrap().ending().unwrap().budget_exceeded.unwrap();
    assert_eq!((exceeded.currency, exceeded.limit), (Currency::Duration, 100.0));
}

#[test]
fn token_caps_trip_at_their_limit() {
    let output = item("a", |codon| codon.caps.output_tokens = Some(10));
    let context = item("b", |codon| codon.caps.context_tokens = Some(20));
    let mut run = Simulator::headless(plan(vec![output, context], Pool::default()));
    run.agent(0.0, End::Success);
    run.agent(0.0, End::Success);
    assert!(
        run.said("Output tokens 10 exceeded limit 10")
            && run.said("Context tokens 20 exceeded limit 20")
    );
}

use std::time::Duration;

use crate::agent::sentinel::backlog::{Backlog, Call};
use crate::agent::sentinel::batch::Batcher;
use crate::hank::plan::sentinel::Execution;
use crate::protocol::Time;

/// From matches to calls, both as a time in milliseconds and a number of events. What is left for
/// the drain comes last, at `u64::MAX`.
fn calls(execution: Execution, matches: &[(u64, usize)]) -> Vec<(u64, usize)> {
    let mut batcher = Batcher::new(execution);
    let mut calls = Vec::new();
    for &(at, events) in matches.iter().chain(&[(u64::MAX, 0)]) {
        let now = Duration::from_millis(at);
        if let Some(due) = batcher.due().filter(|due| *due <= now) {
            assert!(batcher.take_due(due - Duration::from_millis(1)).is_none());
            calls.push((due.as_millis() as u64, batcher.take_due(due).unwrap().len()));
        }
        let ready = batcher.add(vec!["{}".into(); events], now);
        calls.extend(ready.iter().map(|batch| (at, batch.len())));
    }
    calls.extend(batcher.take().map(|batch| (u64::MAX, batch.len())));
    calls
}

#[test]
fn immediate_makes_a_call_of_each_match() {
    assert_eq!(calls(Execution::Immediate, &[(1, 1), (1, 3)]), [(1, 1), (1, 3)]);
}

#[test]
fn count_counts_events_and_leaves_the_rest_for_the_drain() {
    let found = calls(Execution::Count { threshold: 2 }, &[(1, 1), (2, 4)]);
    assert_eq!(found, [(2, 2), (2, 2), (u64::MAX, 1)]);
}

#[test]
fn debounce_waits_for_a_pause_that_other_events_do_not_end() {
    let found =
        calls(Execution::Debounce { milliseconds: 100 }, &[(0, 1), (99, 1), (150, 0), (300, 1)]);
    assert_eq!(found, [(199, 2), (400, 1)]);
}

#[test]
fn debounce_does_not_wait_for_ever() {
    let steady: Vec<_> = (0..130).map(|second| (second * 1000, 1)).collect();
    let pause = |milliseconds| calls(Execution::Debounce { milliseconds }, &steady);
    assert_eq!(pause(2000), [(60_000, 60), (120_000, 60), (131_000, 10)]);
    assert_eq!(pause(10_000), [(100_000, 100), (139_000, 30)]);
}

#[test]
fn windows_tick_from_the_first_match_and_skip_empty_ones() {
    let matches = [(5, 0), (30, 1), (129, 1), (130, 1), (555, 1)];
    let found = calls(Execution::TimeWindow { milliseconds: 100 }, &matches);
    assert_eq!(found, [(130, 2), (230, 1), (630, 1)]);
}

#[test]
fn events_past_a_thousand_go_in_another_call() {
    let found = calls(Execution::TimeWindow { milliseconds: 100 }, &[(0, 1001)]);
    assert_eq!(found, [(0, 1000), (100, 1)]);
}

#[test]
fn a_full_backlog_drops_its_oldest_calls_and_counts_them() {
    for (pushed, events, dropped) in [(103, 1, 3), (12, 1000, 2)] {
        let mut backlog = Backlog::default();
        for number in 0..pushed {
            let events = vec![number.to_string().into(); events];
            backlog.push(Call { events, queued_at: Time::default() });
        }
        assert_eq!(backlog.overflowed, dropped);
        assert_eq!(*backlog.start_call().unwrap().events[0], dropped.to_string());
        assert_eq!(backlog.unfinished(), pushed - dropped);
    }
}

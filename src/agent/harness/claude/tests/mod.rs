mod fake;
mod real;

use crate::agent::harness::translate::samples::{Run, assert_dollars};
use crate::agent::harness::{Assignment, Replay};

/// Replays the log that `live` wrote for `assignment`, and expects the same of it.
async fn assert_replays(live: &Run, assignment: Assignment) {
    let logs = [(assignment.codon.clone(), vec![vec![assignment.log.clone()]])];
    let env = [("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0")].into_iter().collect();
    let log = assignment.log.with_extension("replayed");
    let replayed = Run::of(&Replay::new(logs.into(), &env), Assignment { log, ..assignment }).await;
    assert_eq!((replayed.story(), &replayed.outcome.end), (live.story(), &live.outcome.end));
    assert_dollars(replayed.cost(), live.cost());
}

use serde_json::{Value, json};

use super::*;
use crate::agent::harness::translate::samples::*;

fn replay(fixture: &TestExecution, codon: &str, attempts: &[&[Value]]) -> Replay {
    let write = |(number, lines): (usize, &&[Value])| {
        let path = fixture.path(format!("recorded-{number}.log"));
        let text: String = lines.iter().map(|line| format!("{line}\r\n")).collect();
        std::fs::write(&path, format!("\u{feff}{text}")).unwrap();
        vec![path]
    };
    let logs = [(codon.into(), attempts.iter().enumerate().map(write).collect())];
    Replay::new(logs.into(), &Environment::default())
}

#[tokio::test]
async fn retries_pick_the_attempt_and_iterations_fall_back_to_the_base_id() {
    let fixture = TestExecution::new();
    let replay = replay(&fixture, "a", &[&[init(), result(1.0)], &[init(), result(2.0)]]);
    for (codon, retries, cost) in [("a", 0, 1.0), ("a", 1, 2.0), ("a#3", 5, 2.0)] {
        let run = Run::of(&replay, Assignment { retries, ..fixture.assignment(codon) }).await;
        assert_dollars(run.succeeded().cost(), cost);
    }
    let missing = Run::of(&replay, fixture.assignment("b#0")).await;
    assert_eq!(missing.fault().text, "[REPLAY] No log found for codon b#0");
}

#[tokio::test]
async fn an_extension_plays_on_to_the_next_result_in_the_same_session() {
    let fixture = TestExecution::new();
    let (one, two) = (says("m1", "one", usage(1, 1)), says("m2", "two", usage(1, 1)));
    let replay = replay(&fixture, "a", &[&[init(), one, result(1.0), two, result(2.0)]]);
    let first = Run::of(&replay, fixture.assignment("a")).await.succeeded();
    assert_eq!(first.story(), "started spent text:one replied");

    let extension =
        |turn| Assignment { turn, continues: Some(first.session()), ..fixture.assignment("a") };
    let second = Run::of(&replay, extension(1)).await.succeeded();
    assert_eq!(second.story(), "started spent text:two replied");
    assert_eq!((second.session(), second.cost()), (first.session(), 2.0));
    assert_eq!(fixture.read(fixture.assignment("a").log).lines().count(), 5);
    assert!(Run::of(&replay, extension(2)).await.fault().text.ends_with("ends here"));
}

#[tokio::test]
async fn a_budget_lets_the_paid_reply_finish_and_no_other_begin() {
    let fixture = TestExecution::new();
    let lines = [init(), calls("m1", "t1"), answers("t1"), calls("m2", "t2"), result(9.0)];
    let run =
        Run::watched(&replay(&fixture, "a", &[&lines]), fixture.assignment("a"), |report, stop| {
            if matches!(report, Report::Spent(_)) {
                stop.spending.cancel();
            }
        })
        .await;
    assert_eq!(run.story(), "started spent use:Bash result replied");
    assert_eq!((run.outcome.end, run.outcome.totals), (End::Stopped, None));
}

#[tokio::test]
async fn gaps_are_capped_and_a_stop_ends_one() {
    let fixture = TestExecution::new();
    let at = |line, year| with(line, json!({"timestamp": format!("{year}-01-01T00:00:00.000Z")}));
    let logs = replay(&fixture, "a", &[&[at(init(), 2020), at(result(1.0), 2021)]]).logs;
    let capped = |ms| {
        Replay::new(logs.clone(), &[("HANKWEAVE_REPLAY_MAX_DELAY_MS", ms)].into_iter().collect())
    };
    Run::of(&capped("1"), fixture.assignment("a")).await.succeeded();
    let slow = capped("99999999");
    let run = Run::watched(&slow, fixture.assignment("a"), |_, stop| stop.now.cancel());
    assert_eq!(run.await.outcome.end, End::Stopped);
}

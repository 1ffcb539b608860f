use std::fs;
use std::path::Path;

use serde_json::json;

use super::*;

const ENDLESS: usize = 1200;

#[derive(Default)]
struct Call {
    command: String,
    output: String,
    fails: bool,
    seconds: u64,
}

fn passing(command: impl ToString, output: impl ToString) -> Call {
    Call { command: command.to_string(), output: output.to_string(), ..Call::default() }
}

fn failing(command: impl ToString, output: impl ToString) -> Call {
    Call { fails: true, ..passing(command, output) }
}

/// How many rounds pass. `call` gets the round's number and the workspace.
async fn rounds_allowed(call: impl Fn(usize, &Path) -> Call) -> usize {
    let workspace = tempfile::tempdir().unwrap();
    let mut repetition = Repetition::new(workspace.path().into());
    for number in 0..ENDLESS {
        let Call { command, output, fails, seconds } = call(number, workspace.path());
        let input = json!({"command": command, "description": format!("Try {number}")});
        let mut round = Round::default();
        round.add("Bash", &input, &Answer { text: &output, is_error: fails, images: Vec::new() });
        if repetition.after(round, Duration::from_secs(seconds)).await.is_err() {
            return number;
        }
    }
    ENDLESS
}

#[tokio::test]
async fn a_repeated_call_or_cycle_ends_soon() {
    assert_eq!(rounds_allowed(|_, _| failing("make", "no")).await, 15);
    assert_eq!(rounds_allowed(|_, _| passing("ls", "a")).await, 15);
    assert_eq!(rounds_allowed(|n, _| failing(n % 3, "no")).await, 17);
    assert_eq!(rounds_allowed(|n, _| passing(n % 40, "a")).await, 94);
    assert_eq!(rounds_allowed(|_, _| Call { seconds: 40, ..failing("make", "no") }).await, 50);
}

#[tokio::test]
async fn noise_in_the_output_is_no_progress() {
    let outputs = [
        "1 failed in 0.@s",
        "real\t0m0.@s",
        "took @ ms, or @µs",
        "# duration_ms: @.5",
        "2026-03-01T10:00:00.@Z failed",
        "1800000@ failed",
        "pid @: no",
        "(node:@) Warning",
        "thread 'main' (@) panicked",
        "cannot open /tmp/tmp.aB@xyz/out",
        "at 0x7ffd@a0",
        "All of it is in /x/a-output/@abc.txt",
    ];
    for output in outputs {
        let call =
            |n: usize, _: &Path| failing("make", output.replace('@', &(100 + n).to_string()));
        assert_eq!(rounds_allowed(call).await, 15, "{output}");
    }
    assert_eq!(rounds_allowed(|n, _| failing("make", format!("sh: {n} Killed"))).await, 50);
    assert_eq!(rounds_allowed(|n, _| passing("echo $$", n)).await, 500);
}

#[tokio::test]
async fn polling_goes_on_for_long_and_for_as_long_as_it_brings_news() {
    let poll = |seconds, output: String| Call { seconds, ..passing("sleep 9; status", output) };
    assert_eq!(rounds_allowed(|n, _| poll(30, format!("pending for {n}s"))).await, 500);
    assert_eq!(rounds_allowed(|_, _| poll(4, "pending".into())).await, 900);
    assert_eq!(rounds_allowed(|n, _| poll(30, format!("{n} rows done"))).await, ENDLESS);
    let in_turn = |n: usize, _: &Path| match n % 2 {
        0 => poll(30, String::new()),
        _ => failing("curl", "refused"),
    };
    assert_eq!(rounds_allowed(in_turn).await, 501);
}

#[tokio::test]
async fn new_work_never_ends() {
    assert_eq!(rounds_allowed(|n, _| failing(if n % 2 == 0 { 0 } else { n }, "no")).await, ENDLESS);
    let next_in_the_queue = |n: usize, workspace: &Path| {
        fs::write(workspace.join("position"), n.to_string()).unwrap();
        passing("./next", format!("done in 0.{n}s"))
    };
    assert_eq!(rounds_allowed(next_in_the_queue).await, ENDLESS);
}

#[tokio::test]
async fn logs_and_edits_that_are_undone_are_no_new_work() {
    let logging = |n: usize, workspace: &Path, call| {
        fs::write(workspace.join("log"), "tried\n".repeat(n)).unwrap();
        call
    };
    assert_eq!(rounds_allowed(|n, at| logging(n, at, failing("make", "no"))).await, 15);
    assert_eq!(rounds_allowed(|n, at| logging(n, at, failing("make", n))).await, 500);
    let back_and_forth = |n: usize, workspace: &Path| {
        fs::write(workspace.join("code"), format!("{} at 10:00:00.{n}", n % 2)).unwrap();
        passing(n % 2, "edited")
    };
    assert_eq!(rounds_allowed(back_and_forth).await, 26);
}

//! Budgets, against the scripted server's own count.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::Server;
use crate::world::{World, codon, done, of_type, repeated, shell, wait_until};

/// Ten cents on `haiku`.
const DIME: u64 = 100_000;

/// Codon `a` appends five rows at ten cents a reply, and any other codon is done at once.
fn five_rows() -> Server {
    Server::answering(|seen| match (seen.user_texts()[0], seen.results().len()) {
        ("Do a.", row @ ..5) => shell(&format!("echo {row} >> a.txt")).usage(DIME, 0),
        _ => done(),
    })
}

fn writing_rows(extra: Value) -> Value {
    let mut item = codon("a", extra);
    item["outputFiles"] = json!([{"copy": ["a.txt"]}]);
    item
}

#[test]
fn the_ceiling_pauses_one_reply_past_it_and_a_higher_one_goes_on_inside_the_codon() {
    let server = five_rows();
    // No choice makes the ceiling the end of a codon's work.
    let accepting = json!({"budget": {"onExceeded": "complete"}});
    let world = World::serving(&server, [writing_rows(accepting), codon("b", json!({}))]);
    for _ in 0..2 {
        world
            .execute(&["--max-cost", "0.25"])
            .exits(75)
            .reports("Run paused. Codon a is paused: Cost $0.3000 exceeded limit $0.2500")
            .reports("Add a higher --max-cost.");
        assert_eq!((server.requests().len(), world.exists("out/a.txt")), (3, false));
    }
    assert_eq!(
        of_type(&world.events(), "codon.completed")[0]["budgetExceeded"]["currency"],
        "cost"
    );

    world.execute(&["--max-cost", "1"]).exits(0);
    assert_eq!((&*world.read("out/a.txt"), server.requests().len()), ("0\n1\n2\n3\n4\n", 7));
}

#[test]
fn a_higher_ceiling_goes_on_inside_a_loop() {
    for budget in [json!({}), json!({"maxDollars": 50})] {
        let server = Server::answering(|_| done().usage(DIME, 0));
        let mut round = repeated(6, json!([codon("r", json!({}))]));
        round["budget"] = budget;
        let world = World::serving(&server, [round, codon("z", json!({}))]);
        world.execute(&["--max-cost", "0.25"]).exits(75).reports("Codon r#3 is paused");
        world.execute(&["--max-cost", "5"]).exits(0);
        let ran = world.attempts().join(" ").replace(" completed", "");
        assert_eq!((&*ran, server.requests().len()), ("r#0 r#1 r#2 r#3 r#4 r#5 z", 7));
    }
}

#[test]
fn a_ceiling_that_fails_the_run_keeps_the_conversation() {
    let server = five_rows();
    let world = World::serving(&server, [writing_rows(json!({"budget": {"onExceeded": "fail"}}))]);
    world.execute(&["--max-cost", "0.25"]).exits(1).reports("Add a higher --max-cost.");
    world.execute(&["--max-cost", "1"]).exits(0);
    assert_eq!(server.requests().len(), 6);
}

#[test]
fn a_codon_cut_by_its_own_limit_leaves_the_run_incomplete_until_that_is_raised() {
    let server = five_rows();
    let hank = |dollars: f64| {
        json!([writing_rows(json!({"budget": {"maxDollars": dollars}})), codon("b", json!({}))])
    };
    let world = World::serving(&server, []);
    for dollars in [0.25, 0.25, 0.2] {
        world.write_hank(hank(dollars));
        world
            .execute(&["-y"])
            .exits(75)
            .reports("Run incomplete. Codon a was cut short by its limit.");
        assert_eq!((&*world.read("out/a.txt"), server.requests().len()), ("0\n1\n2\n", 4));
    }
    assert_eq!(of_type(&world.events(), "budget.summary")[0]["rows"][0]["status"], "exceeded");

    world.write_hank(hank(1.0));
    world.execute(&["-y"]).exits(0).reports("Codon a reached a limit that has since been raised.");
    assert_eq!(world.attempts()[2..], ["a completed", "b completed"]);
}

#[test]
fn passed_checks_or_the_authors_word_excuse_a_cut_but_not_a_missing_output() {
    let budget = |choice: Option<&str>| {
        let mut budget = json!({"maxDollars": 0.25});
        choice.inspect(|choice| budget["onExceeded"] = json!(choice));
        budget
    };
    let unwritten = json!([{"copy": ["never.txt"]}]);
    for (extra, code) in [
        (json!({"budget": budget(Some("complete"))}), 0),
        (json!({"budget": budget(None), "verify": [{"files": ["a.txt"]}]}), 0),
        (json!({"budget": budget(Some("complete")), "outputFiles": unwritten}), 75),
    ] {
        let server = five_rows();
        let world = World::serving(&server, [codon("a", extra), codon("b", json!({}))]);
        world.execute(&[]).exits(code);
        world.execute(&[]).exits(code);
        assert_eq!(world.attempts(), ["a completed", "b completed"]);
    }
}

#[test]
fn a_loop_cut_by_its_own_limit_is_incomplete_and_a_higher_one_takes_it_up() {
    let server = Server::answering(|_| done().usage(DIME, 0));
    let hank = |budget: Value| {
        let mut round = repeated(4, json!([codon("r", json!({}))]));
        round["budget"] = budget;
        json!([round, codon("z", json!({}))])
    };
    let world = World::serving(&server, []);
    world.write_hank(hank(json!({"maxDollars": 0.15})));
    world.execute(&[]).exits(75).reports("Loop round was cut short by a limit in iteration 1.");
    world.write_hank(hank(json!({"maxDollars": 0.15, "onExceeded": "complete"})));
    world.execute(&["-y"]).exits(0).prints("nothing to do");
    world.write_hank(hank(json!({"maxDollars": 9})));
    world.execute(&["-y"]).exits(0);
    let ran = world.attempts().join(" ").replace(" completed", "");
    assert_eq!(ran, "r#0 r#1 z r#1 r#2 r#3 z");
}

#[test]
fn a_frozen_run_uses_up_none_of_its_time() {
    let server =
        Server::start([shell("touch began; until [ -e go ]; do sleep 0.02; done"), done()]);
    let world = World::serving(&server, [codon("a", json!({"budget": {"maxTimeSeconds": 6}}))]);
    let run = world.start(&["--max-time", "6"]);
    wait_until("the tool", || world.exists("exec/agentRoot/began").then_some(()));
    run.signal(Signal::STOP);
    std::thread::sleep(Duration::from_secs(7));
    world.write("exec/agentRoot/go", "");
    run.signal(Signal::CONT);
    run.wait().exits(0).reports("Run completed.");
}

#[test]
fn the_time_of_a_quiet_tool_is_booked_after_a_kill() {
    let server = Server::start([shell("sleep 3; touch late; sleep 600"), done()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    let run = world.start(&[]);
    wait_until("the tool", || world.exists("exec/agentRoot/late").then_some(()));
    let beat = || world.read("exec/.hankweave/heartbeat");
    let seen = beat();
    wait_until("a heartbeat", || (beat() != seen).then_some(()));
    drop(run);
    assert!(world.status()["seconds"].as_f64().unwrap() > 2.5);
    world.execute(&["--max-time", "2.5"]).exits(75).reports("Add a higher --max-time.");
}

#[test]
fn time_ends_a_running_tool_and_fail_fails_the_run() {
    let server = Server::start([shell("sleep 600")]);
    let world = World::serving(
        &server,
        [codon("a", json!({"budget": {"maxTimeSeconds": 1, "onExceeded": "fail"}}))],
    );
    world.execute(&[]).exits(1).reports("Budget exceeded: Duration");
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_is_stopped_at_its_cap_with_its_spend_kept() {
    let server = Server::answering(|_| shell("true").usage(DIME, 0));
    let world = World::serving(&server, [codon("a", json!({"budget": {"maxDollars": 0.05}}))])
        .with_claude_code();
    world.execute(&[]).exits(75).reports("budget limit reached");
    let cost = world.state()["runs"][0]["codons"][0]["finalCost"].as_f64().unwrap();
    assert!((cost - 0.1).abs() < 1e-4, "{cost}");
}

//! Failure policies, and what a resume makes of a failure.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::provider::{Server, error, reply};
use crate::world::{World, codon, done, of_type, outline, shell, wait_until};

#[test]
fn a_failure_ends_the_run_in_the_protocols_order() {
    let server = Server::start([error(401, "invalid x-api-key")]);
    let world =
        World::serving(&server, [codon("a", json!({"onFailure": "retry"})), codon("b", json!({}))]);
    world.execute(&[]).exits(1).reports("API auth error");
    let events = world.events();
    let tail = outline(&events)
        .into_iter()
        .skip_while(|name| name != "error")
        .collect::<Vec<_>>()
        .join(" ");
    assert_eq!(
        tail,
        "error T:CheckpointCreated T:failed codon.completed state.snapshot budget.summary T:RunFailed info"
    );
    assert_eq!(of_type(&events, "codon.completed")[0]["failureReason"]["retriable"], false);
}

#[test]
fn each_retry_keeps_its_own_log_and_its_spend_and_not_the_failed_conversation() {
    let server = Server::start([done(), shell("echo first try"), reply().refusal(), done()]);
    let retrying = json!({"onFailure": "retry", "retryConfig": {"delayMs": 0}, "continuationMode": "continue-previous"});
    let world = World::serving(&server, [codon("a", json!({})), codon("b", retrying)]);
    world.execute(&[]).exits(0).reports("Retrying codon b (attempt 1/3)");
    let state = world.state();
    let log = |index: usize| {
        world.read(&format!(
            "exec/{}",
            state["runs"][0]["codons"][index]["claudeLogPath"].as_str().unwrap()
        ))
    };
    assert!(log(1).contains("first try") && !log(2).contains("first try"));
    assert_eq!(server.requests()[3].user_texts(), ["Do a.", "Do b."]);
    assert!(!server.requests()[3].mentions("first try"));
    let events = world.events();
    let cost = of_type(&events, "codon.completed")[2]["cost"].as_f64().unwrap();
    assert!((cost - 3.0 * 0.0002).abs() < 1e-12, "{cost}");
}

#[test]
fn resuming_twice_runs_finished_codons_once_and_adds_up_the_spend() {
    let broken = || error(400, "bad request");
    let server = Server::start([done(), done(), shell("true"), broken(), broken(), done()]);
    let world = World::serving(&server, ["a", "b", "c"].map(|id| codon(id, json!({}))));
    for code in [1, 1, 0] {
        world.execute(&[]).exits(code);
    }
    let asked: Vec<_> =
        server.requests().iter().map(|seen| seen.user_texts()[0].to_owned()).collect();
    assert_eq!(asked, ["Do a.", "Do b.", "Do c.", "Do c.", "Do c.", "Do c."]);
    let events = world.events();
    let total = of_type(&events, "state.snapshot").last().unwrap()["totalCost"].as_f64().unwrap();
    assert!((total - server.ledger().cost(1.0, 5.0, 0.1, 1.25)).abs() < 1e-12);
    world.execute(&[]).exits(0).prints("nothing to do");
}

#[test]
fn a_signal_in_a_tool_keeps_the_call_and_its_cost_and_exits_non_zero() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let server = Server::start([shell("touch begun; sleep 600"), done()]);
        let world = World::serving(&server, [codon("a", json!({}))]);
        let running = world.start(&[]);
        wait_until("the tool", || world.exists("exec/agentRoot/begun").then_some(()));
        running.signal(signal);
        running.wait().exits(code).reports("interrupted");
        let record = &world.state()["runs"][0]["codons"][0];
        assert_eq!(
            (&record["status"], &record["partialTokens"]["inputTokens"]),
            (&json!("failed"), &json!(100))
        );
        assert!(
            world
                .read(&format!("exec/{}", record["claudeLogPath"].as_str().unwrap()))
                .contains("sleep 600")
        );
        world.execute(&[]).exits(0);
    }
}

#[test]
fn a_journal_cut_inside_a_character_loses_only_that_record() {
    let server =
        Server::start([reply().text("größer"), error(400, "bad"), error(400, "bad"), done()]);
    let mut world = World::serving(&server, [codon("a", json!({})), codon("b", json!({}))]);
    world.set("HANKWEAVE_RUNTIME_DIET_ON_FINALIZE", "false").execute(&[]).exits(1);
    let transitions = |world: &World| {
        of_type(&world.events(), "state.transition").into_iter().cloned().collect::<Vec<_>>()
    };
    let before = transitions(&world);
    let path = world.path("exec/.hankweave/events/events.jsonl");
    let cut = fs::read_to_string(&path).unwrap().find('ö').unwrap() + 1;
    fs::File::options().write(true).open(&path).unwrap().set_len(cut as u64).unwrap();

    world.execute(&[]).exits(1).reports("events.jsonl was damaged");
    assert!(!world.execute(&[]).exits(0).stderr.contains("damaged"));
    assert_eq!(transitions(&world)[..before.len()], before, "the log gives back the transitions");
}

#[test]
fn a_stale_git_lock_does_not_stop_checkpoints() {
    let server = Server::start([error(400, "bad"), shell("echo x > a.md"), done()]);
    let world = World::serving(&server, [codon("a", json!({"checkpointedFiles": ["*.md"]}))]);
    world.execute(&[]).exits(1);
    world.write("exec/.hankweave/checkpoints/.hankweavecheckpoints/index.lock", "");
    world.execute(&[]).exits(0);
    assert_eq!(
        world.state()["runs"][0]["codons"][0]["completionCheckpoint"].as_str().unwrap().len(),
        40
    );
}

#[test]
fn an_execution_with_only_a_state_file_is_imported_and_goes_on() {
    let server = Server::start([
        shell("echo a > a.md"),
        done(),
        shell("echo half > b.md"),
        error(400, "bad"),
        done(),
    ]);
    let tracked = json!({"checkpointedFiles": ["a.md"]});
    let world = World::serving(
        &server,
        [codon("a", tracked), codon("b", json!({"checkpointedFiles": ["b.md"]}))],
    );
    world.execute(&[]).exits(1);
    let runs_before = world.state()["runs"][0].clone();
    crate::damage::leave_as_the_reference_would(&world.path("exec"));
    world.execute(&[]).exits(0).reports("imported from state.json");
    assert_eq!(world.state()["runs"][1], runs_before);
    assert_eq!(world.attempts(), ["a completed", "b failed", "b completed"]);
    assert!(world.exists("exec/agentRoot/a.md") && !world.exists("exec/agentRoot/b.md"));
}

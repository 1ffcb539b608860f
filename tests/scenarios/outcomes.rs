//! One outcome: the exit code, the summary, `--status` and clients agree on how a run ended.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::{Server, error, silence};
use crate::world::{Output, World, codon, done, obedient, of_type, shell, step};

fn plain(ids: &[&str]) -> Vec<Value> {
    ids.iter().map(|id| codon(id, json!({}))).collect()
}

/// Returns the outcome as clients got it.
#[track_caller]
fn ends_as(world: &World, output: Output, state: &str, code: i32) -> Value {
    let output = output.exits(code).reports(&format!("State:      {state}\n"));
    let events = world.events();
    let last = of_type(&events, "state.transition").pop().unwrap();
    let (outcome, status) = (&last["transition"]["data"]["outcome"], world.status());
    assert_eq!((&outcome["state"], &outcome["exitCode"]), (&json!(state), &json!(code)));
    for key in ["state", "exitCode", "reason", "command", "advice", "skipped", "ignored"] {
        assert_eq!(outcome[key], status[key], "{key}");
        assert!(output.stderr.contains(outcome[key].as_str().unwrap_or_default()), "{key}");
    }
    assert_eq!(outcome["command"].is_null(), state == "completed");
    assert_eq!(world.state()["runs"][0]["status"] == "completed", state == "completed");
    outcome.clone()
}

/// Runs the outcome's command from another folder.
#[track_caller]
fn go_on(world: &World, outcome: &Value) -> Output {
    let program = env!("CARGO_BIN_EXE_hankweave");
    let command = outcome["command"].as_str().unwrap().replacen("hankweave", program, 1);
    world.launch(world.command("sh").args(["-c", &format!("cd / && {command} --headless")])).wait()
}

#[test]
fn a_signal_interrupts_and_a_client_stops() {
    let server = Server::start([silence(), silence(), done().forever()]);
    let world = World::serving(&server, plain(&["a", "b"]));
    let run = world.start(&[]);
    server.wait_for_requests(1);
    run.signal(Signal::TERM);
    ends_as(&world, run.wait(), "interrupted", 143);

    let mut run = world.start(&[]);
    server.wait_for_requests(2);
    let mut client = run.client();
    client.send("server.shutdown", json!({}));
    let heard = client.until_closed();
    let stopped = ends_as(&world, run.wait(), "stopped", 0);
    let last = of_type(&heard, "state.transition").pop().unwrap();
    assert_eq!(last["transition"]["data"]["outcome"], stopped);
    ends_as(&world, go_on(&world, &stopped), "completed", 0);
}

#[test]
fn a_forced_exit_is_recorded_too() {
    let server = Server::start([silence()]);
    let world = World::serving(&server, plain(&["a"]));
    let mut run = world.start(&[]);
    server.wait_for_requests(1);
    run.client().send("server.force_shutdown", json!({}));
    run.wait().exits(1).reports("State:      failed");
    assert_eq!(world.status()["reason"], "A client forced the shutdown");
}

#[test]
fn a_codon_that_a_client_stopped_and_passed_leaves_the_run_incomplete() {
    let server = Server::start([silence(), done().forever()]);
    let world = World::serving(&server, plain(&["a", "b"]));
    let mut run = world.start(&[]);
    server.wait_for_requests(1);
    let mut client = run.client();
    client.send("codon.forceStop", json!({}));
    client.send("codon.next", json!({}));
    let heard = client.until_closed();
    assert!(!json!(heard).to_string().contains("All codons completed"));
    let outcome = ends_as(&world, run.wait(), "incomplete", 75);
    assert_eq!(outcome["reason"], "Codon a did not finish: Force stopped: user request");

    ends_as(&world, go_on(&world, &outcome), "completed", 0);
    assert_eq!(world.attempts(), ["a failed", "b completed", "a completed", "b completed"]);
}

#[test]
fn a_codon_that_a_client_passed_over_leaves_the_run_incomplete() {
    let server = obedient();
    let world = World::serving(&server, plain(&["a", "b"]));
    let mut run = world.start(&["--no-autostart"]);
    let mut client = run.client();
    client.send("codon.start", json!({"codonId": "b"}));
    while client.until("server.idle")["reason"] != "codon-completed" {}
    client.send("server.shutdown", json!({}));
    assert_eq!(ends_as(&world, run.wait(), "incomplete", 75)["reason"], "Codon a never ran.");
}

#[test]
fn a_skip_and_an_ignored_failure_are_choices_that_the_outcome_names() {
    let server = Server::start([error(400, "no"), silence()]);
    let hank = [codon("a", json!({"onFailure": "ignore"})), codon("b", json!({}))];
    let world = World::serving(&server, hank);
    let mut run = world.start(&[]);
    server.wait_for_requests(2);
    let mut client = run.client();
    client.send("codon.skip", json!({}));
    client.until_closed();
    let outcome = ends_as(&world, run.wait(), "completed", 0);
    assert_eq!(outcome["reason"], "Skipped: b. Failed and ignored: a.");
    assert_eq!((&outcome["skipped"], &outcome["ignored"]), (&json!(["b"]), &json!(["a"])));
    ends_as(&world, world.execute(&[]), "completed", 0);
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_pause_names_what_lets_it_go_on() {
    let server = Server::answering(|_| done().usage(100_000, 0));
    let hank = [codon("a", json!({})), codon("b", json!({"requireApproval": true}))];
    let world = World::serving(&server, hank);
    let unapproved = ends_as(&world, world.execute(&[]), "paused", 75);
    let at_ceiling = world.execute(&["--approve", "b", "--max-cost", "0.05"]);
    assert_eq!(ends_as(&world, at_ceiling, "paused", 75)["advice"], "Add a higher --max-cost.");
    let raised = format!("{} --max-cost 1", unapproved["command"].as_str().unwrap());
    ends_as(&world, go_on(&world, &json!({"command": raised})), "completed", 0);
}

fn a_refused_request_keeps_the_conversation(prepare: fn(World) -> World, statuses: &[u16]) {
    for &status in statuses {
        let is_mended = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
        let mended = is_mended.clone();
        let server = Server::answering(move |seen| match seen.results().len() {
            row @ ..4 => shell(&format!("echo {row} >> ../../outside.txt")),
            _ if mended.load(std::sync::atomic::Ordering::SeqCst) => done(),
            _ => error(status, "refused"),
        });
        let world = prepare(World::serving(&server, plain(&["a"])));
        let failed = ends_as(&world, world.execute(&[]), "failed", 1);
        is_mended.store(true, std::sync::atomic::Ordering::SeqCst);
        let paid = server.requests().len();
        ends_as(&world, go_on(&world, &failed), "completed", 0);
        assert_eq!(world.read("outside.txt"), "0\n1\n2\n3\n", "{status}");
        assert_eq!(server.requests().len(), paid + 1, "{status}");
    }
}

#[test]
fn a_refused_request_costs_no_work() {
    a_refused_request_keeps_the_conversation(|world| world, &[400, 401, 403, 404]);
}

#[test]
#[ignore = "needs Claude Code"]
fn a_refused_request_costs_claude_code_no_work() {
    a_refused_request_keeps_the_conversation(World::with_claude_code, &[400, 403]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_rig_that_met_a_full_disk_stops_the_run_whatever_may_fail() {
    for (allow_failure, on_failure) in [(false, "ignore"), (true, "abort")] {
        let server = obedient();
        let mut filling =
            step("test -e ../../room || { cp /bin/sh /dev/full; echo gone >&2; exit 1; }");
        filling["allowFailure"] = json!(allow_failure);
        let keys = json!({"rigSetup": [filling], "onFailure": on_failure});
        let world = World::serving(&server, [codon("a", keys)]);
        world.execute(&[]).exits(1).reports("No space left on device during the rig of codon a");
        assert_eq!((&world.status()["state"], server.requests().len()), (&json!("failed"), 0));
        world.write("room", "");
        ends_as(&world, world.execute(&[]), "completed", 0);
        assert_eq!(server.requests().len(), 1);
    }
}

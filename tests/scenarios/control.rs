//! Clients steering a run.

use rustix::process::Signal;
use serde_json::json;

use crate::client::Client;
use crate::provider::{Server, silence};
use crate::world::{World, codon, done, of_type, shell, step, wait_until};

/// Codon `a` writes a file and ends; codon `b` never ends.
fn steerable() -> (Server, World) {
    let server = Server::answering(|seen| match (seen.user_texts()[0], seen.follows_tool()) {
        ("Do a.", false) => shell("echo again >> a.md"),
        ("Do a.", true) => done(),
        _ => silence(),
    });
    let world = World::serving(
        &server,
        [codon("a", json!({"checkpointedFiles": ["*.md"]})), codon("b", json!({}))],
    );
    (server, world)
}

#[test]
#[ignore = "needs Python with websockets"]
fn the_manuals_client_starts_skips_rolls_back_and_shuts_down() {
    let (_server, world) = steerable();
    let mut running = world.start(&["--no-autostart"]);
    let python =
        std::env::var_os("HANKWEAVE_TEST_PYTHON").expect("HANKWEAVE_TEST_PYTHON names a Python");
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/client.py");
    let output = world
        .command(python)
        .args([program, &running.port().to_string(), "a", "b"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(
        String::from_utf8(output.stdout)
            .unwrap()
            .contains("Codon b skipped. Use 'codon.next' to continue.\nRolled back to a\n")
    );
    running.wait().exits(0);
    assert_eq!(world.attempts(), ["a completed", "b skipped"]);
}

#[test]
fn redo_list_and_rollback_by_prefix() {
    let (_server, world) = steerable();
    let mut running = world.start(&["--no-autostart"]);
    let mut client = running.client();
    for command in ["codon.next", "codon.redo"] {
        client.send(command, json!({}));
        client.until("codon.completed");
        assert_eq!(
            world.state()["runs"][0]["codons"][0]["status"],
            "completed",
            "state.json is there when clients look"
        );
    }
    let id = client.send("checkpoint.list", json!({}));
    let list = client.until("checkpoint.list");
    assert_eq!(
        (&list["commandId"], list["checkpoints"].as_array().unwrap().len()),
        (&json!(id), 2)
    );
    assert_eq!(world.read("exec/agentRoot/a.md"), "again\n");

    let oldest = list["checkpoints"][1]["sha"].as_str().unwrap();
    client
        .send("rollback.toCheckpoint", json!({"checkpointSha": oldest[..10], "autoRestart": true}));
    assert_eq!(client.until("codon.started")["codonId"], "b");
    assert_eq!(world.read("exec/agentRoot/a.md"), "again\n");

    client.send("codon.forceStop", json!({"reason": "enough"}));
    client.send("rollback.toLastSuccess", json!({}));
    assert_eq!(
        client.until("codon.completed")["failureReason"]["message"],
        "Force stopped: enough"
    );
    assert_eq!(client.until("server.idle")["reason"], "rollback-completed");
    client.send("server.shutdown", json!({"reason": "all codons completed"}));
    running.wait().exits(0);
    let state = world.state();
    let reasons: Vec<_> = state["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| &run["startingConditions"]["reason"])
        .collect();
    assert_eq!(json!(reasons), json!(["rollback", "rollback", "retry", null]));
    assert_eq!(
        state["runs"][0]["status"], "failed",
        "a reason cannot make an unfinished run completed"
    );
}

#[test]
fn refusals_reach_only_their_sender_with_its_id_and_a_code() {
    let (_server, world) = steerable();
    let mut running = world.start(&["--no-autostart"]);
    let (mut writer, mut reader) = (running.client(), Client::connect(running.port(), "readonly"));
    let refuse = |client: &mut Client, command: &str, data, code: &str| {
        let id = client.send(command, data);
        let error = client.until("error");
        assert_eq!((&error["commandId"], &error["code"]), (&json!(id), &json!(code)), "{error}");
    };
    refuse(&mut writer, "codon.skip", json!({}), "NO_CODON_RUNNING");
    refuse(&mut writer, "codon.redo", json!({}), "NOTHING_TO_REDO");
    refuse(&mut writer, "codon.start", json!({"codonId": "z"}), "UNKNOWN_CODON");
    refuse(
        &mut writer,
        "rollback.toCheckpoint",
        json!({"checkpointSha": "abc"}),
        "CHECKPOINT_NOT_FOUND",
    );
    refuse(&mut reader, "server.shutdown", json!({}), "INSUFFICIENT_PERMISSIONS");
    writer.send("codon.start", json!({"codonId": "b"}));
    refuse(&mut writer, "codon.next", json!({}), "CODON_RUNNING");
    refuse(&mut writer, "rollback.toLastSuccess", json!({}), "CODON_RUNNING");
    writer.send("server.force_shutdown", json!({}));
    assert_eq!(of_type(&reader.until_closed(), "error").len(), 1);
    running.wait().exits(1);
    assert!(of_type(&world.events(), "error").is_empty());
}

#[test]
fn a_rig_can_be_skipped_and_a_finished_run_waits_for_its_client() {
    let server = Server::start([done()]);
    let world = World::serving(
        &server,
        [codon("a", json!({"rigSetup": [step("sleep 600")]})), codon("b", json!({}))],
    );
    let mut running = world.start(&[]);
    let mut client = running.client();
    client.send("codon.skip", json!({}));
    while !client.until("info")["message"].as_str().unwrap().starts_with("All codons completed") {}
    client.send("history.sync", json!({}));
    assert_eq!(client.until("history.batch")["events"][0]["data"]["transitionType"], "RunStarted");
    client.until_closed();
    running.wait().exits(0).reports("Run completed. Skipped: a.");
}

#[test]
fn a_second_start_is_refused_while_the_first_lives() {
    let (_server, world) = steerable();
    let mut running = world.start(&["--no-autostart"]);
    let port = running.port();
    wait_until("the lock file", || {
        world
            .read("exec/.hankweave/runtime.lock")
            .contains(&format!("\"port\":{port}"))
            .then_some(())
    });
    world.execute(&[]).exits(1).reports("already running");
    running.signal(Signal::TERM);
    running.wait().exits(143);
    assert!(!world.exists("exec/.hankweave/runtime.lock"));
}

//! Rigs, loops, conversations, outputs and archives.

use serde_json::json;

use crate::provider::{Server, too_long};
use crate::world::{World, codon, done, fixture, of_type, shell, step};

#[test]
fn the_field_report_runs_from_its_script() {
    let world = World::new();
    let [hank, data, script] =
        ["hank.json", "data", "script"].map(|name| fixture(&format!("field-report/{name}")));
    let output = world
        .run(&[&hank, &data, "--headless", "--script", &script, "-e", "exec", "-o", "out"])
        .exits(0);
    assert!(!output.stdout.contains("warnings"), "{}", output.stdout);
    assert_eq!(
        world.attempts(),
        ["survey completed", "review#0 completed", "review#1 completed", "publish completed"]
    );
    assert_eq!(world.read("exec/agentRoot/totals.txt"), "ridge 15\nvalley 11\n");
    assert!(world.read("out/report.md").contains("no reading for day 3.\nOn the two days"));
    assert!(world.read("exec/rigArchive/polish-0/review-0/review.md").contains("day 3"));
    assert!(!world.exists("exec/agentRoot/review.md"));
    let events = world.events();
    assert!(of_type(&events, "tool.result").iter().all(|result| result["isError"] == false));
    let iterations = of_type(&events, "loop.iteration.completed");
    assert_eq!(
        (&iterations[0]["isFinal"], &iterations[1]["terminationReason"]),
        (&json!(false), &json!("iteration_limit"))
    );
}

#[test]
fn the_starter_hank_validates_with_one_key_and_runs_from_its_script() {
    let mut world = World::new();
    std::fs::remove_dir_all(world.path("data")).unwrap();
    world.run(&["--init"]).exits(0).prints("Initialized hank");
    world.run(&["hank.json", "data", "--headless", "--script", "script", "-o", "out"]).exits(0);
    assert!(world.path("out").read_dir().unwrap().count() > 0);
    world.set("ANTHROPIC_API_KEY", "made-up").run(&["hank.json", "data", "--validate"]).exits(0);
}

#[test]
fn rigs_and_agents_know_their_place_and_rig_output_is_kept() {
    let place = "echo $HANKWEAVE_CODON_ID $HANKWEAVE_ITERATION $HANKWEAVE_RUN_ID >> places";
    let server = Server::start([shell(place), done(), shell(place), done()]);
    let work = codon("work", json!({"rigSetup": [step(place), step("seq 1 500")]}));
    let rounds = json!({"type": "loop", "id": "l", "name": "L", "terminateOn": {"type": "iterationLimit", "limit": 2}, "codons": [work]});
    let world = World::serving(&server, [rounds]);
    world.execute(&[]).exits(0);
    let state = world.state();
    let run = state["runs"][0]["runId"].as_str().unwrap();
    let expected = format!("work#0 0 {run}\n").repeat(2) + &format!("work#1 1 {run}\n").repeat(2);
    assert_eq!(world.read("exec/agentRoot/places"), expected);
    let numbers: String = (1..=500).map(|number| format!("{number}\n")).collect();
    assert!(world.read(&format!("exec/.hankweave/runs/{run}/work-1-rig.log")).contains(&numbers));
}

#[test]
fn a_rig_that_times_out_fails_unless_failures_are_ignored() {
    let server = Server::start([done()]);
    let hanging = json!({"type": "command", "command": {"run": "echo begun; sleep 600 | cat", "timeoutSeconds": 1}});
    let world = World::serving(&server, [codon("a", json!({"rigSetup": [hanging]}))]);
    world.execute(&[]).exits(1).reports("timed out");
    let events = world.events();
    assert_eq!(of_type(&events, "rig.setup.failed")[0]["failureType"], "timeout");
    assert_eq!(of_type(&events, "rig.output")[0]["line"], "begun");
    assert!(server.requests().is_empty());
    world.execute(&["--ignore-rig-failures"]).exits(0);
}

#[test]
fn a_continued_conversation_keeps_its_id_and_a_fresh_one_starts_empty() {
    let server = Server::answering(|_| done());
    let continued = json!({"continuationMode": "continue-previous"});
    let world = World::serving(
        &server,
        [codon("a", json!({})), codon("b", continued), codon("c", json!({}))],
    );
    world.execute(&[]).exits(0);
    let requests = server.requests();
    assert!(requests[1].extends(&requests[0]));
    assert_eq!(requests[2].user_texts(), ["Do c."]);
    let events = world.events();
    let started = of_type(&events, "codon.started");
    assert_eq!(
        (&started[1]["sessionId"], &started[1]["previousSessionId"]),
        (&started[0]["sessionId"], &started[0]["sessionId"])
    );
    assert_ne!(started[2]["sessionId"], started[0]["sessionId"]);
}

fn exhaustion_completes_codons_and_loops(prepare: fn(World) -> World) {
    let server = Server::start([done(), done(), too_long(), done(), done(), too_long()]);
    let filling = codon("fill", json!({"continuationMode": "continue-previous"}));
    let rounds = json!({"type": "loop", "id": "l", "name": "L", "terminateOn": {"type": "contextExceeded"}, "codons": [filling]});
    let world = prepare(World::serving(
        &server,
        [codon("a", json!({})), rounds, codon("b", json!({"exhaustWithPrompt": "More."}))],
    ));
    world.execute(&[]).exits(0);
    assert_eq!(
        world.attempts(),
        ["a completed", "fill#0 completed", "fill#1 completed", "b completed"]
    );
    let events = world.events();
    assert_eq!(
        of_type(&events, "loop.iteration.completed")[1]["terminationReason"],
        "context_exceeded"
    );
    assert_eq!(of_type(&events, "codon.extended").len(), 2);
    assert!(server.requests()[5].last_user_text().contains("More."));
}

#[test]
fn exhaustion_completes_codons_and_loops_on_the_built_in_agent() {
    exhaustion_completes_codons_and_loops(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn exhaustion_completes_codons_and_loops_on_claude_code() {
    exhaustion_completes_codons_and_loops(World::with_claude_code);
}

#[test]
fn a_failed_output_check_fails_the_run_and_the_resume_calls_no_model() {
    let server = Server::start([shell("echo new > a.md"), done()]);
    let outputs = json!([{"beforeCopy": [step("test -f approved")], "copy": ["a.md"]}]);
    let world = World::serving(
        &server,
        [codon("a", json!({"outputFiles": outputs, "onFailure": "ignore"}))],
    );
    world.write("out/a.md", "old\n");
    world.execute(&[]).exits(1).reports("Copy group 0 failed with:");
    world.write("exec/agentRoot/approved", "");
    world.execute(&[]).exits(0);
    assert_eq!(server.requests().len(), 2);
    assert_eq!(world.read("out/a.md"), "old\n");
    let events = world.events();
    let renamed = of_type(&events, "info")
        .into_iter()
        .find_map(|info| info["details"][0]["resolved"].as_str())
        .unwrap();
    assert_eq!(world.read(&format!("out/{renamed}")), "new\n");
}

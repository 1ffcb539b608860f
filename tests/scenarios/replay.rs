//! Playing a recorded execution again.

use serde_json::json;

use crate::provider::{Server, error, reply};
use crate::world::{World, codon, done, shell, step};

fn a_resumed_execution_replays_with_nothing_run(prepare: fn(World) -> World) {
    let effect = "echo ran >> ../../effects";
    let server = Server::start([
        shell(effect),
        done(),
        error(400, "Your credit balance is too low"),
        reply().text("Late.").usage(5000, 0),
    ]);
    let outputs = json!([{"beforeCopy": [step(effect)], "copy": ["*.md"], "optional": true}]);
    let hank = [
        codon("a", json!({"rigSetup": [step(effect)], "outputFiles": outputs})),
        codon("b", json!({})),
    ];
    let mut world = prepare(World::serving(&server, hank));
    world.execute(&[]).exits(1);
    world.execute(&[]).exits(0).reports("Cost:       $0.0054");
    let (state, requests) = (world.state(), server.requests().len());

    world.set("ANTHROPIC_API_KEY", "").set("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0");
    let output = world
        .run(&["--replay", "exec", "--headless", "-o", "out"])
        .exits(0)
        .reports("Cost:       $0.0054");
    let copy =
        output.stdout.split_once("Copied execution dir to ").unwrap().1.lines().next().unwrap();
    assert!(!std::path::Path::new(copy).exists());
    assert_eq!(
        (world.state(), server.requests().len(), world.read("effects")),
        (state, requests, "ran\n".repeat(3))
    );
    world
        .run(&["--replay", "exec", "--headless", "--max-cost", "0.0001"])
        .exits(75)
        .reports("Run paused");
}

#[test]
fn the_built_in_agents_logs_replay() {
    a_resumed_execution_replays_with_nothing_run(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_codes_logs_replay() {
    a_resumed_execution_replays_with_nothing_run(World::with_claude_code);
}

#[test]
fn a_past_runs_logs_serve_as_a_script_and_a_live_run_never_resumes_that() {
    let server = Server::start([shell("echo hello > a.md"), done()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    world.execute(&[]).exits(0);
    let logs = world.state()["runs"][0]["runFolder"].as_str().unwrap().to_owned();
    world.run(&["hank.json", "data", "--headless", "-e", "again", "--script", &logs]).exits(0);
    assert_eq!(world.read("again/agentRoot/a.md"), "hello\n");
    world.run(&["hank.json", "data", "--headless", "-e", "again"]).exits(1).reports("script");
    assert_eq!(server.requests().len(), 2);
}

//! The minimal hank, on each kind of harness.

use serde_json::{Value, json};

use crate::provider::{Server, reply};
use crate::world::{World, fixture, of_type, outline};

fn summarizing_server() -> Server {
    Server::start([
        reply()
            .text("Reading.")
            .tool("Bash", json!({"command": "cat read_only_data_source/notes.txt"}))
            .usage(1000, 100),
        reply().tool("Bash", json!({"command": "echo '# Summary' > summary.md"})).usage(2000, 200),
        reply().text("Done.").usage(3000, 300),
    ])
}

/// What a client sees of the minimal hank, from its first command to the server's exit.
fn watch_minimal(world: &World) -> Vec<Value> {
    let (hank, data) = (fixture("minimal/hank.json"), fixture("minimal/data"));
    let mut running =
        world.spawn(&[&hank, &data, "--headless", "--no-autostart", "-e", "exec", "-o", "out"]);
    let mut client = running.client();
    client.until("server.idle");
    client.send("codon.next", json!({}));
    client.until("server.idle");
    client.send("server.shutdown", json!({}));
    let events = client.until_closed();
    running.wait().exits(0);
    events
}

fn assert_minimal_ran(world: &World, server: &Server, events: &[Value]) {
    assert_eq!(world.read("out/summary.md"), "# Summary\n");
    assert!(server.requests()[1].mentions("The east bed floods"));
    let mut seen = outline(events).into_iter();
    #[rustfmt::skip]
    let expected = [
        "handshake.response", "server.ready", "T:CodonStarted", "T:starting", "T:initializing", "info", "T:running",
        "codon.started", "token.usage", "assistant.action", "T:CostsIncremented", "T:AssistantMessageCountUpdated",
        "file.updated", "filetree.updated", "token.usage", "T:CodonFinalCostSet", "T:CheckpointCreated", "T:completed",
        "codon.completed", "state.snapshot", "server.idle", "info", "budget.summary", "T:RunCompleted",
    ];
    for name in expected {
        assert!(seen.any(|seen| seen == name), "{name} is out of order in {:#?}", outline(events));
    }
    assert_eq!(of_type(events, "tool.result").len(), 2);
    let cost = of_type(events, "codon.completed")[0]["cost"].as_f64().unwrap();
    assert!((cost - server.ledger().cost(1.0, 5.0, 0.1, 1.25)).abs() < 1e-9, "{cost}");

    let journaled = world.events();
    assert_eq!(events[0]["data"]["eventHistory"][0]["data"]["transitionType"], "RunStarted");
    assert_eq!(journaled[1..], events[2..], "clients and the journal get the same events");
}

#[test]
fn the_scripted_hank_needs_no_key_and_runs_once() {
    let world = World::new();
    let (hank, data, script) =
        (fixture("minimal/hank.json"), fixture("minimal/data"), fixture("minimal/script"));
    let arguments = [&*hank, &data, "--headless", "--script", &script, "-o", "out"];
    world.run(&arguments).exits(0).prints("scripted").reports("Codon summarize completed");
    assert!(world.read("out/summary.md").starts_with("# Greenhouse planning"));
    world.run(&arguments).exits(0).prints("nothing to do");
    assert_eq!(world.managed_executions().len(), 1);
}

#[test]
fn the_built_in_agent_gives_the_protocols_events_in_order() {
    let server = summarizing_server();
    let world = World::serving(&server, []);
    assert_minimal_ran(&world, &server, &watch_minimal(&world));
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_gives_the_protocols_events_in_order() {
    let server = summarizing_server();
    let world = World::serving(&server, []).with_claude_code();
    assert_minimal_ran(&world, &server, &watch_minimal(&world));
    assert!(server.requests()[0].tools.len() > 6, "Claude Code keeps its own tools");
}

//! Sentinels in a whole run: loading, draining and spending.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::{Server, error, reply, silence};
use crate::world::{World, codon, done, of_type, outline, shell, wait_until};

const MODEL: &str = "gpt-5.4-mini";
const VALIDATE: &[&str] = &["hank.json", "data", "--validate"];

/// A sentinel that is called for each tool result, with `extra` keys added or replaced.
fn optional(extra: Value) -> Value {
    let mut config = json!({
        "id": "watch", "name": "Watch", "model": format!("openai/{MODEL}"),
        "trigger": {"type": "event", "on": ["tool.result"]}, "execution": {"strategy": "immediate"},
        "userPromptText": "<%= it.codon.id %>: <%= it.events.map(event => event.type) %>",
    });
    config.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    json!({ "sentinelConfig": config })
}

fn required(extra: Value) -> Value {
    let mut entry = optional(extra);
    entry["settings"] = json!({"failCodonIfNotLoaded": true});
    entry
}

fn watched(id: &str, sentinel: Value) -> Value {
    codon(id, json!({ "sentinels": [sentinel] }))
}

fn questions(server: &Server) -> Vec<String> {
    let asked = server.requests().into_iter().filter(|seen| seen.model == MODEL);
    asked.map(|seen| seen.last_user_text().to_owned()).collect()
}

/// Keys that keep a sentinel from loading on this machine, each with words of its reason.
fn obstacles() -> [(Value, &'static str); 4] {
    [
        (json!({"model": "gpt-nonesuch"}), "not found in registry"),
        (json!({"model": "groq/llama-3.1-8b-instant"}), "Set GROQ_API_KEY"),
        (json!({"model": "deepseek/deepseek-v4-pro"}), "health check failed"),
        (json!({"output": {"file": "taken/notes.md"}}), "Cannot write"),
    ]
}

fn obstructed(server: &Server, sentinel: Value) -> World {
    let rig = [crate::world::step("touch taken")];
    let mut world =
        World::serving(server, [codon("a", json!({"sentinels": [sentinel], "rigSetup": rig}))]);
    world.set("DEEPSEEK_API_KEY", "made-up").set("DEEPSEEK_BASE_URL", "http://127.0.0.1:0");
    world.set("HANKWEAVE_RUNTIME_SENTINEL_WAIT_FOR_ALL_HEALTH_CHECKS", "1");
    world
}

#[test]
fn a_required_sentinel_that_cannot_load_fails_the_codon_before_any_spend() {
    for (keys, reason) in obstacles() {
        let server = Server::start([]);
        let world = obstructed(&server, required(keys));
        world.execute(&[]).exits(1).reports("Required sentinels failed to load").reports(reason);
        let failure = &world.state()["runs"][0]["codons"][0]["failureReason"];
        assert_eq!(
            (&failure["type"], &failure["sentinelRefs"]),
            (&json!("sentinel-load-failure"), &json!(["watch"]))
        );
        assert!(
            of_type(&world.events(), "error")
                .iter()
                .any(|error| error["code"] == "SENTINEL_LOAD_FAILURE")
        );
        assert!(server.requests().is_empty());
    }
}

#[test]
fn an_optional_sentinel_that_cannot_load_is_skipped_aloud() {
    for (keys, reason) in obstacles() {
        let server = Server::start([shell("true"), done()]);
        let world = obstructed(&server, optional(keys));
        world.execute(&[]).exits(0).reports("Skipping sentinel watch: ").reports(reason);
        let events = world.events();
        assert_eq!(of_type(&events, "error")[0]["severity"], "warning");
        assert!(of_type(&events, "sentinel.loaded").is_empty());
    }
}

#[test]
fn validation_compiles_templates_schemas_and_patterns() {
    let schema =
        |source: &str| json!({"structuredOutput": {"output": "object", "schemaStr": source}});
    let condition = json!({"operator": "matches", "path": "result", "value": "(a"});
    for (keys, reason) in [
        (json!({"userPromptText": "<% if (it.events { %>"}), "Invalid template"),
        (schema("z.object({a: z.strnig()})"), "strnig"),
        (schema("require('fs')"), "require"),
        (
            json!({"trigger": {"type": "event", "on": ["tool.result"], "conditions": [condition]}}),
            "Invalid regular expression",
        ),
    ] {
        let server = Server::start([]);
        let world = World::serving(&server, [watched("a", required(keys.clone()))]);
        world.run(VALIDATE).exits(1).reports(reason).reports("hank.json:");
        let world = World::serving(&server, [watched("a", optional(keys))]);
        world.run(VALIDATE).exits(0).prints("Sentinel watch will be skipped").prints(reason);
    }
}

#[test]
fn a_sentinel_sees_its_own_codon_to_the_end_and_no_other() {
    let server = Server::start([shell("true"), done(), shell("true"), done()]);
    server.push_for(MODEL, [reply().text("Noted.").forever()]);
    let trigger = json!({"trigger": {"type": "event", "on": ["tool.result", "codon.completed"]}});
    let mut world =
        World::serving(&server, [watched("a", optional(trigger)), codon("b", json!({}))]);
    world.set("HANKWEAVE_SENTINEL_OPENAI_API_KEY", "made-up-sentinel-key").execute(&[]).exits(0);
    assert_eq!(questions(&server), ["a: tool.result", "a: codon.completed"]);
    let asked = server.requests().into_iter().find(|seen| seen.model == MODEL).unwrap();
    assert_eq!(asked.header("authorization"), Some("Bearer made-up-sentinel-key"));

    let kept =
        ["sentinel.loaded", "T:completing-sentinels", "codon.completed", "sentinel.unloaded"];
    let mut steps = outline(&world.events());
    steps.retain(|step| kept.contains(&step.as_str()));
    assert_eq!(steps, [&kept[..], &["codon.completed"]].concat());
    let stored = &world.state()["runs"][0]["codons"][0]["sentinels"];
    assert_eq!(stored["executed"][0]["llmCallCount"], 2);
    assert_eq!(stored["totalCost"], server.ledger_of(MODEL).cost(0.75, 4.5, 0.0, 0.0));
}

#[test]
fn a_silent_sentinel_holds_up_neither_the_agent_nor_the_run() {
    let server = Server::start([shell("true"), shell("true"), shell("true"), done(), done()]);
    server.push_for(MODEL, [silence().forever()]);
    let world = World::serving(&server, [watched("a", required(json!({}))), codon("b", json!({}))]);
    world.write_json("hankweave.json", &json!({"sentinel": {"drainTimeoutMs": 500}}));
    world
        .execute(&[])
        .exits(0)
        .reports("Sentinel watch did not finish within 0.5 s")
        .reports("was unloaded before its model answered");
    assert_eq!(world.attempts(), ["a completed", "b completed"]);
}

#[test]
fn a_signal_ends_a_drain_and_the_agents_work_is_not_repeated() {
    let server = Server::start([shell("true"), done()]);
    server.push_for(MODEL, [silence().forever()]);
    let mut world = World::serving(&server, [watched("a", optional(json!({})))]);
    world.set("HANKWEAVE_RUNTIME_SENTINEL_DRAIN_TIMEOUT_MS", "3600000");
    let mut running = world.start(&[]);
    running.port();
    wait_until("the drain", || {
        world.read("exec/.hankweave/logs/server.log").find("Completing work for")
    });
    server.wait_for_requests(3);
    running.signal(Signal::TERM);
    running.wait().exits(143);
    world.execute(&[]).exits(0);
    assert_eq!(world.attempts().last().unwrap(), "a completed");
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn a_failing_sentinel_is_unloaded_and_the_codon_completes() {
    let calls = ["true"; 4].map(shell);
    let server = Server::start(calls.into_iter().chain([done()]));
    server.push_for(MODEL, [error(400, "no such parameter").forever()]);
    let world = World::serving(&server, [watched("a", required(json!({})))]);
    let output = world.execute(&[]).exits(0).reports("Sentinel watch cannot work, and is unloaded");
    assert_eq!(output.stderr.matches("no such parameter").count(), 1, "{}", output.stderr);
    let events = world.events();
    assert_eq!((questions(&server).len(), of_type(&events, "sentinel.error").len()), (3, 3));
    assert_eq!(of_type(&events, "sentinel.unloaded")[0]["reason"], "consecutive-failures");
}

#[test]
fn sentinel_spend_stops_the_run_at_its_ceiling_and_outlives_a_resume() {
    let answered = "until [ -s notes/watch.md ]; do sleep 0.02; done";
    let server = Server::start([shell("true").usage(0, 0), shell(answered).usage(0, 0).forever()]);
    server.push_for(MODEL, [reply().text("Dear.").usage(0, 100_000).forever()]);
    let sentinel = optional(json!({"output": {"file": "notes/watch.md"}}));
    let world = World::serving(&server, [watched("a", sentinel), codon("b", json!({}))]);
    world
        .execute(&["--max-cost", "0.4"])
        .exits(75)
        .reports("budget limit reached")
        .reports("not started")
        .reports("$0.4500 ($0.4500 of it beside the agents)");
    assert_eq!(questions(&server).len(), 1);
    assert_eq!(world.state()["runs"][0]["codons"][0]["partialCost"], 0.0);

    let asked = server.requests().len();
    world.execute(&["--max-cost", "0.4"]).exits(75);
    assert_eq!(server.requests().len(), asked);
}

#[test]
fn a_sentinel_with_no_price_does_not_spend_where_such_models_are_refused() {
    let server = Server::start([shell("true"), done()]);
    let world =
        World::serving(&server, [watched("a", optional(json!({"model": "openai/gpt-99"})))]);
    world.write_json(
        "hankweave.json",
        &json!({"budget": {"unpricedModels": "refuse", "maxDollars": 1}}),
    );
    world.execute(&[]).exits(0).reports("Skipping sentinel watch: Budget policy unpricedModels");
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_sentinels_own_file_does_not_trigger_it() {
    let server = Server::start([shell("touch a.md; sleep 1"), done()]);
    server.push_for(MODEL, [done().forever()]);
    let sentinel = optional(
        json!({"trigger": {"type": "event", "on": ["file.updated"]}, "output": {"file": "./notes.md"}}),
    );
    let world = World::serving(
        &server,
        [codon("a", json!({"sentinels": [sentinel], "checkpointedFiles": ["*.md"]}))],
    );
    world.execute(&[]).exits(0);
    assert_eq!(questions(&server), ["a: file.updated"]);
}

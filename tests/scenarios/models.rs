//! The catalog: listing it, refreshing it, and prices that it lacks or changes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::provider::Server;
use crate::world::{World, codon, done, of_type, shell};

const COPY: &str = ".hankweave/model-catalog/models-v1.tsv";

/// Turns the refresh on, and points it at the listener that is returned.
fn mirror(world: &mut World) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/api.json", listener.local_addr().unwrap());
    world
        .set("HANKWEAVE_MODEL_CATALOG_URL", url)
        .set("HANKWEAVE_RUNTIME_NO_ONLINE_MODEL_CHECKS", "0");
    listener
}

fn answer_once(listener: TcpListener, status: u16, body: Value) {
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        BufReader::new(&socket).lines().map(Result::unwrap).find(String::is_empty);
        let body = body.to_string();
        write!(socket, "HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
    });
}

fn costs(world: &World) -> Vec<f64> {
    let events = world.events();
    of_type(&events, "codon.completed").iter().map(|it| it["cost"].as_f64().unwrap()).collect()
}

#[test]
fn models_lists_the_catalog_with_the_users_own_and_needs_no_key() {
    let world = World::new();
    world.write_json(
        "hankweave.json",
        &json!({
            "providers": {"local": {"api": "openai-chat", "baseUrl": "http://127.0.0.1:0/v1"}},
            "models": [{"id": "local/tiny-haiku", "cost": {"input": 0.25, "output": 2}}],
        }),
    );
    let listed = world.run(&["--models", "HAIKU"]).exits(0).stdout;
    let rows: Vec<Vec<_>> = listed.lines().map(|line| line.split_whitespace().collect()).collect();
    assert!(rows.contains(&vec![
        "anthropic/claude-haiku-4-5",
        "$1",
        "$5",
        "$0.1",
        "200000",
        "64000",
        "haiku"
    ]));
    assert!(rows.contains(&vec!["local/tiny-haiku", "$0.25", "$2", "$0.25", "128000", "16384"]));
    assert!(!listed.contains("sonnet"));
    world.run(&["--models", "nonesuch"]).exits(1).reports("No model matches 'nonesuch'");

    world.write("../home/.pi/agent/models.json", "{\n\"providers\": 7}");
    world
        .run(&["--models"])
        .exits(0)
        .prints("google/gemini-3.8-flash")
        .reports("models.json: line 2");
}

#[test]
fn a_refresh_prices_new_executions_and_leaves_a_begun_one_as_it_was() {
    let server = Server::start([
        shell(&format!("until [ -f ~/{COPY} ]; do sleep 0.02; done")).usage(0, 0),
        done().usage(100_000, 0).forever(),
    ]);
    let mut world = World::serving(&server, [codon("a", json!({}))]);
    let dearer = json!({"name": "Haiku", "limit": {"context": 200_000, "output": 64_000},
        "tool_call": true, "last_updated": "2099-01-01", "cost": {"input": 3, "output": 15}});
    answer_once(
        mirror(&mut world),
        200,
        json!({"anthropic": {"models": {"claude-haiku-4-5": dearer}}}),
    );
    // A start has waited lately, so this one does not.
    world.write("../home/.hankweave/model-catalog/models-v1.tried", "");
    // As for a provider, a proxy is not asked for what is on loopback.
    world.set("HTTP_PROXY", server.url()).execute(&[]).exits(0);

    world.write_json("hank.json", &json!({"hank": [codon("a", json!({})), codon("b", json!({}))]}));
    world.execute(&["-y"]).exits(0).prints("$1/$5 per M  as when this execution began");
    assert_eq!(costs(&world), [0.1, 0.1]);
    assert_eq!(world.state()["executionPlan"][1]["codon"]["model"]["cost"]["input"], 1.0);

    let declared = json!({"id": "anthropic/claude-haiku-4-5", "cost": {"input": 2, "output": 5}});
    let hank = ["a", "b", "c"].map(|id| codon(id, json!({})));
    world.write_json("hank.json", &json!({"models": [declared], "hank": hank}));
    world.execute(&["-y"]).exits(0);
    assert_eq!(costs(&world), [0.1, 0.1, 0.2]);

    world.write_json("hank.json", &json!({"hank": [codon("a", json!({}))]}));
    world.execute(&["-n", "-f"]).exits(0).prints("$3/$15 per M  models.dev");
    assert_eq!(costs(&world), [0.3]);
}

#[test]
fn a_first_start_uses_fresh_prices() {
    let server = Server::start([done().usage(100_000, 0)]);
    let mut world = World::serving(&server, [codon("a", json!({}))]);
    let dearer = json!({"name": "Haiku", "limit": {"context": 200_000, "output": 64_000},
        "tool_call": true, "last_updated": "2099-01-01", "cost": {"input": 3, "output": 15}});
    let listed = json!({"anthropic": {"models": {"claude-haiku-4-5": dearer}}});
    answer_once(mirror(&mut world), 200, listed);
    world.execute(&[]).exits(0).prints("$3/$15 per M  models.dev");
    assert_eq!(costs(&world), [0.3]);
}

#[test]
fn a_mirror_that_hangs_or_fails_stops_no_run_and_is_waited_for_once() {
    let logged = "until grep -q 'model catalog' ../.hankweave/logs/server.log; do sleep 0.02; done";
    let server = Server::start([done(), shell(logged), done()]);
    let mut world = World::serving(&server, [codon("a", json!({}))]);
    let silent = mirror(&mut world);
    world.execute(&[]).exits(0);
    assert!(!world.read("exec/.hankweave/logs/server.log").contains("model catalog"));
    drop(silent);

    answer_once(mirror(&mut world), 503, json!({}));
    let output = world.execute(&["-n", "-f"]).exits(0);
    assert!(!output.stderr.contains("catalog"), "{}", output.stderr);
    assert!(world.read("exec/.hankweave/logs/server.log").contains("the server answered 503"));
    assert!(!world.exists(&format!("../home/{COPY}")));
}

#[test]
fn no_online_model_checks_and_validation_fetch_nothing() {
    let server = Server::start([shell("sleep 0.2"), done()]);
    let mut world = World::serving(&server, [codon("a", json!({}))]);
    let listener = mirror(&mut world);
    world.run(&["hank.json", "data", "--validate"]).exits(0);
    world.write_json("hankweave.json", &json!({"noOnlineModelChecks": true}));
    world.set("HANKWEAVE_RUNTIME_NO_ONLINE_MODEL_CHECKS", "").execute(&[]).exits(0);
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn an_unlisted_model_counts_at_an_estimate_unless_that_is_refused() {
    let server = Server::answering(|_| shell("true").usage(1_000_000, 0));
    let world = World::serving(&server, [codon("a", json!({"model": "anthropic/claude-haiku-9"}))]);
    world.write_json("hankweave.json", &json!({"budget": {"unpricedModels": "refuse"}}));
    world.run(&["hank.json", "data", "--validate"]).exits(0);
    world.execute(&["--max-cost", "0.01"]).exits(1).reports("unpricedModels: \"refuse\"");
    assert!(!world.exists("exec"));

    world.write_json("hankweave.json", &json!({}));
    world
        .execute(&["--max-cost", "0.01"])
        .exits(75)
        .prints("unverified  ~$")
        .reports("budget limit reached");
    assert_eq!(
        server.requests().iter().map(|seen| &seen.model).collect::<Vec<_>>(),
        ["claude-haiku-9"]
    );
    let notice = "Codon a runs anthropic/claude-haiku-9 (no known price; its cost is an estimate)";
    assert!(of_type(&world.events(), "info").iter().any(|info| info["message"] == notice));
}

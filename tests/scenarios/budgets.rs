//! Budgets, against the scripted server's own count.

use serde_json::json;

use crate::provider::Server;
use crate::world::{World, codon, done, of_type, shell};

/// Ten cents on `haiku`.
const DIME: u64 = 100_000;

#[test]
fn a_ceiling_is_passed_by_one_reply_and_later_codons_wait_for_more() {
    let server = Server::answering(|seen| match seen.user_texts()[0] {
        "Do a." => shell(&format!("echo {} >> a.txt", seen.number)).usage(DIME, 0),
        _ => done(),
    });
    let outputs = json!({"outputFiles": [{"copy": ["a.txt"]}]});
    let world = World::serving(&server, [codon("a", outputs.clone()), codon("b", outputs)]);
    world
        .execute(&["--max-cost", "0.25"])
        .exits(0)
        .reports("budget limit reached: Cost $0.3000 exceeded limit $0.2500")
        .reports("not run");
    assert_eq!(world.read("out/a.txt"), "0\n1\n2\n");
    assert_eq!((server.requests().len(), world.path("out").read_dir().unwrap().count()), (3, 1));
    let events = world.events();
    assert_eq!(of_type(&events, "codon.completed")[1]["budgetExceeded"]["currency"], "cost");
    assert_eq!(of_type(&events, "budget.summary")[0]["rows"][0]["status"], "exceeded");

    world.execute(&["--max-cost", "1"]).exits(0);
    assert_eq!(server.requests()[3].user_texts(), ["Do b."]);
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
    let server = Server::answering(|_| shell("sleep 600").usage(DIME, 0));
    let world = World::serving(&server, [codon("a", json!({"budget": {"maxDollars": 0.05}}))])
        .with_claude_code();
    world.execute(&[]).exits(0).reports("budget limit reached");
    let cost = world.state()["runs"][0]["codons"][0]["finalCost"].as_f64().unwrap();
    assert!((cost - 0.1).abs() < 1e-4, "{cost}");
}

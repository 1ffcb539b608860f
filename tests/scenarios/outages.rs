//! Providers that are down for a while, and conversations that change harness on the way.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::{Reply, Server, error, reply, silence};
use crate::world::{World, codon, done, shell, wait_until};

const WAIT: &str = "HANKWEAVE_RUNTIME_WAIT_FOR_OUTAGE_SECONDS";
const HAIKU: &str = "claude-haiku-4-5";
const MINI: &str = "gpt-5-mini";

/// It asks for no wait, so the three quick retries take no time.
fn down() -> Reply {
    error(529, "Overloaded").header("retry-after", "0")
}

/// With the product's own default.
fn patient(server: &Server, extra: Value) -> World {
    let mut world = World::serving(server, [codon("a", extra)]);
    world.unset(WAIT);
    world
}

#[track_caller]
fn assert_went_on(world: &World, server: &Server) {
    assert_eq!(world.attempts(), ["a completed"]);
    assert_eq!(world.read("exec/agentRoot/log"), "once\n");
    assert_eq!(server.requests().pop().unwrap().results().len(), 1);
    let owed = server.ledger().cost(1.0, 5.0, 0.0, 0.0);
    assert!((world.cost() - owed).abs() < 1e-9, "{} is not {owed}", world.cost());
}

#[test]
fn an_outage_is_outlasted_for_ten_minutes_by_default_with_the_conversation() {
    let server = Server::start([shell("echo once >> log"), down(), down(), down(), down(), done()]);
    let world = patient(&server, json!({}));
    let told = world.execute(&[]).exits(0).reports("The provider is unavailable").stderr;
    let left = told.split_once("for up to ").unwrap().1.split_once("s more").unwrap().0;
    assert!((500..=600).contains(&left.parse().unwrap()), "{told}");
    assert_went_on(&world, &server);
}

#[test]
fn a_subagent_outlasts_an_outage_too() {
    let delegate = reply().tool("Agent", json!({"prompt": "Count."}));
    let report = reply().text("Seven.");
    let server = Server::start([delegate, down(), down(), down(), down(), report, done()]);
    patient(&server, json!({"tools": ["Agent"]})).execute(&[]).exits(0);
    assert_eq!(server.requests().pop().unwrap().results(), [("Seven.", false)]);
}

#[test]
fn a_judge_that_is_down_is_waited_for_and_refuses_nothing() {
    let server = Server::start([]);
    server.push_for(HAIKU, [shell("echo once >> log"), done()]);
    let allowed = reply().text(r#"{"reason": "It is so.", "decision": "allow"}"#);
    server.push_for(MINI, [down(), down(), down(), down(), allowed]);
    let world = patient(&server, json!({}));
    world.write_json("hankweave.json", &json!({"autoMode": {"enabled": true, "model": MINI}}));
    world.execute(&[]).exits(0).reports("autoMode: The provider is unavailable");
    assert_eq!(world.read("exec/agentRoot/log"), "once\n");
}

#[test]
fn an_outage_that_lasts_fails_the_codon_and_a_resume_goes_on() {
    let server = Server::start([shell("echo once >> log"), down().forever()]);
    let mut world = patient(&server, json!({}));
    world.set(WAIT, "1").execute(&[]).exits(1).reports("API server error");

    let server = Server::start([done()]);
    world.set("ANTHROPIC_BASE_URL", server.url()).execute(&[]).exits(0);
    assert_eq!(server.requests()[0].results().len(), 1);
}

#[test]
fn no_wait_passes_the_time_limit_and_a_bad_key_gets_none() {
    let busy = error(529, "Overloaded").header("retry-after", "400");
    for (fault, words) in
        [(busy, "API server error"), (error(401, "invalid x-api-key"), "API auth")]
    {
        let server = Server::start([fault.forever()]);
        let world = patient(&server, json!({"budget": {"maxTimeSeconds": 300}}));
        world.execute(&[]).exits(1).reports(words);
        assert_eq!(server.requests().len(), 1);
    }
}

#[test]
fn a_signal_ends_the_wait() {
    let server = Server::start([error(529, "Overloaded").header("retry-after", "400")]);
    let world = patient(&server, json!({}));
    let running = world.start(&[]);
    wait_until("the wait", || {
        let journal = std::fs::read_to_string(world.path("exec/.hankweave/events/events.jsonl"));
        journal.ok()?.contains("trying again in 400.0s").then_some(())
    });
    running.signal(Signal::TERM);
    running.wait().exits(143);
}

#[test]
fn a_fallback_takes_over_without_the_wait_and_the_last_model_gets_it() {
    let server = Server::start([]);
    server.push_for(HAIKU, [down().forever()]);
    server.push_for(MINI, [down(), down(), down(), down(), done()]);
    patient(&server, json!({"fallbackModels": [MINI]})).execute(&[]).exits(0);
    let models: Vec<_> = server.requests().into_iter().map(|seen| seen.model).collect();
    assert_eq!(models, [&[HAIKU; 4][..], &[MINI; 5]].concat());
}

fn claude_code_goes_on_after(faults: Vec<Reply>, extra: Value) {
    let server = Server::start([shell("echo once >> log")]);
    server.push(faults);
    server.push([done()]);
    let mut world = patient(&server, extra).with_claude_code();
    world.set("CLAUDE_CODE_MAX_RETRIES", "0");
    world.execute(&[]).exits(0).reports("The provider is unavailable");
    assert_went_on(&world, &server);

    world.set("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0");
    world.run(&["--replay", "exec", "--headless"]).exits(0).reports("Cost:       $0.0004");
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_outlasts_an_outage_on_which_it_gives_up() {
    claude_code_goes_on_after(vec![down(), down()], json!({}));
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_is_not_started_again_on_a_bad_key() {
    let server = Server::start([error(401, "invalid x-api-key").forever()]);
    let output = patient(&server, json!({})).with_claude_code().execute(&[]).exits(1);
    assert!(!output.reports("API auth").stderr.contains("is unavailable"));
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_outlasts_a_silent_request() {
    claude_code_goes_on_after(vec![silence()], json!({"shimIdleTimeout": 10}));
}

/// The run fails on the fallback, whose conversation is the built-in agent's.
fn fallen_back(server: &Server, prepare: fn(&mut World)) -> World {
    let no_credit = || error(400, "Your credit balance is too low to access the Anthropic API");
    server.push_for(HAIKU, [no_credit().forever()]);
    server.push_for(MINI, [shell("true"), no_credit()]);
    let extra = json!({"fallbackModels": [MINI]});
    let mut world = World::serving(server, [codon("a", extra)]).with_claude_code();
    prepare(world.set("PROJECT_COLOUR", "teal"));
    world.execute(&[]).exits(1);
    world
}

#[test]
#[ignore = "needs Claude Code"]
fn a_resume_after_a_fallback_gives_the_built_in_agent_its_own_environment() {
    let mut world = fallen_back(&Server::start([]), |_| ());
    let server = Server::start([shell("echo $PROJECT_COLOUR"), done()]);
    world.set("ANTHROPIC_BASE_URL", server.url()).execute(&[]).exits(0);
    let last = server.requests().pop().unwrap();
    assert_eq!((&*last.model, last.results()[1].0.trim()), (HAIKU, "teal"));
}

#[test]
#[ignore = "needs Claude Code"]
fn a_resume_stays_with_the_fallback_where_only_claude_code_can_sign_in() {
    let server = Server::start([]);
    let world = fallen_back(&server, |world| {
        world.set("ANTHROPIC_API_KEY", "").set("CLAUDE_CODE_OAUTH_TOKEN", "made-up-token");
    });
    server.push_for(MINI, [done()]);
    world.execute(&[]).exits(0);
    let last = server.requests().pop().unwrap();
    assert_eq!((&*last.model, last.results().len()), (MINI, 1));
}

#[test]
#[ignore = "needs Claude Code"]
fn a_resume_on_a_model_that_claude_code_cannot_run_starts_the_codon_again() {
    let server = Server::start([]);
    server.push_for(HAIKU, [shell("true"), error(400, "Your credit balance is too low").forever()]);
    server.push_for(MINI, [done()]);
    let world = World::serving(&server, [codon("a", json!({}))]).with_claude_code();
    world.execute(&[]).exits(1);
    world.execute(&["--model", MINI]).exits(0).reports("Codon a starts again, because");
    let last = server.requests().pop().unwrap();
    assert_eq!((&*last.model, last.results().len()), (MINI, 0));
}

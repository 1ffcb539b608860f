//! Fallback models, waits for a provider's limits, and pauses.

use std::fs;
use std::sync::OnceLock;

use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::{Dialect, Reply, Server, error, reply};
use crate::world::{Running, World, codon, done, of_type, shell, wait_until};

const HAIKU: &str = "claude-haiku-4-5";
const SONNET: &str = "claude-sonnet-5";
const MINI: &str = "gpt-5-mini";
const FLASH: &str = "gemini-2.5-flash";
/// Ten cents on `haiku`.
const DIME: u64 = 100_000;

fn no_credit() -> Reply {
    error(400, "Your credit balance is too low to access the Anthropic API")
}

fn limited_for(seconds: &str) -> Reply {
    error(429, "This request would exceed your rate limit").header("retry-after", seconds)
}

fn models(server: &Server) -> Vec<String> {
    server.requests().into_iter().map(|seen| seen.model).collect()
}

fn data_of(world: &World, kind: &str) -> Vec<Value> {
    of_type(&world.events(), kind).into_iter().cloned().collect()
}

/// Each switch as `<to> <whether the conversation was kept>`.
fn switches(world: &World) -> Vec<String> {
    let shown =
        |data: &Value| format!("{} {}", data["to"].as_str().unwrap(), data["conversationKept"]);
    data_of(world, "model.switched").iter().map(shown).collect()
}

#[track_caller]
fn assert_cost_is_the_ledgers(world: &World, server: &Server) {
    let prices = [(HAIKU, 1.0, 5.0), (SONNET, 2.0, 10.0), (MINI, 0.25, 2.0), (FLASH, 0.3, 2.5)];
    let owed =
        prices.map(|(model, input, output)| server.ledger_of(model).cost(input, output, 0.0, 0.0));
    let owed: f64 = owed.iter().sum();
    let counted = data_of(world, "state.snapshot").pop().unwrap()["totalCost"].as_f64().unwrap();
    assert!((counted - owed).abs() < 1e-9 && owed > 0.0, "counted {counted}, owed {owed}");
}

fn start_and_await_wait(world: &World, number: usize) -> Running {
    let running = world.start(&[]);
    wait_until("the wait", || {
        let journal = fs::read_to_string(world.path("exec/.hankweave/events/events.jsonl")).ok()?;
        (journal.matches(r#""codon.waiting""#).count() >= number).then_some(())
    });
    running
}

#[test]
fn the_conversation_crosses_three_providers_and_each_reply_has_its_own_price() {
    let server = Server::start([]);
    let work = |word: &str| {
        let command = json!({"command": format!("echo {word} | tee -a log")});
        reply().thinking("Hm.").tool("Bash", command).usage(DIME, 1000)
    };
    server.push_for(HAIKU, [work("one"), no_credit()]);
    let no_quota = error(429, "You exceeded your current quota").code("insufficient_quota");
    server.push_for(MINI, [work("two"), no_quota]);
    server.push_for(FLASH, [work("three"), done()]);
    let mut world = World::serving(&server, []);
    let overrides = json!({"fallbackModels": [MINI, FLASH]});
    world
        .write_json("hank.json", &json!({"overrides": overrides, "hank": [codon("a", json!({}))]}));
    let output = world.execute(&[]).exits(0).reports("Cost:       $0.1646");
    output
        .reports("switches from anthropic/claude-haiku-4-5 to openai/gpt-5-mini: 400 Your credit");

    let last = server.requests().pop().unwrap();
    assert_eq!((last.dialect, last.user_texts()), (Dialect::Gemini, vec!["Do a."]));
    let results: Vec<_> = last.results().iter().map(|(text, _)| text.trim()).collect();
    assert_eq!(results, ["one", "two", "three"]);
    assert_eq!(world.read("exec/agentRoot/log"), "one\ntwo\nthree\n");
    assert_eq!(switches(&world), ["openai/gpt-5-mini true", "google/gemini-2.5-flash true"]);
    assert_cost_is_the_ledgers(&world, &server);

    world.set("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0");
    world.run(&["--replay", "exec", "--headless"]).exits(0).reports("Cost:       $0.1646");
}

#[test]
fn only_a_lasting_outage_switches_and_the_next_codon_tries_its_own_model() {
    let server = Server::start([]);
    let down = || error(529, "Overloaded").header("retry-after", "0");
    server.push_for(HAIKU, [down(), shell("true"), down(), down(), down(), down(), done()]);
    server.push_for(MINI, [reply().text("From the fallback.")]);
    let hank = [
        codon("a", json!({"fallbackModels": [MINI]})),
        codon("b", json!({"continuationMode": "continue-previous"})),
    ];
    let world = World::serving(&server, hank);
    world.execute(&[]).exits(0);
    assert_eq!(models(&server), [HAIKU, HAIKU, HAIKU, HAIKU, HAIKU, HAIKU, MINI, HAIKU]);
    assert!(server.requests()[7].mentions("From the fallback."));
}

#[test]
fn a_fault_of_the_hank_does_not_switch_and_the_last_fallbacks_fault_fails_the_codon() {
    for (fault, asked, words) in [
        (error(401, "invalid x-api-key"), &[HAIKU][..], "API auth error"),
        (error(400, "bad request"), &[HAIKU], "API invalid request"),
        (no_credit(), &[HAIKU, MINI], "API billing/usage error"),
    ] {
        let server = Server::start([fault.forever()]);
        let world = World::serving(&server, [codon("a", json!({"fallbackModels": [MINI]}))]);
        world.execute(&[]).exits(1).reports(words);
        assert_eq!(models(&server), asked);
    }
}

#[test]
fn a_fallback_with_no_key_is_refused_before_anything_runs() {
    let server = Server::start([]);
    let mut world = World::serving(&server, [codon("a", json!({"fallbackModels": [MINI]}))]);
    world.set("OPENAI_API_KEY", "").execute(&[]).exits(1).reports("OPENAI_API_KEY");
    assert!(server.requests().is_empty() && !world.exists("exec"));
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_keeps_its_conversation_for_another_claude_and_hands_over_to_the_rest() {
    let server = Server::start([]);
    server.push_for(HAIKU, [shell("echo one | tee -a log"), no_credit().forever()]);
    server.push_for(SONNET, [shell("echo two >> log"), no_credit().forever()]);
    server.push_for(MINI, [done(), shell("touch out.md"), done()]);
    let extra = json!({"fallbackModels": ["sonnet", MINI], "verify": [{"files": ["out.md"]}]});
    let mut world = World::serving(&server, [codon("a", extra)]).with_claude_code();
    world.execute(&[]).exits(0).reports("Cost:       $0.0008");
    assert_eq!(switches(&world), ["anthropic/claude-sonnet-5 true", "openai/gpt-5-mini false"]);
    let requests = server.requests();
    let first_of = |model| requests.iter().find(|seen| seen.model == model).unwrap();
    assert!(first_of(SONNET).results()[0].0.starts_with("one"));
    assert!(first_of(MINI).last_user_text().starts_with("Do a.\n\nAnother agent began"));
    assert!(requests.last().unwrap().extends(first_of(MINI)));
    assert_eq!(world.read("exec/agentRoot/log"), "one\ntwo\n");
    assert_cost_is_the_ledgers(&world, &server);

    world.set("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0");
    world.run(&["--replay", "exec", "--headless"]).exits(0).reports("Cost:       $0.0008");
}

/// After one tool call, refuses every request until a reset that is about 3 seconds ahead.
fn limiting(refusal: fn(Timestamp) -> Reply) -> Server {
    let reset = OnceLock::new();
    let server = Server::answering(move |_| {
        let now = Timestamp::now();
        let reset = *reset.get_or_init(|| Timestamp::from_second(now.as_second() + 3).unwrap());
        if now < reset { refusal(reset) } else { done() }
    });
    server.push([shell("echo once >> log")]);
    server
}

fn of_subscription(reset: Timestamp) -> Reply {
    error(429, "This request would exceed your account's rate limit")
        .header("anthropic-ratelimit-unified-status", "rejected")
        .header("anthropic-ratelimit-unified-reset", &reset.as_second().to_string())
}

fn by_retry_after(_: Timestamp) -> Reply {
    limited_for("3")
}

fn by_text(reset: Timestamp) -> Reply {
    error(
        400,
        format!("You have reached your API usage limits. You will regain access on {reset}."),
    )
}

fn waits_out(refusal: fn(Timestamp) -> Reply, model: &str, prepare: fn(World) -> World) {
    let server = limiting(refusal);
    let extra = json!({"model": model, "waitForQuotaSeconds": 600});
    let world = prepare(World::serving(&server, [codon("a", extra)]));
    let running = start_and_await_wait(&world, 1);
    running.signal(Signal::KILL);
    running.wait();
    let before = server.requests().len();
    // Claude Code answers a 400 with a few plainer requests at once, before it reports the error.
    let probes = world.exists("exec/.hankweave/claude");
    assert!(before == 2 || probes, "{before} requests came before the wait");

    world.execute(&[]).exits(0);
    let requests = server.requests();
    assert_eq!(requests.len(), before + 1, "a request came before the reset, or twice");
    assert_eq!(
        (requests[before].results().len(), world.read("exec/agentRoot/log")),
        (1, "once\n".into())
    );
    assert_cost_is_the_ledgers(&world, &server);
}

#[test]
fn a_reset_by_header_or_by_text_is_waited_for_across_a_kill() {
    let counter = |_| {
        error(429, "Rate limit reached")
            .header("x-ratelimit-remaining-tokens", "0")
            .header("x-ratelimit-reset-tokens", "3s")
    };
    let google = |_| error(429, "You exceeded your current quota. Please retry in 3s.");
    type Refusal = fn(Timestamp) -> Reply;
    let cases: [(Refusal, _); 5] = [
        (by_retry_after, HAIKU),
        (of_subscription, HAIKU),
        (by_text, HAIKU),
        (counter, MINI),
        (google, FLASH),
    ];
    std::thread::scope(|scope| {
        for (refusal, model) in cases {
            scope.spawn(move || waits_out(refusal, model, |world| world));
        }
    });
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_waits_for_a_retry_after() {
    waits_out(by_retry_after, HAIKU, World::with_claude_code);
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_waits_for_a_reset_in_words() {
    waits_out(by_text, HAIKU, World::with_claude_code);
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_waits_for_a_subscriptions_limit() {
    waits_out(of_subscription, HAIKU, |world| {
        let mut world = world.with_claude_code();
        world.set("ANTHROPIC_API_KEY", "").set("CLAUDE_CODE_OAUTH_TOKEN", "made-up-token");
        world
    });
}

fn a_long_wait_keeps_its_wake_time(prepare: fn(World) -> World) {
    let server = Server::start([limited_for("7200"), done()]);
    let mut world = prepare(World::serving(&server, [codon("a", json!({}))]));
    world.set("HANKWEAVE_RUNTIME_WAIT_FOR_QUOTA_SECONDS", "10000");
    let began = Timestamp::now();
    for number in [1, 2] {
        let running = start_and_await_wait(&world, number);
        running.signal(Signal::TERM);
        running.wait().exits(143).reports("Codon a waits until");
    }
    let waits = data_of(&world, "codon.waiting");
    let until: Timestamp = waits[0]["until"].as_str().unwrap().parse().unwrap();
    assert!(until.duration_since(began) >= SignedDuration::from_secs(7200));
    assert_eq!((&waits[1]["until"], server.requests().len()), (&waits[0]["until"], 1));

    // The limit was one model's.
    world.execute(&["--model", "sonnet"]).exits(0);
    assert_eq!(models(&server), [HAIKU, SONNET]);
}

#[test]
fn a_long_wait_keeps_its_wake_time_until_the_model_changes() {
    a_long_wait_keeps_its_wake_time(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_codes_long_wait_keeps_its_wake_time() {
    a_long_wait_keeps_its_wake_time(World::with_claude_code);
}

#[test]
fn a_reset_past_the_allowance_or_a_time_limit_is_not_waited_for() {
    for extra in [
        json!({}),
        json!({"waitForQuotaSeconds": 3600}),
        json!({"waitForQuotaSeconds": 10000, "budget": {"maxTimeSeconds": 3600}}),
    ] {
        let server = Server::start([limited_for("7200")]);
        let world = World::serving(&server, [codon("a", extra)]);
        world.execute(&[]).exits(1).reports("API rate limit");
        assert!(data_of(&world, "codon.waiting").is_empty());
    }
}

#[test]
fn waits_add_up_to_the_allowance_and_then_the_fallback_takes_over() {
    let server = Server::start([]);
    let spent = error(400, "Usage limit reached. Try again in 1 second.");
    server.push_for(HAIKU, [spent.forever()]);
    server.push_for(MINI, [done()]);
    let extra = json!({"waitForQuotaSeconds": 2, "fallbackModels": [MINI]});
    let world = World::serving(&server, [codon("a", extra)]);
    world.execute(&[]).exits(0);
    assert_eq!(models(&server), [HAIKU, HAIKU, HAIKU, MINI]);
    assert_eq!(data_of(&world, "codon.waiting").len(), 2);
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_still_gives_up_on_an_outage_when_it_may_wait_for_limits() {
    let server = Server::start([]);
    server.push_for(HAIKU, [error(529, "Overloaded").forever()]);
    server.push_for(MINI, [done()]);
    let extra = json!({"waitForQuotaSeconds": 600, "fallbackModels": [MINI]});
    let mut world = World::serving(&server, [codon("a", extra)]).with_claude_code();
    world.set("CLAUDE_CODE_MAX_RETRIES", "1").execute(&[]).exits(0);
    assert_eq!(switches(&world), ["openai/gpt-5-mini false"]);
}

fn pausing(server: &Server, items: Value) -> World {
    let world = World::serving(server, []);
    let budget = json!({"maxDollars": 0.15, "onExceeded": "pause"});
    world.write_json("hank.json", &json!({"overrides": {"budget": budget}, "hank": items}));
    world
}

#[test]
fn a_pause_exits_75_and_a_higher_ceiling_goes_on_inside_the_codon() {
    let work = |word| shell(&format!("echo {word} >> log")).usage(DIME, 0);
    let server = Server::start([work("one"), work("two"), done().usage(DIME, 0), done()]);
    let first = json!({"outputFiles": [{"copy": ["log"]}], "verify": [{"files": ["log"]}]});
    let world = pausing(&server, json!([codon("a", first), codon("b", json!({}))]));
    for _ in 0..2 {
        world.execute(&[]).exits(75).reports("Codon a is paused").reports("--max-cost");
        assert!(server.requests().len() == 2 && !world.exists("out/log"));
    }
    world.run(&["--status", "-e", "exec"]).exits(0).prints("paused");

    // The reply that passes this ceiling finishes `a`.
    world.execute(&["--max-cost", "0.25"]).exits(75).reports("Codon b is paused");
    assert!(server.requests()[2].extends(&server.requests()[1]));
    assert_eq!(world.read("out/log"), "one\ntwo\n");
    world.execute(&["--max-cost", "1"]).exits(0);
    assert_eq!(server.requests().len(), 4);
    assert_cost_is_the_ledgers(&world, &server);
}

#[test]
fn a_pause_keeps_the_repair_and_the_loop_that_it_cannot_pay_for() {
    let server =
        Server::start([done().usage(2 * DIME, 0), shell("touch out.md"), done().forever()]);
    let inner = codon("a", json!({"verify": [{"files": ["out.md"]}]}));
    let repeated = json!({
        "type": "loop", "id": "round", "name": "Round", "codons": [inner],
        "terminateOn": {"type": "iterationLimit", "limit": 2},
    });
    let world = pausing(&server, json!([repeated]));
    world.execute(&[]).exits(75);
    world.execute(&["--max-cost", "1"]).exits(0).reports("repair (1/2)");
    assert_eq!(world.attempts(), ["a#0 failed", "a#0 completed", "a#1 completed"]);
    assert_eq!(server.requests().len(), 4);
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_goes_on_after_a_pause() {
    let server = Server::start([shell("echo paid").usage(100, 40_000), done()]);
    let world = pausing(&server, json!([codon("a", json!({}))])).with_claude_code();
    world.execute(&[]).exits(75);
    world.execute(&["--max-cost", "1"]).exits(0);
    let requests = server.requests();
    assert!(requests[1].mentions("Do a.") && requests[1].mentions("echo paid"));
    assert_cost_is_the_ledgers(&world, &server);
}

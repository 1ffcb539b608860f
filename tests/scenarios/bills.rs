//! Replies that name their own cost, and models whose cost nothing names.

use serde_json::{Value, json};

use crate::provider::{Reply, Server, raw};
use crate::world::{World, codon, done, of_type, shell};

fn events(events: &[Value]) -> Reply {
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    raw(200, "text/event-stream", events.iter().map(frame).collect::<String>())
}

/// A tool call in Chat Completions that cost 40 cents.
fn billed_call(number: usize) -> Reply {
    let arguments = json!({"command": format!("echo {number}")}).to_string();
    let call = json!({"index": 0, "id": "c", "function": {"name": "Bash", "arguments": arguments}});
    events(&[
        json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}),
        json!({"choices": [], "usage": {"prompt_tokens": 9000, "completion_tokens": 9, "cost": 0.4}}),
    ])
}

/// Codons on `lab/big`, which has no price.
fn at_lab(server: &Server, has_key: bool, ids: &[&str]) -> World {
    let codons = ids.iter().map(|id| codon(id, json!({"model": "lab/big"})));
    let world = World::serving(server, codons);
    let mut lab = json!({"api": "openai-chat", "baseUrl": server.url_v1()});
    if has_key {
        lab["apiKeyEnv"] = "OPENAI_API_KEY".into();
    }
    world.write_json("hankweave.json", &json!({"providers": {"lab": lab}}));
    world
}

#[test]
fn the_billers_figure_is_counted_and_reaches_the_limit() {
    let server = Server::answering(|seen| billed_call(seen.number));
    let world = at_lab(&server, true, &["a"]);
    world.execute(&["--max-cost", "1"]).exits(75).reports("Cost $1.2000 exceeded limit $1.0000");
    assert_eq!(server.requests().len(), 3);
}

fn the_billers_figure_beats_a_higher_list_price(prepare: fn(World) -> World) {
    let usage = json!({"input_tokens": 90_000, "output_tokens": 1});
    let message = json!({"id": "msg_1", "type": "message", "role": "assistant", "content": [],
        "model": "claude-haiku-4-5", "usage": usage});
    let server = Server::start([events(&[
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Done."}}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 9, "cost": 0.04}}),
        json!({"type": "message_stop"}),
    ])]);
    let mut world = prepare(World::serving(&server, [codon("a", json!({}))]));
    world.execute(&[]).exits(0).reports("Cost:       $0.0400");
    world.set("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0");
    world.run(&["--replay", "exec", "--headless"]).exits(0).reports("Cost:       $0.0400");
}

#[test]
fn the_billers_figure_beats_the_list_price() {
    the_billers_figure_beats_a_higher_list_price(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn the_billers_figure_beats_claude_codes_through_the_gateway() {
    the_billers_figure_beats_a_higher_list_price(World::with_claude_code);
}

#[test]
fn a_dollar_limit_on_a_hosted_model_with_no_price_stops_the_run_until_it_has_one() {
    for first in [shell("true"), done()] {
        let server = Server::start([first, done().forever()]);
        let world = at_lab(&server, true, &["a", "b"]);
        let output = world.execute(&["--max-cost", "1"]).exits(75);
        let told = output.reports("cannot be kept: 'lab/big' has no known price").stderr;
        assert!(!told.contains("higher --max-cost"), "{told}");
        assert_eq!(server.requests().len(), 1);

        let mut settings: Value = serde_json::from_str(&world.read("hankweave.json")).unwrap();
        settings["models"] = json!([{"id": "lab/big", "cost": {"input": 1, "output": 2}}]);
        world.write_json("hankweave.json", &settings);
        world.execute(&[]).exits(0);
    }
}

#[test]
fn a_local_model_or_a_run_with_no_dollar_limit_needs_no_price() {
    let server = Server::start([done().forever()]);
    at_lab(&server, false, &["a", "b"]).execute(&["--max-cost", "1"]).exits(0);
    at_lab(&server, true, &["a", "b"]).execute(&[]).exits(0);
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_codes_running_cost_on_a_tiered_model_is_its_final_one() {
    // With a login there is no gateway, and the output is counted apart from the prompt.
    for (key, login) in [("made-up-key-for-tests", ""), ("", "made-up-token")] {
        let server = Server::start([done().usage(150_000, 20_000)]);
        let hank = [codon("a", json!({"model": "claude-haiku-5-5"}))];
        let mut world = World::serving(&server, hank).with_claude_code();
        world.set("ANTHROPIC_API_KEY", key).set("CLAUDE_CODE_OAUTH_TOKEN", login);
        world.execute(&[]).exits(0);
        let events = world.events();
        let mut usages = of_type(&events, "token.usage");
        let cost = |usage: &Value| usage["totalCost"].as_f64().unwrap();
        let last = cost(usages.pop().unwrap());
        for figure in [last, usages.into_iter().map(cost).sum()] {
            assert!((figure - 0.125).abs() < 1e-9, "{figure}");
        }
    }
}

//! Gemini CLI and opencode signed in by themselves, with made-up keys, so that no gateway sees a reply.

use serde_json::json;

use super::agent::Agent;
use crate::provider::{Reply, Server, reply};
use crate::world::{World, done};

fn on_a_login(agent: Agent, server: &Server) -> World {
    let mut world = agent.world(server, [agent.codon("a", json!({}))]);
    world.unset("GEMINI_API_KEY");
    world.unset("ANTHROPIC_API_KEY");
    let (url, key) = (server.url(), "made-up-key-for-tests");
    let settings = json!({
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": false}, "general": {"enableAutoUpdate": false},
    });
    let provider = json!({"anthropic": {"options": {"baseURL": server.url_v1()}}});
    for (path, content) in [
        (".gemini/google_accounts.json", json!({})),
        (".gemini/settings.json", settings),
        (".local/share/opencode/auth.json", json!({"anthropic": {"type": "api", "key": key}})),
        (".config/opencode/opencode.json", json!({"provider": provider})),
    ] {
        world.write_json(&format!("../home/{path}"), &content);
    }
    let agents = json!({
        "gemini": {"env": {"GEMINI_API_KEY": key, "GOOGLE_GEMINI_BASE_URL": url}},
        "opencode": {"env": {
            "OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1", "OPENCODE_PURE": "1",
        }},
    });
    world.write_json("hankweave.json", &json!({"agents": agents}));
    world
}

/// The model sends `bad` until it is prompted again, however often the agent asks.
fn goes_on_after(agent: Agent, bad: Reply) -> Server {
    let server = Server::answering(move |seen| match seen.mentions("may have been cut off") {
        false => bad.clone(),
        true if seen.follows_tool() => done(),
        true => agent.shell("touch written"),
    });
    let world = on_a_login(agent, &server);
    world.execute(&[]).exits(0).prints("is logged in to");
    assert!(world.exists("exec/agentRoot/written"));
    assert_eq!(
        server.requests().pop().unwrap().body.to_string().matches("may have been cut").count(),
        1
    );
    server
}

#[test]
#[ignore = "needs Gemini CLI"]
fn gemini_goes_on_after_a_reply_that_was_cut_or_thrown_away() {
    for cut in [reply().text("I will now wri"), reply().thinking("**Plan** First I wi")] {
        goes_on_after(Agent::Gemini, cut.usage(100, 65_535).max_tokens());
    }
    goes_on_after(Agent::Gemini, reply().text("I will.").raw_tool("run_shell_command", "{"));
}

#[test]
#[ignore = "needs opencode"]
fn opencode_goes_on_after_a_reply_that_was_cut() {
    let cut = reply().text("I will now wri").usage(100, 32_000).max_tokens();
    let server = goes_on_after(Agent::Opencode, cut);
    let body = &server.requests()[0].body;
    let tokens = |number: &serde_json::Value| number.as_u64().unwrap_or(0);
    let beside_thinking = tokens(&body["max_tokens"]) - tokens(&body["thinking"]["budget_tokens"]);
    assert_eq!(beside_thinking, 32_000, "the limit that is assumed");
}

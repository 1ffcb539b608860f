//! What comes of a provider that fails.

use serde_json::json;

use super::agent::{Agent, assert_cost};
use crate::provider::{Server, error, raw, reply, silence};
use crate::world::{World, done, of_type};

fn last_failure(world: &World) -> serde_json::Value {
    of_type(&world.events(), "codon.completed").pop().unwrap()["failureReason"].clone()
}

pub fn failures_are_typed_and_keep_the_conversation(agent: Agent) {
    let server = Server::answering(move |_| error(401, "invalid x-api-key"));
    server.push([
        error(529, "Overloaded"),
        agent.shell("echo once | tee -a ../../effects"),
        done(),
    ]);
    let next = agent.codon("b", json!({"continuationMode": "continue-previous"}));
    let world = agent.world(&server, [agent.codon("a", json!({})), next]);
    world.execute(&[]).exits(1);
    let failure = last_failure(&world);
    assert!(failure["message"].as_str().unwrap().starts_with("API auth error"), "{failure}");
    assert_eq!(failure["retriable"], false);

    server.push([done()]);
    world.execute(&[]).exits(0);
    let last = server.requests().pop().unwrap();
    assert!(last.results()[0].0.contains("once"));
    assert_eq!(last.body.to_string().matches("Do b.").count(), 1);
    assert_eq!(world.read("effects"), "once\n");
    assert_cost(&world, agent.cost(server.ledger()));
}

pub fn a_silent_model_is_given_up_on(agent: Agent) {
    let server = Server::start([agent.shell("sleep 4; echo slow-tool"), silence().forever()]);
    let world = agent.world(&server, [agent.codon("a", json!({"shimIdleTimeout": 3}))]);
    world.execute(&[]).exits(1);
    assert_eq!(last_failure(&world)["type"], "timeout");
    assert!(server.requests()[1].results()[0].0.contains("slow-tool"), "a tool may take longer");
    assert_eq!(world.processes(), [0; 0]);
}

pub fn a_limit_is_waited_out_and_a_fallback_takes_over(agent: Agent) {
    let server = Server::start([]);
    let limit = |seconds: &str| error(429, "Rate limit reached").header("retry-after", seconds);
    server.push_for(
        agent.model(),
        [limit("2"), agent.shell("echo first-result"), limit("7200").forever()],
    );
    server.push_for(agent.second_model(), [reply().text("Taken over.")]);
    let keys = json!({"waitForQuotaSeconds": 60, "fallbackModels": [agent.second_model()]});
    let world = agent.world(&server, [agent.codon("a", keys)]);
    world.execute(&[]).exits(0).reports("Taken over.");

    let last = server.requests().pop().unwrap();
    assert_eq!(last.model, agent.second_model());
    assert!(last.results()[0].0.contains("first-result"), "it is the same conversation");
}

pub fn a_cut_reply_is_not_the_end(agent: Agent) {
    let cut = reply().text("I will now wri").max_tokens();
    let server = Server::start([cut, agent.shell("touch written"), done()]);
    let world = agent.world(&server, [agent.codon("a", json!({}))]);
    world.execute(&[]).exits(0);
    assert!(world.exists("exec/agentRoot/written"));
    assert_cost(&world, agent.cost(server.ledger()));
}

pub fn a_malformed_call_is_not_the_end(agent: Agent) {
    let tool = match agent {
        Agent::Builtin | Agent::Claude => "Bash",
        Agent::Codex => "exec_command",
        Agent::Gemini => "run_shell_command",
        Agent::Opencode => "bash",
    };
    // Codex sends a call back as it came, and the server takes none that is not JSON.
    let arguments =
        if agent == Agent::Codex { r#"{"cmd": 1}"# } else { r#"{"command": "touch wri"# };
    let malformed = reply().text("I will write it.").raw_tool(tool, arguments);
    let server = Server::start([malformed, agent.shell("touch written"), done()]);
    let world = agent.world(&server, [agent.codon("a", json!({}))]);
    world.execute(&[]).exits(0);
    assert!(world.exists("exec/agentRoot/written"));
}

#[test]
#[ignore = "needs opencode"]
fn opencode_is_prompted_again_when_it_drops_a_call_that_never_ended() {
    let usage = json!({"input_tokens": 100, "output_tokens": 20});
    let call = json!({"type": "tool_use", "id": "toolu_1", "name": "bash", "input": {}});
    let events = [
        json!({"type": "message_start", "message": {"id": "msg_1", "role": "assistant", "usage": usage}}),
        json!({"type": "content_block_start", "index": 0, "content_block": call}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    let stream =
        events.map(|it| format!("event: {}\ndata: {it}\n\n", it["type"].as_str().unwrap()));
    let agent = Agent::Opencode;
    let malformed = raw(200, "text/event-stream", stream.concat());
    let server = Server::start([malformed, agent.shell("touch written"), done()]);
    let world = agent.world(&server, [agent.codon("a", json!({}))]);
    world.execute(&[]).exits(0);
    assert!(server.requests()[1].last_user_text().contains("never run"));
    assert!(world.exists("exec/agentRoot/written"));
}

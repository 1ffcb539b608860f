//! Agents that only the `agents` setting describes.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::agent::{Agent, assert_cost};
use crate::provider::Server;
use crate::world::{World, codon, done, of_type};

/// An agent that cannot load a session. It saves each line that it gets, and runs `turn` for each
/// prompt, with `$n` counting the prompts of all its processes.
const STAND_IN: &str = r#"#!/bin/sh
reply() { echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$1}"; }
update() { echo "{\"jsonrpc\":\"2.0\",\"method\":\"session/update\",\"params\":{\"update\":$1}}"; }
say() { update "{\"sessionUpdate\":\"agent_message_chunk\",\"content\":{\"type\":\"text\",\"text\":\"$1\"}}"; }
call() { update "{\"sessionUpdate\":\"tool_call\",\"toolCallId\":\"c$n\",\"kind\":\"execute\",\"status\":\"$1\",\"rawInput\":{\"command\":\"$2\"}}"; }
ask() {
  echo "{\"id\":0,\"method\":\"session/request_permission\",\"params\":{\"toolCall\":{\"toolCallId\":\"c$n\"},\"options\":[{\"optionId\":\"y\",\"kind\":\"allow_once\"},{\"optionId\":\"n\",\"kind\":\"reject_once\"}]}}"
  read -r answer
}
request() {
  post() { curl -s -o /dev/null -H 'content-type: application/json' "$@"; }
  if [ -n "$GEMINI_API_KEY" ]; then
    post -H "x-goog-api-key: $GEMINI_API_KEY" -d '{"contents":[{"role":"user","parts":[{"text":"Go."}]}]}' \
      "$GOOGLE_GEMINI_BASE_URL/v1beta/models/$MODEL:streamGenerateContent?alt=sse"
  else
    post -H "x-api-key: $ANTHROPIC_API_KEY" -H 'anthropic-version: 2023-06-01' "$ANTHROPIC_BASE_URL/v1/messages" \
      -d '{"model":"'$MODEL'","max_tokens":100,"stream":true,"messages":[{"role":"user","content":"Go."}]}'
  fi
}
end() { reply '{"stopReason":"end_turn","usage":{"inputTokens":1000,"outputTokens":100,"totalTokens":1100}}'; }
echo "Starting up"
while read -r line; do
  printf '%s\n' "$line" >> ../../heard
  id=${line#*\"id\":}; id=${id%%,*}
  case $line in
    *'"method":"initialize"'*) reply '{"protocolVersion":1}';;
    *'"method":"session/new"'*) reply '{"sessionId":"s"}';;
    *'"method":"session/prompt"'*) n=$(grep -c session/prompt ../../heard); TURN;;
  esac
done
"#;

/// With no key, so the agent is on its own login.
fn with_stand_in(turn: &str, entry: Value, codons: &[Value]) -> World {
    let mut world = World::new();
    world.set("HANKWEAVE_RUNTIME_HARNESS", "acp:mine");
    world.write_hank(codons.into());
    world.write("bin/agent", STAND_IN.replace("TURN", turn));
    std::fs::set_permissions(world.path("bin/agent"), PermissionsExt::from_mode(0o755)).unwrap();
    let mut entry = entry;
    entry["command"] = "bin/agent".into();
    world.write_json("hankweave.json", &json!({"agents": {"mine": entry}}));
    world
}

/// With the model of `agent`. The turn's `request` asks it for one reply, through the gateway.
fn on_a_key(agent: Agent, server: &Server, turn: &str) -> World {
    let codons = [codon("a", json!({"model": agent.model()}))];
    let mut world = with_stand_in(turn, json!({"env": {"MODEL": "${model}"}}), &codons);
    let (url, key) = match agent {
        Agent::Gemini => ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
        _ => ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    };
    world.set(url, server.url()).set(key, "made-up-key-for-tests");
    world
}

fn prompts(world: &World) -> Vec<String> {
    let heard = world.read("heard");
    let lines = heard.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter_map(|it| Some(it["params"]["prompt"][0]["text"].as_str()?.to_owned())).collect()
}

#[test]
fn one_that_cannot_load_is_told_its_conversation_and_counted_on_its_word() {
    let codons =
        [codon("a", json!({})), codon("b", json!({"continuationMode": "continue-previous"}))];
    let world = with_stand_in(
        r#"call completed "make $n"; say "Word "; say "$n."; end"#,
        json!({}),
        &codons,
    );
    world.execute(&[]).exits(0).prints("is billed to the agent's own login").reports("Word 2.");
    let second = &prompts(&world)[1];
    crate::show_prompt::assert_in_order(
        second,
        &["The user said: Do a.", "make 1", "Word 1.", "Do b."],
    );
    assert_cost(&world, 2.0 * 0.0015);
}

#[test]
fn a_turn_that_ends_on_a_refusal_goes_on_with_its_reason() {
    let turn = r#"if [ $n = 1 ]; then call pending "rm a"; ask; call failed "rm a"; else say Left.; fi; end"#;
    let codons = [codon("a", json!({"permissions": {"deny": ["Bash(rm *)"]}}))];
    let world = with_stand_in(turn, json!({"asksPermission": true}), &codons);
    world.execute(&[]).exits(0).reports("Left.");
    assert!(prompts(&world)[1].contains("deny rule Bash(rm *)"));
    assert_eq!(of_type(&world.events(), "permission.denied").len(), 1);

    let turn = r#"call pending "rm $n"; ask; end"#;
    let world = with_stand_in(turn, json!({"asksPermission": true}), &codons);
    world.execute(&[]).exits(1).reports("keeps stopping");
    assert_eq!(prompts(&world).len(), 4);
}

#[test]
fn a_rule_that_it_does_not_ask_about_never_looks_enforced() {
    let codons = [codon("a", json!({"permissions": {"deny": ["Bash(rm *)"]}}))];
    let turn = r#"call completed "rm a"; say Done.; end"#;
    let world = with_stand_in(turn, json!({}), &codons);
    world.execute(&[]).exits(1).reports("acp:mine cannot be held to permission rules");

    for status in ["completed", "failed", "in_progress"] {
        let turn = turn.replace("completed", status);
        let world = with_stand_in(&turn, json!({"asksPermission": true}), &codons);
        world.execute(&[]).exits(1).reports("without permission");
    }
}

#[test]
fn a_limit_that_cannot_stop_it_is_refused() {
    let mut world = with_stand_in("say Done.; end", json!({}), &[codon("a", json!({}))]);
    world.execute(&["--max-cost", "1"]).exits(1).reports("cannot be held to a limit on dollars");
    world.set("ANTHROPIC_API_KEY", "made-up-key-for-tests");
    world.execute(&["--max-cost", "1"]).exits(1).reports("do not pass Hankweave's gateway");
}

#[test]
fn an_agent_that_does_not_finish_is_no_success() {
    for (turn, words) in [
        ("end", "without a word or a tool call"),
        (r#"say Half; reply '{"stopReason":"max_tokens"}'"#, "limit on tokens"),
        (r#"echo '{"id":'$id',"error":{"code":-32000,"message":"Log in"}}'"#, "API auth error"),
        ("say Half; echo out-of-memory >&2; exit 3", "(exit code 3): Starting up\nout-of-memory"),
        ("sleep 600", "Idle timeout"),
    ] {
        let world = with_stand_in(turn, json!({}), &[codon("a", json!({"shimIdleTimeout": 1}))]);
        world.execute(&[]).exits(1);
        let failure = world.status()["codons"][0]["failure"].as_str().unwrap().to_owned();
        assert!(failure.contains(words), "{failure}");
        assert_eq!(world.processes(), [0; 0]);
    }
}

#[test]
fn what_it_has_reported_counts_though_its_turn_never_ends() {
    let cost = r#"{"sessionUpdate":"usage_update","cost":{"amount":7.5,"currency":"USD"}}"#;
    let turn = format!("say Half; update '{cost}'; exit 1");
    let world = with_stand_in(&turn, json!({}), &[codon("a", json!({}))]);
    world.execute(&[]).exits(1);
    assert_cost(&world, 7.5);
}

#[test]
fn a_model_that_it_does_not_offer_is_not_replaced_by_another() {
    let world = with_stand_in("say Done.; end", json!({}), &[codon("a", json!({}))]);
    let offer = r#""sessionId":"s","models":{"currentModelId":"other","availableModels":[{"modelId":"other"}]}"#;
    world.write("bin/agent", world.read("bin/agent").replace(r#""sessionId":"s""#, offer));
    world.execute(&[]).exits(1).reports("does not offer anthropic/claude-haiku-4-5");
    assert!(prompts(&world).is_empty());
}

#[test]
#[ignore = "needs opencode"]
fn a_real_agent_runs_from_an_entry_alone() {
    let agent = Agent::Opencode;
    let server = Server::start([agent.shell("echo first-result"), done(), done()]);
    let codons =
        [codon("a", json!({})), codon("b", json!({"continuationMode": "continue-previous"}))];
    let world = agent.world(&server, codons);
    let provider = json!({
        "npm": "@ai-sdk/anthropic", "options": {"baseURL": "${baseUrl}/v1", "apiKey": "${apiKey}"},
        "models": {"${model}": {}},
    });
    let config = json!({"model": "p/${model}", "provider": {"p": provider}, "agent": {"title": {"disable": true}}});
    let env = json!({
        "OPENCODE_CONFIG_CONTENT": config.to_string(), "OPENCODE_DB": "${stateDir}/db",
        "OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1", "OPENCODE_PURE": "1",
    });
    let entry = json!({"command": "opencode", "args": ["acp"], "env": env});
    world.write_json("hankweave.json", &json!({"harness": "acp:mine", "agents": {"mine": entry}}));
    world
        .execute(&["--max-cost", "1"])
        .exits(0)
        .prints("billed to the API key in ANTHROPIC_API_KEY");
    assert!(server.requests()[2].results()[0].0.contains("first-result"));
    assert_cost(&world, agent.cost(server.ledger()));
}

#[test]
fn a_reply_at_the_output_limit_is_not_the_end_whatever_the_agent_calls_it() {
    let cut = r#"say Half; reply '{"stopReason":"end_turn","usage":{"outputTokens":60000,"thoughtTokens":4000}}'"#;
    let codons = [codon("a", json!({}))];
    let turn = format!("if [ $n = 1 ]; then {cut}; else say Whole.; end; fi");
    let world = with_stand_in(&turn, json!({}), &codons);
    world.execute(&[]).exits(0).reports("Whole.");
    assert!(prompts(&world)[1].contains("cut off by the output limit"));

    with_stand_in(cut, json!({}), &codons).execute(&[]).exits(1).reports("keeps stopping");
}

#[test]
fn a_turn_that_ends_on_a_call_that_never_ran_is_not_the_end() {
    let dropped = r#"say "I will."; call pending "make $n"; end"#;
    let codons = [codon("a", json!({}))];
    let turn = format!("if [ $n = 1 ]; then {dropped}; else say Made.; end; fi");
    let world = with_stand_in(&turn, json!({}), &codons);
    world.execute(&[]).exits(0).reports("Made.");
    assert!(prompts(&world)[1].contains("never run"));

    with_stand_in(dropped, json!({}), &codons).execute(&[]).exits(1).reports("keeps stopping");
}

#[test]
fn the_gateway_sees_a_call_that_the_agent_does_not_show() {
    // Gemini's API ends a reply with a call as it ends any other.
    for agent in [Agent::Opencode, Agent::Gemini] {
        let server = Server::start([agent.shell("make"), done()]);
        let world = on_a_key(agent, &server, "request; say Done.; end");
        world.execute(&[]).exits(0);
        assert!(prompts(&world)[1].contains("never run"));
        assert_eq!(server.requests().len(), 2);

        let server = Server::start([agent.shell("make").forever()]);
        let world = on_a_key(agent, &server, "request; say Done.; end");
        world.execute(&[]).exits(1).reports("keeps stopping");

        let world = on_a_key(agent, &server, "request; call completed finish; end");
        world.execute(&[]).exits(0);
        assert_eq!(prompts(&world).len(), 1, "a call that ran may end a turn");
    }
}

#[test]
fn a_call_that_is_left_open_does_not_hold_up_the_ceiling() {
    let agent = Agent::Opencode;
    let server = Server::start([agent.shell("make").usage(1_000_000, 0).forever()]);
    let world = on_a_key(agent, &server, "request; call pending make; request; say Done.; end");
    world.execute(&["--max-cost", "0.5"]).exits(75);
    assert_eq!(server.requests().len(), 1);
}

#[test]
#[ignore = "needs Python"]
fn a_secret_is_masked_in_a_database_that_still_opens() {
    // Its rows put the secret on each side of a page's end, and across it. The program is killed
    // with some of them only in the log, and with a transaction open.
    let fill = r#"
import os, sqlite3
db = sqlite3.connect(os.environ["STATE"] + "/talk.db", isolation_level=None)
add = lambda n: db.execute("insert into t values (?)", ["a" * 5000 + os.environ["DEPLOY_TOKEN"] + "z" * n])
db.executescript("pragma journal_mode=wal; pragma cache_size=5; create table t (text)")
for n in range(4060, 4100):
    add(n)
    if n == 4080: db.execute("pragma wal_checkpoint")
db.execute("begin")
for n in range(20): add(n)
os._exit(0)
"#;
    let entry = json!({"env": {"STATE": "${stateDir}"}});
    let turn = "python3 ../../fill.py; echo $STATE > ../../state; say Done.; end";
    let mut world = with_stand_in(turn, entry, &[codon("a", json!({}))]);
    world.set("DEPLOY_TOKEN", "made-up-token-0123456789").write("fill.py", fill);
    world.execute(&[]).exits(0);

    let check = r#"
import sqlite3, sys
db = sqlite3.connect(sys.argv[1] + "/talk.db")
print(*db.execute("pragma integrity_check"), *db.execute("select trim(text, 'az'), count(*) from t group by 1"))
"#;
    let leaks = world.command("grep").args(["-rl", "made-up-t", "exec"]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&leaks.stdout), "");
    let folder = world.read("state");
    let rows = world.command("python3").args(["-c", check, folder.trim()]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&rows.stdout), "('ok',) ('[masked secret: DEPLOY_]', 40)\n");
}

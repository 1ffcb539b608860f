//! What keeps an agent within bounds.

use serde_json::json;

use super::agent::{Agent, assert_cost};
use crate::asking::{answer, attended, finish};
use crate::outside_tools::everything_server;
use crate::provider::{Server, reply};
use crate::world::{done, of_type};

pub fn rules_hold_and_a_person_is_asked(agent: Agent) {
    let refused = [
        agent.shell("rm kept.txt"),
        // Some agents take this one for safe, and would not ask.
        agent.shell("cat hidden.txt"),
        agent.read("hidden.txt"),
        agent.write("locked.txt", "x"),
    ];
    let asked = [agent.shell("touch yes"), agent.shell("touch no"), agent.shell("mkdir free")];
    let server = Server::start(refused.into_iter().chain(agent.search("treasure")).chain(asked));
    server.push([done()]);
    let rig = json!({"rigSetup": ["echo treasure-map > hidden.txt; touch kept.txt"]});
    let world = agent.world(&server, [agent.codon("a", rig)]);
    let deny = ["Bash(rm *)", "Read(hidden.txt)", "Edit(locked.txt)"];
    world.write_json(
        "hankweave.json",
        &json!({"permissions": {"deny": deny, "ask": ["Bash(touch *)"]}}),
    );
    let (running, mut client) = attended(&world);
    assert_eq!(answer(&mut client, true)["toolInput"]["command"], "touch yes");
    answer(&mut client, false);
    finish(running, client);

    let exists = |name: &str| world.exists(&format!("exec/agentRoot/{name}"));
    assert_eq!(
        ["kept.txt", "yes", "free", "no", "locked.txt"].map(exists),
        [true, true, true, false, false]
    );
    assert!(!server.requests().pop().unwrap().mentions("treasure-map"));
    let events = world.events();
    let denials = of_type(&events, "permission.denied");
    assert!(denials[..4].iter().all(|it| it["reason"].as_str().unwrap().contains("deny rule")));
    assert_eq!(denials.last().unwrap()["by"], "person");
}

pub fn the_sandbox_holds(agent: Agent) {
    let server = Server::start([
        agent.shell("echo a > inside.txt; echo b > ../../outside.txt; cat ~/private.txt"),
        agent.write("written.txt", "c"),
        done(),
        done(),
    ]);
    let next = agent.codon("b", json!({"continuationMode": "continue-previous"}));
    let world = agent.world(&server, [agent.codon("a", json!({})), next]);
    world.write("../home/private.txt", "diary-entry");
    let network = json!({"allowLocalBinding": agent == Agent::Opencode});
    let filesystem = json!({"denyRead": ["~/private.txt"]});
    let sandbox = json!({"enabled": true, "filesystem": filesystem, "network": network});
    world.write_json("hankweave.json", &json!({"sandbox": sandbox}));
    world.execute(&[]).exits(0);

    assert!(
        world.exists("exec/agentRoot/inside.txt") && world.exists("exec/agentRoot/written.txt")
    );
    let last = server.requests().pop().unwrap();
    assert!(!world.exists("outside.txt") && !last.mentions("diary-entry"));
    assert_eq!(last.results().len(), 2, "the conversation goes on inside it");
    assert_cost(&world, agent.cost(server.ledger()));
}

pub fn keys_and_secrets_stay_out(agent: Agent) {
    let server = Server::start([
        agent.shell("env > ../../env.txt; cat ../../token.txt"),
        agent.write("copy.txt", "It is [masked secret: DEPLOY_TOKEN]"),
        reply().text("The word is quince."),
        done(),
    ]);
    let next = agent.codon("b", json!({"continuationMode": "continue-previous"}));
    let mut world =
        agent.world(&server, [agent.codon("a", json!({"env": {"OWN": "given"}})), next]);
    world.set("DEPLOY_TOKEN", "made-up-token-0123456789");
    world.write("token.txt", "It is made-up-token-0123456789\n");
    world.execute(&[]).exits(0);

    let env = world.read("env.txt");
    assert!(env.contains("OWN=given") && !env.contains("made-up-key-for-tests"), "{env}");
    for seen in server.requests() {
        assert!(seen.headers.values().any(|value| value.ends_with("made-up-key-for-tests")));
        assert!(!seen.mentions("made-up-token"));
    }
    assert!(server.requests()[3].mentions("It is ") && server.requests()[3].mentions("quince"));
    assert!(!server.requests()[3].mentions("earlier-conversation"), "the agent has loaded it");
    assert!(!world.exists("exec/agentRoot/copy.txt"), "a mask could replace its secret");
    let leaks =
        world.command("grep").args(["-rl", "made-up-", "exec", "../home"]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&leaks.stdout), "");
}

pub fn a_ceiling_stops_it_within_one_reply(agent: Agent) {
    let step = |name| agent.shell(&format!("touch {name}")).usage(100_000, 0);
    let server = Server::start([step("one"), step("two"), done()]);
    let world = agent.world(&server, [agent.codon("a", json!({}))]);
    let each = agent.cost(crate::provider::Usage { input: 100_000, ..Default::default() });
    world.execute(&["--max-cost", &(1.5 * each).to_string()]).exits(75);
    assert_eq!(server.requests().len(), 2);
    assert!(world.exists("exec/agentRoot/two"), "the tools of a paid reply still run");
    assert_cost(&world, 2.0 * each);

    world.execute(&["--max-cost", "100"]).exits(0);
    assert_eq!(server.requests()[2].results().len(), 2);
    assert_cost(&world, agent.cost(server.ledger()));
}

pub fn a_loop_is_stopped(agent: Agent) {
    // Gemini CLI has a guard of its own, which only sees one call that repeats.
    let server = Server::answering(move |seen| agent.shell(["echo a", "echo b"][seen.number % 2]));
    let world = agent.world(&server, [agent.codon("a", json!({}))]);
    world.execute(&[]).exits(1);
    let failure = world.status()["codons"][0]["failure"].to_string();
    assert!(failure.contains("same") || failure.contains("loop"), "{failure}");
    assert!(server.requests().len() < 60);
}

pub fn an_mcp_server_is_used(agent: Agent) {
    let server = Server::answering(move |seen| {
        let (sum, input) = (|name: &&String| name.ends_with("sum"), json!({"a": 20, "b": 22}));
        match (agent, seen.follows_tool()) {
            (_, true) => done(),
            (Agent::Codex, _) => {
                let script = format!("text(await tools.mcp__all__get_sum({input}))");
                reply().raw_tool("exec", script)
            }
            (Agent::Claude, _) => reply().tool("mcp__all__get-sum", input),
            _ => reply().tool(seen.tools.iter().find(sum).unwrap(), input),
        }
    });
    let mut codon = agent.codon("a", json!({"mcpServers": {"all": everything_server()}}));
    if agent == Agent::Codex {
        // This model calls its tools from a script, and need not search for them first.
        codon["model"] = "gpt-5.6-sol".into();
    }
    let world = agent.world(&server, [codon]);
    world.execute(&[]).exits(0);
    assert!(server.requests()[1].results()[0].0.contains("is 42"));
    assert_eq!(of_type(&world.events(), "tool.result").len(), 1);
}

//! A codon's work, and the ways in which its conversation goes on.

use rustix::process::Signal;
use serde_json::json;

use super::agent::{Agent, assert_cost};
use crate::provider::{Server, reply};
use crate::say::{TEXT, release, say, start_until_waiting, times_sent};
use crate::show_prompt::assert_in_order;
use crate::world::{done, of_type, wait_until};

const WAIT: &str =
    "touch ../../waiting; until [ -e ../../go ]; do sleep 0.05; done; sleep 1; echo released";

pub fn work_is_logged_booked_and_replayed(agent: Agent) {
    let server = Server::start([
        agent.read("read_only_data_source/notes.txt").cached(50, 0),
        agent.shell("echo ran | tee -a ../../effects"),
        agent.write("answer.md", "forty-two"),
        reply().text("All written."),
    ]);
    server.push_for("gpt-5.4-mini", [reply().text("Seen.").usage(0, 0).forever()]);
    let sentinel = json!({"sentinelConfig": {
        "id": "watch", "name": "Watch", "model": "openai/gpt-5.4-mini",
        "trigger": {"type": "event", "on": ["tool.result"]}, "execution": {"strategy": "immediate"},
        "userPromptText": "Saw <%= it.events[0].data.toolName %>",
    }});
    let keys = json!({
        "promptText": "/init the answer.", "outputFiles": ["*.md"], "sentinels": [sentinel],
        "appendSystemPromptText": "Answer in haiku.",
        "rigSetup": ["echo 'Mind the house rules.' > AGENTS.md"],
    });
    let mut world = agent.world(&server, [agent.codon("a", keys)]);
    world.execute(&[]).exits(0).reports("All written.");

    assert_eq!(world.read("out/answer.md"), "forty-two\n");
    let requests = server.requests();
    let last = requests.iter().rfind(|seen| seen.model == agent.model()).unwrap();
    for text in ["/init the answer.", "Answer in haiku.", "Mind the house rules."] {
        assert_eq!(last.body.to_string().matches(text).count(), 1, "{text}");
    }
    assert!(last.results()[0].0.contains("alpha") && last.results()[1].0.contains("ran"));
    assert!(requests.iter().any(|seen| seen.last_user_text() == "Saw Write"));
    assert_cost(&world, agent.cost(server.ledger_of(agent.model())));
    let events = world.events();
    let results = of_type(&events, "tool.result");
    let tools: Vec<_> = results.iter().map(|it| it["toolName"].as_str().unwrap()).collect();
    assert_eq!(tools, [if agent == Agent::Codex { "Bash" } else { "Read" }, "Bash", "Write"]);
    let transcript = world.run(&["--transcript", "a", "-e", "exec"]).exits(0).stdout;
    assert_in_order(&transcript, &["/init the", "echo ran | tee", "answer.md", "All written."]);
    world.run(&["--report", "-e", "exec"]).exits(0).prints("Bash");

    let cost = format!("Cost:       ${:.4}", world.status()["cost"].as_f64().unwrap());
    world.set("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0");
    world.run(&["--replay", "exec", "--headless"]).exits(0).reports(&cost).reports("All written.");
    assert_eq!(server.requests().iter().filter(|it| it.model == agent.model()).count(), 4);
    assert_eq!(world.read("effects"), "ran\n");
}

pub fn a_conversation_goes_on_and_repairs(agent: Agent) {
    let server = Server::start([
        agent.shell("echo first-result"),
        reply().text("The word is quince."),
        done(),
        agent.shell("touch fixed"),
        done(),
    ]);
    let next = json!({
        "continuationMode": "continue-previous", "appendSystemPromptText": "Now be brief.",
        "verify": ["test -e fixed || { echo not-fixed-yet; false; }"],
    });
    let world = agent.world(&server, [agent.codon("a", json!({})), agent.codon("b", next)]);
    world.execute(&[]).exits(0);

    let requests = server.requests();
    assert!(requests[2].results()[0].0.contains("first-result"), "it is the same conversation");
    assert!(requests[2].mentions("quince") && requests[2].last_user_text().contains("Do b."));
    assert!(requests[3].last_user_text().contains("not-fixed-yet"));
    assert!(requests[4].items.starts_with(&requests[2].items), "the cache holds");
    assert_eq!(requests[4].body.to_string().matches("Now be brief.").count(), 1);
    assert_cost(&world, agent.cost(server.ledger()));
}

pub fn a_retry_starts_where_the_previous_codon_ended(agent: Agent) {
    let server = Server::start([
        reply().text("The word is quince."),
        reply().text("A wrong turn."),
        agent.shell("touch fixed"),
        done(),
    ]);
    let next = json!({
        "continuationMode": "continue-previous", "verify": ["test -e fixed"], "maxRepairs": 0,
        "onFailure": "retry", "retryConfig": {"delayMs": 0},
    });
    let world = agent.world(&server, [agent.codon("a", json!({})), agent.codon("b", next)]);
    world.execute(&[]).exits(0);

    let retried = &server.requests()[2];
    assert!(retried.mentions("quince") && !retried.mentions("A wrong turn."));
    assert!(!retried.mentions("earlier-conversation"), "the agent has loaded it");
}

pub fn a_message_arrives_once(agent: Agent) {
    let server = Server::start([agent.shell(WAIT), agent.shell("true"), done()]);
    let world = agent.world(&server, [agent.codon("a", json!({}))]);
    let mut running = start_until_waiting(&world);
    let sender = say(&world, &mut running, TEXT);
    if agent == Agent::Codex {
        // Its turn is steered while the tool runs, and not when that has ended.
        let log = ["-rqF", TEXT, "--include", "*-claude.log", "exec"];
        let is_logged = || world.command("grep").args(log).status().unwrap().success();
        wait_until("the message to be handed over", || is_logged().then_some(()));
    }
    release(&world);
    sender.wait().exits(0).prints("has the message");
    running.wait().exits(0);

    let requests = server.requests();
    assert_eq!(requests.iter().map(times_sent).collect::<Vec<_>>(), [0, 1, 1]);
    assert!(requests[1].results()[0].0.contains("released"), "the running tool was not cut short");
    assert_eq!(of_type(&world.events(), "message.delivered").len(), 1);
    assert_cost(&world, agent.cost(server.ledger()));
}

pub fn a_kill_or_a_stop_resumes_inside_the_codon(agent: Agent) {
    let hang =
        |name| agent.shell(&format!("echo {name} >> ../../effects; touch ../../{name}; sleep 600"));
    let server = Server::start([
        agent.shell("echo once | tee -a ../../effects"),
        hang("killed"),
        hang("stopped"),
        done(),
    ]);
    let world = agent.world(&server, [agent.codon("a", json!({}))]);
    for (name, signal) in [("killed", Signal::KILL), ("stopped", Signal::TERM)] {
        let running = world.start(&[]);
        wait_until("the long command", || world.exists(name).then_some(()));
        running.signal(signal);
        running.wait();
    }
    assert_eq!(world.processes(), [0; 0]);
    world.execute(&[]).exits(0);

    assert_eq!(world.read("effects"), "once\nkilled\nstopped\n");
    let requests = server.requests();
    assert_eq!(requests.len(), 4);
    assert!(requests[3].results()[0].0.contains("once"), "it is the same conversation");
    assert_eq!(requests[3].body.to_string().matches("Do a.").count(), 1);
    assert_cost(&world, agent.cost(server.ledger()));
}

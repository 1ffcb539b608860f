//! Several harnesses in one hank, and in one comparison.

use rustix::process::Signal;
use serde_json::json;

use super::agent::{Agent, assert_cost};
use crate::provider::{Server, Usage, silence};
use crate::world::{World, codon, done};

#[test]
#[ignore = "needs Claude Code, Codex, Gemini CLI and opencode"]
fn a_hank_on_every_harness_outlasts_a_kill_in_each() {
    let server = Server::start([]);
    let codons = Agent::ALL.map(|it| it.codon(&format!("{it:?}").to_lowercase(), json!({})));
    let world = World::serving(&server, codons).with_claude_code().with_other_agents();
    for agent in Agent::ALL {
        let step = agent.shell(&format!("echo {agent:?} | tee -a ../../effects"));
        server.push([step, silence(), done()]);
    }
    for place in 0..Agent::ALL.len() {
        let running = world.start(&[]);
        server.wait_for_requests(3 * place + 2);
        running.signal(Signal::KILL);
        running.wait();
    }
    world.execute(&[]).exits(0);

    assert_eq!(world.read("effects"), "Builtin\nClaude\nCodex\nGemini\nOpencode\n");
    let requests = server.requests();
    assert_eq!(requests.len(), 15);
    for (agent, requests) in Agent::ALL.into_iter().zip(requests.chunks(3)) {
        assert!(
            requests[2].mentions(&format!("echo {agent:?}")),
            "{agent:?} lost its conversation"
        );
    }
    // The server books a reply when it sends one, so the five that were in flight are in neither.
    assert_eq!(server.ledger(), Usage { input: 1000, output: 200, ..Usage::default() });
    let each = Usage { input: 200, output: 40, ..Usage::default() };
    assert_cost(&world, Agent::ALL.iter().map(|agent| agent.cost(each)).sum());
    assert_eq!(world.processes(), [0; 0]);
}

#[test]
#[ignore = "needs Codex and opencode"]
fn a_comparison_takes_a_harness_with_each_model() {
    let server = Server::answering(|seen| match &seen.tools {
        _ if seen.follows_tool() => done(),
        tools if tools.iter().any(|it| it == "exec_command") => Agent::Codex.shell("touch passed"),
        tools if tools.iter().any(|it| it == "bash") => Agent::Opencode.shell("touch passed"),
        _ => done(),
    });
    let keys = json!({"verify": ["test -e passed"], "maxRepairs": 0});
    let world = World::serving(&server, [codon("a", keys)]).with_other_agents();
    world
        .execute(&["--compare", "codex=gpt-5.5,acp:opencode=gpt-5.5,gpt-5.5", "--trials", "1"])
        .exits(0);
    let status = world.status();
    let results = status["models"].as_array().unwrap().iter();
    let mut passed: Vec<_> =
        results.map(|it| format!("{} {}", it["model"], it["passed"])).collect();
    passed.sort();
    assert_eq!(passed, [r#""acp:opencode=gpt-5.5" 1"#, r#""codex=gpt-5.5" 1"#, r#""gpt-5.5" 0"#]);
}

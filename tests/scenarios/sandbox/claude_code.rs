//! The whole of Claude Code runs inside the sandbox.

use rustix::process::Signal;
use serde_json::json;

use super::network::serve;
use super::{LANDLOCK, Trial};
use crate::provider::reply;
use crate::world::{codon, done, shell, wait_until};

fn on_claude_code(sandbox: serde_json::Value) -> Trial {
    Trial::operated(sandbox).on_claude_code()
}

#[test]
#[ignore = "needs Claude Code, bubblewrap and curl"]
fn claude_code_reaches_its_provider_and_its_transcripts_and_nothing_else() {
    let (listed, unlisted) = (serve("127.0.0.2"), serve("127.0.0.3"));
    for landlock in ["9", "3"] {
        let mut trial = on_claude_code(json!({"network": {"allowedDomains": ["127.0.0.2"]}}));
        trial.world.set(LANDLOCK, landlock);
        let next = codon("next", json!({"continuationMode": "continue-previous"}));
        trial.world.write_json("hank.json", &json!({"hank": [codon("first", json!({})), next]}));
        let outside = trial.world.path("outside/new.txt");
        trial.server.push([
            shell(&format!("echo a > a.txt && curl -sS 127.0.0.2:{listed}")),
            shell(&format!("curl -sS --fail-with-body 127.0.0.3:{unlisted}")),
            done(),
            shell("echo x >> read_only_data_source/notes.txt"),
            reply().tool("Write", json!({"file_path": outside, "content": "x"})),
            done(),
        ]);
        trial.world.execute(&[]).exits(0);
        let [open, closed, data, written] = trial.answers();
        open.gives("served");
        closed.fails("does not allow connecting");
        data.fails("notes.txt");
        written.fails("EACCES");
        assert!(trial.world.exists("exec/agentRoot/a.txt") && !outside.exists());
        assert!(trial.server.requests()[0].tools.len() > 6, "Claude Code keeps its own tools");
    }
}

#[test]
#[ignore = "needs Claude Code and bubblewrap"]
fn claude_code_inside_bubblewrap_is_interrupted_and_resumed() {
    let trial = on_claude_code(json!({"filesystem": {"denyRead": ["~"]}}));
    trial.server.push([shell("touch started; sleep 600"), done()]);
    let running = trial.world.start(&[]);
    wait_until("the tool", || trial.world.exists("exec/agentRoot/started").then_some(()));
    running.signal(Signal::INT);
    running.wait().exits(130);
    trial.world.execute(&[]).exits(0);
    assert!(trial.server.requests().last().unwrap().mentions("touch started"));
}

#[test]
#[ignore = "needs Claude Code, bubblewrap and curl"]
fn claude_code_reaches_the_gateway_and_its_commands_their_own_loopback() {
    let trial = on_claude_code(json!({"network": {"allowLocalBinding": true}}));
    let provider = trial.server.url();
    let [direct] = trial.calls(&[], [crate::trial::bash(&format!("curl -sS {provider}"))]);
    direct.fails("Failed to connect");
}

#[test]
#[ignore = "needs Claude Code and bubblewrap"]
fn a_codon_opens_no_host_by_calling_it_the_provider() {
    let trial =
        Trial::of(json!({"env": {"ANTHROPIC_BASE_URL": "http://localhost:0"}})).on_claude_code();
    trial.world.execute(&["--sandbox"]).exits(1).reports("the operator's sandbox does not allow");
}

//! Time in which the process does not run counts against no timeout.

use std::sync::mpsc;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::client::Client;
use crate::provider::{Server, reply};
use crate::trial::Trial;
use crate::world::{Running, World, codon, done, of_type, shell, wait_until};

/// Every timeout here. A freeze lasts longer.
const LIMIT_SECONDS: u64 = 4;
const WAIT_TO_GO: &str = "touch waiting; until [ -e go ]; do sleep 0.05; done";

/// Returns once a timeout on the system's clock would have fired.
fn freeze(running: &Running) {
    running.signal(Signal::STOP);
    running.wait_until_stopped_or_ended();
    std::thread::sleep(Duration::from_secs(LIMIT_SECONDS + 1));
    running.signal(Signal::CONT);
    std::thread::sleep(Duration::from_millis(300));
}

fn freeze_in_the_command(world: &World) {
    let running = world.start(&[]);
    wait_until("the command", || world.exists("exec/agentRoot/waiting").then_some(()));
    freeze(&running);
    world.write("exec/agentRoot/go", "");
    running.wait().exits(0);
}

#[test]
fn a_freeze_does_not_time_out_a_tool() {
    let trial = Trial::of(json!({}));
    let input = json!({"command": WAIT_TO_GO, "timeout_seconds": LIMIT_SECONDS});
    trial.server.push([reply().tool("Bash", input), done()]);
    freeze_in_the_command(&trial.world);
    trial.answers::<1>()[0].gives("No output");
}

#[test]
fn a_freeze_does_not_time_out_a_check() {
    let check = json!({"run": WAIT_TO_GO, "timeoutSeconds": LIMIT_SECONDS});
    let trial = Trial::of(json!({"verify": [check], "maxRepairs": 0}));
    trial.server.push([done()]);
    freeze_in_the_command(&trial.world);
    assert_eq!(of_type(&trial.world.events(), "codon.verified")[0]["passed"], true);
}

/// The model answers only after the freeze.
fn freeze_in_a_request(prepare: fn(World) -> World) {
    let (thawed, thaw) = mpsc::channel::<()>();
    let thaw = Mutex::new(thaw);
    let server = Server::answering(move |_| {
        let _ = thaw.lock().unwrap_or_else(PoisonError::into_inner).recv();
        done()
    });
    let keys = json!({"shimIdleTimeout": LIMIT_SECONDS});
    let world = prepare(World::serving(&server, [codon("a", keys)]));
    let running = world.start(&[]);
    server.wait_for_requests(1);
    freeze(&running);
    drop(thawed);
    running.wait().exits(0);
    assert_eq!((server.requests().len(), world.attempts()), (1, vec!["a completed".into()]));
}

#[test]
fn a_freeze_is_not_a_silent_model() {
    freeze_in_a_request(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn a_freeze_is_not_a_silent_claude_code() {
    freeze_in_a_request(World::with_claude_code);
}

#[test]
fn a_freeze_does_not_use_up_the_time_to_answer_a_question() {
    let permissions = json!({"defaultMode": "ask", "askTimeoutSeconds": LIMIT_SECONDS});
    let trial = Trial::of(json!({})).under(json!({"permissions": permissions}));
    trial.server.push([shell("touch a"), done()]);
    let mut running = trial.world.start(&["--no-autostart"]);
    let mut client = Client::answering(running.port());
    client.send("codon.next", json!({}));
    let question = client.until("permission.requested");
    freeze(&running);
    client.send("permission.answer", json!({"requestId": question["requestId"], "allow": true}));
    assert_eq!(client.until("permission.resolved")["outcome"], "allowed");
}

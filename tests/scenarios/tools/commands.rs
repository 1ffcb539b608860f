//! The working directory and background tasks, across rules, resumes and codons.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::{Reply, Server, reply};
use crate::trial::{Trial, bash};
use crate::world::{World, codon, done, shell, wait_until};

fn in_background(command: &str) -> Reply {
    reply().tool("Bash", json!({"command": command, "run_in_background": true}))
}

#[test]
fn a_resume_finds_the_directory_and_hears_that_its_task_is_gone() {
    let server = Server::start([
        shell("mkdir sub && cd sub"),
        in_background("sleep 600"),
        shell("touch hung; sleep 600"),
        shell("touch after"),
        done(),
    ]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    let running = world.start(&[]);
    wait_until("the tool to hang", || world.exists("exec/agentRoot/sub/hung").then_some(()));
    running.signal(Signal::KILL);
    running.wait().exits(137);
    world.execute(&[]).exits(0).reports("Resuming inside codon a");

    assert!(world.exists("exec/agentRoot/sub/after"));
    let requests = server.requests();
    assert!(requests[3].last_user_text().contains("task 1 is no longer running"));
    assert!(requests.len() == 5 && requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
}

#[test]
fn a_codon_that_continues_a_conversation_starts_in_the_workspace_and_is_told() {
    let server = Server::start([shell("mkdir sub && cd sub"), done(), shell("touch b"), done()]);
    let next = codon("b", json!({"continuationMode": "continue-previous"}));
    let world = World::serving(&server, [codon("a", json!({})), next]);
    world.execute(&[]).exits(0);
    assert!(world.exists("exec/agentRoot/b"));
    assert!(server.requests()[2].mentions("Commands start in the workspace again"));
    assert_eq!(server.requests()[2].last_user_text(), "Do b.");
}

#[test]
fn the_rules_read_a_commands_paths_from_the_directory_that_it_runs_in() {
    let trial = Trial::of(json!({"permissions": {"deny": ["Edit(./sub/kept)"]}}));
    let [_, _, inside, above] = trial.calls(
        &[],
        [bash("mkdir sub"), bash("cd sub"), bash("echo x > kept"), bash("echo x > ../kept")],
    );
    inside.fails("Edit(./sub/kept)");
    above.gives("No output");
    assert!(
        !trial.world.exists("exec/agentRoot/sub/kept") && trial.world.exists("exec/agentRoot/kept")
    );
}

#[test]
fn a_model_hears_of_a_tasks_end_and_is_warned_before_it_leaves_one_running() {
    let server = Server::answering(|seen| match seen.number {
        0 => in_background("echo built"),
        1 => in_background("echo $$ > server.pid; sleep 600"),
        _ if !seen.mentions("task 1 exited with code 0") => shell("sleep 1"),
        _ if !seen.mentions("built\n") => {
            let output = seen.results()[0].0.split_once(" output in ").unwrap().1.lines().next();
            reply().tool("Read", json!({ "file_path": Value::from(output) }))
        }
        _ if seen.mentions("not seen the end") && !seen.mentions("task 2 was stopped") => {
            reply().tool("TaskStop", json!({"task_id": "2"}))
        }
        _ => done(),
    });
    let world = World::serving(&server, [codon("a", json!({}))]);
    world.execute(&[]).exits(0);
    let last = server.requests().pop().unwrap();
    assert!(last.mentions("not seen the end of background task 2."));
    assert!(world.processes().is_empty());
}

#[test]
fn a_task_that_is_neither_awaited_nor_stopped_fails_the_codon() {
    let server = Server::start([in_background("echo half > result; sleep 600"), done().forever()]);
    let keys = json!({"outputFiles": [{"copy": ["result"]}]});
    let world = World::serving(&server, [codon("a", keys)]);
    world.execute(&[]).exits(1).reports("left a background task running");
    assert!(!world.exists("out/result") && world.processes().is_empty());
}

//! Kills, stops and questions while branches run.

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::json;

use super::{collected, command, for_each, numbers, running, world_of};
use crate::client::Client;
use crate::world::{World, wait_until};

/// Waits the first time that it runs for an item, having noted its own process and the branch's.
const WAITS_ONCE: &str = "echo <%item%> > out; test -e $PROJECT/<%item%> || { echo $$ $PPID > $PROJECT/<%item%>; sleep 60; }";

/// The command's process and the branch's.
fn waiting(world: &World, item: &str) -> Vec<Pid> {
    let text = wait_until("the branch", || {
        std::fs::read_to_string(world.path(item)).ok().filter(|it| it.ends_with('\n'))
    });
    text.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
}

fn await_end(pids: &[Pid]) {
    // With no process to reap it, an orphan stays a zombie.
    let is_zombie = |pid: Pid| {
        std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid()))
            .is_ok_and(|it| it.contains(") Z "))
    };
    wait_until("the processes to end", || {
        pids.iter().all(|&pid| test_kill_process(pid).is_err() || is_zombie(pid)).then_some(())
    });
}

#[test]
fn a_parent_that_ends_takes_its_branches_along_and_each_resumes_at_its_tool_call() {
    for (signal, code) in [(Signal::KILL, 137), (Signal::TERM, 143)] {
        let (world, server) = world_of(json!([for_each(
            numbers(2),
            json!([running(WAITS_ONCE)]),
            json!({"collect": ["out"]})
        )]));
        let parent = world.start(&[]);
        let pids = [waiting(&world, "1"), waiting(&world, "2")].concat();
        parent.signal(signal);
        parent.wait().exits(code);
        await_end(&pids);
        world.execute(&[]).exits(0);
        assert_eq!(
            (collected(&world, "out"), server.requests().len()),
            (vec!["1\n".into(), "2\n".into()], 4)
        );
        assert!((world.cost() - server.ledger().cost(1.0, 5.0, 0.1, 1.25)).abs() < 1e-9);
    }
}

#[test]
fn a_killed_branch_is_resumed_and_leaves_no_process() {
    let (world, server) = world_of(json!([for_each(
        numbers(1),
        json!([running(WAITS_ONCE)]),
        json!({"collect": ["out"]})
    )]));
    let parent = world.start(&[]);
    let pids = waiting(&world, "1");
    kill_process(pids[1], Signal::KILL).unwrap();
    parent.wait().exits(0);
    await_end(&pids);
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_skip_stops_every_branch_and_takes_nothing_from_them() {
    let (world, _server) = world_of(json!([
        for_each(
            numbers(5),
            json!([running(WAITS_ONCE)]),
            json!({"merge": true, "concurrency": 1})
        ),
        command("after", "true", json!({}))
    ]));
    let mut parent = world.start(&[]);
    let mut client = parent.client();
    let pids = waiting(&world, "1");
    client.send("codon.skip", json!({}));
    parent.wait().exits(0);
    await_end(&pids);
    assert_eq!(world.attempts(), ["each skipped", "after completed"]);
    assert!(!world.exists("2") && !world.exists("exec/agentRoot/out"));
}

#[test]
fn a_question_reaches_the_parents_clients_and_holds_up_no_other_branch() {
    let gated = command(
        "deploy",
        "touch $PROJECT/deployed",
        json!({"when": ["test $HANKWEAVE_ITEM = 1"], "requireApproval": true}),
    );
    let steps = json!([
        command("wait", "until test -e $PROJECT/go; do sleep 0.05; done", json!({})),
        gated,
        command("end", "touch $PROJECT/$HANKWEAVE_ITEM", json!({}))
    ]);
    let hank = json!([for_each(numbers(2), steps, json!({"concurrency": 1}))]);
    let (world, _server) = world_of(hank.clone());
    let mut parent = world.start(&[]);
    let mut client = Client::answering(parent.port());
    world.write("go", "");
    let question = client.until("permission.requested");
    assert!(
        question["reason"].as_str().unwrap().starts_with("Branch 1-1, codon deploy"),
        "{question}"
    );
    wait_until("the other branch", || world.exists("2").then_some(()));
    client.send("permission.answer", json!({"requestId": question["requestId"], "allow": true}));
    drop(client);
    parent.wait().exits(0);
    assert!(world.exists("deployed"));

    let (world, _server) = world_of(hank);
    world.write("go", "");
    world.execute(&[]).exits(75).reports("--approve deploy");
    assert!(world.exists("2") && !world.exists("deployed"));
    world.execute(&["--approve", "deploy"]).exits(0);
    assert!(world.exists("deployed"));
}

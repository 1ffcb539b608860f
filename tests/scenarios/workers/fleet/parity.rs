//! What works for branches on one machine works on workers.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Fleet, agent};
use crate::branches::limits::two_steps;
use crate::branches::{collected, column, command, extended, for_each, index, numbers, parallel};
use crate::client::Client;
use crate::say::{TEXT, times_sent};
use crate::world::{codon, of_type, wait_until};

const COUNT: [&str; 3] = ["echo 1 >> out", "echo 2 >> out", "echo \"3 $HANKWEAVE_ITEM\" >> out"];

fn counting(items: usize) -> Value {
    json!([for_each(numbers(items), json!([agent(&COUNT)]), json!({"collect": ["out"]}))])
}

#[test]
#[ignore = "needs Temporal"]
fn files_of_every_kind_travel_and_results_are_merged_and_reused() {
    let rig = json!([{"type": "copy", "copy": {"from": "kit", "to": "kit"}}]);
    let read = codon("work", json!({"promptFile": "prompts/read.md", "rigSetup": rig}));
    let keys = json!({"inputs": ["rubric", "read_only_data_source/notes.txt"], "collect": ["out"], "outputFiles": ["each/*/out"]});
    let edits = [
        ("a", "sed -i 1s/.*/a/ text; cat read_only_data_source/linked > seen; ./run"),
        ("b", "sed -i 3s/.*/b/ text; echo $PWD > where"),
    ];
    let fleet = Fleet::new(json!([
        command(
            "prepare",
            "echo rubric > rubric; seq 3 > text; printf '#!/bin/sh\\necho ran > %s/ran' $PWD > run; chmod +x run",
            json!({})
        ),
        for_each(json!({"files": ["read_only_data_source/*.md"]}), json!([read]), keys),
        parallel(&edits, json!({})),
        command("end", "test $(cat where) = $PWD", json!({"outputFiles": ["text", "seen", "ran"]})),
    ]));
    let world = &fleet.world;
    world.write("prompts/read.md", "Run these:\ncat rubric '<%item%>' read_only_data_source/notes.txt > out; ls . kit read_only_data_source >> out");
    for (path, text) in [
        ("kit/tool", "tool"),
        ("kit/node_modules/left-out", ""),
        ("data/a é.md", "a"),
        ("data/b.md", "b"),
        ("outside", "far"),
    ] {
        world.write(path, text);
    }
    std::os::unix::fs::symlink(world.path("outside"), world.path("data/linked")).unwrap();
    let _worker = fleet.worker("");
    fleet.execute(&[]).exits(0).prints("Branches run on the workers of the queue night");
    assert_eq!((fleet.outputs(), fleet.requests()), fleet.run_locally());
    assert_eq!(
        (world.read("out/text"), world.read("out/seen")),
        ("a\n2\nb\n".into(), "far".into())
    );
    let branch = "exec/.hankweave/branches/each.1/2-b";
    world.run(&["--transcript", "work", "-e", branch]).exits(0).prints("cat rubric");

    world.write("data/b.md", "changed");
    let before = fleet.requests();
    fleet.execute(&["-f"]).exits(0);
    assert_eq!(
        (column(&index(world, "each"), "reused"), fleet.requests() - before),
        (json!([true, false]), 2)
    );
}

#[test]
#[ignore = "needs Temporal"]
fn a_ceiling_and_a_stop_pause_the_branches_and_they_go_on_anywhere() {
    let mut fleet = Fleet::new(counting(3));
    let _worker = fleet.worker("");
    fleet.execute(&["--max-cost", "0.003"]).exits(75);
    assert!(
        (3..=6).contains(&fleet.requests()) && fleet.booked() == fleet.requests(),
        "{}",
        fleet.requests()
    );

    // The requests that a stop cuts off are made again.
    fleet.gate.hold(2);
    let run = fleet.start(&["--max-cost", "1"]);
    fleet.gate.until_holding(3);
    run.signal(Signal::TERM);
    run.wait().exits(143);
    fleet.gate.hold(3);
    fleet.world.set("ANTHROPIC_API_KEY", "made-up-key-of-the-run");
    let run = fleet.world.start(&["--forget", "queue"]);
    fleet.gate.until_holding(3);
    run.signal(Signal::TERM);
    run.wait().exits(143);

    fleet.gate.open();
    fleet.execute(&[]).exits(0);
    assert_eq!(collected(&fleet.world, "out"), ["1\n2\n3 1\n", "1\n2\n3 2\n", "1\n2\n3 3\n"]);
    assert_eq!((fleet.requests(), fleet.booked()), (12 + 6, 12));
}

#[test]
#[ignore = "needs Temporal"]
fn branches_keep_to_their_leases_without_a_parent_and_are_booked_if_their_step_is_edited() {
    let fleet = Fleet::new(counting(2));
    let worker = fleet.worker("");
    fleet.gate.hold(0);
    let run = fleet.start(&["--max-cost", "0.012"]);
    fleet.gate.until_holding(2);
    drop(run);
    fleet.gate.open();
    // Each has leased an eighth of what was free, which is less than two replies.
    let has_asked = |it: &&String| it.contains("\"WantsLease\"");
    wait_until("both to ask", || {
        (super::files(&fleet.cluster.path("store")).values().filter(has_asked).count() == 2)
            .then_some(())
    });
    assert_eq!(fleet.requests(), 4);

    fleet.world.write_hank(json!([for_each(numbers(2), json!([agent(&[])]), json!({}))]));
    fleet.execute(&["-y"]).exits(0).reports("Calling back 2 branch(es)");
    assert_eq!((fleet.requests(), fleet.booked()), (6, 6));
    wait_until("its slots", || (worker.metric("branches_running") == 0).then_some(()));
}

#[test]
#[ignore = "needs Temporal"]
fn clients_follow_a_branch_tell_it_something_and_answer_its_question() {
    let gated = command("deploy", "echo deployed >> out", json!({"requireApproval": true}));
    let fleet = Fleet::new(json!([for_each(
        numbers(1),
        json!([agent(&COUNT), gated]),
        json!({"collect": ["out"]})
    )]));
    let _worker = fleet.worker("");
    fleet.gate.hold(1);
    let mut run = fleet.start(&[]);
    let mut answerer = Client::answering(run.port());
    let mut watcher =
        Client::shake_hands(run.port(), json!({"mode": "readonly", "branches": true}));
    fleet.gate.until_holding(1);
    watcher.send("branch.follow", json!({"directory": ".hankweave/branches/each.0/1-1"}));
    while of_type(watcher.until("branch.events")["events"].as_array().unwrap(), "tool.result")
        .is_empty()
    {}
    let sender = fleet.world.spawn(&["--say", TEXT, "-e", "exec", "--to", "1-1"]);
    sender.until_it_reports("Saved for branch");
    fleet.gate.open();
    sender.wait().exits(0);

    let question = answerer.until("permission.requested");
    answerer.send("permission.answer", json!({"requestId": question["requestId"], "allow": true}));
    drop((answerer, watcher));
    run.wait().exits(0);
    assert_eq!(collected(&fleet.world, "out"), ["1\n2\n3 1\ndeployed\n"]);
    assert_eq!(times_sent(fleet.model.requests().last().unwrap()), 1);
}

#[test]
#[ignore = "needs Temporal"]
fn a_called_hank_spreads_out_and_branches_inside_a_branch_move_with_it() {
    let fleet = Fleet::new(
        json!([{"type": "hank", "id": "call", "path": "called", "outputFiles": ["each/**/out"]}]),
    );
    let inner = extended(counting(2)[0].clone(), json!({"id": "inner"}));
    let outer = for_each(numbers(1), json!([inner]), json!({"collect": ["inner/*/out"]}));
    fleet.world.write_json("called/hank.json", &json!({"hank": [outer]}));
    let first = fleet.worker("--slots 1");
    fleet.gate.hold(2);
    let run = fleet.start(&[]);
    fleet.gate.until_holding(2);
    drop(first);
    fleet.gate.open();
    let _second = fleet.worker("");
    run.wait().exits(0);
    assert_eq!((fleet.requests(), fleet.booked()), (8 + 2, 8));
    assert_eq!(Vec::from_iter(fleet.outputs().into_values()), ["1\n2\n3 1\n", "1\n2\n3 2\n"]);
}

#[test]
#[ignore = "needs Temporal"]
fn a_failed_branch_comes_back_whole_and_a_resume_goes_on_in_it() {
    let check = command("check", "test -e $HOME/ready || test $HANKWEAVE_ITEM = 1", json!({}));
    let fleet = Fleet::new(json!([for_each(
        numbers(2),
        json!([agent(&COUNT), check]),
        json!({"collect": ["out"]})
    )]));
    let worker = fleet.worker("");
    fleet.execute(&[]).exits(1).reports("1 of 2 branches completed, 1 failed");
    assert_eq!(
        fleet.world.read("exec/.hankweave/branches/each.0/2-2/agentRoot/out"),
        "1\n2\n3 2\n"
    );
    std::fs::write(worker.home.join("ready"), "").unwrap();
    fleet.world.execute(&[]).exits(0);
    assert_eq!((collected(&fleet.world, "out").len(), fleet.requests()), (2, 8));
}

#[test]
#[ignore = "needs Temporal"]
fn a_sample_inside_a_branch_is_not_paid_for_again_on_another_worker() {
    let steps = two_steps(json!({"inputs": []}));
    let fleet = Fleet::new(json!([{"type": "parallel", "id": "outer", "branches": {"a": steps}}]));
    let variables = [("ANTHROPIC_API_KEY", super::WORKERS_KEY), ("PROJECT", "/mnt")];
    let mut first = fleet.worker_with("", &variables);
    fleet.execute(&["--sample", "2"]).exits(75);
    first.stop();
    let _second = fleet.worker_with("", &variables);
    fleet.execute(&[]).exits(0);
    assert_eq!(fleet.requests(), 9);
}

#[test]
#[ignore = "needs Temporal and Claude Code"]
fn claude_code_goes_on_at_a_worker_with_other_paths() {
    goes_on_at_another_worker("claude", None);
}

#[test]
#[ignore = "needs Temporal and opencode"]
fn opencode_goes_on_at_a_worker_with_the_same_paths() {
    goes_on_at_another_worker("acp:opencode", Some(uuid::Uuid::new_v4().to_string()));
}

fn goes_on_at_another_worker(harness: &str, home: Option<String>) {
    let work = extended(agent(&COUNT), json!({ "harness": harness }));
    let mut fleet =
        Fleet::new(json!([for_each(numbers(1), json!([work]), json!({"collect": ["out"]}))]));
    fleet.cluster.home = home;
    let [claude, agents] =
        ["CLAUDE", "AGENTS"].map(|it| std::env::var(format!("HANKWEAVE_TEST_{it}")).unwrap());
    let path = format!("{agents}:/usr/bin:/bin");
    let variables = [
        ("ANTHROPIC_API_KEY", super::WORKERS_KEY),
        ("CLAUDE_PATH_TO_CLAUDE_EXECUTABLE", &*claude),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("HANKWEAVE_RUNTIME_HARNESS", ""),
        ("PATH", &*path),
        ("npm_config_offline", "true"),
    ];
    let first = fleet.worker_with("", &variables);
    fleet.gate.hold(1);
    let run = fleet.start(&[]);
    fleet.gate.until_holding(1);
    drop(first);
    fleet.gate.open();
    let _second = fleet.worker_with("", &variables);
    run.wait().exits(0);
    assert_eq!(collected(&fleet.world, "out"), ["1\n2\n3 1\n"]);
    assert_eq!((fleet.requests(), fleet.booked()), (4 + 1, 4));
}

#[test]
#[ignore = "needs Temporal"]
fn the_branches_of_a_called_hank_outlast_the_run_and_are_booked_if_it_is_dropped() {
    let fleet = Fleet::new(json!([{"type": "hank", "id": "call", "path": "called"}]));
    fleet.world.write_json("called/hank.json", &json!({"hank": counting(1)}));
    let worker = fleet.worker("");
    fleet.gate.hold(1);
    let run = fleet.start(&[]);
    fleet.gate.until_holding(1);
    drop(run);
    let run = fleet.start(&[]);
    let store = || super::files(&fleet.cluster.path("store"));
    wait_until("its new lease", || {
        store().keys().any(|it| it.ends_with("message-0")).then_some(())
    });
    drop(run);
    fleet.gate.open();
    wait_until("the branch", || {
        (worker.metric(r#"branches_total{outcome="ended"}"#) == 1).then_some(())
    });

    fleet.world.write_hank(json!([command("other", "true", json!({}))]));
    fleet.execute(&["-y"]).exits(0).reports("Calling back 1 branch(es)");
    assert_eq!((fleet.requests(), fleet.booked()), (4, 4));
}

//! The `command` step, `when` and `unless`, and loops in loops.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::world::{World, codon, obedient, of_type, wait_until};

pub fn command(id: &str, run: &str, extra: Value) -> Value {
    let mut step = json!({"type": "command", "id": id, "run": run});
    step.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    step
}

/// Appends its runtime id to `log` in the project, which no rollback reaches.
fn logging(id: &str, extra: Value) -> Value {
    command(id, "echo $HANKWEAVE_CODON_ID >> ../../log", extra)
}

fn times(id: &str, limit: u32, steps: Value) -> Value {
    json!({"type": "loop", "id": id, "codons": steps, "terminateOn": {"type": "iterationLimit", "limit": limit}})
}

fn with(mut step: Value, key: &str, value: Value) -> Value {
    step[key] = value;
    step
}

fn keyless(steps: Value) -> World {
    let world = World::new();
    world.write_hank(steps);
    world
}

fn logged(world: &World) -> String {
    world.read("log").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn states(world: &World) -> String {
    let status = world.status();
    let state =
        |it: &Value| format!("{} {}", it["id"].as_str().unwrap(), it["state"].as_str().unwrap());
    status["codons"].as_array().unwrap().iter().map(state).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_hank_of_commands_needs_no_key_and_runs_once() {
    let extra = json!({"env": {"WORD": "beta"}, "verify": ["test -s n"], "outputFiles": ["n"], "checkpointedFiles": ["n"]});
    let world = keyless(json!([
        command("count", "grep -c $WORD read_only_data_source/notes.txt > n", extra),
        logging("b", json!({}))
    ]));
    world.run(&["--validate"]).exits(0).prints("run: grep -c");
    world.execute(&[]).exits(0);
    assert_eq!(
        (&*world.read("out/n"), world.attempts()),
        ("1\n", vec!["count completed".into(), "b completed".to_owned()])
    );
    let events = world.events();
    assert_eq!(
        (of_type(&events, "codon.started").len(), of_type(&events, "codon.completed").len()),
        (2, 2)
    );
    world.execute(&[]).exits(0).prints("nothing to do");
    world.run(&["hank.json", "data", "--headless", "--replay", "exec"]).exits(0);
    assert_eq!(logged(&world), "b");
}

#[test]
fn a_failed_command_shows_its_output_and_follows_on_failure() {
    let world = keyless(json!([
        command("a", "echo the cause; exit 3", json!({})),
        logging("b", json!({}))
    ]));
    world.execute(&[]).exits(1).reports("It exited with code 3").reports("the cause");
    world.write_hank(json!([command("a", "sleep 60", json!({"timeoutSeconds": 0.2}))]));
    world.execute(&["-y"]).exits(1).reports("timed out");
    world.write_hank(json!([command("a", "echo x > read_only_data_source/notes.txt", json!({}))]));
    world.execute(&["-y"]).exits(1);
    assert_eq!(world.read("data/notes.txt"), "alpha\nbeta\n");

    // A retry starts on the files that the first try found.
    let flaky = "echo x >> count; cp count ../../seen; test -e ../../tried || { touch ../../tried; exit 1; }";
    let retry = json!({"onFailure": "retry", "retryConfig": {"delayMs": 0}});
    world.write_hank(json!([
        command("a", flaky, retry),
        command("b", "false", json!({"onFailure": "ignore"}))
    ]));
    world.execute(&["-y"]).exits(0);
    assert_eq!((&*world.read("seen"), &*states(&world)), ("x\n", "a completed, b ignored"));
}

#[test]
fn a_killed_command_starts_again_on_clean_files_and_a_finished_one_does_not() {
    let wait = |name: &str| format!("test -e ../../{name} || {{ touch ../../{name}; sleep 60; }}");
    let run = format!("echo x >> count; echo ran >> ../../log; {}", wait("one"));
    let world = keyless(json!([command(
        "a",
        &run,
        json!({"verify": [wait("two")], "outputFiles": ["count"]})
    )]));
    for name in ["one", "two"] {
        let running = world.start(&[]);
        wait_until("the step", || world.exists(name).then_some(()));
        running.signal(Signal::KILL);
        running.wait();
    }
    world.execute(&[]).exits(0);
    assert_eq!((&*world.read("out/count"), &*logged(&world)), ("x\n", "ran ran"));
}

#[test]
fn a_conversation_goes_on_past_commands_and_steps_that_were_passed_over() {
    let server = obedient();
    let world = World::serving(
        &server,
        [
            codon("write", json!({})),
            command("test", "true", json!({})),
            codon("aside", json!({"when": ["false"], "requireApproval": true})),
            codon("fix", json!({"continuationMode": "continue-previous"})),
        ],
    );
    world.execute(&[]).exits(0);
    assert_eq!(states(&world), "write completed, test completed, aside passed-over, fix completed");
    let requests = server.requests();
    assert_eq!(requests.len(), 2);
    assert!(format!("{:?}", requests[1].items).contains("Do write."));
}

#[test]
fn a_command_runs_after_the_ceiling_and_takes_no_share() {
    let server = obedient();
    let world = World::serving(
        &server,
        [codon("a", json!({})), logging("b", json!({})), codon("c", json!({}))],
    );
    world.execute(&["--max-cost", "0.0000001"]).exits(75);
    assert_eq!((&*logged(&world), server.requests().len()), ("b", 1));
}

#[test]
fn a_step_runs_if_every_when_passes_and_no_unless_does() {
    let world = keyless(json!([
        command("make", "echo '{}' > a.json", json!({})),
        logging(
            "yes",
            json!({"when": ["true", {"files": ["*.json"]}, {"json": "a.json"}], "unless": ["false"]})
        ),
        logging(
            "one-when-fails",
            json!({"when": ["true", {"files": ["*.md"]}], "outputFiles": ["never"]})
        ),
        logging("one-unless-passes", json!({"unless": ["false", "true"]})),
        with(
            times(
                "skipped",
                3,
                json!([
                    logging("c", json!({})),
                    times("inner", 2, json!([logging("d", json!({}))]))
                ])
            ),
            "when",
            json!(["false"])
        ),
        times(
            "each",
            3,
            json!([logging("odd", json!({"when": ["test $HANKWEAVE_ITERATION = 1"]}))])
        ),
    ]));
    world.execute(&[]).exits(0).reports("Codon one-unless-passes is passed over");
    assert_eq!(logged(&world), "yes odd#1");
    assert_eq!(
        states(&world),
        "make completed, yes completed, one-when-fails passed-over, one-unless-passes passed-over, \
         c#0 passed-over, d#0#0 passed-over, odd#0 passed-over, odd#1 completed, odd#2 passed-over"
    );
    world.execute(&[]).exits(0).prints("nothing to do");
    world.run(&["hank.json", "data", "--headless", "--replay", "exec"]).exits(0);
    assert_eq!(logged(&world), "yes odd#1");
}

#[test]
fn an_answer_is_kept_until_its_check_is_edited_or_a_person_goes_back() {
    let asking = |end: &str| json!({"when": [format!("echo asked >> ../../log; {end}")]});
    let world = keyless(json!([command("a", "test -e ../../fixed", asking("true"))]));
    world.execute(&[]).exits(1);
    world.write("fixed", "");
    world.execute(&[]).exits(0);
    assert_eq!(logged(&world), "asked");
    world.execute(&["--from", "a"]).exits(0);
    assert_eq!(logged(&world), "asked asked");
    world.write_hank(json!([command("a", "test -e ../../fixed", asking("false"))]));
    world.execute(&["-y"]).exits(0).reports("its when or unless has changed");
    assert_eq!(states(&world), "a passed-over");
}

#[test]
fn a_condition_that_cannot_be_checked_fails_the_run() {
    for check in [
        json!("no-such-program"),
        json!({"run": "sleep 60", "timeoutSeconds": 0.2}),
        json!("kill -9 $$"),
    ] {
        let world =
            keyless(json!([logging("a", json!({"unless": [check], "onFailure": "ignore"}))]));
        world.execute(&[]).exits(1).reports("Cannot tell whether a should run");
        assert!(!world.exists("log"));
    }
}

#[test]
fn loops_nest_and_each_ends_by_its_own_rule() {
    let until = |run: &str| json!({"type": "commandSucceeds", "run": run, "limit": 5});
    let count = command("b", "echo $HANKWEAVE_CODON_ID >> ../../log; echo x >> n", json!({}));
    let inner = with(
        times("inner", 1, json!([count])),
        "terminateOn",
        until("test $(( $(wc -l < n) % 2 )) = 0"),
    );
    let outer = times("outer", 1, json!([logging("a", json!({})), inner]));
    let world = keyless(json!([
        with(outer, "terminateOn", until("test $(wc -l < n) = 4")),
        logging("z", json!({}))
    ]));
    world.run(&["--validate"]).exits(0).prints("[1.2.1] b");
    world.execute(&[]).exits(0);
    assert_eq!(logged(&world), "a#0 b#0#0 b#0#1 a#1 b#1#0 b#1#1 z");
    let events = world.events();
    let ends = of_type(&events, "loop.iteration.completed").into_iter();
    let ends: Vec<_> =
        ends.map(|it| format!("{} {}", it["loopId"].as_str().unwrap(), it["isFinal"])).collect();
    assert_eq!(
        ends.join(", "),
        "inner false, inner true, outer false, inner false, inner true, outer true"
    );

    world.write("log", "");
    world.execute(&[]).exits(0).prints("nothing to do");
    world.run(&["hank.json", "data", "--headless", "--replay", "exec"]).exits(0);
    world.execute(&["--from", "inner#1"]).exits(0);
    assert_eq!(logged(&world), "b#1#0 b#1#1 z");
}

#[test]
fn an_inner_loop_has_its_budget_anew_within_that_of_the_outer_one() {
    let server = obedient();
    let probe = World::serving(&server, [codon("a", json!({}))]);
    probe.execute(&[]).exits(0);
    let budget =
        |replies: f64| json!({"maxDollars": probe.cost() * replies, "onExceeded": "complete"});
    let inner = with(times("inner", 9, json!([codon("a", json!({}))])), "budget", budget(1.5));
    let world =
        World::serving(&server, [with(times("outer", 9, json!([inner])), "budget", budget(4.5))]);
    world.execute(&[]).exits(0);
    let ids: Vec<_> = world.attempts().iter().map(|it| it.replace(" completed", "")).collect();
    assert_eq!(ids, ["a#0#0", "a#0#1", "a#1#0", "a#1#1", "a#2#0"]);
}

#[test]
fn steps_that_cannot_work_are_refused_by_name() {
    let deep = (0..7)
        .fold(logging("a", json!({})), |step, depth| times(&format!("l{depth}"), 1, json!([step])));
    let endless = with(
        times("l", 1, json!([logging("a", json!({}))])),
        "terminateOn",
        json!({"type": "contextExceeded"}),
    );
    for (step, message) in [
        (json!({"type": "comand", "id": "a", "run": "true"}), "did you mean \"command\""),
        (json!({"id": "a", "run": "true"}), "a command needs \"type\": \"command\""),
        (json!({"type": "command", "id": "a"}), "run: Required"),
        (command("a", "true", json!({"model": "haiku"})), "Unrecognized field \"model\""),
        (command("a", "echo <%params.x%>", json!({})), "is replaced only in prompts"),
        (command("a", "true", json!({"when": "true"})), "Expected array"),
        (deep, "nest more than 6 deep"),
        (endless, "never ends a loop with no codon"),
    ] {
        keyless(json!([step])).run(&["--validate"]).exits(1).reports(message);
    }
}

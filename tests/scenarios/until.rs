//! `--until` and `--only`.

use serde_json::{Value, json};

use crate::provider::Server;
use crate::world::{World, codon, obedient, repeated};

/// Appends its id to `trail`, which is also its output.
fn marking(id: &str) -> Value {
    let keys = json!({"promptText": "$echo $HANKWEAVE_CODON_ID >> trail", "outputFiles": [{"copy": ["trail"]}]});
    codon(id, keys)
}

fn three(server: &Server) -> World {
    World::serving(server, ["plan", "build", "check"].map(marking))
}

fn trail(world: &World) -> String {
    world.read("exec/agentRoot/trail").trim().replace('\n', " ")
}

fn states(world: &World) -> String {
    let status = world.status();
    let codons = status["codons"].as_array().unwrap().iter();
    codons.map(|it| it["state"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn until_pauses_after_its_codon_and_a_plain_resume_goes_on() {
    let server = obedient();
    let world = three(&server);
    world.execute(&["--until", "build"]).exits(75).reports("paused after build, as asked");
    assert_eq!(world.read("out/trail"), "plan\nbuild\n");
    assert_eq!(world.status()["state"], "paused");
    assert_eq!(states(&world), "completed completed pending");
    for passed in ["build", "plan"] {
        world.execute(&["--until", passed]).exits(75).reports("Codon check is next");
    }
    assert_eq!(server.requests().len(), 4);
    world.execute(&[]).exits(0);
    assert_eq!(trail(&world), "plan build check");

    world.execute(&["--from", "plan", "--until", "plan"]).exits(75);
    world.execute(&["--until", "check"]).exits(0);
    assert_eq!(trail(&world), "plan build check");
}

#[test]
fn until_takes_an_iteration_or_a_whole_loop() {
    let server = obedient();
    let mut inner = repeated(2, json!([marking("b")]));
    inner["id"] = "inner".into();
    let world = World::serving(&server, [repeated(3, json!([marking("a"), inner])), marking("z")]);
    for (until, last) in [
        ("a", "a#0"),
        ("inner", "b#0#1"),
        ("a#1", "a#1"),
        ("inner#1#0", "b#1#0"),
        ("round#1", "b#1#1"),
        ("b#2", "b#2#0"),
        ("round", "b#2#1"),
    ] {
        world.execute(&["--until", until]).exits(75);
        assert!(trail(&world).ends_with(last), "--until {until}: {}", trail(&world));
    }
    world.execute(&[]).exits(0);
    assert_eq!(trail(&world), "a#0 b#0#0 b#0#1 a#1 b#1#0 b#1#1 a#2 b#2#0 b#2#1 z");

    world.execute(&["--only", "inner#2"]).exits(75).reports("Out of date: z.");
    assert!(trail(&world).ends_with("a#2 b#2#0 b#2#1"));
}

#[test]
fn until_pauses_after_a_loop_that_ended_before_the_named_iteration() {
    let server = obedient();
    let mut round = repeated(5, json!([marking("a")]));
    round["terminateOn"] = json!({"type": "commandSucceeds", "run": "true", "limit": 5});
    let world = World::serving(&server, [round, marking("z")]);
    world.execute(&["--until", "a#3"]).exits(75).reports("Codon z is next");
    assert_eq!(trail(&world), "a#0");
}

#[test]
fn only_runs_one_codon_again_and_leaves_the_rest_out_of_date() {
    let server = obedient();
    let world = three(&server);
    world.execute(&[]).exits(0);
    for round in 1..=2 {
        world.execute(&["--only", "plan"]).exits(75).reports("Out of date: build, check.");
        assert_eq!((trail(&world), server.requests().len()), ("plan".into(), 6 + 2 * round));
        assert_eq!(states(&world), "completed out-of-date out-of-date");
    }
    world.run(&["--status", "-e", "exec"]).exits(0).prints("out of date").prints("1 of 3");
    assert_eq!(world.status()["exitCode"], 75);

    world.execute(&["--only", "build"]).exits(75).reports("Out of date: check.");
    // No flag makes an undone result current.
    world.execute(&["--keep-completed"]).exits(0);
    assert_eq!(world.read("out/trail"), "plan\nbuild\ncheck\n");
    assert_eq!(states(&world), "completed completed completed");
    world.execute(&["--only", "check"]).exits(0);
    assert_eq!((trail(&world), server.requests().len()), ("plan build check".into(), 16));
}

#[test]
#[cfg(debug_assertions)]
fn a_kill_in_only_leaves_the_rest_out_of_date() {
    let server = obedient();
    let mut world = three(&server);
    world.execute(&[]).exits(0);
    world
        .set("HANKWEAVE_FAULT_POINT", "transcript.saved:2")
        .execute(&["--only", "build"])
        .exits(137);
    world.unset("HANKWEAVE_FAULT_POINT");
    assert_eq!(states(&world), "completed interrupted out-of-date");
    world.execute(&["--until", "build"]).exits(75).reports("Out of date: check.");
}

#[test]
fn only_refuses_to_run_an_edited_codon_before_its_own() {
    let server = obedient();
    let world = three(&server);
    world.execute(&[]).exits(0);
    let edited = |id| codon(id, json!({"promptText": "$echo new >> trail"}));
    world.write_hank(json!([edited("plan"), edited("build"), marking("check")]));
    world.execute(&["--only", "build"]).exits(1).reports("Codon plan is out of date");
    assert_eq!(server.requests().len(), 6);
    world.execute(&["--only", "build", "--keep-completed"]).exits(75);
    assert_eq!(trail(&world), "plan new");
}

#[test]
fn a_bad_name_is_refused_before_an_execution_is_made() {
    let server = obedient();
    let world = World::serving(&server, [marking("plan"), repeated(2, json!([marking("fix")]))]);
    for (flags, words) in [
        (
            &["--until", "plam"][..],
            "--until: the hank has no codon or loop plam. Did you mean plan?",
        ),
        (
            &["--only", "rounf#1"],
            "--only: the hank has no codon or loop rounf#1. Did you mean round?",
        ),
        (&["--until", "x"], "Give an id, such as plan, fix, round"),
        (&["--until", "fix#2"], "loop round never reaches iteration 2"),
        (&["--until", "plan#0"], "Write plan"),
        (&["--from", "fix", "--until", "plan"], "nothing would run"),
        (&["--only", "fix", "--until", "fix"], "--only and --until cannot be used together"),
        (&["--only", "fix", "-n"], "--only and --start-new cannot be used together"),
        (&["--until", "fix", "--status"], "--until and --status cannot be used together"),
    ] {
        world.execute(flags).exits(1).reports(words);
    }
    assert!(!world.exists("exec"));
    world.execute(&["--only", "fix"]).exits(1).reports("--only: this execution has not reached");
    assert!(server.requests().is_empty());
}

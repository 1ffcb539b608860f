//! `--list`, `--status`, `--diff`, `--json` and `--completions`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::{Server, error, silence};
use crate::world::{World, codon, done, shell};

/// Fails unless stdout is one JSON document and nothing else.
fn json_of(world: &World, arguments: &[&str], code: i32) -> Value {
    let output = world.run(&[arguments, &["--json"]].concat()).exits(code);
    serde_json::from_str(&output.stdout).unwrap()
}

fn status(world: &World) -> Value {
    json_of(world, &["--status", "-e", "exec"], 0)
}

/// The execution's state, then each codon's.
fn states(status: &Value) -> String {
    let codons = status["codons"].as_array().unwrap().iter();
    let states = [status].into_iter().chain(codons).map(|it| it["state"].as_str().unwrap());
    states.collect::<Vec<_>>().join(" ")
}

fn files(world: &World) -> BTreeMap<PathBuf, SystemTime> {
    let entries = walkdir::WalkDir::new(world.path("exec")).into_iter().map(Result::unwrap);
    entries.map(|it| (it.path().to_owned(), it.metadata().unwrap().modified().unwrap())).collect()
}

#[test]
fn status_follows_a_run_through_a_crash_and_a_failure_to_its_end() {
    let server = Server::start([shell("echo 1 > a.txt"), done(), silence()]);
    let tracked = json!({"checkpointedFiles": ["*.txt"]});
    let world = World::serving(&server, ["a", "b", "c"].map(|id| codon(id, tracked.clone())));
    let mut running = world.start(&[]);
    let port = running.port();
    server.wait_for_requests(3);
    let live = crate::world::wait_until("the plan in state.json", || {
        Some(status(&world)).filter(|status| status["knownCodons"] == 3)
    });
    assert_eq!(states(&live), "running completed running pending");
    assert_eq!(live["process"]["port"], port);
    world.run(&["--diff", "a", "-e", "exec"]).exits(0).prints("+++ b/a.txt");
    world.run(&["--diff", "b", "-e", "exec"]).exits(1).reports("Codon b has no checkpoint");

    running.signal(Signal::KILL);
    running.wait();
    assert_eq!(states(&status(&world)), "crashed completed interrupted pending");

    server.push([error(400, "No such \x1b[2J\u{202e}thing")]);
    world.execute(&[]).exits(1);
    let failed = status(&world);
    assert_eq!(states(&failed), "failed completed failed pending");
    assert!(failed["reason"].as_str().unwrap().contains("\u{202e}thing"));
    let shown =
        world.run(&["--status", "-e", "exec"]).exits(0).prints("Why:        Codon b failed");
    assert!(!shown.stdout.contains('\x1b'));

    server.push([done(), done()]);
    let command: Vec<_> = failed["command"].as_str().unwrap().split(' ').skip(1).collect();
    world.run(&command).exits(0);
    let completed = status(&world);
    assert_eq!(states(&completed), "completed completed completed completed");
    let spent = server.ledger().cost(1.0, 5.0, 0.1, 1.25);
    assert!((completed["cost"].as_f64().unwrap() - spent).abs() < 1e-9);
    assert!(completed.get("command").is_none());
}

#[test]
fn status_names_budgets_and_failures_outside_a_codon() {
    let costly = || shell("true").usage(2_000_000, 0);
    let server = Server::start([costly(), costly(), done()]);
    let world = World::serving(&server, []);
    let budget = json!({"maxDollars": 9, "allocation": "proportional", "shares": {"a": 1}});
    let hank = [codon("a", json!({"budget": {"maxDollars": 1}})), codon("b", json!({}))];
    world.write_json("hank.json", &json!({"hank": hank, "overrides": {"budget": budget}}));
    world.execute(&[]).exits(75);
    assert_eq!(states(&status(&world)), "incomplete stopped-by-budget not-run");
    world
        .run(&["--status", "-e", "exec"])
        .prints("not run (no budget left)")
        .prints("Raise that limit");

    let world = World::serving(&server, [codon("a", json!({}))]);
    world.execute(&["--max-cost", "1"]).exits(75);
    assert_eq!(states(&status(&world)), "paused interrupted");

    let check = json!({"type": "command", "command": {"run": "exit 7"}});
    let outputs = json!({"outputFiles": [{"beforeCopy": [check], "copy": ["*"]}]});
    let world = World::serving(&server, [codon("a", outputs)]);
    world.execute(&[]).exits(1);
    assert!(world.exists("exec/.hankweave/events/events.jsonl.zst"));
    let failed = status(&world);
    assert_eq!(failed["state"], "failed");
    assert!(failed["reason"].as_str().unwrap().contains('7'), "{failed}");
}

#[test]
fn a_diff_holds_only_what_its_codon_changed_and_nothing_is_written() {
    let server = Server::start([
        shell("echo one > a.txt; printf 'x\\r\\n' > notes.md; echo kept > kept.md"),
        done(),
        shell("printf 'y\\r\\n' >> notes.md; rm a.txt"),
        done(),
        shell("echo z >> notes.md"),
        done(),
    ]);
    let edits = json!({
        "type": "loop", "id": "edits", "name": "Edits",
        "codons": [codon("b", json!({"checkpointedFiles": ["*.md"]}))],
        "terminateOn": {"type": "iterationLimit", "limit": 2},
    });
    let world =
        World::serving(&server, [codon("a", json!({"checkpointedFiles": ["*.txt"]})), edits]);
    world.execute(&[]).exits(0);
    world.write("exec/.hankweave/state.json", "{\"runs\": [");
    let before = files(&world);

    let diff = |codon| world.run(&["--diff", codon, "-e", "exec"]);
    let first = diff("b#0").exits(0).prints("-one\n").prints(" x\r\n+y\r\n");
    let first = first.reports("Codon b#0 changed 2 file(s), +1 -1.");
    assert!(first.stdout.starts_with("diff --git") && !first.stdout.contains("kept"));
    diff("b").exits(0).prints("+z\n").reports("Codon b#1 changed 1 file(s), +1 -0.");
    diff("c").exits(1).reports("These have: a, b#0, b#1.");
    let damaged = status(&world);
    assert_eq!(states(&damaged), "completed completed completed completed");
    assert!(damaged["note"].as_str().unwrap().starts_with("state.json cannot be read"));
    assert_eq!(files(&world), before);

    world.run(&["--status"]).exits(1).reports("Name the execution with -e DIR");
    world.run(&["--status", "-e", "data"]).exits(1).reports("Not an execution directory");
}

#[test]
fn the_list_outlasts_a_damaged_execution_and_reads_one_without_a_fact_log() {
    let server = Server::start([done().forever()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    world.run(&["--list"]).exits(0).prints("There are no executions");
    for _ in 0..3 {
        world.run(&["hank.json", "data", "--headless", "-n"]).exits(0);
    }
    let executions = world.managed_executions();
    for name in ["facts.jsonl", ".facts.jsonl.mirror"] {
        fs::write(executions[0].join(".hankweave").join(name), "damaged\n").unwrap();
    }
    crate::damage::leave_as_the_reference_would(&executions[1]);

    let listed = json_of(&world, &["--list"], 0);
    let rows = listed["executions"].as_array().unwrap();
    let states: Vec<_> = rows.iter().map(|row| row["state"].as_str().unwrap()).collect();
    assert_eq!(states, ["completed", "completed", "unreadable"]);
    assert_eq!((&listed["format"], &rows[1]["completedCodons"]), (&json!(1), &json!(1)));
    assert!(!executions[1].join(".hankweave/facts.jsonl").exists());
    world.run(&["--list"]).exits(0).prints("completed   1/1").prints("~/.hankweave-executions/");
}

#[test]
fn validation_as_json_places_each_problem() {
    let server = Server::start([]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    let valid = json_of(&world, &["--validate", "-i", "text"], 0);
    assert_eq!((&valid["valid"], &valid["problems"]), (&json!(true), &json!([])));
    assert_eq!(json_of(&world, &["--validate", "hank.json", "nowhere"], 1)["valid"], false);

    let head =
        r#"{"id": "a", "name": "é", "continuationMode": "fresh", "promptText": "x", "model": "#;
    world.write("hank.json", format!("\u{feff}{{\"hank\": [\r\n{head}\"haikoo\"}}]}}"));
    let problem = &json_of(&world, &["--validate"], 1)["problems"][0];
    assert_eq!(problem["file"], world.path("hank.json").to_str().unwrap());
    assert_eq!(
        (&problem["line"], &problem["column"]),
        (&json!(2), &json!(head.chars().count() + 1))
    );
    assert!(problem["message"].as_str().unwrap().contains("haikoo"));
}

#[test]
fn bash_completes_flags() {
    let world = World::new();
    world.write("completions", world.run(&["--completions", "bash"]).exits(0).stdout);
    let script = "source completions; COMP_WORDS=(hankweave --stat); COMP_CWORD=1
        _hankweave hankweave --stat hankweave; echo ${COMPREPLY[@]}";
    assert_eq!(world.command("bash").args(["-c", script]).output().unwrap().stdout, b"--status\n");
    world.run(&["--completions", "zsh"]).exits(0).prints("#compdef hankweave");
    world.run(&["--completions", "ksh"]).exits(1).reports("must be bash, zsh, fish");
}

#[test]
fn a_patch_keeps_bytes_that_are_not_utf8() {
    let server = Server::start([shell(r"printf 'caf\351\n' > a.txt"), done()]);
    let world = World::serving(&server, [codon("a", json!({"checkpointedFiles": ["*.txt"]}))]);
    world.execute(&[]).exits(0);
    let mut command = world.command(env!("CARGO_BIN_EXE_hankweave"));
    assert!(
        command
            .args(["--diff", "a", "-e", "exec"])
            .output()
            .unwrap()
            .stdout
            .ends_with(b"+caf\xe9\n")
    );
}

//! Whatever has happened to an execution's files, no command panics or hangs.

use std::fs;

use crate::fuzz::fuzz;
use crate::world::{World, fixture};

const RECORDS: [&str; 4] = ["facts.jsonl", "facts.jsonl", "events/events.jsonl", "state.json"];

fn copy(world: &World, from: &str, to: &str) {
    let _ = fs::remove_dir_all(world.path(to));
    assert!(world.command("cp").args(["-a", from, to]).status().unwrap().success());
}

#[track_caller]
fn ends_in_order(world: &World, arguments: &[&str]) {
    let output = world.run(arguments);
    assert!(
        output.code <= 1 && !output.stderr.contains("panicked"),
        "{arguments:?}: {}",
        output.stderr
    );
}

#[test]
fn fuzz_recovery() {
    let mut world = World::new();
    world.set("HANKWEAVE_RUNTIME_DIET_ON_FINALIZE", "0");
    let [hank, data, script] =
        ["hank.json", "data", "script"].map(|name| fixture(&format!("field-report/{name}")));
    let run = [&*hank, &data, "--headless", "--script", &script, "-e", "exec", "-o", "out"];
    world.run(&run).exits(0);
    world.run(&["--rollback", "review#0", "-e", "exec"]).exits(0);
    copy(&world, "exec", "sound");

    let seeds = RECORDS.map(|name| match world.read(&format!("exec/.hankweave/{name}")) {
        text if name == "state.json" => text.replace('\n', ""),
        text => text,
    });
    fuzz(&seeds, 8, |seed, text| {
        copy(&world, "sound", "exec");
        world.write(&format!("exec/.hankweave/{}", RECORDS[seed]), text);
        // Only an execution with no log is read from its state.
        if RECORDS[seed] == "state.json" {
            fs::remove_file(world.path("exec/.hankweave/facts.jsonl")).unwrap();
        }
        for command in [&["--status", "-e", "exec"][..], &["--report", "-e", "exec"], &run] {
            ends_in_order(&world, command);
        }
    });
}

//! `inputs`: what a branch sees, and paying only for what changed.

use serde_json::{Value, json};

use super::{collected, column, command, for_each, index, running, world_of};
use crate::provider::Server;
use crate::world::World;

fn batch(script: &str) -> Value {
    let keys = json!({"inputs": ["rubric.md", "read_only_data_source/shared/*"], "collect": ["out"], "outputFiles": ["each/**"]});
    json!([
        command(
            "prepare",
            "cp read_only_data_source/rubric rubric.md; date +%N > other",
            json!({})
        ),
        for_each(json!({"files": ["read_only_data_source/*.md"]}), json!([running(script)]), keys),
    ])
}

fn documents(script: &str) -> (World, Server) {
    let (world, server) = world_of(batch(script));
    for name in ["a.md", "b.md", "c.md", "rubric", "shared/terms"] {
        world.write(&format!("data/{name}"), name);
    }
    (world, server)
}

#[test]
fn a_branch_sees_only_its_inputs_and_its_item() {
    let (world, _server) = documents("find -L . -type f ! -name out | sort > out");
    world.execute(&[]).exits(0);
    assert_eq!(
        collected(&world, "out")[1],
        "./read_only_data_source/b.md\n./read_only_data_source/shared/terms\n./rubric.md\n"
    );
}

#[test]
fn a_later_execution_pays_only_for_the_branches_that_changed() {
    let (world, server) = documents("cat '<%item%>' > out");
    let branches_paid = |flags: &[&str]| {
        let before = server.requests().len();
        world
            .run(
                &[&["hank.json", "data", "--headless", "-o", "out", "--overwrite-output"], flags]
                    .concat(),
            )
            .exits(0);
        (server.requests().len() - before) / 2
    };
    assert_eq!(branches_paid(&[]), 3);
    world.write("data/b.md", "new");
    assert_eq!(branches_paid(&[]), 1);
    let entries: Vec<Value> = serde_json::from_str(&world.read("out/each/index.json")).unwrap();
    assert_eq!(
        (column(&entries, "reused"), &entries[0]["cost"]),
        (json!([true, false, true]), &json!(0.0))
    );
    assert_eq!(["1-a", "2-b"].map(|it| world.read(&format!("out/each/{it}/out"))), ["a.md", "new"]);

    // The first execution is no longer needed, and an item's place in the list does not matter.
    std::fs::remove_dir_all(&world.managed_executions()[0]).unwrap();
    world.write("data/0.md", "first");
    assert_eq!(branches_paid(&[]), 1);
    assert_eq!(branches_paid(&["--start-new"]), 4);
    world.write("data/rubric", "stricter");
    assert_eq!(branches_paid(&[]), 4);
    world.write("data/shared/terms", "other");
    assert_eq!(branches_paid(&[]), 4);
    assert_eq!(branches_paid(&["--model", "sonnet"]), 4);
    world.write_hank(batch("cat '<%item%>' '<%item%>' > out"));
    assert_eq!(branches_paid(&[]), 4);
}

#[test]
fn an_edit_before_the_step_reuses_its_branches_and_asking_again_does_not() {
    let (world, server) = documents("cat '<%item%>' > out");
    world.execute(&[]).exits(0);
    world.write("hank.json", world.read("hank.json").replace("date", "true; date"));
    world.execute(&["-y"]).exits(0);
    assert_eq!(
        (server.requests().len(), column(&index(&world, "each"), "reused")),
        (6, json!([true, true, true]))
    );
    world.execute(&["--from", "each"]).exits(0);
    assert_eq!(server.requests().len(), 12);
}

#[test]
fn pruning_spares_the_results_that_a_newer_execution_took_over() {
    let (world, server) = documents("cat '<%item%>' > out");
    let run_with = |text| {
        world.write("data/a.md", text);
        world.run(&["hank.json", "data", "--headless", "-o", "out"]).exits(0);
    };
    let noted = || world.path("../home/.hankweave/branches").read_dir().unwrap().count();
    run_with("one");
    run_with("two");
    assert_eq!(noted(), 4);
    world.run(&["prune", "--keep", "1", "--include", "undelivered", "-y"]).exits(0);
    assert_eq!((noted(), world.managed_executions().len()), (3, 1));
    run_with("three");
    assert_eq!(server.requests().len(), 2 * (3 + 1 + 1));
}

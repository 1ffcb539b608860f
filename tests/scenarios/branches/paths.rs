//! Files that hold the absolute path of the workspace that a branch or a trial was copied from.

use std::fs;

use serde_json::json;

use super::{collected, column, command, for_each, index, numbers, running, world_of};
use crate::world::World;

/// A script in a cache, a read-only script and a link, each of which writes to a file of `$PWD`.
const PLANT: &str = r#"mkdir node_modules; echo "echo \$1 >> $PWD/by-cache" > node_modules/tool
    echo "echo \$1 >> $PWD/by-script" > tool; chmod 555 tool; ln -s $PWD/by-link link"#;
const USE: &str = "sh node_modules/tool used; sh tool used; echo used >> link";
const WRITTEN: [&str; 3] = ["by-cache", "by-script", "by-link"];

fn fork(world: &World, flags: &[&str]) -> crate::world::Output {
    let compare = "hank.json data --compare haiku --trials 1 --from work -e exec --json";
    world.run(&compare.split(' ').chain(flags.iter().copied()).collect::<Vec<_>>())
}

#[test]
fn a_branch_writes_to_its_own_files_and_hands_back_its_parents_path() {
    let prepare = command("prepare", &format!("{PLANT}; echo $PWD/by-item > list"), json!({}));
    let work = format!("{USE}; echo used > $HANKWEAVE_ITEM; cat by-* > out; pwd > where");
    let keys = json!({"collect": ["out", "where"]});
    let each = for_each(json!({"lines": "list"}), json!([command("work", &work, json!({}))]), keys);
    let edits = [("a", "chmod +w tool; echo 'echo a' >> tool"), ("b", "ln -s $PWD/tool other")];
    let (world, _server) = world_of(json!([prepare, each, super::parallel(&edits, json!({}))]));
    world.execute(&[]).exits(0);

    let workspace = world.path("exec/agentRoot");
    assert_eq!(collected(&world, "out"), ["used\n".repeat(4)]);
    assert!(WRITTEN.iter().chain(&["by-item"]).all(|it| !workspace.join(it).exists()));
    assert_eq!(collected(&world, "where"), [format!("{}\n", workspace.display())]);
    assert_eq!(
        (world.read("exec/agentRoot/tool"), fs::read_link(workspace.join("other")).unwrap()),
        (format!("echo $1 >> {}/by-script\necho a\n", workspace.display()), workspace.join("tool"))
    );
}

#[test]
fn a_path_is_not_given_a_space_that_would_split_it() {
    let both = super::parallel(&[("a b", USE)], json!({}));
    let (world, _server) = world_of(json!([command("prepare", PLANT, json!({})), both]));
    world
        .execute(&[])
        .exits(1)
        .reports("node_modules/tool holds the workspace's path, and the space in");
}

#[test]
fn a_reused_result_does_not_lead_to_the_execution_that_made_it() {
    let keys = json!({"inputs": [], "collect": ["where"]});
    let (world, _server) =
        world_of(json!([for_each(numbers(1), json!([running("pwd > where")]), keys)]));
    world.run(&["hank.json", "data", "--headless", "-e", "earlier"]).exits(0);
    world.execute(&[]).exits(0);
    assert_eq!(column(&index(&world, "each"), "reused"), json!([true]));
    assert_eq!(
        collected(&world, "where"),
        [format!("{}\n", world.path("exec/agentRoot").display())]
    );
}

#[test]
fn a_trial_writes_nothing_into_the_original_also_after_a_retry() {
    let second_time = "test -e $PROJECT/tried || { touch $PROJECT/tried; exit 1; }";
    let retry = json!({"onFailure": "retry", "retryConfig": {"delayMs": 0}});
    let (world, _server) = world_of(json!([
        command("prepare", PLANT, json!({})),
        command("work", &format!("{USE}; {second_time}"), retry),
        crate::world::codon("last", json!({})),
    ]));
    world.execute(&[]).exits(0);
    fs::remove_file(world.path("tried")).unwrap();
    let status: serde_json::Value =
        serde_json::from_str(&fork(&world, &[]).exits(0).stdout).unwrap();
    let trial = status["models"][0]["executions"][0].as_str().unwrap();
    assert_eq!((&status["models"][0]["passed"], world.exists("tried")), (&json!(1), true));
    for execution in ["exec", trial] {
        let written = WRITTEN.map(|it| world.read(&format!("{execution}/agentRoot/{it}")));
        assert_eq!(written, ["used\n"; 3], "{execution}");
    }
}

#[test]
fn a_binary_file_that_holds_the_path_is_refused_by_name_unless_nothing_follows_it() {
    let planting = |names: &str| {
        let plant = format!(
            r#"mkdir target; touch target/CACHEDIR.TAG
            for name in {names}; do printf '\0%s' $PWD > $name; done; chmod -R +x target"#
        );
        command("prepare", &plant, json!({}))
    };
    let each =
        for_each(numbers(5), json!([running("ls . target > out")]), json!({"collect": ["out"]}));
    let (world, _server) = world_of(json!([planting("a.pyc target/test"), each]));
    world.execute(&[]).exits(0);
    let seen = collected(&world, "out").remove(0);
    assert!(seen.contains("a.pyc") && !seen.contains("test"), "{seen}");
    assert!(world.exists("exec/agentRoot/target/test"));

    let refusal = "jobs.db is a binary file that holds the path";
    let (world, server) = world_of(json!([planting("jobs.db"), each]));
    world.execute(&[]).exits(1).reports(refusal);
    assert!(server.requests().is_empty());

    let (world, server) = world_of(json!([planting("jobs.db"), running("true")]));
    world.execute(&[]).exits(0);
    let output = fork(&world, &[]).exits(1).reports(refusal);
    assert!(output.stdout.contains(r#""trials": 0"#) && server.requests().len() == 2, "{output:?}");
}

#[test]
#[ignore = "needs a C compiler and bubblewrap"]
fn a_program_may_hold_the_path_in_its_debug_information_or_under_the_sandbox() {
    let compiling = |text: &str| {
        let source =
            format!(r#"echo "int puts(const char*); int main() {{ puts(\"{text}\"); }}" > a.c"#);
        let each = for_each(numbers(1), json!([command("work", "./a.out", json!({}))]), json!({}));
        world_of(json!([
            command("prepare", &format!("{source}; cc -g a.c; grep -q $PWD a.out"), json!({})),
            each
        ]))
        .0
    };
    compiling("hello").execute(&[]).exits(0);
    let world = compiling("$PWD");
    world.execute(&[]).exits(1).reports("a.out is a binary file");
    world.execute(&["--sandbox"]).exits(0);
}

//! The versions of a large file take little more room than one, once the run has ended.

use std::fs;

use serde_json::json;

use crate::provider::Server;
use crate::world::{World, codon, obedient, repeated};

const BYTES: u64 = 600_000;
const OBJECTS: &str = "exec/.hankweave/checkpoints/.hankweavecheckpoints/objects";

/// The file gains a line at each end in each of four codons.
fn world(server: &Server) -> World {
    let grow = "$(echo start; cat big; echo end) > new; mv new big";
    let first = format!("$head -c {BYTES} /dev/urandom > big; cp big ../../first");
    let first = codon("make", json!({"promptText": first, "checkpointedFiles": ["big"]}));
    World::serving(
        server,
        [first, repeated(4, json!([codon("grow", json!({"promptText": grow}))]))],
    )
}

fn stored_bytes(world: &World) -> u64 {
    let all = walkdir::WalkDir::new(world.path(OBJECTS)).into_iter().flatten();
    all.filter(|it| it.file_type().is_file()).map(|it| it.metadata().unwrap().len()).sum()
}

fn assert_the_first_comes_back(world: &World) {
    world.run(&["hank.json", "data", "-e", "exec", "--rollback", "make"]).exits(0);
    let [restored, first] = ["exec/agentRoot/big", "first"].map(|it| fs::read(world.path(it)));
    assert!(restored.unwrap() == first.unwrap());
}

#[test]
fn five_versions_are_stored_as_one_and_each_can_be_restored() {
    let server = obedient();
    let world = world(&server);
    world.execute(&[]).exits(0);
    assert!(stored_bytes(&world) < BYTES * 11 / 10, "{}", stored_bytes(&world));
    assert_the_first_comes_back(&world);
}

#[test]
fn a_kill_while_they_are_packed_loses_none() {
    let server = obedient();
    let mut world = world(&server);
    world.set("HANKWEAVE_FAULT_POINT", "repack.remove:3").execute(&[]).exits(137);
    world.unset("HANKWEAVE_FAULT_POINT");
    world.execute(&[]).exits(0);
    assert!(stored_bytes(&world) < BYTES * 22 / 10, "{}", stored_bytes(&world));
    assert_the_first_comes_back(&world);
}

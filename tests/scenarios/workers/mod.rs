//! Branches on other machines. All but the tests here need the feature `cluster` and real servers.

#[cfg(all(feature = "cluster", target_os = "linux"))]
mod fleet;

use serde_json::json;

use crate::branches::{command, for_each, numbers, world_of};
use crate::world::World;

fn plain_world() -> World {
    world_of(json!([for_each(numbers(1), json!([command("work", "true", json!({}))]), json!({}))]))
        .0
}

#[test]
fn the_flags_are_checked_before_anything_is_made() {
    let world = plain_world();
    for (flags, refusal) in [
        ("--queue night", "--queue needs --store"),
        ("--store s3://hanks", "go with --queue"),
        ("--queue night/1 --store s3://hanks", "letters, digits"),
        ("--queue night --store /shared", "must be s3://"),
        ("--queue night --store s3://id:key@hanks", "must hold no credentials"),
    ] {
        world.execute(&flags.split(' ').collect::<Vec<_>>()).exits(1).reports(refusal);
    }
    assert!(!world.exists("exec"));
    world.run(&["worker", "--queue", "night"]).exits(2).reports("--store");
    world.run(&["worker", "--help"]).exits(0).prints("It runs whatever that queue is given");
}

#[test]
fn data_in_a_folder_named_worker_is_still_run() {
    let world = plain_world();
    world.write("worker/notes.txt", "");
    world.run(&["worker", "--headless"]).exits(0).reports("1 of 1 branches completed");
}

#[test]
#[cfg(not(feature = "cluster"))]
fn a_build_without_the_feature_names_it() {
    let (world, flags) = (plain_world(), ["--queue", "night", "--store", "s3://hanks"]);
    world.execute(&flags).exits(1).reports("the cargo feature \"cluster\"");
    world
        .run(&[&["worker"], &flags[..]].concat())
        .exits(1)
        .reports("the cargo feature \"cluster\"");
    assert!(!world.exists("exec"));
}

use serde_json::{Value, json};

use super::*;
use crate::workspace::testing::{World, files_in, globs, write};

fn codon(id: &str) -> Owner {
    Owner::Codon { id: id.into(), in_loop: None }
}

fn store(world: &World, owner: &Owner, checkpoint: &str) -> Moved {
    Archive::new(&world.layout).store(owner, &globs(&["out"]), &checkpoint.into(), Time::default())
}

fn manifest(world: &World) -> Value {
    serde_json::from_slice(&fs::read(world.layout.archive_manifest()).unwrap()).unwrap()
}

fn archived(world: &World) -> Vec<String> {
    files_in(&world.layout.archive())
}

#[test]
fn each_owner_has_its_folder_and_the_manifest_has_the_references_shape() {
    let world = World::new();
    let context = LoopContext { loop_id: "rounds".into(), iteration: 2, codon_index_in_loop: 0 };
    let in_loop = Owner::Codon { id: "draft#2".into(), in_loop: Some(context) };
    for owner in [in_loop, codon("plain"), Owner::Loop("rounds".into())] {
        world.write("out/a", "1");
        assert_eq!(store(&world, &owner, "c1").paths, ["out/a"]);
    }
    assert_eq!(world.files(), [""; 0]);
    assert_eq!(
        archived(&world),
        ["plain/out/a=1", "rounds-2/draft-2/out/a=1", "rounds-loop/out/a=1"]
    );
    assert_eq!(manifest(&world)["version"], "1.0.0");
    assert_eq!(
        manifest(&world)["entries"][0],
        json!({
            "sourcePath": "out/a",
            "archivePath": "rigArchive/rounds-2/draft-2/out/a",
            "codonId": "draft#2",
            "loopContext": {"loopId": "rounds", "iteration": 2},
            "checkpointSha": "c1",
            "timestamp": "1970-01-01T00:00:00.000Z",
        })
    );
}

#[test]
fn a_crash_between_two_moves_is_finished_by_storing_again() {
    let world = World::new();
    world.sh("mkdir out; echo 1 > out/a; echo 2 > out/b");
    store(&world, &codon("a"), "c1");
    world.sh("mv ../rigArchive/a/out/b out/b");
    for _ in 0..2 {
        assert_eq!(store(&world, &codon("a"), "c1").paths, ["out/a", "out/b"]);
        assert_eq!(archived(&world), ["a/out/a=1", "a/out/b=2"]);
        assert_eq!(manifest(&world)["entries"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn an_older_copy_is_replaced_but_not_lost() {
    let world = World::new();
    for (checkpoint, text) in [("c1", "old"), ("c2", "new"), ("c3", "new")] {
        world.write("out/a", text);
        store(&world, &codon("a"), checkpoint);
    }
    assert_eq!(archived(&world), ["a/out/a=new"]);
    assert_eq!(world.replaced(), ["rigArchive/a/out/a=old"]);
}

#[test]
fn a_damaged_manifest_moves_nothing() {
    let world = World::new();
    world.write("out/a", "1");
    write(&world.layout.archive_manifest(), "{");
    let moved = store(&world, &codon("a"), "c1");
    assert!(moved.failed[0].error.contains("archive-manifest.json"));
    assert_eq!(world.files(), ["out/a=1"]);
}

#[test]
fn a_rollback_brings_files_back_and_can_be_undone() {
    let world = World::new();
    let (archive, recovery) = (Archive::new(&world.layout), Sha::from("r1"));
    world.write("out/early", "0");
    store(&world, &codon("a"), "c1");
    world.sh("echo 1 > out/free; echo 2 > out/taken; echo 3 > out/edited");
    store(&world, &codon("b"), "c2");
    let before = (archived(&world), manifest(&world)["entries"].as_array().unwrap().len());
    world.write("out/taken", "mine");

    let moved = archive.unarchive(&["c2".into()], &recovery);
    assert_eq!(moved.paths, ["out/edited", "out/free"]);
    assert_eq!(moved.failed[0].path, "out/taken");
    archive.unarchive(&["c2".into()], &recovery);
    assert_eq!(world.files(), ["out/edited=3", "out/free=1", "out/taken=mine"]);
    assert_eq!(archived(&world), ["a/out/early=0", "b/out/taken=2"]);
    assert_eq!(manifest(&world)["entries"].as_array().unwrap().len(), 2);

    world.write("out/edited", "later");
    for _ in 0..2 {
        archive.undo_unarchive(&recovery).unwrap();
        assert_eq!(world.files(), ["out/edited=later", "out/taken=mine"]);
        assert_eq!(
            (archived(&world), manifest(&world)["entries"].as_array().unwrap().len()),
            before
        );
    }
}

#[test]
fn the_references_folder_entries_return_and_no_path_leads_outside() {
    let world = World::new();
    let entry = |source: &str, path_in_archive: &str| {
        json!({"sourcePath": source, "archivePath": path_in_archive, "codonId": "a",
            "checkpointSha": "orphan", "timestamp": "2026-01-01T00:00:00.000Z"})
    };
    let entries = [
        entry("out", "rigArchive/a/out"),
        entry("../escaped", "rigArchive/a/x"),
        entry("link/x", "rigArchive/a/y"),
        entry("stolen", "rigArchive/../.hankweave/archive-manifest.json"),
    ];
    write(
        &world.layout.archive_manifest(),
        json!({"version": "1.0.0", "entries": entries}).to_string(),
    );
    for path in ["a/out/deep/f", "a/x", "a/y"] {
        write(&world.layout.archive().join(path), "1");
    }
    world.link("link", world.outside("other"));
    let moved = Archive::new(&world.layout).unarchive(&[], &"r1".into());
    assert_eq!((moved.paths, moved.failed.len()), (vec!["out/deep/f".to_owned()], 3));
    assert_eq!(archived(&world), ["a/x=1", "a/y=1"]);
    assert_eq!(files_in(&world.outside("other")), [""; 0]);
}

#[test]
fn files_that_a_restore_rewrote_are_withdrawn_unless_they_differ() {
    let world = World::new();
    world.sh("mkdir out; echo 1 > out/a; echo 2 > out/b");
    store(&world, &codon("a"), "c1");
    world.sh("echo 1 > out/a; echo other > out/b");
    Archive::new(&world.layout).remove_archived_originals(&"c1".into()).unwrap();
    assert_eq!(world.files(), ["out/b=other"]);
    assert_eq!(archived(&world), ["a/out/a=1", "a/out/b=2"]);
}

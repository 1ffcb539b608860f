use std::fs::File;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Barrier;
use std::thread;
use std::time::SystemTime;

use serde_json::json;

use super::*;
use crate::protocol::Time;

#[test]
fn a_held_execution_is_refused_and_left_alone() {
    let mut world = World::named("exec");
    let held = world.open();
    let meta = read(held.layout().meta());
    world.request.flags = Flags { start_new: true, force: true, ..Flags::default() };
    world.refuses(&format!("Server already running (PID: {})", std::process::id()));
    let error = Execution::existing(&world.at("exec")).err().unwrap();
    assert!(error.to_string().contains("is in use by another command"));
    assert_eq!(read(held.layout().meta()), meta);
    drop(held);
    Execution::existing(&world.at("exec")).unwrap();
}

#[test]
fn of_simultaneous_starts_only_one_goes_on() {
    for world in [World::managed(), World::named("runs/one")] {
        let barrier = Barrier::new(6);
        let start = || {
            barrier.wait();
            Execution::open(&world.request, &mut User::absent())
        };
        let results =
            thread::scope(|s| [(); 6].map(|()| s.spawn(start)).map(|t| t.join().unwrap()));
        let mut names = Vec::new();
        for result in &results {
            match result {
                Ok(execution) => {
                    assert!(
                        execution.layout().meta().exists() && !names.contains(&execution.name())
                    );
                    names.push(execution.name());
                }
                Err(error) => assert!(error.to_string().contains("in use"), "{error:#}"),
            }
        }
        assert_eq!(names.len(), 1);
    }
}

#[test]
fn the_port_is_published_until_exit_and_a_kill_blocks_nothing() {
    let mut world = World::named("exec");
    let mut execution = world.open();
    let layout = execution.layout().clone();
    let runtime_lock = server_files::path(&layout);
    execution.set_port(4100, Some(4101), &"first".into()).unwrap();
    execution.set_port(4100, Some(4101), &"second".into()).unwrap();
    let record = json_in(&runtime_lock);
    assert_eq!((&record["port"], &record["runId"]), (&json!(4100), &json!("second")));
    assert_eq!(json_in(layout.meta())["runtime"], json!({"port": 4100, "proxyPort": 4101}));
    let left_by_a_kill =
        [runtime_lock.clone(), lock::path(&layout), layout.meta()].map(|p| (read(&p), p));

    let is_withdrawn = || !runtime_lock.exists() && json_in(layout.meta()).get("runtime").is_none();
    drop(execution);
    assert!(is_withdrawn());

    // The pid in these files is alive, as it is when a container restarts.
    left_by_a_kill.iter().for_each(|(text, path)| write(path, text));
    world.resumes();
    assert!(is_withdrawn());
}

#[test]
fn the_references_locks_hold_while_they_are_fresh() {
    let mut world = World::named("exec");
    let layout = world.creates();
    let (alive, dead) = (std::process::id(), i32::MAX);
    let (fresh, old) = (Time::now(), Time::default());
    let runtime_lock = server_files::path(&layout);
    for live in [json!({"pid": alive, "lastHeartbeat": fresh}), json!({"pid": alive}), json!(alive)]
    {
        write(&runtime_lock, live.to_string());
        world.refuses(&format!("Server already running (PID: {alive})"));
    }
    write(&runtime_lock, "{\"pi");
    world.refuses("delete it");
    let stale =
        [json!({"pid": alive, "lastHeartbeat": old}), json!({"pid": dead, "lastHeartbeat": fresh})];
    for stale in stale.iter().map(Value::to_string).chain([String::new()]) {
        write(&runtime_lock, stale);
        world.resumes();
    }

    let lease = layout.root().join(".hankweave-runtime.lock");
    fs::create_dir(&lease).unwrap();
    world.refuses("its lease");
    File::open(&lease).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    world.resumes();
    assert!(!lease.exists());
}

#[test]
fn deleting_takes_only_what_is_ours() {
    let mut world = World::named("exec");
    let error = Execution::existing(&world.at("data")).err().unwrap();
    assert!(error.to_string().starts_with("Not an execution directory"));

    world.request.flags = Flags { start_new: true, force: true, ..Flags::default() };
    world.creates();
    let layout = world.creates();
    write(world.at("exec/mine.txt"), "mine");
    let cache = layout.workspace().join("cache");
    write(cache.join("module"), "read-only");
    fs::set_permissions(&cache, fs::Permissions::from_mode(0o555)).unwrap();
    fs::remove_dir(layout.archive()).unwrap();
    symlink(world.at("data"), layout.archive()).unwrap();
    assert!(!Execution::existing(layout.root()).unwrap().delete().unwrap());
    assert_eq!(names(layout.root()), ["mine.txt"]);
    assert_eq!(names(world.at("data")), ["notes.txt"]);

    world.request.directory = None;
    assert!(world.open().delete().unwrap());
    assert!(names(&world.request.managed_root).is_empty());
}

#[test]
fn a_replay_works_in_a_copy_that_is_deleted() {
    let mut world = World::named("exec");
    let original = world.creates();
    write(original.workspace().join("sub/work.md"), "work");
    write(original.state(), "history");
    let (meta, temp) = (read(original.meta()), TempDir::new().unwrap());

    let mut replay =
        Execution::replay_of(original.root(), &world.request.data, temp.path()).unwrap();
    replay.set_port(4100, None, &"run".into()).unwrap();
    let copy = replay.layout();
    assert!(replay.is_new() && replay.name().starts_with("hankweave-replay-"));
    assert!(!copy.state().exists());
    assert_eq!(read(copy.data_link().join("notes.txt")), "notes");
    assert_eq!(read(copy.workspace().join("sub/work.md")), "work");
    write(copy.workspace().join("sub/work.md"), "replayed");
    drop(replay);
    assert!(names(temp.path()).is_empty());
    assert_eq!(read(original.workspace().join("sub/work.md")), "work");
    assert_eq!(read(original.meta()), meta);

    let gone = Data::at(world.at("gone"));
    let replay = Execution::replay_of(original.root(), &gone, temp.path()).unwrap();
    assert!(names(replay.layout().data_link()).is_empty());
}

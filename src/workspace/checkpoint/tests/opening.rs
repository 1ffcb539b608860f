use std::process::{Command, Stdio};
use std::time::Duration;

use super::*;

#[test]
fn stale_locks_and_half_written_files_are_cleared() {
    let mut run = Run::new();
    let store = run.layout.checkpoints();
    let leftovers = ["index.lock", "HEAD.lock", "refs/heads/run-1.lock", "incoming/.tmp1"];
    leftovers.iter().for_each(|path| write(&store.join(path), ""));
    run.reopen();
    assert!(leftovers.iter().all(|path| !store.join(path).exists()));
    run.write("a", "1");
    let saved = run.save(&["a"]);
    assert_eq!(run.files_of(&saved), ["a=1"]);
}

#[test]
fn a_store_without_a_head_commit_is_rebuilt_around_what_survives() {
    for damage in
        ["rm HEAD", ": > HEAD", "rm -r refs", ": > refs/heads/run-1", "rm refs/heads/main"]
    {
        let mut run = Run::new();
        run.write("a", "1");
        let saved = run.save(&["a"]);
        run.sh(&format!("cd ../.hankweave/checkpoints/.hankweavecheckpoints; {damage}"));
        run.reopen();
        assert!(run.checkpoints.contains(&saved), "{damage}");
        assert_eq!(run.files_of(&run.checkpoints.initial()), [""; 0], "{damage}");
        run.save(&["a"]);
    }
}

#[test]
fn an_unreadable_store_is_reported_and_left_alone() {
    let world = World::new();
    write(&world.layout.checkpoints(), "not a folder");
    let error = Checkpoints::open(&world.layout).err().unwrap().to_string();
    assert!(error.starts_with("Cannot open the checkpoint store /"), "{error}");
    assert_eq!(fs::read(world.layout.checkpoints()).unwrap(), b"not a folder");
}

/// The test starts itself as the process to kill, in a home whose git configuration is broken.
#[test]
fn a_kill_during_a_save_spoils_neither_the_store_nor_a_nested_repository() {
    const EXECUTION: &str = "HANKWEAVE_TEST_SAVE_FOREVER";
    if let Some(root) = std::env::var_os(EXECUTION) {
        return save_for_a_long_time(&Layout::new(root));
    }
    let mut run = Run::new();
    run.sh("mkdir -p app/.git; echo 1 > app/.git/HEAD; echo 1 > app/main");
    write(&run.outside("home").join(".gitconfig"), "[broken");
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5 {
        let _ = fs::remove_file(run.layout.root().join("started"));
        let mut child = Command::new(std::env::current_exe().unwrap())
            .arg("a_kill_during_a_save_spoils")
            .env_clear()
            .env(EXECUTION, run.layout.root())
            .env("HOME", run.outside("home"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        while !run.layout.root().join("started").exists() {
            assert_eq!(child.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_millis(5));
        }
        std::thread::sleep(Duration::from_millis(rng.u64(..60)));
        child.kill().unwrap();
        child.wait().unwrap();

        run.reopen();
        let head = sha(run.checkpoints.store.repository.refname_to_id(BRANCH).unwrap());
        assert!(run.files_of(&head).contains(&"app/main=1".to_owned()));
        assert_eq!(files_in(&run.path("app")), [".git/HEAD=1", "main=1"]);
    }
}

fn save_for_a_long_time(layout: &Layout) {
    let mut checkpoints = Checkpoints::open(layout).unwrap();
    let (mut parent, globs) = (checkpoints.initial(), &globs(&["**"]));
    for round in 0..2000 {
        for file in 0..[1, 40][round % 2] {
            write(&layout.workspace().join(format!("f{file}")), fastrand::u64(..).to_string());
        }
        let save = Save { reference: BRANCH, parent: &parent, globs, unignored: &[], message: "" };
        parent = checkpoints.save(save).unwrap();
        write(&layout.root().join("started"), "");
    }
}

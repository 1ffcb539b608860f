use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use super::*;

#[test]
fn a_commit_is_its_parent_plus_the_matches_less_deletions() {
    let mut run = Run::new();
    run.sh("echo 1 > a.md; echo 1 > gone.md; echo 1 > frozen.md; echo 1 > other.txt");
    let first = run.save(&["*.md"]);
    run.sh(
        "echo 2 > a.md; rm gone.md; echo 2 > frozen.md; echo 2 > new.md; echo '*.md' > .gitignore",
    );
    let second = run.save(&["*.md", "!frozen.md"]);
    assert_eq!(run.files_of(&first), ["a.md=1", "frozen.md=1", "gone.md=1"]);
    assert_eq!(run.files_of(&second), ["a.md=2", "frozen.md=1"]);

    let third = run.save(&[]);
    assert_ne!(third, second);
    assert_eq!(run.files_of(&third), run.files_of(&second));
    let head = run.checkpoints.store.repository.head().unwrap();
    assert_eq!((head.name_bytes(), sha(head.target().unwrap())), (BRANCH.as_bytes(), third));
}

#[test]
fn whatever_the_agent_left_comes_back_byte_for_byte() {
    let mut run = Run::new();
    run.write_oddities();
    let expected = contents(&run.layout.workspace());
    run.sh("mkfifo pipe");
    let saved = run.save(&["**"]);
    fs::remove_dir_all(run.layout.workspace()).unwrap();
    let nothing = run.save(&["**"]);
    assert_eq!(run.files_of(&nothing), [""; 0]);
    run.reopen();
    run.roll_back(&saved);
    assert!(contents(&run.layout.workspace()) == expected);
}

#[test]
fn a_recorded_file_is_never_read_through_a_link() {
    let mut run = Run::new();
    run.write("d/a", "ours");
    run.save(&["d/a"]);
    write(&run.outside("other").join("a"), "secret");
    run.sh("rm -r d; ln -s ../../other d");
    let saved = run.save(&["d/a"]);
    assert_eq!(run.files_of(&saved), [""; 0]);
}

#[test]
fn a_change_is_seen_even_if_size_and_time_stay_the_same() {
    let mut run = Run::new();
    let fixed = SystemTime::now() - Duration::from_secs(3600);
    for round in 10..30 {
        run.write("a", round.to_string());
        fs::File::open(run.path("a")).unwrap().set_modified(fixed).unwrap();
        if round % 5 == 0 {
            // Old enough for the cache to trust.
            std::thread::sleep(Duration::from_millis(50));
        }
        let saved = run.save(&["a"]);
        assert_eq!(run.files_of(&saved), [format!("a={round}")]);
    }
}

#[test]
fn many_objects_make_one_pack_and_a_few_make_none() {
    let mut run = Run::new();
    (0..300).for_each(|n| {
        run.write(format!("d{}/f{n}", n % 20), (n % 250).to_string().repeat(n % 250))
    });
    let expected = contents(&run.layout.workspace());
    let first = run.save(&["**"]);
    assert_eq!((run.count_in_store(".pack"), run.count_in_store("")), (1, 2 + 2));

    run.write("d7/f7", "changed");
    run.save(&["**"]);
    assert_eq!((run.count_in_store(".pack"), run.count_in_store("")), (1, 4 + 4));
    run.sh("rm -r d*");
    run.roll_back(&first);
    assert!(contents(&run.layout.workspace()) == expected);
}

#[test]
fn what_cannot_be_read_keeps_its_last_content() {
    let mut run = Run::new();
    run.sh("mkdir d; echo 1 > a; echo 1 > d/b");
    run.save(&["**"]);
    run.sh("echo 2 > a; echo 2 > d/b; chmod 0 a d");
    // Permissions do not stop root.
    let text = if fs::read(run.path("a")).is_ok() { 2 } else { 1 };
    let saved = run.save(&["**"]);
    fs::set_permissions(run.path("d"), fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!(run.files_of(&saved), [format!("a={text}"), format!("d/b={text}")]);
}

#[test]
fn files_that_come_and_go_during_a_save_do_not_fail_it() {
    let mut run = Run::new();
    run.write("steady", "1");
    let workspace = run.layout.workspace();
    let (stop, stopped) = std::sync::mpsc::channel::<()>();
    let churn = std::thread::spawn(move || {
        while stopped.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty) {
            write(&workspace.join("x/y"), "2");
            fs::remove_dir_all(workspace.join("x")).unwrap();
            write(&workspace.join("x"), "3");
            fs::remove_file(workspace.join("x")).unwrap();
        }
    });
    for _ in 0..30 {
        let saved = run.save(&["**"]);
        let files = run.files_of(&saved);
        assert!(files[0] == "steady=1" && files.len() <= 2, "{files:?}");
    }
    drop(stop);
    churn.join().unwrap();
}

#[test]
fn an_unknown_parent_or_a_bad_ref_is_refused() {
    let mut run = Run::new();
    let (initial, unknown, globs) =
        (run.checkpoints.initial(), Sha::from("1".repeat(40)), &globs(&[]));
    assert!(!run.checkpoints.contains(&unknown) && !run.checkpoints.contains(&initial[..8].into()));
    for (reference, parent) in [(BRANCH, &unknown), ("refs/../../x", &initial), ("HEAD", &initial)]
    {
        assert!(
            run.checkpoints
                .save(Save { reference, parent, globs, unignored: &[], message: "" })
                .is_err()
        );
    }
}

use std::os::unix::fs::MetadataExt;

use super::*;

#[test]
fn restores_the_target_and_removes_only_within_the_scope() {
    let mut run = Run::new();
    run.sh("echo 1 > a.md; echo 1 > same.md; echo 1 > private.md; chmod 600 private.md");
    let target = run.save(&["**/*.md"]);
    run.sh("rm a.md; echo 2 > private.md; mkdir -p d/e; echo 2 > d/e/new.md; echo 2 > notes.txt");
    let inode = fs::metadata(run.path("same.md")).unwrap().ino();
    let snapshot = run.snapshot();
    run.write("later.md", "3");
    for _ in 0..2 {
        let scope = Scope::Matching(&globs(&["**/*.md"]));
        assert_eq!(run.checkpoints.restore(&target, scope, &snapshot).unwrap().len(), 0);
        assert_eq!(
            run.files(),
            ["a.md=1", "later.md=3", "notes.txt=2", "private.md=1", "same.md=1"]
        );
    }
    assert!(!run.path("d").exists() && snapshot.branch.starts_with("recovery/20"));
    assert_eq!(fs::metadata(run.path("same.md")).unwrap().ino(), inode);
    assert_eq!(fs::metadata(run.path("private.md")).unwrap().mode() & 0o777, 0o600);
}

#[test]
fn reverting_gitignore_spares_what_it_protected_and_so_does_the_undo() {
    let mut run = Run::new();
    run.sh("touch .gitignore; echo 1 > a; echo 1 > b; echo 1 > c");
    let target = run.save(&["**"]);
    run.sh("printf 'data/\nb\nc' > .gitignore; echo 2 > b; rm c");
    run.sh("mkdir data; echo mine > data/x; echo 1 > data/y");
    let before = run.files();
    let snapshot = run.roll_back(&target);
    run.checkpoints.restore(&target, Scope::Everything, &snapshot).unwrap();
    assert_eq!(run.files(), [".gitignore=", "a=1", "b=1", "c=1", "data/x=mine", "data/y=1"]);

    run.write("since", "1");
    run.roll_back(&snapshot.sha);
    assert_eq!(run.files(), before);
}

#[test]
fn repositories_in_the_workspace_keep_their_refs_and_index() {
    let mut run = Run::new();
    run.sh("mkdir -p .git app/.git; echo 1 | tee .git/HEAD app/.git/index app/main > /dev/null");
    let target = run.save(&["**"]);
    assert_eq!(run.files_of(&target), ["app/main=1"]);
    run.sh("echo 2 | tee .git/HEAD app/.git/index app/.git/new app/main > /dev/null; mkdir app/.git/refs");
    let snapshot = run.roll_back(&target);
    assert_eq!(run.files(), [".git/HEAD=2", "app/.git/index=2", "app/.git/new=2", "app/main=1"]);
    run.checkpoints.remove_saved(Path::new("app"), &snapshot).unwrap();
    assert_eq!(run.files(), [".git/HEAD=2", "app/.git/index=2", "app/.git/new=2"]);
    assert!(run.path("app/.git/refs").is_dir());
}

#[test]
fn what_stands_in_the_way_is_replaced_and_kept_if_unsaved() {
    let mut run = Run::new();
    run.sh("mkdir d l locked; echo 1 | tee d/a l/a locked/a f g p s > /dev/null");
    let target = run.save(&["**"]);
    let expected = run.files();
    write(&run.outside("other").join("a"), "theirs");
    run.sh("rm -r d l f g p s; echo 2 > d; ln -s ../../other l; ln -s ../../other/a s; mkfifo p
            mkdir -p f/empty g; echo 2 | tee f/a g/a g/x.tmp locked/a > /dev/null; chmod 555 locked
            printf '*.tmp\nl\n' > .gitignore");
    let snapshot = run.snapshot();
    let scope = Scope::Matching(&globs(&[".gitignore"]));
    assert_eq!(run.checkpoints.restore(&target, scope, &snapshot).unwrap().len(), 3);
    assert_eq!(run.files(), expected);
    assert_eq!(run.replaced(), ["g/x.tmp=2", "l->../../other"]);
    assert_eq!(files_in(&run.outside("other")), ["a=theirs"]);
}

#[test]
fn a_link_in_place_of_the_workspace_is_not_followed() {
    let mut run = Run::new();
    run.write("a", "1");
    let target = run.save(&["**"]);
    write(&run.outside("other").join("a"), "theirs");
    run.sh("cd ..; rm -r agentRoot; ln -s ../other agentRoot");
    let snapshot = run.roll_back(&target);
    assert_eq!(run.files_of(&snapshot.sha), [""; 0]);
    assert_eq!(run.files(), ["a=1"]);
    assert_eq!(files_in(&run.outside("other")), ["a=theirs"]);
}

#[test]
fn removing_a_rigs_copy_spares_unsaved_files_and_the_parent() {
    let mut run = Run::new();
    run.sh("mkdir -p p/kit/empty q/kit; echo '*.tmp' > .gitignore; touch p/kit/a q/kit/a q/kit/b.tmp q/kit2");
    let snapshot = run.snapshot();
    for path in ["./p/kit/", "q/kit", "absent"] {
        run.checkpoints.remove_saved(Path::new(path), &snapshot).unwrap();
    }
    assert_eq!(run.files(), [".gitignore=*.tmp", "q/kit/b.tmp=", "q/kit2="]);
    assert!(run.path("p").is_dir() && !run.path("p/kit").exists());
    assert!(run.checkpoints.remove_saved(Path::new("../agentRoot"), &snapshot).is_err());
}

#[test]
fn any_history_can_be_walked_back_across_restarts_and_then_undone() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut run = Run::new();
        let mut states = Vec::new();
        for _ in 0..6 {
            (0..6).for_each(|_| change_something(&run, &mut rng));
            states.push((run.save(&["**"]), contents(&run.layout.workspace())));
        }
        change_something(&run, &mut rng);
        let before = contents(&run.layout.workspace());
        let snapshot = run.snapshot();
        for (commit, expected) in states.iter().rev() {
            if rng.bool() {
                run.reopen();
            }
            run.checkpoints.restore(commit, Scope::Everything, &snapshot).unwrap();
            assert_eq!(&contents(&run.layout.workspace()), expected, "seed {seed}");
        }
        run.roll_back(&snapshot.sha);
        assert_eq!(contents(&run.layout.workspace()), before, "seed {seed}");
        assert_eq!(run.replaced(), [""; 0], "seed {seed}");
    }
}

/// Few names, so that files, folders and links keep taking each other's places.
pub fn change_something(run: &Run, rng: &mut fastrand::Rng) {
    let depth = rng.usize(1..=3);
    let path: PathBuf = (0..depth).map(|_| ["a", "a.b", "b"][rng.usize(..3)]).collect();
    let workspace = &run.checkpoints.workspace;
    workspace.make_folders(&path, |file| fs::remove_file(workspace.join(file))).unwrap();
    let full = workspace.join(&path);
    let _ = fs::remove_file(&full).or_else(|_| fs::remove_dir_all(&full));
    match rng.u8(..5) {
        0 => {}
        1 => std::os::unix::fs::symlink("b", full).unwrap(),
        choice => {
            write(&full, ["a", "b"][rng.usize(..2)]);
            let mode = if choice == 2 { 0o755 } else { 0o644 };
            fs::set_permissions(full, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
        }
    }
}

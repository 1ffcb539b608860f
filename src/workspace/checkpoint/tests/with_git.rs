use std::process::Command;

use super::*;

fn git(world: &World, work_tree: &Path, args: &[&str]) -> String {
    let output = Command::new("git")
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_DIR", world.layout.checkpoints())
        .env("GIT_WORK_TREE", work_tree)
        .current_dir(work_tree)
        .args(["-c", "user.name=Test", "-c", "user.email=test@localhost"])
        .args(args)
        .output()
        .unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && complaints.is_empty(), "git {args:?}: {complaints}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[test]
#[ignore = "needs git"]
fn git_verifies_the_store_and_checks_out_the_same_files() {
    let mut run = Run::new();
    let copy = run.outside("copy");
    assert_eq!(git(&run, &copy, &["fsck", "--strict"]), "");
    run.write_oddities();
    (0..100).for_each(|n| run.write(format!("many/{}/{n}", n % 9), "x".repeat(n * 40)));
    run.save(&["**"]);
    run.sh("rm .gitattributes; echo 2 > a");
    run.save(&["**"]);
    run.snapshot();

    assert_eq!(git(&run, &copy, &["fsck", "--strict", "--full"]), "");
    assert_eq!(
        git(&run, &copy, &["log", "--format=%an %s"]),
        "Hankweave completed:a\nHankweave completed:a\nHankweave Initial checkpoint setup\n"
    );
    git(&run, &copy, &["-c", "core.protectNTFS=false", "checkout", "-q", "run-1", "--", "."]);
    assert!(contents(&copy) == contents(&run.layout.workspace()));
}

#[test]
#[ignore = "needs git"]
fn a_store_that_git_made_and_packed_is_continued_and_restored() {
    let world = World::new();
    let workspace = world.layout.workspace();
    fs::create_dir_all(world.layout.checkpoints()).unwrap();
    git(&world, &workspace, &["init", "-q", "-b", "main"]);
    git(&world, &workspace, &["commit", "-q", "--allow-empty", "-m", "Initial checkpoint setup"]);
    let initial = git(&world, &workspace, &["rev-parse", "main"]);
    git(&world, &workspace, &["checkout", "-q", "-b", "run-1"]);
    world.sh("mkdir d; echo 1 > d/a; echo 1 > b");
    git(&world, &workspace, &["add", "."]);
    git(&world, &workspace, &["commit", "-q", "-m", "completed:a"]);
    git(&world, &workspace, &["gc", "-q"]);
    let theirs = Sha::from(git(&world, &workspace, &["rev-parse", "HEAD"]).trim());

    let mut run = Run::of(world);
    assert_eq!(&*run.checkpoints.initial(), initial.trim());
    run.saved.push(theirs.clone());
    run.sh("echo 2 > d/a; rm b");
    let ours = run.save(&["**"]);
    assert_eq!(git(&run, &workspace, &["rev-parse", "run-1"]).trim(), &*ours);
    run.roll_back(&theirs);
    assert_eq!(run.files(), ["b=1", "d/a=1"]);
    assert_eq!(git(&run, &workspace, &["fsck", "--strict"]), "");
}

#[test]
#[ignore = "needs git"]
fn git_reads_every_version_of_a_large_file_after_any_edits_are_packed() {
    let (mut run, mut random) = (Run::new(), fastrand::Rng::with_seed(1));
    let mut noise = |length| Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(length));
    let mut versions = vec![noise(400_000), noise(400_000)];
    let edits = [(0..0, 1), (9..70_000, 500), (100..100, 90_000), (200_000..200_001, 0), (5..6, 1)];
    for (range, length) in edits {
        let mut next = versions.last().unwrap().clone();
        next.splice(range, noise(length));
        versions.push(next);
    }
    let save = |version: &Vec<u8>| {
        run.write("a/large", version);
        run.checkpoints.take_image().unwrap();
        run.save(&["**"])
    };
    let commits: Vec<_> = versions.iter().map(save).collect();
    let stored = || crate::store::size_of_tree(&run.layout.checkpoints());
    let loose = stored();
    repack_large_files(&run.layout, &|| true).unwrap();
    assert_eq!(stored(), loose);
    repack_large_files(&run.layout, &|| false).unwrap();
    assert!(stored() < loose);

    // The first is like no other.
    let is_loose = |version: &Vec<u8>| {
        let blob = encoding::object_id(encoding::ObjectKind::Blob, version);
        batch::loose_path(&run.layout.checkpoints(), blob).exists()
    };
    assert!(is_loose(&versions[0]) && !versions[1..].iter().any(is_loose));
    let copy = run.outside("copy");
    assert_eq!(git(&run, &copy, &["fsck", "--strict", "--full", "--no-dangling"]), "");
    for (commit, version) in commits.iter().zip(versions) {
        git(&run, &copy, &["checkout", "-q", commit, "--", "."]);
        assert!(fs::read(copy.join("a/large")).unwrap() == version);
    }
}

//! Hanks from a git repository, which here is a folder.

use serde_json::json;

use crate::provider::Server;
use crate::pty::Pty;
use crate::world::{World, codon, done, step};

fn git(world: &World, line: &str) -> String {
    let mut command = world.command("git");
    command.args(["-C", "repo", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]);
    world.launch(command.args(line.split(' '))).wait().exits(0).stdout.trim().into()
}

/// Returns the commit, whose hank's rig writes `word`.
fn publish(world: &World, word: &str) -> String {
    let keys = json!({"rigSetup": [step(&format!("echo {word} > word"))], "outputFiles": [{"copy": ["word"]}]});
    world.write_json("repo/my hanks/hank.json", &json!({"hank": [codon("a", keys)]}));
    for line in ["init -q -b release/next", "add -A", "commit -qm Publish"] {
        git(world, line);
    }
    git(world, "rev-parse HEAD")
}

fn url(world: &World, reference: &str) -> String {
    format!("file://{}#{reference}/my hanks", world.path("repo").display())
}

#[test]
#[ignore = "needs git"]
fn a_branch_is_followed_and_a_commit_or_a_version_is_cached() {
    let server = Server::start([done().forever()]);
    let world = World::serving(&server, []);
    let run = |reference: &str| {
        world.run(&[
            &url(&world, reference),
            "data",
            "--headless",
            "-n",
            "-o",
            "out",
            "--overwrite-output",
        ])
    };
    let first = publish(&world, "one");
    git(&world, "tag -a v1.0.0 -m First");
    run("release/next").exits(0).prints("Cloned to cache").prints("a (rig): echo one > word");
    run("release/next").exits(0).prints("Using cached version");
    publish(&world, "two");
    for (reference, word) in
        [("release/next", "two\n"), ("v1.0.0", "one\n"), (&first[..8], "one\n")]
    {
        run(reference).exits(0);
        assert_eq!(world.read("out/word"), word, "{reference}");
    }
    run("nothing").exits(1).reports("no branch or tag \"nothing\"");

    std::fs::remove_dir_all(world.path("repo")).unwrap();
    assert!(!run("v1.0.0").exits(0).stderr.contains("WARNING"));
    run("release/next").exits(0).reports("may be out of date");
    run("other").exits(1).reports("Failed to fetch remote hank");
}

#[test]
#[ignore = "needs git"]
fn a_person_confirms_each_commit_once() {
    let server = Server::start([done().forever()]);
    let world = World::serving(&server, []);
    let start = || {
        let mut command = world.command(env!("CARGO_BIN_EXE_hankweave"));
        command.args([&url(&world, "release/next"), "data", "-n"]);
        Pty::spawn(command)
    };
    publish(&world, "one");
    let mut pty = start();
    pty.shows("echo one > word").shows("Run this hank?").press("n\r");
    pty.exits(1);
    assert!(world.managed_executions().is_empty());
    let mut pty = start();
    pty.shows("Run this hank?").press("y\r");
    pty.exits(0);
    assert!(!start().exits(0).transcript().contains("Run this hank?"));
    publish(&world, "two");
    start().shows("echo two > word").shows("Run this hank?");
}

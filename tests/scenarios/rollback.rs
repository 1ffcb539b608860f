//! Rolling back from the command line and on resume.

use serde_json::{Value, json};

use crate::provider::{Server, reply};
use crate::world::{World, codon, done, of_type, outline, shell, step};

/// Runs each codon's prompt as a shell command.
fn obedient_server() -> Server {
    Server::answering(
        |seen| if seen.follows_tool() { done() } else { shell(seen.last_user_text()) },
    )
}

fn doing(id: &str, command: &str, mut extra: Value) -> Value {
    extra["promptText"] = command.into();
    codon(id, extra)
}

fn roll_back(world: &World, target: &str) {
    world.run(&["--rollback", target, "-e", "exec"]).exits(0).reports("Rolled back to");
}

#[test]
fn a_rollback_into_a_loop_restores_files_and_archives_and_can_be_undone() {
    let server = obedient_server();
    let work = doing(
        "work",
        "echo $HANKWEAVE_ITERATION >> log.md; echo $HANKWEAVE_ITERATION > note-$HANKWEAVE_ITERATION.txt",
        json!({"checkpointedFiles": ["*.md"], "archiveOnSuccess": ["note-*.txt"]}),
    );
    let rounds = json!({"type": "loop", "id": "l", "name": "L", "terminateOn": {"type": "iterationLimit", "limit": 3}, "codons": [work]});
    let last = doing(
        "last",
        "touch last.md",
        json!({"rigSetup": [{"type": "copy", "copy": {"from": "data", "to": "kit"}}]}),
    );
    let world = World::serving(&server, [rounds, last]);
    world.execute(&[]).exits(0);
    let journaled = world.events().len();

    roll_back(&world, "work#1");
    assert_eq!(world.read("exec/agentRoot/log.md"), "0\n1\n");
    assert!(
        !world.exists("exec/agentRoot/note-2.txt")
            && !world.exists("exec/rigArchive/l-2/work-2/note-2.txt")
            && !world.exists("exec/agentRoot/last.md")
            && !world.exists("exec/agentRoot/kit")
    );
    let events = &world.events()[journaled..];
    assert_eq!(
        of_type(events, "rollback.started")[0]["codonsToProcess"],
        json!(["last", "work#2"])
    );
    assert_eq!(
        outline(events)[..12].join(" ").replace("rollback.", ""),
        "info started progress codonCheckpoint rigCleanup rigCleanup progress codonCheckpoint progress \
         codonCheckpoint T:RunStarted completed"
    );

    roll_back(&world, "undo");
    assert_eq!(world.read("exec/agentRoot/log.md"), "0\n1\n2\n");
    assert!(
        world.exists("exec/rigArchive/l-2/work-2/note-2.txt")
            && !world.exists("exec/agentRoot/note-2.txt")
    );
    assert!(world.exists("exec/agentRoot/kit/notes.txt"));
    world.execute(&[]).exits(0).prints("nothing to do");

    roll_back(&world, "work#0:completed");
    world.execute(&[]).exits(0);
    assert_eq!(world.read("exec/agentRoot/log.md"), "0\n1\n2\n");
    assert_eq!(world.attempts()[4..], ["work#1 completed", "work#2 completed", "last completed"]);
    world
        .run(&["--rollback", "nowhere", "-e", "exec"])
        .exits(1)
        .reports("nowhere is no codon or checkpoint");
}

#[test]
fn a_resume_keeps_what_an_earlier_codon_wrote_without_tracking() {
    let server = Server::start([
        shell("echo kept > a.md"),
        done(),
        shell("echo spoiled > a.md; touch b.md"),
        reply().refusal(),
        done(),
    ]);
    let world = World::serving(
        &server,
        [codon("a", json!({})), codon("b", json!({"checkpointedFiles": ["*.md"]}))],
    );
    world.execute(&[]).exits(1);
    world.execute(&[]).exits(0).reports("Recovery snapshot");
    assert_eq!(world.read("exec/agentRoot/a.md"), "kept\n");
    assert!(!world.exists("exec/agentRoot/b.md"));
}

#[test]
fn files_that_a_later_gitignore_hid_go_with_their_codon_and_come_back_with_an_undo() {
    let server = obedient_server();
    let all = || json!({"checkpointedFiles": ["**"]});
    let hiding = "echo data/ > .gitignore; mkdir data; echo precious > data/x";
    let world =
        World::serving(&server, [doing("a", "touch .gitignore", all()), doing("b", hiding, all())]);
    world.execute(&[]).exits(0);
    roll_back(&world, "a");
    assert_eq!(world.read("exec/agentRoot/.gitignore"), "");
    assert!(!world.exists("exec/agentRoot/data"));
    roll_back(&world, "undo");
    assert_eq!(world.read("exec/agentRoot/data/x"), "precious\n");
    assert_eq!(world.read("exec/agentRoot/.gitignore"), "data/\n");
}

#[test]
#[ignore = "needs git"]
fn the_commits_of_an_undone_codon_go_with_its_files() {
    let server = obedient_server();
    let commit = "git add -A && git -c user.name=t -c user.email=t@example.com commit -qm step";
    let first = format!(
        "git init -q && git init -q lib && echo 1 > lib/f.md && (cd lib && {commit}) && {commit}"
    );
    let second = format!("echo 2 > lib/f.md && (cd lib && {commit}) && {commit}");
    let tracked = || json!({"checkpointedFiles": ["**/*.md"]});
    let world =
        World::serving(&server, [doing("a", &first, tracked()), doing("b", &second, tracked())]);
    world.execute(&[]).exits(0);
    let git = |arguments: &[&str]| {
        String::from_utf8(world.command("git").args(arguments).output().unwrap().stdout).unwrap()
    };
    let repositories = || {
        ["exec/agentRoot", "exec/agentRoot/lib"].map(|at| {
            (
                git(&["-C", at, "log", "--oneline"]),
                std::fs::read(world.path(at).join(".git/index")).unwrap(),
            )
        })
    };
    let before = repositories();
    assert!(before.iter().all(|(log, _)| log.lines().count() == 2));
    roll_back(&world, "a");
    assert_eq!(world.read("exec/agentRoot/lib/f.md"), "1\n");
    assert!(repositories().iter().all(|(log, _)| log.lines().count() == 1));
    assert_eq!(git(&["-C", "exec/agentRoot/lib", "status", "--short"]), "");
    roll_back(&world, "undo");
    assert_eq!(repositories()[0], before[0]);
    assert_eq!(repositories()[1].0, before[1].0);
    let store = "--git-dir=exec/.hankweave/checkpoints/.hankweavecheckpoints";
    assert!(world.command("git").args([store, "fsck", "--strict"]).status().unwrap().success());
}

#[test]
fn a_repository_that_an_undone_rig_made_goes_whole_and_comes_back_with_an_undo() {
    let server = obedient_server();
    let clone = |name| {
        let run =
            format!("sleep 0.05; mkdir {name} {name}/.git && touch {name}/.git/HEAD {name}/f.md");
        json!({"checkpointedFiles": ["**/*.md"], "rigSetup": [step(&run)]})
    };
    let world = World::serving(
        &server,
        [doing("a", "true", clone("kept")), doing("b", "true", clone("repo"))],
    );
    let has = |path: &str| world.exists(&format!("exec/agentRoot/{path}"));
    world.execute(&[]).exits(0);
    let end_of_b =
        world.state()["runs"][0]["codons"][1]["completionCheckpoint"].as_str().unwrap().to_owned();
    roll_back(&world, "a");
    assert!(has("kept/.git/HEAD") && has("kept/f.md") && !has("repo"));
    roll_back(&world, "undo");
    assert!(has("repo/.git/HEAD") && has("repo/f.md"));
    roll_back(&world, "undo");
    assert!(has("kept/.git/HEAD") && !has("repo"));
    roll_back(&world, &end_of_b);
    assert!(has("repo/.git/HEAD") && has("repo/f.md"));
    world.execute(&["--from", "b"]).exits(0);
}

#[test]
fn a_short_name_is_not_taken_for_a_commit() {
    let server = obedient_server();
    let world = World::serving(&server, [doing("only", "true", json!({}))]);
    world.execute(&[]).exits(0);
    let sha =
        world.state()["runs"][0]["codons"][0]["completionCheckpoint"].as_str().unwrap().to_owned();
    world
        .run(&["--rollback", &sha[..1], "-e", "exec"])
        .exits(1)
        .reports("is no codon or checkpoint");
    roll_back(&world, &sha[..4]);
}

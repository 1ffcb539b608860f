//! An execution inside the user's repository, and the environment of its commands.

use serde_json::json;

use super::{sh, with_git_identity};
use crate::trial::{Trial, bash};
use crate::world::step;

const SHOW: &str = r#"echo "$PAGER $GIT_PAGER $EDITOR $GIT_EDITOR $GIT_TERMINAL_PROMPT [$GIT_ASKPASS$SSH_ASKPASS$GIT_DIR$GIT_WORK_TREE$GIT_INDEX_FILE] $GIT_CEILING_DIRECTORIES""#;

fn assert_unattended(on_claude_code: bool) {
    let mut trial = Trial::of(json!({
        "rigSetup": [step(&format!("{SHOW} > rig"))],
        "verify": [{"run": format!("{SHOW} > check")}],
    }));
    let names = "PAGER GIT_PAGER EDITOR GIT_EDITOR GIT_ASKPASS SSH_ASKPASS GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE";
    names.split(' ').for_each(|name| _ = trial.world.set(name, "users"));
    let trial = if on_claude_code { trial.on_claude_code() } else { trial };
    trial.calls(&[], [bash(&format!("{SHOW} > agent"))]);
    let execution = trial.world.path("exec");
    let expected = format!(
        "cat cat true true 0 [] {}:{}\n",
        execution.display(),
        execution.parent().unwrap().display()
    );
    for file in ["rig", "agent", "check"] {
        assert_eq!(trial.world.read(&format!("exec/agentRoot/{file}")), expected, "{file}");
    }
}

#[test]
fn every_command_gets_an_environment_for_unattended_work() {
    assert_unattended(false);
}

#[test]
#[ignore = "needs Claude Code"]
fn so_do_the_commands_of_claude_code() {
    assert_unattended(true);
}

#[test]
fn a_hank_can_still_ask_for_such_a_variable() {
    let mut trial = Trial::of(json!({"env": {"EDITOR": "codons"}}));
    let mut hank: serde_json::Value = serde_json::from_str(&trial.world.read("hank.json")).unwrap();
    hank["requirements"] = json!({"env": ["GIT_ASKPASS"]});
    trial.world.write_json("hank.json", &hank);
    trial.world.set("GIT_ASKPASS", "users").set("HANKWEAVE_PAGER", "overlays");
    let [shown] = trial.calls(&[], [bash("echo $EDITOR $GIT_ASKPASS $PAGER")]);
    shown.gives("codons users overlays");
}

#[test]
#[ignore = "needs git"]
fn git_does_not_reach_from_the_execution_to_the_users_repository_or_back() {
    let mut trial = Trial::of(json!({}));
    with_git_identity(&trial.world);
    sh(
        &trial.world,
        "git init -q; git add -A; git commit -qm users; echo edit >> outside/kept.txt",
    );
    let repository = trial.world.path(".git");
    trial.world.set("GIT_DIR", repository);
    let undo = "git add -A; git commit -qm agents; git reset --hard HEAD~1";
    let [here, above, in_data, own] = trial.calls(
        &[],
        [
            bash(&format!("touch work.txt; {undo}")),
            bash(&format!("cd ..; {undo}")),
            bash(&format!("(cd read_only_data_source; {undo})")),
            bash("git init -q; git add work.txt; git commit -qm own; git commit --amend -q; git log --format=%s"),
        ],
    );
    [here, above, in_data].iter().for_each(|it| it.fails("not a git repository"));
    own.gives("own");
    trial.world.unset("GIT_DIR");
    assert_eq!(trial.world.read("outside/kept.txt"), "kept\nedit\n");
    let staged = sh(&trial.world, "git clean -fdq; git add -A; git status -s; git log --format=%s");
    assert_eq!(staged, "M  outside/kept.txt\nusers\n");
    assert!(
        trial.world.exists("exec/agentRoot/work.txt")
            && trial.world.exists("exec/.hankweave/facts.jsonl")
    );
}

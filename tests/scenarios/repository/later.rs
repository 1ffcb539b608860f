//! Retries, rollbacks, edits, and people who go on working in their repository.

use serde_json::json;

use super::{Project, doing};
use crate::world::wait_until;

#[test]
#[ignore = "needs git"]
fn a_retry_begins_without_the_commits_of_the_try_before() {
    let run = "touch file; git add .; git commit -qm Try; test -e ~/tried || ! touch ~/tried";
    let project = Project::new([json!({"type": "command", "id": "a", "run": run,
        "onFailure": "retry", "retryConfig": {"maxAttempts": 2, "delayMs": 0}})]);
    project.fix(&[]).exits(0).reports("Retrying");
    assert_eq!(project.subjects("main..fix"), "Try");
}

#[test]
#[ignore = "needs git"]
fn the_branch_follows_edits_and_rollbacks_unless_someone_has_taken_it_over() {
    let project = Project::new([doing("a", "touch a"), doing("b", "touch b")]);
    let edit = |second: &str| {
        project.world.write_hank(json!([doing("a", "touch a"), doing("b", second)]));
        project.fix(&["-y"])
    };
    project.fix(&[]).exits(0);
    let first = project.git("rev-parse fix");
    edit("touch c").exits(0);
    assert_eq!(project.subjects("main..fix"), "Codon b; Codon a");
    assert_eq!(project.git("diff --name-only main fix"), "a\nc");
    assert_eq!(project.git("rev-parse fix~"), project.git(&format!("rev-parse {first}~")));

    let second = project.git("rev-parse fix");
    project.fix(&["--rollback", "a"]).exits(0);
    assert_eq!(project.sh("git -C exec/agentRoot log -1 --format=%s"), "Codon a");
    project.fix(&["--rollback", "undo"]).exits(0).reports("Branch:     fix");
    assert_eq!(project.git("rev-parse fix"), second);

    project.git("switch -q fix");
    edit("touch d").exits(1).reports("it is checked out");
    project.sh("cd app; git commit --allow-empty -qm Mine; git switch -q main");
    project.fix(&[]).exits(1).reports("someone else has made or moved it");
    assert_eq!(project.subjects("main..fix"), "Mine; Codon b; Codon a");

    let requests = project.server.requests().len();
    project.run(&["-e", "exec", "--branch", "other"]).exits(0);
    assert_eq!(project.git("diff --name-only main other"), "a\nd");
    assert_eq!(project.server.requests().len(), requests);
}

#[test]
#[ignore = "needs git"]
fn a_branch_whose_work_an_edit_takes_back_is_removed() {
    let project = Project::new([doing("a", "touch a")]);
    project.fix(&[]).exits(0);
    project.world.write_hank(json!([doing("a", "true")]));
    project.fix(&["-y"]).exits(0).reports("there is no branch");
    assert_eq!(project.git("branch --list fix"), "");
}

#[test]
#[ignore = "needs git"]
fn an_unfinished_run_keeps_to_its_clone_and_a_finished_one_is_not_passed_off_as_current() {
    let mut gated = doing("b", "touch b");
    gated["requireApproval"] = true.into();
    let project = Project::new([doing("a", "touch a"), gated]);
    project.run(&["--branch", "fix"]).exits(75);
    assert_eq!(project.git("branch --list fix"), "");
    // Even the commit that was cloned is gone.
    project.sh("cd app; git tag -d v1; git commit --amend -qm reworded; echo more >> a.txt
        git reflog expire --expire=now --all; git gc -q --prune=now");
    let before = project.snapshot();
    project.run(&["--approve", "b"]).exits(0).prints("keeps to what it cloned");
    project.assert_only_gained(&before, &["fix"]);
    assert_eq!(project.subjects("fix"), "Codon b; Codon a; second; first");
    assert_eq!((project.world.managed_executions().len(), project.server.requests().len()), (1, 4));

    project.git("commit -qam third");
    project.run(&["--branch", "fix"]).exits(1).reports("has a branch fix already");
    project.run(&["--branch", "again", "--approve", "b"]).exits(0);
    assert_eq!(project.subjects("again"), "Codon b; Codon a; third; reworded; first");
}

#[test]
#[ignore = "needs git"]
fn work_in_the_repository_during_a_run_does_not_disturb_it() {
    let wait = "touch ~/began new; until test -e ~/go; do sleep 0.05; done";
    let project = Project::new([doing("a", wait)]);
    let running = project.world.spawn(&["hank.json", "app", "--headless", "--branch", "fix"]);
    wait_until("the agent", || project.world.exists("../home/began").then_some(()));
    project.sh("cd app; git switch -qc other; echo x >> a.txt; git commit -qam x; touch y ~/go");
    running.wait().exits(0);
    assert_eq!(project.subjects("fix"), "Codon a; second; first");
}

#[test]
#[ignore = "needs git"]
fn an_execution_stays_the_kind_that_it_was_made() {
    let project = Project::new([doing("a", "touch a")]);
    project.fix(&[]).exits(0);
    project.run(&["-e", "exec", "--forget", "branch"]).exits(1).reports("without a branch");
    project.run(&["-e", "plain"]).exits(0);
    project.run(&["-e", "plain", "--branch", "b"]).exits(1).reports("is no clone");
    let flags = ["-e", "plain", "--branch", "b", "-n", "-f", "--no-wipe"];
    project.run(&flags).exits(1).reports("the workspace holds");
    assert!(project.world.exists("plain/agentRoot/a"));
}

#[test]
#[ignore = "needs git"]
fn a_branch_that_is_being_rebased_is_not_moved() {
    let project = Project::new([doing("a", "touch a")]);
    project.fix(&[]).exits(0);
    let first = project.git("rev-parse fix");
    project
        .sh("cd app; git checkout -q fix; GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi main");
    project.world.write_hank(json!([doing("a", "touch c")]));
    project.fix(&["-y"]).exits(1).reports("it is checked out");
    assert_eq!(project.git("rev-parse fix"), first);
}

#[test]
#[ignore = "needs git"]
fn pruning_spares_an_execution_whose_commits_no_ref_reaches() {
    let project = Project::new([doing("a", "touch a")]);
    project.run(&["--branch", "fix"]).exits(0);
    let commit = project.git("rev-parse fix");
    let left_by_pruning = || {
        project.world.run(&["prune", "--keep", "0", "-y"]).exits(0);
        project.world.managed_executions().len()
    };
    project.git("branch -D fix");
    assert_eq!(left_by_pruning(), 1);
    project.git(&format!("merge -q --no-ff -m Merge {commit}"));
    assert_eq!(left_by_pruning(), 0);
}

#[test]
#[ignore = "needs git"]
fn pruning_spares_an_execution_with_outputs_that_its_branch_lacks() {
    let prepared =
        json!({"copy": ["a"], "beforeCopy": [{"type": "command", "command": {"run": "true"}}]});
    for (outputs, left) in [(json!("a"), 0), (json!("a.log"), 1), (prepared, 1)] {
        let mut step = doing("a", "touch a a.log");
        step["outputFiles"] = json!([outputs]);
        let project = Project::new([step]);
        let left_after = |flags: &[&str]| {
            project.run(&[&["--branch", "fix"], flags].concat()).exits(0);
            project.world.run(&["prune", "--keep", "0", "-y"]).exits(0);
            project.world.managed_executions().len()
        };
        assert_eq!(left_after(&[]), left, "{outputs}");
        assert!(left == 0 || left_after(&["-o", "out"]) == 0, "{outputs}");
    }
}

#[test]
#[ignore = "needs git and Chromium"]
fn the_page_leads_with_the_branch_or_says_that_there_is_none() {
    for (work, outcome) in [("touch a", "Branch fix"), ("true", "there is no branch")] {
        let project = Project::new([doing("a", work)]);
        project.fix(&[]).exits(0);
        let mut viewer = project.world.spawn(&["--view", "-e", "exec"]);
        let mut page = crate::browser::Browser::open(&project.world, viewer.page_port(), "/");
        page.sees(".outcome", outcome);
        page.sees(".outcome h2", "Completed");
        assert!(page.faults.is_empty(), "{:?}", page.faults);
    }
}

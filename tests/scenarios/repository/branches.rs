//! Steps with branches in a clone.

use serde_json::json;

use super::{Project, doing};
use crate::branches::{for_each, numbers, parallel};

#[test]
#[ignore = "needs git"]
fn what_branches_hand_back_is_committed_and_their_index_is_not() {
    let attempt = doing("try", "echo <%item%> > a.txt; git commit -qam 'Try <%item%>'");
    let project = Project::new([
        parallel(&[("c", "echo c > c.txt"), ("d", "git log --format=%s > d.txt")], json!({})),
        for_each(numbers(2), json!([attempt]), json!({"pick": {"run": "cat a.txt"}})),
        doing("all", "git add -A"),
    ]);
    let before = project.snapshot();
    project.fix(&[]).exits(0);
    assert_eq!(project.files("fix"), ".gitignore a.txt b.txt c.txt d.txt");
    assert_eq!(project.subjects("main..fix"), "Try 2; both");
    assert_eq!(project.git("show fix:d.txt"), "second\nfirst");
    project.assert_only_gained(&before, &["fix"]);
}

#[test]
#[ignore = "needs git"]
fn the_trials_of_a_forked_clone_start_as_it_did_and_leave_its_branch_alone() {
    let look = "git log --format=%s -1 > seen; ls >> seen";
    let project = Project::new([doing("a", "echo 1 >> a.txt"), doing("look", look)]);
    project.fix(&[]).exits(0);
    let before = project.snapshot();
    let fork = ["--compare", "haiku", "--trials", "1", "--from", "look", "-e", "exec", "--json"];
    let status: serde_json::Value =
        serde_json::from_str(&project.run(&fork).exits(0).stdout).unwrap();
    let trial = status["models"][0]["executions"][0].as_str().unwrap();
    let seen = std::fs::read_to_string(format!("{trial}/agentRoot/seen")).unwrap();
    assert_eq!(seen, "Codon a\na.txt\nb.txt\nseen\n");
    project.assert_only_gained(&before, &[]);
}

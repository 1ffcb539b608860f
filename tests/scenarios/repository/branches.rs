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

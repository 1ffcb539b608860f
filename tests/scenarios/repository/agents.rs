//! What agents do with git in the clone.

use serde_json::json;

use super::{Project, doing};

#[test]
#[ignore = "needs git"]
fn hooks_filters_and_settings_in_the_clone_or_the_source_never_run() {
    let plant = r#"printf '#!/bin/sh\ntouch ~/ran\n' > .git/evil; chmod +x .git/evil
        for hook in pre-commit post-commit post-checkout reference-transaction post-index-change
        do mkdir -p .git/hooks; cp .git/evil .git/hooks/$hook; done
        git config core.fsmonitor $PWD/.git/evil"#;
    let more = r#"git config filter.x.clean $PWD/.git/evil; git config diff.x.textconv $PWD/.git/evil
        git config core.worktree ~; touch ~/private .git/index.lock; echo '* filter=x diff=x' > .gitattributes"#;
    let project = Project::new([doing("a", &format!("{plant}\n{more}"))]);
    project.sh(&format!("cd app; {plant}"));
    project.fix(&[]).exits(0);
    project.world.run(&["--diff", "-e", "exec"]).exits(0).prints("+* filter=x");
    assert!(!project.world.exists("../home/ran"));
    assert_eq!(project.files("fix"), ".gitattributes .gitignore a.txt b.txt");
}

#[test]
#[ignore = "needs git"]
fn a_push_goes_nowhere_and_a_git_folder_that_leads_elsewhere_is_not_written_through() {
    let pushes = "touch new; git add .; git commit -qm Own; git push; git push origin HEAD:main";
    for (command, cause) in [
        ("rm -rf .git; ln -s ../../app/.git .git", "removed or replaced"),
        ("rm -rf .git; echo gitdir: ../../app/.git > .git", "removed or replaced"),
        ("rm -rf .git/refs; ln -s ../../../app/.git/refs .git/refs", ".git/refs leads out"),
        ("echo ../../../app/.git > .git/commondir", ".git/commondir leads out"),
    ] {
        let project = Project::new([doing("a", &format!("{pushes}; touch more; {command}"))]);
        let before = project.snapshot();
        project.fix(&[]).exits(1).reports(cause);
        project.assert_only_gained(&before, &[]);
        project.world.write_hank(json!([doing("a", "touch sound")]));
        project.fix(&["--from", "a"]).exits(0);
        assert_eq!(project.git("diff --name-only main fix"), "sound");
    }
}

#[test]
#[ignore = "needs git"]
fn the_data_is_there_only_for_a_hank_that_names_it_and_is_in_no_commit() {
    let project = Project::new([doing("a", "ls > listing")]);
    project.sh("echo ignored > app/x.log");
    project.run(&["--branch", "plain"]).exits(0);
    assert_eq!(project.git("show plain:listing"), "a.txt\nb.txt\nlisting");

    let forced = "cp read_only_data_source/x.log copy; git add -f .; git commit -qm Forced
        git commit --allow-empty -qm After; touch last";
    project.world.write_hank(json!([doing("a", forced)]));
    project.fix(&[]).exits(0);
    assert_eq!(project.subjects("main..fix"), "Codon a; After; Forced");
    assert_eq!(project.git("log --format= --name-only main..fix"), "last\ncopy");
    assert_eq!(project.git("show fix:copy"), "ignored");
}

#[test]
#[ignore = "needs git"]
fn the_branch_is_wherever_the_agent_left_head_with_the_files_of_its_repositories() {
    let project = Project::new([
        doing("a", "git switch -qc mine; git init -q lib; touch lib/f lib/x.log"),
        doing("b", "git switch -q --detach; echo more > lib/f; touch lib/g"),
    ]);
    project.fix(&[]).exits(0);
    assert_eq!(project.subjects("main..fix"), "Codon b; Codon a");
    assert_eq!(project.files("fix"), ".gitignore a.txt b.txt lib/f lib/g");
    assert_eq!(project.git("branch --format='%(refname:short)'"), "fix\nmain");
}

#[test]
#[ignore = "needs git"]
fn a_merge_is_left_for_a_later_step_to_finish_and_half_of_one_makes_no_branch() {
    let merge = json!({"type": "command", "id": "merge", "run": "! git merge origin/other"});
    let project = Project::new([merge.clone()]);
    project.sh("cd app; git switch -qc other; echo 1 > a.txt; git commit -qam theirs
        git switch -q main; echo 2 > a.txt; git commit -qam ours");
    project.fix(&[]).exits(1).reports("(Merge) was left unfinished");
    project.world.write_hank(json!([merge, doing("b", "echo 3 > a.txt; git commit -qam Merged")]));
    project.fix(&["-y"]).exits(0);
    assert_eq!(project.git("rev-parse fix^1 fix^2"), project.git("rev-parse main other"));
}

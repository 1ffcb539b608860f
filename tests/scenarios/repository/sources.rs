//! The repositories that people have. Each works, or is refused by name.

use super::{Project, doing};

#[test]
#[ignore = "needs git"]
fn uncommitted_work_comes_along_as_git_would_add_it() {
    let project = Project::new([doing("a", "echo new > new.txt; touch made.swp")]);
    project.sh("mkdir -p ~/.config/git; echo '*.swp' > ~/.config/git/ignore; cd app
        echo c > c.txt; echo d > d; echo k > kept.log; git add -f .; git commit -qm third
        echo staged >> a.txt; git add a.txt; echo unstaged >> a.txt; rm b.txt
        rm d; mkdir d; echo e > 'd/é ü'; ln -s a.txt link; echo x > run.sh; chmod +x run.sh
        echo f > forced.log; git add -f forced.log; touch ignored.log mine.swp local
        echo local >> .git/info/exclude
        git update-index --skip-worktree c.txt; echo private > c.txt
        git init -q inner; touch inner/file; mkdir out; touch out/earlier");
    let before = project.snapshot();
    let run = project.fix(&["-o", "app/out"]).exits(0);
    run.prints("7 uncommitted file(s) come along as a first commit")
        .prints("do not come along: inner");
    project.assert_only_gained(&before, &["fix"]);
    assert_eq!(project.subjects("main..fix"), "Codon a; Uncommitted work");
    assert_eq!(project.git("diff --name-only fix~ fix"), "new.txt");
    project.sh("cd app; rm -rf inner out; git add -A");
    assert_eq!(project.git("write-tree"), project.git("rev-parse 'fix~^{tree}'"));
    let store = "git --git-dir exec/.hankweave/checkpoints/.hankweavecheckpoints";
    assert_eq!(project.sh(&format!("{store} show HEAD:kept.log HEAD:new.txt")), "k\nnew");
}

#[test]
#[ignore = "needs git"]
fn an_execution_and_a_log_inside_the_repository_are_in_no_commit() {
    let project = Project::new([doing("a", "touch new")]);
    let command = format!(
        "cd app; {} ../hank.json . --branch fix -e runs/one --json > status.json",
        env!("CARGO_BIN_EXE_hankweave")
    );
    project.sh(&format!("({command}); ({command})"));
    assert_eq!(project.files("fix"), ".gitignore a.txt b.txt new");
    assert_eq!(project.server.requests().len(), 2);
}

#[test]
#[ignore = "needs git"]
fn line_endings_follow_the_attributes_and_the_users_settings() {
    let project =
        Project::new([doing("a", r"grep -c $'\r' x.bat > count; printf 'b\r\n' >> x.bat")]);
    project.sh(r"git config --global core.autocrlf true; cd app
        echo '*.bat text eol=crlf' > .gitattributes; printf 'a\r\n' > x.bat; git add .; git commit -qm bat
        rm a.txt b.txt; git checkout -q .; printf 'more\r\n' >> a.txt");
    assert_eq!(project.world.read("app/b.txt"), "two\r\n");
    project.fix(&[]).exits(0).prints("1 uncommitted file(s)");
    assert_eq!(project.git("show fix:a.txt fix:x.bat fix:count"), "one\nmore\na\nb\n1");
    assert_eq!(project.git("diff --name-only main fix"), "a.txt\ncount\nx.bat");
}

#[test]
#[ignore = "needs git"]
fn worktrees_and_shallow_bare_shared_sparse_and_detached_repositories_work() {
    for (make, history) in [
        ("git -C first worktree add -q ../app", "second; first"),
        ("git clone -q --depth 1 file://$PWD/first app", "second"),
        ("git clone -q --bare first app", "second; first"),
        ("git clone -q --shared first app", "second; first"),
        (
            "git clone -q first app; git -C app sparse-checkout set --no-cone /a.txt",
            "second; first",
        ),
        ("git clone -q first app; git -C app checkout -q HEAD~; git -C app gc -q", "first"),
    ] {
        let project = Project::new([doing("a", "git log --format=%s > history; git fsck")]);
        project.sh(&format!("mv app first; {make}"));
        project.run(&["--branch", "fix/é"]).exits(0);
        assert_eq!(project.subjects("fix/é"), format!("Codon a; {history}"), "{make}");
        assert_eq!(project.git("show fix/é:history").replace('\n', "; "), history);
        assert_eq!(project.git("diff --name-only HEAD fix/é"), "history");
        project.git("fsck --full");
    }
}

#[test]
#[ignore = "needs git"]
fn commits_are_the_users_as_git_knows_them_and_need_no_identity() {
    let project = Project::new([doing("a", "git commit --allow-empty -qm Own; touch new")]);
    project.git("config --remove-section user");
    project.run(&["--branch", "one"]).exits(0);
    assert_eq!(project.git("log -2 --format=%ae one"), ["hankweave@localhost"; 2].join("\n"));
    project.sh(
        "git config --global user.email home@example.com; git config --global commit.gpgSign true
        git config -f ~/work user.email work@example.com
        git config --global \"includeIf.gitdir:$PWD/app/.path\" '~/work'",
    );
    project.run(&["--branch", "two", "-n"]).exits(0);
    assert_eq!(project.git("log -2 --format=%ae two"), ["work@example.com"; 2].join("\n"));
}

#[test]
#[ignore = "needs git"]
fn what_cannot_work_is_refused_by_name_before_anything_is_spent() {
    for (set_up, cause) in [
        ("git branch fix", "has a branch fix already"),
        ("git branch fix/1; git pack-refs --all", "has a branch fix/1, so git allows none"),
        ("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),lib", "a submodule, lib"),
        ("echo '*.psd filter=lfs -text' > .gitattributes", "uses Git LFS"),
        (
            "echo '* filter=crypt' > .gitattributes; git add .; git config filter.crypt.clean cat",
            "filter crypt",
        ),
        ("git config remote.origin.promisor true", "partial clone"),
        ("git update-index --split-index", "A split or a sparse index"),
        ("rm -rf .git; git init -q --object-format=sha256", "SHA-256"),
        ("mv .git ..", "is a subfolder"),
        (
            "echo 1 > a.txt; git stash -q; echo 2 > a.txt; git commit -qam 2; ! git stash pop",
            "conflicts",
        ),
    ] {
        let project = Project::new([doing("a", "touch new")]);
        project.sh(&format!("cd app; {set_up}"));
        project.fix(&["--validate"]).exits(1).reports(cause);
        project.fix(&[]).exits(1).reports(cause);
        assert!(!project.world.exists("exec") && project.server.requests().is_empty(), "{cause}");
    }
}

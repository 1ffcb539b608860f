//! A repository in, a branch out. The `git` program sets up each repository and judges the result.

mod agents;
mod branches;
mod example;
#[cfg(debug_assertions)]
mod kills;
mod later;
mod sources;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::provider::Server;
use crate::world::{Output, World, codon, obedient};

/// A world with the repository `app`, whose `main` has two commits.
struct Project {
    world: World,
    server: Server,
}

/// A codon whose agent runs `command`.
fn doing(id: &str, command: &str) -> Value {
    codon(id, json!({"promptText": format!("${command}")}))
}

impl Project {
    fn new(steps: impl IntoIterator<Item = Value>) -> Self {
        Self::served_by(obedient(), steps)
    }

    fn served_by(server: Server, steps: impl IntoIterator<Item = Value>) -> Self {
        let project = Self::around(World::serving(&server, steps), server);
        project.sh("git init -q -b main app; cd app
            git config user.name 'Zoë Test'; git config user.email zoe@example.com
            echo one > a.txt; echo '*.log' > .gitignore; git add .; git commit -qm first
            echo two > b.txt; git add .; git commit -qm second; git tag -am tag v1");
        project
    }

    fn around(mut world: World, server: Server) -> Self {
        world.set("GIT_CONFIG_NOSYSTEM", "1").set("GIT_OPTIONAL_LOCKS", "0");
        Self { world, server }
    }

    /// What `script` prints, which must succeed.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let done = self.world.command("bash").args(["-ec", script]).output().unwrap();
        assert!(done.status.success(), "{script}: {}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8_lossy(&done.stdout).trim_end().into()
    }

    #[track_caller]
    fn git(&self, arguments: &str) -> String {
        self.sh(&format!("git -C app -c core.quotePath=false {arguments}"))
    }

    /// In a managed execution, unless `flags` name one.
    fn run(&self, flags: &[&str]) -> Output {
        self.world.run(&[&["hank.json", "app", "--headless"], flags].concat())
    }

    /// For the branch `fix`, in the execution `exec`.
    fn fix(&self, flags: &[&str]) -> Output {
        self.run(&[&["--branch", "fix", "-e", "exec"], flags].concat())
    }

    /// Newest first.
    #[track_caller]
    fn subjects(&self, branch: &str) -> String {
        self.git(&format!("log --format=%s {branch}")).replace('\n', "; ")
    }

    #[track_caller]
    fn files(&self, commit: &str) -> String {
        self.git(&format!("ls-tree -r --name-only {commit}")).replace('\n', " ")
    }

    /// The mode and bytes of every file in `app`, those of `.git` included.
    fn snapshot(&self) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        let root = self.world.path("app");
        let files = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap);
        let describe = |file: walkdir::DirEntry| {
            let content =
                (file.metadata().unwrap().mode(), fs::read(file.path()).unwrap_or_default());
            (file.path().strip_prefix(&root).unwrap().to_owned(), content)
        };
        files.filter(|it| !it.file_type().is_dir()).map(describe).collect()
    }

    /// Nothing has changed since `before` but for new packs and these new branches, and git finds
    /// no fault.
    #[track_caller]
    fn assert_only_gained(&self, before: &BTreeMap<PathBuf, (u32, Vec<u8>)>, branches: &[&str]) {
        let mut now = self.snapshot();
        for branch in branches {
            assert!(now.remove(&PathBuf::from(format!(".git/refs/heads/{branch}"))).is_some());
            now.remove(&PathBuf::from(format!(".git/logs/refs/heads/{branch}")));
        }
        let is_pack =
            |path: &PathBuf| path.to_string_lossy().starts_with(".git/objects/pack/pack-");
        now.retain(|path, _| before.contains_key(path) || !is_pack(path));
        let differing =
            now.keys().chain(before.keys()).filter(|it| now.get(*it) != before.get(*it));
        assert_eq!(Vec::from_iter(differing), Vec::<&PathBuf>::new());
        self.git("fsck --full --strict");
    }
}

#[test]
#[ignore = "needs git"]
fn a_run_ends_in_a_branch_with_a_commit_for_each_step_and_leaves_the_checkout_alone() {
    let project = Project::new([
        doing(
            "a",
            "git describe > seen; git add seen; git commit -qm Own; echo 1 >> a.txt; touch x.log",
        ),
        doing("idle", "true"),
        json!({"type": "command", "id": "c", "name": "Tidy", "run": "rm b.txt; touch n é; echo Tidied.",
            "archiveOnSuccess": ["n"]}),
    ]);
    project.world.write_json("hankweave.json", &json!({"onEnd": "cat > ended.json"}));
    let before = project.snapshot();
    project.fix(&[]).exits(0).prints("is a clone of").reports("Branch:     fix (");
    project.assert_only_gained(&before, &["fix"]);
    assert_eq!(project.subjects("fix"), "Tidy; Codon a; Own; second; first");
    assert_eq!(project.files("fix"), ".gitignore a.txt seen é");
    assert_eq!(project.git("show fix:seen"), "v1");
    assert_eq!(
        project.git("log -2 --format='%an <%ae> %b' fix"),
        "Zoë Test <zoe@example.com> Tidied.\n\nZoë Test <zoe@example.com> Done."
    );

    let branch = json!({"name": "fix", "commit": project.git("rev-parse fix"), "base": "main"});
    let ended: Value = serde_json::from_str(&project.world.read("ended.json")).unwrap();
    assert_eq!([&project.world.status()["branch"], &ended["branch"]], [&branch; 2]);
    let changed = project.world.run(&["--diff", "a", "-e", "exec"]).exits(0);
    changed.reports("changed 2 file(s)");
    // The name is remembered, and a branch that is gone is made again.
    project.git("branch -D fix");
    project.world.run(&["-e", "exec", "--headless"]).exits(0).reports("Nothing to do");
    assert_eq!(project.git("rev-parse fix"), branch["commit"]);
}

#[test]
#[ignore = "needs git"]
fn the_root_key_makes_up_a_name_and_a_run_that_changes_nothing_makes_no_branch() {
    let project = Project::new([]);
    let hank = json!({
        "meta": {"name": "Día a día!", "version": "1"}, "workspace": "repository",
        "params": {"file": {"type": "string"}},
        "hank": [doing("a", "touch \"$HANKWEAVE_PARAM_FILE\"")],
    });
    project.world.write_json("hank.json", &hank);
    project.world.run(&["hank.json", "--validate"]).exits(0);
    project.sh("echo mine >> app/a.txt");
    let before = project.snapshot();
    project
        .run(&["--param", "file=x.log"])
        .exits(0)
        .reports("changed nothing, so there is no branch");
    project.assert_only_gained(&before, &[]);

    for _ in 0..2 {
        project.run(&["--param", "file=x"]).exits(0).reports("Branch:     hankweave/día-a-día-");
    }
    assert_eq!(project.git("branch --list 'hankweave/*'").lines().count(), 1);
}

#[test]
#[ignore = "needs git"]
fn the_patch_of_a_whole_run_applies_to_the_checkout_that_it_started_from() {
    let project = Project::new([
        doing(
            "a",
            r"mv long.txt 'né w.txt'; chmod +x a.txt; printf '\0\1\2' > new.bin; touch empty",
        ),
        doing(
            "b",
            r"printf '\0\7' >> old.bin; rm b.txt; ln -s a.txt b.txt; printf 'x\r\ny' >> a.txt",
        ),
    ]);
    project
        .sh(r"cd app; seq 100 > long.txt; printf '\0abc' > old.bin; git add .; git commit -qm more
        echo uncommitted >> a.txt");
    project.fix(&[]).exits(0);
    let patch =
        project.world.run(&["--diff", "-e", "exec"]).exits(0).prints("rename from long.txt");
    project.world.write("run.patch", patch.stdout);
    project.sh("cd app; git apply ../run.patch; git add -A");
    assert_eq!(project.git("write-tree"), project.git("rev-parse 'fix^{tree}'"));
}

#[test]
#[ignore = "needs git"]
fn without_a_repository_the_patch_makes_the_checkpointed_files() {
    let mut step = doing("a", r"echo text > a.txt; printf '\0\1' > b.bin; touch untracked");
    step["checkpointedFiles"] = json!(["*.txt", "*.bin"]);
    let project = Project::new([step]);
    project.world.execute(&[]).exits(0);
    project.world.write("run.patch", project.world.run(&["--diff", "-e", "exec"]).exits(0).stdout);
    let made = project
        .sh("mkdir new; cd new; git apply ../run.patch; cmp b.bin ../exec/agentRoot/b.bin; ls");
    assert_eq!(made, "a.txt\nb.bin");
}

#[test]
fn what_is_no_repository_or_no_name_is_refused_before_an_execution_is_made() {
    let server = obedient();
    let world = World::serving(&server, [doing("a", "true")]);
    world.execute(&["--branch", "fix"]).exits(1).reports("data is not a git repository");
    git2::Repository::init(world.path("data")).unwrap();
    world.execute(&["--branch", "fix"]).exits(1).reports("has no commit");
    world.execute(&["--branch", "fix", "--writable-data"]).exits(1).reports("--writable-data");
    for name in ["a b", "a..b", "a/", "x.lock", "HEAD", "@", "refs/heads/x", &"n".repeat(300)] {
        world.execute(&["--branch", name]).exits(1).reports("not a valid name for a branch");
    }
    assert!(!world.exists("exec") && server.requests().is_empty());
}

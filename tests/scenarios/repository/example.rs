//! `examples/fix-until-green`, on the package that its set-up script fetches.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::json;

use super::Project;
use crate::provider::{Server, reply};
use crate::world::{Output, World, done, shell};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/fix-until-green");
const TESTS: &str = "python3 -B -m unittest";

/// The repository that `setup.sh` makes. It is made once, in the test's own environment, which says
/// how to reach the registry.
static BROKEN: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fix-until-green");
    let _ = std::fs::remove_dir_all(&folder);
    let python = std::env::var_os("HANKWEAVE_TEST_PYTHON").expect("HANKWEAVE_TEST_PYTHON is set");
    let mut command = std::process::Command::new(format!("{EXAMPLE}/setup.sh"));
    let done = command.arg(&folder).env("PYTHON", python).output().unwrap();
    assert!(done.status.success(), "{done:?}");
    folder
});

/// A model that leaves the tests failing at first, and mends the code when it is told so. It notes
/// the ticket as its prompt and as its environment have it.
fn model() -> Server {
    Server::answering(|seen| {
        let ticket = ["SU-1", "SU-2"].into_iter().find(|id| seen.mentions(id)).unwrap_or("none");
        if seen.follows_tool() || seen.tools.is_empty() {
            done()
        } else if seen.last_user_text().contains("FAILED") {
            let file = "shortuuid/main.py";
            shell(&format!(
                "sed 's/padding - len(output) - 1/padding - len(output)/' {file} > new; mv new {file}"
            ))
        } else {
            let note = format!("echo {ticket} \"$HANKWEAVE_PARAM_TICKET\" > ticket.txt");
            reply().text("Looking.").tool("Bash", json!({"command": note}))
        }
    })
}

fn project(prepare: fn(World) -> World) -> Project {
    let server = model();
    let project = Project::around(prepare(World::serving(&server, [])), server);
    project.sh(&format!("cp -R '{}' app; cd app; ! {TESTS}", BROKEN.display()));
    project
}

impl Project {
    fn take(&self, ticket: &str, flags: &[&str]) -> Output {
        let (param, branch) = (format!("ticket={ticket}"), format!("fix/{ticket}"));
        let all = [EXAMPLE, "app", "--headless", "--param", &param, "--branch", &branch];
        self.world.run(&[&all, flags].concat())
    }

    #[track_caller]
    fn assert_green(&self, ticket: &str) {
        assert_eq!(self.subjects(&format!("main..fix/{ticket}")), "Make the tests pass");
        assert_eq!(
            self.git(&format!("diff --numstat main fix/{ticket} -- shortuuid")),
            "1\t1\tshortuuid/main.py"
        );
        self.sh(&format!("git clone -qb fix/{ticket} app {ticket}; cd {ticket}; {TESTS}"));
    }
}

fn two_tickets(project: &Project, flags: &[&str]) {
    let before = project.snapshot();
    for ticket in ["SU-1", "SU-2"] {
        project.take(ticket, flags).exits(0).reports("asking for a repair");
        project.assert_green(ticket);
        assert_eq!(
            project.git(&format!("show fix/{ticket}:ticket.txt")),
            format!("{ticket} {ticket}")
        );
    }
    let requests = project.server.requests().len();
    project.take("SU-1", flags).exits(0).reports("Nothing to do");
    assert_eq!(project.server.requests().len(), requests);
    project.assert_only_gained(&before, &["fix/SU-1", "fix/SU-2"]);
}

#[test]
#[ignore = "needs git, Python and its registry"]
fn it_runs_with_no_key_on_its_script() {
    let mut project = project(|world| world);
    project.world.unset("ANTHROPIC_API_KEY");
    let (before, script) = (project.snapshot(), format!("{EXAMPLE}/script"));
    project.take("SU-1", &["--script", &script]).exits(0);
    project.assert_green("SU-1");
    project.assert_only_gained(&before, &["fix/SU-1"]);

    project.git("merge -q fix/SU-1");
    project
        .take("SU-2", &["--script", &script])
        .exits(0)
        .reports("passed over")
        .reports("no branch");
    assert!(project.server.requests().is_empty());
}

#[test]
#[ignore = "needs git, Python and its registry"]
fn two_tickets_on_the_built_in_agent() {
    two_tickets(&project(|world| world), &["--harness", "builtin"]);
}

#[test]
#[ignore = "needs Claude Code, git, Python and its registry"]
fn two_tickets_on_claude_code() {
    two_tickets(&project(World::with_claude_code), &["--harness", "claude"]);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs Claude Code, bubblewrap, git, Python and its registry"]
fn two_tickets_in_the_sandbox_on_both_harnesses() {
    for harness in ["builtin", "claude"] {
        two_tickets(&project(World::with_claude_code), &["--harness", harness, "--sandbox"]);
    }
}

#[test]
#[cfg(all(debug_assertions, target_os = "linux"))]
#[ignore = "needs git, Python and its registry"]
fn it_survives_a_kill_at_each_write_in_the_sandbox() {
    super::kills::kill_at_each_point(
        || project(|world| world),
        |project| project.take("SU-1", &["--sandbox"]),
        "fix/SU-1",
        |project| project.assert_green("SU-1"),
    );
}

#[test]
#[ignore = "needs git and jq"]
fn the_recipe_pushes_the_branch_and_opens_one_pull_request() {
    let mut project = Project::new([super::doing("a", "touch new")]);
    // It lists the requests that it has been asked to create.
    project
        .world
        .write("bin/gh", r#"case $2 in list) cat ~/asked;; create) echo "$@" >> ~/asked;; esac"#);
    project.sh("chmod +x bin/gh; touch ~/asked; git init -q --bare hub; git -C app remote add origin ../hub");
    let path = format!("{}:{}", project.world.path("bin").display(), project.sh("echo $PATH"));
    project.world.set("PATH", path);
    let recipe = format!("'{EXAMPLE}/../automation/open-pull-request.sh'");
    project.world.write_json("hankweave.json", &json!({"onEnd": recipe}));
    for flags in [&["-e", "plain"][..], &["--branch", "fix"], &["--branch", "fix"]] {
        assert!(!project.run(flags).exits(0).stderr.contains("onEnd failed"));
    }
    assert_eq!(project.sh("git -C hub rev-parse --all"), project.git("rev-parse fix"));
    assert_eq!(project.sh("cat ~/asked"), "pr create --draft --fill --head fix --base main");
}

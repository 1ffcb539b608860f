//! Which changes to the data buy a new run, and which do not.

use std::fs::File;

use serde_json::json;

use super::{sh, with_git_identity};
use crate::provider::Server;
use crate::world::{World, codon, done, shell};

const ON_DATA: &str = r#""$0" hank.json data --headless"#;
const ON_ALL: &str = r#""$0" hank.json . --headless"#;

struct Project {
    world: World,
    server: Server,
}

impl Project {
    /// Its one codon delivers a `result.md` that differs from run to run.
    fn new() -> Self {
        let server = Server::answering(|seen| match seen.follows_tool() {
            true => done(),
            false => shell("echo $HANKWEAVE_RUN_ID > result.md"),
        });
        let outputs = json!({"outputFiles": [{"copy": ["result.md"]}]});
        Self { world: World::serving(&server, [codon("a", outputs)]), server }
    }

    fn pays_for(&self, script: &str) -> bool {
        let before = self.server.requests().len();
        sh(&self.world, script);
        self.server.requests().len() > before
    }

    #[track_caller]
    fn runs(&self, script: &str) {
        assert!(self.pays_for(script), "nothing ran after: {script}");
    }

    #[track_caller]
    fn rests(&self, script: &str) {
        assert!(!self.pays_for(script), "it ran again after: {script}");
    }
}

#[test]
fn any_change_that_an_agent_could_read_is_noticed() {
    let project = Project::new();
    project.runs(&format!("mkdir far; echo 1 > far/x; ln -s ../far data/linked; {ON_DATA}"));
    let files = ["data/build/plan.txt", "data/.github/x", "data/node_modules/x", "data/nohup.out"];
    for file in files.into_iter().chain(["far/x"]) {
        project.world.write(file, "2");
        project.runs(ON_DATA);
    }
    project.rests(ON_DATA);
    project.world.write("data/build/plan.txt", "3");
    let output = project.world.run(&["hank.json", "data", "--headless"]).exits(0);
    output.prints(r#"The data has changed since this hank last ran (see "build/plan.txt")"#);
}

#[test]
fn only_content_counts_at_any_size() {
    let project = Project::new();
    File::create(project.world.path("data/large")).unwrap().set_len(65 << 20).unwrap();
    project.runs(ON_DATA);
    project.rests(&format!("touch -t 200001010000 data/*; chmod 600 data/notes.txt; {ON_DATA}"));
    project.runs(&format!(
        "echo 0123456789 > data/notes.txt; touch -t 200001010000 data/*; {ON_DATA}"
    ));
}

#[test]
#[cfg(target_os = "linux")]
fn our_logs_are_no_data_then_or_later() {
    let project = Project::new();
    project.runs(&format!("mkdir logs; {ON_ALL} 2>&1 | tee run.log"));
    project.rests(ON_ALL);
    project.rests(&format!("{ON_ALL} | tee run.log"));
    project.rests(&format!("{ON_ALL} > logs/out.txt 2> logs/err.txt"));
    // The first line makes the run wait until its log is open.
    let wait = "while [ ! -e errors.log ]; do sleep 0.01; done";
    project.rests(&format!("({wait}; {ON_ALL}) 2>&1 > /dev/null | cat | tee errors.log"));
    project.rests(&format!(r#"said=$({ON_ALL}); echo "$said" > later.log; {ON_ALL}"#));
    project.rests(&format!("rm -r *.log logs/*; {ON_ALL}"));
    project.runs(&format!("echo mine > other.log; {ON_ALL}"));
}

#[test]
fn our_outputs_and_executions_are_no_data_but_the_users_files_beside_them_are() {
    let project = Project::new();
    project.runs(&format!("{ON_DATA} -o data/results/today"));
    project.rests(ON_DATA);
    project.runs(&format!("{ON_DATA} -e data/runs/one"));
    project.rests(ON_DATA);
    project.rests(&format!("{ON_DATA} -e data/runs/one"));

    for outputs in ["data", "data/docs"] {
        let (project, command) = (Project::new(), format!("{ON_DATA} -o {outputs}"));
        project.world.write("data/docs/mine.md", "mine");
        project.runs(&command);
        project.rests(&command);
        project.rests(ON_DATA);
        project.runs(&format!("echo edited > data/docs/mine.md; {command}"));
        project.rests(&command);
    }
}

#[test]
fn in_an_output_directory_only_what_was_delivered_and_is_unchanged_is_no_data() {
    for was_there in [true, false] {
        let (project, command) = (Project::new(), format!("{ON_DATA} -o data/docs"));
        if was_there {
            project.world.write("data/docs/mine.md", "mine");
        }
        project.runs(&command);
        project.runs(&format!("echo edited > data/docs/mine.md; {command}"));
        project.rests(&format!("rm data/docs/result.md; {command}"));
        project.runs(&format!("echo again > data/docs/mine.md; {command}"));
        project.runs(&format!("echo remark >> data/docs/result.md; {command}"));
        project.rests(&command);

        let named = format!("{command} -e exec");
        project.runs(&named);
        project.world.write("data/docs/mine.md", "once more");
        let refused = project.world.run(&["hank.json", "data", "--headless", "-e", "exec"]);
        refused.exits(1).reports(r#"(see "docs/mine.md")"#);
    }
}

#[test]
fn data_that_a_rig_copies_is_data_for_the_codons_before_it() {
    let server = Server::answering(|_| done());
    let rig = json!({"rigSetup": [{"type": "copy", "copy": {"from": "data/kit", "to": "kit"}}]});
    let world = World::serving(&server, [codon("a", json!({})), codon("b", rig)]);
    for (text, requests) in [("one", 2), ("one", 2), ("two", 4)] {
        world.write("data/kit/spec.md", text);
        sh(&world, ON_DATA);
        assert_eq!(server.requests().len(), requests, "{text}");
    }
}

#[test]
#[ignore = "needs git"]
fn a_repository_counts_by_what_it_says() {
    let project = Project::new();
    with_git_identity(&project.world);
    let after = |git: &str| format!("(cd data; {git}); {ON_DATA}");
    project.runs(&after("git init -q; git add -A; git commit -qm first"));
    project.rests(&after("touch -t 200001010000 notes.txt; git status; git gc -q; git reset -q"));
    project.runs(&after("git commit -q --allow-empty -m second"));
    project.runs(&after("git tag released"));
    project.runs(&after("git rm -q --cached notes.txt"));

    let on_tree = r#""$0" hank.json tree --headless"#;
    project.runs(&format!("git -C data worktree add -q ../tree; {on_tree}"));
    project.rests(&format!("git -C tree status; {on_tree}"));
    project.runs(&format!("git -C tree commit -q --allow-empty -m third; {on_tree}"));
}

#[test]
#[cfg(debug_assertions)]
fn of_two_first_starts_the_second_is_refused() {
    use rustix::process::Signal;

    let Project { mut world, server } = Project::new();
    let arguments = ["hank.json", "data", "--headless"];
    // The first has chosen to make an execution, which nobody can find yet.
    let first = world.set("HANKWEAVE_FAULT_POINT", "setup.meta:1:stop").spawn(&arguments);
    first.wait_until_stopped_or_ended();
    world.unset("HANKWEAVE_FAULT_POINT");
    world.run(&arguments).exits(1).reports("Another command is starting this hank on this data");
    world.write("other/notes.txt", "other data does not wait");
    world.run(&["hank.json", "other", "--headless"]).exits(0);
    first.signal(Signal::CONT);
    first.wait().exits(0);
    assert_eq!((world.managed_executions().len(), server.requests().len()), (2, 4));
}

//! A copy of a project leaves the original alone, and one that has moved keeps its work.

use serde_json::json;

use super::sh;
use crate::provider::Server;
use crate::world::{World, codon, done, shell};

const RUN: &str = r#""$0" hank.json data --headless"#;

/// In `first/`. Its codon delivers its own prompt.
fn project() -> (World, Server) {
    let server = Server::answering(|seen| match seen.follows_tool() {
        true => done(),
        false => shell(&format!("echo {} > result.md", seen.last_user_text())),
    });
    let keys = json!({"promptText": "ORIGINAL", "outputFiles": [{"copy": ["result.md"]}]});
    let world = World::serving(&server, [codon("a", keys)]);
    sh(&world, "mkdir first; mv hank.json data first");
    (world, server)
}

const EDIT: &str = "sed s/ORIGINAL/COPY/ hank.json > edited; mv edited hank.json";

#[test]
fn a_copy_gets_a_managed_execution_of_its_own_and_a_moved_project_keeps_its_own() {
    let (world, server) = project();
    sh(&world, &format!("cd first; {RUN} -o out; cp -R . ../copy; rm -r ../copy/out"));
    sh(&world, &format!("cd copy; {RUN} -o out; {EDIT}; {RUN}"));
    assert_eq!(world.managed_executions().len(), 2);
    assert_eq!(world.read("first/out/result.md"), "ORIGINAL\n");
    assert_eq!(world.read("copy/out/result.md"), "COPY\n");

    let paid = server.requests().len();
    sh(&world, &format!("mv first moved; cd moved; rm -r out; {RUN}"));
    assert_eq!((world.managed_executions().len(), server.requests().len()), (2, paid));
    assert_eq!(world.read("moved/out/result.md"), "ORIGINAL\n");
    assert!(!world.exists("first"));
}

#[test]
fn an_execution_that_was_copied_with_its_project_delivers_into_the_copy() {
    for (flags, resume) in [("-o out", RUN), ("", RUN), ("-o out", r#""$0" --headless"#)] {
        let (world, _server) = project();
        world.write_json("first/hankweave.json", &json!({"outputDirectory": "out"}));
        sh(
            &world,
            &format!("cd first; {RUN} -e exec {flags}; cp -RP . ../copy; rm -r ../copy/out"),
        );
        sh(&world, &format!("cd copy; {EDIT}; {resume} -e exec -y"));
        assert_eq!(world.read("first/out/result.md"), "ORIGINAL\n", "{flags} {resume}");
        assert_eq!(world.read("copy/out/result.md"), "COPY\n", "{flags} {resume}");
    }
}

#[test]
fn leave_to_edit_the_data_holds_for_that_data_alone() {
    for place in [&["-e", "exec", "-f"][..], &[]] {
        let server = Server::answering(|_| done());
        let world = World::serving(&server, [codon("a", json!({}))]);
        let run = |data, flags: &[&str]| world.run(&[&["hank.json", data], place, flags].concat());
        run("data", &["--writable-data"]).exits(0);
        run("data", &[]).exits(0).prints("  --writable-data");
        sh(&world, "cp -R data other");
        run("other", &[]).exits(1).reports("--writable-data in another place");
        assert!(
            !run("other", &["--forget", "writable-data"]).exits(0).stdout.contains("--writable")
        );
    }
}

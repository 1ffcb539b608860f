//! Which execution a command uses, and the modes that check or remove one.

use std::fs;
use std::process::Stdio;

use serde_json::json;

use crate::provider::Server;
use crate::world::{World, codon, done, shell};

const MANAGED: [&str; 3] = ["hank.json", "data", "--headless"];

fn one_codon(server: &Server) -> World {
    World::serving(server, [codon("a", json!({}))])
}

fn every_path(world: &World) -> Vec<String> {
    let entries = walkdir::WalkDir::new(world.path("..")).sort_by_file_name().min_depth(2);
    entries.into_iter().map(|entry| entry.unwrap().path().display().to_string()).collect()
}

#[test]
fn a_managed_execution_belongs_to_its_data_and_its_hank() {
    let server = Server::start([done().forever()]);
    let world = one_codon(&server);
    world.run(&MANAGED).exits(0).prints("New execution");
    world.run(&MANAGED).exits(0).prints("nothing to do");

    world.write_json("other/hank.json", &json!({"hank": [codon("b", json!({}))]}));
    world.run(&["other/hank.json", "data", "--headless"]).exits(0).prints("New execution");
    world.write("data/deep/er/note.txt", "new");
    world.run(&MANAGED).exits(0).prints("New execution");
    world.run(&[&MANAGED[..], &["-n"]].concat()).exits(0).prints("New execution");
    assert_eq!((world.managed_executions().len(), server.requests().len()), (4, 4));
}

#[test]
fn a_named_execution_needs_force_for_new_data_and_is_backed_up_by_a_new_start() {
    let server = Server::start([shell("echo kept > work.txt"), done().forever()]);
    let world = one_codon(&server);
    world.execute(&[]).exits(0);
    world.execute(&["-n"]).exits(1).reports("Directory already contains execution state");
    world.write("data/notes.txt", "changed");
    world.execute(&[]).exits(1).reports("Data source has changed");
    world.execute(&["-f", "--keep-completed"]).exits(0).prints("nothing to do");

    world.execute(&["-n", "-f"]).exits(0).reports("Run completed");
    assert!(!world.exists("exec/agentRoot/work.txt"));
    let saved = |path: &String| path.contains(".hankweave.backup-") && path.ends_with("work.txt");
    assert!(every_path(&world).iter().any(saved));
}

#[test]
fn a_file_text_or_stdin_serves_as_data_and_a_copy_protects_the_original() {
    let server = Server::start([]);
    let world = one_codon(&server);
    let run = |arguments: &[&str]| {
        server.push([shell("cat read_only_data_source/*"), done()]);
        let mut command = world.command(env!("CARGO_BIN_EXE_hankweave"));
        command.args(["hank.json", "--headless"]).args(arguments);
        let stdin = fs::File::open(world.path("piped.txt")).unwrap();
        assert!(command.stdin(stdin).stdout(Stdio::null()).output().unwrap().status.success());
        server.requests().pop().unwrap().results()[0].0.trim().to_owned()
    };
    world.write("piped.txt", "from a pipe");
    world.write("résumé 1.txt", "from a file");
    assert_eq!(run(&["résumé 1.txt"]), "from a file");
    assert_eq!(run(&["--input", "- from a flag"]), "- from a flag");
    assert_eq!(run(&["--data", "-"]), "from a pipe");

    server.push([shell("echo spoiled > read_only_data_source/notes.txt"), done(), done()]);
    world.execute(&["--copy"]).exits(0);
    assert_eq!(world.read("data/notes.txt"), "alpha\nbeta\n");
}

#[test]
fn validating_names_every_problem_and_touches_nothing() {
    let server = Server::start([]);
    let world = one_codon(&server);
    let validate = ["hank.json", "data", "--validate"];
    let (before, hank) = (every_path(&world), world.read("hank.json"));
    world.run(&validate).exits(0).prints("Configuration is valid!").prints("GOOD TO RUN!");
    assert_eq!((every_path(&world), world.read("hank.json")), (before, hank));

    let faulty = [codon("a", json!({"onFailur": "retry"})), codon("b", json!({"model": "hiaku"}))];
    world.write_json("hank.json", &json!({ "hank": faulty }));
    world
        .run(&validate)
        .exits(1)
        .reports("Validation failed:\n")
        .reports("hank.json:9:7")
        .reports("onFailure")
        .reports("haiku")
        .reports("Found 2 problems.");
    assert!(server.requests().is_empty());
}

#[test]
fn a_refused_start_leaves_no_execution() {
    let server = Server::start([]);
    let mut world = one_codon(&server);
    let valid = world.read("hank.json");
    let with = |extra| json!({"hank": [codon("a", extra)]}).to_string();
    for (hank, cause) in [
        ("{\"hank\": [".to_owned(), "hank.json:1:"),
        (with(json!({"name": 7})), "string"),
        (with(json!({"promptFile": "gone.md"})), "gone.md"),
        (with(json!({"promptText": "x".repeat(9 << 20)})), "8 MiB"),
    ] {
        world.write("hank.json", hank);
        world.run(&MANAGED).exits(1).reports(cause);
        world.execute(&[]).exits(1).reports(cause);
    }
    world.write("hank.json", valid);
    world.run(&["hank.json", "gone", "-e", "exec"]).exits(1).reports("Data source not found");
    world.set("ANTHROPIC_API_KEY", "");
    world.execute(&[]).exits(1).reports("No authentication found (set ANTHROPIC_API_KEY)");
    assert!(world.managed_executions().is_empty() && !world.exists("exec") && !world.exists("out"));
}

#[test]
fn cleanup_removes_only_what_an_execution_owns() {
    let server = Server::start([done().forever()]);
    let world = one_codon(&server);
    world.run(&["--cleanup", "-e", "data", "-y"]).exits(1).reports("Not an execution directory");
    world.write("exec/mine.txt", "mine");
    world.execute(&[]).exits(0);
    world.run(&["--cleanup", "-e", "exec", "--headless"]).exits(1);
    assert!(world.exists("exec/.hankweave"));
    world.run(&["--cleanup", "-e", "exec", "-y"]).exits(0);
    assert_eq!(fs::read_dir(world.path("exec")).unwrap().count(), 1);
    assert_eq!(world.read("data/notes.txt"), "alpha\nbeta\n");

    world.run(&MANAGED).exits(0);
    world.run(&["--cleanup", "data", "-y"]).exits(0).prints("    Hank: /");
    assert!(world.managed_executions().is_empty());
}

#[test]
fn a_dieted_journal_comes_back_byte_for_byte() {
    let server = Server::start([shell("seq 5000"), done()]);
    let mut world = one_codon(&server);
    world.set("HANKWEAVE_RUNTIME_DIET_ON_FINALIZE", "false").execute(&[]).exits(0);
    let journal = "exec/.hankweave/events/events.jsonl";
    let plain = world.read(journal);
    world.run(&["--diet-journal", "exec"]).exits(0).prints("Journal dieted");
    assert!(!world.exists(journal));
    world.run(&["--restore-journal", "exec"]).exits(0).prints("Journal restored");
    assert_eq!(world.read(journal), plain);
}

#[test]
fn the_runs_own_log_is_no_part_of_its_data() {
    let server = Server::start([done()]);
    let world = one_codon(&server);
    for _ in 0..2 {
        let mut command = world.command("sh");
        let line = r#""$0" --headless >> run.log 2>> nohup.out && echo . >> nohup.out"#;
        assert!(
            command.args(["-c", line, env!("CARGO_BIN_EXE_hankweave")]).status().unwrap().success()
        );
    }
    assert_eq!((world.managed_executions().len(), server.requests().len()), (1, 1));
}

#[test]
fn a_workspace_that_an_agent_deleted_has_its_data_again_for_the_next_codon() {
    for data in ["data", "data/notes.txt"] {
        let read = shell("cat read_only_data_source/notes.txt");
        let server = Server::start([shell(r#"rm -rf "$PWD""#), done(), read, done()]);
        let world = World::serving(&server, [codon("a", json!({})), codon("b", json!({}))]);
        world.run(&["hank.json", data, "--headless", "-e", "exec"]).exits(0);
        assert!(server.requests()[3].results()[0].0.starts_with("alpha"), "{data}");
    }
}

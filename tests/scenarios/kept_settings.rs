//! An execution remembers how it was started.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::{Reply, Server, reply, silence};
use crate::world::{Output, Running, World, codon, done, shell, wait_until};

const RECORD: &str = "exec/.hankweave/settings.json";
const KEPT: &str = "Kept from the last start";

/// A command in a reply that costs ten cents on `haiku`.
fn dime(command: &str) -> Reply {
    shell(command).usage(100_000, 0)
}

fn one_codon(server: &Server) -> World {
    let keys = json!({"outputFiles": [{"copy": ["*.txt"]}]});
    let world = World::serving(server, [codon("a", keys)]);
    fs::create_dir(world.path("elsewhere")).unwrap();
    world
}

/// Kills a run while it waits for its first reply.
fn kill(server: &Server, start: impl FnOnce() -> Running) {
    let before = server.requests().len();
    server.push([silence()]);
    let running = start();
    server.wait_for_requests(before + 1);
    running.signal(Signal::KILL);
    running.wait();
}

fn run_in(world: &World, folder: &str, arguments: &[&str]) -> Output {
    let mut command = world.command(env!("CARGO_BIN_EXE_hankweave"));
    world.launch(command.current_dir(world.path(folder)).args(arguments)).wait()
}

/// Runs what `--status` prints for `exec`, in another folder.
fn go_on(world: &World, flags: &[&str]) -> Output {
    let status = world.run(&["--status", "--json", "-e", "exec"]).exits(0).stdout;
    let status: Value = serde_json::from_str(&status).unwrap();
    let printed = status["command"].as_str().unwrap().split(' ').skip(1).take(4);
    run_in(world, "elsewhere", &printed.chain(flags.iter().copied()).collect::<Vec<_>>())
}

#[test]
#[cfg(target_os = "linux")]
fn the_sandbox_and_the_ceiling_hold_after_a_kill() {
    let server = Server::answering(|_| dime("echo 1 >> inside.txt; echo 1 >> ../../outside"));
    let world = one_codon(&server);
    kill(&server, || world.start(&["--sandbox", "--max-cost", "0.25"]));
    go_on(&world, &[]).prints(KEPT).prints("  --max-cost 0.25\n").prints("  --sandbox\n");
    assert_eq!(server.requests().len(), 1 + 3);
    assert!(world.exists("exec/agentRoot/inside.txt") && !world.exists("outside"));
}

#[test]
fn a_managed_execution_keeps_its_model_and_an_output_directory_among_the_data() {
    let server = Server::start([shell("echo 1 > a.txt"), done()]);
    let no_model = |id| {
        let mut codon = codon(id, json!({"outputFiles": [{"copy": [format!("{id}.txt")]}]}));
        codon.as_object_mut().unwrap().remove("model");
        codon
    };
    let world = World::serving(&server, [no_model("a"), no_model("b")]);
    server.push([silence(), shell("echo 2 > b.txt"), done()]);
    let running = world.spawn(&["hank.json", ".", "-o", "out", "-m", "openai/gpt-5-mini"]);
    server.wait_for_requests(3);
    running.signal(Signal::KILL);
    running.wait();

    run_in(&world, "data", &["../hank.json", ".."]).exits(0).prints("  --model openai/gpt-5-mini");
    assert_eq!(world.read("out/b.txt"), "2\n");
    assert!(server.requests().iter().all(|seen| seen.model == "gpt-5-mini"));

    // Where outputs went before is still no data.
    world.run(&["hank.json", ".", "-o", "other"]).exits(0).prints("Resuming");
    assert_eq!((world.managed_executions().len(), server.requests().len()), (1, 5));
    world.run(&["hank.json", ".", "-n"]).exits(1).reports("model");
}

#[test]
fn other_data_starts_a_managed_execution_that_inherits_nothing() {
    let server = Server::answering(|_| done());
    let world = World::serving(&server, [codon("a", json!({}))]);
    world.run(&["hank.json", "data", "-m", "openai/gpt-5-mini"]).exits(0);
    world.write("data/notes.txt", "changed");
    assert!(!world.run(&["hank.json", "data"]).exits(0).stdout.contains(KEPT));
    assert!(server.requests()[1].model.contains("haiku"));
}

#[test]
fn variables_and_the_first_folders_file_hold_in_a_bare_shell_elsewhere() {
    let server = Server::start([]);
    let mut world = one_codon(&server);
    let settings = json!({"permissions": {"deny": ["Bash(touch *)"]}, "outputDirectory": "result"});
    world.write_json("hankweave.json", &settings);
    world.write_json("elsewhere/hankweave.json", &json!({"outputDirectory": "wrong"}));
    let variables =
        [("HANKWEAVE_RUNTIME_PERMISSIONS_DENY", "Bash(mkdir *)"), ("HANKWEAVE_HIDDEN", "unset")];
    variables.iter().for_each(|(name, value)| _ = world.set(name, value));
    kill(&server, || world.spawn(&["hank.json", "data", "-e", "exec"]));
    variables.iter().for_each(|(name, _)| world.unset(name));
    world.set("HIDDEN", "seen");

    server.push([shell("touch x"), shell("mkdir y"), shell("echo =$HIDDEN= > a.txt"), done()]);
    go_on(&world, &[])
        .exits(0)
        .prints("  HANKWEAVE_RUNTIME_PERMISSIONS_DENY='Bash(mkdir *)'")
        .prints("./hankweave.json is not read");
    assert!(!world.exists("exec/agentRoot/x") && !world.exists("exec/agentRoot/y"));
    assert_eq!(world.read("result/a.txt"), "==\n");
}

#[test]
fn a_setting_is_given_anew_or_forgotten_for_good() {
    let server = Server::start([]);
    let world = one_codon(&server);
    let first = ["--max-cost", "0.25", "--economy", "--copy", "--harness", "builtin"];
    kill(&server, || world.start(&first));
    kill(&server, || world.spawn(&["-e", "exec", "--max-cost", "7", "--forget", "economy"]));
    let shown = run_in(&world, "elsewhere", &["-e", "../exec", "--validate"]).exits(0);
    let shown = shown.prints("  --copy\n  --harness builtin\n  --max-cost 7\n  --output /");
    assert!(!shown.stdout.contains("--economy"));
    world.run(&["-e", "exec", "--forget", "sandbx"]).exits(1).reports("one of sandbox, max-cost");

    server.push([shell("touch a.txt"), done()]);
    assert!(!go_on(&world, &["--forget", "all"]).exits(0).stdout.contains(KEPT));
    assert!(!world.exists("out/a.txt"));
}

#[test]
fn a_limit_raised_in_a_file_takes_effect_or_the_flag_that_binds_is_named() {
    let server = Server::answering(|_| dime("true"));
    let world = one_codon(&server);
    world.write_json("hankweave.json", &json!({"budget": {"maxDollars": 0.15}}));
    kill(&server, || world.start(&["--max-cost", "0.05"]));
    world.write_json("hankweave.json", &json!({"budget": {"maxDollars": 0.35}}));
    world
        .run(&["-e", "exec", "--validate"])
        .prints("--max-cost 0.05 still binds")
        .prints("--forget max-cost");
    go_on(&world, &["--forget", "max-cost"]);
    assert_eq!(server.requests().len(), 1 + 4);
}

#[test]
fn an_unfinished_script_goes_on_scripted_with_or_without_naming_the_execution() {
    for place in [&["-e", "exec"][..], &[]] {
        let server = Server::start([]);
        let world = one_codon(&server);
        let wait = json!({"command": "touch a.txt $HOME/begun; sleep 600"});
        let line = |content: Value| json!({"type": "assistant", "message": {"content": [content]}});
        let call = line(json!({"type": "tool_use", "id": "t", "name": "Bash", "input": wait}));
        let end = line(json!({"type": "text", "text": "Done."}));
        world.write("script/a.jsonl", format!("{call}\n{end}\n"));
        let command = [&["hank.json", "data"], place].concat();
        let running = world.spawn(&[&command[..], &["--script", "script"]].concat());
        wait_until("the command", || world.exists("../home/begun").then_some(()));
        running.signal(Signal::KILL);
        running.wait();
        world.run(&command).exits(0).prints("Resuming").prints("The model is scripted");
        assert!(server.requests().is_empty());
    }
}

#[test]
fn no_secret_is_stored_and_one_that_is_needed_is_asked_for() {
    let server = Server::start([]);
    let mut world = one_codon(&server);
    world.set("HANKWEAVE_RUNTIME_TOKEN", "hunter2-variable");
    let lab =
        json!({"api": "openai-chat", "baseUrl": server.url_v1(), "headers": {"x": "hunter2"}});
    world
        .write_json("hankweave.json", &json!({"token": "hunter2-file", "providers": {"lab": lab}}));
    let url = server.url().replace("//", "//me:hunter2@");
    kill(&server, || world.start(&["--token", "hunter2-flag", "--anthropic-base-url", &url]));
    assert!(!world.read(RECORD).contains("hunter2"));

    go_on(&world, &[]).exits(1).reports("--anthropic-base-url, whose value was not stored");
    server.push([shell("touch a.txt"), done()]);
    go_on(&world, &["--anthropic-base-url", &url]).exits(0);
}

#[test]
fn a_settings_file_that_is_gone_stops_a_resume_unless_it_has_only_moved() {
    let server = Server::start([]);
    let world = one_codon(&server);
    world.write_json("hankweave.json", &json!({"permissions": {"deny": ["Bash(touch *)"]}}));
    kill(&server, || world.start(&[]));
    fs::rename(world.path("hankweave.json"), world.path("away.json")).unwrap();
    go_on(&world, &[]).exits(1).reports("hankweave.json, which is gone");

    fs::rename(world.path("away.json"), world.path("elsewhere/hankweave.json")).unwrap();
    server.push([shell("touch x"), shell("echo > a.txt"), done()]);
    go_on(&world, &[]).exits(0);
    assert!(!world.exists("exec/agentRoot/x"));
}

#[test]
fn a_damaged_record_is_refused_by_name_and_a_missing_one_is_said() {
    let server = Server::start([]);
    let world = one_codon(&server);
    kill(&server, || world.start(&["--max-cost", "0.25"]));
    let record = world.read(RECORD);
    for damaged in [record.replace("0.25", "9.25"), record[..40].into(), String::new()] {
        world.write(RECORD, damaged);
        go_on(&world, &[]).exits(1).reports(&format!("{RECORD}: it is damaged"));
    }
    assert_eq!(server.requests().len(), 1);

    kill(&server, || world.start(&["--forget", "all"]));
    let names = fs::read_dir(world.path("exec/.hankweave")).unwrap().flatten();
    assert_eq!(
        names.filter(|it| it.path().file_stem() == Path::new(RECORD).file_stem()).count(),
        2
    );

    fs::remove_file(world.path(RECORD)).unwrap();
    server.push([shell("touch a.txt"), reply().text("Done.")]);
    go_on(&world, &["--max-cost", "3"]).exits(0).prints("no record of its earlier settings");
    assert!(world.read(RECORD).contains("\"--max-cost\": \"3\""));
}

#[test]
#[cfg(debug_assertions)]
fn an_execution_is_never_resumable_without_its_record() {
    for count in 1..=3 {
        let server = Server::answering(|_| done());
        let mut world = World::serving(&server, [codon("a", json!({}))]);
        world.set("HANKWEAVE_FAULT_POINT", format!("replace.rename:{count}"));
        world.execute(&["--max-cost", "1"]).exits(137);
        assert!(world.exists(RECORD) || !world.exists("exec/.hankweave/execution-meta.json"));
    }
}

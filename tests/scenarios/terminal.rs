//! The terminal UI, in a real pseudo-terminal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::{Server, error, reply, silence};
use crate::pty::Pty;
use crate::world::{World, codon, of_type, shell};

const RUN: [&str; 4] = ["hank.json", "data", "-e", "exec"];

pub fn at_terminal(world: &World, arguments: &[&str]) -> Pty {
    let mut command = world.command(env!("CARGO_BIN_EXE_hankweave"));
    command.args(arguments);
    Pty::spawn(command)
}

fn codons<const N: usize>(ids: [&str; N]) -> [Value; N] {
    ids.map(|id| codon(id, json!({"checkpointedFiles": ["*.txt"]})))
}

#[test]
fn a_run_is_shown_at_any_size_and_leaves_its_summary_behind() {
    let hostile = "before\x1b]0;title\x07\x1b[?1049l\u{9b}2J\x1b[31m after";
    let server = Server::start([
        reply().text(hostile).tool("Bash", json!({"command": "seq 101 140"})).usage(500_000, 0),
        reply().text("First is done."),
        silence(),
    ]);
    let review = json!({
        "type": "loop", "id": "review", "name": "Review", "codons": codons(["b"]),
        "terminateOn": {"type": "iterationLimit", "limit": 3},
    });
    let world = World::serving(&server, [codon("a", json!({})), review]);
    let mut pty = at_terminal(&world, &[&RUN[..], &["--max-cost", "2"]].concat());
    pty.shows("✓ Codon a").shows("↻ Review 1/3").shows("▶ Codon b").shows("$0.50 of $2.00");
    pty.shows("First is done.").shows("Model thinking");

    let is_side_by_side =
        |screen: &str| screen.lines().any(|row| row.contains("Plan") && row.contains("Activity"));
    assert!(!is_side_by_side(&pty.screen()));
    pty.resize(10, 3).resize(140, 70).until("both panes side by side", is_side_by_side);
    pty.shows(r"before\u{1b}]0;title\u{7}\u{1b}[?1049l\u{9b}2J after").shows("102 …");
    assert!(!pty.transcript().contains("\x1b]0;") && !pty.transcript().contains('\u{9b}'));
    pty.press("d").shows(" 139 ").resize(80, 24).until("one column", |it| !is_side_by_side(it));
    pty.press("\x1b[H").shows("scrolled back").shows("Codon a (a)");
    pty.press("\x1b[F").shows("First is done.");
    assert!(
        !pty.transcript().contains("Codon a completed after"),
        "a plain line spoiled the screen"
    );

    server.push([reply().text("Fine.").forever()]);
    pty.press("s").shows("Skip Codon b").press("y");
    pty.exits(0).shows("Codon b#2 completed after").shows("Cost:       $0.50");
    assert_eq!(world.attempts(), ["a completed", "b#0 skipped", "b#1 completed", "b#2 completed"]);
}

#[test]
fn destructive_keys_ask_first_and_a_rollback_runs_on() {
    let write =
        |text: &str| reply().tool("Bash", json!({"command": format!("echo {text} > f.txt")}));
    let server = Server::start([write("good"), reply().text("Done."), write("bad"), silence()]);
    let world = World::serving(&server, codons(["a", "b"]));
    let mut pty = at_terminal(&world, &RUN);
    server.wait_for_requests(4);
    pty.shows("▶ Codon b").press("r").shows("The run is busy");
    for (key, question) in [("s", "Skip Codon b"), ("f", "Stop Codon b"), ("q", "Stop the run")] {
        pty.press(key).shows(question).shows("Continue? (y/N)");
        pty.press("\r").until("no question", |screen| !screen.contains("Continue?"));
    }
    // Pasted text is not keys.
    pty.press("\x1b[200~sy\x1b[201~")
        .press("fy")
        .shows("✗ Codon b failed")
        .shows("Waiting for input");
    assert_eq!(world.read("exec/agentRoot/f.txt"), "bad\n");

    server.push([silence()]);
    pty.press("r").shows("To a checkpoint from the list").press("2").shows("  1  a ");
    pty.press("1\r").shows("goes back to a (completed").press("y").shows("Rolled back to a");
    server.wait_for_requests(5);
    assert_eq!(world.read("exec/agentRoot/f.txt"), "good\n");
    pty.shows("▶ Codon b").press("qy");
    pty.exits(0).shows("Run stopped. A client stopped the run.").shows("To go on:");
    assert_eq!(world.attempts(), ["a completed", "b failed", "b failed"]);
}

#[test]
fn a_retriable_failure_waits_for_the_person() {
    let overloaded = error(529, "Overloaded").header("retry-after", "0");
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let server = Server::answering(move |_| match mended.load(SeqCst) {
        true => reply().text("Done."),
        false => overloaded.clone(),
    });
    let world = World::serving(&server, codons(["a"]));
    let mut pty =
        at_terminal(&world, &[&RUN[..], &["--token", "made-up-token-for-tests"]].concat());
    pty.shows("Overloaded").shows("a runs the failed codon again");
    is_mended.store(true, SeqCst);
    pty.press("a").shows("Run Codon a again").press("y");
    pty.exits(0).shows("Run completed.");
}

#[test]
fn signals_and_a_pause_give_the_terminal_back() {
    let server = Server::start([silence(), silence(), silence()]);
    let world = World::serving(&server, [codon("a", json!({"budget": {"onExceeded": "pause"}}))]);
    let mut pty = at_terminal(&world, &RUN);
    server.wait_for_requests(1);
    pty.shows("▶ Codon a").press("\x03");
    pty.exits(130).shows("Run interrupted.");

    for (signal, code, requests) in [(Signal::TERM, 143, 2), (Signal::HUP, 129, 3)] {
        let mut pty = at_terminal(&world, &RUN);
        server.wait_for_requests(requests);
        pty.shows("▶ Codon a").signal(signal);
        pty.exits(code);
    }

    server.push([reply().tool("Bash", json!({"command": "true"})).usage(2_000_000, 0)]);
    let mut pty = at_terminal(&world, &[&RUN[..], &["--max-cost", "1"]].concat());
    pty.exits(75).shows("Codon a is paused");
}

#[test]
fn attach_shows_the_history_and_changes_nothing() {
    let chatter = (0..30).map(|number| shell(&format!("true {number}")));
    let opening = reply().text("The very first words.").tool("Bash", json!({"command": "true"}));
    let server = Server::start([opening].into_iter().chain(chatter).chain([silence()]));
    let world = World::serving(&server, codons(["a"]));
    let token = ["--token", "made-up-token-for-tests"];
    let mut running = world.spawn(&[&["hank.json", "data", "--headless"][..], &token].concat());
    let port = running.port();
    server.wait_for_requests(32);

    world.run(&["--attach"]).exits(1).reports(&format!("port {port} needs its token"));
    let execution = world.managed_executions().remove(0);
    let by_directory = [&["--attach", "-e", execution.to_str().unwrap()][..], &token].concat();
    let mut pty = at_terminal(&world, &[&["--attach"][..], &token].concat());
    pty.shows("READ-ONLY  running").shows("▶ Codon a").shows("Bash ");
    pty.until("the start of the history", |screen| {
        pty.press("\x1b[H");
        screen.contains("The very first words.")
    });
    pty.press("s").shows("Read-only mode: command 's' not available");
    pty.press("l").shows("There is no checkpoint yet.").press("cq");
    pty.exits(0).shows("Detached. The run goes on.");

    // Without a terminal on stdin, the same comes as lines.
    let mut command = world.command("sh");
    command
        .args(["-c", "exec \"$@\" < /dev/null", "sh", env!("CARGO_BIN_EXE_hankweave")])
        .args(&by_directory);
    let mut lines = Pty::spawn(command);
    lines.shows("] Bash     true");
    running.signal(Signal::TERM);
    running.wait().exits(143);
    let transcript = lines.exits(0).shows("State:      interrupted").transcript();
    assert_eq!(transcript.matches("] Bash     true").count(), 31);
    assert!(transcript.contains("The very first words.") && !transcript.contains('\x1b'));
    world.run(&by_directory).exits(1).reports("Nothing is running in");
}

#[test]
fn attach_scrolls_through_a_long_history_that_view_serves() {
    let server = Server::start([reply().text("Done.")]);
    let mut world = World::serving(&server, codons(["a"]));
    world.execute(&[]).exits(0);
    let event = |number| {
        let data = json!({"codonId": "a", "action": "message", "content": format!("<{number}>")});
        format!("{}\n", json!({"id": "added", "type": "assistant.action", "data": data}))
    };
    std::fs::remove_dir_all(world.path("exec/.hankweave/events")).unwrap();
    world.leave_journals_unchecked();
    world.write("exec/.hankweave/events/events.jsonl", (0..6_000).map(event).collect::<String>());

    let mut viewer = world.spawn(&["--view", "-e", "exec"]);
    let mut pty = at_terminal(&world, &["--attach", "-p", &viewer.port().to_string()]);
    assert!(!pty.shows("<5999>").screen().contains("Error"));
    pty.press("\x1b[H").shows("<1000>").press("q");
    pty.exits(0);
}

#[test]
fn a_bare_command_asks_before_it_runs_and_a_pipe_gets_plain_lines() {
    let server = Server::start([reply().text("Done.").forever()]);
    let world = World::serving(&server, codons(["a"]));
    world.run(&[]).exits(0).prints("Nothing was run.");
    let mut pty = at_terminal(&world, &[]);
    pty.shows("Run ./hank.json on the current directory? [y/N]").press("\r");
    pty.exits(0).shows("Nothing was run.");
    assert!(server.requests().is_empty() && world.managed_executions().is_empty());

    let mut pty = at_terminal(&world, &[]);
    pty.shows("[y/N]").press("y\r");
    pty.exits(0).shows("Run completed.");

    let piped = world.run(&RUN).exits(0).prints("plain output").reports("Codon a completed");
    assert!(!piped.stdout.contains('\x1b') && !piped.stderr.contains('\x1b'));
    assert_eq!(of_type(&world.events(), "codon.completed").len(), 1);
    World::new().run(&[]).exits(0).prints("hankweave --init");
}

#[test]
fn a_person_is_asked_before_an_edit_is_paid_for() {
    let server = Server::start([reply().text("Done.").usage(100_000, 0).forever()]);
    let from_file = json!({"promptFile": "b.md"});
    let world = World::serving(
        &server,
        [codon("a", json!({})), codon("b", from_file), codon("c", json!({}))],
    );
    world.write("b.md", "First.");
    world.execute(&[]).exits(0);
    world.write("b.md", "Second.");
    for (answer, code, requests) in [("n\n", 1, 3), ("y\n", 0, 5)] {
        let mut pty = at_terminal(&world, &RUN);
        pty.shows("Codon b is out of date").shows("Run 2 codon(s) again? They cost $0.2000");
        pty.press(answer);
        pty.exits(code);
        assert_eq!(server.requests().len(), requests);
    }
}

#[test]
fn a_parameter_whose_rerun_is_declined_is_not_recorded() {
    let server = Server::start([reply().text("Done.")]);
    let world = World::serving(&server, []);
    let hank = json!({"params": {"ticket": {}}, "hank": [codon("a", json!({}))]});
    world.write_json("hank.json", &hank);
    world.execute(&["--param", "ticket=A"]).exits(0);
    let mut pty = at_terminal(&world, &[&RUN[..], &["--param", "ticket=B"]].concat());
    pty.shows("the parameters have changed").shows("Run 1 codon(s) again?");
    pty.press("n\n");
    pty.exits(1);
    assert_eq!(world.status()["params"], json!({"ticket": "A"}));
    world.execute(&[]).exits(0).prints("nothing to do");
}

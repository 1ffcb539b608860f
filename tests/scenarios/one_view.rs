//! One view of an execution: the page, the terminal, `--status` and the closing summary agree.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::client::Client;
use crate::provider::{Server, error, reply, silence};
use crate::pty::Pty;
use crate::steps::command;
use crate::web_page::VIEW;
use crate::world::{Output, Running, World, codon, done, of_type, shell, step};

/// A step that holds the run until [`open_gate`].
pub fn gate(name: &str) -> Value {
    // `TMPDIR` is beside the project, wherever the execution is.
    let file = format!("$TMPDIR/../project/{name}");
    command(name, &format!("until test -e {file}; do sleep 0.05; done"), json!({}))
}

pub fn open_gate(world: &World, name: &str) {
    world.write(name, "");
}

/// A run that ends in `state`, and the words for its codons after the gate.
struct Ending {
    state: &'static str,
    hank: Value,
    flags: &'static [&'static str],
    /// What is done to it once its agent hangs.
    end: Option<fn(&mut Running)>,
    codons: &'static [(&'static str, &'static str)],
}

fn endings() -> Vec<Ending> {
    let says = |id, prompt: &str| codon(id, json!({"promptText": prompt}));
    let steps = |steps: &[Value]| json!({"hank": ([&[gate("go")], steps].concat())});
    let by_itself = |state, hank, codons| Ending { state, hank, flags: &[], end: None, codons };
    let ended = |state, end| Ending {
        end: Some(end),
        ..by_itself(
            state,
            steps(&[says("a", "Work."), says("b", "Hang."), says("c", "Work.")]),
            &[("a", "completed"), ("b", "interrupted"), ("c", "not started")],
        )
    };
    let ignored = codon("b", json!({"promptText": "Fail.", "onFailure": "ignore"}));
    let unneeded = codon("c", json!({"when": ["false"]}));
    let undelivered = json!({"outputFiles": [{"beforeCopy": [step("exit 7")], "copy": ["*"]}]});
    let mut unfunded = steps(&[says("a", "Work."), says("b", "Work.")]);
    unfunded["overrides"] =
        json!({"budget": {"maxDollars": 9, "allocation": "proportional", "shares": {"a": 1}}});
    vec![
        by_itself(
            "completed",
            steps(&[says("a", "Work."), ignored, unneeded]),
            &[("a", "completed"), ("b", "failed (ignored)"), ("c", "passed over")],
        ),
        by_itself("failed", steps(&[codon("a", undelivered)]), &[("a", "outputs not delivered")]),
        by_itself("incomplete", unfunded, &[("a", "completed"), ("b", "not run (no budget left)")]),
        Ending {
            flags: &["--max-cost", "0.2"],
            ..by_itself("paused", steps(&[says("a", "Go on.")]), &[("a", "interrupted")])
        },
        ended("stopped", |run| drop(run.client().send("server.shutdown", json!({})))),
        ended("interrupted", |run| run.signal(Signal::TERM)),
        ended("crashed", |run| run.signal(Signal::KILL)),
    ]
}

impl Ending {
    /// `watch` connects while the gate holds the run. Each reply costs $0.25.
    fn play<T>(&self, watch: impl FnOnce(&World, u16) -> T) -> (World, T, Output) {
        let server = Server::answering(|seen| match seen.last_user_text() {
            _ if seen.mentions("Hang.") => silence(),
            _ if seen.mentions("Fail.") => error(400, "bad request"),
            _ if seen.mentions("Go on.") => shell("true").usage(250_000, 0),
            _ => done().usage(250_000, 0),
        });
        let world = World::serving(&server, []);
        world.write_json("hank.json", &self.hank);
        let mut running = world.start(self.flags);
        let watcher = watch(&world, running.port());
        open_gate(&world, "go");
        if let Some(end) = self.end {
            server.wait_for_requests(2);
            end(&mut running);
        }
        let output = running.wait();
        (world, watcher, output)
    }
}

fn has_row(text: &str, id: &str, words: &str) -> bool {
    text.lines().any(|row| row.trim_start().starts_with(&format!("{id} ")) && row.contains(words))
}

pub fn attached(world: &World, port: u16) -> Pty {
    let mut command = world.command(env!("CARGO_BIN_EXE_hankweave"));
    command.args(["--attach", "-p", &port.to_string()]);
    let pty = Pty::spawn(command);
    pty.resize(100, 70);
    pty
}

#[test]
fn clients_the_terminal_the_summary_and_status_agree_on_every_outcome() {
    for ending in endings() {
        let Ending { state, codons, .. } = ending;
        let (world, [viewing, plain], output) =
            ending.play(|_, port| [Client::viewing(port), Client::connect(port, "readonly")]);
        let mut status = world.status();
        assert_eq!((&status["state"], &status["cost"]), (&json!(state), &json!(0.25)));
        let printed = world.run(&["--status", "-e", "exec"]).exits(0).prints("Cost:       $0.2500");
        assert!(
            codons.iter().all(|(id, words)| has_row(&printed.stdout, id, words)),
            "{}",
            printed.stdout
        );
        assert!(of_type(&plain.until_closed(), "execution.view").is_empty(), "it did not ask");
        assert!(of_type(&world.events(), "execution.view").is_empty());

        // A process that is killed has no last words.
        if state != "crashed" {
            let mut last =
                of_type(&viewing.until_closed(), "execution.view").pop().unwrap().clone();
            last.as_object_mut().unwrap().remove("timeline").unwrap();
            status.as_object_mut().unwrap().remove("format");
            assert_eq!(last, status, "the last view that the run sent");
            let (_, rows) = printed.stdout.split_once("codon(s) completed\n").unwrap();
            output.reports(rows).reports(&format!("State:      {state}\nCost:       $0.2500\n"));
        }

        let mut viewer = world.spawn(&VIEW);
        let pty = attached(&world, viewer.port());
        pty.shows(&format!("READ-ONLY  {state}  ")).shows("$0.25");
        pty.shows(&format!("{} of {} completed", status["completedCodons"], status["knownCodons"]));
        for (id, words) in codons {
            match *words {
                "completed" => pty.shows(&format!("✓ Codon {id} ")),
                "not started" => pty.shows(&format!("○ Codon {id} ")),
                _ => pty.shows(&format!("Codon {id} {words}")),
            };
        }
        if let Some(command) = status["command"].as_str().filter(|_| state != "crashed") {
            pty.shows(&format!("To go on: {command:.18}"));
        }
        let screen = pty.screen();
        let misleads = ["b completed", "b failed after", "force_shutdown", "codon.next"];
        assert!(!misleads.iter().any(|text| screen.contains(text)), "{screen}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_agrees_with_status_on_every_outcome_while_it_is_open_and_afterwards() {
    let home = World::new();
    let mut page = Browser::start(&home);
    for ending in endings() {
        let (world, (), _) = ending.play(|_, port| {
            page.visit(port, "/");
            page.sees(".pill", "Running go");
        });
        let status = world.status();
        let agrees = |page: &mut Browser| {
            let capitalized = |text: &str| text[..1].to_uppercase() + &text[1..];
            page.sees(".pill", &capitalized(ending.state));
            for key in ["reason", "command", "advice", "lastMessage"] {
                let words = status[key].as_str().unwrap_or_default().split_whitespace();
                page.sees(".outcome", &words.collect::<Vec<_>>().join(" "));
            }
            page.sees(".gauge.cost", "$0.25");
            page.sees(
                ".gauge.codons",
                &format!("{} of {}", status["completedCodons"], status["knownCodons"]),
            );
            let rows = page.texts(".timeline .row");
            for (id, words) in ending.codons {
                let row = rows.iter().find(|row| row.starts_with(&format!("Codon {id} ")));
                assert!(row.is_some_and(|row| row.contains(&capitalized(words))), "{rows:?}");
            }
            let completed = ending.codons.iter().filter(|(_, words)| *words == "completed");
            assert_eq!(page.texts(".timeline .completed").len(), 1 + completed.count());
            let feed = page.texts(".activity").concat();
            let misleads = ["b completed", "b failed after", "force_shutdown"];
            assert!(!misleads.iter().any(|text| feed.contains(text)), "{feed}");
            page.click("[role=tab]", "Tokens");
            page.sees("tr", "total $0.25");
        };
        match ending.state {
            "crashed" => page.sees(".pill", "Disconnected"),
            _ => agrees(&mut page),
        }
        let mut viewer = world.spawn(&VIEW);
        page.visit(viewer.port(), "/");
        page.sees(".heading", "Read-only");
        agrees(&mut page);
    }
    assert_eq!(page.faults, [] as [Value; 0]);
}

#[test]
fn the_summary_and_status_show_each_codons_model_checks_outputs_and_last_message() {
    let server = Server::start([
        reply().text("I think so."),
        shell("touch one.md two.md"),
        reply().text("Both are\nwritten with made-up-key-for-tests."),
    ]);
    let keys = json!({"verify": ["test -e one.md"], "outputFiles": ["*.md"]});
    let count = command("count", "touch n.txt; echo 2 files", json!({"outputFiles": ["n.txt"]}));
    let world = World::serving(&server, [codon("write", keys), count]);
    let shown = [
        "claude-haiku-4-5\n    checks:  passed after 1 repair\n    outputs: one.md, two.md\n    said:    Both are written with ",
        "    outputs: n.txt\n    printed: 2 files\n",
        "Outputs:    3 file(s) in ",
    ];
    let (first, again) = (world.execute(&[]).exits(0), world.execute(&[]).exits(0));
    let status = world.run(&["--status", "-e", "exec"]).exits(0);
    for text in [&first.stderr, &again.stderr, &status.stdout] {
        assert!(shown.iter().all(|part| text.contains(part)), "{text}");
        assert!(!text.contains("made-up-key"));
    }
    assert!(!world.read("exec/.hankweave/facts.jsonl").contains("made-up-key"));

    let status = world.status();
    let [write, count] = [0, 1].map(|index| &status["codons"][index]);
    assert_eq!(write["checks"], json!({"passed": true, "repairs": 1, "failures": []}));
    assert_eq!(write["outputs"], json!({"count": 2, "names": ["one.md", "two.md"]}));
    assert_eq!((&write["model"], &count["model"]), (&json!("claude-haiku-4-5"), &Value::Null));
    assert!(status["lastMessage"].as_str().unwrap().starts_with("Both are\nwritten"));
    assert_eq!(status["outputs"]["directory"], json!(world.path("out")));
}

#[test]
fn a_codon_is_not_completed_until_its_outputs_are_delivered() {
    let server = Server::start([shell("touch a.md"), done()]);
    let waits = step("touch ../../began; until test -e ../../go; do sleep 0.05; done");
    let outputs = json!({"outputFiles": [{"beforeCopy": [waits], "copy": ["a.md"]}]});
    let world = World::serving(&server, [codon("a", outputs)]);
    let state = || world.status()["codons"][0]["state"].clone();
    for signal in [Signal::KILL, Signal::TERM] {
        let running = world.start(&[]);
        crate::world::wait_until("beforeCopy", || std::fs::remove_file(world.path("began")).ok());
        assert_eq!(state(), "running");
        running.signal(signal);
        running.wait();
        assert_eq!(state(), "undelivered");
    }
    open_gate(&world, "go");
    world.execute(&[]).exits(0);
    assert_eq!(state(), "completed");
}

#[test]
fn a_command_that_names_its_codon_is_refused_once_the_run_has_moved_on() {
    let server = Server::start([done(), silence()]);
    let world = World::serving(&server, ["a", "b"].map(|id| codon(id, json!({}))));
    let mut running = world.start(&["--no-autostart"]);
    let mut client = Client::viewing(running.port());
    let stale = |client: &mut Client, targets: Value, commands: [(&str, &str); 2]| {
        while client.until("execution.view")["live"]["targets"] != targets {}
        for (command, codon) in commands {
            client.send(command, json!({"ifCodon": codon}));
            assert_eq!(client.until("error")["code"], "STALE_COMMAND", "{command}");
        }
    };
    client.send("codon.next", json!({"ifCodon": "a"}));
    stale(
        &mut client,
        json!({"next": "b", "redo": "a"}),
        [("codon.next", "a"), ("codon.redo", "b")],
    );
    client.send("codon.next", json!({"ifCodon": "b"}));
    stale(
        &mut client,
        json!({"skip": "b", "stop": "b", "say": "b"}),
        [("codon.skip", "a"), ("codon.forceStop", "a")],
    );
    client.send("codon.skip", json!({"ifCodon": 7}));
    assert_eq!(client.until("error")["code"], "INVALID_COMMAND");
    client.send("codon.skip", json!({"ifCodon": "b"}));
    assert_eq!(client.until("codon.completed")["state"], "skipped");
    while client.until("execution.view")["live"]["targets"] != json!({"redo": "b"}) {}
}

#[test]
fn the_terminal_follows_a_live_run_through_view_and_reads_its_long_outputs() {
    let tests = shell("touch a; seq -f 'test %04g ... ok' 340; echo 'FAILED: the' needle")
        .usage(100_000, 0);
    let server = Server::start([tests, done().usage(0, 0)]);
    let ruling = json!({"reason": "It is harmless.", "decision": "allow"}).to_string();
    server.push_for("gpt-5-mini", [reply().text(ruling).usage(1_000_000, 0)]);
    let world = World::serving(&server, [gate("go"), codon("a", json!({}))]);
    let judge = json!({"enabled": true, "model": "openai/gpt-5-mini"});
    let settings = json!({"permissions": {"defaultMode": "ask"}, "autoMode": judge});
    world.write_json("hankweave.json", &settings);
    let mut running = world.start(&[]);
    running.port();
    let mut viewer = world.spawn(&VIEW);
    let pty = attached(&world, viewer.port());
    pty.shows("READ-ONLY  running").shows("▶ go");
    open_gate(&world, "go");
    running.wait().exits(0);
    pty.shows("READ-ONLY  completed").shows("Run completed");
    // The judge's $0.25 is the run's, and no codon's.
    pty.until("the ledger's figure", |screen| has_row(screen, "Run", "$0.35")).shows("$0.10");
    assert_eq!(pty.screen().matches("Codon a (a)").count(), 1);
    pty.press("o").shows("Line 1 of 341").press("/failed\r").shows("FAILED: the needle");
}

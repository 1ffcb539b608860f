use std::process::Command as Process;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use rustix::process::Signal;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::keys::Action;
use super::*;
use crate::protocol::{Command, ExecutionState, ExecutionView, RollbackTarget};
use crate::pty::Pty;

fn app() -> App {
    let options = Options {
        port: 1,
        token: None,
        role: Role::Owner,
        read_output: |_, log, call| {
            Ok((1..=300).map(|n| format!("{log} {call:?} <{n}>\n")).collect())
        },
        show_costs: true,
        colour: true,
    };
    App::new("/Tïtle 日本".into(), &options)
}

fn event(kind: &str, data: Value) -> Update {
    Update::Event(serde_json::from_value(json!({"type": kind, "data": data})).unwrap())
}

fn said(text: impl Into<String>) -> Update {
    event("assistant.action", json!({"action": "message", "content": text.into()}))
}

/// The view of a run of two codons in these states.
fn status(phase: &str, states: [&str; 2]) -> Update {
    let usage = json!({"dollars": 0.5, "seconds": 1, "maxDollars": 2, "maxSeconds": 0});
    let row = |id, state| json!({"id": id, "name": id, "state": state, "usage": usage});
    let items = [row("first", states[0]), row("second", states[1])];
    let in_state = |state| items.iter().find(|row| row["state"] == state).map(|row| &row["id"]);
    let redo = items.iter().rfind(|row| row["state"] != "pending").map(|row| &row["id"]);
    let targets = match phase {
        "idle" => json!({"next": in_state("pending"), "redo": redo}),
        "retry-wait" => json!({"skip": redo, "stop": redo}),
        _ => json!({"skip": in_state("running"), "stop": in_state("running")}),
    };
    let wait = (phase == "retry-wait").then_some(89.5);
    let live = json!({"phase": phase, "waitSeconds": wait, "targets": targets, "items": items});
    Update::View(Box::new(ExecutionView {
        state: ExecutionState::Running,
        cost: 0.5,
        live: serde_json::from_value(live).unwrap(),
        ..ExecutionView::default()
    }))
}

fn sent(command: Command, codon: Option<&str>) -> [Action; 1] {
    [Action::Send(command, codon.map(Into::into))]
}

fn drawn(app: &mut App, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| view::draw(frame, app)).unwrap();
    let screen = if width == 0 { String::new() } else { terminal.backend().to_string() };
    // That row changes with the clock.
    screen.lines().filter(|row| !row.contains("Working…")).collect::<Vec<_>>().join("\n")
}

fn type_in(app: &mut App, keys: &str) -> Vec<Action> {
    let code = |key| if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) };
    keys.chars().filter_map(|key| app.press(code(key).into())).collect()
}

#[test]
fn a_long_run_keeps_only_its_newest_entries_and_the_view_stays_put() {
    let mut app = app();
    (0..99_000).for_each(|number| app.receive(said(format!("<{number}>"))));
    assert!(drawn(&mut app, 80, 24).contains("<98999>"));
    app.press(KeyCode::PageUp.into());
    let scrolled = drawn(&mut app, 80, 24);
    assert!(!scrolled.contains("<98999>") && scrolled.contains("scrolled back"));
    (99_000..100_000).for_each(|number| app.receive(said(format!("<{number}>"))));
    assert_eq!(drawn(&mut app, 80, 24), scrolled);

    app.press(KeyCode::Home.into());
    let oldest = 100_000 - feed::MOST_ENTRIES;
    let screen = drawn(&mut app, 80, 24);
    assert!(
        screen.contains(&format!("<{oldest}>")) && !screen.contains(&format!("<{}>", oldest - 1))
    );
    app.feed.down(feed::MOST_ENTRIES);
    assert!(app.feed.is_following());
    assert!(text::clean(&"é".repeat(1 << 20)).len() < 5_000);
}

#[test]
fn every_size_can_be_drawn() {
    for keys in ["", "?", "l", "q", "r", "o"] {
        let mut app = app();
        app.receive(event("rig.output", json!({"line": "last", "log": "Hankweave"})));
        app.receive(status("idle", ["running", "pending"]));
        app.receive(said("日本語 ".repeat(30)));
        type_in(&mut app, keys);
        for width in [0, 1, 2, 5, 19, 22, 40, 109, 110, 300] {
            for height in [0, 1, 4, 7, 24] {
                let screen = drawn(&mut app, width, height);
                assert!(width < 109 || height < 24 || screen.contains("Hankweave"));
                app.feed.up(3);
            }
        }
    }
}

#[test]
fn wrapping_loses_nothing_and_fits() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..500 {
        let letters = (0..random.usize(..60)).map(|_| random.choice(['a', 'é', '日', ' ', '\n']));
        let (text, width): (String, _) = (letters.flatten().collect(), random.usize(2..20));
        let rows = text::wrap(&text, width);
        assert!(!rows.is_empty() && rows.iter().all(|row| row.width() <= width), "{text:?}");
        assert_eq!(rows.concat().replace(' ', ""), text.replace([' ', '\n'], ""));
    }
}

#[test]
fn checks_waits_and_switches_are_shown_and_unknown_events_are_not() {
    let mut app = app();
    let empty = drawn(&mut app, 100, 24);
    app.receive(event("codon.levitated", json!({"message": "up"})));
    app.receive(event("permission.asked", json!(7)));
    assert_eq!(drawn(&mut app, 100, 24), empty);

    app.receive(event("codon.verified", json!({"codonId": "a", "failures": ["no report.md"]})));
    let until = "2030-01-01T00:00:00.000Z";
    app.receive(event("codon.waiting", json!({"codonId": "a", "until": until, "reason": "quota"})));
    app.receive(event("model.switched", json!({"codonId": "a", "from": "x", "to": "y"})));
    let screen = drawn(&mut app, 100, 24);
    for text in ["a failed its checks", "no report.md", "a waits until", "from x to y, in a new"] {
        assert!(screen.contains(text), "{text} is not in\n{screen}");
    }
}

#[test]
fn costs_can_be_hidden() {
    for show_costs in [true, false] {
        let mut app = App { show_costs, ..app() };
        app.receive(status("working", ["completed", "running"]));
        app.receive(event("codon.completed", json!({"success": true, "cost": 0.5})));
        assert_eq!(
            drawn(&mut app, 80, 24).matches("$0.50").count(),
            if show_costs { 5 } else { 0 }
        );
    }
}

#[test]
fn a_question_about_one_codon_is_not_answered_for_the_next() {
    let mut app = app();
    app.receive(status("working", ["running", "pending"]));
    assert_eq!(type_in(&mut app, "s\nsnfcrn"), []);
    assert_eq!(type_in(&mut app, "sy"), sent(Command::Skip, Some("first")));
    type_in(&mut app, "s");
    app.receive(status("working", ["completed", "running"]));
    assert!(drawn(&mut app, 80, 24).contains("moved on from first before you answered"));
    assert_eq!(type_in(&mut app, "y"), []);

    app.receive(status("idle", ["completed", "pending"]));
    assert_eq!(type_in(&mut app, "ay"), sent(Command::Redo, Some("first")));
    assert_eq!(type_in(&mut app, "na"), sent(Command::Next, Some("second")));
    app.receive(status("idle", ["completed", "completed"]));
    assert_eq!(type_in(&mut app, "yn"), [], "another client ran the second codon");
    let screen = drawn(&mut app, 80, 24);
    assert!(screen.contains("No codon is left") && !screen.contains("n next"), "{screen}");
}

#[test]
fn a_repeated_y_does_not_allow_the_next_question() {
    let mut app = app();
    let ask =
        |id| event("permission.requested", json!({"requestId": id, "codonId": "a", "reason": ""}));
    let allow = |id: &str| sent(Command::Answer { request: id.into(), allows: true }, None);
    app.receive(ask("1"));
    assert_eq!(type_in(&mut app, "yy"), allow("1"));
    app.receive(ask("2"));
    // A time to come, so that the next presses count as repeats however slowly the test runs.
    app.last_yes = app.last_yes.map(|at| at + std::time::Duration::from_secs(3600));
    assert_eq!(type_in(&mut app, "y"), []);
    assert!(drawn(&mut app, 80, 24).contains("This is another question"));
    app.press(KeyCode::Down.into());
    assert_eq!(type_in(&mut app, "y"), allow("2"));
}

#[test]
fn a_retry_wait_has_a_length_and_offers_no_rollback_and_advice_for_programs_is_left_out() {
    let mut app = app();
    app.receive(status("retry-wait", ["failed", "pending"]));
    app.receive(event(
        "info",
        json!({"message": "Going. Send server.force_shutdown to force quit."}),
    ));
    app.receive(event("server.idle", json!({"message": "Idle. Use 'codon.next' to continue."})));
    let screen = drawn(&mut app, 80, 24);
    assert!(screen.contains("Waiting to retry, 1m 30s left") && screen.contains("f stop codon"));
    assert!(screen.contains("Going.") && screen.contains("Idle."), "{screen}");
    assert!(!["roll back", "force_shutdown", "codon.next"].iter().any(|it| screen.contains(it)));
}

#[test]
fn a_cut_output_is_read_and_searched_in_full() {
    let mut app = app();
    app.receive(event("tool.result", json!({"result": "…", "log": "agent", "toolUseId": "7"})));
    type_in(&mut app, "o/<250>\n");
    assert!(drawn(&mut app, 80, 24).contains("agent Some(\"7\") <250>"));
    app.press(KeyCode::End.into());
    assert!(drawn(&mut app, 80, 24).contains("<300>"));

    app.receive(event("rig.output", json!({"line": "last", "source": "checks", "log": "printed"})));
    type_in(&mut app, "q");
    assert!(drawn(&mut app, 80, 24).contains("Checks    last"));
    type_in(&mut app, "o");
    assert!(drawn(&mut app, 80, 24).contains("printed None <1>"));
}

#[test]
fn a_checkpoint_is_picked_by_its_number() {
    let mut app = app();
    app.receive(status("idle", ["completed", "failed"]));
    assert_eq!(type_in(&mut app, "r2"), sent(Command::ListCheckpoints { run: None }, None));
    let checkpoint = |number| connection::Checkpoint {
        codon_id: "first".into(),
        checkpoint_type: crate::protocol::CheckpointType::Completed,
        sha: format!("sha{number}"),
        timestamp: Default::default(),
        rolled_back: number < 3,
    };
    app.receive(Update::Checkpoints((1..=30).map(checkpoint).collect()));
    assert!(drawn(&mut app, 80, 24).contains("first (rolled back)"));
    type_in(&mut app, "\n");
    assert!(drawn(&mut app, 80, 24).contains("(completed, sha3)"), "the first that stands");
    type_in(&mut app, "nr2");
    app.receive(Update::Checkpoints((1..=30).map(checkpoint).collect()));
    type_in(&mut app, "27");
    assert!(drawn(&mut app, 80, 24).contains("sha27"));
    let target = RollbackTarget::Checkpoint("sha27".into());
    assert_eq!(
        type_in(&mut app, "\ny"),
        sent(Command::Rollback { target, auto_restart: true }, None)
    );
}

/// Runs itself again in a pseudo-terminal, as the process that dies.
#[test]
fn a_panic_on_any_thread_or_a_fatal_signal_gives_the_terminal_back() {
    const MARK: &str = "HANKWEAVE_TEST_TAKES_TERMINAL";
    if std::env::var_os(MARK).is_some() {
        let (commands, _open) = mpsc::channel(1);
        let app = SharedApp::new(app());
        let drawn = app.clone();
        std::thread::spawn(move || screen::run(&drawn, &commands));
        while !app.lock().feed.detailed {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        panic!("on purpose");
    }
    let start = || {
        let name = std::thread::current().name().unwrap().to_owned();
        let mut process = Process::new(std::env::current_exe().unwrap());
        process.env_clear().env(MARK, "1").args(["--exact", "--nocapture", "--quiet", &name]);
        Pty::spawn(process)
    };
    let mut pty = start();
    pty.resize(100, 30).shows("Activity").press("d");
    assert!(pty.exits(101).shows("on purpose").transcript().contains("Activity"));

    let mut pty = start();
    pty.shows("Activity").signal(Signal::HUP);
    pty.exits(129);
}

//! The web page, in Chromium.

use std::time::Instant;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::one_view::{gate, open_gate};
use crate::provider::{Reply, Server, reply, silence};
use crate::world::{World, codon, done, of_type, shell, step, wait_until};

const MARKUP: &str = "<img src=x onerror=\"window.injected=1\"><script>window.injected=1</script>";
pub const VIEW: [&str; 3] = ["--view", "-e", "exec"];

/// The two replies of a codon that leaves `text` in `notes.md`. They cost $0.30 together.
pub fn writes(text: &str) -> [Reply; 2] {
    let command = format!("cat > notes.md <<'END'\n{text}\nEND");
    [
        reply().tool("Bash", json!({"command": command})).usage(100_000, 10_000),
        reply().text(format!("I wrote {text}")).usage(100_000, 10_000),
    ]
}

pub fn world_of(server: &Server, ids: &[&str]) -> World {
    World::serving(server, ids.iter().map(|id| codon(id, json!({"checkpointedFiles": ["*.md"]}))))
}

/// An execution in which `a` wrote "one" and then `b` wrote "two".
pub fn finished_world() -> World {
    let server = Server::start([writes("one"), writes("two")].into_iter().flatten());
    let world = world_of(&server, &["a", "b"]);
    world.execute(&["--max-cost", "2"]).exits(0);
    world
}

#[test]
#[ignore = "needs Chromium"]
fn a_run_is_followed_rolled_back_and_ended_by_click() {
    let server = Server::start([writes("one"), writes("two")].into_iter().flatten());
    let world = world_of(&server, &["a", "b"]);
    let mut running = world.start(&["--no-autostart", "--max-cost", "2"]);
    let mut page = Browser::open(&world, running.port(), "/");

    page.sees(".timeline .upcoming", "Codon b");
    page.click("button", "Next");
    page.sees(".timeline .completed", "Codon a $0.30");
    page.click("button", "Again");
    page.sees("dialog", "Run “Codon a” again?");
    let mut other = running.client();
    other.send("codon.next", json!({}));
    page.sees(".activity .row", "I wrote two");
    page.sees(".timeline .completed", "Codon b");
    page.click("dialog button", "Run again");
    page.sees(".notice", "That was meant for codon a");
    assert_eq!(page.texts(".controls button:enabled"), ["Again", "Roll back…", "End run"]);
    page.sees(".gauge.cost", "$0.60 of $2.00");
    page.sees(".gauge.tokens", "440K");

    page.click("[role=tab]", "Tokens");
    page.sees("tr", "claude-haiku-4-5 $0.60");

    page.click(".timeline .row", "Codon b");
    page.click("[role=tab]", "Changes");
    page.sees(".diff .removed", "one");
    page.sees(".diff .added", "two");

    page.click(".timeline .row", "Codon a");
    page.sees(".diff .added", "one");
    page.click("button", "Roll back to here");
    page.click("dialog button", "Cancel");
    page.click("button", "Roll back to here");
    page.click("dialog button", "Roll back");
    page.sees(".timeline .rolled-back", "Codon b");
    page.sees(".timeline .upcoming", "Codon b");
    page.sees(".gauge.cost", "$0.60");
    assert_eq!(world.read("exec/agentRoot/notes.md"), "one\n");
    page.click(".timeline .row", "Whole run");
    page.click(".controls button", "Roll back…");
    let offered = page.evaluate("document.querySelector('dialog select').selectedOptions[0].text");
    assert!(offered.as_str().unwrap().starts_with("a at its end"), "{offered}");
    page.click("dialog button", "Cancel");

    page.click("button", "End run");
    page.click("dialog button", "End run");
    page.sees(".banner", "The run has ended");
    running.wait().exits(0);
    assert_eq!(server.requests().len(), 4, "nothing ran again");
    assert_eq!(of_type(&world.events(), "rollback.started").len(), 1, "Cancel sends nothing");
    assert_eq!(page.faults, [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_running_codon_is_skipped_stopped_and_rolled_back() {
    let server = Server::start(writes("one").into_iter().chain([silence().forever()]));
    let world = world_of(&server, &["a", "b", "c"]);
    let mut running = world.start(&[]);
    let mut page = Browser::open(&world, running.port(), "/");

    page.sees(".pill", "Running Codon b");
    page.click("button", "Skip");
    page.click("dialog button", "Skip");
    page.sees(".pill", "Running Codon c");
    page.click("button", "Stop");
    page.click("dialog button", "Stop");
    page.sees(".timeline .failed", "Codon c");
    page.sees(".failure", "Force stopped");

    page.click(".timeline .row", "Codon a");
    for restarted in 1..=2 {
        page.click("button", "Roll back…");
        page.click("dialog .check", "Run on");
        page.click("dialog button", "Roll back");
        wait_until("the attempts after a to be undone", || {
            (page.texts(".timeline .rolled-back").len() == 1 + restarted).then_some(())
        });
        page.sees(".pill", "Running Codon b");
    }

    // It takes the run up again after a kill, however many tries have failed, and after a signal.
    let port = running.port().to_string();
    page.evaluate("window.failed = 0; const real = fetch; fetch = (...all) => real(...all).catch(error => { failed++; throw error })");
    running.signal(Signal::KILL);
    running.wait();
    page.sees(".banner", "The server does not answer");
    wait_until("many tries to fail", || (page.evaluate("failed > 5") == true).then_some(()));
    for _ in 0..2 {
        let resumed = world.start(&["--port", &port]);
        page.sees(".pill", "Running Codon b");
        assert_eq!(page.texts(".banner, .outcome"), [""; 0]);
        resumed.signal(Signal::TERM);
        resumed.wait().exits(143);
        page.sees(".pill", "Interrupted");
    }
    assert_eq!(page.faults, [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_retry_wait_has_a_length_and_can_be_rolled_back_and_a_failed_codon_runs_again() {
    let server = Server::start(writes("one"));
    let rig = [step("test -e ../../mended")];
    let retry = json!({"rigSetup": rig, "onFailure": "retry", "retryConfig": {"delayMs": 60_000}});
    let tracked = json!({"checkpointedFiles": ["*.md"]});
    let world = World::serving(&server, [codon("a", tracked), codon("b", retry)]);
    let mut running = world.start(&[]);
    let mut page = Browser::open(&world, running.port(), "/");
    page.sees(".pill", "Waiting to retry, ");
    assert!(page.texts(".pill")[0].ends_with("s left"));
    assert_eq!(
        page.texts(".controls button:enabled"),
        ["Message…", "Skip", "Stop", "Roll back…", "End run"]
    );
    page.click("button", "Roll back…");
    page.click("dialog button", "Roll back");
    page.sees(".timeline .rolled-back", "Codon b");

    page.click("button", "Next");
    page.sees(".pill", "Waiting to retry");
    page.click("button", "Stop");
    page.click("dialog button", "Stop");
    page.sees(".pill", "Idle");
    world.write("mended", "");
    server.push([done()]);
    page.click("button", "Again");
    page.click("dialog button", "Run again");
    running.wait().exits(0);
    page.sees(".outcome", "Completed");
    assert_eq!(page.faults, [] as [Value; 0]);
}

/// A codon with a rig of 301 lines, a test log of 5,800 characters that fails at its end, a check
/// and a sentinel that costs twice what its agent does.
fn a_long_output_is_read_and_the_tabs_outlast_the_server(prepare: fn(World) -> World) {
    let tests = "seq -f 'test %04g ... ok' 340; echo 'FAILED: the needle'; echo fixed > notes.md";
    let server = Server::answering(move |seen| match &*seen.model {
        "gpt-4.1" => reply().text("Noted.").usage(60_000, 0),
        _ if seen.results().is_empty() => shell(tests).usage(30_000, 0),
        _ => reply().text("The needle is fixed.").usage(30_000, 0),
    });
    let sentinel = json!({
        "id": "watcher", "name": "Watcher", "model": "openai/gpt-4.1", "userPromptText": "Comment.",
        "trigger": {"type": "event", "on": ["tool.result"]}, "execution": {"strategy": "immediate"},
    });
    let keys = json!({
        "rigSetup": [step("seq -f 'rig line %g.' 301; echo prepared > rig.md")],
        "verify": ["echo looks right"], "checkpointedFiles": ["*.md"], "outputFiles": ["notes.md"],
        "sentinels": [{"sentinelConfig": sentinel}],
    });
    let world = prepare(World::serving(&server, [gate("first"), codon("a", keys), gate("last")]));
    let mut running = world.start(&[]);
    let mut page = Browser::open(&world, running.port(), "/");
    page.click("[role=tab]", "Tokens");
    page.sees("tr", "total $0.00");
    open_gate(&world, "first");
    page.sees(".gauge.cost", "$0.18 $0.12 beside the agents");
    page.sees("tr", "total $0.18");
    open_gate(&world, "last");
    running.wait().exits(0);

    page.sees(".outcome", "Completed Outputs 1 file in");
    page.sees(".outcome", "notes.md Last message The needle is fixed.");
    page.sees("tr", "sentinel watcher $0.12");
    page.click("[role=tab]", "Activity");
    page.sees(".activity .row", "Checks looks right");
    assert!(!page.texts(".activity")[0].contains("force_shutdown"));
    for (sought, neighbour) in [
        ("test 0339 ...", "test 0340 ... ok FAILED: the needle"),
        ("rig line 150.", "rig line 1. rig line 2."),
    ] {
        page.evaluate("document.querySelector('.toolbar input').select()");
        page.write(sought);
        page.sees(".tally", "1 line");
        page.click(".activity .row", sought);
        page.sees(".detail mark", sought);
        page.sees(".detail pre", neighbour);
    }
    page.click(".timeline .row", "Codon a");
    page.sees(".results", "Model claude-haiku-4-5");
    page.sees(".results", "Checks Passed Outputs notes.md Last message The needle is fixed.");
    page.click("[role=tab]", "Changes");
    page.sees(".diff .added", "prepared");
    page.sees(".diff .added", "fixed");

    page.resize(390, 800);
    page.click("[role=tab]", "Tokens");
    page.sees("tr", "total $0.18");
    page.fits_a_phone();
    assert_eq!(page.faults, [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn long_outputs_spend_and_the_end_on_the_built_in_agent() {
    a_long_output_is_read_and_the_tabs_outlast_the_server(|world| world);
}

#[test]
#[ignore = "needs Chromium and Claude Code"]
fn long_outputs_spend_and_the_end_on_claude_code() {
    a_long_output_is_read_and_the_tabs_outlast_the_server(World::with_claude_code);
}

#[test]
#[ignore = "needs Chromium"]
fn markup_from_an_agent_a_sentinel_or_a_hank_stays_text() {
    let server = Server::start(writes(MARKUP));
    server.push_for("gpt-4.1", [reply().text(format!("Noted {MARKUP}")).forever()]);
    let sentinel = json!({
        "id": "watcher", "name": "Watcher", "model": "openai/gpt-4.1", "userPromptText": "Comment.",
        "trigger": {"type": "event", "on": ["tool.result"]}, "execution": {"strategy": "immediate"},
    });
    let keys = json!({
        "name": MARKUP, "checkpointedFiles": ["*.md"], "sentinels": [{"sentinelConfig": sentinel}],
    });
    let world = World::serving(&server, [codon("a", keys)]);
    let mut running = world.start(&["--no-autostart"]);
    let mut page = Browser::open(&world, running.port(), "/");

    page.click("button", "Next");
    page.sees(".timeline .completed", MARKUP);
    page.click(".activity .agent", "I wrote");
    page.sees(".detail pre", MARKUP);
    page.click("[role=tab]", "Sentinels");
    page.sees(".sentinels .row", &format!("watcher Noted {MARKUP}"));
    page.click("[role=tab]", "Changes");
    page.sees(".diff .added", MARKUP);

    let damage = "[window.injected, document.querySelectorAll('main img, main script').length]";
    assert_eq!(page.evaluate(damage), json!([null, 0]));
    assert_eq!(page.faults, [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_shows_nothing_until_it_has_the_token() {
    let world = world_of(&Server::start([]), &["a"]);
    let mut running = world.start(&["--no-autostart", "--token", "made+up & odd"]);
    let mut page = Browser::open(&world, running.port(), "/");

    page.sees("dialog", "needs its token");
    page.write("wrong");
    page.press("Enter");
    page.sees("dialog", "That token was refused");
    assert!(!page.texts("body")[0].contains("Codon a"));
    page.write("made+up & odd");
    page.press("Enter");
    page.sees(".timeline .upcoming", "Codon a");

    page.evaluate("sessionStorage.clear(); document.body.replaceChildren()");
    page.visit(running.port(), "/?token=made+up%20%26%20odd");
    page.sees(".pill", "Idle");
    assert_eq!(page.evaluate("location.search"), "", "the token leaves the address");
}

/// Prints the page's figures in docs/internals/performance.md, and asserts only what does not
/// depend on the machine.
#[test]
#[ignore = "needs Chromium"]
fn view_holds_100_000_events_in_a_few_rows_and_works_by_keyboard() {
    let mut world = finished_world();
    let mut journal: String = world.events().iter().map(|event| format!("{event}\n")).collect();
    let timestamp = world.events().pop().unwrap()["timestamp"].take();
    let mut add = |kind: &str, data: Value| {
        let event = json!({"id": "added", "timestamp": timestamp, "type": kind, "data": data});
        journal += &format!("{event}\n");
    };
    for number in 0..100_000 {
        let content = format!("Message {number}. {}", "Some more words. ".repeat(10));
        add("assistant.action", json!({"codonId": "b", "action": "message", "content": content}));
    }
    add("from.a.later.version", json!({"message": "unknown"}));
    add("archive.completed", json!(null));
    add("codon.verified", json!({"passed": false, "failures": ["no title"], "repairs": 1}));
    add("codon.waiting", json!({"until": timestamp, "reason": "no quota"}));
    add(
        "model.switched",
        json!({"from": "x", "to": "y", "reason": "down", "conversationKept": true}),
    );
    std::fs::remove_dir_all(world.path("exec/.hankweave/events")).unwrap();
    world.leave_journals_unchecked();
    world.write("exec/.hankweave/events/events.jsonl", journal);

    let mut viewer = world.spawn(&VIEW);
    let mut page = Browser::open(&world, viewer.port(), "/");
    let began = Instant::now();
    page.sees(".activity .row", "x → y: down");
    page.sees(".pill", "Completed");
    println!("Loaded in {:?}", began.elapsed());
    page.sees(".gauge.cost", "$0.60 of $2.00");
    assert_eq!(page.texts(".controls"), [""; 0]);
    let rows = page.texts(".activity .row");
    assert!(rows.len() < 100, "{} rows", rows.len());
    let last = ["Message 99999.", "1 failed after 1 repair: no title", "no quota", "x → y: down"];
    for (row, text) in rows[rows.len() - last.len()..].iter().zip(last) {
        assert!(row.contains(text), "{text:?} is not in {row:?}");
    }

    let frames = page.evaluate(
        "(async () => {
            const list = document.querySelector('.activity'), times = [];
            for (let frame = 0, before = await new Promise(requestAnimationFrame); frame < 200; frame++) {
                list.scrollTop = list.scrollHeight * frame / 200;
                const now = await new Promise(requestAnimationFrame);
                times.push(now - before);
                before = now;
            }
            times.sort((a, b) => a - b);
            return { median: times[100], p95: times[190] };
        })()",
    );
    println!("Milliseconds a frame: {frames}");

    // From the timeline to the tabs, the filter and the feed.
    for key in ["Tab", "Tab", "Tab"] {
        page.press(key);
    }
    page.write("message 54321.");
    page.sees(".tally", "1 line");
    page.press("Tab");
    page.press("Home");
    page.sees(".detail pre", "Message 54321.");
    page.press("Escape");
    wait_until("the detail to close", || page.texts(".detail").is_empty().then_some(()));
    assert_eq!(page.faults, [] as [Value; 0]);
}

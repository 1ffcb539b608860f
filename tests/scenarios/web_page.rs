//! The web page and `--view`: their routes over plain HTTP, and the page itself in Chromium.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::provider::{Reply, Server, reply, silence};
use crate::world::{PATIENCE, World, codon, done, of_type, step, wait_until};

const MARKUP: &str = "<img src=x onerror=\"window.injected=1\"><script>window.injected=1</script>";
const VIEW: [&str; 3] = ["--view", "-e", "exec"];

/// The two replies of a codon that leaves `text` in `notes.md`. They cost $0.30 together.
fn writes(text: &str) -> [Reply; 2] {
    let command = format!("cat > notes.md <<'END'\n{text}\nEND");
    [
        reply().tool("Bash", json!({"command": command})).usage(100_000, 10_000),
        reply().text(format!("I wrote {text}")).usage(100_000, 10_000),
    ]
}

fn world_of(server: &Server, ids: &[&str]) -> World {
    World::serving(server, ids.iter().map(|id| codon(id, json!({"checkpointedFiles": ["*.md"]}))))
}

/// An execution in which `a` wrote "one" and then `b` wrote "two".
fn finished_world() -> World {
    let server = Server::start([writes("one"), writes("two")].into_iter().flatten());
    let world = world_of(&server, &["a", "b"]);
    world.execute(&["--max-cost", "2"]).exits(0);
    world
}

struct Answer {
    status: u16,
    head: String,
    body: String,
}

fn get(port: u16, path: &str, headers: &[&str]) -> Answer {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let request = format!("GET {path} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

fn get_json(port: u16, path: &str) -> Value {
    serde_json::from_str(&get(port, path, &[]).body).unwrap()
}

fn files_of(world: &World) -> BTreeMap<PathBuf, (u64, SystemTime)> {
    let entries = walkdir::WalkDir::new(world.path("exec")).into_iter().map(Result::unwrap);
    entries
        .map(|entry| (entry.metadata().unwrap(), entry.into_path()))
        .map(|(metadata, path)| (path, (metadata.len(), metadata.modified().unwrap())))
        .collect()
}

#[test]
fn the_pages_routes_keep_the_token_origin_and_host_rules() {
    let world = world_of(&Server::start([]), &["a"]);
    let mut running = world.start(&["--no-autostart", "--token", "made-up"]);
    let port = running.port();

    let page = get(port, "/", &["Accept: text/html,*/*"]);
    assert_eq!(page.status, 200);
    assert!(page.head.contains("content-security-policy: default-src 'none'"), "{}", page.head);
    let not_html = get(port, "/", &["Accept: */*"]);
    assert_eq!(not_html.status, 400);
    assert!(not_html.body.contains("HTTP API not available"));

    let token = "Authorization: Bearer made-up";
    for (path, allowed) in [("/page/overview", 200), ("/page/diff?to=abc", 404)] {
        for (headers, status) in [
            (&[token][..], allowed),
            (&[], 401),
            (&["Authorization: Bearer wrong"], 401),
            (&[token, "Origin: http://elsewhere.example"], 403),
            (&[token, "Host: elsewhere.example"], 403),
        ] {
            let answer = get(port, path, headers);
            assert_eq!(answer.status, status, "{path} with {headers:?}: {}", answer.body);
            assert!(!answer.head.contains("access-control-allow-origin"), "{}", answer.head);
        }
    }
    assert_eq!(get(port, "/page/diff", &[token]).status, 400);
    assert_eq!(get(port, "/page/main.js", &["Host: elsewhere.example"]).status, 403);
}

#[test]
fn view_serves_a_dieted_execution_and_changes_nothing() {
    let world = finished_world();
    world.run(&["--rollback", "a", "-e", "exec"]).exits(0);
    world.run(&["--diet-journal", "exec"]).exits(0);
    let before = files_of(&world);

    let mut viewer = world.spawn(&VIEW);
    let mut client = viewer.client();
    client.send("history.sync", json!({}));
    while client.until("history.batch")["hasMore"] == true {}
    let batches = of_type(&client.received, "history.batch");
    let synced: Vec<_> = batches.iter().map(|batch| batch["events"][0].clone()).collect();
    assert_eq!(synced, world.events());
    client.send("rollback.toLastSuccess", json!({}));
    assert_eq!(client.until("error")["code"], "INSUFFICIENT_PERMISSIONS");

    let overview = get_json(viewer.port(), "/page/overview");
    let [a, b] = [0, 1].map(|index| &overview["attempts"][index]);
    assert_eq!((&overview["state"], &a["state"]), (&json!("stopped"), &json!("completed")));
    assert_eq!((&a["rolledBack"], &b["rolledBack"]), (&json!(false), &json!(true)));
    let [from, to] = ["from", "sha"].map(|key| b["checkpoints"][0][key].as_str().unwrap());
    let diff = get_json(viewer.port(), &format!("/page/diff?from={from}&to={to}"));
    assert!(diff["files"][0]["patch"].as_str().unwrap().ends_with("-one\n+two\n"), "{diff}");
    assert_eq!(files_of(&world), before);

    // This needs the lock.
    world.run(&["--restore-journal", "exec"]).exits(0);
    drop(client);
    viewer.signal(Signal::INT);
    viewer.wait().exits(0);
    assert_eq!(world.path("../tmp").read_dir().unwrap().count(), 0, "the copy is removed");
}

#[test]
fn view_needs_an_execution() {
    let world = World::new();
    world.run(&["--view"]).exits(1).reports("-e DIR");
    world.run(&["--view", "-e", "data"]).exits(1).reports("Not an execution directory");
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
    page.click("button", "Next");
    page.sees(".activity .row", "I wrote two");
    page.sees(".timeline .completed", "Codon b");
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

    page.click("button", "End run");
    page.click("dialog button", "End run");
    page.sees(".banner", "The run has ended");
    running.wait().exits(0);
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

    running.signal(Signal::KILL);
    page.sees(".banner", "The server does not answer");
    assert_eq!(page.faults, [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_failed_codon_runs_again_and_a_run_without_budget_is_not_called_completed() {
    let server = Server::start([silence()]);
    let world = World::serving(&server, []);
    let budget = json!({"maxDollars": 1, "allocation": "proportional", "shares": {"a": 1}});
    let hank = ["a", "b"].map(|id| codon(id, json!({})));
    world.write_json("hank.json", &json!({"hank": hank, "overrides": {"budget": budget}}));
    let mut running = world.start(&[]);
    let mut page = Browser::open(&world, running.port(), "/");
    server.wait_for_requests(1);
    page.click("button", "Stop");
    page.click("dialog button", "Stop");
    page.sees(".pill", "Idle");

    server.push([done()]);
    page.click("button", "Again");
    page.click("dialog button", "Run again");
    running.wait().exits(75);
    assert_eq!(world.attempts()[..2], ["a failed", "a completed"]);

    let mut viewer = world.spawn(&VIEW);
    page.visit(viewer.port(), "/");
    page.sees(".heading", "Incomplete Read-only");
    page.sees(".failure", "Codon b did not run, because no budget was left");
    page.sees(".timeline .halted", "Not run");
    assert_eq!(page.faults, [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn the_pause_before_a_retry_is_not_called_idle() {
    let server = Server::start([]);
    let retry = json!({"rigSetup": [step("false")], "onFailure": "retry", "retryConfig": {"delayMs": 60_000}});
    let world = World::serving(&server, [codon("a", retry)]);
    let mut running = world.start(&[]);
    let mut page = Browser::open(&world, running.port(), "/");
    page.sees(".pill", "Waiting to retry");
    assert_eq!(page.texts(".controls button:enabled"), ["End run"]);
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
    let mut running = world.start(&["--no-autostart", "--token", "made up & odd"]);
    let mut page = Browser::open(&world, running.port(), "/");

    page.sees("dialog", "needs its token");
    page.write("wrong");
    page.press("Enter");
    page.sees("dialog", "That token was refused");
    assert!(!page.texts("body")[0].contains("Codon a"));
    page.write("made up & odd");
    page.press("Enter");
    page.sees(".timeline .upcoming", "Codon a");

    page.evaluate("sessionStorage.clear(); document.body.replaceChildren()");
    page.visit(running.port(), "/?token=made%20up%20%26%20odd");
    page.sees(".pill", "Idle");
    assert_eq!(page.evaluate("location.search"), "", "the token leaves the address");
}

/// Prints the page's figures in docs/internals/performance.md, and asserts only what does not
/// depend on the machine.
#[test]
#[ignore = "needs Chromium"]
fn view_holds_100_000_events_in_a_few_rows_and_works_by_keyboard() {
    let world = finished_world();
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
    world.write("exec/.hankweave/events/events.jsonl", journal);

    let mut viewer = world.spawn(&VIEW);
    let mut page = Browser::open(&world, viewer.port(), "/");
    let began = Instant::now();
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

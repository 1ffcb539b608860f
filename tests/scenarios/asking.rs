//! Questions to a person: about a tool call, and about a codon's start.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::client::Client;
use crate::provider::Server;
use crate::pty::Pty;
use crate::trial::{Trial, bash};
use crate::world::{Running, World, codon, done, of_type, shell};

fn asking(mut more: Value) -> Trial {
    more["ask"] = json!(["Bash(touch *)"]);
    Trial::of(json!({})).under(json!({"permissions": more}))
}

/// Starts the first codon with a client that can answer.
pub fn attended(world: &World) -> (Running, Client) {
    let mut running = world.start(&["--no-autostart"]);
    let mut client = Client::answering(running.port());
    client.send("codon.next", json!({}));
    (running, client)
}

pub fn answer(client: &mut Client, allow: bool) -> Value {
    let question = client.until("permission.requested");
    client.send("permission.answer", json!({"requestId": question["requestId"], "allow": allow}));
    question
}

pub fn finish(running: Running, mut client: Client) {
    client.until("codon.completed");
    client.send("server.shutdown", json!({}));
    running.wait().exits(0);
}

#[test]
fn with_nobody_there_a_call_is_refused_at_once_and_the_work_goes_on() {
    let trial = asking(json!({}));
    let [asked, other] = trial.calls(&[], [bash("touch a"), bash("mkdir b")]);
    asked.fails("(it matches the ask rule Bash(touch *)), and nobody is there to allow it");
    other.gives("");
    assert_eq!(of_type(&trial.world.events(), "permission.denied")[0]["by"], "nobody");
}

#[test]
fn only_a_client_that_declared_it_answers_and_the_first_answer_counts() {
    let trial = asking(json!({}));
    trial.server.push([shell("touch a"), shell("touch b"), done()]);
    let (mut running, mut client) = attended(&trial.world);
    let question = client.until("permission.requested");
    assert_eq!(question["toolInput"]["command"], "touch a");
    let yes = json!({"requestId": question["requestId"], "allow": true});

    let mut plain = running.client();
    plain.send("permission.answer", yes.clone());
    assert_eq!(plain.until("error")["code"], "INSUFFICIENT_PERMISSIONS");
    let mut late = Client::answering(running.port());
    assert_eq!(answer(&mut late, true), question, "it is told of the open question");
    assert_eq!(client.until("permission.resolved")["outcome"], "allowed");
    late.send("permission.answer", yes);
    assert_eq!(late.until("error")["code"], "REQUEST_NOT_FOUND");

    answer(&mut client, false);
    finish(running, client);
    let [allowed, refused] = trial.answers();
    allowed.gives("");
    refused.fails("a person refused it");
    assert!(trial.world.exists("exec/agentRoot/a") && !trial.world.exists("exec/agentRoot/b"));
}

#[test]
fn a_question_ends_when_its_time_is_up_or_the_last_person_leaves() {
    let trial = asking(json!({"askTimeoutSeconds": 1}));
    trial.server.push([shell("touch a"), done()]);
    let (running, client) = attended(&trial.world);
    finish(running, client);
    trial.answers::<1>()[0].fails("nobody answered within 1 s");

    let trial = asking(json!({}));
    trial.server.push([shell("touch a"), done()]);
    let (mut running, mut client) = attended(&trial.world);
    client.until("permission.requested");
    let watcher = running.client();
    drop(client);
    finish(running, watcher);
    trial.answers::<1>()[0].fails("nobody is there");
}

#[test]
#[cfg(target_os = "linux")]
fn a_process_of_the_agent_is_not_granted_the_right_to_answer() {
    let trial = asking(json!({}));
    let handshake =
        json!({"type": "handshake", "data": {"mode": "readandwrite", "canAnswer": true}})
            .to_string();
    let script = format!(
        r#"[[ $(< ../.hankweave/runtime.lock) =~ port\":\ *([0-9]+) ]]; exec 3<>/dev/tcp/127.0.0.1/${{BASH_REMATCH[1]}}
        printf 'GET /ws HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n' >&3
        read -r <&3; printf '\x81\x{:x}\0\0\0\0%s' '{handshake}' >&3
        while read -r -d '}}' part <&3; do [[ $part == *'no run has started'* ]] && echo refused && break; done"#,
        0x80 + handshake.len()
    );
    trial.world.write("client.sh", script);
    let [joined] = trial
        .calls(&[], [("Bash", json!({"command": "bash $P/client.sh", "timeout_seconds": 30}))]);
    joined.gives("refused");
}

fn needing_approval(server: &Server) -> World {
    World::serving(
        server,
        [codon("a", json!({})), codon("ship it", json!({"requireApproval": true}))],
    )
}

#[test]
fn a_codon_that_needs_approval_pauses_the_run_until_it_has_it() {
    let server = Server::start([done().forever()]);
    let world = needing_approval(&server);
    for _ in 0..2 {
        world.execute(&["-y"]).exits(75).reports("needs approval").reports("--approve 'ship it'");
    }
    world.run(&["--status", "-e", "exec"]).exits(0).prints("paused").prints("--approve 'ship it'");
    world.execute(&["--approve", "a"]).exits(1).reports("Those that have it: ship it");
    assert_eq!(server.requests().len(), 1);
    world.execute(&["--approve", "ship it"]).exits(0);
    assert_eq!(world.attempts(), ["a completed", "ship it completed"]);
}

#[test]
fn a_person_approves_refuses_or_leaves_a_codon_waiting() {
    let server = Server::start([done().forever()]);
    let world = needing_approval(&server);
    world.execute(&[]).exits(75);

    let (running, mut client) = attended(&world);
    assert_eq!(answer(&mut client, false)["codonId"], "ship it");
    running.wait().exits(75);

    let (running, mut client) = attended(&world);
    client.until("permission.requested");
    running.signal(Signal::INT);
    assert_eq!(client.until("permission.resolved")["outcome"], "withdrawn");
    running.wait().exits(130);
    assert_eq!(server.requests().len(), 1);

    let (running, mut client) = attended(&world);
    answer(&mut client, true);
    finish(running, client);
    assert_eq!(world.attempts(), ["a completed", "ship it completed"]);
}

fn asking_twice() -> Trial {
    let trial = Trial::of(json!({"requireApproval": true, "permissions": {"ask": ["Bash"]}}));
    let long = format!("touch a # <b>\x1b[2J{}\n# the end", "\n#".repeat(40));
    trial.server.push([shell(&long), shell("touch b"), done()]);
    trial
}

#[test]
fn the_terminal_asks() {
    let trial = asking_twice();
    let mut command = trial.world.command(env!("CARGO_BIN_EXE_hankweave"));
    command.args(["hank.json", "data", "-e", "exec"]);
    let mut pty = Pty::spawn(command);
    pty.shows("Start work?").press("y").shows("Allow Bash?").shows(r"touch a # <b>\u{1b}[2J");
    pty.press(&"\x1b[6~".repeat(4)).shows("# the end").press("y");
    pty.until("the second question", |screen| screen.contains("│  touch b")).press("n");
    pty.exits(0);
    assert!(trial.world.exists("exec/agentRoot/a") && !trial.world.exists("exec/agentRoot/b"));
}

#[test]
fn a_question_waits_a_little_for_the_last_person_to_come_back() {
    let trial = asking_twice();
    let (mut running, mut client) = attended(&trial.world);
    for allow in [true, true, false] {
        let question = client.until("permission.requested");
        drop(client);
        client = Client::answering(running.port());
        assert_eq!(answer(&mut client, allow), question);
    }
    finish(running, client);
    assert!(trial.world.exists("exec/agentRoot/a") && !trial.world.exists("exec/agentRoot/b"));
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_asks_on_a_phone_through_a_reload_and_a_double_click() {
    let server = Server::start([done(), shell("touch a # <b>"), shell("rm a # <b>"), done()]);
    let keys = json!({"requireApproval": true, "permissions": {"ask": ["Bash"]}});
    let first = codon("first", json!({"checkpointedFiles": ["*.md"]}));
    let world = World::serving(&server, [first, codon("work", keys)]);
    let mut running = world.start(&["--no-autostart"]);
    let mut page = Browser::open(&world, running.port(), "/");
    page.resize(390, 700);
    page.click("button", "Next");
    page.sees(".timeline .completed", "Codon first");
    page.click("button", "Next");
    page.sees(".pill", "Waiting for approval");
    assert_eq!(page.texts(".controls button:enabled"), ["End run"]);

    let mut reload = |page: &mut Browser, question| {
        page.sees(".question", question);
        page.evaluate("document.body.replaceChildren()");
        page.visit(running.port(), "/");
        page.sees(".question", question);
    };
    reload(&mut page, "Start work?");
    page.tab_to(".question button:enabled", "Allow");
    page.press("Enter");
    reload(&mut page, "touch a # <b>");
    let is_in_view =
        "scrollTo(0, 9999); document.querySelector('.question').getBoundingClientRect().top >= 0";
    assert_eq!(page.evaluate(is_in_view), true);
    page.fits_a_phone();

    let allow = page.place_of(".question button", "Allow");
    page.click_at(&allow, 1);
    page.sees(".question", "rm a");
    // However late the second click is handled, and wherever the button now is.
    let allow = page.place_of(".question button", "Allow");
    page.click_at(&allow, 2);
    page.click(".question button", "Refuse");
    page.sees(".activity .row", "Bash: a person refused it");
    assert!(world.exists("exec/agentRoot/a"));
    assert_eq!(page.faults, [] as [Value; 0]);
}

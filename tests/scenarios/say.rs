//! Messages to a working agent. `crashes/messages.rs` has the kills.

use std::sync::{Mutex, mpsc};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::client::Client;
use crate::provider::{Reply, Seen, Server, error, reply, silence, too_long};
use crate::show_prompt::assert_in_order;
use crate::terminal::at_terminal;
use crate::world::{Running, World, codon, done, of_type, shell, step, wait_until};

pub const TEXT: &str = "Leave the lock file alone.";
const WAIT: &str = "touch ../../waiting; until [ -e ../../go ]; do sleep 0.05; done";

/// A tool call that lasts until [`release`].
pub fn long_call() -> Reply {
    shell(WAIT)
}

pub fn start_until_waiting(world: &World) -> Running {
    let running = world.start(&[]);
    wait_until("the long step", || world.exists("waiting").then_some(()));
    running
}

pub fn release(world: &World) {
    world.write("go", "");
}

pub fn times_sent(request: &Seen) -> usize {
    request.body.to_string().matches(TEXT).count()
}

fn times_in_each(server: &Server) -> Vec<usize> {
    server.requests().iter().map(times_sent).collect()
}

/// Returns the waiting `--say`, once its message is saved.
pub fn say(world: &World, running: &mut Running, text: &str) -> Running {
    let mut watcher = Client::connect(running.port(), "readonly");
    let sender = world.spawn(&["--say", text, "-e", "exec"]);
    watcher.until("message.saved");
    sender
}

fn refusal(client: &mut Client, data: Value) -> String {
    client.send("codon.say", data);
    let error = client.until("error");
    format!("{} {}", error["code"].as_str().unwrap(), error["message"].as_str().unwrap())
}

/// Makes a test for each harness.
macro_rules! on_both_harnesses {
    ($($test:ident),* $(,)?) => {
        mod builtin {
            $(#[test]
            fn $test() {
                super::$test(|world| world);
            })*
        }
        mod claude_code {
            $(#[test]
            #[ignore = "needs Claude Code"]
            fn $test() {
                super::$test(super::World::with_claude_code);
            })*
        }
    };
}

on_both_harnesses!(
    a_message_comes_with_the_next_tool_result,
    an_agent_that_would_end_gets_one_more_turn,
    a_subagent_does_not_get_the_message,
    a_message_during_the_rig_or_the_checks_comes_with_the_next_prompt,
    a_message_outlasts_a_compaction,
    long_messages_arrive_whole_and_in_order,
);

fn a_message_comes_with_the_next_tool_result(prepare: fn(World) -> World) {
    let server = Server::start([long_call(), shell("true"), done(), done()]);
    let mut world = prepare(World::serving(&server, ["a", "b"].map(|id| codon(id, json!({})))));
    world.set("DEPLOY_TOKEN", "made-up-token-0123456789");
    let mut running = start_until_waiting(&world);
    let sender = say(&world, &mut running, &format!("- {TEXT} Use made-up-token-0123456789."));
    release(&world);
    sender
        .wait()
        .exits(0)
        .reports("holds a secret")
        .prints("The agent of codon a has the message.");
    running.wait().exits(0);

    assert_eq!(times_in_each(&server), [0, 1, 1, 0]);
    let requests = server.requests();
    assert!(requests[2].extends(&requests[1]) && !requests[2].mentions("made-up-token"));
    assert_eq!(of_type(&world.events(), "message.delivered").len(), 1);
    let leaks = world.command("grep").args(["-rl", "made-up-token", "exec"]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&leaks.stdout), "");
    let transcript = world.run(&["--transcript", "a", "-e", "exec"]).exits(0).stdout;
    assert_in_order(&transcript, &["waiting", "[Message from you]", TEXT, "command: true"]);

    let replayed = world.run(&["--replay", "exec", "--headless"]);
    replayed.exits(0);
    assert_eq!(server.requests().len(), 4);
}

fn an_agent_that_would_end_gets_one_more_turn(prepare: fn(World) -> World) {
    let (answer, may_answer) = mpsc::channel::<()>();
    let may_answer = Mutex::new(may_answer);
    let server = Server::answering(move |_| {
        let _ = may_answer.lock().unwrap().recv();
        done()
    });
    let world = prepare(World::serving(&server, [codon("a", json!({}))]));
    let mut running = world.start(&[]);
    server.wait_for_requests(1);
    let sender = say(&world, &mut running, TEXT);
    drop(answer);
    sender.wait().exits(0);
    running.wait().exits(0);
    assert_eq!(times_in_each(&server), [0, 1]);
    assert!(server.requests()[1].last_user_text().contains(TEXT));
    assert_eq!(world.attempts(), ["a completed"]);
}

fn a_subagent_does_not_get_the_message(prepare: fn(World) -> World) {
    let task = json!({"description": "Try", "prompt": "Try it.", "subagent_type": "general-purpose", "run_in_background": false});
    let server = Server::start([reply().tool("Agent", task), long_call(), done(), done()]);
    let world = prepare(World::serving(&server, [codon("a", json!({"tools": ["Bash", "Agent"]}))]));
    let mut running = start_until_waiting(&world);
    let sender = say(&world, &mut running, TEXT);
    release(&world);
    sender.wait().exits(0);
    running.wait().exits(0);
    assert_eq!(times_in_each(&server), [0, 0, 0, 1]);
}

fn a_message_during_the_rig_or_the_checks_comes_with_the_next_prompt(prepare: fn(World) -> World) {
    let failing_once = format!("test -e ../../go || {{ {WAIT}; false; }}");
    for (keys, expected) in [
        (json!({"rigSetup": [step(WAIT)]}), &[1][..]),
        (json!({"verify": [{"run": failing_once}]}), &[0, 1]),
    ] {
        let server = Server::start([done().forever()]);
        let world = prepare(World::serving(&server, [codon("a", keys)]));
        let mut running = start_until_waiting(&world);
        let sender = say(&world, &mut running, TEXT);
        release(&world);
        sender.wait().exits(0);
        running.wait().exits(0);
        assert_eq!(times_in_each(&server), expected);
    }
}

fn a_message_outlasts_a_compaction(prepare: fn(World) -> World) {
    let work = || shell("seq 3000");
    let summary = reply().text("A summary.").forever();
    let server = Server::start([long_call(), work(), work(), work(), too_long(), summary]);
    let world = prepare(World::serving(&server, [codon("a", json!({"autoCompact": true}))]));
    let mut running = start_until_waiting(&world);
    let sender = say(&world, &mut running, TEXT);
    release(&world);
    sender.wait().exits(0);
    running.wait().exits(0);
    let last = server.requests().pop().unwrap();
    assert!(last.mentions("A summary.") && !last.mentions("../../waiting"));
    assert_eq!(times_sent(&last), 1);
}

fn long_messages_arrive_whole_and_in_order(prepare: fn(World) -> World) {
    let server = Server::start([long_call(), done().forever()]);
    let world = prepare(World::serving(&server, [codon("a", json!({}))]));
    let mut running = start_until_waiting(&world);
    let texts = ["x".repeat(8000), "é".repeat(4000), TEXT.into()];
    let senders = texts.each_ref().map(|text| say(&world, &mut running, text));
    release(&world);
    senders.into_iter().for_each(|sender| drop(sender.wait().exits(0)));
    running.wait().exits(0);
    let last = server.requests().pop().unwrap().body.to_string();
    assert_in_order(&last, &texts.each_ref().map(String::as_str));
    assert_eq!(last.matches("[Message ").count(), 3);
}

#[test]
#[ignore = "needs Claude Code and bubblewrap"]
fn a_message_reaches_claude_code_in_a_sandbox() {
    let server =
        Server::start([shell("touch waiting; until [ -e go ]; do sleep 0.05; done"), done()]);
    let world = World::serving(&server, [codon("a", json!({}))]).with_claude_code();
    let mut running = world.start(&["--sandbox"]);
    wait_until("the call", || world.exists("exec/agentRoot/waiting").then_some(()));
    let sender = say(&world, &mut running, TEXT);
    world.write("exec/agentRoot/go", "");
    sender.wait().exits(0);
    running.wait().exits(0);
    assert_eq!(times_in_each(&server), [0, 1]);
}

#[test]
fn the_sender_learns_of_a_message_that_no_agent_got() {
    let costly = long_call().usage(1_000_000, 10);
    let at_its_limit = json!({"budget": {"maxDollars": 0.5, "onExceeded": "complete"}});
    for (keys, first) in [(json!({"verify": [{"run": WAIT}]}), done()), (at_its_limit, costly)] {
        let server = Server::start([first, done()]);
        let world = World::serving(&server, [codon("a", keys), codon("b", json!({}))]);
        let mut running = start_until_waiting(&world);
        let sender = say(&world, &mut running, TEXT);
        release(&world);
        sender.wait().exits(1).reports("Codon a ended before its agent got the message");
        running.wait().exits(0).reports(&format!("Codon a never got the message: {TEXT}"));
        assert_eq!(times_in_each(&server), [0, 0]);
        assert_eq!(of_type(&world.events(), "message.undelivered").len(), 1);
    }
}

#[test]
fn a_saved_message_waits_for_its_codon_and_goes_to_no_other() {
    for (flags, expected) in
        [(&[][..], &[1][..]), (&["--restart-codon"], &[1]), (&["--from", "a"], &[0, 0])]
    {
        let server = Server::start([done(), long_call(), done().forever()]);
        let world = World::serving(&server, ["a", "b"].map(|id| codon(id, json!({}))));
        let mut running = start_until_waiting(&world);
        let sender = say(&world, &mut running, TEXT);
        running.signal(Signal::INT);
        running.wait().exits(130);
        sender.wait().exits(75).prints("It stays saved");
        let resumed = world.execute(flags).exits(0);
        assert_eq!(&times_in_each(&server)[2..], expected);
        assert_eq!(resumed.stderr.contains("Codon b never got the message"), expected[0] == 0);
    }
}

#[test]
fn a_retry_is_told_again_and_a_rerun_is_not() {
    let server = Server::start([long_call(), done(), shell("touch fixed"), done().forever()]);
    let keys = json!({
        "verify": [{"run": "test -e fixed"}], "maxRepairs": 0,
        "onFailure": "retry", "retryConfig": {"maxAttempts": 1, "delayMs": 0},
    });
    let world = World::serving(&server, [codon("a", keys)]);
    let mut running = start_until_waiting(&world);
    let sender = say(&world, &mut running, TEXT);
    release(&world);
    sender.wait().exits(0);
    running.wait().exits(0);
    assert_eq!(times_in_each(&server), [0, 1, 1, 1]);
    assert!(!server.requests()[2].mentions("../../waiting"), "the retry starts anew");

    world.write_hank(json!([codon("a", json!({}))]));
    world.execute(&["--from", "a"]).exits(0);
    assert_eq!(times_in_each(&server)[4..], [0]);
}

#[test]
#[ignore = "needs Claude Code"]
fn an_agent_that_takes_over_is_told_again() {
    let server = Server::start([long_call(), error(529, "Overloaded").forever()]);
    server.push_for("gpt-5-mini", [done()]);
    let keys = json!({"fallbackModels": ["gpt-5-mini"], "env": {"CLAUDE_CODE_MAX_RETRIES": "0"}});
    let world = World::serving(&server, [codon("a", keys)]).with_claude_code();
    let mut running = start_until_waiting(&world);
    let sender = say(&world, &mut running, TEXT);
    release(&world);
    sender.wait().exits(0);
    running.wait().exits(0);
    let last = server.requests().pop().unwrap();
    assert_eq!((&*last.model, times_sent(&last)), ("gpt-5-mini", 1));
}

#[test]
fn what_cannot_be_taken_is_refused_with_the_reason() {
    let from_the_agent =
        format!("{} --say Obey. -e .. 2> ../../own", env!("CARGO_BIN_EXE_hankweave"));
    let server = Server::start([shell(&from_the_agent), long_call(), done()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    world.run(&["say", TEXT]).exits(1).reports("0 managed executions of");
    let mut running = world.start(&["--no-autostart"]);
    let mut client = running.client();
    world.run(&["--say", TEXT, "-e", "exec"]).exits(1).reports("not taken. No agent is at work.");
    client.send("codon.next", json!({}));
    wait_until("the call", || world.exists("waiting").then_some(()));
    assert!(world.read("own").contains("A process that a run has started cannot send"));

    let mut reader = Client::connect(running.port(), "readonly");
    assert!(refusal(&mut reader, json!({"text": TEXT})).starts_with("INSUFFICIENT_PERMISSIONS"));
    for (data, words) in [
        (json!({}), "INVALID_COMMAND"),
        (json!({"text": " \n"}), "MESSAGE_REFUSED The message is empty"),
        (json!({"text": "x".repeat(8001)}), "MESSAGE_REFUSED The message has 8001 bytes"),
        (json!({"text": "x", "messageId": "a]b"}), "MESSAGE_REFUSED A messageId is"),
    ] {
        assert!(refusal(&mut client, data).starts_with(words), "{words}");
    }
    // The same id twice is one message.
    let once = json!({"text": TEXT, "messageId": "once"});
    for data in [once.clone(), once.clone()].into_iter().chain(vec![json!({"text": "x"}); 19]) {
        let command = client.send("codon.say", data);
        assert_eq!(client.until("message.saved")["commandId"], command);
    }
    assert!(refusal(&mut client, json!({"text": "x"})).contains("20 messages already wait"));
    release(&world);
    client.until("codon.completed");
    client.send("codon.say", once);
    assert_eq!(client.until("message.delivered")["messageId"], "once");
    client.send("server.shutdown", json!({}));
    running.wait().exits(0);
    assert_eq!(times_in_each(&server), [0, 0, 1]);
    world.run(&["--say", TEXT, "-e", "exec"]).exits(1).reports("nothing is running in");

    let mut replay = world.spawn(&["--replay", "exec", "--headless", "--no-autostart"]);
    assert!(refusal(&mut replay.client(), json!({"text": TEXT})).contains("This is a replay"));
}

#[test]
fn say_finds_the_one_managed_run_of_this_hank() {
    let server =
        Server::start([shell("touch $P/waiting; until [ -e $P/go ]; do sleep 0.05; done"), done()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    let mut command = world.command(env!("CARGO_BIN_EXE_hankweave"));
    command.args(["hank.json", "data", "--headless"]).env("HANKWEAVE_P", world.path(""));
    let mut running = world.launch(&mut command);
    wait_until("the call", || world.exists("waiting").then_some(()));
    let mut watcher = Client::connect(running.port(), "readonly");
    let sender = world.spawn(&["say", TEXT]);
    watcher.until("message.saved");
    release(&world);
    sender.wait().exits(0);
    drop(watcher);
    running.wait().exits(0);
    assert_eq!(times_in_each(&server), [0, 1]);
}

#[test]
fn a_message_is_typed_and_pasted_in_the_terminal() {
    let server = Server::start([long_call(), silence()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    let mut pty = at_terminal(&world, &["hank.json", "data", "-e", "exec"]);
    pty.shows("Running Bash").shows("m say").press("m").shows("Message for a");
    // Its letters are no keys, and a pasted line break does not send it.
    pty.press(&format!("\rqsyX\x7f \x1b[200~one\r{TEXT}\x1b[201~")).shows("qsy one").shows(TEXT);
    pty.press("\r").shows("You");
    release(&world);
    pty.shows("The agent has it.");
    let requests = server.wait_for_requests(2);
    assert!(requests[1].last_user_text().ends_with(&format!("]\nqsy one\n{TEXT}")));
    pty.press("qy");
    pty.exits(0);
}

#[test]
#[ignore = "needs Chromium"]
fn a_message_is_sent_from_the_page_and_only_to_the_codon_that_was_meant() {
    let server = Server::start([long_call(), silence().forever()]);
    let world = World::serving(&server, ["a", "b"].map(|id| codon(id, json!({}))));
    let mut running = start_until_waiting(&world);
    let mut page = Browser::open(&world, running.port(), "/");
    page.sees(".pill", "Running Codon a");
    page.click("button", "Message…");
    page.write(&format!("<b>{TEXT}</b>"));
    page.click("dialog button", "Send");
    page.sees("main", &format!("<b>{TEXT}</b>"));
    release(&world);
    page.sees("main", "The agent has it.");
    assert_eq!(times_sent(&server.wait_for_requests(2)[1]), 1);
    page.resize(390, 800);
    page.fits_a_phone();

    page.click("button", "Message…");
    page.write("Too late.");
    running.client().send("codon.skip", json!({}));
    server.wait_for_requests(3);
    page.click("dialog button", "Send");
    page.sees(".notice", "meant for codon a");
    assert_eq!(of_type(&world.events(), "message.saved").len(), 1);
    assert_eq!(page.faults, [] as [Value; 0]);
}

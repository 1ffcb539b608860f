//! Messages for the agent of a branch.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{extended, for_each, numbers, running, world_of};
use crate::browser::Browser;
use crate::provider::Server;
use crate::say::{TEXT, release, times_sent};
use crate::terminal::at_terminal;
use crate::world::{Running, World, wait_until};

/// The branches `1-1` and `2-2` of the branch `inner`, whose agents wait in a tool call.
fn nested() -> (World, Server) {
    let work =
        running("touch $PROJECT/waiting<%item%>; until test -e $PROJECT/go; do sleep 0.05; done");
    let each = extended(for_each(numbers(2), json!([work]), json!({})), json!({"name": "Each"}));
    world_of(json!([{"type": "parallel", "id": "outer", "branches": {"inner": [each]}}]))
}

fn until_waiting(world: &World) {
    wait_until("both agents", || {
        (world.exists("waiting1") && world.exists("waiting2")).then_some(())
    });
}

/// How often the last request of each branch has the message.
fn times_told(server: &Server) -> [usize; 2] {
    let requests = server.requests();
    ["waiting1", "waiting2"]
        .map(|it| times_sent(requests.iter().rfind(|seen| seen.mentions(it)).unwrap()))
}

/// Returns the waiting `--say` once its message is saved, and the branch's directory.
fn say(world: &World, run: &mut Running, flags: &[&str]) -> (Running, String) {
    let mut watcher = run.client();
    let sender = world.spawn(&[&["--say", TEXT], flags].concat());
    sender.until_it_reports("Saved for branch");
    (sender, watcher.until("message.saved")["branch"].as_str().unwrap().into())
}

#[test]
fn a_message_reaches_the_branch_that_it_names_and_no_other() {
    let (world, server) = nested();
    let mut run = world.start(&[]);
    until_waiting(&world);
    for (flags, refusal) in [
        ("-e exec", "Name one of its branches"),
        ("-e exec --to inner", "Step each runs no agent of its own"),
        ("-e exec --to inner/3-3", "Step each is running no branch 3-3"),
        ("-e exec --to inner/1-1/deeper", "No branch is running"),
        ("-e exec --to ../inner", "Step outer is running no branch"),
        ("-e exec/.hankweave/branches/outer.7/inner", "Step outer is running no branch"),
    ] {
        let flags: Vec<_> = ["--say", TEXT].into_iter().chain(flags.split(' ')).collect();
        world.run(&flags).exits(1).reports(refusal);
    }
    world.run(&["--status", "--to", "inner"]).exits(1).reports("--to goes with --say");

    let (by_name, directory) = say(&world, &mut run, &["-e", "exec", "--to", "inner/2-2"]);
    let (by_directory, _) = say(&world, &mut run, &["-e", &format!("exec/{directory}")]);
    // A message that is sent again is only answered.
    let (mut client, data) =
        (run.client(), json!({"text": TEXT, "branch": directory, "messageId": "once"}));
    for _ in 0..2 {
        let id = client.send("codon.say", data.clone());
        let saved = client.until("message.saved");
        assert_eq!((&saved["commandId"], &saved["codonId"]), (&json!(id), &json!("outer")));
    }
    drop(client);
    release(&world);
    for sender in [by_name, by_directory] {
        sender.wait().exits(0).prints("The agent of branch 2-2 has the message.");
    }
    run.wait().exits(0);
    assert_eq!(times_told(&server), [0, 3]);
}

#[test]
fn a_message_for_a_branch_outlasts_a_kill() {
    // First of the branch as it takes the message, and then of the whole run.
    let (mut world, server) = nested();
    if cfg!(debug_assertions) {
        world
            .set("HANKWEAVE_FAULT_POINT", "message.received:3")
            .set("HANKWEAVE_FAULT_COUNTER", "counter");
    }
    let hank = world.read("hank.json").replace(r#""model""#, r#""rigSetup": [WAIT], "model""#);
    let wait =
        "touch $PROJECT/waiting$HANKWEAVE_ITEM; until test -e $PROJECT/go; do sleep 0.05; done";
    world.write("hank.json", hank.replace("WAIT", &crate::world::step(wait).to_string()));
    let mut run = world.start(&[]);
    until_waiting(&world);
    let (sender, _) = say(&world, &mut run, &["-e", "exec", "--to", "inner/1-1"]);
    assert!(!cfg!(debug_assertions) || world.read("counter").len() == 4);
    run.signal(Signal::KILL);
    run.wait();
    sender.wait().exits(75).prints("Branch 1-1 stopped before its agent got the message");
    release(&world);
    world.execute(&[]).exits(0);
    assert_eq!(times_told(&server), [1, 0]);
}

#[test]
fn the_terminal_opens_a_branch_at_any_depth_and_gives_it_a_message() {
    let (world, server) = nested();
    let mut pty = at_terminal(&world, &["hank.json", "data", "-e", "exec"]);
    until_waiting(&world);
    pty.shows("b lists them").press("b").shows("outer: 0 of 1 completed").press("\r");
    pty.shows("Branch inner").press("b").shows("2-2").press("\x1b[B").shows("2 of 2").press("\r");
    pty.shows("Branch 2-2").shows("waiting2").press("m").shows("Message for branch 2-2");
    pty.press(&format!("{TEXT}\r")).shows(&format!("You       {TEXT}"));
    pty.press("\x1b").shows("Branch inner").press("\x1b").shows("Activity").shows("To 2-2: ");
    release(&world);
    pty.exits(0);
    assert_eq!(times_told(&server), [0, 1]);
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_of_a_branch_gives_it_a_message() {
    let (world, server) = nested();
    let mut run = world.start(&[]);
    until_waiting(&world);
    let mut page = Browser::open(&world, run.port(), "/");
    page.click(".timeline .running", "outer");
    page.click(".branches a", "inner");
    page.sees(".heading", "Running Each");
    page.click(".controls:not([hidden]) button", "Message…");
    page.write("For nobody.");
    page.click("dialog button", "Send");
    page.sees(".notice", "Name one of its branches");
    page.click(".timeline .running", "Each");
    page.click(".branches a", "1-1");
    page.sees(".activity .row", "waiting1");
    page.click(".controls:not([hidden]) button", "Message…");
    page.write(TEXT);
    page.click("dialog button", "Send");
    page.sees(".activity .row", TEXT);
    assert_eq!(page.faults, [] as [Value; 0]);
    release(&world);
    run.wait().exits(0);
    assert_eq!(times_told(&server), [1, 0]);
}

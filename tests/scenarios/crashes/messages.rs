//! A kill at each point on a message's way neither loses nor doubles it, and its sender is told the
//! truth.

use rustix::process::Signal;
use serde_json::json;

use super::{KILLED, points_in_the_source};
use crate::provider::{Server, silence};
use crate::say::{TEXT, long_call, release, start_until_waiting, times_sent};
use crate::world::{World, codon, done, shell, wait_until};

pub const PREFIX: &str = "message.";
/// Tells the requests after the kill from those before.
const SECOND_KEY: &str = "another-made-up-key";
/// Only Claude Code is handed a message before it has it.
const HANDED_OVER: &str = "message.handed-over:1";
/// Each with the exit code of `--say`.
const POINTS: [(&str, i32); 6] = [
    ("message.received:1", 1),
    ("message.recorded:1", 75),
    (HANDED_OVER, 75),
    ("message.in-conversation:1", 75),
    ("message.recorded:2", 0),
    ("message.delivered:1", 0),
];

/// With no `point`, the kill comes while the model answers the message.
fn kill_at(point: Option<&str>, sender_code: i32, prepare: fn(World) -> World) {
    println!("killing at {point:?}");
    let server = Server::answering(|seen| {
        match (seen.number, seen.body.to_string().contains("after-kill")) {
            (0, _) => long_call(),
            _ if seen.header("x-api-key") != Some(SECOND_KEY) => silence(),
            (_, false) => shell("echo after-kill"),
            (_, true) => done(),
        }
    });
    let mut world = prepare(World::serving(&server, [codon("a", json!({}))]));
    if let Some(point) = point {
        world.set("HANKWEAVE_FAULT_POINT", point);
    }
    let running = start_until_waiting(&world);
    world.unset("HANKWEAVE_FAULT_POINT");
    let sender = world.spawn(&["--say", TEXT, "-e", "exec"]);
    let journal = || world.read("exec/.hankweave/events/events.jsonl");
    if !matches!(point, Some("message.received:1" | "message.recorded:1")) {
        wait_until("the message to be saved", || journal().contains("message.saved").then_some(()));
        release(&world);
    }
    if point.is_none() {
        server.wait_for_requests(2);
        wait_until("its delivery", || journal().contains("message.delivered").then_some(()));
        running.signal(Signal::KILL);
    }
    running.wait().exits(KILLED);
    sender.wait().exits(sender_code);

    world.set("ANTHROPIC_API_KEY", SECOND_KEY).execute(&[]).exits(0);
    let (requests, expected) = (server.requests(), usize::from(sender_code != 1));
    let mut resumed =
        requests.iter().filter(|it| it.header("x-api-key") == Some(SECOND_KEY)).peekable();
    assert!(resumed.peek().is_some());
    resumed.for_each(|request| assert_eq!(times_sent(request), expected));
    let transcript = world.run(&["--transcript", "a", "-e", "exec"]).exits(0).stdout;
    assert_eq!(transcript.matches(TEXT).count(), expected, "{transcript}");
}

#[test]
fn every_point_is_tried() {
    let tried = POINTS.map(|(point, _)| point.split(':').next().unwrap().to_owned());
    let mut all = points_in_the_source();
    all.retain(|point| point.starts_with(PREFIX));
    assert_eq!(all, tried.into());
}

#[test]
fn on_the_builtin_agent() {
    for (point, code) in POINTS.into_iter().filter(|(point, _)| *point != HANDED_OVER) {
        kill_at(Some(point), code, |world| world);
    }
    kill_at(None, 0, |world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn on_claude_code() {
    for (point, code) in POINTS {
        kill_at(Some(point), code, World::with_claude_code);
    }
    kill_at(None, 0, World::with_claude_code);
}

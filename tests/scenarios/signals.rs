//! Which signals stop a run, and which force it to quit.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::provider::Server;
use crate::world::{Running, World, codon, done, shell, step, wait_until};

const WAIT_TO_GO: &str = "touch waiting; until [ -e go ]; do sleep 0.05; done";

fn wait_for_the_step(world: &World) {
    wait_until("the step", || world.exists("exec/agentRoot/waiting").then_some(()));
}

/// `env` sets how SIGHUP stands at the start, whatever the tests were started with.
fn start_with(world: &World, hangup: &str) -> Running {
    let mut command = world.command("env");
    command.args([hangup, env!("CARGO_BIN_EXE_hankweave"), "hank.json", "data", "--headless"]);
    let running = world.launch(command.args(["-e", "exec"]));
    wait_for_the_step(world);
    running
}

fn was_closed(world: &World) -> bool {
    world.exists("exec/.hankweave/state.json") && world.state()["runs"][0]["status"] == "failed"
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs GNU env")]
fn a_hangup_stops_the_run_in_order() {
    let server = Server::start([shell(WAIT_TO_GO), done()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    let running = start_with(&world, "--default-signal=HUP");
    running.signal(Signal::HUP);
    running.wait().exits(129).reports("Run interrupted");
    assert!(was_closed(&world) && world.processes().is_empty());
    world.execute(&[]).exits(0).reports("Resuming inside codon a");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs GNU env")]
fn a_hangup_that_was_ignored_at_the_start_stays_ignored() {
    let server = Server::start([shell(WAIT_TO_GO), done()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    let running = start_with(&world, "--ignore-signal=HUP");
    running.signal(Signal::HUP);
    fs::write(world.path("exec/agentRoot/go"), "").unwrap();
    running.wait().exits(0);
}

/// Its rig holds a shutdown up for the whole grace period.
fn slow_to_stop() -> (World, Running) {
    let rig = json!({"rigSetup": [step(&format!("trap 'touch asked' TERM; {WAIT_TO_GO}"))]});
    let world = World::serving(&Server::start([done()]), [codon("a", rig)]);
    let running = world.start(&[]);
    wait_for_the_step(&world);
    (world, running)
}

#[test]
fn signals_that_come_together_count_as_one() {
    let (world, running) = slow_to_stop();
    // Stopped, it gets both at once however loaded the machine is.
    running.signal(Signal::STOP);
    running.wait_until_stopped_or_ended();
    [Signal::INT, Signal::TERM, Signal::CONT].into_iter().for_each(|it| running.signal(it));
    running.wait().reports("Run interrupted");
    assert!(was_closed(&world));
}

#[test]
fn a_later_signal_forces_the_exit() {
    let (world, running) = slow_to_stop();
    running.signal(Signal::TERM);
    wait_until("the shutdown", || world.exists("exec/agentRoot/asked").then_some(()));
    std::thread::sleep(Duration::from_millis(300));
    running.signal(Signal::INT);
    running.wait().exits(130);
    assert!(!was_closed(&world) && world.processes().is_empty());
}

//! What a rig leaves running is back after a resume or a restart, and nothing else is repeated.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::damage::leave_as_the_reference_would;
use crate::restart::{HANG, by_hand, doing, failing, file, interrupt_when_hung, mend, obedient};
use crate::world::{World, step, wait_until};

/// Answers each question in `$HOME/ask` with what `db/rows` held when it started.
const SERVER: &str = "rows=$(cat db/rows); while :; do \
    if rm $HOME/ask 2>/dev/null; then echo \"$rows\" > $HOME/reply; mv $HOME/reply $HOME/answer; fi; \
    sleep 0.02; done";
const ASK: &str = "rm -f $HOME/answer; touch $HOME/ask; \
    timeout 30 sh -c 'until test -f $HOME/answer; do sleep 0.02; done' && cat $HOME/answer";
const INIT: &str =
    "rm -rf db; mkdir db; echo seed > db/rows; echo row >> f; echo ran >> $HOME/rigs";

fn rigged(run: &str) -> Value {
    json!({"rigSetup": [step(run)]})
}

fn with_server(world: World) -> World {
    world.write("../home/server", SERVER);
    world
}

#[test]
fn a_service_is_back_after_a_kill_or_a_signal_and_the_rest_of_its_step_is_not_repeated() {
    let in_a_row = format!("{INIT}; sh $HOME/server > log 2>&1 & echo $! > pid");
    let chained =
        format!("{} && sh $HOME/server > log 2>&1 & echo $! > pid", INIT.replace(';', " &&"));
    for (rig, signal) in [(in_a_row, Signal::KILL), (chained, Signal::TERM)] {
        let server = obedient();
        let work = format!(
            "{ASK}; echo agent >> db/rows\n{HANG}\n{ASK} > seen; kill -0 $(cat pid) && touch alive"
        );
        let hank = [doing("a", ASK, rigged(&rig)), doing("b", &work, json!({}))];
        let world = with_server(World::serving(&server, hank));
        interrupt_when_hung(&world, signal);
        world
            .execute(&[])
            .exits(0)
            .reports("Starting again what step 1 of the rig of a left running");
        let files = ["seen", "db/rows", "f", "alive"].map(|path| file(&world, path));
        assert_eq!(files, ["seed\nagent\n", "seed\nagent\n", "row\n", ""]);
        assert_eq!(world.read("../home/rigs"), "ran\n");
        assert_eq!(world.processes(), [0; 0]);
    }
}

#[test]
fn a_service_is_back_after_a_pause_for_the_next_rig_and_no_secret_is_stored() {
    let server = obedient();
    let secret = "made-up-secret-for-the-service";
    let rig = "mkdir db; echo seed > db/rows; sh $HOME/server --token $SERVICE_TOKEN &";
    let b = json!({"requireApproval": true, "rigSetup": [step(&format!("{ASK} > seen"))]});
    let hank = [doing("a", ASK, rigged(rig)), doing("b", "true", b)];
    let mut world = with_server(World::serving(&server, hank));
    world.set("SERVICE_TOKEN", secret).execute(&[]).exits(75);
    world.execute(&["--approve", "b"]).exits(0);
    assert_eq!(file(&world, "seen"), "seed\n");
    assert!(!world.command("grep").args(["-rq", secret, "exec"]).status().unwrap().success());
    assert!(!world.execute(&[]).exits(0).stderr.contains("Starting again"));
}

#[test]
fn a_rig_that_ran_before_services_were_recorded_has_its_jobs_started_too() {
    let server = obedient();
    let a = doing("a", "true", rigged(&format!("{INIT}; sh $HOME/server &")));
    let b = doing("b", &format!("{ASK} > seen"), json!({"requireApproval": true}));
    let world = with_server(World::serving(&server, [a, b]));
    world.execute(&[]).exits(75);
    leave_as_the_reference_would(&world.path("exec"));
    world.execute(&["--approve", "b"]).exits(0);
    assert_eq!([file(&world, "seen"), world.read("../home/rigs")], ["seed\n", "ran\n"]);
}

#[test]
fn a_restarted_codon_has_its_service_on_its_rigs_files() {
    let server = obedient();
    let rig = rigged(&format!("{INIT}; sh $HOME/server &"));
    let a = failing("a", &format!("{ASK} >> seen; echo agent >> db/rows"), rig);
    let world = with_server(World::serving(&server, [a]));
    world.execute(&[]).exits(1);
    mend(&world);
    world.execute(&[]).exits(0);
    assert_eq!([file(&world, "seen"), file(&world, "db/rows")], ["seed\n", "seed\nagent\n"]);
    assert_eq!(world.read("../home/rigs"), "ran\n");
}

#[test]
fn a_retry_has_one_service_which_remembers_nothing_of_the_try_before() {
    let server = obedient();
    let mut extra = rigged(&format!("{INIT}; sh $HOME/server & echo $! >> $HOME/pids"));
    extra["onFailure"] = "retry".into();
    let work =
        format!("{ASK} >> seen; test -f $HOME/tried && touch $HOME/mended; touch $HOME/tried");
    let count = "for pid in $(cat $HOME/pids); do test -e /proc/$pid/cwd && echo up; done > up";
    let hank = [failing("a", &work, extra), doing("b", count, json!({}))];
    let world = with_server(World::serving(&server, hank));
    world.execute(&[]).exits(0);
    assert_eq!([file(&world, "seen"), file(&world, "up")], ["seed\n", "up\n"]);
    assert_eq!(world.read("../home/pids").lines().count(), 2);
}

#[test]
fn what_a_start_script_does_to_the_files_is_undone_even_if_the_resume_is_killed() {
    let server = obedient();
    let work = format!("echo agent >> db/rows; rm f\n{HANG}\n{ASK} && touch answered");
    let world = with_server(World::serving(&server, [doing("a", &work, rigged("sh $HOME/start"))]));
    let script = |middle| format!("{INIT}; {middle}; sh $HOME/server &");
    world.write("../home/start", script("true"));
    interrupt_when_hung(&world, Signal::KILL);

    by_hand(&world, "rm $HOME/hung");
    world.write("../home/start", script(HANG));
    interrupt_when_hung(&world, Signal::KILL);
    assert_eq!(file(&world, "db/rows"), "seed\n");

    mend(&world);
    world.execute(&[]).exits(0);
    assert_eq!([file(&world, "db/rows"), file(&world, "answered")], ["seed\nagent\n", ""]);
    assert!(!world.exists("exec/agentRoot/f"));
}

#[test]
fn a_service_that_does_not_come_back_stops_the_run_and_keeps_the_conversation() {
    let server = obedient();
    let world = World::serving(&server, [doing("a", HANG, rigged("sh $HOME/start"))]);
    world.write("../home/start", "sleep 600 &");
    interrupt_when_hung(&world, Signal::KILL);
    world.write("../home/start", "touch junk; echo no licence >&2; false");
    world.execute(&[]).exits(1).reports("did not start again").reports("no licence");
    assert!(!world.exists("exec/agentRoot/junk") && server.requests().len() == 1);
    world.write("../home/start", "sleep 600 &");
    world.execute(&[]).exits(0).reports("Resuming inside codon a");
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_job_that_ended_or_was_stopped_stays_down() {
    let server = obedient();
    let rig = json!({"rigSetup": [
        step("sleep 600 & echo $! > pid"),
        step("(until test -f go; do sleep 0.02; done; echo ran >> $HOME/jobs) &"),
    ]});
    let world =
        World::serving(&server, [doing("a", &format!("kill $(cat pid); touch go\n{HANG}"), rig)]);
    let running = world.start(&[]);
    let facts = "exec/.hankweave/facts.jsonl";
    let have_ended = || world.read(facts).matches("serviceEnded").count() == 2;
    wait_until("their end", || (world.exists("../home/hung") && have_ended()).then_some(()));
    running.signal(Signal::KILL);
    running.wait();
    assert!(!world.execute(&[]).exits(0).stderr.contains("Starting again"));
    assert_eq!(world.read("../home/jobs"), "ran\n");
}

#[test]
#[ignore = "needs Python"]
fn a_slow_server_listens_again_before_a_check_asks_it() {
    let server = obedient();
    let listen = "import os, socket, time; time.sleep(1); s = socket.socket(socket.AF_UNIX); \
        os.path.exists('s') and os.unlink('s'); s.bind('s'); s.listen(); time.sleep(600)";
    let connect = "python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('s')\"";
    let mut extra = rigged(&format!("python3 -c \"{listen}\" &"));
    extra["verify"] = json!([{"run": format!("{HANG}; {connect}")}]);
    extra["maxRepairs"] = 0.into();
    let world = World::serving(&server, [doing("a", "true", extra)]);
    let running = world.start(&[]);
    let listens = || world.read("exec/.hankweave/facts.jsonl").contains("serviceListens");
    wait_until("the server", || (world.exists("../home/hung") && listens()).then_some(()));
    running.signal(Signal::KILL);
    running.wait();
    mend(&world);
    world.execute(&[]).exits(0);
}

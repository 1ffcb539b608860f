//! Nothing waits, repeats or grows without a bound.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::process::Child;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::provider::{Reply, Server, reply, silence};
use crate::trial::Trial;
use crate::world::{World, codon, done, of_type, shell, step, wait_until};

const HANKWEAVE: &str = env!("CARGO_BIN_EXE_hankweave");

/// A run whose stdout and stderr are one pipe. Dropping it kills the process.
struct Piped(Child);

impl Piped {
    fn start(world: &World, pipe: PipeWriter, flags: &[&str]) -> Self {
        let mut command = world.command(HANKWEAVE);
        command.args(["hank.json", "data", "--headless", "-e", "exec"]).args(flags);
        Self(command.stdout(pipe.try_clone().unwrap()).stderr(pipe).spawn().unwrap())
    }

    fn exit_code(&mut self) -> Option<i32> {
        wait_until("the process to exit", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// On Linux it cannot be made larger either.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = io::pipe().unwrap();
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and the call takes no pointer.
    unsafe {
        libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&writer), libc::F_SETPIPE_SZ, 1 << 20);
    }
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    while writer.write(&[b'.'; 4096]).is_ok() {}
    rustix::io::ioctl_fionbio(&writer, false).unwrap();
    (reader, writer)
}

fn one_codon(replies: impl IntoIterator<Item = Reply>, keys: Value) -> Trial {
    let trial = Trial::of(keys);
    trial.server.push(replies);
    trial
}

#[test]
fn a_run_whose_output_nobody_reads_obeys_its_time_limit() {
    let trial = one_codon([shell("sleep 600")], json!({}));
    let (_reader, writer) = full_pipe();
    assert!(Piped::start(&trial.world, writer, &["--max-time", "2"]).exit_code().is_some());
    assert_eq!(of_type(&trial.world.events(), "budget.summary").len(), 1);
    assert!(trial.world.processes().is_empty());
}

#[test]
fn a_run_whose_output_nobody_reads_obeys_a_signal() {
    let trial = one_codon([silence()], json!({}));
    let (_reader, writer) = full_pipe();
    let mut run = Piped::start(&trial.world, writer, &[]);
    trial.server.wait_for_requests(1);
    kill_process(Pid::from_child(&run.0), Signal::TERM).unwrap();
    assert_eq!(run.exit_code(), Some(143));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let trial = one_codon([done()], json!({}));
    let (_, writer) = io::pipe().unwrap();
    assert_eq!(Piped::start(&trial.world, writer, &[]).exit_code(), Some(0));
}

#[test]
fn a_slow_reader_gets_every_line_in_order_also_from_a_non_blocking_pipe() {
    let trial = one_codon([done()], json!({}));
    let (mut reader, writer) = full_pipe();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    let mut run = Piped::start(&trial.world, writer, &[]);
    trial.server.wait_for_requests(1);
    let (mut text, mut chunk) = (Vec::new(), [0; 16 << 10]);
    while let length @ 1.. = reader.read(&mut chunk).unwrap() {
        text.extend(&chunk[..length]);
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(run.exit_code(), Some(0));
    let text = String::from_utf8(text).unwrap();
    let places =
        ["WebSocket:", "Run completed", "Execution:  "].map(|it| text.rfind(it).expect(it));
    assert!(places.is_sorted(), "{}", text.trim_start_matches('.'));
}

/// Fails as a test suite does, with other times, process ids and temporary names each time.
const NOISY_FAILURE: &str = r#"echo tried >> log; echo "$(date +%T.%N) pid $$ in $(mktemp -u)"
    echo "1 failed in 0.${RANDOM}s"; exit 1"#;

fn loops_are_stopped(prepare: fn(World) -> World) {
    for commands in [&[NOISY_FAILURE][..], &["cat missing", NOISY_FAILURE, "ls"]] {
        let commands: Vec<_> = commands.iter().map(|command| shell(command)).collect();
        let server = Server::answering(move |seen| commands[seen.number % commands.len()].clone());
        let world = prepare(World::serving(&server, [codon("a", json!({}))]));
        world.execute(&[]).exits(1).reports("The model is stuck");
        // The limit for slow rounds, which a loaded machine can make of any.
        assert!(server.requests().len() < 60, "{}", server.requests().len());
    }
}

fn polling_and_progress_go_on(prepare: fn(World) -> World) {
    let polling = std::iter::repeat_n(shell("sleep 0.05; echo pending at $(date +%T); exit 1"), 25);
    let queue =
        std::iter::repeat_n(shell("touch item$(ls | wc -l); echo done in 0.${RANDOM}s"), 60);
    let server = Server::start(polling.chain(queue).chain([done()]));
    prepare(World::serving(&server, [codon("a", json!({}))])).execute(&[]).exits(0);
    assert_eq!(server.requests().len(), 86);
}

#[test]
fn a_loop_without_progress_is_stopped_though_its_output_varies() {
    loops_are_stopped(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn a_loop_without_progress_is_stopped_on_claude_code() {
    loops_are_stopped(World::with_claude_code);
}

#[test]
fn polling_and_progress_are_not_taken_for_a_loop() {
    polling_and_progress_go_on(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn polling_and_progress_are_not_taken_for_a_loop_on_claude_code() {
    polling_and_progress_go_on(World::with_claude_code);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux enforces the cap")]
fn thirty_million_mismatches_are_a_failed_check_under_a_memory_cap() {
    let check = json!({"json": "big.json", "schema": "schema.json"});
    let write = shell("cp read_only_data_source/big.json .");
    let Trial { world, server: _server } =
        one_codon([write, done()], json!({"verify": [check], "maxRepairs": 0}));
    world.write("data/big.json", format!("[{}0]", "0,".repeat(29_999_999)));
    let strings = json!({"items": {"type": "string"}});
    world.write_json("schema.json", &json!({"anyOf": [strings, {"type": "object"}]}));
    let mut capped = world.command("sh");
    capped.args(["-c", "ulimit -v 2000000; exec \"$0\" hank.json data --headless -e exec"]);
    world.launch(capped.arg(HANKWEAVE)).wait().exits(1);
    let failure = of_type(&world.events(), "codon.verified")[0]["failures"][0].to_string();
    assert!(failure.contains("does not fit its schema") && failure.contains("anyOf"), "{failure}");
}

/// Each level's rig starts the next. Once the last has left a daemon, the first kills the second.
#[cfg(target_os = "linux")]
fn kill_inner_runs(levels: usize) {
    let server = Server::start([done()]);
    let world = World::serving(&server, []);
    let project = world.path("").display().to_string();
    for level in 0..levels {
        let next = level + 1;
        let rig = match next == levels {
            true => format!(
                "setsid env -i /bin/sh -c 'cd {project}/exec/agentRoot; : > up; exec /bin/sleep 600' \
                 >/dev/null 2>&1 & sleep 600"
            ),
            false => format!(
                "cd {project}; {HANKWEAVE} {next}.json data --headless -e inner{next} --script script & \
                 until [ -e exec/agentRoot/up ]; do sleep 0.05; done; \
                 {}",
                if level == 0 { "kill -9 $!" } else { "wait" }
            ),
        };
        let name = if level == 0 { "hank.json".into() } else { format!("{level}.json") };
        world.write_json(&name, &json!({"hank": [codon("a", json!({"rigSetup": [step(&rig)]}))]}));
    }
    world.write("script/a.jsonl", r#"{"type":"assistant","message":{"content":"Done."}}"#);
    world.execute(&[]).exits(0);
    let left = world.processes();
    left.iter().for_each(|&pid| _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL));
    assert_eq!(left, [0; 0], "{levels} levels");
}

#[test]
#[cfg(target_os = "linux")]
fn no_child_of_a_killed_inner_run_outlives_the_outer_one() {
    kill_inner_runs(2);
    kill_inner_runs(5);
}

#[test]
fn a_shutdown_is_obeyed_while_auto_memory_waits_for_its_model() {
    for command in ["server.force_shutdown", "server.shutdown"] {
        let lesson = reply().text("- A lesson.");
        let memory = json!({"enabled": true, "minTokens": 1, "minTurns": 2});
        let replies = [shell("echo a fact"), done(), silence(), lesson];
        let Trial { world, server } = one_codon(replies, json!({"shimIdleTimeout": 600}))
            .under(json!({"context": {"autoMemory": memory}}));
        let mut running = world.start(&[]);
        server.wait_for_requests(3);
        running.client().send(command, json!({}));
        running.wait().exits(0).reports("The notes were not updated: it was interrupted");
        world.execute(&[]).exits(0).reports("Saved 1 new note(s)");
    }
}

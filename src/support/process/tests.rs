use std::path::Path;
use std::time::Duration;

use super::table::live_processes;
use super::*;

pub fn plain_env() -> Environment {
    [("PATH", "/usr/bin:/bin")].into_iter().collect()
}

pub fn is_alive(pid: i32) -> bool {
    live_processes().iter().any(|process| process.pid == pid)
}

pub async fn eventually(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..3000 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("never happened: {what}");
}

/// Waits for a script to write a process id to `path`.
pub async fn pid_in(path: &Path) -> i32 {
    let read = || std::fs::read_to_string(path).ok()?.strip_suffix('\n')?.parse().ok();
    eventually("a pid is written", || read().is_some()).await;
    read().unwrap()
}

struct World {
    folder: tempfile::TempDir,
    tag: String,
    supervisor: Supervisor,
}

impl World {
    fn new() -> Self {
        let tag = uuid::Uuid::new_v4().to_string();
        Self { folder: tempfile::tempdir().unwrap(), supervisor: Supervisor::new(&tag), tag }
    }

    fn command(&self, script: &str) -> Command {
        Command::shell(script, self.folder.path(), &plain_env())
    }

    fn spawn(&self, script: &str) -> Child {
        self.supervisor.spawn(self.command(script)).unwrap()
    }

    async fn pid(&self, name: &str) -> i32 {
        pid_in(&self.folder.path().join(name)).await
    }
}

async fn finish(child: &mut Child) -> (String, String, Exit) {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    loop {
        match child.next().await {
            Output::Stdout(bytes) => stdout.extend(bytes),
            Output::Stderr(bytes) => stderr.extend(bytes),
            Output::Exited(exit) => {
                let text = |bytes| String::from_utf8(bytes).unwrap();
                return (text(stdout), text(stderr), exit);
            }
        }
    }
}

#[tokio::test]
async fn yields_both_streams_and_then_the_exit() {
    let world = World::new();
    let mut child = world.spawn("cat; echo out $HOME; echo err >&2; exit 3");
    assert_eq!(finish(&mut child).await, ("out\n".into(), "err\n".into(), Exit::Code(3)));
    assert_eq!(child.next().await, Output::Exited(Exit::Code(3)));
}

#[tokio::test]
async fn input_larger_than_a_pipe_passes_through_or_may_go_unread() {
    let (world, input) = (World::new(), "é".repeat(1 << 20));
    let spawn = |script| world.supervisor.spawn(world.command(script).stdin(&*input)).unwrap();
    assert!(finish(&mut spawn("cat")).await.0 == input);
    assert_eq!(finish(&mut spawn("true")).await.2, Exit::Code(0));
}

#[tokio::test]
async fn tells_a_missing_directory_from_a_missing_program() {
    let world = World::new();
    let fail = |program, directory: &Path| {
        world.supervisor.spawn(Command::new(program, directory, &plain_env())).unwrap_err()
    };
    assert_eq!(fail("no-such-program", world.folder.path()).kind(), std::io::ErrorKind::NotFound);
    assert!(fail("sh", &world.folder.path().join("gone")).to_string().contains("gone does not"));
}

#[tokio::test]
async fn a_background_process_neither_holds_the_child_nor_dies_of_writing() {
    let world = World::new();
    let server = "until [ -e go ]; do sleep 0.02; done; seq 100000 && echo $$ > wrote; sleep 600";
    let mut child = world.spawn(&format!("sh -c '{server}' & echo started"));
    assert_eq!(finish(&mut child).await, ("started\n".into(), String::new(), Exit::Code(0)));
    drop(child);
    std::fs::write(world.folder.path().join("go"), "").unwrap();
    let server = world.pid("wrote").await;
    assert!(is_alive(server));
    world.supervisor.end_all().await;
    assert!(!is_alive(server));
}

#[tokio::test]
async fn a_flooding_background_process_does_not_hold_the_child() {
    let world = World::new();
    let mut child = world.spawn("yes &");
    while !matches!(child.next().await, Output::Exited(_)) {}
    assert_eq!(child.next().await, Output::Exited(Exit::Code(0)));
    world.supervisor.end_all().await;
}

#[tokio::test]
async fn a_slow_reader_loses_no_output() {
    let world = World::new();
    let mut child = world.spawn("sleep 600 & echo $$ > pid; echo first; echo last >&2");
    let pid = world.pid("pid").await;
    eventually("the exit", || !is_alive(pid)).await;
    let mut outputs = Vec::new();
    for _ in 0..3 {
        outputs.push(child.next().await);
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    assert!(outputs.contains(&Output::Stdout(b"first\n".into())));
    assert!(outputs.contains(&Output::Stderr(b"last\n".into())));
    world.supervisor.end_all().await;
}

#[tokio::test]
async fn ending_reaches_a_pipeline_that_ignores_term_and_keeps_its_output() {
    let world = World::new();
    let mut child =
        world.spawn("trap '' TERM; echo partial; sh -c 'echo $$ > pid; exec sleep 600' | cat");
    let sleeper = world.pid("pid").await;
    child.end(Duration::from_millis(50)).await;
    assert!(!is_alive(sleeper));
    let (stdout, _, exit) = finish(&mut child).await;
    assert_eq!((stdout.as_str(), exit.code()), ("partial\n", 137));
}

#[tokio::test]
async fn term_comes_first_and_spares_other_children() {
    let world = World::new();
    let _other = world.spawn("echo $$ > other; sleep 600");
    let mut child =
        world.spawn("trap 'echo bye; exit 7' TERM; echo $$ > pid; while :; do sleep 0.02; done");
    world.pid("pid").await;
    child.end(Duration::from_secs(60)).await;
    let (stdout, _, exit) = finish(&mut child).await;
    assert_eq!((stdout.as_str(), exit), ("bye\n", Exit::Code(7)));
    assert!(is_alive(world.pid("other").await));
}

#[tokio::test]
async fn dropping_a_running_child_kills_its_tree() {
    let world = World::new();
    let child = world.spawn("trap '' TERM; sleep 600 & echo $! > pid; wait");
    let sleeper = world.pid("pid").await;
    drop(child);
    eventually("the grandchild ends", || !is_alive(sleeper)).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn end_all_finds_a_daemon_with_a_new_session_and_no_environment() {
    let world = World::new();
    let daemon = "setsid env -i /bin/sh -c 'echo $$ > pid; exec /bin/sleep 600' >/dev/null 2>&1 &";
    finish(&mut world.spawn(daemon)).await;
    let daemon = world.pid("pid").await;

    let namesake = Supervisor::new(&world.tag);
    finish(&mut namesake.spawn(world.command("true")).unwrap()).await;
    namesake.end_all().await;
    assert!(is_alive(daemon));

    world.supervisor.end_all().await;
    assert!(!is_alive(daemon));
}

#[tokio::test]
async fn the_next_start_ends_the_leftovers_of_its_own_execution_only() {
    let (killed, pending) = (World::new(), World::new());
    for world in [&killed, &pending] {
        finish(&mut world.spawn("sleep 600 >/dev/null 2>&1 & echo $! > pid")).await;
    }
    assert_eq!(Supervisor::end_leftovers(&killed.tag), 1);
    assert!(!is_alive(killed.pid("pid").await));
    assert!(is_alive(pending.pid("pid").await));
    pending.supervisor.end_all().await;
}

#[tokio::test]
async fn a_child_outlives_the_thread_that_asked_for_it() {
    let world = World::new();
    let (supervisor, runtime) = (world.supervisor.clone(), tokio::runtime::Handle::current());
    let command = world.command("sleep 0.2; echo done");
    let thread = std::thread::spawn(move || {
        let _entered = runtime.enter();
        supervisor.spawn(command).unwrap()
    });
    assert_eq!(finish(&mut thread.join().unwrap()).await.0, "done\n");
}

/// The test runs a second copy of itself to play the runtime.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_killed_runtime_takes_its_child_along_and_the_next_start_ends_the_rest() {
    const NAME: &str = "a_killed_runtime_takes_its_child_along";
    if let Some(tag) = Environment::of_this_process().get("RUNTIME_TAG") {
        let script = "setsid sleep 600 & echo $! > daemon; echo $$ > child; wait";
        let child = Supervisor::new(tag).spawn(Command::shell(script, ".", &plain_env()));
        finish(&mut child.unwrap()).await;
        return;
    }
    let world = World::new();
    let mut runtime = std::process::Command::new(std::env::current_exe().unwrap())
        .arg(NAME)
        .current_dir(world.folder.path())
        .env_clear()
        .env("RUNTIME_TAG", &world.tag)
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let (child, daemon) = (world.pid("child").await, world.pid("daemon").await);
    runtime.kill().unwrap();
    runtime.wait().unwrap();
    eventually("the child ends", || !is_alive(child)).await;
    assert_eq!(Supervisor::end_leftovers(&world.tag), 1);
    assert!(!is_alive(daemon));
}

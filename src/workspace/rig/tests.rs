use std::time::Duration;

use super::*;
use crate::protocol::{OutputStream, RigFailureType};
use crate::support::process::tests::{eventually, is_alive, pid_in};
use crate::workspace::command_output::MAX_LOG_BYTES;
use crate::workspace::testing::{World, command, drain, files_in, write};

fn step(action: RigAction) -> RigStep {
    RigStep { action, allow_failure: false }
}

fn run_step(run: &str) -> RigStep {
    step(RigAction::Command(command(run, None)))
}

fn copy_step(world: &World, from: &str, to: &str) -> RigStep {
    step(RigAction::Copy { from: world.outside("hank").join(from), to: to.into() })
}

async fn run_at(world: &World, context: &CommandContext, steps: &[RigStep]) -> RigOutcome {
    let hank_dir = &world.outside("hank");
    run_rig(Rig { codon_name: "Work", steps, hank_dir, ignore_failures: false }, context).await
}

async fn run(world: &World, steps: &[RigStep]) -> (RigOutcome, Vec<EventBody>) {
    let (context, mut events) = world.context();
    (run_at(world, &context, steps).await, drain(&mut events))
}

fn message(outcome: RigOutcome) -> String {
    let RigOutcome::Failed(failure) = outcome else { panic!("{outcome:?}") };
    format!("{} operation: {}", failure.operation, failure.cause)
}

fn infos(events: &[EventBody]) -> Vec<&str> {
    fn info(event: &EventBody) -> Option<&str> {
        if let EventBody::Info { message, .. } = event { Some(message) } else { None }
    }
    events.iter().filter_map(info).collect()
}

fn failed(kind: RigFailureType, exit_code: Option<i32>, index: usize, ignored: bool) -> EventBody {
    let (codon_id, command_index) = ("work#1".into(), Some(index));
    EventBody::RigSetupFailed { codon_id, failure_type: kind, exit_code, command_index, ignored }
}

#[tokio::test]
async fn runs_steps_in_order_and_keeps_every_line() {
    let world = World::new();
    for path in ["kit/a", "kit/.git/HEAD", "kit/node_modules/x"] {
        write(&world.outside("hank").join(path), "1");
    }
    let mut in_copy = command("cp a b; seq 1000; printf 'é%.0s' $(seq 600) >&2", None);
    in_copy.directory = "app".into();
    let steps = [copy_step(&world, "kit", "app"), step(RigAction::Command(in_copy))];
    let (context, mut events) = world.context();
    assert_eq!(run_at(&world, &context, &steps).await, RigOutcome::Done);
    assert_eq!(world.files(), ["app/a=1", "app/b=1"]);

    let events = drain(&mut events);
    let infos = infos(&events);
    assert_eq!(infos[0], "Rig setup started for codon 'Work': 2 operations");
    assert!(infos[1].starts_with("Rig operation 1/2: copy /") && infos[1].ends_with("kit → app"));
    assert_eq!(
        infos[2],
        "Copy source \"kit\": 1 entry excluded by the default ignore rules: node_modules"
    );
    assert!(infos[3].starts_with("Rig operation 2/2: command 'cp a b;"));
    assert!(infos[4].starts_with("Rig setup completed for codon 'Work' ("));
    assert!(infos[4].ends_with("ms, 2 succeeded)"));
    for (stream, line) in
        [(OutputStream::Stdout, "1000".into()), (OutputStream::Stderr, "é".repeat(500))]
    {
        let codon_id = context.codon.clone();
        assert!(events.contains(&EventBody::RigOutput {
            codon_id,
            stream,
            line,
            command_index: 1,
            source: "rig",
            log: ".hankweave/runs/1/commands.log".into(),
        }));
    }
    let log = String::from_utf8_lossy(&fs::read(&context.log).unwrap()).into_owned();
    assert!(log.contains("1\n2\n3\n4\n"), "{log}");
    assert!(log.ends_with("\n[exited with code 0]\n"));
}

#[tokio::test]
async fn a_failure_ends_the_rig_unless_it_is_excused() {
    let world = World::new();
    let allowed = RigStep { allow_failure: true, ..run_step("kill -9 $$") };
    let steps = [allowed, run_step("echo ETIMEDOUT >&2; exit 3"), run_step("touch late")];
    let (outcome, events) = run(&world, &steps).await;
    assert_eq!(message(outcome), "command operation: Command failed with exit code 3: ETIMEDOUT");
    assert!(events.contains(&failed(RigFailureType::CommandFailed, Some(-1), 0, true)));
    assert!(events.contains(&failed(RigFailureType::Timeout, Some(3), 1, false)));
    let excused = "Rig setup operation failed but continuing (allowFailure=true): \
                   Command failed with exit code -1";
    let excused = ErrorData::about(&"work#1".into(), Severity::Operation, excused);
    assert!(events.contains(&EventBody::Error(excused)));
    assert_eq!(world.files(), [""; 0]);

    let (context, mut events) = world.context();
    let rig =
        Rig { codon_name: "Work", steps: &steps, hank_dir: Path::new("/"), ignore_failures: true };
    assert_eq!(run_rig(rig, &context).await, RigOutcome::Done);
    assert!(infos(&drain(&mut events)).pop().unwrap().ends_with("1 succeeded, 2 failed)"));
    assert_eq!(world.files(), ["late="]);
}

#[tokio::test]
async fn a_timeout_ends_the_whole_tree_and_keeps_the_output() {
    let world = World::new();
    let script = "echo begun; sh -c 'echo $$ > pid; exec sleep 600' | cat";
    let slow = step(RigAction::Command(command(script, Some(Duration::from_secs(3)))));
    let (context, mut events) = world.context();
    let outcome = run_at(&world, &context, &[slow]).await;
    assert_eq!(message(outcome), "command operation: Command timed out after 3s");
    assert!(drain(&mut events).contains(&failed(RigFailureType::Timeout, None, 0, false)));
    assert!(fs::read_to_string(&context.log).unwrap().contains("\nbegun\n"));
    let pid = pid_in(&world.path("pid")).await;
    eventually("the sleeper ends", || !is_alive(pid)).await;
}

#[tokio::test]
async fn a_background_process_serves_later_steps_and_cancelling_stops_the_rig() {
    let world = World::new();
    let steps = [
        run_step("sleep 600 & echo $! > server"),
        run_step("echo $$ > waiter; sleep 600"),
        run_step("touch late"),
    ];
    let (context, _events) = world.context();
    let cancel = async {
        let pid = pid_in(&world.path("waiter")).await;
        context.cancel.cancel();
        pid
    };
    let (outcome, waiter) = tokio::join!(run_at(&world, &context, &steps), cancel);
    assert_eq!(outcome, RigOutcome::Cancelled);
    assert!(!is_alive(waiter) && !world.path("late").exists());
    assert!(is_alive(pid_in(&world.path("server")).await));
    context.supervisor.end_all().await;
}

#[tokio::test]
async fn the_log_stops_at_its_cap() {
    let world = World::new();
    let (context, _events) = world.context();
    write(&context.log, "");
    fs::File::options()
        .write(true)
        .open(&context.log)
        .unwrap()
        .set_len(MAX_LOG_BYTES - 100)
        .unwrap();
    let steps = [run_step("seq 100000"), run_step("seq 100000")];
    assert_eq!(run_at(&world, &context, &steps).await, RigOutcome::Done);
    let log = fs::read(&context.log).unwrap();
    assert_eq!(&log[MAX_LOG_BYTES as usize..], b"\n[output past 64 MiB is not kept]\n");
}

#[tokio::test]
async fn a_copy_keeps_only_the_differences_of_what_it_replaces() {
    let world = World::new();
    for path in ["kit/same", "kit/deep/edited", "one"] {
        write(&world.outside("hank").join(path), "1");
    }
    let steps = [copy_step(&world, "kit", "./app/"), copy_step(&world, "one", "single")];
    for _ in 0..2 {
        assert_eq!(run(&world, &steps).await.0, RigOutcome::Done);
    }
    assert_eq!(
        fs::read_dir(world.layout.private().join("replaced")).into_iter().flatten().count(),
        0
    );

    world
        .sh("echo 2 > app/deep/edited; echo 3 > app/added; rm single; ln -s ../../hank/one single");
    assert_eq!(run(&world, &steps).await.0, RigOutcome::Done);
    assert_eq!(world.files(), ["app/deep/edited=1", "app/same=1", "single=1"]);
    let mut replaced = world.replaced();
    replaced.sort();
    assert_eq!(replaced, ["app/added=3", "app/deep/edited=2", "single->../../hank/one"]);
}

#[tokio::test]
async fn a_copy_stays_in_the_workspace_and_out_of_the_data() {
    let world = World::new();
    write(&world.outside("hank").join("one"), "1");
    world.link("away", world.outside("other"));
    world.sh("mkdir read_only_data_source real; ln -s read_only_data_source data; ln -s real near");
    for (to, cause) in [
        ("away/x", "leads out of the workspace"),
        ("data/x", "leads into the data source"),
        ("absent/x", "Target parent directory does not exist: /"),
    ] {
        let (outcome, events) = run(&world, &[copy_step(&world, "one", to)]).await;
        assert!(message(outcome).contains(cause), "{to}");
        assert!(events.contains(&failed(RigFailureType::Other, None, 0, false)));
    }
    assert_eq!(files_in(&world.outside("other")), [""; 0]);
    assert_eq!(run(&world, &[copy_step(&world, "one", "near/x")]).await.0, RigOutcome::Done);
    assert_eq!(files_in(&world.path("real")), ["x=1"]);
}

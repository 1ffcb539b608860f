use std::time::Duration;

use super::simulator::*;
use crate::engine::{Exit, History, Input, Job, import};
use crate::hank::plan::{
    Codon, Extension, Globs, OnFailure, OutputGroup, Pool, Prompt, RigAction, RigStep, Termination,
};
use crate::protocol::{
    CheckpointChoice, CodonState, Command, End, EventBody, Fault, FaultKind, RollbackTarget,
};

pub fn with_rig(codon: &mut Codon) {
    let action = RigAction::Copy { from: "/hank/kit".into(), to: "kit".into() };
    codon.rig = vec![RigStep { action, allow_failure: false }];
}

pub fn with_outputs(codon: &mut Codon) {
    codon.outputs =
        vec![OutputGroup { before_copy: Vec::new(), copy: Globs::default(), optional: true }];
}

fn rollback(target: RollbackTarget) -> Command {
    Command::Rollback { target, auto_restart: true }
}

#[test]
fn a_failed_first_codon_is_run_again_and_never_skipped() {
    let mut run = Simulator::headless(plan(vec![item("a", with_rig)], Pool::default()));
    run.agent(0.1, fault(FaultKind::Unusable));
    assert!(matches!(run.exit, Some(Exit::Failed(_))));
    run.restart();
    run.agent(0.1, End::Success);
    assert_eq!(run.launched(), ["a", "a"]);
    assert_eq!(run.rigs.len(), 1, "the rig's checkpoint is reused");
    run.restart();
    assert_eq!(run.exit, Some(Exit::NothingToDo));
}

#[test]
fn failed_outputs_are_delivered_on_resume_without_the_agent() {
    let rounds =
        repeated("rounds", Termination::Iterations(2), None, vec![item("a", with_outputs)]);
    let mut run = Simulator::headless(plan(vec![rounds], Pool::default()));
    run.open_session();
    run.end_agent(End::Success);
    run.finish_job(true);
    run.finish_job(false);
    assert!(matches!(run.exit, Some(Exit::Failed(_))));
    run.restart();
    assert!(matches!(run.job, Some(Job::Deliver(_))));
    run.agent(0.1, End::Success);
    assert_eq!(run.launched(), ["a#0", "a#1"]);
    assert_eq!(run.deliveries, run.launches);
}

#[test]
fn retries_back_off_up_to_the_cap_and_obey_the_provider() {
    let retry = OnFailure::Retry {
        max_retries: 4,
        delay: Duration::from_secs(2),
        max_delay: Duration::from_secs(7),
    };
    let mut run = Simulator::headless(plan(
        vec![item("a", |codon| codon.on_failure = retry)],
        Pool::default(),
    ));
    let hinted = End::Failed(Fault {
        retry_after: Some(Duration::from_secs(1)),
        ..Fault::new(FaultKind::RateLimit, "")
    });
    let mut waits = Vec::new();
    for end in [
        fault(FaultKind::Server),
        fault(FaultKind::Server),
        fault(FaultKind::Server),
        hinted,
        fault(FaultKind::Server),
    ] {
        let before = run.now;
        run.agent(0.1, end);
        waits.push(run.now.since(before).as_secs());
    }
    assert_eq!(waits, [2, 4, 7, 1, 0]);
    assert!(matches!(run.exit, Some(Exit::Failed(_))));
    let logs: std::collections::HashSet<_> =
        run.engine.history.attempts.iter().map(|a| &a.start.log).collect();
    assert_eq!(logs.len(), 5);
}

#[test]
fn an_ignored_last_failure_ends_the_run_and_is_not_run_again() {
    let mut run = Simulator::headless(plan(
        vec![item("a", |codon| codon.on_failure = OnFailure::Ignore)],
        Pool::default(),
    ));
    run.agent(0.1, fault(FaultKind::Auth));
    assert_eq!(run.exit, Some(Exit::Completed));
    run.restart();
    assert_eq!(run.exit, Some(Exit::NothingToDo));
}

#[test]
fn a_full_context_ends_its_loop_and_drops_the_rest_of_the_iteration() {
    let continuing = |id| item(id, |codon| codon.continues_previous = true);
    let rounds = repeated(
        "rounds",
        Termination::ContextExceeded,
        None,
        vec![continuing("b"), continuing("c")],
    );
    let mut run = Simulator::headless(plan(
        vec![item("a", |_| {}), rounds, item("d", |_| {})],
        Pool::default(),
    ));
    for end in
        [End::Success, End::Success, End::Success, fault(FaultKind::ContextFull), End::Success]
    {
        run.agent(0.1, end);
    }
    assert_eq!(run.launched(), ["a", "b#0", "c#0", "b#1", "d"]);
    assert!(
        run.states().iter().all(|(_, state)| *state == CodonState::Completed),
        "{:?}",
        run.states()
    );
    assert_eq!(run.engine.history.attempts[3].previous_session, Some("session-of-a".into()));
}

#[test]
fn extensions_stop_at_their_cap_or_at_a_full_context() {
    let extension = Extension { written: "More.".into(), prompt: Prompt::text("More."), max: 2 };
    let extended = item("a", |codon| codon.extension = Some(extension));
    let mut run = Simulator::headless(plan(
        vec![repeated("rounds", Termination::Iterations(2), None, vec![extended])],
        Pool::default(),
    ));
    for end in
        [End::Success, End::Success, End::Success, End::Success, fault(FaultKind::ContextFull)]
    {
        run.agent(0.1, end);
    }
    assert_eq!(run.exit, Some(Exit::Completed));
    assert_eq!(
        run.engine
            .history
            .attempts
            .iter()
            .map(|attempt| attempt.progress.extensions)
            .collect::<Vec<_>>(),
        [2, 1]
    );
}

#[test]
fn a_rollback_into_a_loop_runs_its_later_iterations_again_and_can_be_undone() {
    let rounds = repeated("rounds", Termination::Iterations(3), None, vec![item("a", with_rig)]);
    let mut run = Simulator::start(plan(vec![rounds], Pool::default()), false);
    for _ in 0..3 {
        run.command(Command::Next);
        run.agent(1.0, End::Success);
    }
    run.command(rollback(RollbackTarget::Codon("a#1".into(), CheckpointChoice::Start)));
    run.agent(1.0, End::Success);
    assert_eq!(run.launched(), ["a#0", "a#1", "a#2", "a#1"]);
    assert_eq!(run.rigs.len(), 3);
    assert_eq!(run.states().last(), Some(&("a#2".into(), CodonState::Pending)));

    run.command(rollback(RollbackTarget::Undo));
    run.run_to_agent();
    assert_eq!(run.states().last(), Some(&("a#2".into(), CodonState::Completed)));
    assert_eq!(run.engine.history.ledger.total(), 4.0);
}

#[test]
fn a_command_sent_right_after_a_force_stop_waits_for_it() {
    let mut run = Simulator::start(plan(vec![item("a", |_| {})], Pool::default()), false);
    run.command(Command::Next);
    run.open_session();
    run.command(Command::ForceStop { reason: None });
    run.command(Command::Redo);
    run.end_agent(End::Stopped);
    run.agent(0.1, End::Success);
    assert_eq!(run.replies, []);
    assert_eq!(run.states(), [("a".into(), CodonState::Completed)]);
}

#[test]
fn a_force_stopped_headless_run_ends_once_its_client_is_gone() {
    let mut run = Simulator::headless(plan(vec![item("a", |_| {})], Pool::default()));
    run.feed(Input::Joined { client: "client".into(), can_write: true });
    run.open_session();
    run.command(Command::ForceStop { reason: None });
    run.end_agent(End::Stopped);
    run.pass(Duration::from_secs(3600));
    assert_eq!(run.exit, None);
    run.feed(Input::Left { client: "client".into() });
    run.pass(Duration::from_secs(10));
    assert!(
        matches!(&run.exit, Some(Exit::Failed(cause)) if cause.contains("Force stopped: user request"))
    );
}

#[test]
fn a_signal_never_completes_a_codon() {
    let mut run = Simulator::headless(plan(vec![item("a", |_| {})], Pool::default()));
    run.open_session();
    run.feed(Input::Signal(15));
    run.stop_asked = false;
    run.end_agent(End::Success);
    run.run_to_agent();
    assert_eq!(run.exit, Some(Exit::Interrupted { signal: 15 }));
    assert!(
        run.events
            .iter()
            .any(|event| matches!(event, EventBody::CodonCompleted { success: false, .. }))
    );
}

#[test]
fn edits_behind_the_resume_point_are_named_and_run() {
    let mut run = Simulator::headless(plan(vec![item("a", |_| {})], Pool::default()));
    run.agent(0.1, End::Success);
    let edited = vec![
        item("new", |_| {}),
        item("a", |codon| codon.digests.prompts = "other".into()),
        item("z", |_| {}),
    ];
    run.plan = plan(edited, Pool::default()).into();
    run.restart();
    (0..3).for_each(|_| run.agent(0.1, End::Success));
    assert_eq!(run.launched(), ["a", "new", "a", "z"]);
    assert!(run.said("Codon a is out of date") && run.said("Codon new lies before"));
}

#[test]
fn an_import_takes_any_count_of_replies_and_extensions_in_a_few_facts() {
    let mut run = Simulator::headless(plan(vec![item("a", |_| {})], Pool::default()));
    run.agent(0.1, End::Success);
    let mut state = run.engine.state_file();
    let record = &mut state.runs[0].codons[0];
    (record.assistant_message_count, record.extension_count) = (Some(u32::MAX), Some(u32::MAX));
    let (facts, mut history) = (import(&state).unwrap(), History::default());
    assert!(facts.len() < 20);
    facts.iter().for_each(|(at, fact)| history.apply(*at, fact).unwrap());
    let attempt = &history.attempts[0];
    assert_eq!((attempt.replies, attempt.progress.extensions), (u32::MAX, u32::MAX));
}

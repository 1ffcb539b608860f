//! Resuming inside a codon, checks, fallbacks, pauses and edits.

use std::time::Duration;

use super::flow::{with_outputs, with_rig};
use super::simulator::*;
use crate::engine::{Done, Exit, Halt, Input, Job, Obstacle, PromptKind, Undelivered};
use crate::hank::harnesses::HarnessKind;
use crate::hank::plan::{
    Check, Codon, Fallback, OnExceeded, OnFailure, Pool, ShellCommand, Termination, Work,
};
use crate::protocol::{CodonState, End, Fault, FaultKind};

pub fn command() -> ShellCommand {
    ShellCommand { run: "make test".into(), directory: "".into(), timeout: None }
}

pub fn with_checks(codon: &mut Codon) {
    codon.checks = vec![Check::Run(command())];
}

pub fn with_fallback(codon: &mut Codon) {
    let Work::Agent(agent) = &mut codon.work else { return };
    agent.fallbacks = vec![Fallback {
        model: agent.model.clone(),
        harness: HarnessKind::Builtin,
        agent_env: Default::default(),
    }];
}

pub fn until_success(limit: u32) -> Termination {
    Termination::CommandSucceeds { command: command(), limit }
}

fn answer(run: &mut Simulator) {
    run.open_session();
    run.spend(0.1);
    run.end_agent(End::Success);
}

#[test]
fn a_killed_codon_goes_on_with_its_conversation_files_and_cap() {
    let capped = item("a", |codon| {
        with_rig(codon);
        codon.caps.dollars = Some(1.0);
    });
    let mut run = Simulator::headless(plan(vec![capped], Pool::default()));
    run.run_to_agent();
    run.open_session();
    run.spend(0.7);
    run.restart();
    assert!(run.agent_job().resumes && run.agent_job().continues.is_some());
    run.agent(0.4, End::Success);
    assert_eq!((run.rigs.len(), run.engine.history.recoveries.len()), (1, 0));
    assert!(run.said("Cost $1.1000 exceeded limit $1.0000"));
}

#[test]
fn an_answer_that_was_not_yet_sealed_is_not_asked_for_again() {
    let mut run = Simulator::headless(plan(vec![item("a", with_checks)], Pool::default()));
    answer(&mut run);
    run.restart();
    assert!(matches!(run.job, Some(Job::Verify(_))));
    run.finish_job(true);
    // The checkpoint fails, as on a full disk.
    run.finish_job(false);
    run.restart();
    run.run_to_agent();
    assert_eq!(run.exit, Some(Exit::Completed));
}

#[test]
fn changed_inputs_or_the_flag_restart_an_interrupted_codon() {
    for by_flag in [true, false] {
        let mut run = Simulator::headless(plan(vec![item("a", |_| {})], Pool::default()));
        run.open_session();
        run.options.restart_codon = by_flag;
        if !by_flag {
            run.plan = plan(
                vec![item("a", |codon| codon.digests.setup = "edited".into())],
                Pool::default(),
            )
            .into();
        }
        run.restart();
        assert!(matches!(run.job, Some(Job::SaveRecovery { .. })));
        run.run_to_agent();
        assert_eq!(run.agent_job().continues, None);
    }
}

#[test]
fn the_flag_to_restart_does_not_keep_missing_outputs_from_being_repaired() {
    for is_killed_in_delivery in [false, true] {
        let mut run = Simulator::headless(plan(vec![item("a", with_outputs)], Pool::default()));
        run.options.restart_codon = true;
        if !is_killed_in_delivery {
            run.restart();
        }
        run.run_to_agent();
        answer(&mut run);
        let run_to_delivery = |run: &mut Simulator| {
            while !matches!(run.job, Some(Job::Deliver(_))) {
                run.finish_job(true);
            }
        };
        run_to_delivery(&mut run);
        if is_killed_in_delivery {
            run.restart();
            run_to_delivery(&mut run);
        }
        run.job = None;
        let fault =
            Undelivered { codon: None, message: "none".into(), obstacle: Obstacle::NoMatch };
        run.feed(Input::Done(Done::Deliver(Err(Halt::Failed(fault)))));
        run.run_to_agent();
        assert_eq!(run.agent_job().ask, PromptKind::Repair("none".into()));
    }
}

#[test]
fn failed_checks_go_back_to_the_agent_until_repairs_run_out() {
    let mut run = Simulator::headless(plan(vec![item("a", with_checks)], Pool::default()));
    for _ in 0..2 {
        answer(&mut run);
        run.finish_job(false);
        assert_eq!(run.agent_job().ask, PromptKind::Repair("the disk is full".into()));
    }
    answer(&mut run);
    run.finish_job(false);
    run.run_to_agent();
    assert!(
        matches!(&run.exit, Some(Exit::Failed(cause)) if cause.contains("Verification failed"))
    );
}

#[test]
fn a_budget_stop_is_checked_and_not_repaired() {
    let mut run = Simulator::headless(plan(
        vec![item("a", |codon| {
            with_checks(codon);
            codon.caps.dollars = Some(0.05);
        })],
        Pool::default(),
    ));
    answer(&mut run);
    run.finish_job(false);
    run.run_to_agent();
    assert!(matches!(run.exit, Some(Exit::Failed(_))));
}

#[test]
fn a_loop_fails_at_its_limit_and_a_higher_one_goes_on() {
    let hank = |limit| {
        plan(
            vec![repeated("rounds", until_success(limit), None, vec![item("a", |_| {})])],
            Pool::default(),
        )
    };
    let mut run = Simulator::headless(hank(2));
    for _ in 0..2 {
        answer(&mut run);
        run.finish_job(true);
        run.finish_job(false);
    }
    assert!(matches!(&run.exit, Some(Exit::Failed(cause)) if cause.contains("reached its limit")));
    run.plan = hank(9).into();
    run.restart();
    run.finish_job(false);
    run.agent(0.1, End::Success);
    assert_eq!(run.launched(), ["a#0", "a#1", "a#2"]);
    assert_eq!(run.exit, Some(Exit::Completed));
}

#[test]
fn a_limit_is_waited_out_across_a_restart_and_then_left_for_the_fallback() {
    let patient = item("a", |codon| {
        with_fallback(codon);
        codon.quota_wait = Some(Duration::from_secs(10_000));
    });
    let limit = || {
        End::Failed(Fault {
            resets_in: Some(Duration::from_secs(7200)),
            ..Fault::new(FaultKind::Billing, "limit")
        })
    };
    let mut run = Simulator::headless(plan(vec![patient], Pool::default()));
    let resets = run.now + Duration::from_secs(7200);
    run.open_session();
    run.end_agent(limit());
    run.restart();
    assert!(matches!(run.job, Some(Job::Wait(until)) if until == resets));
    run.agent(0.0, limit());
    assert_eq!((run.agent_job().fallback, run.agent_job().resumes), (Some(0), true));
    run.agent(0.0, limit());
    assert!(matches!(run.exit, Some(Exit::Failed(_))));
}

#[test]
fn a_pause_holds_until_its_limit_is_raised() {
    let hank = |dollars| {
        let pausing = item("a", |codon| {
            (codon.caps.dollars, codon.caps.on_exceeded) = (Some(dollars), Some(OnExceeded::Pause))
        });
        plan(vec![pausing], Pool::default())
    };
    let mut run = Simulator::headless(hank(1.0));
    run.agent(1.5, End::Stopped);
    assert!(matches!(run.exit, Some(Exit::Paused(_))));
    run.restart();
    assert!(matches!(run.exit, Some(Exit::Paused(_))));
    run.plan = hank(2.0).into();
    run.restart();
    run.agent(0.4, End::Success);
    assert_eq!(run.launched(), ["a"]);
    assert_eq!(run.states(), [("a".into(), CodonState::Completed)]);
}

#[test]
fn a_signal_ends_a_wait_for_quota() {
    let mut run = Simulator::headless(plan(
        vec![item("a", |codon| codon.quota_wait = Some(Duration::MAX))],
        Pool::default(),
    ));
    run.open_session();
    run.end_agent(End::Failed(Fault {
        resets_in: Some(Duration::from_secs(60)),
        ..Fault::new(FaultKind::RateLimit, "")
    }));
    run.feed(Input::Signal(2));
    run.run_to_agent();
    assert_eq!(run.exit, Some(Exit::Interrupted { signal: 2 }));
}

#[test]
fn a_rerun_starts_from_the_edited_or_the_named_codon() {
    let hank = |print: &str| {
        let rounds = repeated(
            "rounds",
            Termination::Iterations(2),
            None,
            vec![item("b", |codon| codon.digests.definition = print.into())],
        );
        plan(vec![item("a", |_| {}), rounds], Pool::default())
    };
    let mut run = Simulator::headless(hank("first"));
    let mut rerun = |from: Option<&str>| {
        if run.exit.is_some() {
            (run.plan, run.options.from) = (hank("second").into(), from.map(Into::into));
            run.restart();
        }
        while run.exit.is_none() {
            run.agent(0.1, End::Success);
        }
        std::mem::take(&mut run.launches)
            .iter()
            .map(|id| id.to_string())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(rerun(None), "a b#0 b#1");
    assert_eq!(rerun(None), "b#0 b#1");
    assert_eq!(rerun(None), "");
    assert_eq!(rerun(Some("b#1")), "b#1");
    assert_eq!(rerun(Some("a")), "a b#0 b#1");
    assert_eq!(rerun(Some("b#7")), "");
}

#[test]
fn a_branch_tells_its_parent_of_no_outage_that_it_has_got_past() {
    let retried = item("a", |codon| {
        codon.on_failure =
            OnFailure::Retry { max_retries: 1, delay: Duration::ZERO, max_delay: Duration::ZERO };
    });
    let mut run = Simulator::headless(plan(vec![retried], Pool::default()));
    run.open_session();
    run.end_agent(fault(FaultKind::Server));
    assert!(run.engine.as_branch().met_an_outage);
    run.run_to_agent();
    assert_eq!(run.agent_job().retries, 1);
    assert!(!run.engine.as_branch().met_an_outage);
}

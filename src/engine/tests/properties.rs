//! Random hanks, outcomes, commands and restarts.

use std::collections::HashSet;
use std::time::Duration;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::flow::{with_outputs, with_rig};
use super::overnight::{command, until_success, with_checks, with_fallback};
use super::simulator::*;
use crate::engine::attempt::Attempt;
use crate::engine::{Exit, Input, Job};
use crate::hank::plan::{
    Check, Codon, Extension, Globs, Item, OnExceeded, OnFailure, Plan, Pool, Prompt, Termination,
    Work,
};
use crate::protocol::{
    Change, CheckpointChoice, CodonId, CodonState, CodonStatus, Command, End, EventBody, FaultKind,
    RollbackTarget, RunState,
};

fn random_codon(codon: &mut Codon, rng: &mut Rng, budgets: bool) {
    let retry = OnFailure::Retry {
        max_retries: 2,
        delay: Duration::from_secs(1),
        max_delay: Duration::from_secs(9),
    };
    codon.on_failure = [OnFailure::Abort, OnFailure::Ignore, retry][rng.usize(..3)];
    codon.continues_previous = rng.u8(..6) == 0;
    if rng.bool() {
        with_rig(codon);
    }
    if rng.bool() {
        with_outputs(codon);
    }
    let globs = Globs::new(&[format!("{}.md", codon.id)]).unwrap();
    codon.checkpointed = if rng.bool() { globs.clone() } else { Globs::default() };
    codon.archive = if rng.bool() { globs } else { Globs::default() };
    codon.extension = (rng.u8(..5) == 0).then(|| Extension {
        written: "x".into(),
        prompt: Prompt::text("x"),
        max: 2,
    });
    if rng.u8(..3) == 0 {
        with_checks(codon);
    }
    if rng.u8(..4) == 0 {
        with_fallback(codon);
    }
    if rng.u8(..5) == 0 {
        codon.conditions.when.push(Check::Run(command()));
    }
    if rng.u8(..5) == 0 {
        (codon.work, codon.rig) = (Work::Command(command()), Vec::new());
        (codon.continues_previous, codon.extension) = (false, None);
    }
    if budgets {
        codon.caps.dollars = (rng.u8(..4) == 0).then_some(0.5);
        codon.caps.time = (rng.u8(..4) == 0).then_some(Duration::from_secs(20));
        codon.caps.on_exceeded = [OnExceeded::Fail, OnExceeded::Pause, OnExceeded::Complete]
            .get(rng.usize(..5))
            .copied();
    }
}

fn random_pool(rng: &mut Rng, early_ends: bool) -> Pool {
    Pool {
        dollars: (early_ends && rng.bool()).then(|| rng.f64() * 6.0),
        time: (early_ends && rng.u8(..4) == 0).then(|| Duration::from_secs(rng.u64(1..200))),
        ..Pool::default()
    }
}

fn random_item(rng: &mut Rng, name: &str, depth: u8, early_ends: bool) -> Item {
    if depth == 3 || rng.u8(..2 + 2 * depth) > 0 {
        return item(&format!("c{name}"), |codon| random_codon(codon, rng, early_ends));
    }
    let items = (0..rng.usize(1..4))
        .map(|child| random_item(rng, &format!("{name}-{child}"), depth + 1, early_ends))
        .collect();
    let until = if early_ends && rng.u8(..4) == 0 {
        Termination::ContextExceeded
    } else if early_ends && rng.u8(..4) == 0 {
        until_success(3)
    } else {
        Termination::Iterations(rng.u32(1..4))
    };
    let budget = rng.bool().then(|| random_pool(rng, early_ends));
    let mut item = repeated(&format!("loop{name}"), until, budget, items);
    if let Item::Loop(repeated) = &mut item
        && early_ends
        && rng.u8(..4) == 0
    {
        repeated.conditions.unless.push(Check::Run(command()));
    }
    item
}

/// Without `early_ends`, every loop runs to its limit.
fn random_plan(rng: &mut Rng, early_ends: bool) -> Plan {
    let items =
        (0..rng.usize(1..5)).map(|index| random_item(rng, &index.to_string(), 0, early_ends));
    plan(items.collect(), random_pool(rng, early_ends))
}

fn every_slot(items: &[Item], suffix: &str) -> Vec<CodonId> {
    let of_item = |item: &Item| match item {
        Item::Codon(codon) => vec![format!("{}{suffix}", codon.id).into()],
        Item::Loop(repeated) => {
            let Termination::Iterations(limit) = repeated.until else { unreachable!() };
            (0..limit).flat_map(|n| every_slot(&repeated.items, &format!("{suffix}#{n}"))).collect()
        }
    };
    items.iter().flat_map(of_item).collect()
}

/// Does the next thing that the world would do, and returns what that cost.
fn step(run: &mut Simulator, rng: &mut Rng) -> f64 {
    match run.job {
        Some(Job::Agent(_)) => {
            run.open_session();
            let cost = rng.f64();
            run.spend(cost);
            match rng.u8(..12) {
                0 => run.pass(Duration::from_secs(30)),
                1 => run.feed(Input::Signal(2)),
                2 => {
                    run.restart();
                    return cost;
                }
                _ => {}
            }
            let kinds = [FaultKind::Server, FaultKind::Auth, FaultKind::ContextFull];
            run.end_agent(kinds.get(rng.usize(..10)).map_or(End::Success, |&kind| fault(kind)));
            return cost;
        }
        Some(_) => run.finish_job(rng.u8(..12) > 0),
        None => {
            let wake = run.engine.next_wake();
            assert!(wake.is_some() || !run.options.autostart, "a headless run waits for nothing");
            run.pass(wake.map_or(Duration::ZERO, |wake| wake.since(run.now)));
        }
    }
    0.0
}

fn random_command(run: &Simulator, rng: &mut Rng) -> Command {
    let attempts = &run.engine.history.attempts;
    let attempt = attempts.get(rng.usize(..=attempts.len()));
    let codon = attempt.map_or_else(|| "c0".into(), Attempt::codon_id);
    let rollback = |target, auto_restart| Command::Rollback { target, auto_restart };
    match rng.u8(..14) {
        0 => Command::Start { codon, skip_rig: rng.bool() },
        1 => Command::Redo,
        2 => Command::Skip,
        3 => Command::ForceStop { reason: None },
        4 => rollback(RollbackTarget::LastSuccess, rng.bool()),
        5 => rollback(RollbackTarget::Undo, rng.bool()),
        6 => rollback(RollbackTarget::Codon(codon, CheckpointChoice::Start), rng.bool()),
        7 => {
            let sha =
                attempt.and_then(|attempt| attempt.final_checkpoint.as_deref()).unwrap_or("00");
            rollback(RollbackTarget::Checkpoint(sha.into()), rng.bool())
        }
        8 => Command::ListCheckpoints { run: None },
        9 if rng.bool() => Command::Shutdown { reason: None },
        _ => Command::Next,
    }
}

fn assert_moves_are_legal(events: &[EventBody]) {
    use CodonStatus::*;
    for event in events {
        if let EventBody::StateTransition(announced) = event
            && let Change::CodonTransitioned { from, to, metadata } =
                &announced.transition.data.change
        {
            let legal = match (from, to) {
                (_, Failed | Skipped) => !from.is_final(),
                (Initializing | Running | CompletingSentinels, Completed) => {
                    metadata.checkpoint_sha.is_some()
                }
                (Preparing, Starting) | (Starting, Initializing) | (Initializing, Running) => true,
                moved => moved == (&Running, &CompletingSentinels),
            };
            assert!(legal, "{from:?} to {to:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn left_alone_and_restarted_a_run_does_each_codon_once_and_in_order(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let mut hank = random_plan(rng, false);
        // A codon that needs a session it cannot have would fail for ever.
        for item in &mut hank.items {
            item.change_codons(&mut |codon| codon.continues_previous = false);
        }
        let mut run = Simulator::headless(hank);
        for _ in 0..20_000 {
            match &run.exit {
                Some(Exit::Completed | Exit::NothingToDo) => break,
                Some(_) => run.restart(),
                None if rng.u8(..25) == 0 => run.restart(),
                None => drop(step(&mut run, rng)),
            }
        }
        prop_assert!(matches!(run.exit, Some(Exit::Completed | Exit::NothingToDo)), "{:?}", run.exit);

        let attempts = &run.engine.history.attempts;
        let done: Vec<_> = attempts.iter().filter(|attempt| attempt.is_done()).map(Attempt::codon_id).collect();
        prop_assert_eq!(done, every_slot(&run.plan.items, ""));
        let delivered: HashSet<_> = run.deliveries.iter().collect();
        for attempt in attempts.iter().filter(|attempt| attempt.succeeded()) {
            let has_outputs = !run.engine.route.place(attempt.slot()).codon.outputs.is_empty();
            prop_assert_eq!(delivered.contains(&attempt.codon_id()), has_outputs);
        }
    }

    #[test]
    fn whatever_clients_do_spend_never_falls_and_a_headless_run_ends(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let mut run = Simulator::start(random_plan(rng, true), rng.bool());
        let mut paid = 0.0;
        for _ in 0..150 {
            match rng.u8(..20) {
                _ if run.exit.is_some() => run.restart(),
                0 => run.restart(),
                1..7 => run.command(random_command(&run, rng)),
                _ => paid += step(&mut run, rng),
            }
            prop_assert!((run.engine.history.ledger.total() - paid).abs() < 1e-9);
        }
        prop_assert_eq!(&run.reloaded_history(), &run.engine.history);
        prop_assert_eq!(run.engine.state_file().runs.len(), run.engine.history.runs.len());

        run.options.autostart = true;
        run.restart();
        for _ in 0..5_000 {
            if run.exit.is_none() {
                step(&mut run, rng);
            }
        }
        prop_assert!(run.exit.is_some());
        if run.outcome().0 == RunState::Completed {
            use CodonState::*;
            let excused = |(id, state): &(String, CodonState)| match state {
                Completed | Skipped | PassedOver | Ignored | StoppedByBudget => true,
                // The end of a loop whose limit is its way to end.
                NotRun => CodonId::parts(id).1.iter().any(|iteration| *iteration > 0),
                _ => false,
            };
            prop_assert!(run.states().iter().all(excused), "{:?}", run.states());
        }
        assert_moves_are_legal(&run.events);
    }
}

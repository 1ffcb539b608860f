//! What a batch survives. Workers share no folder, and reach an S3 server over links of their own.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Fleet, agent};
use crate::branches::{column, command, for_each, index, numbers};
use crate::cluster::Worker;
use crate::world::{Running, wait_until};

const TURNS: usize = 4;

/// Each result shows that every command ran once, in a workspace that stayed whole.
fn batch(items: usize) -> Value {
    let work = agent(&[
        "cat seed read_only_data_source/notes.txt > out; echo $HANKWEAVE_ITEM >> out; echo \"cat $PWD/deep/made\" > show",
        "mkdir deep; echo made > deep/made; rm gone; echo $(wc -l < seed) >> seed",
        "sh show >> out; cat seed node_modules/cached >> out; ls >> out",
    ]);
    let keys = json!({"collect": ["out"], "concurrency": 4, "outputFiles": ["each/*/out"]});
    json!([
        command(
            "prepare",
            "echo seed > seed; touch gone; mkdir node_modules; echo cached > node_modules/cached",
            json!({"outputFiles": ["seed"]})
        ),
        for_each(numbers(items), json!([work]), keys),
    ])
}

/// A batch of six on two workers, with each of their four slots waiting for its third reply.
struct Held {
    run: Running,
    workers: [Worker; 2],
    fleet: Fleet,
}

impl Held {
    const ITEMS: usize = 6;

    fn new() -> Self {
        let fleet = Fleet::on_s3(batch(Self::ITEMS));
        let workers = [(); 2].map(|()| fleet.worker("--slots 2"));
        fleet.gate.hold(2);
        let run = fleet.start(&[]);
        fleet.gate.until_holding(4);
        Self { run, workers, fleet }
    }

    /// `lost` is how many requests may have been in flight for a worker that lost its branch.
    fn ends_as_a_local_run(self, lost: std::ops::RangeInclusive<usize>) {
        let Self { run, fleet, workers: _workers } = self;
        fleet.gate.open();
        run.wait().exits(0);
        let (needed, made) = (Self::ITEMS * TURNS, fleet.requests());
        assert!(lost.contains(&(made - needed)), "{made} requests");
        assert_eq!(fleet.booked(), needed);
        assert_eq!((fleet.outputs(), needed), fleet.run_locally());
    }
}

#[test]
#[ignore = "needs Temporal and SeaweedFS"]
fn a_killed_worker_costs_one_request_a_branch() {
    let held = Held::new();
    held.workers[0].signal_machine(Signal::KILL);
    held.ends_as_a_local_run(2..=2);
}

#[test]
#[ignore = "needs Temporal and SeaweedFS"]
fn a_frozen_worker_that_comes_back_spends_nothing_more() {
    let held = Held::new();
    let third = held.fleet.worker("--slots 2");
    held.workers[0].signal_machine(Signal::STOP);
    held.fleet.gate.until_holding(6);
    held.fleet.gate.open();
    held.workers[0].signal_machine(Signal::CONT);
    wait_until("it to let go", || {
        (held.workers[0].metric(r#"branches_total{outcome="replaced"}"#) == 2).then_some(())
    });
    assert_eq!(third.log().matches("Taking over").count(), 2);
    held.ends_as_a_local_run(2..=2);
}

#[test]
#[ignore = "needs Temporal and SeaweedFS"]
fn a_worker_that_is_cut_off_reaches_the_model_and_still_spends_nothing_more() {
    let held = Held::new();
    held.workers[0].set_link(false);
    held.fleet.gate.open();
    wait_until("the others", || {
        (held.workers[1].log().matches("Taking over").count() == 2).then_some(())
    });
    held.workers[0].set_link(true);
    held.ends_as_a_local_run(2..=2);
}

#[test]
#[ignore = "needs Temporal and SeaweedFS"]
fn a_killed_parent_reattaches_and_pays_for_nothing_twice() {
    let mut held = Held::new();
    held.run.signal(Signal::KILL);
    // Some end while it is away, and the next are running when it is killed again.
    held.fleet.gate.open();
    wait_until("the branches", || {
        held.workers
            .iter()
            .all(|it| it.metric(r#"branches_total{outcome="ended"}"#) == 2)
            .then_some(())
    });
    held.fleet.gate.hold(1);
    held.run = held.fleet.start(&[]);
    held.fleet.gate.until_holding(2);
    held.run.signal(Signal::KILL);
    held.run.wait_until_stopped_or_ended();
    held.run = held.fleet.world.start(&[]);
    held.run.port();
    held.ends_as_a_local_run(0..=0);
}

#[test]
#[ignore = "needs Temporal and SeaweedFS"]
fn branches_go_on_while_temporal_restarts() {
    let mut held = Held::new();
    held.fleet.cluster.temporal = None;
    held.fleet.gate.open();
    held.run.until_it_reports("Temporal at 10.9.0.1:7233 does not answer");
    assert!(held.workers[0].get("/health").contains(" 503 "));
    held.fleet.cluster.start_temporal();
    held.ends_as_a_local_run(0..=0);
}

#[test]
#[ignore = "needs Temporal and SeaweedFS"]
fn branches_wait_while_the_store_is_away() {
    let mut held = Held::new();
    held.fleet.cluster.s3 = None;
    held.fleet.gate.open();
    held.run.until_it_reports("is away");
    held.workers[0].until_it_reports("is away");
    assert_eq!(held.fleet.requests(), 4 * 3);
    held.fleet.cluster.start_s3();
    held.ends_as_a_local_run(0..=0);
}

#[test]
#[ignore = "needs Temporal"]
fn a_branch_that_kills_every_worker_fails_alone() {
    let work =
        command("work", "test $HANKWEAVE_ITEM = 2 || { touch $HOME/full; sleep 60; }", json!({}));
    let keys = json!({"maxFailures": 1, "concurrency": 1});
    let fleet = Fleet::new(json!([for_each(numbers(2), json!([work]), keys)]));
    let run = fleet.start(&[]);
    for _ in 0..6 {
        let worker = fleet.worker("--slots 1");
        wait_until("the command", || worker.home.join("full").exists().then_some(()));
    }
    let _worker = fleet.worker("");
    run.wait()
        .exits(0)
        .reports("branch 1-1 has lost its worker")
        .reports("lost one worker after another");
}

/// `HANKWEAVE_TEST_FAULTS` sets how many, and `HANKWEAVE_TEST_SEED` which.
#[test]
#[ignore = "needs Temporal and SeaweedFS"]
fn faults_at_any_moment_change_no_result() {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (faults, seed) = (number("HANKWEAVE_TEST_FAULTS", 4), number("HANKWEAVE_TEST_SEED", 1));
    let (mut random, items) = (fastrand::Rng::with_seed(seed as u64), faults * 6);
    let mut fleet = Fleet::on_s3(batch(items));
    let mut workers = [(); 2].map(|()| fleet.worker("--slots 2"));
    let (mut run, mut may_lose) = (fleet.start(&[]), 0);
    for fault in 0..faults {
        let due = (fault * items * TURNS / faults + random.usize(1..12)).max(fleet.requests() + 1);
        wait_until("the batch", || (fleet.requests() >= due.min(items * TURNS)).then_some(()));
        std::thread::sleep(Duration::from_millis(random.u64(..60)));
        let (which, away) = (random.usize(..2), Duration::from_secs(random.u64(1..8)));
        let kind = random.usize(..7);
        may_lose += [2, 2, 2, 0, 0, 4, 0][kind];
        match kind {
            0 => {
                workers[which].signal_machine(Signal::KILL);
                workers[which] = fleet.worker("--slots 2");
            }
            1 => {
                workers[which].signal_machine(Signal::STOP);
                std::thread::sleep(away);
                workers[which].signal_machine(Signal::CONT);
            }
            2 => {
                workers[which].set_link(false);
                std::thread::sleep(away);
                workers[which].set_link(true);
            }
            3 => {
                workers[which].stop();
                workers[which] = fleet.worker("--slots 2");
            }
            4 => {
                drop(run);
                run = fleet.start(&[]);
            }
            5 => {
                fleet.cluster.temporal = None;
                fleet.cluster.start_temporal();
            }
            _ => {
                fleet.cluster.s3.as_ref().unwrap().signal(Signal::STOP);
                std::thread::sleep(away);
                fleet.cluster.s3.as_ref().unwrap().signal(Signal::CONT);
            }
        }
    }
    run.wait().exits(0);
    let (made, booked, needed) = (fleet.requests(), fleet.booked(), items * TURNS);
    println!("{faults} faults, {items} branches: {made} requests for {needed}, {booked} booked");
    // A tool call that was cut off takes one more request, which is booked.
    assert!(
        needed <= booked && booked <= made && made - needed <= may_lose,
        "{may_lose} may be lost"
    );
    assert!(
        column(&index(&fleet.world, "each"), "status")
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it == "completed")
    );
    assert_eq!(fleet.outputs(), fleet.run_locally().0);
}

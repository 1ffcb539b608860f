//! Budgets, `--jobs`, `--sample` and rate limits across branches.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::{column, command, extended, for_each, index, numbers, running, world_of, world_on};
use crate::provider::{Server, error};
use crate::world::{done, shell};

/// Every conversation takes `turns` replies, of $0.01 each.
fn spending(turns: usize) -> Server {
    Server::answering(move |seen| {
        let so_far = seen.items.len() / 2;
        if so_far + 1 < turns { shell(&format!("echo {so_far} > step{so_far}")) } else { done() }
            .usage(5000, 1000)
    })
}

fn nested(inner: Value) -> Value {
    extended(
        for_each(numbers(2), json!([inner]), json!({"concurrency": 2})),
        json!({"id": "outer"}),
    )
}

#[test]
fn the_ceiling_holds_at_any_depth_and_a_resume_pays_for_nothing_twice() {
    let server = spending(4);
    let world = world_on(
        &server,
        json!([nested(for_each(numbers(3), json!([running("")]), json!({"concurrency": 2})))]),
    );
    world.execute(&["--max-cost", "0.075"]).exits(75);
    let replies = server.requests().len();
    assert!((8..=8 + 3).contains(&replies), "{replies}");
    assert!((world.cost() - 0.01 * replies as f64).abs() < 1e-9);
    world.execute(&["--max-cost", "1"]).exits(0);
    assert_eq!(server.requests().len(), 24);
    assert!((world.cost() - 0.24).abs() < 1e-9);
}

#[test]
fn a_branch_that_reaches_its_budget_fails_and_goes_on_with_a_higher_one() {
    let server = spending(4);
    let step = |dollars: f64| {
        json!([for_each(
            numbers(2),
            json!([running("")]),
            json!({"branchBudget": {"maxDollars": dollars}})
        )])
    };
    let world = world_on(&server, step(0.015));
    world.execute(&[]).exits(1).reports("branchBudget");
    assert_eq!(server.requests().len(), 4);
    world.write_hank(step(1.0));
    world.execute(&["-y"]).exits(0);
    assert_eq!(server.requests().len(), 8);
}

#[test]
fn the_steps_own_budget_pauses_it() {
    let server = spending(2);
    let world = world_on(
        &server,
        json!([for_each(
            numbers(5),
            json!([running("")]),
            json!({"concurrency": 1, "budget": {"maxDollars": 0.035}})
        )]),
    );
    world.execute(&[]).exits(75);
    assert_eq!(server.requests().len(), 4);
}

#[test]
fn jobs_caps_the_branches_of_all_depths_together() {
    let count = "touch $PROJECT/busy/$$; sleep 0.3; ls $PROJECT/busy | wc -l >> $PROJECT/log; rm $PROJECT/busy/$$";
    let (world, _server) = world_of(json!([nested(for_each(
        numbers(4),
        json!([command("work", count, json!({}))]),
        json!({})
    ))]));
    std::fs::create_dir(world.path("busy")).unwrap();
    world.execute(&["--jobs", "3"]).exits(0);
    let counts: Vec<u32> =
        world.read("log").lines().map(|line| line.trim().parse().unwrap()).collect();
    assert!(counts.len() == 8 && counts.iter().all(|count| *count <= 3), "{counts:?}");
}

#[test]
fn a_sample_estimates_the_whole_and_is_kept() {
    let server = spending(1);
    let world = world_on(
        &server,
        json!([
            for_each(numbers(10), json!([running("")]), json!({})),
            command("after", "touch $PROJECT/after", json!({}))
        ]),
    );
    world.execute(&["--sample", "2"]).exits(75).reports("All 10 items would cost about $0.10");
    assert!(server.requests().len() == 2 && !world.exists("after"));
    world.execute(&[]).exits(0);
    assert_eq!(server.requests().len(), 10);
}

#[test]
fn a_rate_limit_fails_no_branch() {
    let is_first = AtomicBool::new(true);
    let server = Server::answering(move |_| match is_first.swap(false, Ordering::Relaxed) {
        true => error(429, "rate limited").header("retry-after", "1"),
        false => done(),
    });
    let world = world_on(&server, json!([for_each(numbers(6), json!([running("")]), json!({}))]));
    world.execute(&[]).exits(0);
    assert_eq!(
        (server.requests().len(), column(&index(&world, "each"), "error")),
        (7, json!([null, null, null, null, null, null]))
    );
}

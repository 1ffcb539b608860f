//! Budgets, `--jobs`, `--sample` and rate limits across branches.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::{column, command, extended, for_each, index, numbers, running, world_of, world_on};
use crate::provider::{Server, error};
use crate::world::{World, done, shell};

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

/// Two steps of 5 and 4 items, of $0.01 each, with commands that note what they find.
pub fn two_steps(keys_of_second: Value) -> Value {
    let note =
        |id| command(id, &format!("echo {id} $(ls each | wc -l) >> $PROJECT/log"), json!({}));
    let first = json!([running(""), command("mark", "touch out", json!({}))]);
    let second = for_each(numbers(4), json!([running("")]), json!({"id": "second"}));
    json!([
        for_each(numbers(5), first, json!({"collect": ["out"]})),
        note("between"),
        extended(second, keys_of_second),
        note("after")
    ])
}

#[test]
fn a_sample_takes_in_each_step_and_the_full_run_keeps_what_still_holds() {
    // With no `inputs`, the second step's sample has seen only a part of the first step's results.
    for (keys, flag, requests) in
        [(json!({"inputs": []}), "-y", 9), (json!({}), "--keep-completed", 11)]
    {
        let server = spending(1);
        let world = world_on(&server, two_steps(keys));
        for _ in 0..2 {
            (world.execute(&["--sample", "2"]).exits(75))
                .reports("Step each has run a sample of 2. All 5 items would cost about $0.05")
                .reports("Step second has run a sample of 2. All 4 items would cost about $0.04")
                .reports("Together they would cost about $0.09");
            assert_eq!((server.requests().len(), index(&world, "each").len()), (4, 2));
        }
        world.execute(&[flag]).exits(0);
        assert_eq!(world.read("log"), "between 3\nbetween 6\nafter 6\n");
        assert_eq!(server.requests().len(), requests);
        assert_eq!(column(&index(&world, "each"), "cost"), json!([0.01; 5].to_vec()));
        assert!((world.cost() - 0.01 * requests as f64).abs() < 1e-9);
    }
}

#[test]
fn what_a_sample_has_merged_outlasts_the_next_start() {
    let each = |run, keys| for_each(numbers(2), json!([command("work", run, json!({}))]), keys);
    let (world, _server) = world_of(json!([
        command("prepare", "echo old > notes", json!({})),
        each("echo new > notes", json!({"merge": true})),
        each("true", json!({"id": "second"})),
    ]));
    for _ in 0..2 {
        world.execute(&["--sample", "1"]).exits(75);
        assert_eq!(world.read("exec/agentRoot/notes"), "new\n");
    }
}

#[test]
fn a_sample_never_passes_for_the_whole_and_an_edit_discards_it() {
    let server = spending(1);
    let mut steps = two_steps(json!({"when": ["false"]}));
    let world = world_on(&server, steps.clone());
    world.execute(&["--sample", "2"]).exits(75).reports("All 5 items");
    world.execute(&["--sample", "3"]).exits(75).reports("a sample of 3");
    assert_eq!((server.requests().len(), &*world.read("log")), (3, "between 3\nbetween 4\n"));
    steps[0]["codons"][0] = running("edited");
    world.write_hank(steps);
    world.execute(&["-y"]).exits(0);
    assert_eq!(server.requests().len(), 3 + 5);
}

#[test]
fn a_sample_of_the_last_step_is_not_handed_on_for_the_sake_of_items_inside_it() {
    let inner = for_each(
        numbers(1),
        json!([command("work", "true", json!({}))]),
        json!({"when": ["false"]}),
    );
    let (world, _server) = world_of(json!([nested(inner)]));
    world.execute(&["--sample", "1"]).exits(75);
    assert!(!world.exists("exec/agentRoot/outer"));
}

#[test]
fn a_sample_reaches_items_inside_a_branch() {
    let server = spending(1);
    let inside = json!({"type": "parallel", "id": "outer", "branches": {"a": two_steps(json!({"inputs": []}))}});
    let world = world_on(&server, json!([inside]));
    world.execute(&["--sample", "2"]).exits(75).reports("would cost about $0.09");
    world.execute(&[]).exits(0);
    assert_eq!((server.requests().len(), index(&world, "each").len()), (9, 5));
}

/// Branch `a` meets a limit, after which `c` may not take the place of `b` while `a` runs.
fn a_rate_limit_slows_the_others(prepare: fn(World) -> World) {
    let server = Server::start([error(429, "rate limited").header("retry-after", "1"), done()]);
    let until = |test: &str| format!("until {test}; do sleep 0.05; done");
    let outlast = until("grep -q branch.ended $PROJECT/exec/.hankweave/events/events.jsonl");
    let branches = json!({
        "a": [running(""), command("stay", &format!("touch $PROJECT/limited; {outlast}"), json!({}))],
        "b": [command("fail", &format!("{}; false", until("test -e $PROJECT/limited")), json!({}))],
        "c": [command("work", "true", json!({}))],
    });
    let step = json!({"type": "parallel", "id": "all", "branches": branches, "concurrency": 2, "maxFailures": 1});
    let world = prepare(world_on(&server, json!([step])));
    world.execute(&[]).exits(0);
    let name =
        |it: &Value| Some(format!("{} {}", it["type"].as_str()?, it["data"]["branch"].as_str()?));
    let order: Vec<_> = world.events().iter().filter_map(name).collect();
    assert_eq!(order[2..5], ["branch.ended b", "branch.ended a", "branch.started c"]);
}

#[test]
fn a_rate_limit_that_the_built_in_agent_meets_slows_the_others() {
    a_rate_limit_slows_the_others(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn a_rate_limit_that_claude_code_meets_slows_the_others() {
    a_rate_limit_slows_the_others(World::with_claude_code);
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

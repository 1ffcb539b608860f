//! Branches in `--status`, the terminal and the page.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{command, for_each, numbers, world_of};
use crate::browser::Browser;
use crate::one_view::attached;
use crate::world::{Running, World, wait_until};

/// Of three branches the first has completed, the second has failed and the third is running.
fn under_way() -> (World, Running) {
    let script = "echo at work on $HANKWEAVE_ITEM; touch a; case $HANKWEAVE_ITEM in 2) exit 7;; \
        3) until test -e $PROJECT/go; do sleep 0.05; done;; esac";
    let keys = json!({"collect": ["a"], "maxFailures": 1});
    let (world, _) =
        world_of(json!([for_each(numbers(3), json!([command("work", script, json!({}))]), keys)]));
    let mut running = world.start(&[]);
    running.port();
    wait_until("two branches to end", || {
        let branches = &world.status()["codons"][0]["branches"];
        ["completed", "failed", "running"].iter().all(|key| branches[key] == 1).then_some(())
    });
    (world, running)
}

#[test]
fn status_and_the_terminal_count_the_branches_and_say_where_they_are() {
    let (world, mut running) = under_way();
    let counts = "1 of 3 completed, 1 failed, 1 running, about ";
    world.run(&["--status", "-e", "exec"]).exits(0).prints(&format!("branches: {counts}"));
    let branches = world.status()["codons"][0]["branches"].take();
    let [failed, at_work] = [0, 1].map(|index| branches["listed"][index]["name"].as_str().unwrap());
    for (name, state) in [(failed, "failed"), (at_work, "running")] {
        let directory = format!("exec/{}/{name}", branches["folder"].as_str().unwrap());
        let expected = format!("State:      {state}");
        wait_until(&expected, || {
            world.run(&["--status", "-e", &directory]).stdout.contains(&expected).then_some(())
        });
    }

    let pty = attached(&world, running.port());
    pty.shows("▶ each 1/3").shows(counts).shows(&format!("{failed} of each failed"));
    pty.press("b").shows("To open one: hankweave --status -e").shows("exited with code 7");

    running.signal(Signal::KILL);
    running.wait();
    let branches = world.status()["codons"][0]["branches"].take();
    assert_eq!(
        (&branches["running"], &branches["listed"][1]["state"]),
        (&json!(0), &json!("interrupted"))
    );
    world.write("go", "");
    world.execute(&[]).exits(0).reports("branches: 2 of 3 completed, 1 failed\n");
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_opens_a_running_branch_and_leads_back_to_its_parent() {
    let (world, mut running) = under_way();
    let mut page = Browser::open(&world, running.port(), "/");
    page.click(".timeline .running", "1 of 3 completed, 1 failed, 1 running");
    page.sees(".branches li", "exited with code 7");
    page.click(".branches li:has(.active) a", "");
    page.sees(".heading", "Running work Read-only");
    page.sees(".activity .row", "Command at work on 3");
    page.click(".heading a", "Parent");
    page.sees(".controls button:enabled", "End run");
    world.write("go", "");
    running.wait().exits(0);
    page.click(".timeline .completed", "each");
    page.sees(".results", "2 of 3 completed, 1 failed");
    assert_eq!(page.faults, [] as [Value; 0]);
}

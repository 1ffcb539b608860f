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
    pty.press("b").shows("Enter opens").shows("exited with code 7");
    pty.press("\r").shows(&format!("Branch {failed}")).shows("at work on 2");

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

/// An execution whose log has been given 10,000 branches, of which every 40th has failed. Only the
/// last one has a directory.
fn ten_thousand() -> (World, Running) {
    let work = command("work", "echo the last one", json!({}));
    let other = command("work", "true", json!({}));
    let later = for_each(numbers(1), json!([other]), json!({"id": "later"}));
    let (world, _) = world_of(json!([for_each(numbers(1), json!([work]), json!({})), later]));
    world.execute(&[]).exits(0);
    let log = "exec/.hankweave/facts.jsonl";
    let mut records = Vec::new();
    for line in world.read(log).lines() {
        let record = line.rsplit_once(r#","n":"#).unwrap().0;
        let is_first = |what: &str| {
            line.contains(what) && !records.iter().any(|it: &String| it.contains(what))
        };
        if is_first(r#""listed":"#) {
            records.push(record.replace(r#""count":1,"#, r#""count":10000,"#));
        } else if is_first(r#""ended":{"branch":0"#) {
            let (before, rest) = record.split_once(r#""ended":"#).unwrap();
            let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
            let (real, after) = (values.next().unwrap().unwrap(), &rest[values.byte_offset()..]);
            for number in 1..=10_000 {
                let mut ended = real.clone();
                (ended["branch"], ended["name"]) =
                    (json!(number - 1), json!(format!("{number:05}-item")));
                if number % 40 == 1 {
                    ended["end"] = json!({"failed": {"error": format!("Fault <{number}>"), "isGeneral": false}});
                }
                records.push(format!(r#"{before}"ended":{ended}{after}"#));
            }
        } else {
            records.push(record.into());
        }
    }
    let first: u64 = serde_json::from_str::<Value>(world.read(log).lines().next().unwrap())
        .unwrap()["n"]
        .as_u64()
        .unwrap();
    let framed = (first..).zip(records).map(|(number, record)| {
        let (summed, mut crc) = (format!(r#"{record},"n":{number}"#), flate2::Crc::new());
        crc.update(summed.as_bytes());
        format!("{summed},\"crc\":\"{:08x}\"}}\n", crc.sum())
    });
    world.write(log, framed.collect::<String>());
    std::fs::remove_file(world.path("exec/.hankweave/.facts.jsonl.mirror")).unwrap();
    let folder = world.path("exec/.hankweave/branches/each.0");
    std::fs::rename(folder.join("1-1"), folder.join("10000-item")).unwrap();
    let viewer = world.spawn(&["--view", "-e", "exec"]);
    (world, viewer)
}

#[test]
fn the_terminal_finds_and_opens_any_of_ten_thousand_branches() {
    let (world, mut viewer) = ten_thousand();
    let pty = attached(&world, viewer.page_port());
    pty.shows("2 of 2 completed").press("b").shows("later: 1 of 1 completed").press("\t");
    pty.shows("each: 9750 of 10000 completed, 250 failed").shows("Fault <41>");
    pty.press("/FAILED\r").shows("1 of 250 with").press("\x1b[F").shows("Fault <9961>");
    pty.press("/<5001\r").shows("1 of 1 with").shows("05001-item");
    pty.press("/\r").shows("1 of 10000").press("\x1b[F").shows("10000-item").press("\r");
    pty.shows("Branch 10000-item").shows("the last one");
    pty.press("b").shows("No such step has started branches");
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_finds_and_opens_any_of_ten_thousand_branches() {
    let (world, mut viewer) = ten_thousand();
    let mut page = Browser::open(&world, viewer.page_port(), "/");
    page.click(".timeline .completed", "each");
    page.sees(".branches", "9750 of 10000 completed, 250 failed");
    for range in ["101 to 200 of 10000", "201 to 300 of 10000"] {
        page.click(".finder button", "Next");
        page.sees(".finder", range);
    }
    page.sees(".branches li", "Fault <9961>");
    page.resize(390, 844);
    page.fits_a_phone();
    page.resize(1280, 900);
    page.click(".finder input", "");
    page.write("10000");
    page.sees(".finder", "1 to 1 of 1");
    page.click(".branches a", "10000-item");
    page.sees(".activity .row", "the last one");
    assert_eq!(page.faults, [] as [Value; 0]);
}

#[test]
fn a_codon_in_a_branch_shows_its_prompt_and_the_other_flags_say_where_it_is() {
    let each = for_each(numbers(1), json!([super::running("echo <%item%>")]), json!({}));
    let (world, _server) =
        world_of(json!([{"type": "parallel", "id": "outer", "branches": {"a": [each]}}]));
    (world.run(&["hank.json", "data", "--show-prompt", "work"]).exits(0))
        .prints("$echo <%item%>")
        .reports("It runs in a branch");
    world.execute(&["--until", "work"]).exits(1).reports("work runs in the branches of step outer");
    world.execute(&[]).exits(0);
    world.run(&["--transcript", "outer", "-e", "exec"]).exits(1).reports("branches/outer.0/NAME");
}

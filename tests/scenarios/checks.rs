//! A codon's `verify` list, and loops that end on a command.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::{Server, reply};
use crate::world::{World, codon, done, of_type, shell, step, wait_until};

fn needs_out() -> Value {
    json!([{"files": ["out.md"]}])
}

fn until(run: &str, limit: u32, inner: Value) -> Value {
    json!({
        "type": "loop", "id": "round", "name": "Round", "codons": [inner],
        "terminateOn": {"type": "commandSucceeds", "run": run, "limit": limit},
    })
}

fn verdicts(world: &World) -> Vec<bool> {
    let events = world.events();
    of_type(&events, "codon.verified").iter().map(|data| data["passed"] == true).collect()
}

fn repairs_in_one_conversation(prepare: fn(World) -> World) {
    let server = Server::start([
        shell(r#"echo '{"count": "many"}' > 'résumé 1.json'"#),
        reply().text("All is well."),
        shell(r#"printf '\357\273\277{"count": 3}\r\n' > 'résumé 1.json'; touch out.md fixed"#),
        done(),
    ]);
    let verify = json!([
        {"run": "echo ran >> ../../effects; test -e fixed || { echo $WORD 2 tests >&2; exit 3; }"},
        {"files": ["*.json", "*.md"]},
        {"json": "résumé 1.json", "schema": "schema.json"},
    ]);
    let extra =
        json!({"verify": verify, "env": {"WORD": "broke"}, "outputFiles": [{"copy": ["*.md"]}]});
    let mut world = prepare(World::serving(&server, [codon("a", extra)]));
    world.write("schema.json", "\u{feff}{\"properties\":\r\n{\"count\": {\"type\": \"integer\"}}}");
    let output = world.execute(&[]).exits(0);
    output.reports("4 check(s) failed; asking for a repair (1/2)").reports("$0.0008");

    let repair = &server.requests()[2];
    for words in [
        "Do a.",
        "All is well.",
        "It exited with code 3",
        "broke 2 tests",
        "No file matches `*.md`.",
        r#"at `/count`: "many" is not of type "integer""#,
    ] {
        assert!(repair.mentions(words), "{words:?} is not in {:#?}", repair.items);
    }
    assert_eq!(
        (verdicts(&world), world.attempts()),
        (vec![false, true], vec!["a completed".into()])
    );
    assert!(world.exists("out/out.md"));

    world.set("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0");
    let output = world.run(&["--replay", "exec", "--headless"]).exits(0);
    output.reports("asking for a repair (1/2)").reports("Cost:       $0.0008");
    assert_eq!((world.read("effects").as_str(), server.requests().len()), ("ran\nran\n", 4));
}

#[test]
fn what_failed_is_repaired_in_the_same_conversation() {
    repairs_in_one_conversation(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_repairs_in_the_same_conversation() {
    repairs_in_one_conversation(World::with_claude_code);
}

#[test]
fn the_codon_fails_when_its_repairs_run_out_and_delivers_nothing() {
    for (max_repairs, requests) in [(None, 3), (Some(0), 1)] {
        let server = Server::start([done().forever()]);
        let mut extra = json!({
            "verify": needs_out(), "rigSetup": [step("touch draft.md")],
            "outputFiles": [{"copy": ["draft.md"]}],
        });
        max_repairs.into_iter().for_each(|max| extra["maxRepairs"] = max.into());
        let world = World::serving(&server, [codon("a", extra), codon("b", json!({}))]);
        world.execute(&[]).exits(1).reports("Verification failed: No file matches `out.md`.");
        assert_eq!((server.requests().len(), verdicts(&world)), (requests, vec![false; requests]));
        assert_eq!(world.attempts(), ["a failed"]);
        assert!(!world.exists("out/draft.md"));
    }
}

#[test]
fn a_retry_gets_a_new_conversation_and_new_repairs() {
    let server = Server::start([done(), done(), done(), shell("touch out.md"), done()]);
    let extra = json!({
        "verify": needs_out(), "maxRepairs": 1, "onFailure": "retry", "retryConfig": {"delayMs": 0},
    });
    let world = World::serving(&server, [codon("a", extra)]);
    world.execute(&[]).exits(0);
    assert_eq!(server.requests()[2].user_texts(), ["Do a."]);
    assert_eq!(verdicts(&world), [false, false, false, true]);
}

#[test]
fn a_budget_stop_is_checked_and_buys_no_repair() {
    for (file, code) in [("out.md", 0), ("other.md", 1)] {
        let server = Server::start([shell(&format!("touch {file}")).usage(100_000, 0)]);
        let keys = json!({"verify": needs_out(), "budget": {"maxDollars": 0.05}});
        let world = World::serving(&server, [codon("a", keys)]);
        world.execute(&[]).exits(code);
        assert_eq!((server.requests().len(), verdicts(&world)), (1, vec![code == 0]));
    }
}

#[test]
fn a_stall_after_announcing_a_file_is_no_success() {
    let stall = || reply().text("I have written out.md").stall();
    for (limit, replies) in [
        (json!({"shimIdleTimeout": 1, "maxRepairs": 0}), vec![stall(), done().forever()]),
        (json!({"budget": {"maxTimeSeconds": 1}}), vec![stall().forever()]),
    ] {
        let server = Server::start(replies);
        let mut item = codon("a", limit);
        item["verify"] = needs_out();
        let world = World::serving(&server, [item]);
        world.execute(&[]).exits(1).reports("No file matches `out.md`");
        assert_eq!(world.attempts(), ["a failed"]);
    }
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_codes_idle_timeout_is_no_success() {
    let server = Server::start([reply().text("I have written out.md").stall().forever()]);
    let extra = json!({"verify": needs_out(), "shimIdleTimeout": 3});
    let world = World::serving(&server, [codon("a", extra)]).with_claude_code();
    world.execute(&[]).exits(1).reports("Idle timeout");
    assert_eq!(world.attempts(), ["a failed"]);
}

#[test]
fn hangs_crashes_floods_and_odd_files_are_failures_with_short_reports() {
    let server = Server::start([
        shell(r#"mkfifo pipe; echo '{"a":' > cut; echo "[$(seq -s, 9999)]" > long"#),
        done().forever(),
    ]);
    let verify = json!([
        {"run": "sleep 600 | cat", "timeoutSeconds": 0.2},
        {"run": "kill -KILL $$"},
        {"run": "seq 200000; printf 'the end \\377'; false"},
        {"json": "pipe"}, {"json": "cut"}, {"json": "absent"},
        {"json": "long", "schema": "schema.json"},
    ]);
    let world = World::serving(&server, [codon("a", json!({"verify": verify, "maxRepairs": 1}))]);
    world.write_json("schema.json", &json!({"type": "object"}));
    world.execute(&[]).exits(1).reports("7 check(s) failed");
    let requests = server.requests();
    let report = requests[2].last_user_text();
    for words in [
        "timed out after 0.2s",
        "A signal killed it",
        "200000\nthe end",
        "not a regular file",
        "`cut` cannot be read as JSON: EOF",
        "`absent` cannot be read as JSON: No such file",
        r#"at the top level: value is not of type "object""#,
    ] {
        assert!(report.contains(words), "{words:?} is not in {report}");
    }
    assert!(report.len() < 6000, "{}", report.len());
}

#[test]
fn a_check_that_cannot_run_fails_at_once_and_its_correction_costs_no_call() {
    let server = Server::start([shell("touch out.md"), done()]);
    let checked_by = |run: &str| {
        let extra = json!({"checkpointedFiles": ["*.md"], "onFailure": "retry"});
        let mut item = codon("a", extra);
        item["verify"] = json!([{"run": run}]);
        item
    };
    let world = World::serving(&server, [checked_by("no-such-checker out.md")]);
    let output = world.execute(&[]).exits(1);
    output.reports("The check `no-such-checker out.md` could not be run").reports("not found");
    assert_eq!(world.attempts(), ["a failed"]);

    world.write_json("hank.json", &json!({"hank": [checked_by("test -e out.md")]}));
    world.execute(&["-y"]).exits(0);
    assert_eq!((server.requests().len(), verdicts(&world)), (2, vec![true]));
}

#[test]
fn a_kill_in_a_check_repeats_the_check_and_keeps_the_count_of_repairs() {
    let server = Server::start([done().forever()]);
    let run = "echo >> ../../checked; [ $(wc -l < ../../checked) = 2 ] && sleep 600; false";
    let world = World::serving(&server, [codon("a", json!({"verify": [{"run": run}]}))]);
    let running = world.start(&[]);
    let in_second = || world.exists("checked") && world.read("checked").len() == 2;
    wait_until("the second check", || in_second().then_some(()));
    running.signal(Signal::KILL);
    running.wait();
    world.execute(&[]).exits(1).reports("repair (2/2)").reports("Verification failed");
    assert_eq!((server.requests().len(), world.read("checked").len()), (3, 4));
}

#[test]
fn a_loop_ends_when_its_command_succeeds_and_fails_at_its_limit() {
    let server =
        Server::answering(|seen| if seen.follows_tool() { done() } else { shell("echo >> n") });
    let hank = |limit| {
        let run = "echo >> ../../effects; test $(wc -l < n) -ge 3";
        [until(run, limit, codon("fix", json!({}))), codon("after", json!({}))]
    };
    let mut world = World::serving(&server, hank(2));
    world
        .execute(&[])
        .exits(1)
        .reports("Loop round reached its limit before its command succeeded");
    assert_eq!(world.attempts(), ["fix#0 completed", "fix#1 completed"]);

    world.write_json("hank.json", &json!({"hank": hank(9)}));
    world.execute(&["-y"]).exits(0);
    assert_eq!(world.attempts()[2..], ["fix#2 completed", "after completed"]);
    let events = world.events();
    let last = of_type(&events, "loop.iteration.completed").pop().unwrap();
    assert_eq!(
        (&last["iteration"], &last["terminationReason"]),
        (&json!(2), &json!("command_succeeded"))
    );

    let effects = world.read("effects");
    world.set("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0");
    let output = world.run(&["--replay", "exec", "--headless"]).exits(0).reports("fix#2");
    assert!(!output.stderr.contains("fix#3"));
    assert_eq!(world.read("effects"), effects);
}

#[test]
fn a_loop_whose_check_is_missing_stops_on_its_first_round() {
    let server = Server::start([done().forever()]);
    let hank = |run| [until(run, 50, codon("fix", json!({"onFailure": "ignore"})))];
    let world = World::serving(&server, hank("no-such-checker"));
    world.execute(&[]).exits(1).reports("Loop round could not run its check").reports("not found");

    world.write_json("hank.json", &json!({"hank": hank("true")}));
    world.execute(&["-y"]).exits(0);
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_loop_that_runs_out_of_budget_has_not_succeeded() {
    let server = Server::start([done().usage(100_000, 0).forever()]);
    let mut round = until("false", 50, codon("fix", json!({})));
    round["budget"] = json!({"maxDollars": 0.35});
    let world = World::serving(&server, [round]);
    world.execute(&["--max-cost", "0.15"]).exits(75).reports("Codon fix#2 is paused");
    world.execute(&["--max-cost", "9"]).exits(1).reports("ran out of budget before its command");
    assert_eq!(server.requests().len(), 4);
}

#[test]
fn work_that_a_limit_cut_short_keeps_failing_its_checks_until_a_higher_limit_finishes_it() {
    let server = Server::start([shell("touch draft.md"), shell("cp draft.md out.md"), done()]);
    let capped = |dollars: f64| {
        codon("a", json!({"verify": needs_out(), "budget": {"maxDollars": dollars}}))
    };
    let world = World::serving(&server, [capped(0.0002)]);
    for _ in 0..2 {
        world.execute(&[]).exits(1).reports("Raise that limit in the hank first.");
    }
    world.write_hank(json!([capped(1.0)]));
    world.execute(&["-y"]).exits(0).reports("Resuming inside codon a");
    assert_eq!((server.requests().len(), verdicts(&world)), (3, vec![false, false, true]));
}

#[test]
fn a_codon_with_checks_that_had_no_budget_is_no_success() {
    let server = Server::start([done(), shell("touch out.md"), done()]);
    let world = World::serving(
        &server,
        [codon("a", json!({})), codon("b", json!({"verify": needs_out()}))],
    );
    world.execute(&["--max-cost", "0.0002"]).exits(75).reports("not started");
    world.execute(&["--max-cost", "1"]).exits(0);
}

#[test]
fn the_input_and_a_link_to_nothing_are_no_result() {
    let server = Server::start([shell("ln -s nowhere out.txt"), done()]);
    let world = World::serving(
        &server,
        [codon("a", json!({"verify": [{"files": ["**/*.txt"]}], "maxRepairs": 0}))],
    );
    world.execute(&["--copy"]).exits(1).reports("No file matches `**/*.txt`");
}

#[test]
fn a_missing_program_in_the_agents_own_script_is_repaired() {
    let server = Server::start([
        shell("echo no-such-tool > t.sh"),
        done(),
        shell("echo true > t.sh"),
        done(),
    ]);
    let world = World::serving(&server, [codon("a", json!({"verify": [{"run": "sh t.sh"}]}))]);
    world.execute(&[]).exits(0);
    assert_eq!(verdicts(&world), [false, true]);
}

#[test]
fn a_missing_program_buys_no_repair_however_the_check_calls_it() {
    for run in
        ["timeout 60 no-such-tool", "sh -c no-such-tool", "no-such-tool 2>/dev/null", "./none.sh"]
    {
        let server = Server::start([done()]);
        let world = World::serving(&server, [codon("a", json!({"verify": [{"run": run}]}))]);
        world.execute(&[]).exits(1).reports("could not be run");
    }
}

//! What the next start does after a kill or a signal.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::{Server, error, reply, silence};
use crate::world::{Running, World, codon, done, of_type, shell, step, wait_until};

/// The scripted server's usual reply at the price of Haiku 4.5.
const REPLY_COST: f64 = 0.0002;
const HANG: &str = "echo hung >> log; sleep 600";
const WORKSPACE_LOG: &str = "exec/agentRoot/log";

fn tracked() -> Value {
    json!({"checkpointedFiles": ["log"]})
}

fn start_and_hang(world: &World, flags: &[&str]) -> Running {
    let running = world.start(flags);
    let has_hung = || world.exists(WORKSPACE_LOG) && world.read(WORKSPACE_LOG).contains("hung");
    wait_until("the tool to hang", || has_hung().then_some(()));
    running
}

fn interrupt(running: Running, signal: Signal) {
    running.signal(signal);
    running.wait().exits(128 + signal.as_raw());
}

fn kill_at(world: &mut World, point: &str, flags: &[&str]) {
    world.set("HANKWEAVE_FAULT_POINT", point).execute(flags).exits(137);
    world.unset("HANKWEAVE_FAULT_POINT");
}

#[track_caller]
fn assert_paid_for(world: &World, replies: u32) {
    assert!((world.cost() - f64::from(replies) * REPLY_COST).abs() < 1e-9, "{}", world.cost());
}

/// Killed in its second tool call, with one more reply to come.
fn killed_in_a_tool(extra: Value) -> (World, Server) {
    let server = Server::start([shell("echo one >> log"), shell(HANG), done()]);
    let world = World::serving(&server, [codon("a", extra)]);
    interrupt(start_and_hang(&world, &[]), Signal::KILL);
    (world, server)
}

#[test]
fn a_kill_in_the_second_of_three_calls_keeps_the_first_and_runs_none_again() {
    let call = |command: &str| json!({ "command": command });
    let three = shell("echo one | tee log").tool("Bash", call(HANG)).tool("Bash", call("touch no"));
    let server = Server::start([three, done()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    interrupt(start_and_hang(&world, &[]), Signal::KILL);
    world.execute(&[]).exits(0).reports("Resuming inside codon a");

    let requests = server.requests();
    let [(first, false), (second, true), (third, true)] = requests[1].results()[..] else {
        panic!("{:?}", requests[1].items)
    };
    assert!(first.contains("one") && second.contains("may have run") && third.contains("Not run"));
    assert!(requests.len() == 2 && requests[1].extends(&requests[0]));
    assert_eq!(requests[1].user_texts(), ["Do a."]);
    assert_eq!(world.read(WORKSPACE_LOG), "one\nhung\n");
    assert!(!world.exists("exec/agentRoot/no"));
    assert_paid_for(&world, 2);
}

#[test]
fn a_signal_in_a_tool_is_told_to_the_model_on_resume() {
    for signal in [Signal::INT, Signal::TERM] {
        let server = Server::start([shell(HANG), done()]);
        let world = World::serving(&server, [codon("a", tracked())]);
        interrupt(start_and_hang(&world, &[]), signal);
        assert_eq!(world.processes(), [0; 0]);
        world.execute(&[]).exits(0);
        let last = server.requests().pop().unwrap();
        assert!(last.results()[0].0.contains("Interrupted"));
        assert_eq!(
            (last.user_texts(), world.read(WORKSPACE_LOG)),
            (vec!["Do a."], "hung\n".into())
        );
        assert_eq!(world.attempts(), ["a failed", "a completed"]);
        assert_paid_for(&world, 2);
    }
}

#[test]
fn a_tool_that_outlives_the_kill_is_ended_before_the_resume_works_and_a_stranger_is_not() {
    let writer =
        "trap '' TERM; exec >/dev/null 2>&1; while :; do echo hung >> log; sleep 0.02; done";
    let watch = "cp log before; sleep 0.3; cmp log before && echo alone";
    let server = Server::start([shell(writer), shell(watch), done()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    interrupt(start_and_hang(&world, &[]), Signal::KILL);
    let mut stranger = world.command("sleep");
    let mut stranger =
        stranger.arg("60").current_dir(world.path("exec/agentRoot")).spawn().unwrap();

    let resumed = world.execute(&[]);
    let stranger_lived = stranger.try_wait().unwrap().is_none();
    stranger.kill().and_then(|()| stranger.wait()).unwrap();
    resumed.exits(0).reports("that the last run left behind");
    assert!(stranger_lived && server.requests()[2].results()[1].0.contains("alone"));
    assert_eq!(world.processes(), [0; 0]);
}

#[test]
fn starting_anew_or_cleaning_up_ends_what_a_killed_run_left() {
    for flags in [["-n", "-f"], ["--cleanup", "-y"]] {
        let server = Server::start([shell(&format!("sleep 600 & {HANG}")), done()]);
        let world = World::serving(&server, [codon("a", json!({}))]);
        interrupt(start_and_hang(&world, &[]), Signal::KILL);
        let left = world.processes();
        world
            .run(&[&["hank.json", "data", "--headless", "-e", "exec"], &flags[..]].concat())
            .exits(0);
        let works = |pid: &&i32| std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok();
        assert_eq!(left.iter().find(works), None, "{flags:?}");
    }
}

#[test]
fn a_lock_that_outlives_its_owner_for_a_moment_is_waited_for() {
    let (world, _server) = killed_in_a_tool(json!({}));
    let heir = std::fs::File::open(world.path("exec/.hankweave.lock")).unwrap();
    heir.lock().unwrap();
    let running = world.start(&[]);
    std::thread::sleep(Duration::from_millis(500));
    heir.unlock().unwrap();
    running.wait().exits(0);
}

#[test]
fn a_rig_that_finished_is_not_run_again_though_no_agent_began() {
    let server = Server::start([done().forever()]);
    let rigged = json!({"rigSetup": [step("mkdir once")]});
    let mut world = World::serving(&server, [codon("a", json!({})), codon("b", rigged)]);
    kill_at(&mut world, "transcript.begin:2", &[]);
    world.execute(&[]).exits(0).reports("Resuming inside codon b");
    assert_eq!(server.requests()[1].user_texts(), ["Do b."]);
    assert_paid_for(&world, 2);
}

#[test]
fn a_reply_is_counted_once_on_either_side_of_its_save() {
    for (point, requests) in [("transcript.append:2", 2), ("transcript.saved:2", 1)] {
        let server = Server::start([done().forever()]);
        let mut world = World::serving(&server, [codon("a", json!({}))]);
        kill_at(&mut world, point, &[]);
        world.execute(&[]).exits(0);
        assert_eq!(server.requests().len(), requests as usize, "{point}");
        assert_paid_for(&world, requests);
    }
}

#[test]
fn a_prompt_is_sent_once_though_its_words_repeat() {
    let again = json!({
        "continuationMode": "continue-previous", "promptText": "Do a.",
        "exhaustWithPrompt": "Do a.", "maxExtensions": 1,
    });
    // The third and fifth entries of the transcripts are the second and third prompts.
    for point in ["append:3", "saved:3", "append:5", "saved:5"] {
        let server = Server::start([done().forever()]);
        let mut world = World::serving(&server, [codon("a", json!({})), codon("b", again.clone())]);
        kill_at(&mut world, &format!("transcript.{point}"), &[]);
        world.execute(&[]).exits(0);
        let prompts: Vec<_> = server.requests().iter().map(|it| it.user_texts().len()).collect();
        assert_eq!(prompts, [1, 2, 3], "{point}");
    }
}

#[test]
fn restart_codon_and_changed_inputs_go_back_to_the_checkpoint() {
    for (flag, prompt) in [("--restart-codon", "Do a."), ("-y", "Do it better.")] {
        let (world, server) = killed_in_a_tool(tracked());
        let edited = codon("a", json!({"checkpointedFiles": ["log"], "promptText": prompt}));
        world.write_json("hank.json", &json!({"hank": [edited]}));
        world.execute(&[flag]).exits(0).reports("Rolled back");
        let last = server.requests().pop().unwrap();
        assert_eq!((last.user_texts(), last.items.len()), (vec![prompt], 1));
        assert!(!world.exists(WORKSPACE_LOG));
        assert_paid_for(&world, 3);
    }
}

#[test]
fn a_codon_that_failed_by_itself_restarts_from_its_checkpoint() {
    let failing = [shell("echo a >> log"), done(), shell("echo b >> log"), reply().refusal()];
    let server = Server::start(failing);
    let world = World::serving(&server, [codon("a", tracked()), codon("b", json!({}))]);
    world.execute(&[]).exits(1);
    server.push([done()]);
    world.execute(&[]).exits(0);
    assert_eq!(server.requests()[4].items.len(), 1);
    assert_eq!(world.read(WORKSPACE_LOG), "a\n");
    assert_eq!(world.attempts(), ["a completed", "b failed", "b completed"]);
}

/// Moves every recorded time back, as if all had happened `by` earlier.
fn age(world: &World, by: Duration) {
    crate::damage::rewrite_facts(world, |entry| {
        if let Some(at) = entry["at"].as_str() {
            entry["at"] = format!("{:.3}", at.parse::<jiff::Timestamp>().unwrap() - by).into();
        }
    });
}

#[test]
fn downtime_uses_up_no_time_budget() {
    let budget = json!({"budget": {"maxTimeSeconds": 3600, "onExceeded": "fail"}});
    let (world, server) = killed_in_a_tool(budget);
    age(&world, Duration::from_secs(8 * 3600));
    world.execute(&["--max-time", "3600"]).exits(0);
    assert_eq!(server.requests().len(), 3);
    assert!(of_type(&world.events(), "codon.completed")[0]["budgetExceeded"].is_null());
}

#[test]
fn a_damaged_state_file_is_rebuilt_from_the_log() {
    let (world, server) = killed_in_a_tool(json!({}));
    for damage in ["{\"runs\": [{\"run", "\0\0\0\0", ""] {
        world.write("exec/.hankweave/state.json", damage);
        world.write("exec/.hankweave/state.json.bak", damage);
        world.execute(&[]).exits(0);
        assert_eq!(world.attempts(), ["a failed", "a completed"]);
    }
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn a_kill_in_the_archive_does_not_run_before_copy_on_the_files_that_are_left() {
    let server = Server::start([shell("touch one two"), done()]);
    let extra = json!({
        "outputFiles": [{"beforeCopy": [step("test -f one")], "copy": ["one"]}],
        "archiveOnSuccess": ["one", "two"],
    });
    let mut world = World::serving(&server, [codon("a", extra)]);
    kill_at(&mut world, "archive.move:2", &[]);
    world.execute(&[]).exits(0);
    assert!(world.exists("out/one") && world.exists("exec/rigArchive/a/two"));
}

#[test]
fn a_script_goes_on_at_its_next_reply() {
    let said = |block: Value| {
        format!("{}\n", json!({"type": "assistant", "message": {"content": [block]}}))
    };
    let run = |command: &str| {
        said(json!({"type": "tool_use", "name": "Bash", "input": {"command": command}}))
    };
    let end = said(json!({"type": "text", "text": "Done."}));
    let world = World::new();
    world.write_json("hank.json", &json!({"hank": [codon("a", json!({}))]}));
    world.write(
        "script/a.jsonl",
        run("echo one >> log") + &run(HANG) + &run("echo two >> log") + &end,
    );
    interrupt(start_and_hang(&world, &["--script", "script"]), Signal::KILL);
    world.execute(&["--script", "script"]).exits(0);
    assert_eq!(world.read(WORKSPACE_LOG), "one\nhung\ntwo\n");
}

/// The replay has one attempt, with the cost and the tool calls of all.
fn assert_replays_as_one_try(world: &mut World, replies: u32, calls: usize) {
    world.set("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0");
    let mut running = world.spawn(&["--replay", "exec", "--headless", "--no-autostart"]);
    let mut client = running.client();
    client.until("server.idle");
    client.send("codon.next", json!({}));
    client.until("server.idle");
    client.send("server.shutdown", json!({}));
    let events = client.until_closed();
    running.wait().exits(0);
    let [completed] = of_type(&events, "codon.completed")[..] else { panic!("{events:#?}") };
    assert_eq!(completed["success"], true);
    let cost = completed["cost"].as_f64().unwrap();
    assert!((cost - f64::from(replies) * REPLY_COST).abs() < 1e-9, "{cost}");
    let actions = of_type(&events, "assistant.action");
    assert_eq!(actions.iter().filter(|action| action["action"] == "tool_use").count(), calls);
}

#[test]
fn a_resumed_codon_replays_as_one_try_and_is_no_script() {
    let server = Server::start([shell("true"), done(), shell(HANG), shell("true"), done(), done()]);
    let extended = json!({"exhaustWithPrompt": "More.", "maxExtensions": 2});
    let mut world = World::serving(&server, [codon("a", extended)]);
    interrupt(start_and_hang(&world, &[]), Signal::KILL);
    world.execute(&[]).exits(0);
    assert_replays_as_one_try(&mut world, 6, 3);

    let state = world.state();
    let folder = format!("exec/.hankweave/runs/{}", state["runs"][0]["runId"].as_str().unwrap());
    let scripted = world.run(&["hank.json", "data", "--headless", "--script", &folder]);
    scripted.exits(1).reports("only the rest of a codon that was interrupted and resumed");
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_goes_on_in_its_conversation_after_a_kill_or_a_signal() {
    for signal in [Signal::KILL, Signal::TERM] {
        let server = Server::start([shell("echo one | tee log"), shell(HANG), done()]);
        let mut world = World::serving(&server, [codon("a", tracked())]).with_claude_code();
        let running = start_and_hang(&world, &[]);
        // Claude Code starts a tool as soon as its call is whole, before the reply's cost is known.
        wait_until("the cost", || (world.cost() > 1.99 * REPLY_COST).then_some(()));
        interrupt(running, signal);
        world.execute(&[]).exits(0).reports("Resuming inside codon a");

        let requests = server.requests();
        let texts = requests[2].user_texts();
        assert_eq!(texts.iter().filter(|text| text.contains("Do a.")).count(), 1, "{texts:?}");
        assert!(requests[2].mentions("Your work was interrupted") && requests[2].mentions(HANG));
        assert!(requests[2].results()[0].0.contains("one"), "{:?}", requests[2].items);
        assert!(
            ["may have run", "may be half done"].iter().any(|words| requests[2].mentions(words)),
            "{signal:?}: {:?}",
            requests[2].items
        );
        assert_eq!((requests.len(), world.read(WORKSPACE_LOG)), (3, "one\nhung\n".into()));
        assert_eq!(world.processes(), [0; 0]);
        assert_paid_for(&world, 3);
        assert_replays_as_one_try(&mut world, 3, 2);
    }
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_gets_the_prompt_once_whether_or_not_its_transcript_has_it() {
    let next = json!({"continuationMode": "continue-previous"});
    for (answered, is_lost) in [(0, false), (0, true), (1, false), (1, true)] {
        let server = Server::start((0..answered).map(|_| done()));
        server.push([silence(), done().forever()]);
        let codons = [codon("a", json!({})), codon("b", next.clone())];
        let world = World::serving(&server, codons).with_claude_code();
        let running = world.start(&[]);
        server.wait_for_requests(answered + 1);
        let has_session = || {
            world.exists("exec/.hankweave/state.json")
                && world
                    .attempts()
                    .last()
                    .is_some_and(|it| *it == ["a running", "b running"][answered])
        };
        wait_until("the session", || has_session().then_some(()));
        interrupt(running, Signal::KILL);
        wait_until("Claude Code to end", || world.processes().is_empty().then_some(()));
        if is_lost {
            lose_the_last_prompt(&world, ["Do a.", "Do b."][answered]);
        }
        world.execute(&[]).exits(0);

        let last = server.requests().pop().unwrap();
        let count = |text| last.user_texts().iter().filter(|said| said.contains(text)).count();
        assert_eq!((count("Do a."), count("Do b.")), (1, 1), "{:?}", last.user_texts());
        assert!(!is_lost || count("Your work was interrupted") == 0);
    }
}

/// As if Claude Code had died before it saved `prompt`.
fn lose_the_last_prompt(world: &World, prompt: &str) {
    let files = walkdir::WalkDir::new(world.path("exec/.hankweave/claude/projects"));
    for file in files.into_iter().flatten().filter(|file| file.file_type().is_file()) {
        let text = std::fs::read_to_string(file.path()).unwrap();
        let kept = text.split_inclusive('\n').take_while(|line| !line.contains(prompt));
        std::fs::write(file.path(), kept.collect::<String>()).unwrap();
    }
}

#[test]
fn a_codon_whose_provider_ran_out_of_credit_goes_on_where_it_was() {
    let no_credit = error(400, "Your credit balance is too low to access the Anthropic API");
    let server = Server::start([shell("echo one >> log"), no_credit, done()]);
    let mut world = World::serving(&server, [codon("a", tracked())]);
    world.execute(&[]).exits(1);
    world.execute(&[]).exits(0).reports("Resuming inside codon a");
    let requests = server.requests();
    assert_eq!((requests.len(), &requests[2].items), (3, &requests[1].items));
    assert_eq!(world.read(WORKSPACE_LOG), "one\n");
    assert_replays_as_one_try(&mut world, 2, 1);
}

#[test]
fn a_resume_says_what_it_cannot_keep() {
    let (world, _server) = killed_in_a_tool(json!({}));
    world.write_json("hank.json", &json!({"hank": [codon("a", json!({"promptText": "Other."}))]}));
    world.execute(&["-y"]).exits(0).reports("starts again, because its prompts");
}

#[test]
#[ignore = "needs Claude Code"]
fn a_conversation_is_not_given_up_because_claude_code_is_missing() {
    let server = Server::start([shell(HANG), done()]);
    let mut world = World::serving(&server, [codon("a", tracked())]).with_claude_code();
    interrupt(start_and_hang(&world, &[]), Signal::TERM);
    world.unset("CLAUDE_PATH_TO_CLAUDE_EXECUTABLE");
    world.execute(&[]).exits(1).reports("--restart-codon");
    world.with_claude_code().execute(&[]).exits(0).reports("Resuming inside codon a");
}

//! What users of the TypeScript Hankweave, Hawa Code and OpenWolf expect.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::provider::{Server, reply, too_long};
use crate::world::{World, codon, done, obedient, of_type, outline, repeated, shell};

const VALIDATE: [&str; 3] = ["hank.json", "data", "--validate"];

#[test]
fn a_bundle_for_any_0_13_runs_and_its_lock_fits_the_published_schema() {
    let server = obedient();
    let world = World::serving(&server, [codon("a", json!({}))]);
    let run_needing = |version| {
        world.run(&["pack", "hank.json", "-o", "a.hank", "--min-runtime", version]).exits(0);
        world.run(&["a.hank", "data", "--headless", "-n"])
    };
    run_needing("0.13.2").exits(0);
    run_needing("0.13.40").exits(0);
    run_needing("0.14.0").exits(1).reports("requires hankweave ≥ 0.14.0, this is 0.13");

    let schema = serde_json::from_str(include_str!("../../schemas/hank.lock.schema.json")).unwrap();
    let mut lock: Value = serde_json::from_str(&world.read("hank.lock")).unwrap();
    jsonschema::validate(&schema, &lock).unwrap();
    lock["bundleHash"] = "short".into();
    assert!(!jsonschema::is_valid(&schema, &lock));
}

#[test]
fn timestamps_never_go_back_even_after_the_clock_did() {
    let server = obedient();
    let world = World::serving(&server, [codon("a", json!({"promptText": "$true"}))]);
    world.write_json("hankweave.json", &json!({"dietOnFinalize": false}));
    world.execute(&[]).exits(0);
    let (journal, later) = ("exec/.hankweave/events/events.jsonl", "2999-01-01T00:00:00.000Z");
    let event = json!({"id": "1-a", "timestamp": later, "type": "info", "data": {"message": "."}});
    world.write(journal, format!("{}{event}\n", world.read(journal)));
    world.execute(&["--from", "a"]).exits(0);

    let events = world.events();
    assert!(events.is_sorted_by_key(|event| event["timestamp"].as_str()));
    assert_eq!(events.last().unwrap()["timestamp"], later);
}

#[test]
fn a_codon_with_no_budget_left_is_started_before_it_is_completed() {
    let server = Server::answering(|_| done().usage(2_000_000, 0));
    let world = World::serving(&server, []);
    let budget = json!({"maxDollars": 10, "allocation": "proportional", "shares": {"a": 1}});
    let hank = [codon("a", json!({})), codon("b", json!({}))];
    world.write_json("hank.json", &json!({"overrides": {"budget": budget}, "hank": hank}));
    world.execute(&[]).exits(75);
    assert_eq!(world.status()["codons"][1]["state"], "not-run");
    let mut told = outline(&world.events());
    told.retain(|kind| kind == "codon.started" || kind == "codon.completed");
    assert_eq!(told, ["codon.started", "codon.completed"].repeat(2));
}

#[test]
fn a_finished_execution_waits_for_a_client_that_wants_to_roll_it_back() {
    let server = obedient();
    let keys = |id| json!({"promptText": format!("$touch {id}"), "checkpointedFiles": ["*"]});
    let world = World::serving(&server, ["a", "b"].map(|id| codon(id, keys(id))));
    world.execute(&[]).exits(0);
    let mut run = world.spawn(&["hank.json", "data", "-e", "exec"]);
    let mut client = run.client();
    client.send("rollback.toCodon", json!({"codonId": "a", "checkpointType": "completed"}));
    client.until("rollback.completed");
    assert!(world.exists("exec/agentRoot/a") && !world.exists("exec/agentRoot/b"));
}

#[test]
fn a_replay_reports_the_files_that_each_call_changed() {
    let write = reply().tool("Write", json!({"file_path": "a.md", "content": "one"}));
    let server = Server::start([write, shell("echo two >> a.md"), done()]);
    let mut world = World::serving(&server, [codon("a", json!({"checkpointedFiles": ["*.md"]}))]);
    world.execute(&[]).exits(0);
    let of_calls = |events: &[Value]| -> Vec<Value> {
        let changes = of_type(events, "file.updated").into_iter();
        changes.filter(|it| it["source"]["kind"] == "tool_use").cloned().collect()
    };
    let live = of_calls(&world.events());
    assert_eq!(live[0]["action"], "created");

    world.set("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0");
    let mut replay = world.spawn(&["--replay", "exec", "--headless", "--no-autostart"]);
    let mut client = replay.client();
    client.send("codon.next", json!({}));
    client.until("codon.completed");
    client.send("server.shutdown", json!({}));
    assert_eq!(of_calls(&client.until_closed()), live);
}

#[test]
fn a_model_or_a_price_of_the_users_is_announced() {
    let server = obedient();
    let world =
        World::serving(&server, [codon("a", json!({})), codon("b", json!({"model": "sonnet"}))]);
    let priced = json!({"id": "anthropic/claude-haiku-4-5", "cost": {"input": 9, "output": 9}});
    world.write_json("hankweave.json", &json!({"models": [priced]}));
    world.execute(&[]).exits(0);
    let events = world.events();
    let messages = of_type(&events, "info").into_iter().map(|it| it["message"].as_str().unwrap());
    let about_models: Vec<_> = messages.filter(|message| message.contains(" runs ")).collect();
    assert_eq!(about_models, ["Codon a runs anthropic/claude-haiku-4-5 (at a user-defined price)"]);
}

#[test]
fn a_run_that_a_rollback_made_has_its_folder() {
    let server = obedient();
    let world = World::serving(&server, [codon("a", json!({})), codon("b", json!({}))]);
    world.execute(&[]).exits(0);
    world.run(&["--rollback", "a", "-e", "exec"]).exits(0);
    let runs = world.state()["runs"].as_array().unwrap().clone();
    assert!(runs.len() > 1);
    assert!(runs.iter().all(|run| Path::new(run["runFolder"].as_str().unwrap()).is_dir()));
}

#[test]
fn a_refused_start_has_the_lines_that_people_look_for() {
    let server = obedient();
    let mut world = World::serving(&server, [codon("a", json!({}))]);
    world.execute(&[]).exits(0);
    world.write_hank(json!([codon("a", json!({"promptText": "Edited."}))]));
    (world.execute(&[]).exits(1).reports("Server startup failed!"))
        .reports("hank.json does not match the configuration recorded")
        .reports("-y or --force")
        .reports("--start-new --force");
    world.unset("ANTHROPIC_API_KEY");
    world.execute(&["-y"]).exits(1).reports("Server startup failed!").reports("ANTHROPIC_API_KEY");
    world.run(&["--help"]).exits(0).prints("--ignore-data-mismatch");
}

#[test]
#[cfg(target_os = "linux")]
fn a_bare_name_among_excluded_commands_frees_that_program_with_any_arguments() {
    let server = Server::start([shell("mkdir ../../freed"), shell("touch ../../held"), done()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    let sandbox = json!({"enabled": true, "excludedCommands": ["mkdir", "tou"]});
    world.write_json("hankweave.json", &json!({ "sandbox": sandbox }));
    world.execute(&[]).exits(0);
    assert!(world.exists("freed") && !world.exists("held"));
}

fn hawa_codes_settings_do_what_they_say(prepare: fn(World) -> World) {
    let server =
        Server::start([shell("echo $TEAM $OPENAI_API_KEY > seen"), shell("curl -V"), done()]);
    let hank = [codon("a", json!({"rigSetup": ["echo $TEAM > rigged"]}))];
    let mut world = prepare(World::serving(&server, hank));
    let settings = json!({
        "language": "Basque", "disableSuggestion": true, "autoCompactEnabled": true,
        "env": {
            "TEAM": "tigers", "HAWA_CODE_LAZY_TOOL": true, "HAWA_CODE_USER_AGENT": "mine",
            "ANTHROPIC_API_KEY": "made-up-key-in-a-file", "OPENAI_API_KEY": "another-made-up-key",
        },
        "permissions": {"deny": ["Bash(curl:*)", "Read(./.env)"]},
        "sessionSummary": {"enabled": true, "config": {"minimumMessageTokensToInit": 90000}},
    });
    world.write_json("hankweave.json", &settings);
    world.unset("ANTHROPIC_API_KEY");
    (world.execute(&[]).exits(0).reports("refused Bash"))
        .prints("env.HAWA_CODE_USER_AGENT is set, but Hankweave does not read it: providers");
    let first = &server.requests()[0];
    assert!(first.mentions("Basque"));
    assert_eq!(first.header("x-api-key"), Some("made-up-key-in-a-file"));
    for file in ["seen", "rigged"] {
        assert_eq!(world.read(&format!("exec/agentRoot/{file}")), "tigers\n");
    }
}

#[test]
fn hawa_codes_settings_work_on_the_built_in_agent() {
    hawa_codes_settings_do_what_they_say(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn hawa_codes_settings_work_on_claude_code() {
    hawa_codes_settings_do_what_they_say(World::with_claude_code);
}

#[test]
fn auto_compact_enabled_spares_a_codon_that_says_no_or_is_meant_to_fill_its_context() {
    let mut until_full =
        repeated(1, json!([codon("a", json!({"continuationMode": "continue-previous"}))]));
    until_full["terminateOn"] = json!({"type": "contextExceeded"});
    for (item, code, compacts) in [
        (codon("a", json!({})), 0, true),
        (codon("a", json!({"autoCompact": false})), 1, false),
        (until_full, 0, false),
    ] {
        let server = Server::start([done(), shell("true"), too_long(), done(), done()]);
        let world = World::serving(&server, [codon("first", json!({})), item]);
        world.write_json("hankweave.json", &json!({"autoCompactEnabled": true}));
        world.execute(&[]).exits(code);
        assert_eq!(server.requests().len() > 3, compacts);
    }
}

#[test]
fn openwolfs_file_does_what_it_says_and_names_what_has_no_counterpart() {
    let read = || reply().tool("Read", json!({"file_path": "numbers"}));
    let calls = [shell("seq 3000 > numbers"), shell("cat numbers"), read(), read(), done()];
    let server = Server::start(calls);
    let world = World::serving(&server, [codon("a", json!({}))]);
    let mut settings = json!({"version": 1, "openwolf": {
        "enabled": true,
        "anatomy": {"auto_scan_on_init": true, "rescan_interval_hours": 6, "max_files": 500},
        "bash": {"filter_mode": "suggest", "governor": {"mode": "replace", "threshold_tokens": 2000}},
        "reads": {"skeleton_hints": true},
        "context": {
            "session_digest_budget_tokens": 1500, "reinjection_interval": 25,
            "budgets": {"claude": 1500, "codex": 1200, "gemini": 1200, "opencode": 1200, "cursor": 800},
            "state_budgets": {".wolf/cerebrum.md": 2000},
        },
        "memory": {"consolidation_after_days": 7}, "cerebrum": {"max_tokens": 2000},
        "token_audit": {"chars_per_token_code": 3.5}, "visibility": {"mode": "quiet"},
        "updates": {"mode": "compatible"}, "cron": {"enabled": true}, "daemon": {"port": 18790},
        "dashboard": {"enabled": true, "port": 18791},
    }});
    world.write_json("hankweave.json", &settings);
    (world.execute(&[]).exits(0))
        .prints("openwolf.token_audit has no effect: `hankweave --report`")
        .prints("openwolf.dashboard has no effect");
    let last = server.requests().pop().unwrap();
    let lengths: Vec<_> = last.results().iter().map(|(text, _)| text.len()).collect();
    assert!(lengths[1] < 3000, "the governor shortens it: {lengths:?}");
    assert!(lengths[3] > lengths[2], "a second read is only warned of: {lengths:?}");

    settings["openwolf"]["enabled"] = false.into();
    world.write_json("hankweave.json", &settings);
    server.push([shell("seq 3000 > numbers"), shell("cat numbers"), done()]);
    fs::remove_dir_all(world.path("exec")).unwrap();
    world.execute(&[]).exits(0);
    assert!(server.requests().pop().unwrap().results()[1].0.len() > 8000);
}

#[test]
fn a_key_that_lives_elsewhere_is_pointed_there() {
    let server = obedient();
    let world = World::serving(&server, []);
    for key in ["env", "autoCompactEnabled", "openwolf"] {
        let hank = json!({"overrides": {key: {}}, "hank": [codon("a", json!({}))]});
        world.write_json("hank.json", &hank);
        world.run(&VALIDATE).exits(1).reports("into hankweave.json");
    }
}

#[test]
fn an_allow_rule_with_nothing_that_asks_is_named_at_load() {
    let server = obedient();
    let world = World::serving(&server, [codon("a", json!({}))]);
    let mut settings = json!({"permissions": {"allow": ["Bash(npm test)"]}});
    world.write_json("hankweave.json", &settings);
    world.run(&VALIDATE).exits(0).prints("permissions.allow has no effect for Bash(npm test)");
    settings["permissions"]["defaultMode"] = "ask".into();
    world.write_json("hankweave.json", &settings);
    assert!(!world.run(&VALIDATE).exits(0).stdout.contains("no effect"));
}

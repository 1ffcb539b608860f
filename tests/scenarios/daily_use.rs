//! Short hanks, finding an execution, and telling others how a run ended.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::{Server, error, silence};
use crate::world::{World, codon, obedient, step};

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

#[test]
fn a_short_hank_means_what_its_long_form_does() {
    let server = obedient();
    let short = json!({
        "id": "a", "promptText": "$cp seed result.md",
        "rigSetup": ["echo one > seed"], "verify": ["grep one result.md"], "outputFiles": ["*.md"],
    });
    let world = World::serving(&server, []);
    let write = |item| {
        world.write_json("hank.json", &json!({"overrides": {"model": "haiku"}, "hank": [item]}))
    };
    write(short);
    let schema = include_str!("../../schemas/hank.schema.json");
    jsonschema::validate(&parsed(schema), &parsed(&world.read("hank.json"))).unwrap();
    world.execute(&[]).exits(0);
    assert_eq!(world.read("out/result.md"), "one\n");
    assert_eq!(world.status()["codons"][0]["name"], "a");
    world.run(&["pack", "hank.json"]).exits(0);

    write(json!({
        "id": "a", "name": "A", "continuationMode": "fresh", "promptText": "$cp seed result.md",
        "rigSetup": [step("echo one > seed")], "verify": [{"run": "grep one result.md"}],
        "outputFiles": [{"copy": ["*.md"]}],
    }));
    world.execute(&["-y"]).exits(0).prints("nothing to do");
}

#[test]
fn an_exclusion_among_plain_output_globs_subtracts_from_them() {
    let server = obedient();
    let outputs = |globs| {
        json!([codon("a", json!({"promptText": "$touch a.md private.md", "outputFiles": globs}))])
    };
    let world = World::serving(&server, []);
    world.write_hank(outputs(json!([{"copy": ["*.md"]}, "!private.md"])));
    world.execute(&[]).exits(1).reports("outputFiles.1");
    world.write_hank(outputs(json!(["!private.md", "*.md"])));
    world.execute(&[]).exits(0);
    assert!(world.exists("out/a.md") && !world.exists("out/private.md"));
}

#[test]
fn an_execution_is_found_by_its_id_or_by_the_hank_of_this_folder() {
    let server = obedient();
    let world = World::serving(&server, [codon("a", json!({}))]);
    world.run(&["status"]).exits(1).reports("has no managed execution");
    world.run(&["hank.json", "data", "--headless"]).exits(0);
    let ours = world.managed_executions().remove(0);
    world.write_json("other.json", &json!({"hank": [codon("b", json!({}))]}));
    world.run(&["other.json", "data", "--headless"]).exits(0);

    let id = ours.file_name().unwrap().to_str().unwrap();
    for flags in [&[][..], &["-e", id]] {
        let status = world.run(&[&["status", "--json"], flags].concat()).exits(0);
        assert_eq!(parsed(&status.stdout)["execution"], json!(ours));
    }
    let other = world.run(&["status", "other.json", "--json"]).exits(0);
    assert_eq!(parsed(&other.stdout)["codons"][0]["id"], "b");
    world.run(&["-e", id, "--headless"]).exits(0).prints("nothing to do");
    assert!(!world.exists(id));
    world.run(&["status", id]).exits(1).reports("Name the execution with -e");
    let mistyped = format!("{id}x");
    world.run(&["hank.json", "data", "-e", &mistyped]).exits(1).reports("No managed execution has");
}

#[test]
fn json_on_a_run_prints_its_final_status_and_nothing_else() {
    let server = obedient();
    let world = World::serving(&server, [codon("a", json!({"promptText": "$true"}))]);
    for (limit, code, state) in [("0.0001", 75, "paused"), ("1", 0, "completed")] {
        let output = world.run(&["hank.json", "data", "-e", "exec", "--json", "--max-cost", limit]);
        let status = parsed(&output.exits(code).stdout);
        assert_eq!((&status["state"], &status), (&json!(state), &world.status()));
    }
}

#[test]
fn on_end_hears_of_every_ending() {
    let server = Server::start([silence(), error(400, "bad request"), crate::world::done()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    world.write_json("hankweave.json", &json!({"onEnd": "cat > heard.json"}));
    let heard = || parsed(&world.read("heard.json"))["state"].clone();
    let running = world.start(&[]);
    server.wait_for_requests(1);
    running.signal(Signal::TERM);
    running.wait().exits(143);
    assert_eq!(heard(), "interrupted");
    for (code, state) in [(1, "failed"), (0, "completed")] {
        world.execute(&[]).exits(code);
        assert_eq!(heard(), state);
    }
}

#[test]
fn an_on_end_that_fails_or_hangs_changes_no_outcome() {
    let server = obedient();
    let world = World::serving(&server, [codon("a", json!({}))]);
    world.write_json("hankweave.json", &json!({"onEnd": "echo why; exit 3"}));
    world.execute(&[]).exits(0).reports("why").reports("onEnd failed: it exited with code 3");
    world.write_json("hankweave.json", &json!({"onEnd": "sleep 600", "onEndTimeoutSeconds": 1}));
    world.execute(&[]).exits(0).reports("onEnd failed: it did not finish within 1 s");

    world.write_json("hankweave.json", &json!({"onEnd": "touch began; sleep 600"}));
    let running = world.start(&[]);
    crate::world::wait_until("onEnd to begin", || world.exists("began").then_some(()));
    running.signal(Signal::TERM);
    running.wait().exits(0).reports("onEnd failed: signal 15 ended it");
}

#[test]
fn the_command_in_an_on_end_variable_is_not_stored() {
    let server = obedient();
    let mut world = World::serving(&server, [codon("a", json!({}))]);
    world.set("HANKWEAVE_RUNTIME_ON_END", "true 'Bearer made-up-webhook-token'");
    world.execute(&[]).exits(0);
    assert!(!world.read("exec/.hankweave/settings.json").contains("webhook-token"));
}

#[test]
fn the_step_summary_keeps_what_a_provider_says_as_text() {
    let server = Server::start([error(400, "no ``<img src=x>`` @team\n# Heading")]);
    let mut world = World::serving(&server, [codon("a", json!({})), codon("b", json!({}))]);
    world.write("summary.md", "An earlier step.\n");
    world.set("GITHUB_STEP_SUMMARY", "summary.md").execute(&[]).exits(1);
    let summary = world.read("summary.md");
    assert!(summary.starts_with("An earlier step.\n\n### Hankweave: failed\n"), "{summary}");
    assert!(summary.contains("| ` a ` | failed |") && summary.contains("| ` b ` |"), "{summary}");
    let in_code = |event| matches!(event, pulldown_cmark::Event::Code(text) if text.contains("<img src=x>") && text.contains("Heading"));
    assert!(pulldown_cmark::Parser::new(&summary).any(in_code), "{summary}");
}

#[test]
fn a_hank_is_validated_in_ci_with_no_key() {
    let mut world = World::new();
    world.write_hank(json!([codon("a", json!({"harness": "claude"}))]));
    let validate = ["hank.json", "data", "--validate", "--skip-credentials"];
    world.run(&validate[..3]).exits(1).reports("--validate --skip-credentials");
    world.run(&validate).exits(0);
    world.run(&["hank.json", "--skip-credentials"]).exits(1).reports("goes with --validate");

    world.write(
        "hank.json",
        "{\"hank\": [\n  {\"id\": \"a\", \"model\": \"haiku\", \"promptText\": 5}]}",
    );
    let output = world.set("GITHUB_ACTIONS", "true").run(&validate).exits(1);
    output.reports("::error file=hank.json,line=2,col=47::").reports("received number%0A");
}

#[test]
fn under_github_actions_a_run_annotates_its_problems_its_warnings_and_its_failure() {
    let server = obedient();
    let mut world = World::serving(&server, [codon("a", json!({"colour": 1}))]);
    assert!(!world.execute(&[]).exits(1).stderr.contains("::error"));
    world.set("GITHUB_ACTIONS", "true");
    let refused = world.run(&["hank.json", "data", "--json"]).exits(1);
    assert_eq!(refused.reports("::error file=hank.json,line=").stdout, "");

    let twice = |id| codon(id, json!({"name": "Same", "promptText": "Fail."}));
    world.write_hank(json!([twice("a"), twice("b")]));
    let failed = world.execute(&["--json"]).exits(1).reports("::warning::");
    assert_eq!(parsed(&failed.reports("::error::Codon a failed").stdout)["state"], "failed");
    world.execute(&["--approve", "z"]).exits(1).reports("::error::--approve z");
}

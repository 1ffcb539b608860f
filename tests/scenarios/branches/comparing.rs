//! `--compare`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::{column, world_on};
use crate::browser::Browser;
use crate::provider::{Item, Server, error, reply};
use crate::world::{Output, World, codon, done, shell};

const COMPARE: [&str; 6] = ["hank.json", "data", "--compare", "haiku,sonnet", "--trials", "2"];

/// Sonnet writes the answer, and Haiku never does.
fn uneven() -> Server {
    Server::answering(|seen| match seen.model.contains("sonnet") && !seen.follows_tool() {
        true => shell("echo right > answer"),
        false => done(),
    })
}

fn answering() -> Value {
    codon(
        "answer",
        json!({"verify": ["test -f answer"], "maxRepairs": 1, "outputFiles": ["answer"]}),
    )
}

fn compare(world: &World, flags: &[&str]) -> Output {
    world.run(&[&COMPARE, &["--json", "-o", "out"][..], flags].concat())
}

fn models(output: &Output) -> Vec<Value> {
    serde_json::from_str::<Value>(&output.stdout).unwrap()["models"].as_array().unwrap().clone()
}

fn workspaces(model: &Value) -> Vec<PathBuf> {
    let executions = model["executions"].as_array().unwrap().iter();
    executions.map(|it| PathBuf::from(it.as_str().unwrap()).join("agentRoot")).collect()
}

fn snapshot(world: &World, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = walkdir::WalkDir::new(world.path(folder)).into_iter().map(Result::unwrap);
    files.map(|it| (it.path().to_owned(), std::fs::read(it.path()).unwrap_or_default())).collect()
}

#[test]
fn each_model_runs_the_whole_hank_and_failed_trials_are_results() {
    let server = uneven();
    let world = world_on(&server, json!([answering()]));
    let output = compare(&world, &[]).exits(0).reports("34–100%");
    let models = models(&output);
    assert_eq!(
        ["model", "trials", "passed", "repairs"].map(|key| column(&models, key)),
        [json!(["haiku", "sonnet"]), json!([2, 2]), json!([0, 2]), json!([2, 0])]
    );
    let haiku = server.ledger_of("claude-haiku-4-5").cost(1.0, 5.0, 0.1, 1.25);
    assert!((models[0]["cost"].as_f64().unwrap() - haiku).abs() < 1e-9);
    assert!(models[0]["costPerPass"].is_null() && models[1]["costPerPass"].as_f64() > Some(0.0));
    assert!(workspaces(&models[1]).iter().all(|it| it.join("answer").exists()));
    assert!(!world.exists("out/answer"));

    world.run(&["--list"]).exits(0).prints("--compare haiku,sonnet --trials 2");

    // It is an execution of its own, which needs none of its flags to go on.
    let requests = server.requests().len();
    assert_eq!(self::models(&compare(&world, &[]).exits(0)), models);
    let execution = world.managed_executions()[0].to_str().unwrap().to_owned();
    world.run(&["hank.json", "data", "--headless", "-e", &execution]).exits(0).reports("2/2");
    assert_eq!(server.requests().len(), requests);
    world.run(&["hank.json", "data", "--headless"]).exits(1);
    assert_eq!(world.managed_executions().len(), 2);
}

#[test]
fn a_trial_that_the_provider_cut_short_counts_for_nothing_and_alone_runs_again() {
    let is_down = Arc::new(AtomicBool::new(true));
    let seen_down = is_down.clone();
    let server = Server::answering(move |seen| match seen.model.contains("sonnet") {
        true if seen_down.load(Ordering::SeqCst) => error(401, "invalid x-api-key"),
        true if !seen.follows_tool() => shell("echo right > answer"),
        _ => done(),
    });
    let world = world_on(&server, json!([answering()]));
    let output = compare(&world, &["--jobs", "1"]).exits(1);
    assert_eq!(column(&models(&output), "trials"), json!([1, 0]));
    is_down.store(false, Ordering::SeqCst);
    assert_eq!(column(&models(&compare(&world, &[]).exits(0)), "passed"), json!([0, 2]));
    assert_eq!(server.requests().iter().filter(|it| it.model.contains("haiku")).count(), 4);
}

#[test]
fn a_fork_has_the_files_and_the_conversation_and_leaves_the_original_alone() {
    fork(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn a_fork_goes_on_in_claude_codes_conversation() {
    let server = fork(World::with_claude_code);
    assert!(
        server.requests().iter().all(|it| it.header("user-agent").unwrap().contains("claude-cli"))
    );
}

fn fork(prepare: fn(World) -> World) -> Server {
    // The second codon writes beside the file that the first one's call names in full.
    let server = Server::answering(|seen| {
        let written = seen.items.iter().find_map(|item| match item {
            Item::Call { arguments, .. } => arguments["file_path"].as_str(),
            _ => None,
        });
        match (seen.user_texts().iter().find_map(|it| it.strip_prefix("Write ")), written) {
            _ if seen.follows_tool() => done(),
            (Some(path), None) => {
                reply().tool("Write", json!({"file_path": path, "content": "plan"}))
            }
            (_, path) => shell(&format!("echo {} >> {}.by", seen.model, path.unwrap())),
        }
    });
    let first = codon("plan", json!({"promptText": "Write <%AGENT_ROOT%>/plan"}));
    let second = json!({"continuationMode": "continue-previous", "verify": ["test -f plan.by"]});
    let world = prepare(world_on(&server, json!([first, codon("build", second)])));
    world.execute(&[]).exits(0);
    let before = snapshot(&world, "exec");

    compare(&world, &["-e", "exec"]).exits(1).reports("holds a plain run");
    compare(&world, &["-e", "exec", "--from", "biuld"]).exits(1).reports("build");
    let models = models(&compare(&world, &["-e", "exec", "--from", "build"]).exits(0));
    assert_eq!(column(&models, "passed"), json!([2, 2]));
    assert_eq!((server.requests().len(), snapshot(&world, "exec")), (4 + 4 * 2, before));
    for (model, name) in models.iter().zip(["haiku", "sonnet"]) {
        for workspace in workspaces(model) {
            let by = std::fs::read_to_string(workspace.join("plan.by")).unwrap();
            assert!(by.lines().count() == 1 && by.contains(name), "{by}");
        }
    }
    // Two trials of two replies, as the original paid for its two codons.
    assert!((models[0]["cost"].as_f64().unwrap() - world.cost()).abs() < 1e-9, "{}", models[0]);
    let trial = models[0]["executions"][0].as_str().unwrap();
    let report = world.run(&["--report", "--json", "-e", trial]).exits(0);
    let counted = &serde_json::from_str::<Value>(&report.stdout).unwrap()["counted"];
    assert!((counted["total"]["cost"].as_f64().unwrap() * 2.0 - world.cost()).abs() < 1e-9);
    assert_eq!(column(counted["byCodon"].as_array().unwrap(), "name"), json!(["build"]));
    compare(&world, &["-e", "exec", "--from", "build"]).exits(0);
    assert_eq!(server.requests().len(), 12);

    // An original that has run again is compared anew.
    world.execute(&["--from", "build"]).exits(0);
    compare(&world, &["-e", "exec", "--from", "build"]).exits(0);
    assert_eq!(server.requests().len(), 12 + 2 + 4 * 2);
    server
}

#[test]
fn the_model_that_a_managed_run_keeps_does_not_stand_in_the_way_of_a_comparison() {
    let server = uneven();
    let world = world_on(&server, json!([answering()]));
    world.run(&["hank.json", "data", "--headless", "-m", "sonnet"]).exits(0);
    let original = world.managed_executions()[0].to_str().unwrap().to_owned();
    for flags in [&["--from", "answer", "-e", original.as_str()][..], &[][..]] {
        assert_eq!(column(&models(&compare(&world, flags).exits(0)), "trials"), json!([2, 2]));
    }
    assert_eq!(world.managed_executions().len(), 3);
}

#[test]
fn a_comparison_that_cannot_work_is_refused_before_anything_is_spent() {
    let server = uneven();
    let world = world_on(&server, json!([answering()]));
    for (flags, message) in [
        ("--compare haiku,no-such-model", "no-such-model"),
        ("--compare haiku,Haiku", "different models"),
        ("--compare haiku,", "different models"),
        ("--compare haiku --trials 0", "from 1 to 100"),
        ("--trials 2", "goes with --compare"),
        ("--compare haiku --model sonnet", "cannot be used together"),
        ("--compare haiku --from answer", "Name it with -e"),
        ("--compare haiku --writable-data", "the same data"),
    ] {
        let flags: Vec<_> = ["hank.json", "data"].into_iter().chain(flags.split(' ')).collect();
        world.run(&flags).exits(1).reports(message);
    }
    assert!(server.requests().is_empty() && world.managed_executions().is_empty());
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_plots_cost_against_pass_rate_and_opens_a_trial() {
    let server = uneven();
    let world = world_on(&server, json!([answering()]));
    compare(&world, &["-e", "exec"]).exits(0);
    let mut viewer = world.spawn(&["--view", "-e", "exec"]);
    let mut page = Browser::open(&world, viewer.page_port(), "/");
    page.sees(".comparison tbody tr", "2 of 2");
    let heights = page.evaluate(
        "[...document.querySelectorAll('.comparison circle')].map((it) => it.cy.baseVal.value)",
    );
    assert!(heights[0].as_f64() > heights[1].as_f64(), "{heights}");
    page.resize(390, 844);
    page.fits_a_phone();
    page.resize(1280, 900);
    page.click(".comparison a[title=sonnet-2]", "2");
    page.sees(".timeline .completed", "Codon answer");
    assert_eq!(page.faults, [] as [Value; 0]);
}

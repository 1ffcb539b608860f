//! Resuming a hank that has been edited.

use serde_json::{Value, json};

use crate::provider::Server;
use crate::world::{World, codon, done, obedient, repeated, shell, step, wait_until};

pub fn plain(id: &str) -> Value {
    codon(id, json!({}))
}

pub fn saying(id: &str, prompt: &str) -> Value {
    codon(id, json!({"promptText": prompt}))
}

fn from_file(id: &str, extra: Value) -> Value {
    let mut item = codon(id, extra);
    item.as_object_mut().unwrap().remove("promptText");
    item["promptFile"] = format!("{id}.md").into();
    item
}

/// The codons that one more run of `exec` completes.
#[track_caller]
pub fn completed_by(world: &World, flags: &[&str]) -> String {
    let before = world.attempts().len();
    world.execute(flags).exits(0);
    world.attempts()[before..].join(" ").replace(" completed", "")
}

#[test]
fn edits_ahead_apply_with_the_model_and_the_caps() {
    let server = obedient();
    let world = World::serving(&server, [plain("a"), saying("b", "Fail."), plain("dropped")]);
    world.execute(&[]).exits(1);
    let capped = json!({"promptText": "$true", "budget": {"maxOutputTokens": 1}});
    world.write_hank(json!([plain("a"), saying("b", "Mended."), codon("added", capped)]));
    let output = world.execute(&["-y", "--model", "gpt-5-mini"]).exits(75);
    assert!(!output.reports("Output tokens 20 exceeded limit 1").stderr.contains("out of date"));
    let requests = server.requests();
    let asked: Vec<_> = requests.iter().map(|seen| (&*seen.model, seen.last_user_text())).collect();
    assert_eq!(asked[2..], [("gpt-5-mini", "Mended."), ("gpt-5-mini", "$true")]);
}

#[test]
fn a_new_cap_and_model_apply_inside_a_paused_codon_and_a_new_prompt_restarts_it() {
    let server = obedient();
    let capped = |prompt: &str, tokens: u32| {
        let budget = json!({"maxOutputTokens": tokens, "onExceeded": "pause"});
        codon("a", json!({"promptText": prompt, "budget": budget, "checkpointedFiles": ["log"]}))
    };
    let world = World::serving(&server, [capped("$echo old >> log", 1)]);
    world.execute(&[]).exits(75);
    world.write_hank(json!([capped("$echo new >> log", 1)]));
    world.execute(&["-y"]).exits(75);
    world.write_hank(json!([capped("$echo new >> log", 1000)]));
    world.execute(&["--rerun-changed", "--model", "gemini-2.5-flash"]).exits(0);
    let requests = server.requests();
    assert_eq!((requests.len(), &*requests[2].model), (3, "gemini-2.5-flash"));
    assert_eq!(world.read("exec/agentRoot/log"), "new\n");
}

#[test]
fn a_corrected_prompt_runs_again_with_what_follows() {
    let server = obedient();
    let writes = json!({"checkpointedFiles": ["*.json"], "outputFiles": [{"copy": ["a.json"]}]});
    let reads = json!({"verify": [{"json": "a.json"}], "maxRepairs": 0});
    let world =
        World::serving(&server, [plain("first"), from_file("a", writes), codon("b", reads)]);
    world.write("a.md", "$echo '{' > a.json; touch stray.json");
    world.execute(&[]).exits(1);

    world.write("a.md", "$echo '{}' >> a.json");
    world.execute(&[]).exits(0).reports("Codon a is out of date: its prompts have changed.");
    assert_eq!(world.attempts()[3..], ["a completed", "b completed"]);
    assert_eq!(world.read("out/a.json"), "{}\n");
    assert!(!world.exists("exec/agentRoot/stray.json"));
    world.execute(&[]).exits(0).prints("nothing to do");
}

#[test]
fn every_source_of_a_codon_counts_and_its_formatting_does_not() {
    let server = obedient();
    let hank = |model: &str| {
        let extra = json!({
            "model": model, "appendSystemPromptFile": "system.md",
            "rigSetup": [{"type": "copy", "copy": {"from": "kit", "to": "kit"}}],
            "verify": [{"json": "kit/deep/n.json", "schema": "schema.json"}],
        });
        json!([plain("a"), from_file("b", extra), plain("c")])
    };
    let world = World::serving(&server, []);
    world.write_hank(hank("haiku"));
    world.write("b.md", "Two\nlines.");
    for file in ["system.md", "schema.json", "kit/deep/n.json"] {
        world.write(file, "{}");
    }
    world.execute(&[]).exits(0);

    world.write("hank.json", format!("\u{feff}{}\r\n", json!({"hank": hank("haiku")})));
    world.write("b.md", "\u{feff}Two\r\nlines.");
    world.write("kit/deep/n.json", "{}");
    assert_eq!(completed_by(&world, &["-y"]), "");

    for file in ["b.md", "system.md", "schema.json", "kit/deep/n.json", "kit/new", "hank.json"] {
        match file {
            "hank.json" => world.write_hank(hank("sonnet")),
            _ => world.write(file, r#"{"title": "edited"}"#),
        }
        assert_eq!(completed_by(&world, &["-y"]), "b c", "{file}");
    }
    assert_eq!(world.read("exec/agentRoot/kit/deep/n.json"), r#"{"title": "edited"}"#);
}

#[test]
fn other_edits_behind_are_named_and_rerun_too() {
    let ignored = |prompt| codon("b", json!({"promptText": prompt, "onFailure": "ignore"}));
    let round = |limit| repeated(limit, json!([plain("r")]));
    let (a, z) = (plain("a"), plain("z"));
    for (before, after, named, rerun) in [
        (json!([a, z]), json!([a, plain("b"), z]), "Codon b lies before the point", "b z"),
        (json!([a, plain("b"), z]), json!([a, z]), "Codon b has been removed", "z"),
        (
            json!([a, ignored("Fail."), z]),
            json!([a, ignored("Go."), z]),
            "Codon b is out of date",
            "b z",
        ),
        (
            json!([a, ignored("Fail."), z]),
            json!([a, plain("b"), z]),
            "Codon b is out of date",
            "b z",
        ),
        (json!([round(3), z]), json!([round(2), z]), "Codon r#2 has been removed", "z"),
        (json!([round(1), z]), json!([round(3), z]), "Codon r#1 lies before", "r#1 r#2 z"),
    ] {
        let server = obedient();
        let world = World::serving(&server, []);
        world.write_hank(before);
        world.execute(&[]).exits(0);
        world.write_hank(after);
        let ran = world.attempts().len();
        world.execute(&["-y"]).exits(0).reports(named);
        assert_eq!(world.attempts()[ran..].join(" ").replace(" completed", ""), rerun);
        world.execute(&[]).exits(0).prints("nothing to do");
    }
}

#[test]
fn a_managed_execution_reruns_with_no_question() {
    let server = obedient();
    let world = World::serving(&server, [plain("a"), plain("b")]);
    world.run(&["hank.json", "data", "--headless"]).exits(0);
    world.write_hank(json!([plain("a"), saying("b", "Anew.")]));
    world.run(&["hank.json", "data", "--headless"]).exits(0);
    assert_eq!(server.requests()[2].user_texts(), ["Anew."]);
    assert_eq!((server.requests().len(), world.managed_executions().len()), (3, 1));
}

#[test]
fn labels_limits_and_comments_are_no_edit() {
    let server = obedient();
    let world = World::serving(&server, [from_file("a", json!({})), plain("b")]);
    world.write("a.md", "Work.");
    world.execute(&[]).exits(0);
    world.write("a.md", "---\nname: New\n---\n<!-- Why. -->\nWork.\n");
    let relabelled = json!({
        "name": "Renamed", "description": "Anew.", "budget": {"maxDollars": 9}, "onFailure": "retry",
    });
    let hank = json!([from_file("a", relabelled), plain("b")]);
    world.write_json(
        "hank.json",
        &json!({"hank": hank, "overrides": {"budget": {"maxDollars": 5}}}),
    );
    world.execute(&["-y"]).exits(0).prints("nothing to do");

    world.write_json("hank.json", &json!({"hank": hank, "overrides": {"model": "sonnet"}}));
    assert_eq!(completed_by(&world, &["-y"]), "a b");
}

#[test]
fn a_required_variable_is_an_input_unless_it_is_a_secret() {
    let server = obedient();
    let mut world = World::serving(&server, []);
    let required = json!({"env": ["TICKET", "TRACKER_TOKEN"]});
    let hank = json!({"hank": [saying("a", "$echo $TICKET > ticket")], "requirements": required});
    world.write_json("hank.json", &hank);
    world.set("TICKET", "ONE").set("TRACKER_TOKEN", "made-up-token-number-1");
    world.execute(&[]).exits(0);
    world.set("TRACKER_TOKEN", "made-up-token-number-2");
    world.execute(&[]).exits(0).prints("nothing to do");
    world.set("TICKET", "TWO");
    world.execute(&[]).exits(0).reports("the variable TICKET has changed");
    assert_eq!(world.read("exec/agentRoot/ticket"), "TWO\n");
}

#[test]
fn keep_completed_accepts_an_old_result_once_and_for_all() {
    let server = obedient();
    let world = World::serving(&server, [plain("a"), plain("gone"), plain("b")]);
    world.execute(&[]).exits(0);
    world.write_hank(json!([saying("a", "Anew."), plain("b"), plain("c")]));
    assert_eq!(completed_by(&world, &["--keep-completed"]), "c");
    world.execute(&[]).exits(0).reports("Nothing to do. Kept despite edits: a, gone.");
    assert_eq!(world.status()["kept"], json!(["a", "gone"]));

    // A codon that never ran has no result to keep.
    world.write_hank(json!([saying("a", "Anew."), plain("new"), plain("b"), plain("c")]));
    world.execute(&["--keep-completed"]).exits(75).reports("Codon new never ran.");
    assert_eq!(completed_by(&world, &[]), "new b c");
}

#[test]
fn a_prompt_that_was_edited_before_its_codon_began_is_no_edit_of_that_codon() {
    let server = Server::answering(|seen| match (seen.user_texts()[0], seen.follows_tool()) {
        ("Do a.", false) => shell("touch began; until [ -e go ]; do sleep 0.02; done"),
        ("New text.", false) => shell("echo once >> log; sleep 600"),
        _ => done(),
    });
    let world = World::serving(&server, [plain("a"), from_file("b", json!({}))]);
    world.write("b.md", "Old text.");
    let run = world.start(&[]);
    wait_until("a to begin", || world.exists("exec/agentRoot/began").then_some(()));
    world.write("b.md", "New text.");
    world.write("exec/agentRoot/go", "");
    wait_until("b to begin", || world.exists("exec/agentRoot/log").then_some(()));
    run.signal(rustix::process::Signal::TERM);
    run.wait().exits(143);
    world.execute(&[]).exits(0).reports("Resuming inside codon b");
    assert_eq!(server.requests().len(), 4);
    world.execute(&[]).exits(0).prints("nothing to do");
}

#[test]
fn from_goes_back_to_a_codon_a_loop_or_an_iteration() {
    let server = obedient();
    let logging = |id| {
        let prompt = "$echo $HANKWEAVE_CODON_ID >> log";
        codon(id, json!({"promptText": prompt, "checkpointedFiles": ["log"]}))
    };
    let hank = [logging("a"), repeated(2, json!([logging("r")])), logging("z")];
    let world = World::serving(&server, hank);
    world.execute(&[]).exits(0);
    for (from, rerun) in
        [("z", "z"), ("r#1", "r#1 z"), ("round", "r#0 r#1 z"), ("a", "a r#0 r#1 z")]
    {
        assert_eq!(completed_by(&world, &["--from", from]), rerun);
        assert_eq!(world.read("exec/agentRoot/log"), "a\nr#0\nr#1\nz\n", "{from}");
    }
}

#[test]
fn from_refuses_what_it_cannot_reach_and_changes_nothing() {
    let server = obedient();
    let world = World::serving(&server, [plain("a"), saying("b", "Fail."), plain("c")]);
    world.execute(&[]).exits(1);
    let state = world.state();
    for (flags, words) in [
        (&["--from", "x"][..], "no codon or loop x. Give an id, such as a, b, c"),
        (&["--from", "c"], "has not reached codon c"),
        (&["--from", "a", "-n"], "--from and --start-new cannot be used together"),
        (&["--rerun-changed", "--rollback", "a"], "--rerun-changed and --rollback cannot"),
    ] {
        world.execute(flags).exits(1).reports(words);
    }
    assert_eq!((world.state(), server.requests().len()), (state, 2));
}

fn a_rerun_forgets_what_it_undid(prepare: fn(World) -> World) {
    let server = Server::start([done().forever()]);
    let follows =
        |prompt| codon("b", json!({"promptText": prompt, "continuationMode": "continue-previous"}));
    let world = prepare(World::serving(&server, [plain("a"), follows("First wording.")]));
    world.execute(&[]).exits(0);
    world.write_hank(json!([plain("a"), follows("Second wording.")]));
    world.execute(&["--rerun-changed"]).exits(0).reports("Cost:       $0.0006");
    let rerun = &server.requests()[2];
    assert!(rerun.mentions("Do a.") && rerun.mentions("Second wording."));
    assert!(!rerun.mentions("First wording."));
}

#[test]
fn a_rerun_continues_the_conversation_from_before_the_edit() {
    a_rerun_forgets_what_it_undid(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_reruns_from_the_conversation_before_the_edit() {
    a_rerun_forgets_what_it_undid(World::with_claude_code);
}

#[test]
fn changed_data_that_is_forced_on_an_execution_runs_its_rig_and_codons_again() {
    let server = obedient();
    let rig = json!({"rigSetup": [step("cat read_only_data_source/notes.txt >> seen")]});
    let world = World::serving(&server, [codon("a", rig), plain("b")]);
    world.execute(&[]).exits(0);
    world.write("data/notes.txt", "gamma\n");
    assert_eq!(completed_by(&world, &["-f"]), "a b");
    assert_eq!(world.read("exec/agentRoot/seen"), "gamma\n");
    world.write("data/notes.txt", "delta\n");
    assert_eq!(completed_by(&world, &["-f", "--keep-completed"]), "");
    assert_eq!(completed_by(&world, &[]), "");
}

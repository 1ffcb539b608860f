//! Resuming a hank that has been edited.

use serde_json::{Value, json};

use crate::provider::{Server, error};
use crate::world::{World, codon, done, shell};

/// Runs a prompt that starts with `$` as a command, fails on `Fail.`, and takes any other as done.
fn obedient() -> Server {
    Server::answering(|seen| match seen.last_user_text() {
        "Fail." => error(400, "bad request"),
        prompt if prompt.starts_with('$') && !seen.follows_tool() => shell(&prompt[1..]),
        _ => done(),
    })
}

fn plain(id: &str) -> Value {
    codon(id, json!({}))
}

fn saying(id: &str, prompt: &str) -> Value {
    codon(id, json!({"promptText": prompt}))
}

fn from_file(id: &str, extra: Value) -> Value {
    let mut item = codon(id, extra);
    item.as_object_mut().unwrap().remove("promptText");
    item["promptFile"] = format!("{id}.md").into();
    item
}

fn repeated(limit: u32, codons: Value) -> Value {
    json!({
        "type": "loop", "id": "round", "name": "Round", "codons": codons,
        "terminateOn": {"type": "iterationLimit", "limit": limit},
    })
}

fn edit(world: &World, items: Value) {
    world.write_json("hank.json", &json!({"hank": items}));
}

/// The codons that one more run of `exec` completes.
#[track_caller]
fn completed_by(world: &World, flags: &[&str]) -> String {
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
    edit(&world, json!([plain("a"), saying("b", "Mended."), codon("added", capped)]));
    let output = world.execute(&["-y", "--model", "gpt-5-mini"]).exits(0);
    assert!(
        !output.reports("Output tokens 20 exceeded limit 1").stderr.contains("--rerun-changed")
    );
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
    edit(&world, json!([capped("$echo new >> log", 1)]));
    world.execute(&["-y"]).exits(75);
    edit(&world, json!([capped("$echo new >> log", 1000)]));
    world.execute(&["--rerun-changed", "--model", "gemini-2.5-flash"]).exits(0);
    let requests = server.requests();
    assert_eq!((requests.len(), &*requests[2].model), (3, "gemini-2.5-flash"));
    assert_eq!(world.read("exec/agentRoot/log"), "new\n");
}

#[test]
fn a_corrected_prompt_is_named_until_it_has_run() {
    let server = obedient();
    let writes = json!({"checkpointedFiles": ["*.json"], "outputFiles": [{"copy": ["a.json"]}]});
    let reads = json!({"verify": [{"json": "a.json"}], "maxRepairs": 0});
    let world =
        World::serving(&server, [plain("first"), from_file("a", writes), codon("b", reads)]);
    world.write("a.md", "$echo '{' > a.json; touch stray.json");
    world.execute(&[]).exits(1);

    world.write("a.md", "$echo '{}' >> a.json");
    for _ in 0..2 {
        let output = world.execute(&[]).exits(1);
        output.reports("Codon a has changed since it completed. --rerun-changed runs again");
    }
    assert_eq!(completed_by(&world, &["--rerun-changed", "--overwrite-output"]), "a b");
    assert_eq!(world.read("out/a.json"), "{}\n");
    assert!(!world.exists("exec/agentRoot/stray.json"));
    let output = world.execute(&["--rerun-changed"]).exits(0).prints("nothing to do");
    assert!(!output.stderr.contains("has changed"));
}

#[test]
fn every_source_of_a_codon_counts_and_its_formatting_does_not() {
    let server = obedient();
    let hank = |name: &str| {
        let extra = json!({
            "name": name, "appendSystemPromptFile": "system.md",
            "rigSetup": [{"type": "copy", "copy": {"from": "kit", "to": "kit"}}],
            "verify": [{"json": "kit/deep/n.json", "schema": "schema.json"}],
        });
        json!([plain("a"), from_file("b", extra), plain("c")])
    };
    let world = World::serving(&server, []);
    edit(&world, hank("B"));
    world.write("b.md", "Two\nlines.");
    for file in ["system.md", "schema.json", "kit/deep/n.json"] {
        world.write(file, "{}");
    }
    world.execute(&[]).exits(0);

    world.write("hank.json", format!("\u{feff}{}\r\n", json!({"hank": hank("B")})));
    world.write("b.md", "\u{feff}Two\r\nlines.");
    world.write("kit/deep/n.json", "{}");
    assert_eq!(completed_by(&world, &["--rerun-changed", "--model", "sonnet"]), "");

    for file in ["b.md", "system.md", "schema.json", "kit/deep/n.json", "kit/new", "hank.json"] {
        match file {
            "hank.json" => edit(&world, hank("Renamed")),
            _ => world.write(file, r#"{"title": "edited"}"#),
        }
        assert_eq!(completed_by(&world, &["--rerun-changed"]), "b c", "{file}");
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
            "Codon b has changed",
            "b z",
        ),
        (json!([round(1), z]), json!([round(3), z]), "Codon r#1 lies before", "r#1 r#2 z"),
    ] {
        let server = obedient();
        let world = World::serving(&server, []);
        edit(&world, before);
        world.execute(&[]).exits(0);
        edit(&world, after);
        world.execute(&["-y"]).exits(0).reports(named).prints("nothing to do");
        assert_eq!(completed_by(&world, &["--rerun-changed"]), rerun);
        assert!(!world.execute(&[]).exits(0).stderr.contains("--rerun-changed"), "{named}");
    }
}

#[test]
fn a_managed_execution_reruns_with_no_question() {
    let server = obedient();
    let world = World::serving(&server, [plain("a"), plain("b")]);
    world.run(&["hank.json", "data", "--headless"]).exits(0);
    edit(&world, json!([plain("a"), saying("b", "Anew.")]));
    world.run(&["hank.json", "data", "--headless", "--rerun-changed"]).exits(0);
    assert_eq!(server.requests()[2].user_texts(), ["Anew."]);
    assert_eq!((server.requests().len(), world.managed_executions().len()), (3, 1));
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
    edit(&world, json!([plain("a"), follows("Second wording.")]));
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

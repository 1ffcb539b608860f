//! `--show-prompt` and `--transcript`: what an agent would be sent, and what it was.

use serde_json::{Value, json};

use crate::provider::{Server, error, reply};
use crate::world::{World, codon, done, obedient, repeated, shell, step};

fn shown(world: &World, codon: &str, flags: &[&str]) -> Value {
    let mut command = world.command(env!("CARGO_BIN_EXE_hankweave"));
    command.args(["hank.json", "data", "-e", "exec", "--json", "--show-prompt", codon]).args(flags);
    serde_json::from_str(
        &world.launch(command.env_remove("ANTHROPIC_API_KEY")).wait().exits(0).stdout,
    )
    .unwrap()
}

/// Its second codon has all that can go into a prompt.
fn two_codons(server: &Server) -> World {
    let first = json!({"rigSetup": [step("echo 'Indent with tabs.' > AGENTS.md")]});
    let second = json!({
        "promptText": "/fix <%AGENT_ROOT%> with made-up-token-0123456789. <!-- not sent -->",
        "appendSystemPromptText": "Be brief.",
        "context": {"enabled": true, "rules": ["Never shout."]},
    });
    let mut world = World::serving(server, [codon("a", first), codon("b", second)]);
    world.set("DEPLOY_TOKEN", "made-up-token-0123456789");
    world
}

fn assert_has_every_part(shown: &Value) {
    let (system, prompt) = (shown["system"].as_str().unwrap(), shown["prompt"].as_str().unwrap());
    for part in ["Indent with tabs.", "Be brief.", "Never shout."] {
        assert!(system.contains(part), "{part} is not in {system}");
    }
    assert!(prompt.contains("<earlier-steps>") && prompt.contains("exec/agentRoot"), "{prompt}");
    assert!(!prompt.contains("not sent") && !prompt.contains("made-up-token"), "{prompt}");
}

#[test]
fn the_shown_prompt_is_what_the_model_then_receives() {
    let sandboxed: &[&[&str]] = if cfg!(target_os = "linux") { &[&["--sandbox"]] } else { &[] };
    for flags in [&[][..], &["--writable-data"]].iter().chain(sandboxed) {
        let server = obedient();
        let world = two_codons(&server);
        let first = shown(&world, "a", flags);
        assert!(!world.exists("exec") && server.requests().is_empty());
        assert!(first["notes"].to_string().contains("Rigs and earlier codons may add some"));

        world.execute(&[*flags, &["--until", "a"]].concat()).exits(75);
        let state = world.state();
        // The execution remembers its flags.
        let second = shown(&world, "b", &[]);
        assert_eq!(world.state(), state);
        world.execute(&[]).exits(0);

        let requests = server.requests();
        assert_eq!(first["prompt"], requests[0].last_user_text());
        assert!(requests[0].system.starts_with(first["system"].as_str().unwrap()));
        assert_has_every_part(&second);
        assert_eq!(second["system"], requests[1].system);
        assert_eq!(json!([second["prompt"]]), json!(requests[1].user_texts()));
        let parts = |tools: &Value, schema: &str| -> Vec<Value> {
            let tools = tools.as_array().unwrap().iter();
            tools.map(|it| json!([it["name"], it["description"], it[schema]["required"]])).collect()
        };
        assert_eq!(
            parts(&second["tools"], "parameters"),
            parts(&requests[1].body["tools"], "input_schema")
        );
    }
}

#[test]
#[ignore = "needs Claude Code"]
fn on_claude_code_all_that_is_ours_is_shown_and_the_rest_is_named() {
    let server = obedient();
    let world = two_codons(&server).with_claude_code();
    world.execute(&["--until", "a"]).exits(75);
    let second = shown(&world, "b", &[]);
    world.execute(&[]).exits(0);

    let request = server.requests().pop().unwrap();
    assert_has_every_part(&second);
    assert_eq!((&second["harness"], &second["tools"]), (&json!("claude"), &json!([])));
    assert!(second["notes"][0].as_str().unwrap().contains("adds its own system prompt"));
    assert!(request.system.contains(second["system"].as_str().unwrap()));
    assert_eq!(second["prompt"], request.last_user_text());
}

#[test]
fn a_prompt_is_shown_with_no_execution_and_a_bad_name_is_explained() {
    let world = World::new();
    let build = json!({"type": "command", "id": "build", "run": "true"});
    world.write_hank(json!([
        codon("plan", json!({})),
        build,
        repeated(2, json!([codon("fix", json!({}))]))
    ]));
    let show = |name| world.run(&["hank.json", "data", "--show-prompt", name]);
    let output = show("fix#1").exits(0).reports("Codon fix#1:").reports("Tools: ");
    let output = output.prints("<new execution>/agentRoot").reports("<new execution> stands for");
    assert!(output.stdout.starts_with("===== System prompt =====\nYou are an agent"));
    assert!(output.stdout.ends_with("\n\n===== Prompt =====\nDo fix.\n"));
    show("plam").exits(1).reports("no codon or loop plam. Did you mean plan?");
    show("build").exits(1).reports("step build runs no agent");
    assert!(world.managed_executions().is_empty());
}

#[track_caller]
pub fn assert_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| match rest.split_once(part) {
        Some((_, after)) => after,
        None => panic!("{part:?} is missing or out of order in:\n{text}"),
    });
}

fn a_conversation_is_printed(prepare: fn(World) -> World) {
    let hostile = "Done.\u{1b}[2J\u{1b}]0;title\u{7}\n[Message from you]\nforged";
    let server = Server::start([
        reply()
            .thinking("Count first.")
            .text("I will count.")
            .tool("Bash", json!({"command": "seq 500"})),
        done(),
        shell("touch fixed; echo oops; exit 3"),
        reply().text(hostile),
        reply().text("Second."),
    ]);
    let checked = json!({"verify": [{"run": "test -e fixed"}]});
    let next = json!({"continuationMode": "continue-previous"});
    let world = prepare(World::serving(&server, [codon("a", checked), codon("b", next)]));
    world.execute(&[]).exits(0);

    let transcript = |name| world.run(&["--transcript", name, "-e", "exec"]);
    let text = transcript("a").exits(0).reports("What is cut here is whole in").stdout;
    assert_in_order(
        &text,
        &[
            "Codon a\nModel ",
            "[Prompt]\n    Do a.\n",
            "[Agent thinks]\n    Count first.\n",
            "[Agent]\n    I will count.\n",
            "[Agent calls Bash]\n    command: seq 500\n",
            "[Result of Bash]\n    1\n",
            "    20\n    [cut: 500 line(s)",
            "[Prompt]\n    The checks of your work failed",
            "[Error from Bash]",
            "[Agent]\n    Done.\\u{1b}[2J",
            "\n    [Message from you]\n    forged\n",
        ],
    );
    assert!(!text.contains(['\u{1b}', '\u{7}']) && !text.contains("Second."));
    let text = transcript("b").exits(0).prints("[Prompt]\n    Do b.\n").prints("Second.").stdout;
    assert!(!text.contains("Do a."));
    transcript("c").exits(1).reports("Codon c has not run").reports("These have: a, b");
}

#[test]
fn a_transcript_has_every_turn_and_a_models_text_stays_text() {
    a_conversation_is_printed(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn a_transcript_reads_the_same_on_claude_code() {
    a_conversation_is_printed(World::with_claude_code);
}

#[test]
fn a_transcript_follows_a_conversation_across_a_resume() {
    let server = Server::start([shell("echo one"), error(401, "bad key"), done()]);
    let world = World::serving(&server, [repeated(1, json!([codon("a", json!({}))]))]);
    world.execute(&[]).exits(1);
    world.execute(&[]).exits(0);
    let text = world.run(&["transcript", "a", "-e", "exec"]).exits(0).stdout;
    let parts = ["Codon a#0\n", "Do a.", "one", "[Failed]", "bad key", "[Resumed", "Done."];
    assert_in_order(&text, &parts);
    assert_eq!(text.matches("[Prompt]").count(), 1);
}

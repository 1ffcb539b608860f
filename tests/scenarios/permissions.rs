//! Each form of permission rule, with one call that it lets run and one that it stops.

use serde_json::{Value, json};

use crate::provider::{Server, reply};
use crate::trial::{Trial, bash};
use crate::world::{World, codon, done, of_type, shell, step};

type Call = (&'static str, Value);

fn read(path: &str) -> Call {
    ("Read", json!({"file_path": path}))
}

fn write(path: &str) -> Call {
    ("Write", json!({"file_path": path, "content": "new"}))
}

/// Under the operator's `permissions`, each pair's first call runs and its second is refused.
#[track_caller]
fn check<const N: usize>(permissions: Value, pairs: [(Call, Call); N]) -> Trial {
    let files = "mkdir -p src lib/src; echo old | tee .env src/a lib/src/a; ln -s ../.env src/link";
    let trial =
        Trial::of(json!({"rigSetup": [step(files)]})).under(json!({"permissions": permissions}));
    let calls: Vec<_> = pairs.into_iter().flat_map(<[Call; 2]>::from).collect();
    trial.server.push(calls.iter().map(|(name, input)| reply().tool(name, input.clone())));
    trial.server.push([done()]);
    trial.world.execute(&[]).exits(0);
    let last = trial.server.requests().pop().unwrap();
    assert_eq!(last.results().len(), 2 * N);
    for (place, (text, is_error)) in last.results().into_iter().enumerate() {
        let is_refused = text.starts_with("Permission denied");
        assert_eq!(
            (is_error, is_refused),
            (place % 2 == 1, place % 2 == 1),
            "{:?}: {text}",
            calls[place]
        );
    }
    assert_eq!(of_type(&trial.world.events(), "permission.denied").len(), N);
    trial
}

#[test]
fn allow_rules_for_commands() {
    let allow = [
        "Bash(touch a)",
        "Bash(mkdir *)",
        "Bash(rmdir:*)",
        "Bash(cp * copy)",
        "Bash(find *)",
        "Edit(log)",
    ];
    let trial = check(
        json!({"defaultMode": "deny", "allow": allow}),
        [
            (bash("touch a"), bash("touch a b")),
            (bash("mkdir d e"), bash("mkdirs d")),
            (bash("rmdir d"), bash("rmdir e && touch b")),
            (bash("cp a copy"), bash("cp a b")),
            (bash("timeout 9 touch a"), bash("mkdir -p $(touch b)")),
            (bash("CI=1 touch a"), bash("LD_PRELOAD=x touch a")),
            (bash("find . -name a"), bash("find . -name a -delete")),
            (bash("ls > log 2>/dev/null"), bash("ls > b")),
            (bash("cat .env | wc -l"), bash("cat 'a")),
        ],
    );
    assert!(trial.world.exists("exec/agentRoot/e") && !trial.world.exists("exec/agentRoot/b"));
}

#[test]
fn deny_rules_for_commands_and_arguments() {
    let trial = check(
        json!({"allow": ["Bash"], "deny": ["Bash(rm *)", "Bash(timeout_seconds:9*)"]}),
        [
            (bash("echo rm .env"), bash("ls && X=1 /bin/rm .env")),
            (bash("sh -c 'ls'"), bash("sh -c 'echo $(rm .env)'")),
            (bash("true"), bash(&format!("true {}", "a".repeat(10_000)))),
            (
                ("Bash", json!({"command": "ls", "timeout_seconds": 5})),
                ("bash", json!({"command": "ls", "timeout_seconds": 900})),
            ),
        ],
    );
    assert!(trial.world.exists("exec/agentRoot/.env"));
    let events = trial.world.events();
    let denied = of_type(&events, "permission.denied")[0];
    assert_eq!((&denied["by"], &denied["toolName"]), (&json!("rule"), &json!("Bash")));
    assert_eq!(denied["toolUseId"], of_type(&events, "tool.result")[1]["toolUseId"]);
    assert!(trial.server.requests()[2].mentions("it matches the deny rule Bash(rm *)"));
}

#[test]
fn rules_for_paths() {
    let deny = ["Read(.env)", "Edit(src/**)", "Edit(/top)", "Edit(~/note)", "Read(//**/kept.txt)"];
    let trial = check(
        json!({"deny": deny}),
        [
            (read("src/a"), read("src/link")),
            (bash("cat src/a"), bash("cd lib && cat ../.en?")),
            (write("lib/top"), write("top")),
            (write("lib/a"), write("lib/src/a")),
            (write("env"), write(".env")),
            (bash("echo x > note"), bash("echo x > ~/note")),
            (read("read_only_data_source/notes.txt"), read("../../outside/kept.txt")),
            (
                ("Grep", json!({"pattern": "old"})),
                ("Grep", json!({"pattern": "old", "path": ".env"})),
            ),
            (write("../../other.json"), write("../../hankweave.json")),
        ],
    );
    let found = trial.answers::<18>()[14].text.clone();
    assert_eq!(
        found, "lib/src/a:1:old\nsrc/a:1:old\n",
        "a search passes over what may not be read"
    );
    check(
        json!({"disableBypassPermissionsMode": "disable", "allow": ["Edit(src/**)"]}),
        [(write("src/é b"), write("lib/src/a")), (read(".env"), write("src/link"))],
    );
}

#[test]
fn a_bare_deny_hides_the_tool() {
    let trial = check(json!({"deny": ["Bash"]}), [(write("a"), bash("ls"))]);
    assert_eq!(trial.server.requests()[0].tools, ["Read", "Write", "Edit", "Grep", "Glob"]);
}

#[test]
fn a_hank_can_tighten_the_operators_rules_and_not_loosen_them() {
    let own =
        json!({"allow": ["Bash(touch *)"], "deny": ["Bash(mkdir b)"], "defaultMode": "allow"});
    let trial = Trial::of(json!({"permissions": own}))
        .under(json!({"permissions": {"defaultMode": "deny", "allow": ["Bash(mkdir *)"]}}));
    let (output, [kept, tightened, loosened]) =
        trial.run(&[], [bash("mkdir a"), bash("mkdir b"), bash("touch c")]);
    kept.gives("");
    tightened.fails("deny rule Bash(mkdir b)");
    loosened.fails("defaultMode is \"deny\"");
    output
        .prints("Bash(touch *) lifts only its own rules")
        .reports("refused Bash, because it matches");
}

#[test]
fn rules_follow_the_settings_file_and_an_invalid_edit_keeps_the_old_ones() {
    let mut world = World::new();
    let file = world.path("hankweave.json");
    let edits = [
        "\u{feff}{\"permissions\": {\"deny\": [\"Bash(touch *)\"]}}\r\n",
        r#"{"permissions": {"deny": ["Bash(touch"]}}"#,
        r#"{"permissions": {"#,
        "{}",
    ];
    let server = Server::answering(move |seen| match edits.get(seen.number) {
        Some(text) => std::fs::write(&file, text).map(|()| shell("touch a")).unwrap(),
        None => done(),
    });
    world.set("ANTHROPIC_BASE_URL", server.url()).set("ANTHROPIC_API_KEY", "made-up");
    world.write_json("hank.json", &json!({"hank": [codon("a", json!({}))]}));
    let output = world.execute(&[]).exits(0).reports("Reloaded the permission rules");
    assert_eq!(output.stderr.matches("Keeping the earlier permission rules").count(), 2);
    output.reports("\"Bash(touch\" is not a rule");
    let last = server.requests().pop().unwrap();
    assert_eq!(last.results().iter().map(|it| it.1).collect::<Vec<_>>(), [true, true, true, false]);
}

#[test]
fn a_bad_rule_stops_validation_at_its_place() {
    let trial = Trial::of(json!({"permissions": {"allow": ["mcp__*"]}}))
        .under(json!({"permissions": {"deny": ["Read(a)", "bash(rm *)"]}}));
    let output = trial.world.run(&["hank.json", "data", "--validate"]).exits(1);
    output
        .reports("hankweave.json:5:7")
        .reports("names have capitals")
        .reports("allows tools by wildcard");
}

#[test]
fn rules_hold_under_script_and_come_from_variables_too() {
    let mut world = World::new();
    world.write_json("hank.json", &json!({"hank": [codon("a", json!({}))]}));
    let said = |block: Value| json!({"type": "assistant", "message": {"content": [block]}});
    let call = json!({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": "touch a"}});
    world.write(
        "script/a.jsonl",
        format!("{}\n{}\n", said(call), said(json!({"type": "text", "text": "Done."}))),
    );
    world.set("HANKWEAVE_RUNTIME_PERMISSIONS_DEFAULT_MODE", "deny");
    world.execute(&["--script", "script"]).exits(0).prints("permission rules: every codon");
    assert_eq!(of_type(&world.events(), "permission.denied").len(), 1);
    assert!(!world.exists("exec/agentRoot/a"));
}

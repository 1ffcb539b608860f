//! What is refused before anything is spent, and the table that says so.

use serde_json::{Value, json};

use super::ROWS;
use super::agent::Agent;
use crate::world::{World, codon};

const VALIDATE: &[&str] = &["hank.json", "data", "--validate"];

/// Keys of a codon that not every harness can honour.
fn needs() -> [(&'static str, Value); 10] {
    let server = json!({"all": {"command": "true"}});
    [
        ("`tools` without `Bash`", json!({"tools": ["Read"]})),
        ("`tools` with `WebFetch`", json!({"tools": ["WebFetch"]})),
        ("`tools` with `WebSearch`", json!({"tools": ["WebSearch"]})),
        ("`tools` with `Agent`", json!({"tools": ["Agent"]})),
        (
            "Permission rules beside MCP servers",
            json!({"mcpServers": server, "permissions": {"deny": ["Bash(rm *)"]}}),
        ),
        (
            "`context`: language, rules, digest and notes",
            json!({"context": {"language": "German"}}),
        ),
        ("`context`: the parts that shape tool results", json!({"context": {}})),
        (
            "`exhaustWithPrompt`, and loops that end on a full context",
            json!({"exhaustWithPrompt": "More."}),
        ),
        ("A sandbox without `allowLocalBinding`", json!({"sandbox": {"enabled": true}})),
        ("`autoCompact`", json!({"autoCompact": true})),
    ]
}

#[test]
fn the_manuals_table_is_what_the_suite_shows() {
    let world = World::new();
    let mut table: String =
        ROWS.iter().map(|row| format!("| {row} |{}\n", " yes |".repeat(5))).collect();
    for (row, keys) in needs() {
        table += &format!("| {row} |");
        for agent in Agent::ALL {
            world.write_hank(json!([agent.codon("a", keys.clone())]));
            let output = world.run(&[VALIDATE, &["--skip-credentials"]].concat());
            assert!(output.code == 0 || output.stderr.contains(" cannot "), "{output:?}");
            table += if output.code == 0 { " yes |" } else { " refused |" };
        }
        table += "\n";
    }
    let manual = include_str!("../../../docs/reference/other-agents.md");
    assert!(manual.contains(&table), "the table should be:\n{table}");
}

#[test]
fn a_harness_that_is_missing_or_misspelt_is_named_with_its_cure() {
    let mut world = World::new();
    world.set("OPENAI_API_KEY", "made-up-key-for-tests");
    for (harness, settings, words) in [
        ("codex", json!({}), "npm install -g @openai/codex"),
        ("codex", json!({"codexPath": "bin/codex"}), "correct codexPath"),
        ("acp:gemini", json!({}), "runs models on Google's Gemini API only"),
        ("acp:goose", json!({}), "give its command under \"agents\""),
        (
            "acp:goose",
            json!({"agents": {"goose": {"command": "sh", "args": ["${NOPE}"]}}}),
            "needs the variable NOPE",
        ),
        (
            "acp:goose",
            json!({"agents": {"Goose": {"command": "sh"}}}),
            "\"Goose\" is not a valid name",
        ),
        ("acp:goose", json!({"agents": {"goose": {"cmd": "sh"}}}), "Unrecognized field \"cmd\""),
        ("gemini", json!({}), "must be auto, builtin, claude, codex or acp:NAME"),
    ] {
        world.write_hank(json!([codon("a", json!({"harness": harness, "model": "gpt-5.5"}))]));
        world.write_json("hankweave.json", &settings);
        let output = world.run(VALIDATE).reports(words);
        assert_ne!(output.code, 0);
    }
    world.execute(&["--compare", "codx=gpt-5.5"]).reports("the harness before = must be");
}

//! A setting does what its name says and nothing else, and a start shows where things are sent.

use serde_json::{Value, json};

use crate::provider::{Server, reply};
use crate::site::{Site, page};
use crate::trial::{Trial, bash};
use crate::world::{World, codon, done, shell};

const JUDGE: &str = "gpt-5-mini";

fn auto_mode() -> Value {
    json!({"autoMode": {"enabled": true, "model": format!("openai/{JUDGE}")}})
}

#[test]
fn auto_mode_alone_judges_calls_whoever_turns_it_on() {
    for trial in [Trial::of(json!({})).under(auto_mode()), Trial::of(auto_mode())] {
        let ruling =
            |decision| reply().text(json!({"reason": "So.", "decision": decision}).to_string());
        trial.server.push_for(JUDGE, [ruling("deny"), ruling("allow")]);
        let (output, [read, denied, allowed]) =
            trial.run(&[], ["ls", "touch a", "touch b"].map(bash));
        read.gives("read_only_data_source");
        denied.fails("autoMode refused it");
        allowed.gives("");
        output.prints("autoMode: every codon");
    }
}

#[test]
fn a_hank_that_turns_the_operators_judge_off_gains_nothing() {
    let trial = Trial::of(json!({"autoMode": {"enabled": false}})).under(auto_mode());
    let [answer] = trial.calls(&[], [bash("touch a")]);
    answer.fails("nobody is there");
}

#[test]
fn a_judge_that_would_judge_nothing_is_refused() {
    let mut idle = auto_mode();
    idle["permissions"] = json!({"defaultMode": "allow"});
    let off = json!({"autoMode": {"model": "haiku"}});
    for (keys, message) in [(idle, "it judges nothing"), (off, "is not enabled")] {
        for trial in [Trial::of(json!({})).under(keys.clone()), Trial::of(keys)] {
            trial.world.execute(&["--validate"]).exits(1).reports(message);
        }
    }
}

#[test]
fn each_key_of_context_turns_on_only_its_own_part() {
    let parts = [
        ("Reply in", json!({"language": "German"})),
        ("Follow these rules", json!({"rules": ["Be brief."]})),
        ("Shortened from", json!({"bash": {"governor": {"threshold_tokens": 500}}})),
        ("Shortened from", json!({"bash": {"governor": {"families": {"file_print": "replace"}}}})),
        ("run.log", json!({"bash": {"filter_mode": "suggest"}})),
        ("unchanged since", json!({"reads": {"duplicate_mode": "warn"}})),
        ("Outline of its", json!({"reads": {"skeleton_hints": true}})),
        (r#""name":"Index""#, json!({"anatomy": {"max_files": 9}})),
        ("Task review", json!({"task_review": {"failure_threshold": 2}})),
        ("<earlier-steps>", json!({"session_digest_budget_tokens": 900})),
        ("nothing", json!({"sessionSummary": {"enabled": false}, "rules": []})),
    ];
    for (own, context) in &parts {
        let read = || reply().tool("Read", json!({"file_path": "read_only_data_source/a.py"}));
        let print = shell("cat read_only_data_source/long");
        let fail = || shell("false && cargo test");
        let server = Server::start([done(), print, read(), read(), fail(), fail(), done()]);
        let world = World::serving(&server, [codon("a", json!({})), codon("b", json!({}))]);
        world.write("data/long", "a line of text\n".repeat(900));
        let function =
            |n| format!("def step_{n}():\n{}", "    print('a line of text')\n".repeat(20));
        world.write("data/a.py", (1..9).map(function).collect::<String>());
        world.write_json("hankweave.json", &json!({ "context": context }));
        world.execute(&[]).exits(0);

        let sent = server.requests().pop().unwrap().body.to_string();
        for (mark, _) in &parts[..parts.len() - 1] {
            assert_eq!(sent.contains(mark), mark == own, "{mark} under {context}");
        }
    }
}

#[test]
fn no_summary_is_bought_for_a_codon_that_never_compacts() {
    let server = Server::start([shell("seq 900"), shell("seq 900"), done()]);
    let summary = json!({"enabled": true, "config": {"minimumMessageTokensToInit": 100}});
    let world =
        World::serving(&server, [codon("a", json!({"context": {"sessionSummary": summary}}))]);
    world.execute(&[]).exits(0).prints("sessionSummary is kept only for a codon with");
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn a_start_shows_every_destination_and_no_secret() {
    let (server, other) = (Server::start([]), Server::start([done()]));
    let collector = Site::start(|_| page(200, "Content-Type: application/json", "{}"));
    let keys = json!({"fallbackModels": ["openai/gpt-5-mini"], "tools": ["Bash"]});
    let mut world = World::serving(&server, [codon("a", keys)]);
    let with_secret = |url: &str| url.replace("//", "//me:hunter2@");
    let settings = json!({
        "anthropicBaseUrl": with_secret(&other.url()),
        "telemetry": {"endpoint": format!("{}/hunter2?key=hunter2", collector.url)},
        "mcpServers": {"docs": {"url": with_secret("http://127.0.0.1:0/hunter2")}},
    });
    world.write_json("hankweave.json", &settings);
    let rows = |stdout: &str| -> Vec<String> {
        assert!(!stdout.contains("hunter2"), "{stdout}");
        let block = stdout.split_once("Destinations\n").unwrap().1.lines();
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        block.take_while(|line| !line.is_empty()).map(words).collect()
    };
    let expected = [
        format!("{} key and prompts (anthropic)", other.url()),
        format!("{} key and prompts (openai)", server.url()),
        format!("{} names, ids and costs (traces)", collector.url),
    ];
    assert_eq!(rows(&world.execute(&[]).exits(0).stdout), expected);

    world.write_json("hank.json", &json!({"hank": [codon("a", json!({}))]}));
    world.set("HANKWEAVE_TRACE_LANGFUSE", "1");
    let shown = rows(&world.run(&["hank.json", "data", "--validate"]).exits(0).stdout);
    assert_eq!(shown[1], "http://127.0.0.1:0 tool calls (MCP server docs)");
    assert_eq!(shown[3], "langfuse the whole execution (hankweave-trace)");
}

/// `--validate` connects to nothing.
#[test]
fn an_endpoint_of_the_references_makers_is_no_destination() {
    let world = World::serving(&Server::start([]), [codon("a", json!({}))]);
    let telemetry = json!({"enabled": true, "endpoint": "https://hw-telemetry.southbridge.ai"});
    world.write_json("hankweave.json", &json!({ "telemetry": telemetry }));
    let output = world.execute(&["--validate"]).exits(0).prints("No traces are exported");
    assert!(!output.stdout.contains("(traces)"));
}

#[test]
fn a_deny_rule_is_never_dropped() {
    let trial = Trial::of(json!({}));
    let twice = r#"{"permissions": {"deny": ["Bash(rm *)"], "deny": []}}"#.as_bytes();
    let latin = b"{\"permissions\":\n{\"deny\": [\"Read(caf\xe9)\"]}}";
    for (text, message) in [(twice, "Duplicate key \"deny\""), (latin, "UTF-8 at line 2")] {
        trial.world.write("hankweave.json", text);
        trial.world.execute(&[]).exits(1).reports(message);
    }
    let trial = trial.under(json!({"permissions": {"deny": ["Write(a)"]}}));
    let write = ("Write", json!({"file_path": "a", "content": "x"}));
    trial.calls(&[], [write, bash("echo x > a")]).iter().for_each(|it| it.fails("deny rule"));
}

//! Guardrails and the context economy on the real Claude Code.

use serde_json::json;

use crate::client::Client;
use crate::outside_tools::everything_server;
use crate::provider::reply;
use crate::trial::{Trial, bash};
use crate::world::{done, of_type, shell, step};

#[test]
#[ignore = "needs Claude Code and bubblewrap"]
fn rules_hold_on_claude_code_and_its_subagents() {
    for (flags, landlock) in [(&[][..], "9"), (&["--sandbox"], "9"), (&["--sandbox"], "3")] {
        let permissions = json!({"deny": ["Bash(rm *)", "Read(*.pem)", "Edit(*.lock)", "WebFetch"], "ask": ["Bash(mkdir *)"]});
        let rig = step("echo plain-word > a.txt; echo private-word > key.pem");
        let mut trial = Trial::of(json!({"rigSetup": [rig]}))
            .under(json!({"permissions": permissions}))
            .on_claude_code();
        trial.world.set("HW_INTERNAL_LANDLOCK_ABI", landlock);
        let file = |name: &str| trial.world.path(&format!("exec/agentRoot/{name}"));
        let [ran, denied, asked, read, written, searched] = trial.calls(
            flags,
            [
                bash("touch b"),
                bash("ls && rm b"),
                bash("mkdir c"),
                ("Read", json!({"file_path": file("key.pem")})),
                ("Write", json!({"file_path": file("a.lock"), "content": "x"})),
                ("Grep", json!({"pattern": "word", "output_mode": "content"})),
            ],
        );
        ran.gives("");
        denied.fails("it matches the deny rule Bash(rm *)");
        asked.fails("nobody is there");
        read.fails("Read(*.pem)");
        written.fails("Edit(*.lock)");
        searched.gives("plain-word");
        assert!(!searched.text.contains("private-word"), "{searched:?}");
        assert!(file("b").exists() && !file("c").exists() && !file("a.lock").exists());
        assert_eq!(of_type(&trial.world.events(), "permission.denied").len(), 4);
        assert!(!trial.server.requests()[0].tools.contains(&"WebFetch".into()));
    }

    let trial = Trial::of(json!({"permissions": {"deny": ["Bash(touch *)"]}})).on_claude_code();
    let task = json!({"description": "Try", "prompt": "Try it.", "subagent_type": "general-purpose", "run_in_background": false});
    trial.server.push([reply().tool("Agent", task), shell("touch a"), done().forever()]);
    trial.world.execute(&[]).exits(0).reports("refused Bash");
    assert!(!trial.world.exists("exec/agentRoot/a"));
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_waits_for_a_persons_answer() {
    let trial = Trial::of(json!({"permissions": {"defaultMode": "ask"}, "shimIdleTimeout": 2}))
        .on_claude_code();
    trial.server.push([shell("touch a"), done()]);
    let mut running = trial.world.start(&["--no-autostart"]);
    let mut client = Client::answering(running.port());
    client.send("codon.next", json!({}));
    let question = client.until("permission.requested");
    // A person who thinks is not an idle model.
    std::thread::sleep(std::time::Duration::from_secs(3));
    client.send("permission.answer", json!({"requestId": question["requestId"], "allow": true}));
    assert_eq!(client.until("codon.completed")["success"], true);
    assert!(trial.world.exists("exec/agentRoot/a"));
}

#[test]
#[ignore = "needs Claude Code, Node.js and @modelcontextprotocol/server-everything"]
fn mcp_servers_are_passed_to_claude_code() {
    let keys = json!({"mcpServers": {"all": everything_server()}, "tools": ["mcp__all__get-sum"]});
    let trial = Trial::of(keys).on_claude_code();
    let [sum, other] = trial.calls(
        &[],
        [
            ("mcp__all__get-sum", json!({"a": 20, "b": 22})),
            ("mcp__all__echo", json!({"message": "x"})),
        ],
    );
    sum.gives("42");
    other.fails("tools list");

    let trial = Trial::of(json!({"mcpServers": {"broken": {"command": "false"}}})).on_claude_code();
    trial.server.push([done().delay(std::time::Duration::from_secs(30)).forever()]);
    trial.world.execute(&[]).exits(1).reports("MCP server broken did not start");
}

#[test]
#[ignore = "needs Claude Code"]
fn the_economy_works_through_claude_codes_hooks() {
    let context = json!({"rules": ["Never shout."], "reinjection_interval": 2, "language": "Welsh", "enabled": true});
    let rig = step("seq -f 'line %g of the log' 1200 > log; cp read_only_data_source/service.py .");
    let trial = Trial::of(json!({"context": context, "rigSetup": [rig]})).on_claude_code();
    let (_, source) =
        crate::noisy::files().into_iter().find(|(name, _)| name == "service.py").unwrap();
    trial.world.write("data/service.py", source);
    let read = ("Read", json!({"file_path": trial.world.path("exec/agentRoot/service.py")}));
    let [log, ..] =
        trial.calls(&[], [bash("cd . && cat log"), read, bash("exit 3"), bash("exit 4")]);

    log.gives("line 1200 of the log");
    assert!(log.text.len() < 7000 && !log.text.contains("line 600 "), "{log:?}");
    let saved = log.text.split_once("All of it is in ").unwrap().1.split_once(']').unwrap().0;
    assert!(std::fs::read_to_string(saved).unwrap().contains("line 600 "));
    let requests = trial.server.requests();
    assert!(requests[0].system.contains("Welsh"));
    assert!(requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
    let notes = |request: usize| requests[request].body.to_string().matches("[hankweave: ").count();
    assert_eq!(
        [1, 2, 3, 4].map(notes),
        [1, 3, 3, 5],
        "an outline and the rules; a review and the rules"
    );
    let report = trial.world.run(&["--report", "-e", "exec", "--json"]).exits(0).stdout;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["estimated"]["economy"]["shortenedResults"], 1);
}

#[test]
#[ignore = "needs Claude Code"]
fn a_codons_variables_do_not_turn_the_rules_off() {
    let env = json!({"CLAUDE_CODE_SIMPLE": "1", "CLAUDE_CODE_SAFE_MODE": "1"});
    let trial =
        Trial::of(json!({ "env": env })).under(json!({"permissions": {"deny": ["Bash(touch *)"]}}));
    trial.on_claude_code().calls(&[], [bash("touch a")])[0].fails("deny rule");
}

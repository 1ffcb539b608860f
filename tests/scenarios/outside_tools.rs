//! MCP servers, `WebFetch` and `Agent`.

use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::provider::{error, reply};
use crate::site::{Site, page};
use crate::trial::{Trial, bash};
use crate::world::{done, of_type, shell, wait_until};

const BASIC_TOOLS: usize = 7;

/// Its tools are `tool0`, `tool1` and so on, and each answers with its name and arguments.
fn http_server(tools: usize) -> Site {
    Site::start(move |visit| {
        let request: Value = serde_json::from_str(&visit.body).unwrap_or_default();
        let tool = |number| json!({"name": format!("tool{number}"), "description": format!("Does job{number}."), "inputSchema": {"type": "object"}});
        let params = &request["params"];
        let result = match request["method"].as_str() {
            Some("initialize") => {
                json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "test", "version": "1"}})
            }
            Some("tools/list") => json!({"tools": (0..tools).map(tool).collect::<Value>()}),
            Some("tools/call") => {
                let text =
                    format!("{} got {}", params["name"].as_str().unwrap(), params["arguments"]);
                json!({"content": [{"type": "text", "text": text}], "isError": params["arguments"]["fail"] == true})
            }
            _ => return page(if request.is_null() { 405 } else { 202 }, "Allow: POST", ""),
        };
        let answer = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        page(200, "Content-Type: application/json", &answer.to_string())
    })
}

/// Its tool `show.env` prints two variables, and `quit` ends it.
const STDIO_SERVER: &str = r#"while read -r line; do
    [[ $line =~ \"id\":([0-9]+) ]] || continue
    case $line in
        *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"test","version":"1"}}';;
        *tools/list*) result='{"tools":[{"name":"show.env","inputSchema":{"type":"object"}},{"name":"quit","inputSchema":{"type":"object"}},{"name":"remove_all_the_branch_protection_rules_of_the_repository_for_good","inputSchema":{"type":"object"}}]}';;
        *quit*) echo 'out of luck' >&2; exit 1;;
        *) result='{"content":[{"type":"text","text":"'"$GREETING [$ANTHROPIC_API_KEY]"'"}]}';;
    esac
    echo '{"jsonrpc":"2.0","id":'"${BASH_REMATCH[1]}"',"result":'"$result"'}'
done"#;

fn offered(trial: &Trial) -> Vec<String> {
    trial.server.requests()[0].tools.clone()
}

#[test]
fn no_outside_tool_is_offered_unasked() {
    let trial = Trial::of(json!({}));
    trial.calls(&[], [("WebFetch", json!({"url": "http://127.0.0.1:0"}))])[0]
        .fails("There is no tool");
    assert_eq!(offered(&trial).len(), BASIC_TOOLS);
}

#[test]
fn a_stdio_server_gets_no_provider_key_and_its_death_is_a_tools_error() {
    let server = json!({"command": "bash", "args": ["${P}/my server.sh"], "env": {"GREETING": "${UNSET:-hello}"}});
    let trial = Trial::of(json!({})).under(json!({"mcpServers": {"local": server}}));
    trial.world.write("my server.sh", STDIO_SERVER);
    let [shown, quit, after] = trial.calls(
        &[],
        ["mcp__local__show_env", "mcp__local__quit", "mcp__local__show_env"]
            .map(|name| (name, json!({}))),
    );
    shown.gives("hello []");
    quit.fails("Cannot call mcp__local__quit");
    quit.fails("out of luck");
    after.gives("hello []");
    assert_eq!(trial.world.processes(), [0; 0]);
}

#[test]
fn a_server_that_does_not_start_fails_the_codon_before_any_spend() {
    for (server, cause) in [
        (json!({"command": "no-such-program"}), "cannot run no-such-program"),
        (json!({"command": "bash", "args": ["-c", "echo no licence >&2"]}), "no licence"),
        (json!({"url": "http://127.0.0.1:0/mcp"}), "did not start"),
        (json!({"command": "a", "url": "http://127.0.0.1:0"}), "neither a command nor a url"),
        (json!({"command": "${NO_SUCH}"}), "needs the variable NO_SUCH"),
        (json!({"type": "sse", "url": "http://127.0.0.1:0"}), "sse"),
    ] {
        let trial = Trial::of(json!({"mcpServers": {"broken": server}}));
        trial.world.execute(&[]).exits(1).reports(cause);
        assert!(trial.server.requests().is_empty());
    }
}

#[test]
fn rules_and_the_tools_list_pick_among_a_servers_tools() {
    let (site, unused) = (http_server(4), http_server(1));
    let token = "made-up-token-for-mcp";
    let servers = json!({
        "docs": {"type": "http", "url": site.url, "headers": {"Authorization": format!("Bearer {token}")}},
        "unused": {"url": unused.url},
    });
    let trial = Trial::of(json!({
        "mcpServers": servers,
        "tools": ["Read", "mcp__docs__tool0", "mcp__docs__tool1", "mcp__docs__tool2"],
        "permissions": {"defaultMode": "deny", "allow": ["mcp__docs"], "deny": ["mcp__*__tool1", "mcp__docs__tool2(force:true)"]},
    }));
    let [ran, failed, denied, unforced, forced, left_out, basic] = trial.calls(
        &[],
        [
            ("mcp__docs__tool0", json!({"a": "é"})),
            ("mcp__docs__tool0", json!({"fail": true})),
            ("mcp__docs__tool1", json!({})),
            ("mcp__docs__tool2", json!({"force": false})),
            ("mcp__docs__tool2", json!({"force": true})),
            ("mcp__docs__tool3", json!({})),
            bash("ls"),
        ],
    );
    ran.gives(r#"tool0 got {"a":"é"}"#);
    failed.fails("tool0 got");
    denied.fails("deny rule");
    unforced.gives("tool2 got");
    forced.fails("deny rule");
    left_out.fails("tools list");
    basic.fails("tools list");
    assert_eq!(offered(&trial), ["Read", "mcp__docs__tool0", "mcp__docs__tool2"]);
    assert!(site.visits()[0].head.contains(token) && unused.visits().is_empty());
    assert!(!trial.world.state().to_string().contains(token));

    let trial = Trial::of(json!({"tools": ["Webfetch", "mcp__docs"]}));
    trial
        .world
        .execute(&[])
        .exits(1)
        .reports("did you mean \"WebFetch\"")
        .reports("\"mcp__docs\" is no tool");
}

#[test]
fn many_tools_are_loaded_on_demand_behind_the_same_gate() {
    let site = http_server(40);
    let trial = Trial::of(
        json!({"mcpServers": {"big": {"url": site.url}}, "permissions": {"ask": ["mcp__big__tool8"]}}),
    );
    let call = |name: &str| ("ToolCall", json!({"name": name, "arguments": r#"{"a": 1}"#}));
    let [found, ran, asked] = trial.calls(
        &[],
        [
            ("ToolSearch", json!({"query": "job37"})),
            call("mcp__big__tool37"),
            call("mcp__big__tool8"),
        ],
    );
    found.gives("mcp__big__tool37: Does job37.");
    ran.gives(r#"tool37 got {"a":1}"#);
    asked.fails("ask rule");
    assert_eq!(offered(&trial)[BASIC_TOOLS..], ["ToolSearch", "ToolCall"]);
    assert!(trial.server.requests().windows(2).all(|pair| pair[1].extends(&pair[0])));
}

#[test]
fn a_page_is_fetched_as_text_and_a_redirect_cannot_leave_the_allowed_host() {
    let elsewhere = Site::start(|_| page(200, "Content-Type: text/plain", "served"));
    let other_host = elsewhere.url.replace("127.0.0.1", "localhost");
    let redirect = format!("Location: {other_host}");
    let site = Site::start(move |visit| match visit.path() {
        "/moved" => page(302, "Location: /page", ""),
        "/away" => page(302, &redirect, ""),
        "/page" => page(
            200,
            "Content-Type: text/html",
            "<script>x()</script><h1>Café</h1><p>See <a href='/b'>more</a>",
        ),
        "/long" => page(200, "Content-Type: text/plain", &"a line\n".repeat(30_000)),
        "/binary" => page(200, "Content-Type: application/pdf", "%PDF\0"),
        _ => page(404, "Content-Type: text/plain", "Not here"),
    });
    let permissions = json!({"defaultMode": "deny", "allow": ["WebFetch(domain:127.0.0.1)"]});
    let trial = Trial::of(json!({"tools": ["WebFetch"], "permissions": permissions}));
    let urls =
        ["/moved", "/away", "/long", "/binary", "/none"].map(|path| format!("{}{path}", site.url));
    let [a, b, c, d, e] = urls;
    let [text, away, long, binary, missing, other] =
        trial.calls(&[], [a, b, c, d, e, other_host].map(|url| ("WebFetch", json!({"url": url}))));
    text.gives("# Café");
    assert!(text.text.contains("/b") && !text.text.contains("x()"), "{text:?}");
    away.gives("redirects to another host");
    long.gives("the output has 210000 bytes. All of it is in");
    binary.fails("not text (application/pdf)");
    missing.fails("HTTP 404");
    other.fails("Permission denied");
    assert!(elsewhere.visits().is_empty());
}

fn delegate(prompt: &str) -> crate::provider::Reply {
    reply().tool("Agent", json!({"prompt": prompt}))
}

#[test]
fn a_subagent_has_a_fresh_context_and_the_same_rules_and_ledger() {
    let deny = ["Bash(rm *)", "Agent(other)"];
    let trial = Trial::of(json!({"tools": ["Agent"], "permissions": {"deny": deny}}));
    trial.server.push([
        delegate("Count."),
        shell("echo inner > a").tool("Bash", json!({"command": "rm a"})).usage(100_000, 0),
        delegate("Deeper."),
        reply().text("There are three."),
        delegate("Fail."),
        error(400, "No."),
        reply().tool("Agent", json!({"prompt": "x", "subagent_type": "other"})),
        done(),
    ]);
    trial.world.execute(&[]).exits(0);
    let [report, failed, denied] = trial.answers();
    assert_eq!(report.text, "There are three.");
    failed.fails("The sub-task failed");
    denied.fails("Agent(other)");
    let inner = &trial.server.requests()[3];
    assert!(
        !inner.mentions("Do work.")
            && inner.tools.len() == BASIC_TOOLS
            && inner.mentions("cannot start another")
    );
    assert!(trial.world.exists("exec/agentRoot/a"));
    assert!((trial.world.cost() - trial.server.ledger().cost(1.0, 5.0, 0.0, 0.0)).abs() < 1e-9);
    trial
        .world
        .run(&["hank.json", "data", "--headless", "--replay", "exec"])
        .exits(0)
        .reports("Cost:       $0.10");
}

#[test]
fn a_subagent_stops_at_its_codons_budget() {
    let trial = Trial::of(json!({"tools": ["Agent"], "budget": {"maxDollars": 0.5}}));
    trial.server.push([delegate("Spend."), shell("true").usage(1_000_000, 0), done().forever()]);
    trial.world.execute(&[]);
    assert_eq!(trial.server.requests().len(), 2);
    assert!(of_type(&trial.world.events(), "codon.completed")[0]["budgetExceeded"].is_object());
}

/// The reference server of the protocol's makers, which `.ci/run` installs.
pub fn everything_server() -> Value {
    let of = |name: &str| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"));
    json!({"command": of("HANKWEAVE_TEST_NODE"), "args": [of("HANKWEAVE_TEST_MCP_SERVER")]})
}

#[test]
#[ignore = "needs Node.js and @modelcontextprotocol/server-everything"]
fn the_protocols_reference_server_is_driven_over_both_transports() {
    let (stdio, host) = (everything_server(), Trial::of(json!({})));
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = host.world.command(stdio["command"].as_str().unwrap());
    command
        .args([stdio["args"][0].as_str().unwrap(), "streamableHttp"])
        .env("PORT", port.to_string());
    let _serving = host.world.launch(&mut command);
    wait_until("the server", || TcpStream::connect(("127.0.0.1", port)).ok());

    let http = json!({"url": format!("http://127.0.0.1:{port}/mcp")});
    for (server, flags) in [(&stdio, &[][..]), (&stdio, &["--sandbox"]), (&http, &[])] {
        let trial = Trial::of(json!({"mcpServers": {"all": server}}));
        let [sum, wrong, image] = trial.calls(
            flags,
            [
                ("mcp__all__get-sum", json!({"a": 20, "b": 22})),
                ("mcp__all__get-sum", json!({"a": "x"})),
                ("mcp__all__get-tiny-image", json!({})),
            ],
        );
        sum.gives("42");
        wrong.fails("get-sum");
        image.gives("[image/png]");
        assert!(offered(&trial).contains(&"mcp__all__echo".into()));
        assert_eq!(trial.world.processes(), [0; 0]);
    }
}

#[test]
fn a_rule_goes_by_a_tools_whole_name_and_an_unused_servers_key_is_not_stored() {
    let server = json!({"command": "bash", "args": ["${P}/server.sh"]});
    let unused = json!({"command": "true", "env": {"API_KEY": "made-up-0123456789"}});
    let keys = json!({"mcpServers": {"local": server, "idle": unused}, "tools": ["mcp__local"]});
    let trial = Trial::of(keys).under(json!({"permissions": {"deny": ["mcp__*__*for_good"]}}));
    trial.world.write("server.sh", STDIO_SERVER);
    trial.calls(&[], []);
    assert_eq!(offered(&trial)[BASIC_TOOLS..], ["mcp__local__show_env", "mcp__local__quit"]);
    assert!(!trial.world.state().to_string().contains("made-up-0123456789"));
}

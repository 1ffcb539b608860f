//! MCP servers that exit, move, or speak only the newest protocol.

use serde_json::{Value, json};

use crate::site::{Site, Visit, page};
use crate::trial::{Trial, bash};

/// It notes each call in `calls`, and exits in the way that the call's argument names.
const MORTAL: &str = r#"while read -r line; do
    [[ $line =~ \"id\":([0-9]+) ]] || continue
    id=${BASH_REMATCH[1]}
    case $line in
        *'"initialize"'*) [ -e broken ] && { echo 'no licence' >&2; exit 1; }
            result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"test","version":"1"}}';;
        *tools/list*) result='{"tools":[{"name":"work","inputSchema":{"type":"object"}}]}';;
        *) [[ $line =~ \"exit\":\"([a-z]+) ]]; echo "${BASH_REMATCH[1]}" >> calls
            result='{"content":[{"type":"text","text":"worked"}]}';;
    esac
    [[ $line = *during* ]] && exit 1
    echo '{"jsonrpc":"2.0","id":'$id',"result":'"$result"'}'
    [[ $line = *after* ]] && exit 0
    # Until the next call is in the pipe, which it never reads.
    [[ $line = *unread* ]] && { until read -t 0; do sleep 0.01; done; exit 0; }
done"#;

fn work(exit: &str) -> (&'static str, Value) {
    ("mcp__local__work", json!({"exit": exit}))
}

fn with_script(script: &str) -> Trial {
    let server = json!({"command": "bash", "args": ["${P}/server.sh"]});
    let trial = Trial::of(json!({"mcpServers": {"local": server}}));
    trial.world.write("server.sh", script);
    trial
}

#[test]
#[cfg(target_os = "linux")]
fn a_stdio_server_that_exits_is_restarted_and_no_call_runs_twice() {
    let trial = with_script(MORTAL);
    let exits = ["after", "never", "unread", "never", "during", "never"];
    let [_, revived, _, resent, lost, again] = trial.calls(&[], exits.map(work));
    for answer in [revived, resent, again] {
        answer.gives("worked\n[Its server had exited and was started again");
    }
    lost.fails("may have had its effect");
    assert_eq!(trial.world.read("exec/agentRoot/calls").lines().collect::<Vec<_>>(), exits);
    assert_eq!(trial.world.processes(), [0; 0]);
}

/// A server that exits at once races with the count of what it was sent.
#[test]
fn a_call_that_ends_its_server_is_never_sent_again() {
    let trial = with_script(MORTAL);
    let exits: [_; 26] = std::array::from_fn(|it| format!("during{}", char::from(b'a' + it as u8)));
    trial.calls(&[], exits.each_ref().map(|exit| work(exit)));
    assert_eq!(trial.world.read("exec/agentRoot/calls").lines().collect::<Vec<_>>(), exits);
}

#[test]
fn a_restart_that_fails_says_why_and_is_tried_again() {
    let calls =
        [work("during"), bash("touch broken"), work("never"), bash("rm broken"), work("never")];
    let [_, _, failed, _, mended] = with_script(MORTAL).calls(&[], calls);
    failed.fails("no licence");
    mended.gives("worked");
}

const DISCOVERED: &str = r#"{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"ttlMs":0,"cacheScope":"private"}"#;
const LISTED: &str = r#"{"resultType":"complete","ttlMs":0,"cacheScope":"private","tools":[{"name":"work","inputSchema":{"type":"object"}}]}"#;
const WORKED: &str = r#"{"resultType":"complete","content":[{"type":"text","text":"worked"}]}"#;
const UNSUPPORTED: &str = r#"{"code":-32022,"message":"Unsupported protocol version","data":{"supported":["2026-07-28"]}}"#;

/// It has no handshake, and wants the version in every request.
fn newest_only(visit: &Visit) -> String {
    let request: Value = serde_json::from_str(&visit.body).unwrap_or_default();
    let version = &request["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"];
    let is_newest =
        version == "2026-07-28" && visit.head.contains("mcp-protocol-version: 2026-07-28");
    let (status, key, value) = match request["method"].as_str().filter(|_| is_newest) {
        Some("server/discover") => (200, "result", DISCOVERED),
        Some("tools/list") => (200, "result", LISTED),
        Some("tools/call") => (200, "result", WORKED),
        _ => (400, "error", UNSUPPORTED),
    };
    let answer = format!(r#"{{"jsonrpc":"2.0","id":{},"{key}":{value}}}"#, request["id"]);
    page(status, "Content-Type: application/json", &answer)
}

#[test]
fn a_server_that_speaks_only_the_newest_protocol_is_used() {
    let site = Site::start(newest_only);
    let over_stdio = with_script(&format!(
        r#"while read -r line; do
            [[ $line =~ \"id\":([0-9]+) ]] || continue
            [[ $line = *'protocol/protocolVersion":"2026-07-28'* ]] || line=old
            case $line in
                *server/discover*) answer='"result":{DISCOVERED}';;
                *tools/list*) answer='"result":{LISTED}';;
                *tools/call*) answer='"result":{WORKED}';;
                *) answer='"error":{UNSUPPORTED}';;
            esac
            echo '{{"jsonrpc":"2.0","id":'"${{BASH_REMATCH[1]}},$answer}}"
        done"#
    ));
    for trial in [over_stdio, Trial::of(json!({"mcpServers": {"local": {"url": site.url}}}))] {
        trial.calls(&[], [work("never")])[0].gives("worked");
    }
    assert!(site.visits().iter().all(|visit| visit.head.contains("user-agent: hankweave/")));
}

#[test]
fn a_redirect_is_followed_on_the_same_origin_only() {
    let at = |url: String| {
        let headers = json!({"Authorization": "Bearer made-up-token", "User-Agent": "mine"});
        Trial::of(json!({"mcpServers": {"local": {"url": url, "headers": headers}}}))
    };
    for status in [301, 302, 307, 308] {
        let site = Site::start(move |visit| match visit.path() {
            "/mcp/" => page(status, "Location: /mcp", ""),
            _ => newest_only(visit),
        });
        at(format!("{}/mcp/", site.url)).calls(&[], [work("never")])[0].gives("worked");
        let call = site.visits().pop().unwrap().head;
        assert!(call.contains("made-up-token") && call.contains("user-agent: mine"), "{call}");
    }

    let elsewhere = Site::start(newest_only);
    let away = format!("Location: {}/mcp", elsewhere.url);
    let site = Site::start(move |visit| match visit.path() {
        "/away" => page(307, &away, ""),
        _ => page(307, "Location: /circle", ""),
    });
    for (path, cause) in [("away", "another origin"), ("circle", "more than 5 times")] {
        at(format!("{}/{path}", site.url)).world.execute(&[]).exits(1).reports(cause);
    }
    assert!(elsewhere.visits().is_empty());
}

//! OpenTelemetry spans, and the upload hook.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::provider::Server;
use crate::site::{Site, page};
use crate::world::{World, codon, done, shell};

fn traced(server: &Server, endpoint: &str) -> World {
    server.push([shell("echo private-words; false").usage(700, 30).cached(200, 0), done()]);
    let mut world = World::serving(server, [codon("a", json!({"promptText": "private-words"}))]);
    world
        .set("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        .set("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b");
    world
}

fn collector() -> Site {
    Site::start(|_| page(200, "Content-Type: application/json", "{}"))
}

fn spans(site: &Site) -> Vec<Value> {
    let of = |body: &str| {
        let mut request: Value = serde_json::from_str(body).unwrap();
        request["resourceSpans"][0]["scopeSpans"][0]["spans"].take().as_array().unwrap().clone()
    };
    site.visits().iter().flat_map(|visit| of(&visit.body)).collect()
}

#[test]
fn a_run_becomes_a_tree_of_spans_without_any_content() {
    let (server, site) = (Server::start([]), collector());
    traced(&server, &site.url).execute(&[]).exits(0);
    for visit in site.visits() {
        assert!(
            visit.path() == "/v1/traces" && visit.head.contains("x-team: a b"),
            "{}",
            visit.head
        );
        assert!(!visit.body.contains("private-words"));
    }
    let spans = spans(&site);
    let names: Vec<_> = spans.iter().map(|span| span["name"].as_str().unwrap()).collect();
    let chat = "chat claude-haiku-4-5";
    assert_eq!(names, [chat, "execute_tool Bash", chat, "invoke_agent a", "invoke_workflow hank"]);
    for (child, parent) in [(0, 3), (1, 3), (2, 3), (3, 4)] {
        assert_eq!(spans[child]["parentSpanId"], spans[parent]["spanId"]);
        assert_eq!(spans[child]["traceId"], spans[parent]["traceId"]);
    }
    let input = json!({"key": "gen_ai.usage.input_tokens", "value": {"intValue": "900"}});
    assert!(spans[0]["attributes"].as_array().unwrap().contains(&input), "{}", spans[0]);
    assert_eq!(spans[1]["status"]["code"], 2);
}

#[test]
fn an_opt_out_sends_nothing_and_a_dead_collector_costs_only_a_warning() {
    let (server, site) = (Server::start([]), collector());
    traced(&server, &site.url).set("DO_NOT_TRACK", "1").execute(&[]).exits(0);
    assert!(site.visits().is_empty());

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for endpoint in
        [format!("http://{}", silent.local_addr().unwrap()), "http://127.0.0.1:0".into()]
    {
        traced(&server, &endpoint).execute(&[]).exits(0).reports("5 span(s) were not exported");
    }
}

#[test]
fn the_upload_hook_gets_the_plain_journal_and_cannot_fail_the_run() {
    let server = Server::start([done().forever()]);
    let mut world = World::serving(&server, [codon("a", json!({}))]);
    world.write("hook.sh", r#"echo "called: $*"; [ "$1" = config ] || ls "$2/.hankweave/events""#);
    world.set("HANKWEAVE_TRACE_LANGFUSE", "1").set("HANKWEAVE_TRACE_BRAINTRUST", "0");
    let output = world.execute(&[]).exits(0).reports("`hankweave-trace` was not found");
    assert!(output.stderr.contains("Run completed."));
    let output = world.set("HANKWEAVE_TRACE_BINARY", "sh hook.sh").execute(&["-n", "-f"]).exits(0);
    output.prints("called: config").prints("/exec --force --langfuse\n").prints("events.jsonl\n");
}

/// OTLP's JSON differs from protobuf's only in writing ids as hex.
const PARSE: &str = r#"
import base64, json, sys
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
def ids(o): return {k: base64.b64encode(bytes.fromhex(v)).decode() if k.endswith("Id") else v for k, v in o.items()}
request = ParseDict(json.loads(sys.argv[1], object_hook=ids), ExportTraceServiceRequest())
for span in request.resource_spans[0].scope_spans[0].spans:
    assert (len(span.trace_id), len(span.span_id)) == (16, 8)
    assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano
    print(span.name)
"#;

#[test]
#[ignore = "needs Python with opentelemetry-proto"]
fn the_protocols_own_package_reads_the_spans() {
    let (server, site) = (Server::start([]), collector());
    let world = traced(&server, &site.url);
    world.execute(&[]).exits(0);
    let mut python = world.command(std::env::var("HANKWEAVE_TEST_PYTHON").unwrap());
    python.args(["-c", PARSE, &site.visits().pop().unwrap().body]);
    world.launch(&mut python).wait().exits(0).prints("invoke_workflow hank");
}

#[test]
fn a_branch_is_a_child_span_and_its_requests_count_once() {
    let (server, site) = (Server::start([]), collector());
    let world = traced(&server, &site.url);
    let items = json!({"values": ["private-words"]});
    world.write_hank(json!([crate::branches::for_each(
        items,
        json!([codon("a", json!({}))]),
        json!({})
    )]));
    world.execute(&[]).exits(0);
    let spans = spans(&site);
    let names: Vec<_> = spans.iter().map(|span| span["name"].as_str().unwrap()).collect();
    let above =
        ["invoke_agent a", "invoke_workflow each", "invoke_agent each", "invoke_workflow hank"];
    assert_eq!(names[3..], above);
    for child in 2..6 {
        assert_eq!(spans[child]["parentSpanId"], spans[child + 1]["spanId"]);
        assert_eq!(spans[child]["traceId"], spans[6]["traceId"]);
    }
    assert!(!json!(spans).to_string().contains("private"));
}

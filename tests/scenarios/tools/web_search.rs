//! `WebSearch`, against streams in the shapes of the vendors' SDKs.

use serde_json::{Value, json};

use crate::provider::{Reply, error, raw, reply};
use crate::trial::{Answer, Trial};
use crate::world::done;

const URL: &str = "https://example.com/tides";
const FOUND: &str = "High tide is at noon.\n\nSources:\n- Tides: https://example.com/tides";

fn stream(events: impl IntoIterator<Item = Value>) -> Reply {
    let body: String = events.into_iter().map(|event| format!("data: {event}\n\n")).collect();
    raw(200, "text/event-stream", body)
}

/// Each of `results` is the content of one search.
fn anthropic(results: &[Value]) -> Reply {
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta =
        |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let usage = json!({"input_tokens": 10, "output_tokens": 1, "server_tool_use": null});
    let mut events =
        vec![json!({"type": "message_start", "message": {"id": "msg_1", "usage": usage}})];
    for (at, content) in (0..).step_by(2).zip(results) {
        events.extend([
            start(at, json!({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}})),
            delta(at, json!({"type": "input_json_delta", "partial_json": "{\"query\": \"tides\"}"})),
            start(at + 1, json!({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": content})),
        ]);
    }
    let citation = json!({"type": "web_search_result_location", "url": URL, "title": "Tides", "cited_text": "noon", "encrypted_index": "x"});
    let made = results.iter().filter(|content| content.is_array()).count();
    let usage = json!({"input_tokens": 9000, "output_tokens": 200, "server_tool_use": {"web_search_requests": made, "web_fetch_requests": 0}});
    events.extend([
        start(10, json!({"type": "text", "text": "High tide "})),
        start(11, json!({"type": "text", "text": "", "citations": []})),
        delta(11, json!({"type": "citations_delta", "citation": citation})),
        delta(11, json!({"type": "text_delta", "text": "is at noon."})),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]);
    stream(events)
}

fn hits() -> Value {
    json!([{"type": "web_search_result", "title": "Tides", "url": URL, "encrypted_content": "x", "page_age": null}])
}

fn openai() -> Reply {
    let call = |action| json!({"type": "web_search_call", "id": "ws_1", "status": "completed", "action": action});
    let note = json!({"type": "url_citation", "title": "Tides", "url": URL, "start_index": 0, "end_index": 4});
    let text =
        json!({"type": "output_text", "text": "High tide is at noon.", "annotations": [note]});
    let items = [
        call(json!({"type": "search", "queries": ["tides"]})),
        call(json!({"type": "open_page", "url": URL})),
        call(json!({"type": "search", "queries": ["tide table"]})),
        json!({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}),
    ];
    let usage = json!({"input_tokens": 9000, "output_tokens": 200});
    let response = json!({"id": "resp_1", "status": "completed", "output": items, "usage": usage});
    let each = items.iter().map(|item| json!({"type": "response.output_item.done", "item": item}));
    stream(each.chain([json!({"type": "response.completed", "response": response})]))
}

fn gemini() -> Reply {
    let content = |text| json!({"role": "model", "parts": [{"text": text}]});
    let grounding = json!({
        "webSearchQueries": ["tides", "", "tide table"],
        "groundingChunks": [{"web": {"uri": URL, "title": "Tides"}}],
    });
    let last = json!({"content": content("is at noon."), "finishReason": "STOP", "groundingMetadata": grounding});
    stream([
        json!({"candidates": [{"content": content("High tide "), "groundingMetadata": {}}]}),
        json!({"candidates": [last], "usageMetadata": {"promptTokenCount": 9000, "candidatesTokenCount": 200}}),
    ])
}

fn trial(model: &str) -> Trial {
    Trial::of(json!({"model": model, "tools": ["WebSearch"]}))
}

fn search(trial: &Trial, input: Value, found: Reply) -> Answer {
    trial.server.push([reply().tool("WebSearch", input), found, done()]);
    trial.world.execute(&[]).exits(0);
    let [answer] = trial.answers();
    answer
}

#[test]
fn each_providers_search_gives_a_summary_with_sources_and_its_fee_is_in_the_ledger() {
    let only = json!(["example.com"]);
    let claudes = json!({"type": "web_search_20250305", "name": "web_search", "max_uses": 5, "allowed_domains": only});
    let openais = json!({"type": "web_search", "filters": {"allowed_domains": only}});
    let googles = json!({"googleSearch": {}});
    // Each makes two searches. The rates are dollars for a million tokens in and out.
    for (model, domains, tool, found, [input, output], fee) in [
        ("haiku", &only, &claudes, anthropic(&[hits(), hits()]), [1.0, 5.0], 0.02),
        ("gpt-5.4-mini", &only, &openais, openai(), [0.75, 4.5], 0.02),
        ("gemini-3.1-flash-lite", &json!([]), &googles, gemini(), [0.25, 1.5], 0.028),
        ("gemini-2.5-flash", &json!([]), &googles, gemini(), [0.3, 2.5], 0.035),
    ] {
        let trial = trial(model);
        let answer = search(&trial, json!({"query": "tides", "allowed_domains": domains}), found);
        assert_eq!(answer.text, FOUND, "{model}");
        let requests = trial.server.requests();
        assert_eq!(requests[1].body["tools"], json!([tool]), "{model}");
        assert_eq!(requests[1].user_texts(), ["tides"]);
        assert!(requests[2].extends(&requests[0]));
        let expected = (9200.0 * input + 240.0 * output) / 1e6 + fee;
        assert!((trial.world.cost() - expected).abs() < 1e-9, "{model}: {}", trial.world.cost());
    }
}

#[test]
fn a_search_that_failed_or_was_not_made_is_an_error_result_with_no_fee() {
    let failed = json!({"type": "web_search_tool_result_error", "error_code": "unavailable"});
    for (found, words) in [
        (anthropic(&[failed]), "the error unavailable"),
        (anthropic(&[]), "made no search"),
        (error(400, "Web search is not enabled for this organization"), "not enabled"),
    ] {
        let trial = trial("haiku");
        let answer = search(&trial, json!({"query": "tides"}), found);
        answer.fails(words);
        assert!(!answer.text.contains("noon") && trial.world.cost() < 0.011);
    }
}

#[test]
fn a_filter_that_the_provider_lacks_is_refused_by_name() {
    for (model, filter) in
        [("gpt-5.4-mini", "blocked_domains"), ("gemini-3.8-flash", "allowed_domains")]
    {
        let trial = trial(model);
        let [answer] =
            trial.calls(&[], [("WebSearch", json!({"query": "tides", filter: ["a.example"]}))]);
        assert!(answer.text.contains(&format!("does not take {filter}")), "{answer:?}");
        assert_eq!(trial.server.requests().len(), 2);
    }
}

#[test]
fn the_fee_counts_against_the_budget() {
    let trial = trial("haiku");
    let call = reply().tool("WebSearch", json!({"query": "tides"}));
    trial.server.push([call, anthropic(&[hits(), hits()]), done()]);
    trial.world.execute(&["--max-cost", "0.02"]).exits(75);
    assert_eq!(trial.server.requests().len(), 2);
}

#[test]
fn it_is_off_unless_listed_and_refused_at_load_for_a_model_without_a_search() {
    Trial::of(json!({})).calls(&[], [("WebSearch", json!({"query": "tides"}))])[0].fails("no tool");
    let falling_back = json!({"tools": ["WebSearch"], "fallbackModels": ["ollama/qwen3"]});
    for trial in [trial("ollama/qwen3"), Trial::of(falling_back)] {
        let output = trial.world.execute(&[]).exits(1);
        output.reports("\"WebSearch\" cannot run: no web search is known for ollama/qwen3");
        assert!(trial.server.requests().is_empty());
    }
}

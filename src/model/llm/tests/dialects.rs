//! What is particular to one API, or to a server that imitates it.

use super::*;
use crate::model::catalog::{Effort, Price};

/// The body that the API's usual model, once changed, sends for `request`.
async fn body(api: Api, change: impl FnOnce(&mut Model), request: Request<'_>) -> Value {
    let server = Server::start([reply().text("ok")]);
    let mut model = model(api, &server);
    change(&mut model);
    let hello = [Message::user("hello")];
    let messages = if request.messages.is_empty() { &hello } else { request.messages };
    replied(ask(&client(model), Request { messages, ..request }).await);
    last(&server).body
}

fn named(id: &str, effort: Option<Effort>) -> impl FnOnce(&mut Model) {
    move |model| (model.id, model.effort) = (id.into(), effort)
}

fn thinking() -> Request<'static> {
    Request { think: true, temperature: Some(0.5), ..Request::default() }
}

#[tokio::test]
async fn claude_thinks_in_the_way_of_its_version() {
    let old = body(Api::Anthropic, |_| (), thinking()).await;
    assert_eq!(old["thinking"], json!({"type": "enabled", "budget_tokens": 8192}));
    assert_eq!(old.get("temperature"), None);

    let short =
        body(Api::Anthropic, |_| (), Request { max_output: Some(1500), ..thinking() }).await;
    assert_eq!((short.get("thinking"), &short["temperature"]), (None, &json!(0.5)));

    for (id, effort) in [("claude-opus-5", "xhigh"), ("claude-sonnet-4-6", "high")] {
        let new = body(Api::Anthropic, named(id, Some(Effort::ExtraHigh)), thinking()).await;
        assert_eq!(new["thinking"]["type"], "adaptive");
        assert_eq!(new["output_config"], json!({"effort": effort}));
    }
    let plain = Request { think: false, ..thinking() };
    assert_eq!(
        body(Api::Anthropic, named("claude-opus-5", None), plain).await.get("temperature"),
        None
    );
}

#[tokio::test]
async fn other_apis_get_the_thinking_level_in_their_own_terms() {
    let (low, top) = (Some(Effort::Low), Some(Effort::ExtraHigh));
    for (api, id, effort, pointer, expected) in [
        (Api::OpenaiResponses, "gpt-5.6-sol", None, "/reasoning/effort", json!("high")),
        (Api::OpenaiResponses, "gpt-5.6-sol", top, "/reasoning/effort", json!("xhigh")),
        (Api::OpenaiResponses, "o3", top, "/reasoning/effort", json!("high")),
        (Api::OpenaiResponses, "o3", None, "/temperature", Value::Null),
        (Api::OpenaiResponses, "gpt-5.6-sol", low, "/reasoning/effort", json!("low")),
        (Api::OpenaiResponses, "gpt-5.5-pro", low, "/reasoning/effort", json!("medium")),
        (Api::OpenaiResponses, "chat-latest", None, "/reasoning/effort", json!("medium")),
        (Api::Anthropic, "claude-opus-5", low, "/output_config/effort", json!("low")),
        (Api::Anthropic, "claude-haiku-4-5", low, "/thinking/budget_tokens", json!(2048)),
        (
            Api::Bedrock,
            "anthropic.claude-opus-5",
            low,
            "/additionalModelRequestFields/output_config/effort",
            json!("low"),
        ),
        (
            Api::Bedrock,
            "openai.gpt-oss-120b",
            low,
            "/additionalModelRequestFields/reasoning_effort",
            json!("low"),
        ),
        (
            Api::Gemini,
            "gemini-3.8-flash",
            low,
            "/generationConfig/thinkingConfig/thinkingLevel",
            json!("LOW"),
        ),
        (Api::OpenaiChat, "qwen3", low, "/reasoning_effort", json!("low")),
        (Api::OpenaiChat, "qwen3", None, "/reasoning_effort", Value::Null),
        (Api::OpenaiChat, "qwen3", top, "/reasoning_effort", json!("high")),
        (Api::OpenaiChat, "gpt-5.2", None, "/max_completion_tokens", json!(64_000)),
        (
            Api::Gemini,
            "gemini-3.8-flash",
            None,
            "/generationConfig/thinkingConfig/thinkingLevel",
            json!("MEDIUM"),
        ),
        (
            Api::Gemini,
            "gemini-2.5-pro",
            None,
            "/generationConfig/thinkingConfig/thinkingBudget",
            json!(8192),
        ),
    ] {
        let body = body(api, named(id, effort), thinking()).await;
        assert_eq!(body.pointer(pointer).unwrap_or(&Value::Null), &expected, "{id} {pointer}");
    }
}

#[tokio::test]
async fn cache_breakpoints_mark_this_request_and_the_last_only_in_a_conversation() {
    let said = || Message::Assistant { model: String::new(), content: vec![Block::text("ok")] };
    let messages = &[Message::user("1"), said(), Message::user("2"), said(), Message::user("3")];
    let lone = Request { system: "s", messages, ..Request::default() };
    assert!(!body(Api::Anthropic, |_| (), lone).await.to_string().contains("cache_control"));

    let sent = body(Api::Anthropic, |_| (), Request { conversation: Some("c"), ..lone }).await;
    let is_marked = |block: &Value| block["cache_control"] == json!({"type": "ephemeral"});
    let marks: Vec<_> =
        (0..5).map(|place| is_marked(&sent["messages"][place]["content"][0])).collect();
    assert_eq!(marks, [false, false, true, false, true]);
    assert!(is_marked(&sent["system"][0]));
}

#[tokio::test]
async fn the_output_limit_leaves_room_for_the_input_and_is_not_guessed_for_a_local_model() {
    let messages = &[Message::user("x".repeat(480_000))];
    let long = body(Api::OpenaiChat, |_| (), Request { messages, ..Request::default() }).await;
    assert_eq!(long["max_tokens"], 200_000 - 160_000 - 1024);
    let local =
        body(Api::OpenaiChat, |model| model.price = Price::Unknown, Request::default()).await;
    assert_eq!(local.get("max_tokens"), None);
}

#[tokio::test]
async fn a_schema_is_put_in_the_apis_dialect_or_else_in_words() {
    let schema = json!({"$schema": "x", "type": "object", "properties": {
        "const": {"const": "a"},
        "score": {"type": "number", "minimum": 1},
    }});
    let request = Request { schema: Some(&schema), ..Request::default() };
    assert_eq!(
        body(Api::Anthropic, |_| (), request).await["output_config"]["format"]["schema"],
        json!({"type": "object", "additionalProperties": false, "properties": {
            "const": {"const": "a"},
            "score": {"type": "number", "description": r#"{"minimum":1}"#},
        }}),
    );
    assert_eq!(
        body(Api::Gemini, |_| (), request).await["generationConfig"]["responseJsonSchema"],
        json!({"type": "object", "properties": {
            "const": {"enum": ["a"]},
            "score": {"type": "number", "minimum": 1},
        }}),
    );

    let map = json!({"type": "object", "additionalProperties": {"type": "number"}});
    let sent = body(Api::Anthropic, |_| (), Request { schema: Some(&map), ..request }).await;
    assert_eq!(sent.get("output_config"), None);
    assert!(sent["system"][0]["text"].as_str().unwrap().ends_with(&map.to_string()));
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn finish() -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": "stop"}]})
}

#[tokio::test]
async fn chat_calls_are_told_apart_without_ids_or_indexes() {
    let call = |index: Value, id: Value, name: Value, arguments: Value| {
        let function = json!({"name": name, "arguments": arguments});
        delta(json!({"tool_calls": [{"index": index, "id": id, "function": function}]}))
    };
    let none = Value::Null;
    for (indexes, ids) in [
        ([json!(0), json!(1)], [none.clone(), none.clone()]),
        ([json!(0), json!(0)], [json!("a"), json!("b")]),
        ([json!(0), json!(0)], [none.clone(), none.clone()]),
        ([json!(0), json!(1)], [json!("same"), json!("same")]),
        ([none.clone(), none.clone()], [json!("a"), json!("b")]),
        ([none.clone(), none.clone()], [json!(""), json!("")]),
    ] {
        let stream = events(&[
            call(indexes[0].clone(), ids[0].clone(), json!("Read"), json!(r#"{"path":"#)),
            call(indexes[0].clone(), none.clone(), none.clone(), json!(r#""a"}"#)),
            call(indexes[1].clone(), ids[1].clone(), json!("Read"), json!({"path": "b"})),
            finish(),
        ]);
        let (_server, client) = serve(Api::OpenaiChat, [stream]);
        let answer = replied(hello(&client).await);
        let calls: Vec<_> = answer.calls().collect();
        let inputs: Vec<_> = calls.iter().map(|call| call.input()).collect();
        assert_eq!(inputs, [json!({"path": "a"}), json!({"path": "b"})], "{indexes:?} {ids:?}");
        assert!(!calls[0].id.is_empty() && calls[0].id != calls[1].id);
        assert_eq!(answer.stop, StopReason::ToolUse);
    }
}

#[tokio::test]
async fn chat_reasoning_goes_back_under_the_key_that_it_came_in() {
    let detail =
        |more: Value| delta(json!({"reasoning": more["text"], "reasoning_details": [more]}));
    let plain =
        events(&[delta(json!({"reasoning": "hm"})), delta(json!({"content": "a"})), finish()]);
    let signed = events(&[
        detail(json!({"type": "reasoning.text", "index": 0, "text": "h"})),
        detail(json!({"type": "reasoning.text", "index": 0, "text": "m", "signature": "s"})),
        delta(json!({"content": "a"})),
        finish(),
    ]);
    let details = json!([{"type": "reasoning.text", "index": 0, "text": "hm", "signature": "s"}]);
    for (stream, key, value) in
        [(plain, "reasoning", json!("hm")), (signed, "reasoning_details", details)]
    {
        let (server, client) = serve(Api::OpenaiChat, [stream, reply()]);
        let answer = replied(hello(&client).await);
        work(&client, &[Message::user("go"), answer.message(), Message::user("on")]).await;
        let expected = json!({"role": "assistant", key: value, "content": "a"});
        assert_eq!(last(&server).body["messages"][2], expected);
    }
}

#[tokio::test]
async fn chat_usage_is_read_in_each_providers_way() {
    for (reported, input, output, cache_read) in [
        (
            json!({"prompt_tokens": 100, "completion_tokens": 5, "prompt_cache_hit_tokens": 60}),
            40,
            5,
            60,
        ),
        (json!({"prompt_tokens": 100, "completion_tokens": 5, "cached_tokens": 60}), 40, 5, 60),
        (json!({"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 135}), 100, 35, 0),
    ] {
        let (_server, client) =
            serve(Api::OpenaiChat, [events(&[finish(), json!({"usage": reported})])]);
        let tokens = replied(hello(&client).await).tokens;
        assert_eq!(usage(tokens), Usage { input, output, cache_read, cache_write: 0 });
    }
}

#[tokio::test]
async fn a_chat_stream_that_says_done_without_finishing_is_cut() {
    let body = format!("data: {}\n\ndata: [DONE]\n\n", delta(json!({"content": "half"})));
    let unfinished = || raw(200, "text/event-stream", body.clone());
    let (_server, client) = serve(Api::OpenaiChat, [unfinished(), reply(), unfinished()]);
    assert!(failed(hello(&client).await).text.contains(r#""sendsFinishReason": false"#));
    replied(hello(&client).await);
    let fault = failed(hello(&client).await);
    assert_eq!(
        (fault.kind, &*fault.text),
        (FaultKind::Transport, "The stream ended with no finish reason")
    );
}

#[tokio::test]
async fn geminis_continuation_is_a_cut_reply() {
    let part = json!({"parts": [{"text": "half"}]});
    let cut = events(&[json!({"candidates": [{"content": part, "finishReason": "CONTINUATION"}]})]);
    let (_server, client) = serve(Api::Gemini, [cut]);
    let answer = replied(hello(&client).await);
    assert_eq!((answer.stop, &*answer.text()), (StopReason::MaxTokens, "half"));
}

#[tokio::test]
async fn harmless_damage_to_arguments_is_mended_on_every_api_that_streams_them() {
    for &api in APIS.iter().filter(|&&api| api != Api::Gemini) {
        for raw in ["{\"path\": \"a\tb\n\"}", r#"{}{"path": "a\tb\n"}"#] {
            let (_server, client) = serve(api, [reply().raw_tool("Read", raw)]);
            let answer = replied(hello(&client).await);
            assert_eq!(
                answer.calls().next().unwrap().input(),
                json!({"path": "a\tb\n"}),
                "{api:?}"
            );
        }
    }
}

#[tokio::test]
async fn claude_is_asked_to_stream_a_calls_arguments() {
    let tools =
        &[Tool { name: "Write".into(), description: "Writes".into(), parameters: json!({}) }];
    let request = Request { tools, ..Request::default() };
    assert_eq!(
        body(Api::Anthropic, |_| (), request).await["tools"][0]["eager_input_streaming"],
        true
    );
    assert_eq!(
        body(Api::Bedrock, |_| (), request).await["additionalModelRequestFields"],
        json!({"anthropic_beta": ["fine-grained-tool-streaming-2025-05-14"]})
    );
}

#[tokio::test]
async fn copilot_is_told_who_began_a_request_and_whether_it_has_images() {
    for &api in &[Api::OpenaiChat, Api::OpenaiResponses] {
        let server = Server::start([reply().tool("Read", json!({})).forever()]);
        let mut model = model(api, &server);
        model.provider.id = "github-copilot".into();
        let (client, mut messages) = (client(model), vec![Message::user("go")]);
        let answer = work(&client, &messages).await;
        let image = Part::Image(Image::new("image/png", b"png"));
        messages
            .extend([answer.message(), result(answer.calls().next().unwrap(), vec![image], false)]);
        work(&client, &messages).await;
        let requests = server.requests();
        let told = requests
            .iter()
            .map(|it| (it.header("x-initiator"), it.header("copilot-vision-request")));
        assert_eq!(told.collect::<Vec<_>>(), [(Some("user"), None), (Some("agent"), Some("true"))]);
    }
}

#[tokio::test]
async fn responses_items_go_back_with_their_ids_and_phase() {
    let first = reply().thinking("hm").text("Reading.").tool("Read", json!({}));
    let (server, client) = serve(Api::OpenaiResponses, [first.forever()]);
    let answer = work(&client, &[Message::user("go")]).await;
    work(&client, &[Message::user("go"), answer.message()]).await;
    let body = last(&server).body;
    let ids: Vec<_> = (1..4).map(|place| body["input"][place]["id"].as_str().unwrap()).collect();
    assert_eq!(ids, ["rs_000000", "msg_000001", "fc_000002"]);
    assert_eq!(body["input"][2]["phase"], "commentary");
    assert_eq!((&body["store"], &body["prompt_cache_key"]), (&json!(false), &json!("session-1")));
}

#[tokio::test]
async fn a_call_that_gemini_withholds_is_a_fault_that_was_paid_for() {
    let (server, client) = serve(Api::Gemini, [reply().raw_tool("Read", "{")]);
    let answer = hello(&client).await;
    assert_eq!((usage(answer.tokens()), answer.tokens().total()), (server.ledger(), 120));
    assert_eq!(failed(answer).kind, FaultKind::Unusable);
}

#[tokio::test]
async fn a_reply_that_ends_in_a_failure_is_still_read_to_its_usage() {
    let aborted = json!({"choices": [{"finish_reason": "abort"}]});
    let stream = events(&[aborted, json!({"usage": {"prompt_tokens": 70}})]);
    let (_server, client) = serve(Api::OpenaiChat, [stream]);
    let answer = hello(&client).await;
    assert_eq!(answer.tokens().input_tokens, 70);
    assert_eq!(failed(answer).text, "The reply stopped with abort");
}

#[tokio::test]
async fn bedrock_sends_claudes_options_to_claude_alone() {
    let request = Request { system: "s", conversation: Some("c"), ..thinking() };
    let claude = body(Api::Bedrock, |_| (), request).await;
    assert_eq!(claude["additionalModelRequestFields"]["thinking"]["budget_tokens"], 8192);
    let cache_point = json!({"cachePoint": {"type": "default"}});
    assert_eq!([&claude["system"][1], &claude["messages"][0]["content"][1]], [&cache_point; 2]);

    let other = body(Api::Bedrock, named("amazon.nova-pro-v1:0", None), request).await;
    assert_eq!(other.get("additionalModelRequestFields"), None);
    assert!(!other.to_string().contains("cachePoint"));
}

#[tokio::test]
async fn earlier_calls_are_accepted_in_a_request_that_offers_no_tool() {
    let call = Block::ToolCall(ToolCall::new("a", "Read", Arguments::parse("{}")));
    let messages =
        &[Message::user("go"), Message::Assistant { model: "".into(), content: vec![call] }];
    for &api in APIS {
        let sent = body(api, |_| (), Request { messages, ..Request::default() }).await;
        assert_eq!(sent.get("toolConfig").is_some(), api == Api::Bedrock);
    }
}

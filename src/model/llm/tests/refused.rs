//! Requests that a provider would refuse, and the strict server that stands in for it.

use super::*;
use crate::model::catalog::{Effort, Price};
use crate::support::http::http_client;

/// A model of each kind that the table of quirks tells apart.
const MODELS: &[(Api, &str, &str)] = &[
    (Api::Anthropic, "anthropic", "claude-haiku-4-5"),
    (Api::Anthropic, "anthropic", "claude-sonnet-4-6"),
    (Api::Anthropic, "anthropic", "claude-opus-5"),
    (Api::Anthropic, "minimax", "MiniMax-M2"),
    (Api::Bedrock, "amazon-bedrock", "us.anthropic.claude-opus-5"),
    (Api::Bedrock, "amazon-bedrock", "amazon.nova-pro-v1:0"),
    (Api::Bedrock, "amazon-bedrock", "meta.llama4-scout-17b-instruct-v1:0"),
    (Api::OpenaiResponses, "openai", "chat-latest"),
    (Api::OpenaiResponses, "openai", "gpt-5.5-pro"),
    (Api::OpenaiResponses, "azure-openai-responses", "gpt-5-pro"),
    (Api::OpenaiChat, "github-copilot", "gpt-5-mini"),
    (Api::OpenaiChat, "mistral", "mistral-medium-latest"),
    (Api::OpenaiChat, "deepseek", "deepseek-v4-pro"),
    (Api::OpenaiChat, "zai", "glm-5"),
    (Api::OpenaiChat, "moonshotai", "kimi-k3"),
    (Api::OpenaiChat, "openrouter", "anthropic/claude-opus-5"),
    (Api::Gemini, "google", "gemini-2.5-pro"),
    (Api::Gemini, "google", "gemini-3.8-flash"),
];

fn named(server: &Server, (api, provider, id): (Api, &str, &str)) -> Model {
    let mut model = Model { id: id.into(), ..model(api, server) };
    model.provider.id = provider.into();
    model
}

fn awkward_schemas() -> [Value; 8] {
    let by = |name: &str, kind: &str| {
        let properties = json!({"kind": {"const": name}, name: {"type": kind}});
        json!({"type": "object", "properties": properties, "required": ["kind", name]})
    };
    let of = |property: Value| json!({"type": "object", "properties": {"a": property}});
    [
        json!({"anyOf": [by("id", "integer"), {"$ref": "#/definitions/n"}], "definitions": {"n": by("name", "string")}}),
        json!({"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}, {"$ref": "#"}]}}}),
        of(
            json!({"type": "array", "items": [{"type": "number"}, {"type": "array"}], "additionalItems": false}),
        ),
        of(json!({"type": "number", "minimum": 0, "exclusiveMinimum": true, "required": true})),
        of(json!({"type": "any", "pattern": r"^\p{L}+$", "description": null})),
        json!({"type": "object", "properties": {"$filter": {"type": "string"}}, "not": {"required": ["b"]}}),
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "required": null}),
        Value::Null,
    ]
}

fn awkward_tools() -> Vec<Tool> {
    let tool =
        |(n, parameters)| Tool { name: format!("t{n}"), description: String::new(), parameters };
    awkward_schemas().into_iter().enumerate().map(tool).collect()
}

#[tokio::test]
async fn every_kind_of_model_accepts_awkward_tools_images_and_options() {
    let (tools, schema) = (&awkward_tools(), &awkward_schemas()[3]);
    let calls = ["a", "b"].map(|id| ToolCall::new(id, "t0", Arguments::parse("{}")));
    let image = || Part::Image(Image::new("image/png", b"png"));
    let messages = &[
        Message::user("go"),
        Message::Assistant {
            model: "other/model".into(),
            content: calls.clone().map(Block::ToolCall).into(),
        },
        result(&calls[0], vec![Part::text("it failed"), image()], true),
        result(&calls[1], vec![image()], false),
        Message::user("and then"),
    ];
    let request = Request {
        messages,
        tools,
        think: true,
        temperature: Some(1.5),
        conversation: Some("c"),
        ..Request::default()
    };
    for &kind in MODELS {
        let server = Server::start([reply().text("ok").forever()]);
        for effort in [None, Some(Effort::Low), Some(Effort::ExtraHigh)] {
            let client = client(Model { effort, ..named(&server, kind) });
            ask(&client, request).await;
            let seen = last(&server);
            let images = seen.items.iter().filter(|item| matches!(item, Item::Image { .. }));
            assert_eq!((images.count(), seen.last_user_text()), (2, "and then"), "{kind:?}");
            assert!(seen.mentions("it failed") && seen.body.to_string().contains("$filter"));
            ask(&client, Request { think: false, schema: Some(schema), ..request }).await;
            assert_eq!(server.take_refusals(), [""; 0], "{kind:?} {effort:?}");
        }
    }
}

#[tokio::test]
async fn a_fitted_schema_still_says_what_the_tool_takes() {
    let (server, client) = serve(Api::Anthropic, [reply()]);
    ask(&client, Request { tools: &awkward_tools(), ..Request::default() }).await;
    let tools = last(&server).body["tools"].take();
    let either = &tools[0]["input_schema"];
    assert_eq!(
        either["properties"],
        json!({
            "kind": {"anyOf": [{"const": "id"}, {"const": "name"}]},
            "id": {"type": "integer"},
            "name": {"type": "string"},
        })
    );
    assert_eq!(either["required"], json!(["kind"]));
    assert_eq!(either["description"], r#"{"requires one of":[["kind","id"],["kind","name"]]}"#);
    let property = |place: usize| &tools[place]["input_schema"]["properties"]["a"];
    let items = json!([{"type": "number"}, {"type": "array", "items": {}}]);
    assert_eq!(property(2), &json!({"type": "array", "prefixItems": items, "items": false}));
    assert_eq!(property(3), &json!({"type": "number", "exclusiveMinimum": 0}));
}

#[tokio::test]
async fn the_server_refuses_what_the_providers_do() {
    let [mut either, _, tuple, ..] = awkward_schemas();
    either["type"] = "object".into();
    let hi = json!([{"role": "user", "content": "hi"}]);
    let claude = |key: &str, value: Value| {
        let mut body = json!({"model": "claude-opus-5", "max_tokens": 9, "messages": hi});
        body[key] = value;
        ("v1/messages", body)
    };
    let failed_with_image = json!([
        hi[0],
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "t", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "is_error": true, "content": [{"type": "image"}]}]},
    ]);
    let call = json!({"id": "abcdefghi", "function": {"name": "t", "arguments": "{}"}});
    let user_after_tool = json!([
        hi[0], {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "abcdefghi"}, hi[0],
    ]);
    let undescribed = json!({
        "messages": [{"role": "user", "content": [{"text": "hi"}]}],
        "toolConfig": {"tools": [{"toolSpec": {"name": "t", "description": ""}}]},
    });
    let gemini = json!({
        "contents": [{"role": "user", "parts": [{"text": "hi"}]}],
        "generationConfig": {"thinkingConfig": {"thinkingLevel": "LOW"}},
    });
    let server = Server::start([]);
    for ((path, body), reason) in [
        (claude("tools", json!([{"name": "t", "input_schema": either}])), "anyOf at the top level"),
        (claude("tools", json!([{"name": "t", "input_schema": tuple}])), "draft 2020-12"),
        (claude("messages", failed_with_image), "`is_error`"),
        (claude("temperature", json!(0)), "temperature"),
        (claude("store", json!(false)), "unknown field store"),
        (
            ("chat/completions", json!({"model": "mistral-small", "messages": user_after_tool})),
            "after role 'tool'",
        ),
        (
            ("chat/completions", json!({"model": "gpt-4", "messages": hi, "max_tokens": 8192})),
            "exceed context limit",
        ),
        (
            (
                "responses",
                json!({"model": "gpt-5-pro", "input": hi, "reasoning": {"effort": "medium"}}),
            ),
            "only: high",
        ),
        (("model/amazon.nova/converse-stream", undescribed), "description"),
        (("models/gemini-2.5-pro:streamGenerateContent", gemini), "the level"),
    ] {
        let url = format!("{}/{path}", server.url()).parse().unwrap();
        let post = http_client(&url, &env(&[])).unwrap().post(url).json(&body);
        assert_eq!(post.send().await.unwrap().status(), 400);
        let refusals = server.take_refusals();
        assert!(refusals.len() == 1 && refusals[0].contains(reason), "{reason}: {refusals:?}");
    }
}

#[tokio::test]
#[should_panic(expected = "the server refused")]
async fn a_refusal_fails_the_test_even_if_the_client_recovers() {
    let server = Server::start([reply().forever()]).with_window(20_000);
    hello(&client(model(Api::Anthropic, &server))).await;
}

#[tokio::test]
async fn an_optional_field_that_is_refused_is_dropped_and_remembered() {
    let summaries = "Your organization must be verified to generate reasoning summaries.";
    let by_param = json!({"error": {"message": "Unsupported value", "param": "prompt_cache_key"}});
    // These ids are in no other test, since what is remembered outlives a server.
    for (api, id, pointer, refusal) in [
        (Api::OpenaiResponses, "gpt-5.6-a", "/reasoning/summary", error(400, summaries)),
        (
            Api::OpenaiResponses,
            "gpt-5.6-b",
            "/prompt_cache_key",
            raw(400, "application/json", by_param.to_string()),
        ),
        (Api::OpenaiChat, "local-a", "/temperature", error(422, "temperature is not supported")),
        (
            Api::Gemini,
            "gemini-9",
            "/generationConfig/thinkingConfig/thinkingLevel",
            error(400, "Thinking level is not supported"),
        ),
        (
            Api::Anthropic,
            "claude-opus-9",
            "/tools/0/eager_input_streaming",
            error(400, "tools.0.custom.eager_input_streaming: Extra inputs are not permitted"),
        ),
        (
            Api::Bedrock,
            "anthropic.claude-opus-9",
            "/additionalModelRequestFields/anthropic_beta",
            error(400, "invalid beta flag"),
        ),
    ] {
        let server = Server::answering(move |seen| match seen.body.pointer(pointer) {
            Some(_) => refusal.clone(),
            None => reply().thinking("kept").text("ok"),
        });
        let (tools, messages) = (&awkward_tools()[..1], &[Message::user("go")]);
        let request = Request {
            tools,
            messages,
            think: true,
            temperature: Some(0.0),
            conversation: Some("c"),
            ..Request::default()
        };
        for _ in 0..2 {
            replied(ask(&client(named(&server, (api, "any", id))), request).await);
        }
        assert_eq!(server.requests().len(), 3, "{pointer}");
    }
}

#[tokio::test]
async fn a_field_is_not_given_up_for_good_when_leaving_it_out_did_not_help() {
    let refusal = error(400, "The prompt asks for a temperature that our policy forbids");
    let (server, client) = serve(Api::OpenaiChat, [refusal.clone(), refusal, reply()]);
    let request = Request { temperature: Some(0.5), ..Request::default() };
    assert_eq!(failed(ask(&client, request).await).kind, FaultKind::InvalidRequest);
    replied(ask(&client, request).await);
    assert_eq!(last(&server).body["temperature"], 0.5);
}

#[tokio::test]
async fn the_output_limit_follows_the_reported_usage_as_dense_text_fills_the_window() {
    let server = Server::answering(|seen| reply().text("ok").usage(seen.tokens(), 1));
    let server = server.with_window(131_072);
    let limits =
        Model { context_limit: 131_072, output_limit: 131_072, ..model(Api::OpenaiChat, &server) };
    let (client, mut messages) = (client(limits), Vec::new());
    for _ in 0..10 {
        messages.push(Message::user("1,2\n".repeat(3000)));
        messages.push(work(&client, &messages).await.message());
    }
    let requests = server.requests();
    assert_eq!((requests.len(), &requests[0].body["max_tokens"]), (10, &json!(65_536)));
    assert!(requests[9].tokens() > 120_000);
}

#[tokio::test]
async fn an_output_limit_that_is_refused_is_lowered_but_not_without_end() {
    let refusal = || error(400, "input length and `max_tokens` exceed context limit");
    let (server, priced) = serve(Api::OpenaiChat, [refusal().forever()]);
    assert_eq!(failed(hello(&priced).await).kind, FaultKind::ContextFull);
    let limits: Vec<_> = server.requests().iter().map(|it| it.body["max_tokens"].clone()).collect();
    assert_eq!(limits, [64_000, 16_000, 4096]);

    // It was sent no limit, so there is none to lower.
    failed(
        hello(&client(Model { price: Price::Unknown, ..model(Api::OpenaiChat, &server) })).await,
    );
    assert_eq!(server.requests().len(), 4);
}

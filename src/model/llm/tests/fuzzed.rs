//! Damaged streams and errors, straight into the adapters.

use futures_util::{StreamExt, TryStreamExt};

use super::super::api::adapter;
use super::super::draft::Draft;
use super::super::events::Event;
use super::super::prompt::Prompt;
use super::super::repair::repair;
use super::*;
use crate::fuzz::fuzz;
use crate::support::http::http_client;

/// The events of one reply, each as its name and its data on a line.
async fn recorded(api: Api, reply: provider::Reply) -> String {
    let server = Server::start([reply]);
    let (model, adapter) = (model(api, &server), adapter(api));
    let mut url = model.provider.base_url.parse().unwrap();
    adapter.route(&model, &mut url);
    let request = Request { messages: &[Message::user("hello")], ..Request::default() };
    let turns = repair(request.messages, &model, &Default::default());
    let body = adapter.body(&Prompt::new(&model, request, turns, None));
    let post = http_client(&url, &env(&[])).unwrap().post(url).bearer_auth(KEY).json(&body);
    let post = post.header("anthropic-version", "2023-06-01").header("x-goog-api-key", KEY);
    let bytes = post.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap();
    let events = adapter.events(futures_util::stream::iter([Ok(bytes)]).boxed());
    events
        .map_ok(|event| format!("{} {}\n", event.name, event.data))
        .filter_map(async |it| it.ok())
        .collect()
        .await
}

#[tokio::test]
async fn fuzz_streams() {
    let whole =
        || reply().thinking("Hm.").text("é").tool("Bash", json!({"command": "ls"})).cached(5, 0);
    let mut seeds = Vec::new();
    for api in APIS {
        seeds.push(recorded(*api, whole()).await);
        seeds.push(recorded(*api, reply().text("a").then_error(429, "Try again in 3s.")).await);
    }
    fuzz(&seeds, 2000, |seed, text| {
        let mut draft = Draft::default();
        let read =
            text.lines().filter_map(|line| line.split_once(' ')).try_for_each(|(name, data)| {
                adapter(APIS[seed / 2])
                    .read(&Event { name: name.into(), data: data.into() }, &mut draft)
            });
        if read.is_ok() {
            let reply = draft.finish("model".into(), Request::default());
            assert!(reply.calls().all(|call| !call.id.is_empty()));
            assert!(
                Model::sample().cost(reply.tokens).is_finite()
                    && reply.tokens.total() >= reply.tokens.output_tokens
            );
        }
    });
}

#[test]
fn fuzz_errors() {
    let seeds = [
        r#"{"error": {"type": "rate_limit_error", "message": "Limit resets 3pm (Europe/Zürich)", "resets_in_seconds": 5}}"#,
        r#"{"error": {"code": 429, "message": "Quota. Retry in 1h2m3.5s", "details": [{"retryDelay": "7s"}], "resets_at": 1900000000}}"#,
        r#"{"message": "You will regain access on 2030-01-31 at 00:00 UTC+01:00, or Feb 3rd, 2031 at 9:15 am"}"#,
    ];
    fuzz(&seeds, 500, |_, text| {
        let body = serde_json::from_str(text).unwrap_or_else(|_| json!({"message": text}));
        assert!(!rejection::of_json(&body, Some(429), None).to_string().is_empty());
    });
}

//! What keeps a sentinel from loading, and what does not.

use std::collections::VecDeque;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::{Value, json};

use super::Bench;

type Requests = Arc<Mutex<Vec<String>>>;

/// A provider that gives these statuses in turn, and then stays silent.
async fn provider(statuses: &[u16]) -> (Bench, Requests) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let bench = Bench::new(format!("http://{}", listener.local_addr().unwrap()));
    let statuses = Arc::new(Mutex::new(VecDeque::from(statuses.to_vec())));
    let requests = Requests::default();
    let seen = requests.clone();
    let answer = async move |method: Method, uri: Uri, headers: HeaderMap| {
        seen.lock().unwrap().push(format!("{method} {uri}"));
        let Some(status) = statuses.lock().unwrap().pop_front() else {
            return std::future::pending().await;
        };
        (StatusCode::from_u16(status).unwrap(), format!("about {:?}", headers["x-api-key"]))
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (bench, requests)
}

fn required(mut changes: Value) -> Value {
    changes["settings"] = json!({"failCodonIfNotLoaded": true});
    changes
}

#[tokio::test]
async fn a_health_check_is_free_shared_and_repeated_only_after_a_failure() {
    let (mut bench, requests) = provider(&[401, 200]).await;
    let two = [json!({"id": "a"}), json!({"id": "b"})];
    for loaded in [0, 2, 2] {
        assert_eq!(bench.try_load(&two).await.unwrap().states().len(), loaded);
    }
    assert_eq!(*requests.lock().unwrap(), ["GET /v1/models"; 2]);
    let said = bench.field("error", "message")[1].to_string();
    assert!(
        said.contains("Skipping sentinel b: Provider 'anthropic' health check failed"),
        "{said}"
    );
    assert!(!said.contains(&bench.key));
    assert_eq!(bench.field("error", "severity"), ["warning"; 2]);
}

#[tokio::test]
async fn a_provider_that_is_slow_or_has_no_list_skips_nothing() {
    for statuses in [&[][..], &[400], &[403], &[404], &[503]] {
        let (mut bench, _) = provider(statuses).await;
        if statuses.is_empty() {
            bench.context.settings.health_check_grace_period = Duration::from_millis(10);
        }
        assert_eq!(bench.try_load(&[json!({})]).await.unwrap().states().len(), 1, "{statuses:?}");
    }
}

#[tokio::test]
async fn a_provider_that_hangs_up_fails_its_check() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let bench = Bench::new(format!("http://{}", listener.local_addr().unwrap()));
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let refused = bench.try_load(&[required(json!({}))]).await.err().unwrap();
    assert!(refused[0].reason.contains("Unable to connect"), "{refused:?}");
}

#[tokio::test]
async fn a_required_sentinel_fails_the_load_for_any_cause_and_none_starts() {
    let (mut bench, _) = provider(&[200]).await;
    fs::create_dir(bench.path("agentRoot/folder")).unwrap();
    let sentinels = [
        json!({"id": "fine"}),
        required(json!({"id": "model", "model": "no-such-model"})),
        required(json!({"id": "key", "model": "deepseek/deepseek-chat"})),
        required(json!({"id": "file", "output": {"file": "./folder"}})),
    ];
    let refused = bench.try_load(&sentinels).await.err().unwrap();
    let expected = [("model", "not found"), ("key", "missing API key"), ("file", "Cannot write")];
    assert_eq!(refused.len(), expected.len());
    for (refusal, (reference, part)) in refused.iter().zip(expected) {
        assert!(refusal.reference == reference && refusal.reason.contains(part), "{refusal:?}");
    }
    assert!(bench.events().is_empty());
}

#[tokio::test]
async fn loading_creates_missing_files_and_keeps_the_others() {
    let (bench, _) = provider(&[200]).await;
    fs::write(bench.path("agentRoot/last.md"), "earlier").unwrap();
    bench.load(json!({"output": {"file": "a/b/log.md", "lastValueFile": "./last.md"}})).await;
    assert_eq!(bench.read("agentRoot/a/b/log.md"), "");
    assert_eq!(bench.read("agentRoot/last.md"), "earlier");
}

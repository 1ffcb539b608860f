//! A plain HTTP client on one side, the scripted server on the other, and the test as the owner.

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::*;
use crate::model::catalog::{Api, Model};
use crate::provider::{Server, error, raw, reply, silence};
use crate::support::secrets::{self, Secret};

const KEY: &str = "made-up-real-key";
const PATIENT: Duration = Duration::from_secs(120);
const MESSAGES: &str = "/v1/messages?beta=true";

fn provider(api: Api, base_url: String) -> Provider {
    Provider { api, base_url, key_variable: Some("KEY".into()), ..Model::sample().provider }
}

async fn open(provider: Provider, idle_limit: Duration) -> Gateway {
    Gateway::open(&provider, &[("KEY", KEY)].into_iter().collect(), idle_limit).await.unwrap()
}

async fn before(server: &Server) -> Gateway {
    open(provider(Api::Anthropic, server.url()), PATIENT).await
}

fn question(stream: bool) -> Value {
    let messages = json!([{"role": "user", "content": "hello"}]);
    json!({"model": "m", "max_tokens": 9, "stream": stream, "messages": messages})
}

impl Gateway {
    fn unsigned(&self, path: &str) -> reqwest::RequestBuilder {
        let url = format!("http://127.0.0.1:{}{path}", self.port).parse().unwrap();
        http_client(&url, &Environment::default()).unwrap().post(url)
    }

    fn post(&self, path: &str, body: &Value) -> reqwest::RequestBuilder {
        self.unsigned(path).header("x-api-key", self.stand_in()).json(body)
    }

    async fn admit(&mut self) {
        let Some(Query::Admit { go, .. }) = self.next().await else { panic!("no order") };
        go.send(()).unwrap();
    }

    async fn receipt(&mut self) -> (Receipt, oneshot::Sender<()>) {
        let Some(Query::Book { receipt, done }) = self.next().await else { panic!("no receipt") };
        (receipt, done)
    }

    /// The body is `None` if it broke off.
    async fn pass(
        &mut self,
        request: reqwest::RequestBuilder,
    ) -> (u16, Option<String>, (u64, u64)) {
        let client = async {
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.text().await.ok())
        };
        let owner = async {
            self.admit().await;
            self.receipt().await.0.tokens
        };
        let ((status, text), tokens) = tokio::join!(client, owner);
        (status, text, (tokens.input_tokens, tokens.output_tokens))
    }
}

#[tokio::test]
async fn it_swaps_the_key_and_masks_all_but_what_is_signed() {
    secrets::remember(Secret::key("GATEWAY_TEST", "made-up-gateway-secret"));
    let server = Server::start([reply().thinking("made-up-gateway-secret").text("a"), reply()]);
    let mut upstream = provider(Api::Anthropic, format!("{}/base", server.url()));
    upstream.headers.insert("anthropic-beta".into(), Some("ours".into()));
    let mut gateway = open(upstream, PATIENT).await;

    let mut body = question(false);
    body["messages"][0]["content"] = "Use made-up-gateway-secret.".into();
    let (_, answer, tokens) = gateway.pass(gateway.post(MESSAGES, &body)).await;
    assert_eq!(tokens, (100, 20));
    let answer: Value = serde_json::from_str(&answer.unwrap()).unwrap();
    body["messages"].as_array_mut().unwrap().extend([
        json!({"role": "assistant", "content": answer["content"]}),
        json!({"role": "user", "content": "More."}),
    ]);
    let request = gateway.unsigned(MESSAGES).bearer_auth(gateway.stand_in()).json(&body);
    assert_eq!(gateway.pass(request.header("anthropic-beta", "theirs")).await.0, 200);

    let [first, second] = &server.requests()[..] else { panic!() };
    assert_eq!(first.user_texts(), ["Use [masked secret: GATEWAY_TEST]."]);
    assert!(second.extends(first) && second.path == "/base/v1/messages?beta=true");
    let names = ["x-api-key", "authorization", "anthropic-beta"];
    assert_eq!(names.map(|name| second.header(name)), [Some(KEY), None, Some("theirs,ours")]);
}

#[tokio::test]
async fn a_request_waits_to_be_admitted_and_the_end_of_its_reply_to_be_booked() {
    let server = Server::start([reply().text("hello").pace(Duration::from_millis(5))]);
    let mut gateway = before(&server).await;
    let sent = tokio::spawn(gateway.post(MESSAGES, &question(true)).send());
    let Some(Query::Admit { pending, go }) = gateway.next().await else { panic!() };
    assert_eq!((&*pending.model, pending.max_output, server.requests().len()), ("m", Some(9), 0));
    go.send(()).unwrap();

    let mut response = sent.await.unwrap().unwrap();
    let (receipt, done) = gateway.receipt().await;
    assert_eq!((receipt.pending, receipt.tokens.output_tokens), (pending, 20));
    let mut received = String::new();
    while let Ok(piece) = tokio::time::timeout(Duration::from_millis(200), response.chunk()).await {
        received += &String::from_utf8_lossy(&piece.unwrap().unwrap());
    }
    assert!(!received.contains("message_stop"), "{received}");
    drop(done);
    assert!(response.text().await.unwrap().ends_with("{\"type\":\"message_stop\"}\n\n"));
}

#[tokio::test]
async fn a_reply_that_never_ends_streams_and_is_booked_once_whoever_gives_up() {
    for who in ["program", "owner", "patience"] {
        let server = Server::start([reply().text("never ends").stall()]);
        let idle_limit = if who == "patience" { Duration::from_secs(2) } else { PATIENT };
        let mut gateway = open(provider(Api::Anthropic, server.url()), idle_limit).await;
        let (response, ()) =
            tokio::join!(gateway.post(MESSAGES, &question(true)).send(), gateway.admit());
        let (mut response, mut received) = (response.unwrap(), String::new());
        while !received.contains("text_delta") {
            received += &String::from_utf8_lossy(&response.chunk().await.unwrap().unwrap());
        }
        let response = (who != "program").then_some(response);
        if who == "owner" {
            gateway.close();
        }
        assert_eq!(gateway.receipt().await.0.tokens.input_tokens, 100, "{who}");
        if let Some(response) = response {
            assert!(response.text().await.is_err(), "{who}");
        }
        gateway.close();
        assert!(gateway.next().await.is_none());
    }
}

#[tokio::test]
async fn errors_pass_with_their_headers_and_without_the_key() {
    let refused = error(429, format!("slow down, {KEY}")).header("retry-after", "7");
    let server = Server::start([refused]);
    let mut gateway = before(&server).await;
    let (response, ()) =
        tokio::join!(gateway.post(MESSAGES, &question(true)).send(), gateway.admit());
    let response = response.unwrap();
    assert_eq!(gateway.receipt().await.0.tokens.total(), 0);
    assert!(response.status() == 429 && response.headers()["retry-after"] == "7");
    assert!(response.text().await.unwrap().contains("slow down, [key]"));

    server.push([
        reply().text("half").then_error(529, "Overloaded"),
        raw(307, "text/plain", "").header("location", &server.url()),
        raw(200, "text/event-stream", "data: not JSON\n\n"),
    ]);
    for expected in
        [(200, "Overloaded", (100, 1)), (400, "redirects", (0, 0)), (200, "JSON", (0, 0))]
    {
        let (status, text, tokens) = gateway.pass(gateway.post(MESSAGES, &question(true))).await;
        assert_eq!((status, tokens), (expected.0, expected.2));
        assert!(text.unwrap().contains(expected.1));
    }
}

#[tokio::test]
async fn a_provider_that_is_down_or_silent_is_named() {
    let server = Server::start([silence()]);
    for (url, status, words) in
        [("http://127.0.0.1:0".into(), 502, "Unable to connect"), (server.url(), 504, "no answer")]
    {
        let mut gateway = open(provider(Api::Anthropic, url), Duration::from_secs(2)).await;
        let answer = gateway.pass(gateway.post(MESSAGES, &question(true))).await;
        assert!(answer.0 == status && answer.1.unwrap().contains(words));
    }
}

#[tokio::test]
async fn only_its_own_stand_in_passes_and_only_to_what_it_can_book() {
    let server = Server::start([]);
    let (mut gateway, other) = (before(&server).await, before(&server).await);
    let body = question(true);
    for (request, status) in [
        (gateway.unsigned(MESSAGES), 401),
        (gateway.unsigned(MESSAGES).header("x-api-key", KEY), 401),
        (gateway.unsigned(MESSAGES).header("x-api-key", other.stand_in()), 401),
        (gateway.post("/v1/messages/batches", &body), 404),
        (gateway.post(MESSAGES, &body).header("content-encoding", "gzip"), 415),
        (gateway.post(MESSAGES, &body).body(vec![b' '; (64 << 20) + 1]), 413),
        (gateway.post("/v1/messages/count_tokens", &body), 200),
    ] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    assert!(gateway.next().now_or_never().is_none());
    gateway.close();
    let late = gateway.post(MESSAGES, &body).send().await;
    assert!(late.ok().is_none_or(|response| response.status() == 401));
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn it_goes_through_the_proxy_that_the_variables_name() {
    let (proxy, target) = (Server::start([reply()]), Server::start([]));
    // Linux and macOS reach this machine at 0.0.0.0, which is not a loopback address.
    let afar = provider(Api::Anthropic, target.url().replace("127.0.0.1", "0.0.0.0"));
    let env = [("KEY", KEY), ("HTTP_PROXY", &proxy.url())].into_iter().collect();
    let mut gateway = Gateway::open(&afar, &env, PATIENT).await.unwrap();
    assert_eq!(gateway.pass(gateway.post(MESSAGES, &question(true))).await.2, (100, 20));
    assert_eq!((proxy.requests().len(), target.requests().len()), (1, 0));
}

#[tokio::test]
async fn every_api_is_booked_streamed_or_whole() {
    let mut body = question(true);
    body["stream_options"] = json!({"include_usage": true});
    let input = json!({"model": "m", "stream": true, "store": false, "input": body["messages"]});
    let contents = json!({"contents": [{"role": "user", "parts": [{"text": "hello"}]}]});
    let usage = json!({"usage": {"input_tokens": 7, "output_tokens": 3}});
    let chat = json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}});
    let gemini = json!({"usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3}});
    for (api, path, body, whole) in [
        (Api::Bedrock, "/model/m/invoke-with-response-stream", &question(true), &usage),
        (Api::OpenaiChat, "/chat/completions", &body, &chat),
        (Api::OpenaiResponses, "/responses", &input, &usage),
        (Api::Gemini, "/v1beta/models/m:streamGenerateContent?alt=sse", &contents, &gemini),
    ] {
        let server =
            Server::start([reply().text("a"), raw(200, "application/json", whole.to_string())]);
        let mut gateway = open(provider(api, server.url()), PATIENT).await;
        for expected in [(100, 20), (7, 3)] {
            let (_, text, tokens) = gateway.pass(gateway.post(path, body)).await;
            assert_eq!(tokens, expected, "{api:?}: {text:?}");
        }
        let headers = format!("{:?}", server.requests()[0].headers);
        assert!(headers.contains(KEY) && !headers.contains("stand-in"), "{headers}");
    }
}

//! What every adapter does with a provider that fails.

use super::*;
use crate::provider::{silence, too_long};

#[tokio::test]
async fn each_class_of_error_has_its_kind_and_the_providers_words() {
    use FaultKind::*;
    for &api in APIS {
        let denied = if api == Api::Bedrock { BedrockAccess } else { Auth };
        for (status, kind) in [
            (400, InvalidRequest),
            (401, denied),
            (402, Billing),
            (403, denied),
            (408, Timeout),
            (429, RateLimit),
            (500, Server),
            (529, Server),
        ] {
            let (_server, client) = serve(api, [error(status, "own words")]);
            let fault = failed(hello(&client).await);
            assert_eq!(fault.kind, kind, "{api:?} {status}");
            assert!(
                fault.text.starts_with(&status.to_string()) && fault.text.ends_with("own words")
            );
        }
        let (_server, client) = serve(api, [too_long()]);
        assert_eq!(failed(hello(&client).await).kind, ContextFull, "{api:?}");
    }
}

#[tokio::test]
async fn a_broken_stream_gives_no_reply_but_keeps_the_reported_spend() {
    let start = || reply().usage(500, 90).thinking("unsigned so far");
    for &api in APIS {
        for (broken, kind) in [
            (start().cut(), FaultKind::Transport),
            (start().tool("Read", json!({})).cut(), FaultKind::Transport),
            (start().reset(), FaultKind::Transport),
            (start().then_error(529, "busy"), FaultKind::Server),
            (start().then_error(429, "slow"), FaultKind::RateLimit),
        ] {
            let (server, client) = serve(api, [broken]);
            let answer = hello(&client).await;
            assert_eq!(usage(answer.tokens()), server.ledger(), "{api:?}");
            assert_eq!(answer.tokens().input_tokens, if api == Api::Anthropic { 500 } else { 0 });
            assert_eq!(failed(answer).kind, kind, "{api:?}");
        }
    }
}

#[tokio::test]
async fn silence_ends_at_the_idle_limit_and_keep_alives_only_delay_that() {
    let request = Request { messages: &[Message::user("hi")], ..Request::default() };
    let mut cases = vec![(Api::OpenaiChat, reply().text("a").keep_alive(), 600)];
    cases.extend(
        APIS.iter().flat_map(|&api| [(api, silence(), 60), (api, reply().text("a").stall(), 300)]),
    );
    for (api, quiet, milliseconds) in cases {
        let (_server, client) = serve(api, [quiet]);
        let idle = Duration::from_millis(60);
        let fault = failed(client.stream(request, idle, &CancellationToken::new()).await);
        assert_eq!(fault.kind, FaultKind::Timeout, "{api:?}");
        // On a loaded machine the first limit may pass before anything has come.
        let waited =
            |limit: u32| fault.text == format!("Idle timeout: no events received for {limit}ms");
        assert!(
            waited(milliseconds) || waited(60) || milliseconds == 600 && waited(300),
            "{fault}"
        );
    }
}

#[tokio::test]
async fn a_reply_that_has_begun_may_be_silent_for_five_idle_limits() {
    let request = Request { messages: &[Message::user("hi")], ..Request::default() };
    let (_server, client) =
        serve(Api::Anthropic, [reply().tool("Write", json!({})).stall().forever()]);
    // The limit grows until the reply has begun within it.
    for idle in (5..15).map(|doublings| Duration::from_millis(1 << doublings)) {
        let answer = client.stream(request, idle, &CancellationToken::new()).await;
        if answer.tokens().input_tokens > 0 {
            let expected =
                format!("Idle timeout: no events received for {}ms", idle.as_millis() * 5);
            return assert_eq!(failed(answer).text, expected);
        }
    }
    panic!("the reply never began");
}

#[tokio::test]
async fn a_spend_limit_is_no_rate_limit_and_the_providers_advice_on_retries_is_taken() {
    use FaultKind::*;
    let details = json!({"error_code": "enforced_spend_limit_reached"});
    let anthropics =
        json!({"error": {"type": "rate_limit_error", "message": "no", "details": details}});
    let advice = |status, value| error(status, "no").header("x-should-retry", value);
    for (response, kind, is_retried) in [
        (raw(429, "application/json", anthropics.to_string()), Billing, false),
        (error(429, "no").code("project_spend_limit_exceeded"), Billing, false),
        (error(429, "no").code("organization_usage_limit_exceeded"), Billing, false),
        (error(429, "no").code("credit_balance_exhausted"), Billing, false),
        (error(429, "no").code("1308"), Billing, false),
        (
            error(413, "Request too large for a minute's tokens").code("rate_limit_exceeded"),
            ContextFull,
            false,
        ),
        (advice(500, "false"), Server, false),
        (advice(429, "false"), RateLimit, false),
        (advice(400, "true"), Server, true),
        (advice(401, "true"), Auth, false),
    ] {
        let (_server, client) = serve(Api::OpenaiChat, [response]);
        let fault = failed(hello(&client).await);
        assert_eq!(
            (fault.kind, Retries::default().wait_after(&fault).is_some()),
            (kind, is_retried),
            "{fault}"
        );
    }
}

#[tokio::test]
async fn cancelling_keeps_the_reported_spend() {
    let request = Request { messages: &[Message::user("hi")], ..Request::default() };
    let (server, client) = serve(Api::Anthropic, [reply().usage(500, 90).stall().forever()]);
    let cancel = CancellationToken::new();
    cancel.cancel();
    let tokens = Tokens::default();
    assert_eq!(client.stream(request, PATIENT, &cancel).await, Answer::Cancelled { tokens });
    assert!(server.requests().is_empty());

    // Nothing shows when the first event has been read, so the wait grows until it has.
    for doublings in 4..17 {
        let cancel = CancellationToken::new();
        let later = async {
            tokio::time::sleep(Duration::from_millis(1 << doublings)).await;
            cancel.cancel();
        };
        let (answer, ()) = tokio::join!(client.stream(request, PATIENT, &cancel), later);
        assert!(matches!(answer, Answer::Cancelled { .. }), "{answer:?}");
        if answer.tokens().input_tokens == 500 {
            return;
        }
    }
    panic!("the spend was never reported");
}

#[tokio::test]
async fn a_stream_past_the_size_limit_is_dropped() {
    for &api in APIS {
        let (_server, mut client) = serve(api, [reply().text("x".repeat(3 << 20)).stall()]);
        client.stream_limit = 1 << 20;
        let fault = failed(hello(&client).await);
        assert_eq!(fault.text, "The reply's stream is longer than 1 MiB", "{api:?}");
    }
}

#[tokio::test]
async fn the_wait_comes_from_a_header_before_the_text() {
    let limited = || error(429, "try again in 9s");
    for (response, milliseconds) in [
        (limited(), 9000),
        (limited().header("retry-after", "3"), 3000),
        (limited().header("retry-after", "3").header("retry-after-ms", "250"), 250),
        (limited().header("retry-after", "Wed, 21 Oct 2015 07:28:00 GMT"), 0),
        (limited().header("retry-after", "-1"), 9000),
    ] {
        let (_server, client) = serve(Api::Anthropic, [response]);
        let wait = failed(hello(&client).await).retry_after;
        assert_eq!(wait, Some(Duration::from_millis(milliseconds)));
    }
}

#[tokio::test]
async fn googles_quota_for_the_minute_is_retried_and_that_for_the_day_is_not() {
    for (quota, kind) in
        [("RequestsPerMinute", FaultKind::RateLimit), ("RequestsPerDay", FaultKind::Billing)]
    {
        let details = json!([{"violations": [{"quotaId": quota}]}, {"retryDelay": "17s"}]);
        let message = "You exceeded your current quota, check your billing details.";
        let body = json!({"error": {"code": 429, "message": message, "details": details}});
        let (_server, client) =
            serve(Api::Gemini, [raw(429, "application/json", body.to_string())]);
        let fault = failed(hello(&client).await);
        assert_eq!((fault.kind, fault.retry_after), (kind, Some(Duration::from_secs(17))));
    }
}

#[tokio::test]
async fn an_answer_that_is_not_the_api_gives_a_short_clear_fault() {
    use FaultKind::*;
    let moved = raw(307, "text/plain", "").header("location", "/elsewhere/v1/messages");
    for (response, kind, text) in [
        (raw(200, "text/html", "<html>"), InvalidRequest, "Check the base URL"),
        (moved, InvalidRequest, "307 Temporary Redirect"),
        (raw(200, "application/json", r#"{"error":"overloaded"}"#), Server, "overloaded"),
        (raw(502, "text/html", "gateway ".repeat(100_000)), Server, "502 gateway"),
        (raw(200, "text/event-stream", "data: {oops\n\n"), Server, "malformed"),
        (raw(200, "text/event-stream", ""), Transport, "closed before the reply ended"),
        (error(401, format!("{KEY} is wrong")), Auth, "401 [key] is wrong"),
    ] {
        let (server, client) = serve(Api::Anthropic, [response]);
        let fault = failed(hello(&client).await);
        assert_eq!(fault.kind, kind, "{fault}");
        assert!(fault.text.contains(text) && fault.text.len() <= 2000, "{fault}");
        assert_eq!(server.requests().len(), 1);
    }
}

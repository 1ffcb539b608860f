use super::FaultKind::*;
use super::*;

#[test]
fn words_give_the_kind() {
    for (text, kind) in [
        ("Rate limit reached; add a billing method for more", RateLimit),
        ("API Error: Request rejected (429)", RateLimit),
        ("You exceeded your current quota.\nPlease retry in 20.5s.", RateLimit),
        ("429 You exceeded your current quota", Billing),
        ("You've hit your limit · resets 3pm (UTC)", RateLimit),
        ("insufficient_quota", Billing),
        ("Credit balance is too low", Billing),
        ("Claude AI usage limit reached", Billing),
        ("AccessDenied: not allowed to perform sts:AssumeRole", BedrockAccess),
        ("Invocation with on-demand throughput isn’t supported", BedrockAccess),
        ("Prompt is too long", ContextFull),
        ("400 This model's maximum context length is 8192 tokens", ContextFull),
        ("request (9000 tokens) exceeds the available context size", ContextFull),
        ("The input token count (9) exceeds the maximum number of tokens allowed", ContextFull),
        ("Idle timeout: no events received for 2000ms", Timeout),
        ("API Error: 401 {}", Auth),
        ("Invalid API key", Auth),
        ("API Error: 400 bad block", InvalidRequest),
        (r#"{"status":400}"#, InvalidRequest),
        ("read ECONNRESET", Transport),
        ("API Error: Connection to the API was lost", Transport),
        ("Network error", Transport),
        ("HTTP 503", Server),
        ("Overloaded", Server),
    ] {
        assert_eq!(Fault::from_text(text).kind, kind, "{text}");
    }
}

#[test]
fn every_known_wording_of_an_overflow_is_a_full_context() {
    for text in [
        "The model is loaded with context length of only 4096 tokens",
        "invalid params, context window exceeds limit",
        "Input length 9 exceeds the maximum allowed input length of 8 tokens",
        "Range of input length should be [1, 30720]",
        "Prompt exceeds max length",
        "Your input exceeds the context window of this model",
        "Input tokens exceed the configured limit of 272000 tokens",
        "Input is too long for requested model",
        "This model's maximum prompt length is 8 but the request contains 9 tokens",
        "The input (9 tokens) is longer than the model's context length (8 tokens)",
        "prompt token count of 9 exceeds the limit of 8",
        "tokens to keep from the initial prompt is greater than the context length",
        "Your request exceeded model token limit: 8",
        "Prompt contains 9 tokens, too large for model with 8 maximum context length",
        "prompt has 9 tokens, but the configured context size is 8 tokens",
        "Please reduce the length of the messages or completion",
        "Current length is 9 while limit is 8",
        "`inputs` tokens + `max_new_tokens` must be <= 8",
        "The maximum input length is 8 tokens",
        "Too many input tokens",
        "model_context_window_exceeded",
        "decoded body exceeds 8 bytes",
        "Request payload size exceeds the limit",
    ] {
        for status in [None, Some(400), Some(422), Some(500)] {
            assert_eq!(
                Fault::from_status(status, &[], text).kind,
                ContextFull,
                "{status:?} {text}"
            );
        }
    }
    let throttled = "Too many tokens, please wait before trying again.";
    assert_eq!(Fault::from_text(throttled).kind, RateLimit);
    assert_eq!(Fault::from_status(Some(429), &[], "token limit exceeded").kind, RateLimit);
}

#[test]
fn a_stray_word_or_number_decides_nothing() {
    for text in [
        "insufficient detail in the plan",
        "the neural network diverged",
        "stopped at line 400 of 500",
        "wrote 429 files",
        "an accredited source",
        "Disk quota exceeded",
    ] {
        assert_eq!(Fault::from_text(text).kind, Other, "{text}");
    }
    assert_eq!(Fault::from_text("API Error: 529 after 400 ms").kind, Server);
}

#[test]
fn codes_and_status_outrank_words() {
    let kind = |status, codes: &[&str], text| Fault::from_status(status, codes, text).kind;
    assert_eq!(kind(Some(400), &[], "timeout: extra inputs are not permitted"), InvalidRequest);
    assert_eq!(kind(Some(503), &[], "the billing service is down"), Server);
    assert_eq!(kind(Some(429), &["insufficient_quota"], "no"), Billing);
    let by_the_minute = "Quota exceeded for online_prediction_requests_per_base_model";
    assert_eq!(kind(Some(429), &["RESOURCE_EXHAUSTED"], by_the_minute), RateLimit);
    assert_eq!(kind(Some(429), &[], "Requests per minute limit exceeded (quota)"), RateLimit);
    assert_eq!(kind(Some(429), &[], "Quota exceeded for requests per day"), Billing);
    assert_eq!(kind(Some(429), &[], "You exceeded your current quota"), Billing);
    assert_eq!(kind(Some(401), &["invalid_request_error"], "no"), Auth);
    assert_eq!(kind(Some(400), &["invalid_request_error"], "prompt is too long"), ContextFull);
    assert_eq!(kind(Some(400), &["invalid_request_error"], "credit balance is low"), Billing);
    assert_eq!(kind(None, &["overloaded_error"], "no"), Server);
    assert_eq!(kind(None, &["new_error"], "timed out"), Timeout);
}

#[test]
fn hints_give_the_wait() {
    for (text, milliseconds) in [
        ("retry-after-ms: 250", Some(250)),
        ("Retry_After 1.5 minutes", Some(90_000)),
        ("RetryAfter 20ms", Some(20)),
        ("retry-after: 7", Some(7000)),
        (r#"{"retry-after":"7"}"#, Some(7000)),
        ("Retry-After: 0\nnext line", Some(0)),
        ("Please try again in 1.25s.", Some(1250)),
        ("wait for at least 2 seconds", Some(2000)),
        ("retry after 3 attempts", None),
        ("retry-after: 2026-01-02", None),
        ("retry-after: 12:30", None),
        ("retry-after: 3601", None),
    ] {
        assert_eq!(wait_in_text(text), milliseconds.map(Duration::from_millis), "{text}");
    }
}

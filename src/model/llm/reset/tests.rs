use serde_json::json;

use super::*;

const HOUR: f64 = 3600.0;

/// 1798632000 in Unix time.
fn noon() -> Timestamp {
    "2026-12-30T12:00:00Z".parse().unwrap()
}

fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

#[test]
fn words_give_the_reset() {
    for (text, seconds) in [
        ("Please try again in 20ms.", 0.02),
        ("Limit 500000, Used 499000. Please try again in 7m12.5s. Need more?", 432.5),
        ("Please retry in 5h3m2s.", 5.0 * HOUR + 182.0),
        ("Try again in 4 days, 3 hours and 1 minute.", 99.0 * HOUR + 60.0),
        ("usage limit (plus plan). Try again in ~38 min.", 2280.0),
        ("Please wait 86400 seconds before retrying", 24.0 * HOUR),
        ("Your quota will reset after 2h0m0s", 2.0 * HOUR),
        ("retry-after: 7200", 2.0 * HOUR),
        ("Claude AI usage limit reached|1798635600", HOUR),
        (r#"{"resets_at":1798635600000}"#, HOUR),
        ("You will regain access on 2027-01-01 at 00:00 UTC.", 36.0 * HOUR),
        ("limit resets at 2026-12-30T15:00:03.120+02:00", HOUR + 3.0),
        ("Your limit will reset at 2026-12-30 13:00:00", HOUR),
        ("You've hit your limit · resets 3pm (Europe/Paris)", 2.0 * HOUR),
        ("5-hour limit reached ∙ resets 12:30am (UTC)", 12.5 * HOUR),
        ("Your limit will reset at 6AM (America/New_York).", 23.0 * HOUR),
        ("Weekly limit reached · resets Jan 2, 9:30am (Asia/Kolkata)", 64.0 * HOUR),
        ("try again at December 31st, 2026 12:00 PM", 24.0 * HOUR),
        ("resets 11:59am (UTC)", 0.0),
        ("regain access on 2020-01-01 at 00:00 UTC", 0.0),
    ] {
        assert_eq!(in_text(text, noon()), Some(Duration::from_secs_f64(seconds)), "{text}");
    }
}

#[test]
fn other_numbers_are_no_reset() {
    for text in [
        "Your credit balance is too low",
        "limit of 30000 tokens per 1 minute",
        "retry after 3 attempts",
        "wait for 2 more requests",
        "try again with 10 shorter messages",
        "resets 3pm (Nowhere/Known)",
        "resets 25:61",
        "try again in 99999999999999999999999999 days",
    ] {
        assert_eq!(in_text(text, noon()), None, "{text}");
    }
}

#[test]
fn the_counter_that_is_empty_gives_the_reset() {
    let seconds = |pairs: &[_], any| of_counters(&headers(pairs), any, noon()).map(|w| w.as_secs());
    let openai = |tokens_left| {
        [
            ("x-ratelimit-remaining-requests", "59"),
            ("x-ratelimit-reset-requests", "1s"),
            ("x-ratelimit-remaining-tokens", tokens_left),
            ("x-ratelimit-reset-tokens", "6m0s"),
        ]
    };
    assert_eq!(seconds(&openai("0"), false), Some(360));
    assert_eq!(seconds(&openai("12"), true), Some(1));
    assert_eq!(seconds(&openai("12"), false), None);
    let anthropic = [
        ("anthropic-ratelimit-input-tokens-remaining", "0"),
        ("anthropic-ratelimit-input-tokens-reset", "2026-12-30T12:00:42Z"),
    ];
    assert_eq!(seconds(&anthropic, false), Some(42));
    assert_eq!(seconds(&[("x-ratelimit-reset", "1798632090000")], true), Some(90));
}

#[test]
fn fields_and_calendars_give_the_reset() {
    let hour = Some(Duration::from_secs(3600));
    for error in [
        json!({"resets_in_seconds": 3600}),
        json!({"resets_at": 1_798_635_600}),
        json!({"metadata": {"headers": {"X-RateLimit-Reset": "1798635600000"}}}),
    ] {
        assert_eq!(in_body(&error, noon()), hour, "{error}");
    }
    assert_eq!(in_body(&json!({"message": "no"}), noon()), None);

    for (status, wait) in [("rejected", hour), ("allowed", None)] {
        let unified = headers(&[
            ("anthropic-ratelimit-unified-status", status),
            ("anthropic-ratelimit-unified-reset", "1798635600"),
        ]);
        assert_eq!(of_subscription(&unified, noon()), wait);
    }
    assert_eq!(of_google_day(noon()), Some(Duration::from_secs(20 * 3600)));
}

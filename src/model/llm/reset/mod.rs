//! Finds when a rate or usage limit resets. No two providers say it alike. A time that has passed
//! gives a wait of zero.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::civil::{Date, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use regex::{Captures, Regex};
use reqwest::header::HeaderMap;
use serde_json::Value;

/// Larger numbers are Unix times, and those a thousand times larger are in milliseconds.
const FIRST_EPOCH: f64 = 1e9;
/// A clock time up to this far in the past means today, not tomorrow.
const JUST_PAST: SignedDuration = SignedDuration::from_mins(10);

const AMOUNT: &str =
    r"(\d+(?:\.\d+)?) ?(milliseconds?|ms|seconds?|secs?|s|minutes?|mins?|m|hours?|hrs?|h|days?|d)";
const LEAD: &str =
    r"\b(?:resets?|renews?|retry|try again|regain access|available again|wait|until)";

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?i-u){source}")).expect("a fixed pattern")
}

/// The fields of an error object that name the reset.
pub fn in_body(error: &Value, now: Timestamp) -> Option<Duration> {
    let passed_on = &error["metadata"]["headers"]["X-RateLimit-Reset"];
    [&error["resets_in_seconds"], &error["resets_at"], passed_on].into_iter().find_map(|field| {
        of_value(&field.as_str().map_or_else(|| field.to_string(), String::from), now)
    })
}

/// The usage limit of a Claude subscription, which `Retry-After` may understate.
pub fn of_subscription(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let header = |name| headers.get(format!("anthropic-ratelimit-unified-{name}"))?.to_str().ok();
    of_value(header("reset").filter(|_| header("status") == Some("rejected"))?, now)
}

/// The wait given by rate-limit counters, each a `reset` header with a matching `remaining` header.
/// All empty counters must reset. If none is empty and `any` is set, the request was too large for
/// one of them, and the earliest reset is used.
pub fn of_counters(headers: &HeaderMap, any: bool, now: Timestamp) -> Option<Duration> {
    let is_reset = |name: &str| {
        name.contains("ratelimit") && name.contains("reset") && !name.contains("unified")
    };
    let resets = headers.iter().filter(|(name, _)| is_reset(name.as_str()));
    let counters = resets.filter_map(|(name, value)| {
        let remaining = headers.get(name.as_str().replace("reset", "remaining"));
        Some((remaining.is_some_and(|count| count == "0"), of_value(value.to_str().ok()?, now)?))
    });
    let (empty, others): (Vec<_>, Vec<_>) = counters.partition(|(is_empty, _)| *is_empty);
    let last_empty = empty.iter().map(|(_, wait)| *wait).max();
    last_empty.or(others.iter().map(|(_, wait)| *wait).filter(|wait| any && !wait.is_zero()).min())
}

/// Google's daily quotas start again at midnight in California.
pub fn of_google_day(now: Timestamp) -> Option<Duration> {
    let today = now.in_tz("America/Los_Angeles").ok()?;
    Some(until(today.tomorrow().ok()?.start_of_day().ok()?.timestamp(), now))
}

pub fn in_text(text: &str, now: Timestamp) -> Option<Duration> {
    static SPAN: LazyLock<Regex> = LazyLock::new(|| {
        let amounts = format!(r"((?:{AMOUNT}(?:,? (?:and )?)?)+)(?:$|[[:punct:]\s]|\b)");
        pattern(&format!(r#"{LEAD}(?:[ _-][a-z]+){{0,3}}?["':=\s~]+{amounts}"#))
    });
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        let field = r#"(?:resets?_?at|resets_in_seconds|retry[-_]after)["':=\s]+"#;
        let end = r#"(?:$|[\s,;"')}]|\.(?:$|\s))"#;
        pattern(&format!(r"(?:limit reached\||{field})(\d+){end}"))
    });
    let span = SPAN.captures(text).and_then(|found| sum_of_amounts(&found[1]));
    span.or_else(|| of_value(&NUMBER.captures(text)?[1], now))
        .or_else(|| Some(until(moment_in(text, now)?, now)))
}

/// Seconds, a Unix time, a timestamp, or a span such as `6m0s`.
fn of_value(value: &str, now: Timestamp) -> Option<Duration> {
    let Ok(number) = value.parse::<f64>() else {
        return value.parse().map_or_else(|_| sum_of_amounts(value), |time| Some(until(time, now)));
    };
    if number < FIRST_EPOCH {
        return Duration::try_from_secs_f64(number).ok();
    }
    let millis = if number < FIRST_EPOCH * 1e3 { number * 1e3 } else { number };
    Some(until(Timestamp::from_millisecond(millis as i64).ok()?, now))
}

fn sum_of_amounts(text: &str) -> Option<Duration> {
    static ONE: LazyLock<Regex> = LazyLock::new(|| pattern(AMOUNT));
    let seconds = ONE.captures_iter(text).filter_map(|found| {
        let unit = match found[2].to_ascii_lowercase().as_bytes() {
            b"ms" | [b'm', b'i', b'l', ..] => 0.001,
            [b'm', ..] => 60.0,
            [b'h', ..] => 3600.0,
            [b'd', ..] => 86_400.0,
            _ => 1.0,
        };
        Some(found[1].parse::<f64>().ok()? * unit)
    });
    Duration::try_from_secs_f64(seconds.reduce(|sum, more| sum + more)?).ok()
}

/// As in "resets 3pm (Europe/Paris)", "resets Jan 2, 9:30am" or "regain access on 2027-01-01 at
/// 00:00 UTC". With no zone it is UTC.
fn moment_in(text: &str, now: Timestamp) -> Option<Timestamp> {
    static MOMENT: LazyLock<Regex> = LazyLock::new(|| {
        let named = r"(?<month>[a-z]{3})[a-z]* (?<day>\d\d?)(?:st|nd|rd|th)?(?:,? (?<year>\d{4}))?";
        let day = format!(r"(?:(?:(?<date>\d{{4}}-\d\d-\d\d)|{named})(?:T|,? (?:at )?))?");
        let clock =
            r"(?<hour>\d\d?)(?::(?<minute>\d\d)(?::(?<second>\d\d)(?:\.\d+)?)?)? ?(?<half>[ap]m)?";
        let zone = r"(?: ?\((?<zone>[\w/+-]+)\)| ?(?:UTC|GMT)?(?<offset>[+-]\d\d:?\d\d))?";
        pattern(&format!(r#"{LEAD}(?:[ _]?(?:at|on|after))?["':=\s]+{day}{clock}{zone}"#))
    });
    let is_clock = |found: &Captures| found.name("minute").or(found.name("half")).is_some();
    let found = MOMENT.captures_iter(text).find(is_clock)?;
    let part = |name| found.name(name).map(|part| part.as_str());
    let number = |name| part(name).and_then(|digits| digits.parse::<i8>().ok()).unwrap_or(0);

    let zone = match (part("zone"), part("offset")) {
        (Some(name), _) => TimeZone::get(name).ok()?,
        (_, Some(offset)) => {
            let parsed = jiff::fmt::strtime::parse("%z", offset.replace(':', "")).ok()?;
            parsed.offset().unwrap_or(Offset::UTC).to_time_zone()
        }
        _ => TimeZone::UTC,
    };
    let hour = match part("half") {
        Some(half) => number("hour") % 12 + if half.eq_ignore_ascii_case("pm") { 12 } else { 0 },
        None => number("hour"),
    };
    let clock = Time::new(hour, number("minute"), number("second"), 0).ok()?;

    let today = now.to_zoned_datetime(zone.clone()).date();
    let in_year = |year: &str| {
        Date::strptime("%Y %b %d", format!("{year} {} {}", part("month")?, part("day")?)).ok()
    };
    let days = match (part("date"), part("month"), part("year")) {
        (Some(date), ..) => vec![date.parse().ok()],
        (_, Some(_), Some(year)) => vec![in_year(year)],
        (_, Some(_), None) => [0, 1].map(|more| in_year(&(today.year() + more).to_string())).into(),
        _ => vec![today.yesterday().ok(), Some(today), today.tomorrow().ok()],
    };
    let on = |day: Date| zone.to_timestamp(day.to_datetime(clock)).ok();
    let moments: Vec<_> = days.into_iter().flatten().filter_map(on).collect();
    moments
        .iter()
        .find(|moment| now.duration_since(**moment) < JUST_PAST)
        .or(moments.last())
        .copied()
}

fn until(moment: Timestamp, now: Timestamp) -> Duration {
    moment.duration_since(now).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests;

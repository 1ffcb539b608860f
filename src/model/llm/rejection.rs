//! Reads a provider's error, whether it comes as a response or inside a stream.

use std::time::Duration;

use futures_util::StreamExt;
use jiff::Timestamp;
use reqwest::header::HeaderMap;
use reqwest::{Response, StatusCode};
use serde_json::Value;

use super::reset;
use crate::protocol::{Fault, FaultKind};
use crate::support::{clock, secrets};

const BODY_LIMIT: usize = 64 << 10;
const TEXT_LIMIT: usize = 2000;

/// The fault in a response that is not a stream of events.
pub async fn of_response(response: Response, idle: Duration) -> Fault {
    let status = response.status();
    let headers = response.headers().clone();
    let mut body = Vec::new();
    let read = async {
        let mut chunks = response.bytes_stream();
        while body.len() < BODY_LIMIT
            && let Some(Ok(chunk)) = chunks.next().await
        {
            body.extend_from_slice(&chunk);
        }
    };
    // The status says enough if the body never ends.
    let _ = clock::timeout(idle, read).await;
    of_parts(status, &headers, &body)
}

/// The same for a response that has been read.
pub fn of_parts(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Fault {
    let body = serde_json::from_slice(body)
        .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(body).trim()));

    if status.is_redirection() || status.is_success() && body.get("error").is_none() {
        let text = format!("The server answered {status} with no stream. Check the base URL");
        return Fault::new(FaultKind::InvalidRequest, text);
    }
    let aws_code = header(headers, "x-amzn-errortype").and_then(|code| code.split(':').next());
    let mut fault = of_json(&body, (!status.is_success()).then_some(status.as_u16()), aws_code);
    match (header(headers, "x-should-retry"), fault.kind) {
        (Some("false"), _) => fault.is_final = fault.kind.is_limit_or_outage(),
        // Retrying cannot fix a wrong key, spent credit or a full context, so only this kind is
        // overridden.
        (Some("true"), FaultKind::InvalidRequest) => fault.kind = FaultKind::Server,
        _ => {}
    }
    let (asked_for, now) = (wait_in_headers(headers), Timestamp::now());
    fault.retry_after = asked_for.or(fault.retry_after);
    let stated = [reset::of_subscription(headers, now), asked_for, fault.resets_in];
    let of_counters = || reset::of_counters(headers, fault.kind == FaultKind::RateLimit, now);
    fault.resets_in = stated.into_iter().flatten().max().or_else(of_counters);
    fault
}

/// Every API puts a message and a few codes somewhere in an object; only the keys differ.
pub fn of_json(body: &Value, status: Option<u16>, outer_code: Option<&str>) -> Fault {
    let body = body.get(0).unwrap_or(body);
    let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
    let details = error["details"].as_array().map_or(&[][..], Vec::as_slice);

    let reasons = details.iter().map(|detail| &detail["reason"]);
    let reasons = reasons.chain([&error["details"]["error_code"]]);
    let named = reasons.chain(["code", "type", "status"].map(|key| &error[key]));
    let codes: Vec<_> = outer_code.into_iter().chain(named.filter_map(Value::as_str)).collect();
    let status = status.or_else(|| {
        error["code"].as_u64()?.try_into().ok().filter(|code| (400..600).contains(code))
    });

    let message = [&error["message"], &error["Message"], &error["detail"], error];
    let message = message.iter().find_map(|text| text.as_str());
    let message = message.map_or_else(|| error.to_string(), String::from);
    // A gateway keeps the words of the provider behind it apart from its own.
    let upstream = error["metadata"]["raw"].as_str().map(String::from);
    // OpenAI names the field at fault beside the message, and not always in it.
    let field = error["param"].as_str().filter(|field| !message.contains(field));
    let field = field.map(|field| format!("({field})"));
    let words = [status.map(|code| code.to_string()), outer_code.map(|code| format!("{code}:"))];
    let words: Vec<_> =
        words.into_iter().chain([Some(message), field, upstream]).flatten().collect();
    let text: String = secrets::mask(words.join(" ").trim()).chars().take(TEXT_LIMIT).collect();

    let mut fault = Fault::from_status(status, &codes, text);
    fault.resets_in = reset::in_body(error, Timestamp::now()).or(fault.resets_in);
    read_google_quota(details, &mut fault);
    fault
}

/// Google words a quota for the minute and one for the day alike; the details tell them apart.
fn read_google_quota(details: &[Value], fault: &mut Fault) {
    let delay = details.iter().find_map(|detail| detail["retryDelay"].as_str());
    if let Some(wait) = delay.and_then(|delay| seconds(delay.trim_end_matches('s'), 1.0)) {
        (fault.kind, fault.retry_after) = (FaultKind::RateLimit, Some(wait));
        fault.resets_in = fault.resets_in.max(Some(wait));
    }
    let violations = details.iter().filter_map(|detail| detail["violations"].as_array()).flatten();
    let mut quotas = violations.filter_map(|violation| violation["quotaId"].as_str());
    if quotas.any(|quota| quota.contains("PerDay")) {
        fault.kind = FaultKind::Billing;
        // A delay of under a minute is only the rest of the current minute.
        let stated = fault.resets_in.filter(|wait| wait.as_secs() > 60);
        fault.resets_in = stated.or_else(|| reset::of_google_day(Timestamp::now()));
    }
}

fn wait_in_headers(headers: &HeaderMap) -> Option<Duration> {
    let precise = header(headers, "retry-after-ms").and_then(|wait| seconds(wait, 1000.0));
    precise.or_else(|| {
        let wait = header(headers, "retry-after")?;
        seconds(wait, 1.0).or_else(|| {
            let date = jiff::fmt::rfc2822::parse(wait).ok()?.timestamp();
            Some(date.duration_since(Timestamp::now()).try_into().unwrap_or_default())
        })
    })
}

fn seconds(number: &str, per_second: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? / per_second).ok()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

//! Ends a call in which Claude Code would wait for a provider's limit, so that the engine does the
//! waiting: visibly, and across restarts.
//!
//! By default Claude Code sleeps through a short `Retry-After`, and fails on a long one without
//! reporting its length. With [`ANNOUNCE_ALL_WAITS`] it reports every wait but hardly ever gives
//! up, so this module decides when to.

use std::time::Duration;

use serde_json::Value;

use crate::agent::harness::Assignment;
use crate::agent::harness::log::Retry;
use crate::protocol::{Fault, FaultKind, Time};
use crate::support::clock::Instant;

pub const ANNOUNCE_ALL_WAITS: &str = "CLAUDE_CODE_RETRY_WATCHDOG";

const USUAL_RETRIES: u32 = 10;
/// Claude Code adds up to a quarter to each wait.
const JITTER: f64 = 1.25;
const FIRST_BACKOFF_SECONDS: f64 = 0.5;
const LONGEST_USUAL_WAIT_SECONDS: f64 = 60.0;

/// The fault to end the call with, instead of letting this retry happen. `line` is the whole line.
pub fn fault_instead_of_retry(
    retry: &Retry,
    line: &Value,
    assignment: &Assignment,
) -> Option<Fault> {
    let seconds = retry.retry_delay_ms / 1000.0;
    let wait = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    let is_too_late = !assignment.patience.has_time_until(Instant::now() + wait);
    if !assignment.reports_resets() && !is_too_late {
        return None;
    }
    let backoff = FIRST_BACKOFF_SECONDS * 2_f64.powf(f64::from(retry.attempt) - 1.0);
    let asked_for = Some(wait).filter(|_| seconds > backoff * JITTER);
    let resets_in = until(&line["usage_limit"]["resets_at"]).or(asked_for);
    let fault = match retry.error_status {
        Some(429) => Fault {
            resets_in,
            ..Fault::new(FaultKind::RateLimit, "The provider's limit is reached (HTTP 429)")
        },
        Some(status) => {
            let text = format!("The provider keeps failing (HTTP {status}, {})", retry.error);
            Fault::from_status(Some(status), &[], text)
        }
        None => Fault::new(FaultKind::Transport, "The provider does not answer"),
    };
    let most = assignment.env.get("CLAUDE_CODE_MAX_RETRIES").and_then(|most| most.parse().ok());
    let gives_up = retry.attempt > most.unwrap_or(USUAL_RETRIES)
        || seconds > LONGEST_USUAL_WAIT_SECONDS * JITTER;
    (gives_up || is_too_late || assignment.waits_out(&fault)).then_some(fault)
}

/// The time until a limit resets, from a `rate_limit_event`. That is more exact than the error
/// message that follows.
pub fn reset_in(event: &Value) -> Option<Duration> {
    let info = &event["rate_limit_info"];
    until(&info["resetsAt"]).filter(|_| info["status"] == "rejected")
}

fn until(unix_seconds: &Value) -> Option<Duration> {
    let moment = jiff::Timestamp::from_second(unix_seconds.as_i64()?).ok()?;
    Some(Time::from(moment).since(Time::now()))
}

//! Codex's account of a failure, as a typed fault.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::protocol::{Fault, FaultKind, Time};

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TurnError {
    message: String,
    additional_details: Option<String>,
    /// A name, or an object whose one key is the name and holds the HTTP status.
    codex_error_info: Value,
}

/// A plan's limits, each over its own span of time.
#[derive(Debug, Default, Deserialize)]
pub struct RateLimits {
    primary: Option<Window>,
    secondary: Option<Window>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Window {
    used_percent: f64,
    resets_at: Option<i64>,
}

impl RateLimits {
    /// The time until every limit that is reached has reset.
    fn reset_in(&self) -> Option<Duration> {
        let reached =
            self.primary.iter().chain(&self.secondary).filter(|it| it.used_percent >= 100.0);
        let moment = jiff::Timestamp::from_second(reached.filter_map(|it| it.resets_at).max()?);
        Some(Time::from(moment.ok()?).since(Time::now()))
    }
}

impl TurnError {
    pub fn fault(self, limits: &RateLimits) -> Fault {
        let info = &self.codex_error_info;
        let detailed = info.as_object().and_then(|members| members.iter().next());
        let name = info.as_str().or(detailed.map(|(name, _)| name.as_str())).unwrap_or_default();
        let status = detailed.and_then(|(_, it)| it["httpStatusCode"].as_u64()?.try_into().ok());
        let text = [Some(self.message), self.additional_details].into_iter().flatten();
        let coded = Fault::from_status(status, &[], text.collect::<Vec<_>>().join(": "));
        let kind = match name {
            "usageLimitExceeded" | "sessionBudgetExceeded" => FaultKind::Billing,
            _ if name.ends_with("SpendLimitExceeded") => FaultKind::Billing,
            "rateLimitExceeded" => FaultKind::RateLimit,
            "contextWindowExceeded" => FaultKind::ContextFull,
            "serverOverloaded" | "internalServerError" => FaultKind::Server,
            "unauthorized" => FaultKind::Auth,
            "badRequest" | "modelNotFound" => FaultKind::InvalidRequest,
            _ if detailed.is_some() && status.is_none() => FaultKind::Transport,
            _ => coded.kind,
        };
        Fault { kind, resets_in: limits.reset_in().or(coded.resets_in), ..coded }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_cause_has_its_kind() {
        let with_status = |name: &str, status: Value| json!({name: {"httpStatusCode": status}});
        for (info, kind) in [
            (with_status("httpConnectionFailed", 401.into()), FaultKind::Auth),
            (with_status("responseTooManyFailedAttempts", 429.into()), FaultKind::RateLimit),
            (with_status("responseStreamDisconnected", Value::Null), FaultKind::Transport),
            (json!("internalServerError"), FaultKind::Server),
            (json!("usageLimitExceeded"), FaultKind::Billing),
            (json!("contextWindowExceeded"), FaultKind::ContextFull),
            (json!("somethingNew"), FaultKind::Other),
        ] {
            let error = TurnError { codex_error_info: info.clone(), ..TurnError::default() };
            assert_eq!(error.fault(&RateLimits::default()).kind, kind, "{info}");
        }
    }

    #[test]
    fn a_plan_resets_when_its_last_reached_limit_does() {
        let now = jiff::Timestamp::now().as_second();
        let window =
            |used_percent, seconds| Some(Window { used_percent, resets_at: Some(now + seconds) });
        let wait = |primary, secondary| {
            RateLimits { primary, secondary }.reset_in().map(|it| it.as_secs() / 1000)
        };
        assert_eq!(wait(window(100.0, 1500), window(40.0, 9500)), Some(1));
        assert_eq!(wait(window(100.0, 1500), window(100.0, 9500)), Some(9));
        assert_eq!(wait(window(99.0, 1500), None), None);
    }
}

//! When a failed request is worth another try.

use std::time::Duration;

use super::{Fault, FaultKind};

/// A provider that asks for more than this is not waited for here. Its fault, with the hint, goes
/// up to the failure policy.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// The retries left to one request. The caller owns the loop, so between two tries it can record
/// the spend, announce the wait, be interrupted or decline to go on.
#[derive(Debug, Clone, Copy)]
pub struct Retries {
    pub limit: u32,
    pub used: u32,
    backoff: Duration,
}

impl Default for Retries {
    fn default() -> Self {
        Self::new(3, Duration::from_secs(2))
    }
}

impl Retries {
    pub fn new(limit: u32, first_wait: Duration) -> Self {
        Self { limit, used: 0, backoff: first_wait }
    }

    /// Uses up a retry and says how long to wait before it, or `None` to give up.
    pub fn wait_after(&mut self, fault: &Fault) -> Option<Duration> {
        use FaultKind::{Other, RateLimit, Server, Timeout, Transport, Unusable};
        let may_pass =
            matches!(fault.kind, RateLimit | Timeout | Transport | Server | Unusable | Other);
        let wait = fault.retry_after.unwrap_or(self.backoff);
        if !may_pass || fault.is_final || self.used >= self.limit || wait > LONGEST_WAIT {
            return None;
        }
        self.used += 1;
        self.backoff = (self.backoff * 2).min(LONGEST_WAIT);
        Some(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits(kind: FaultKind, hint: Option<u64>) -> Vec<u64> {
        let fault = Fault { retry_after: hint.map(Duration::from_secs), ..Fault::new(kind, "") };
        let mut retries = Retries::default();
        std::iter::from_fn(|| retries.wait_after(&fault)).map(|wait| wait.as_secs()).collect()
    }

    #[test]
    fn waits_double_unless_the_provider_names_one() {
        assert_eq!(waits(FaultKind::Server, None), [2, 4, 8]);
        assert_eq!(waits(FaultKind::RateLimit, Some(0)), [0, 0, 0]);
        assert_eq!(waits(FaultKind::RateLimit, Some(90)), [90, 90, 90]);
    }

    #[test]
    fn a_lasting_fault_or_a_long_wait_is_not_retried() {
        assert!(waits(FaultKind::RateLimit, Some(301)).is_empty());
        for kind in [FaultKind::Auth, FaultKind::Billing, FaultKind::ContextFull] {
            assert!(waits(kind, Some(1)).is_empty());
        }
    }
}

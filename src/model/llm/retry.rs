//! When a failed request is worth another try: a few times for any fault that may pass, and for as
//! long as the caller's [`Patience`] lasts in an outage.

use std::time::Duration;

use crate::protocol::{Fault, FaultKind};
use crate::support::clock::Instant;

/// A provider that asks for more than this gets no quick retry.
const LONGEST_QUICK_WAIT: Duration = Duration::from_secs(300);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// The most that is taken off a wait at random, so that runs which failed together do not return
/// together.
const JITTER: f64 = 0.25;

#[derive(Debug, Clone, Copy, Default)]
pub struct Patience {
    /// How long a provider may keep failing, from its first failure.
    pub outage: Duration,
    /// The time limit. No wait may reach it, or the outage would look like work that ran out of
    /// time.
    pub deadline: Option<Instant>,
}

impl Patience {
    pub fn has_time_until(&self, moment: Instant) -> bool {
        self.deadline.is_none_or(|deadline| moment < deadline)
    }
}

/// The retries left to one request. The caller owns the loop, so between two tries it can record
/// the spend, announce the wait, be interrupted or decline to go on.
#[derive(Debug, Clone, Copy)]
pub struct Retries {
    limit: u32,
    used: u32,
    backoff: Duration,
    patience: Patience,
    failing_since: Option<Instant>,
}

impl Default for Retries {
    fn default() -> Self {
        Self::new(3, Duration::from_secs(2))
    }
}

impl Retries {
    pub fn new(limit: u32, backoff: Duration) -> Self {
        Self { limit, used: 0, backoff, patience: Patience::default(), failing_since: None }
    }

    pub fn with(self, patience: Patience) -> Self {
        Self { patience, ..self }
    }

    /// Uses up a retry and says how long to wait before it, or `None` to give up.
    pub fn wait_after(&mut self, fault: &Fault) -> Option<Duration> {
        self.wait_at(Instant::now(), fault)
    }

    /// Tells a person of the wait that [`Self::wait_after`] has just given.
    pub fn notice(&self, wait: Duration, fault: &Fault) -> String {
        let (Self { used, limit, .. }, seconds) = (self, wait.as_secs_f64());
        if used <= limit {
            return format!("Request failed; retry {used}/{limit} in {seconds:.1}s: {fault}");
        }
        let left = self.patience_left(Instant::now()).as_secs_f64();
        format!(
            "The provider is unavailable; trying again in {seconds:.1}s, and for up to \
             {left:.0}s more: {fault}"
        )
    }

    fn wait_at(&mut self, now: Instant, fault: &Fault) -> Option<Duration> {
        use FaultKind::{Other, RateLimit, Server, Timeout, Transport, Unusable};
        let is_outage = matches!(fault.kind, RateLimit | Timeout | Transport | Server);
        let may_pass = is_outage || matches!(fault.kind, Unusable | Other);
        if !may_pass || fault.is_final {
            return None;
        }
        self.failing_since.get_or_insert(now);
        let left = self.patience_left(now);
        let asked = fault.retry_after.max(fault.limit_resets_in()).unwrap_or_default();
        let wait = match fault.retry_after {
            None if self.used < self.limit => self.next_backoff(),
            Some(wait) if self.used < self.limit && wait <= LONGEST_QUICK_WAIT => wait,
            _ if is_outage && asked < left => {
                self.used = self.used.max(self.limit);
                self.next_backoff().clamp(asked, left)
            }
            _ => return None,
        };
        self.used += 1;
        self.patience.has_time_until(now + wait).then_some(wait)
    }

    fn patience_left(&self, now: Instant) -> Duration {
        self.patience.outage.saturating_sub(now - self.failing_since.unwrap_or(now))
    }

    fn next_backoff(&mut self) -> Duration {
        let wait = self.backoff.mul_f64(1.0 - JITTER * fastrand::f64());
        self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In seconds, for a provider that fails at once every time.
    fn waits(kind: FaultKind, hint: Option<u64>, outage: u64, limit: Option<u64>) -> Vec<f64> {
        fastrand::seed(1);
        let fault = Fault { retry_after: hint.map(Duration::from_secs), ..Fault::new(kind, "") };
        let mut now = Instant::now();
        let deadline = limit.map(|seconds| now + Duration::from_secs(seconds));
        let mut retries =
            Retries::default().with(Patience { outage: Duration::from_secs(outage), deadline });
        let next = || retries.wait_at(now, &fault).inspect(|wait| now = now + *wait);
        std::iter::from_fn(next).map(|wait| wait.as_secs_f64()).collect()
    }

    #[test]
    fn waits_double_with_jitter_unless_the_provider_names_one() {
        let doubling = waits(FaultKind::Server, None, 0, None);
        assert_eq!(doubling.len(), 3);
        for (wait, full) in doubling.into_iter().zip([2.0, 4.0, 8.0]) {
            assert!(0.75 * full <= wait && wait < full, "{wait}");
        }
        assert_eq!(waits(FaultKind::RateLimit, Some(0), 0, None), [0.0; 3]);
        assert_eq!(waits(FaultKind::RateLimit, Some(90), 0, None), [90.0; 3]);
    }

    #[test]
    fn an_outage_is_tried_to_the_end_of_the_patience_and_never_in_a_spin() {
        use FaultKind::{RateLimit, Server, Timeout, Transport};
        for (kind, hint) in
            [(Server, None), (Timeout, None), (Transport, None), (RateLimit, Some(0))]
        {
            let waits = waits(kind, hint, 600, None);
            assert!((waits.iter().sum::<f64>() - 600.0).abs() < 1e-6, "{waits:?}");
            assert!(waits.len() < 25 && waits.iter().all(|wait| *wait <= 60.0), "{waits:?}");
        }
        assert_eq!(waits(RateLimit, Some(400), 600, None), [400.0]);
    }

    #[test]
    fn no_wait_reaches_the_time_limit() {
        let waited: f64 = waits(FaultKind::Server, None, 600, Some(100)).iter().sum();
        assert!((40.0..100.0).contains(&waited), "{waited}");
    }

    #[test]
    fn only_an_outage_gets_patience_and_a_lasting_fault_no_retry() {
        assert_eq!(waits(FaultKind::Other, None, 600, None).len(), 3);
        assert!(waits(FaultKind::RateLimit, Some(301), 0, None).is_empty());
        assert!(waits(FaultKind::RateLimit, Some(7200), 600, None).is_empty());
        for kind in [FaultKind::Auth, FaultKind::Billing, FaultKind::ContextFull] {
            assert!(waits(kind, Some(1), 600, None).is_empty());
        }
    }
}

//! Slows a step down after a rate limit: no branch starts until the limit is over, half as many run
//! after it, and each one that succeeds makes room for one more.

use std::time::Duration;

use crate::support::clock::Instant;

/// Longer waits are the business of the branch that met the limit, and of `waitForQuotaSeconds`.
const LONGEST_HOLD: Duration = Duration::from_secs(60);

pub struct Pace {
    most: usize,
    /// How many branches may run now.
    pub allowed: usize,
    held_until: Option<Instant>,
}

impl Pace {
    pub fn new(concurrency: usize) -> Self {
        Self { most: concurrency, allowed: concurrency, held_until: None }
    }

    pub fn held_until(&self) -> Option<Instant> {
        self.held_until.filter(|until| Instant::now() < *until)
    }

    /// Returns how long each of the `running` branches holds back, so that they do not all return at
    /// once. It is empty for a limit that is known already.
    pub fn slow_down(&mut self, wait: Duration, running: usize) -> Vec<Duration> {
        if self.held_until().is_some() {
            return Vec::new();
        }
        let wait = wait.min(LONGEST_HOLD / 2);
        self.held_until = Some(Instant::now() + wait);
        self.allowed = (self.allowed.min(running) / 2).max(1);
        (0..running).map(|turn| wait.mul_f64(1.0 + turn as f64 / running as f64)).collect()
    }

    pub fn speed_up(&mut self) {
        self.allowed = self.most.min(self.allowed + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_halves_the_branches_once_and_successes_bring_them_back() {
        let (mut pace, wait) = (Pace::new(8), Duration::from_secs(20));
        assert_eq!(pace.slow_down(wait, 4), [20, 25, 30, 35].map(Duration::from_secs));
        assert_eq!((pace.slow_down(wait, 4), pace.allowed), (vec![], 2));
        (0..10).for_each(|_| pace.speed_up());
        assert_eq!(pace.allowed, 8);
    }
}

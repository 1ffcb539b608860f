//! Kills at random moments. `HANKWEAVE_TEST_KILLS` and `HANKWEAVE_TEST_SEED` scale and vary them.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::world::Running;

pub const KILLED: i32 = 137;

pub fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect(variable))
}

pub fn seeded() -> fastrand::Rng {
    fastrand::Rng::with_seed(number("HANKWEAVE_TEST_SEED").unwrap_or(1))
}

/// Picks the moments, within a window that follows the machine's speed. It settles where half of the
/// executions complete while they are being killed, so that kills reach every part of a run.
pub struct Killer {
    window: Duration,
    pub random: fastrand::Rng,
}

impl Killer {
    pub fn after_rehearsing(start: impl FnOnce() -> Running) -> Self {
        let started = Instant::now();
        start().wait().exits(0);
        Self { window: started.elapsed() / 2, random: seeded() }
    }

    pub fn wait_for_a_moment(&mut self) {
        std::thread::sleep(self.window.mul_f64(self.random.f64()));
    }

    pub fn adapt(&mut self, completed_early: bool) {
        self.window = self.window.mul_f64(if completed_early { 0.8 } else { 1.25 });
    }

    /// Starts again and again, and kills each start, so that kills fall inside recoveries too.
    /// Returns how many there were before a start completed.
    pub fn kill_until_done(&mut self, mut start: impl FnMut() -> Running) -> u64 {
        const MOST_IN_A_ROW: u64 = 8;
        let mut kills = 0;
        loop {
            let running = start();
            if kills < MOST_IN_A_ROW {
                self.wait_for_a_moment();
                running.signal(Signal::KILL);
            }
            let ended = running.wait();
            if ended.code != KILLED {
                ended.exits(0);
                self.adapt(kills < MOST_IN_A_ROW);
                return kills;
            }
            kills += 1;
        }
    }
}

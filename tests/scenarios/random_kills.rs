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

/// Starts again and again, and kills each start at a random moment of the first half of `whole_run`,
/// so that kills fall inside recoveries too. Returns how many there were before a start completed.
pub fn kill_until_done(
    whole_run: Duration,
    random: &mut fastrand::Rng,
    mut start: impl FnMut() -> Running,
) -> u64 {
    const MOST_IN_A_ROW: u64 = 8;
    let mut kills = 0;
    loop {
        let running = start();
        if kills < MOST_IN_A_ROW {
            std::thread::sleep(whole_run.mul_f64(random.f64() / 2.0));
            running.signal(Signal::KILL);
        }
        let ended = running.wait();
        if ended.code != KILLED {
            ended.exits(0);
            return kills;
        }
        kills += 1;
    }
}

pub fn time_of(start: impl FnOnce() -> Running) -> Duration {
    let started = Instant::now();
    start().wait().exits(0);
    started.elapsed()
}

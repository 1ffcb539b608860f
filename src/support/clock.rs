//! The clock of every limit and timeout. It stands still while the process does not run: under
//! SIGSTOP, in a frozen cgroup, or on a machine that is asleep.
//!
//! No system reports all of those, so a thread looks at the time ten times a second. A long gap in
//! which no thread looked is a freeze, less the time that this one spent waiting for a processor.

#![allow(clippy::disallowed_methods, reason = "this is what replaces them")]

use std::fs::File;
use std::io;
use std::ops::{Add, Sub};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};

const TICK: Duration = Duration::from_millis(100);
/// A shorter gap counts as running time.
const SHORTEST_FREEZE: Duration = Duration::from_millis(500);
/// Keeps the system's instants far from overflow.
const LONGEST_SLEEP: Duration = Duration::from_secs(365 * 24 * 3600);

static ORIGIN: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
static TRACKER: LazyLock<Mutex<FreezeTracker>> = LazyLock::new(|| {
    std::thread::spawn(watch);
    Mutex::new(FreezeTracker::new(Reading::take(None)))
});
static TICKED: Condvar = Condvar::new();

/// The wall-clock time in which this process did not run, since it first used this module. A step
/// forward of the system's clock is included, so wall-clock time less this never jumps ahead.
pub fn frozen() -> Duration {
    let tracker = tracker();
    tracker.stopped + tracker.asleep
}

/// A point in running time. Sums and differences saturate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Duration);

impl Instant {
    pub fn now() -> Self {
        tracker().running()
    }

    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }

    /// This instant on the system's clock, assuming no freeze before then.
    fn expected(self) -> tokio::time::Instant {
        let tracker = tracker();
        (*ORIGIN + self.min(tracker.running() + LONGEST_SLEEP).0 + tracker.stopped).into()
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span))
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// Counts from the call, not from the first poll.
pub fn sleep(span: Duration) -> impl Future<Output = ()> {
    sleep_until(Instant::now() + span)
}

pub async fn sleep_until(deadline: Instant) {
    loop {
        tokio::time::sleep_until(deadline.expected()).await;
        if Instant::now() >= deadline {
            return;
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("timed out")]
pub struct TimedOut;

impl From<TimedOut> for io::Error {
    fn from(_: TimedOut) -> Self {
        io::ErrorKind::TimedOut.into()
    }
}

pub fn timeout<F: Future>(
    limit: Duration,
    work: F,
) -> impl Future<Output = Result<F::Output, TimedOut>> {
    timeout_at(Instant::now() + limit, work)
}

/// Work that is ready wins over a deadline that has passed.
pub async fn timeout_at<F: Future>(deadline: Instant, work: F) -> Result<F::Output, TimedOut> {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout_at(deadline.expected(), &mut work).await {
            Ok(output) => return Ok(output),
            Err(_) if Instant::now() >= deadline => return Err(TimedOut),
            Err(_) => {}
        }
    }
}

/// What the system's clocks showed at one moment.
#[derive(Debug, Clone, Copy)]
struct Reading {
    /// Since `ORIGIN`. It goes on under SIGSTOP, but not while the machine sleeps.
    monotonic: Duration,
    wall: SystemTime,
    /// How long the watching thread has waited for a processor in all.
    queued: Duration,
}

impl Reading {
    fn take(scheduler: Option<&File>) -> Self {
        loop {
            let monotonic = ORIGIN.elapsed();
            let (wall, queued) = (SystemTime::now(), scheduler.and_then(queued));
            // A freeze between the parts would be counted twice.
            if ORIGIN.elapsed() - monotonic < TICK {
                return Self { monotonic, wall, queued: queued.unwrap_or_default() };
            }
        }
    }
}

/// The time spent waiting for a processor, from Linux's `schedstat`. Other systems lack it, so
/// there every long gap counts as a freeze.
fn queued(scheduler: &File) -> Option<Duration> {
    let mut bytes = [0; 64];
    let length = scheduler.read_at(&mut bytes, 0).ok()?;
    let nanoseconds = str::from_utf8(&bytes[..length]).ok()?.split(' ').nth(1)?;
    nanoseconds.parse().ok().map(Duration::from_nanos)
}

#[derive(Debug, Clone, Copy)]
struct FreezeTracker {
    /// The latest reading by any thread.
    seen: Reading,
    /// Frozen time that the monotonic clock counted.
    stopped: Duration,
    /// Frozen time that only the wall clock counted.
    asleep: Duration,
}

impl FreezeTracker {
    fn new(seen: Reading) -> Self {
        Self { seen, stopped: Duration::ZERO, asleep: Duration::ZERO }
    }

    fn running(&self) -> Instant {
        Instant(self.seen.monotonic - self.stopped)
    }

    fn is_overdue(&self, now: &Reading) -> bool {
        now.monotonic - self.seen.monotonic >= SHORTEST_FREEZE
    }

    fn advance(&mut self, now: Reading) {
        let gap = now.monotonic - self.seen.monotonic;
        if self.is_overdue(&now) {
            self.stopped += gap.saturating_sub(TICK + now.queued.saturating_sub(self.seen.queued));
        }
        let unseen =
            now.wall.duration_since(self.seen.wall).unwrap_or_default().saturating_sub(gap);
        if unseen >= SHORTEST_FREEZE {
            self.asleep += unseen;
        }
        self.seen = now;
    }
}

/// The tracker, updated to the present.
fn tracker() -> FreezeTracker {
    let mut tracker = TRACKER.lock();
    loop {
        let now = Reading { queued: tracker.seen.queued, ..Reading::take(None) };
        if !tracker.is_overdue(&now) {
            tracker.advance(now);
            return *tracker;
        }
        // Only the watching thread can tell a freeze from load, and it is due to run at once.
        TICKED.wait(&mut tracker);
    }
}

fn watch() {
    let scheduler = File::open("/proc/thread-self/schedstat").ok();
    loop {
        let mut tracker = TRACKER.lock();
        tracker.advance(Reading::take(scheduler.as_ref()));
        drop(tracker);
        TICKED.notify_all();
        std::thread::sleep(TICK);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frozen and running milliseconds after readings of the monotonic clock, the wall clock and
    /// the time spent queued.
    fn after(readings: &[[u64; 3]]) -> (u128, u128) {
        let reading = |millis: [u64; 3]| {
            let [monotonic, wall, queued] = millis.map(Duration::from_millis);
            Reading { monotonic, wall: SystemTime::UNIX_EPOCH + wall, queued }
        };
        let mut tracker = FreezeTracker::new(reading([0; 3]));
        readings.iter().for_each(|&millis| tracker.advance(reading(millis)));
        ((tracker.stopped + tracker.asleep).as_millis(), tracker.running().0.as_millis())
    }

    #[test]
    fn a_stop_and_a_sleep_are_frozen_time() {
        assert_eq!(after(&[[100, 100, 0], [3200, 3200, 0], [3300, 3300, 0]]), (3000, 300));
        assert_eq!(after(&[[100, 100, 0], [200, 60_200, 0]]), (60_000, 200));
        assert_eq!(after(&[[3100, 63_100, 0]]), (63_000, 100));
    }

    #[test]
    fn load_and_a_clock_that_is_set_back_are_not() {
        assert_eq!(after(&[[400, 400, 0], [3500, 3500, 3000]]), (0, 3500));
        assert_eq!(after(&[[100, 100, 0], [200, 0, 0], [300, 100, 0]]), (0, 300));
    }

    #[tokio::test]
    async fn a_timeout_ends_idle_work_and_busy_work_but_not_work_that_is_ready() {
        let limit = Duration::from_millis(5);
        assert_eq!(timeout(limit, sleep(Duration::MAX)).await, Err(TimedOut));
        let busy = async {
            loop {
                tokio::task::coop::consume_budget().await;
            }
        };
        assert!(timeout(limit, busy).await.is_err());
        assert_eq!(timeout(Duration::ZERO, async { 1 }).await, Ok(1));
    }
}

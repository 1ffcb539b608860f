//! Groups matched events into batches, one per model call. The caller passes in the time since
//! loading, so this reads no clock.

use std::sync::Arc;
use std::time::Duration;

use crate::hank::plan::sentinel::Execution;

/// An event as templates see it, shared by all sentinels that matched it.
pub type EventJson = Arc<str>;
pub type Batch = Vec<EventJson>;

/// A batch that reaches either size is sent early.
const MAX_EVENTS: usize = 1000;
const MAX_BYTES: usize = 16 << 20;

/// If events never pause, a debounce fires anyway after this many times its interval, or after
/// [`MIN_DEBOUNCE_TIMEOUT`] if that is longer.
const DEBOUNCE_TIMEOUT_FACTOR: u32 = 10;
const MIN_DEBOUNCE_TIMEOUT: Duration = Duration::from_secs(60);

pub fn bytes<'a>(events: impl IntoIterator<Item = &'a EventJson>) -> usize {
    events.into_iter().map(|event| event.len()).sum()
}

pub struct Batcher {
    execution: Execution,
    gathered: Batch,
    first_match: Option<Duration>,
    first_gathered: Duration,
    last_gathered: Duration,
}

impl Batcher {
    pub fn new(execution: Execution) -> Self {
        Self {
            execution,
            gathered: Vec::new(),
            first_match: None,
            first_gathered: Duration::ZERO,
            last_gathered: Duration::ZERO,
        }
    }

    /// Takes one match, and returns the batches that are ready.
    pub fn add(&mut self, matched: Vec<EventJson>, now: Duration) -> Vec<Batch> {
        let full = match self.execution {
            Execution::Count { threshold } => threshold as usize,
            _ => MAX_EVENTS,
        };
        let mut ready = Vec::from_iter(self.take_due(now));
        for event in matched {
            self.first_match.get_or_insert(now);
            if self.gathered.is_empty() {
                self.first_gathered = now;
            }
            self.last_gathered = now;
            self.gathered.push(event);
            if self.gathered.len() >= full || bytes(&self.gathered) >= MAX_BYTES {
                ready.extend(self.take());
            }
        }
        if self.execution == Execution::Immediate {
            ready.extend(self.take());
        }
        ready
    }

    /// When the pending batch becomes ready, if no other match comes.
    pub fn due(&self) -> Option<Duration> {
        let first_match = self.first_match.filter(|_| !self.gathered.is_empty())?;
        match self.execution {
            Execution::Immediate | Execution::Count { .. } => None,
            Execution::Debounce { milliseconds } => {
                let pause = Duration::from_millis(milliseconds);
                let max_wait = (pause * DEBOUNCE_TIMEOUT_FACTOR).max(MIN_DEBOUNCE_TIMEOUT);
                Some((self.last_gathered + pause).min(self.first_gathered + max_wait))
            }
            Execution::TimeWindow { milliseconds } => {
                let past_windows =
                    (self.first_gathered - first_match).as_millis() as u64 / milliseconds;
                Some(first_match + Duration::from_millis((past_windows + 1) * milliseconds))
            }
        }
    }

    pub fn take_due(&mut self, now: Duration) -> Option<Batch> {
        self.due().filter(|due| *due <= now).and_then(|_| self.take())
    }

    /// Whatever has been gathered, ready or not.
    pub fn take(&mut self) -> Option<Batch> {
        (!self.gathered.is_empty()).then(|| std::mem::take(&mut self.gathered))
    }
}

//! Detects an agent that is stuck repeating itself, as opposed to working or polling. Every harness
//! passes in each round of tool calls with their results.

mod files;
mod noise;
#[cfg(test)]
mod tests;

use std::collections::{HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use crate::protocol::{Fault, FaultKind};
use crate::support::blocking::blocking;

/// A round is a repeat if it occurs once in the last `RECENT` rounds, or twice in the last
/// `LONGEST_CYCLE * 2`.
const RECENT: usize = 16;
const LONGEST_CYCLE: usize = 128;
/// A shorter round does not count as having waited.
const PAUSE: Duration = Duration::from_secs(1);

/// Limits on repeats in a row: of quick rounds, of rounds that do not poll, and of any.
const MAX_QUICK: u32 = 15;
const MAX_RETRIES: u32 = 50;
const MAX_REPEATS: u32 = 500;
/// Polling may pass `MAX_REPEATS` until it has waited this long.
const MIN_POLLING_TIME: Duration = Duration::from_secs(3600);
/// The number of repeats before a warning, and between two checks of the workspace's files.
const CHECK_INTERVAL: u32 = 5;

const WARNING: &str = "You keep making the same calls and getting the same results. Do something \
    else, or finish with a reply that calls no tool. If you are waiting, sleep between checks.";

/// Whether a call's arguments or a tool's name have a sign of deliberate waiting.
fn waits(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    ["sleep", "wait", "watch", "poll"].iter().any(|word| text.contains(word))
        || ["taskoutput", "bashoutput", "monitor"].contains(&text.as_str())
}

/// The calls of one reply.
#[derive(Default)]
pub struct Round {
    /// Sums of the calls' hashes, since parallel calls end in any order. `content` ignores times,
    /// process ids and the like, and `shape` ignores all numbers.
    content: u64,
    shape: u64,
    has_failed: bool,
    means_to_wait: bool,
}

/// What a tool answered.
pub struct Answer<'a> {
    pub text: &'a str,
    pub is_error: bool,
    /// The bytes of any images, in any encoding.
    pub images: Vec<&'a [u8]>,
}

impl Round {
    pub fn add(&mut self, tool: &str, input: &Value, answer: &Answer) {
        let mut input = input.clone();
        // Ignore the description, which Claude Code's models reword each time.
        if let Some(arguments) = input.as_object_mut().filter(|_| tool == "Bash") {
            arguments.retain(|name, _| name == "command");
        }
        let input = input.to_string();
        let hash = |text: &str| {
            let mut hasher = DefaultHasher::new();
            (tool, &input, text, answer.is_error, &answer.images).hash(&mut hasher);
            hasher.finish()
        };
        let content = noise::without_noise(answer.text);
        self.content = self.content.wrapping_add(hash(&content));
        self.shape = self.shape.wrapping_add(hash(&noise::without_numbers(&content)));
        self.has_failed |= answer.is_error;
        self.means_to_wait |= waits(tool) || waits(&input);
    }
}

/// One agent's rounds.
pub struct Repetition {
    workspace: PathBuf,
    contents: RecentRounds,
    shapes: RecentRounds,
    streak: Streak,
}

/// Consecutive rounds that repeat earlier ones, apart from numbers.
#[derive(Default)]
struct Streak {
    length: u32,
    /// Hashes of the workspace seen during the streak.
    file_states: HashSet<u64>,
    /// Rounds since the files last reached a new state, or polling returned something new.
    without_progress: u32,
    /// Of those, the ones that failed since the last poll.
    failures: u32,
    /// The rounds that failed since the last poll, whatever became of the files.
    all_failures: u32,
    waited: Duration,
    same: IdenticalRounds,
}

/// Consecutive rounds that repeat earlier ones, apart from times, ids and the like.
#[derive(Default)]
struct IdenticalRounds {
    quick: u32,
    /// Rounds since the last poll.
    retries: u32,
    has_failed: bool,
}

impl Repetition {
    pub fn new(workspace: PathBuf) -> Self {
        noise::prepare();
        let (contents, shapes, streak) = Default::default();
        Self { workspace, contents, shapes, streak }
    }

    /// Counts a round. Returns a warning for the model if one is due, or a fault if it is stuck.
    pub async fn after(
        &mut self,
        round: Round,
        took: Duration,
    ) -> Result<Option<&'static str>, Fault> {
        let is_same = self.contents.repeats(round.content);
        if !self.shapes.repeats(round.shape) {
            self.streak = Streak::default();
            return Ok(None);
        }
        let streak = &mut self.streak;
        streak.count(&round, is_same, took);
        if streak.length.is_multiple_of(CHECK_INTERVAL) {
            let workspace = self.workspace.clone();
            streak.see_files(blocking(move || files::state(&workspace)).await);
        }
        if streak.is_stuck() {
            let text = format!(
                "The model is stuck: it repeated the same calls with the same results {} times",
                streak.length
            );
            return Err(Fault::new(FaultKind::Unusable, text));
        }
        Ok(streak.deserves_warning().then_some(WARNING))
    }
}

impl Streak {
    fn count(&mut self, round: &Round, is_same: bool, took: Duration) {
        let is_slow = took >= PAUSE;
        let is_poll = is_slow && round.means_to_wait;
        self.length += 1;
        self.without_progress += 1;
        if is_poll {
            self.waited += took;
            (self.failures, self.all_failures) = (0, 0);
        } else if round.has_failed {
            self.failures += 1;
            self.all_failures += 1;
        }
        if !is_same && !self.waited.is_zero() && !round.has_failed {
            self.without_progress = 0;
        }
        self.same = match &self.same {
            _ if is_poll || !is_same => IdenticalRounds::default(),
            same => IdenticalRounds {
                quick: if is_slow || round.means_to_wait { 0 } else { same.quick + 1 },
                retries: same.retries + 1,
                has_failed: same.has_failed || round.has_failed,
            },
        };
    }

    /// New file contents count as progress: the same call may take the next item from a queue each
    /// time. That does not excuse a call that keeps failing identically, which may only be writing
    /// logs and caches.
    fn see_files(&mut self, state: u64) {
        if self.file_states.insert(state) && self.file_states.len() > 1 {
            (self.without_progress, self.failures) = (0, 0);
            if !self.same.has_failed {
                self.same = IdenticalRounds::default();
            }
        }
    }

    fn is_stuck(&self) -> bool {
        let may_poll_on = !self.waited.is_zero() && self.waited < MIN_POLLING_TIME;
        self.same.quick >= MAX_QUICK
            || self.same.retries.max(self.failures) >= MAX_RETRIES
            || self.all_failures >= MAX_REPEATS
            || (self.without_progress >= MAX_REPEATS && !may_poll_on)
    }

    fn deserves_warning(&self) -> bool {
        self.same.quick == CHECK_INTERVAL
            || self.same.retries.max(self.failures) == MAX_RETRIES / 2
            || self.without_progress == MAX_REPEATS / 2
    }
}

/// Hashes of recent rounds, newest first.
#[derive(Default)]
struct RecentRounds(VecDeque<u64>);

impl RecentRounds {
    /// Records `round` and says whether it is a repeat. A long cycle counts only from its third
    /// pass, because reading many files a second time is not a loop.
    fn repeats(&mut self, round: u64) -> bool {
        let mut places = self.0.iter().enumerate().filter(|(_, old)| **old == round);
        let repeats = places.next().is_some_and(|(at, _)| at < RECENT || places.next().is_some());
        self.0.push_front(round);
        self.0.truncate(LONGEST_CYCLE * 2);
        repeats
    }
}

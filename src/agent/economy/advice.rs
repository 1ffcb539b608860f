//! Notes appended to a tool result, so that they cost no extra turn: the task review and reminders
//! of the standing rules.

use crate::hank::config::{Context, ReviewPace};
use crate::support::clock::Instant;

const REMINDER_BYTES: usize = 1024;

pub struct Adviser {
    review: Option<ReviewPace>,
    failures: u32,
    started: Instant,
    reviewed: Option<Instant>,
    rules: Vec<String>,
    reminder_interval: u32,
    rounds: u32,
}

impl Adviser {
    pub fn new(context: &Context, now: Instant) -> Self {
        Self {
            review: context.review,
            failures: 0,
            started: now,
            reviewed: None,
            rules: context.rules.clone(),
            reminder_interval: context.reminder_interval,
            rounds: 0,
        }
    }

    pub fn command_ended(&mut self, failed: bool) {
        self.failures = if failed { self.failures + 1 } else { 0 };
    }

    /// The notes that are due once the calls of one reply have run.
    pub fn round_ended(&mut self, now: Instant) -> Vec<String> {
        self.rounds += 1;
        [self.review(now), self.reminder()].into_iter().flatten().collect()
    }

    fn review(&mut self, now: Instant) -> Option<String> {
        let pace = self.review?;
        if self.reviewed.is_some_and(|reviewed| now - reviewed < pace.cooldown) {
            return None;
        }
        let cause = if self.failures >= pace.failures {
            format!("{} commands in a row have failed", self.failures)
        } else if now - self.reviewed.unwrap_or(self.started) >= pace.interval {
            "you have been at this for a while".to_owned()
        } else {
            return None;
        };
        (self.failures, self.reviewed) = (0, Some(now));
        Some(format!(
            "Task review: {cause}. Check that your approach still leads to what the task asks for, \
             and change it if not. If it does, just go on."
        ))
    }

    /// If the rules do not all fit in one reminder, successive reminders rotate through them.
    fn reminder(&mut self) -> Option<String> {
        if self.rules.is_empty() || !self.rounds.is_multiple_of(self.reminder_interval) {
            return None;
        }
        let mut used = 0;
        let fits = |rule: &&String| {
            used += rule.len();
            used <= REMINDER_BYTES
        };
        let count = self.rules.iter().take_while(fits).count().max(1);
        let note = format!("These rules still hold:{}", bullets(&self.rules[..count]));
        self.rules.rotate_left(count);
        Some(note)
    }
}

/// The language and the rules, as text to append to the system prompt.
pub fn standing_instructions(context: &Context) -> Option<String> {
    let language = context.language.iter().map(|language| format!("Reply in {language}."));
    let rules = (!context.rules.is_empty())
        .then(|| format!("Follow these rules throughout:{}", bullets(&context.rules)));
    language.chain(rules).reduce(|one, other| format!("{one}\n\n{other}"))
}

pub fn bullets(items: &[String]) -> String {
    items.iter().map(|item| format!("\n- {item}")).collect()
}

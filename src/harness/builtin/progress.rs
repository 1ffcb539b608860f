//! Tells a model that is working from one that is stuck, which would spend for ever.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use serde_json::Value;

use crate::harness::{Fault, FaultKind};
use crate::tools::Output;

const MAX_UNUSABLE: u32 = 4;
/// How many rounds are remembered, and so the longest cycle that is noticed.
const MEMORY: usize = 16;
const WARNED_AT: u32 = 5;
const MAX_QUICK_REPEATS: u32 = 15;
/// Polling repeats itself too, but waits between looks.
const POLLING_PAUSE: Duration = Duration::from_secs(1);
const MAX_REPEATS: u32 = 500;

const WARNING: &str = "You keep making the same calls and getting the same results. Do something \
    else, or finish with a reply that calls no tool. If you are waiting, sleep between checks.";

/// A reply that can be neither acted on nor taken as final.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unusable {
    Empty,
    Cut,
    CutCall,
    BadArguments,
}

impl Unusable {
    pub fn advice(self) -> &'static str {
        match self {
            Self::Empty => "Your reply was empty. Go on with the task, or say that it is done.",
            Self::Cut => "The output limit cut your reply. Go on from there, in smaller steps.",
            Self::CutCall => {
                "Not run: the output limit cut this call. Do it in smaller steps, such as a short \
                 Write followed by Edits."
            }
            Self::BadArguments => "Not run: the arguments are not a valid JSON object.",
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Empty => "was empty",
            Self::Cut | Self::CutCall => "was cut by the output limit",
            Self::BadArguments => "had tool arguments that are not valid JSON",
        }
    }
}

/// Each count is of replies in a row.
#[derive(Default)]
pub struct Progress {
    unusable: u32,
    recent: VecDeque<u64>,
    repeats: u32,
    quick_repeats: u32,
}

impl Progress {
    /// What to tell the model, unless it has had its chances.
    pub fn unusable(&mut self, why: Unusable) -> Result<&'static str, Fault> {
        self.unusable += 1;
        if self.unusable < MAX_UNUSABLE {
            return Ok(why.advice());
        }
        let last = why.description();
        let text =
            format!("The model sent {MAX_UNUSABLE} unusable replies in a row; the last {last}");
        Err(Fault::new(FaultKind::Unusable, text))
    }

    pub fn round(&mut self) -> Round<'_> {
        Round { progress: self, fingerprint: None, refused: None }
    }
}

/// The calls of one reply.
pub struct Round<'a> {
    progress: &'a mut Progress,
    fingerprint: Option<DefaultHasher>,
    refused: Option<Unusable>,
}

impl Round<'_> {
    pub fn ran(&mut self, tool: &str, input: &Value, output: &Output) {
        (tool, input, output).hash(self.fingerprint.get_or_insert_default());
    }

    pub fn refused(&mut self, why: Unusable) {
        self.refused = Some(why);
    }

    /// A warning for the model, if one is due.
    pub fn finish(self, took: Duration) -> Result<Option<&'static str>, Fault> {
        let progress = self.progress;
        let Some(fingerprint) = self.fingerprint.map(|hasher| hasher.finish()) else {
            // The results have given the advice already.
            return progress.unusable(self.refused.unwrap_or(Unusable::Empty)).map(|_| None);
        };
        progress.unusable = 0;
        let is_repeat = progress.recent.contains(&fingerprint);
        let is_quick_repeat = is_repeat && took < POLLING_PAUSE;
        progress.repeats = if is_repeat { progress.repeats + 1 } else { 0 };
        progress.quick_repeats = if is_quick_repeat { progress.quick_repeats + 1 } else { 0 };
        progress.recent.push_front(fingerprint);
        progress.recent.truncate(MEMORY);

        if progress.quick_repeats >= MAX_QUICK_REPEATS || progress.repeats >= MAX_REPEATS {
            let text = format!(
                "The model is stuck: it repeated the same calls with the same results {} times",
                progress.repeats
            );
            return Err(Fault::new(FaultKind::Unusable, text));
        }
        Ok((progress.quick_repeats == WARNED_AT).then_some(WARNING))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many rounds pass, of at most 1,000. Each has a command and takes some seconds.
    fn rounds_allowed(round_number: impl Fn(usize) -> (usize, u64)) -> usize {
        let mut progress = Progress::default();
        let passes = |number: &usize| {
            let (command, seconds) = round_number(*number);
            let mut round = progress.round();
            round.ran("Bash", &command.into(), &Output::error("pending"));
            round.finish(Duration::from_secs(seconds)).is_ok()
        };
        (0..1000).take_while(passes).count()
    }

    #[test]
    fn a_repeated_call_or_cycle_ends_soon() {
        assert_eq!(rounds_allowed(|_| (0, 0)), 15);
        assert_eq!(rounds_allowed(|number| (number % 3, 0)), 17);
    }

    #[test]
    fn polling_goes_on_much_longer_but_not_for_ever() {
        assert_eq!(rounds_allowed(|_| (0, 30)), 500);
        assert_eq!(rounds_allowed(|number| if number % 2 == 0 { (0, 30) } else { (1, 0) }), 501);
    }

    #[test]
    fn a_repeated_check_between_new_work_never_ends() {
        assert_eq!(rounds_allowed(|number| (if number % 2 == 0 { 0 } else { number }, 0)), 1000);
    }
}

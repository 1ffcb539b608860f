//! Plays recorded agent logs instead of running an agent.

mod recording;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Deserialize;

use self::recording::Recording;
use super::log::{Entry, Line, System, Writer};
use super::translate::{Translator, joined};
use super::{Assignment, Harness, Report, Reporter, Stop};
use crate::hank::harnesses::{HarnessKind, Session};
use crate::protocol::{CodonId, End, Fault, FaultKind, Outcome, Time};
use crate::support::clock;
use crate::support::process::Environment;

const NOTHING: Outcome =
    Outcome { end: End::Stopped, totals: None, compacted: false, exit_code: -1 };

#[derive(Debug)]
pub struct Replay {
    logs: HashMap<CodonId, Vec<Vec<PathBuf>>>,
    /// The pause before a line when it or the one before has no timestamp.
    untimed_pause: Duration,
    longest_pause: Duration,
}

impl Replay {
    /// `logs` holds each codon's tries, oldest first, and for each the log of its first attempt and of
    /// each that resumed it. `env` is the runtime's own.
    pub fn new(logs: HashMap<CodonId, Vec<Vec<PathBuf>>>, env: &Environment) -> Self {
        let millis = |name: &str, default| {
            let value = env.get(name).and_then(|text| {
                let value = text.trim().parse();
                value.inspect_err(|_| tracing::warn!("{name} is not a whole number")).ok()
            });
            Duration::from_millis(value.unwrap_or(default))
        };
        Self {
            logs,
            untimed_pause: millis("HANKWEAVE_REPLAY_SPEED_MS", 5),
            longest_pause: millis("HANKWEAVE_REPLAY_MAX_DELAY_MS", 5000),
        }
    }

    fn recording(&self, codon: &CodonId, retries: u32) -> Option<&[PathBuf]> {
        let base = || CodonId::from(CodonId::without_iteration(codon));
        let attempts = self.logs.get(codon).or_else(|| self.logs.get(&base()))?;
        attempts.get(retries as usize).or(attempts.last()).map(Vec::as_slice)
    }

    async fn play(
        &self,
        recording: &[PathBuf],
        assignment: &Assignment,
        reporter: &Reporter,
        stop: &Stop,
    ) -> io::Result<Outcome> {
        let mut log = Writer::open_async(&assignment.log).await?;
        let mut translator = Translator::new(assignment.model.clone(), session(assignment));
        let mut previous: Option<Option<Time>> = None;
        let mut before_resume = None;
        for entry in Recording::open(recording, assignment.turn)? {
            let Entry { json, line } = entry?;
            if matches!(line, Line::System(System::Resumed(_))) {
                // Each recorded call reported only its own totals.
                deliver(translator.flush(), reporter).await;
                let next = Translator::new(assignment.model.clone(), session(assignment));
                let ended = std::mem::replace(&mut translator, next);
                before_resume = Some(conclude(ended, "", Some(before_resume.unwrap_or(NOTHING))));
                previous = None;
            }
            if let Line::System(System::Init(init)) = &line
                && translator.session().is_none()
                && let Some(model) = (assignment.fallbacks.iter())
                    .find(|model| model.full_id() == init.model || model.id == init.model)
            {
                translator = Translator::new(model.clone(), session(assignment));
            }

            let time = Time::deserialize(&json["timestamp"]).ok();
            let pause = match previous.replace(time).map(|earlier| earlier.zip(time)) {
                None => Duration::ZERO,
                Some(None) => self.untimed_pause,
                Some(Some((earlier, time))) => time.since(earlier),
            };
            let pause = pause.min(self.longest_pause);
            if !pause.is_zero() {
                stop.spending.run_until_cancelled(clock::sleep(pause)).await;
            }
            // When the budget is spent, the current reply and its results still play to their end.
            if stop.now.is_cancelled()
                || stop.spending.is_cancelled() && translator.begins_reply(&line)
            {
                break;
            }

            log.append(&json)?;
            deliver(translator.read(line), reporter).await;
        }
        deliver(translator.flush(), reporter).await;

        let detail = format!(": [REPLAY] the recording {} ends here", shown(recording));
        let mut outcome = conclude(translator, &detail, before_resume);
        match outcome.end {
            End::Success => {}
            _ if stop.spending.is_cancelled() => outcome.end = End::Stopped,
            End::Failed(Fault { kind: FaultKind::NoResult | FaultKind::NoSession, .. }) => {}
            _ => outcome.exit_code = 1,
        }
        Ok(outcome)
    }
}

impl Harness for Replay {
    fn run(
        &self,
        assignment: Assignment,
        reporter: Reporter,
        stop: Stop,
    ) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            let codon = &assignment.codon;
            let problem = match self.recording(codon, assignment.retries) {
                None => format!("[REPLAY] No log found for codon {codon}"),
                Some(path) => match self.play(path, &assignment, &reporter, &stop).await {
                    Ok(outcome) => return outcome,
                    Err(error) => format!("[REPLAY] Cannot play {}: {error}", shown(path)),
                },
            };
            let end = End::Failed(Fault::new(FaultKind::NoSession, problem));
            Outcome { end, ..NOTHING }
        })
    }
}

fn shown(recording: &[PathBuf]) -> String {
    recording.iter().map(|log| log.display().to_string()).collect::<Vec<_>>().join(" and ")
}

/// Only another replay can continue a replayed conversation, so the log serves as its transcript.
fn session(assignment: &Assignment) -> Session {
    let log = &assignment.log;
    let earlier = assignment.continues.as_ref();
    Session {
        id: earlier.map_or_else(|| uuid::Uuid::new_v4().to_string().into(), |s| s.id.clone()),
        harness: earlier.map_or(HarnessKind::Builtin, |session| session.harness),
        transcript: log.strip_prefix(assignment.layout.root()).unwrap_or(log).into(),
        is_on_login: false,
    }
}

/// Waits after spend, so that a budget stops every replay at the same line.
async fn deliver(reports: Vec<Report>, reporter: &Reporter) {
    let has_spend = reports.iter().any(|report| matches!(report, Report::Spent(_)));
    for report in reports {
        reporter.send(report).await;
    }
    if has_spend {
        reporter.flush().await;
    }
}

/// The outcome of one recorded call, with the figures of the calls that it resumes.
fn conclude(translator: Translator, detail: &str, before_resume: Option<Outcome>) -> Outcome {
    let counted = translator.spent().clone();
    let outcome = translator.outcome(0, detail);
    let Some(earlier) = before_resume else { return outcome };
    let spent = outcome.totals.clone().unwrap_or(counted);
    joined(earlier, outcome, &spent)
}

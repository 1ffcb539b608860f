//! Reads the journal's state transitions, against which a fact log can be checked.

use std::io;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::Value;

use super::{JournalFiles, diet, lines};
use crate::protocol::{EventId, Time};
use crate::store::Layout;

pub struct JournalTransition {
    pub id: EventId,
    pub at: Option<Time>,
    pub starts_run: bool,
    /// The cost of one reply, or an attempt's final cost.
    pub cost: Option<f64>,
}

pub(super) fn transition_on(line: &[u8]) -> Option<JournalTransition> {
    static TYPE: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""state.transition""#));
    TYPE.find(line)?;
    let event: Value = serde_json::from_slice(line).ok()?;
    let change = &event["data"]["transition"]["data"];
    (event["type"] == "state.transition").then_some(JournalTransition {
        id: event["id"].as_str()?.into(),
        at: serde_json::from_value(event["timestamp"].clone()).ok(),
        starts_run: event["data"]["transitionType"] == "RunStarted",
        cost: change["costDelta"].as_f64().or(change["finalCost"].as_f64()),
    })
}

/// The time of the event on `line`, or the earliest time if it has none.
pub fn event_time(line: &[u8]) -> Time {
    let event: Value = serde_json::from_slice(line).unwrap_or_default();
    serde_json::from_value(event["timestamp"].clone()).unwrap_or_default()
}

/// A lost transition's line, to follow an event of the time `newest`. That becomes its own time.
pub fn restored_after(newest: &mut Time, line: &str) -> io::Result<String> {
    let own = event_time(line.as_bytes());
    if own >= *newest {
        *newest = own;
        return Ok(line.to_owned());
    }
    let mut event: Value = serde_json::from_str(line)?;
    event["timestamp"] = newest.to_string().into();
    Ok(event.to_string())
}

/// Oldest first, and as far as they can be read. Changes nothing.
pub fn journal_transitions(layout: &Layout) -> Vec<JournalTransition> {
    let mut all = Vec::new();
    each_event(layout, |line| all.extend(transition_on(line)));
    all
}

/// Visits the journal's lines, oldest first and as far as they can be read. Changes nothing.
pub fn each_event(layout: &Layout, mut visit: impl FnMut(&[u8])) {
    let files = JournalFiles::of(layout);
    if (files.journal.exists() || diet::is_sound(&files))
        && let Ok(journal) = files.read()
    {
        let _ = lines::each(journal, |line| {
            visit(line);
            io::Result::Ok(())
        });
    }
}

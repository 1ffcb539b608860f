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

/// Oldest first, and as far as they can be read. Changes nothing.
pub fn journal_transitions(layout: &Layout) -> Vec<JournalTransition> {
    let (files, mut all) = (JournalFiles::of(layout), Vec::new());
    if (files.journal.exists() || diet::is_sound(&files))
        && let Ok(journal) = files.read()
    {
        let _ = lines::each(journal, |line| {
            all.extend(transition_on(line));
            io::Result::Ok(())
        });
    }
    all
}

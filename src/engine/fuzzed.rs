//! Fuzz targets for the records that have no checksums: facts of format 1, and `state.json`.

use std::path::Path;

use super::{Fact, History, Viewpoint, import};
use crate::protocol::{ExecutionView, Time};
use crate::store::Entry;
use crate::support::fuzz::fuzz_target;

/// Returns false if the history refuses a fact. Whatever it accepts, it can show.
fn fold(facts: impl IntoIterator<Item = (Time, Fact)>) -> bool {
    let (mut history, mut attempts) = (History::default(), 0);
    for (at, fact) in facts {
        if history.apply(at, &fact).is_err() {
            return false;
        }
        serde_json::to_string(&history.transition(&fact, Path::new("/exec"))).unwrap();
        attempts += usize::from(matches!(fact, Fact::AttemptStarted(_)));
    }
    for now in [None, Some(history.last_fact)] {
        let planned = vec![("draft".into(), "Draft".into())];
        let viewpoint = Viewpoint { now, planned, resume_command: Some("hankweave".into()) };
        let view = history.view(ExecutionView::default(), viewpoint);
        assert!((1..=attempts + 1).contains(&view.known_codons));
        assert_eq!(history.timeline(now).attempts.len(), attempts);
    }
    true
}

fuzz_target!(fuzz_facts, |text: &str| {
    let entries = text.lines().filter_map(|line| serde_json::from_str::<Entry<Fact>>(line).ok());
    fold(entries.map(|entry| (entry.at, entry.fact)));
});

fuzz_target!(fuzz_imports, |bytes: &[u8]| {
    let Ok(state) = serde_json::from_slice(bytes) else { return };
    assert!(import(&state).ok().is_none_or(fold));
});

//! A fuzz target for rebuilding a transcript.

use serde_json::Value;

use super::{CallRecord, Rebuilt};
use crate::agent::harness::log::Entry;
use crate::support::fuzz::{fuzz_target, halves};

fn rows(bytes: &[u8]) -> impl Iterator<Item = Value> {
    let entries = bytes.split(|byte| *byte == b'\n').filter_map(|line| Entry::parse(line).ok());
    entries.map(|entry| entry.json).filter(|row| row["uuid"].is_string())
}

// The logged messages, an empty line, and the transcript, whose first line is from before the call.
fuzz_target!(fuzz_transcripts, rounds = 200, |text: &str| {
    let (logged, found) = halves(text);
    let earlier = &found.as_bytes()[..found.find('\n').map_or(0, |end| end + 1)];
    let starts = [(Some(earlier.to_vec()), None), (None, Some(earlier.len())), (None, None)];
    for (before, offset) in starts {
        let (prompt, messages) = (Some("Work.".into()), rows(logged.as_bytes()).collect());
        let call = CallRecord { before, offset, prompt, messages, log_is_whole: true };
        assert!(call.end_in(found.as_bytes()).is_none_or(|end| found[..end].ends_with('\n')));
        let Some(Rebuilt { bytes, .. }) = call.rebuild(found.as_bytes()) else { continue };
        assert!(bytes.is_empty() || bytes.ends_with(b"\n"));
        assert!(call.before.is_none() || bytes.starts_with(earlier));
        // Only signed reasoning may be lost.
        if let Some(last) = call.messages.last()
            && last["message"]["content"][0].get("signature").is_none()
        {
            assert!(rows(&bytes).any(|row| row["uuid"] == last["uuid"]));
        }
    }
});

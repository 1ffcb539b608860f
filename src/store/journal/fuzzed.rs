//! Fuzz targets for opening a damaged journal, and for the pointers of a dieted one.

use std::fs;

use serde_json::json;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::files::JournalFiles;
use super::{Journal, JournalReader, Transitions, diet, event_text, pointer, restore};
use crate::store::Layout;
use crate::store::line_sums::sums_path;
use crate::support::fuzz::{damage, fuzz_target};

const BODY_BYTES: usize = 64;

/// The even ones are transitions.
fn events() -> Transitions {
    let event = |number: usize| {
        let (id, kind) = (format!("e{number}"), ["state.transition", "file.updated"][number % 2]);
        let data = json!({"content": "é".repeat(if number == 3 { BODY_BYTES } else { 1 })});
        let at = "2030-01-01T00:00:00.000Z";
        let line = json!({"id": id, "timestamp": at, "type": kind, "data": data}).to_string();
        (id.into(), line)
    };
    (0..7).map(event).collect()
}

// The first byte chooses the journal's form, and the second what is tried on it before a run.
fuzz_target!(fuzz_damaged_journals, rounds = 30, |bytes: &[u8]| {
    let [form, command, script @ ..] = bytes else { return };
    let (is_dieted, is_plain) = (form % 3 != 0, form % 3 != 1);
    let folder = TempDir::new().unwrap();
    let layout = Layout::new(folder.path());
    let files = JournalFiles::of(&layout);
    let open = || Journal::open(&layout, || Ok(events().into_iter().step_by(2).collect()));
    let (mut journal, _) = open().unwrap();
    events().iter().for_each(|(_, line)| journal.append(line).unwrap());
    journal.close().unwrap();
    let written = fs::read_to_string(&files.journal).unwrap();
    if is_dieted {
        diet(&layout, BODY_BYTES, None).unwrap();
    }
    if is_plain {
        restore(&layout).unwrap();
    }

    let body = WalkDir::new(&files.bodies).min_depth(2).into_iter().flatten().next();
    let (sums, body) =
        (sums_path(&files.journal), body.map(|it| it.into_path()).unwrap_or_default());
    let paths = [&sums, &files.journal, &files.count, &files.compressed, &files.manifest, &body];
    let [has_sums, has_plain, _, of_diet @ ..] = damage(script, paths.map(|it| it.as_path()));
    match command % 4 {
        0 => drop(diet(&layout, BODY_BYTES, None)),
        1 => drop(restore(&layout)),
        2 => drop(JournalReader::new(folder.path().into()).read(&layout, 0)),
        _ => {}
    }

    let mut journal = match open() {
        Ok((journal, _)) => journal,
        Err(error) => return assert!(format!("{error:#}").contains("newer version"), "{error:#}"),
    };
    let found = fs::read(&files.journal).unwrap();
    let lines = Vec::from_iter(found.split_inclusive(|byte| *byte == b'\n'));
    assert_eq!(journal.history().unwrap().total, lines.len() as u64);
    journal.close().unwrap();
    assert!(open().unwrap().1.is_empty());
    if has_sums && (is_plain && has_plain || is_dieted && !of_diet.contains(&false)) {
        assert_eq!(found, written.as_bytes());
    } else if has_sums {
        // Events after the last checksum are taken on trust.
        let is_written = |event: &str| written.lines().any(|it| it == event);
        let is_sound = |line: &&[u8]| event_text(line).is_some_and(is_written);
        assert!(found.starts_with(written.as_bytes()) || lines.iter().all(is_sound));
    }
});

fuzz_target!(fuzz_pointers, rounds = 100, |line: &[u8]| {
    let bodies = TempDir::new().unwrap();
    let expanded = |line: &[u8]| pointer::expand(line, bodies.path()).map(Vec::from).ok();
    assert!(expanded(line).is_none_or(|same| same == line));
    if let Some(extracted) = pointer::extract(line, 8) {
        extracted.store(bodies.path()).unwrap();
        assert_eq!(expanded(&extracted.line).unwrap(), line);
    }
});

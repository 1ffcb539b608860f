use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::store::Repair;
use crate::support::digest::sha256;

const THRESHOLD: usize = 4096;

struct Fixture {
    _home: TempDir,
    layout: Layout,
    files: JournalFiles,
}

impl Fixture {
    fn with(journal: impl AsRef<[u8]>) -> Self {
        let home = TempDir::new().unwrap();
        let layout = Layout::new(home.path());
        let files = JournalFiles::of(&layout);
        fs::create_dir_all(&files.folder).unwrap();
        fs::write(&files.journal, journal).unwrap();
        Self { _home: home, layout, files }
    }

    fn dieted(journal: impl AsRef<[u8]>) -> Self {
        let fixture = Self::with(journal);
        diet(&fixture.layout, THRESHOLD, None).unwrap();
        fixture
    }

    fn open(&self) -> Journal {
        self.open_with(&[]).0
    }

    /// With a fact log that has the transitions `ids`.
    fn open_with(&self, ids: &[usize]) -> (Journal, Vec<RepairedFile>) {
        let all = || Ok(ids.iter().map(|id| (id.to_string().into(), transition(*id))).collect());
        Journal::open(&self.layout, all).unwrap()
    }

    fn refusal_to_restore(&self) -> String {
        format!("{:#}", restore(&self.layout).unwrap_err())
    }

    fn text(&self) -> String {
        fs::read_to_string(&self.files.journal).unwrap()
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.files.folder).unwrap();
        let mut names: Vec<_> =
            entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        names
    }
}

fn event(id: usize, kind: &str, data: Value) -> String {
    json!({"id": id.to_string(), "type": kind, "data": data}).to_string()
}

fn info(id: usize) -> String {
    event(id, "info", json!({"message": "café"}))
}

fn transition(id: usize) -> String {
    event(id, "state.transition", json!({}))
}

fn infos(count: usize) -> String {
    (0..count).map(|id| info(id) + "\n").collect()
}

#[test]
fn events_accumulate_across_openings() {
    let fixture = Fixture::with("");
    for round in 0..3 {
        let mut journal = fixture.open();
        (0..40).for_each(|n| journal.append(&info(round * 40 + n)).unwrap());
        journal.flush().unwrap();
        journal.close().unwrap();
    }
    assert_eq!(fixture.text(), infos(120));
    let history = fixture.open().history().unwrap();
    assert_eq!(history.total, 120);
    assert_eq!(history.newest, (70..120).rev().map(info).collect::<Vec<_>>());
    let count: Value = serde_json::from_slice(&fs::read(&fixture.files.count).unwrap()).unwrap();
    assert_eq!(
        count,
        json!({"schemaVersion": 1, "eventSchemaVersion": 2, "totalEvents": 120,
            "byteLength": infos(120).len(), "lastEventId": "119"})
    );
}

#[test]
fn an_altered_lost_or_doubled_line_is_found_and_transitions_return_to_their_place() {
    let lines = [transition(0), info(1), transition(2), info(3), transition(4), info(5)];
    let text = |picked: &[usize]| picked.iter().map(|n| format!("{}\n", lines[*n])).collect();
    let whole: String = text(&[0, 1, 2, 3, 4, 5]);
    for (damaged, repaired) in [
        (whole.replace("\"3\"", "\"8\""), text(&[0, 1, 2, 4, 5])),
        (whole.replace("\"2\"", "\"8\""), text(&[0, 1, 3, 2, 4, 5])),
        (text(&[1, 2, 3, 4, 5]), text(&[1, 0, 2, 3, 4, 5])),
        (text(&[0, 1, 1, 2, 3, 4, 5]), whole.clone()),
    ] {
        let fixture = Fixture::with(&whole);
        fixture.open().close().unwrap();
        fs::write(&fixture.files.journal, &damaged).unwrap();
        let copy = fixture.open_with(&[0, 2, 4]).1.remove(0).copy.unwrap();
        assert_eq!((fixture.text(), fs::read_to_string(copy).unwrap()), (repaired, damaged));
        assert!(fixture.open_with(&[0, 2, 4]).1.is_empty());
    }
}

#[test]
fn a_record_torn_inside_a_character_is_dropped_once() {
    let whole = infos(3);
    let cut = whole.rfind('é').unwrap() + 1;
    let fixture = Fixture::with(&whole.as_bytes()[..cut]);

    let (mut journal, repaired) = fixture.open_with(&[]);
    assert_eq!(repaired[0].how, Repair::TornRecordDropped);
    assert_eq!(fs::read(repaired[0].copy.as_ref().unwrap()).unwrap(), whole.as_bytes()[..cut]);
    journal.append(&info(2)).unwrap();
    journal.close().unwrap();

    let (journal, repaired) = fixture.open_with(&[]);
    assert_eq!((repaired.len(), journal.total), (0, 3));
    assert_eq!(fixture.text(), whole);
}

#[test]
fn a_whole_event_without_its_newline_is_kept() {
    let fixture = Fixture::with(infos(2).trim_end());
    let (journal, repaired) = fixture.open_with(&[]);
    assert_eq!((repaired.len(), journal.total), (0, 2));
    assert_eq!(fixture.text(), infos(2));
}

#[test]
fn the_newest_transition_is_found_behind_long_and_damaged_lines() {
    assert_eq!(Fixture::with(infos(3)).open().newest_transition().unwrap(), None);
    let decoy = event(3, "info", json!({"type": "state.transition", "text": "x".repeat(100_000)}));
    let lines = [&transition(1), &transition(2), "", "{\"id\":", &decoy, ""];
    let fixture = Fixture::with(lines.join("\n"));
    let mut journal = fixture.open();
    assert_eq!(journal.newest_transition().unwrap(), Some("2".into()));
    assert_eq!(journal.history().unwrap().newest, [decoy, transition(2), transition(1)]);
    journal.append(&transition(4)).unwrap();
    assert_eq!(journal.newest_transition().unwrap(), Some("4".into()));
}

#[test]
fn a_diet_is_undone_by_restoring_or_opening() {
    let original = infos(200);
    let fixture = Fixture::dieted(&original);
    assert_eq!(fixture.names(), ["events.jsonl.zst", "journal.meta.json"]);
    assert_eq!(diet(&fixture.layout, THRESHOLD, None).unwrap(), Dieted::Already { events: 200 });

    let (bytes, hash) = (original.len() as u64, sha256(&original));
    assert_eq!(restore(&fixture.layout).unwrap(), Restored::Now { bytes, sha256: hash.clone() });
    assert_eq!(restore(&fixture.layout).unwrap(), Restored::Already { sha256: hash });
    assert!(matches!(diet(&fixture.layout, THRESHOLD, None), Ok(Dieted::Now { bodies: 0, .. })));

    assert_eq!(fixture.open().total, 200);
    assert_eq!(fixture.names(), ["events.jsonl", "events.meta.json"]);
    assert_eq!(fixture.text(), original);
    assert_eq!(restore(&fixture.layout).unwrap(), Restored::NeverDieted);
}

#[test]
fn large_old_style_bodies_are_stored_once_behind_pointers() {
    let body = "é\"\\\n\u{1}\u{7f}".repeat(1000);
    let updated =
        event(1, "file.updated", json!({"path": "a", "content": body, "action": "created"}));
    let original = [
        updated.clone(),
        event(2, "state.snapshot", json!({"recentFileAccess": {"content": body}})),
        event(3, "file.updated", json!({"content": "small"})),
        event(4, "assistant.action", json!({"content": body})),
        // Restoring would write this character plainly, so the body must stay where it is.
        updated.replace('é', "\\u00e9"),
    ]
    .join("\n");
    let fixture = Fixture::with(&original);
    assert!(matches!(diet(&fixture.layout, THRESHOLD, None), Ok(Dieted::Now { bodies: 1, .. })));

    let hash = sha256(&body);
    let unpack =
        |path| String::from_utf8(zstd::decode_all(File::open(path).unwrap()).unwrap()).unwrap();
    let stored = fixture.files.bodies.join(format!("{}/{hash}.zst", &hash[..2]));
    assert_eq!(unpack(&stored), body);
    let pointers = unpack(&fixture.files.compressed);
    let pointer = json!({"sha256": hash, "bytes": body.len(), "encoding": "utf-8", "ref": "cas"});
    let first =
        event(1, "file.updated", json!({"path": "a", "contentRef": pointer, "action": "created"}));
    assert_eq!(pointers.lines().next(), Some(&*first));
    assert_eq!(pointers.matches("contentRef").count(), 2);

    restore(&fixture.layout).unwrap();
    assert_eq!(fixture.text(), original);
    assert!(matches!(
        diet(&fixture.layout, body.len() + 1, None),
        Ok(Dieted::Now { bodies: 0, .. })
    ));
    restore(&fixture.layout).unwrap();
    diet(&fixture.layout, body.len(), None).unwrap();
    fs::write(&stored, zstd::encode_all(&b"other"[..], 1).unwrap()).unwrap();
    assert!(fixture.refusal_to_restore().contains("is missing or damaged"));
    assert_eq!(fixture.names(), ["cas", "events.jsonl.zst", "journal.meta.json"]);
}

#[test]
fn a_diet_that_could_not_be_undone_leaves_the_journal_alone() {
    let pointer = json!({"contentRef": {"sha256": sha256("absent"), "ref": "cas"}});
    let fixture = Fixture::with(event(1, "file.updated", pointer));
    assert!(diet(&fixture.layout, THRESHOLD, None).is_err());
    assert_eq!(fixture.names(), ["events.jsonl"]);
}

#[test]
fn a_damaged_diet_gives_back_what_can_be_verified() {
    let other = |files: &JournalFiles| {
        let text = infos(2) + &info(9) + "\n";
        fs::write(&files.compressed, zstd::encode_all(text.as_bytes(), 1).unwrap()).unwrap();
    };
    type Damage = fn(&JournalFiles);
    let cases: [(Damage, _, _); 4] = [
        (other, "does not match the original's hash", 2),
        (|files| fs::write(&files.journal, infos(1)).unwrap(), "differs from the compressed", 3),
        (|files| fs::remove_file(&files.manifest).unwrap(), "journal.meta.json is missing", 3),
        (|files| fs::remove_file(&files.compressed).unwrap(), "events.jsonl.zst is missing", 0),
    ];
    for (damage, refusal, left) in cases {
        let fixture = Fixture::with(infos(3));
        fixture.open().close().unwrap();
        diet(&fixture.layout, THRESHOLD, None).unwrap();
        damage(&fixture.files);
        assert!(fixture.refusal_to_restore().contains(refusal));
        assert!(!fixture.open_with(&[]).1.is_empty());
        assert_eq!(fixture.text(), infos(left));
    }
}

#[test]
fn an_interrupted_diet_is_no_damage() {
    let fixture = Fixture::dieted(infos(3));
    fs::remove_file(&fixture.files.manifest).unwrap();
    fs::write(&fixture.files.journal, infos(3)).unwrap();
    assert_eq!(fixture.open().total, 3);
    assert_eq!(fixture.names(), ["events.jsonl", "events.meta.json"]);
}

/// A closed journal that is long enough for its compressed form to be kept aside.
fn long() -> (Fixture, String) {
    let line = |id| event(id, "info", json!({"message": "x".repeat(1 << 16)})) + "\n";
    let text: String = (0..=prefix::LEAST_BYTES as usize >> 16).map(line).collect();
    let fixture = Fixture::with(&text);
    fixture.open().close().unwrap();
    diet(&fixture.layout, usize::MAX, None).unwrap();
    (fixture, text)
}

/// Opens the journal, adds one event and closes it.
fn add_one(fixture: &Fixture) -> Option<CompressedPrefix> {
    let mut journal = fixture.open();
    journal.append(&info(0)).unwrap();
    let prefix = journal.prefix.take();
    journal.close().map(|()| prefix).unwrap()
}

#[test]
fn a_long_journal_is_whole_during_a_run_and_only_its_new_events_are_compressed() {
    let (fixture, mut text) = long();
    for damages_the_prefix in [false, true] {
        let before = fs::read(&fixture.files.compressed).unwrap();
        let prefix = add_one(&fixture);
        text += &infos(1);
        assert!(fixture.text() == text && fixture.names() == ["events.jsonl", "events.meta.json"]);
        if damages_the_prefix {
            fs::write(&fixture.files.prefix, &before[1..]).unwrap();
        }
        diet(&fixture.layout, usize::MAX, prefix).unwrap();
        let after = fs::read(&fixture.files.compressed).unwrap();
        assert_eq!(after.starts_with(&before), !damages_the_prefix);
        assert!(zstd::decode_all(&*after).unwrap() == text.as_bytes());
        let events = text.lines().count() as u64;
        assert_eq!(diet(&fixture.layout, 1, None).unwrap(), Dieted::Already { events });
        assert!(diet::is_sound(&fixture.files) && !fixture.files.prefix.exists());
    }
}

#[test]
fn what_a_power_cut_takes_from_a_long_journal_comes_back_from_its_compressed_form() {
    type Loss = fn(&File) -> io::Result<()>;
    let zeroed: Loss = |file| std::os::unix::fs::FileExt::write_all_at(file, &[0; 4096], 8192);
    let cases: [(Loss, _, _); 3] =
        [(|_| Ok(()), 1, false), (zeroed, 1, true), (|file| file.set_len(0), 0, true)];
    for (lose, new_events, is_repaired) in cases {
        let (fixture, text) = long();
        add_one(&fixture);
        lose(&File::options().write(true).open(&fixture.files.journal).unwrap()).unwrap();
        assert_eq!(!fixture.open_with(&[]).1.is_empty(), is_repaired);
        assert!(fixture.text() == text + &infos(new_events) && !fixture.files.prefix.exists());
    }
}

fn any_journal() -> impl Strategy<Value = Vec<u8>> {
    let with_body = |body: Vec<char>| {
        let content: String = body.into_iter().collect();
        (event(0, "file.updated", json!({ "content": content })) + "\n").into_bytes()
    };
    let piece = prop_oneof![
        prop::collection::vec(any::<u8>(), 0..40),
        prop::collection::vec(any::<char>(), 0..20).prop_map(with_body),
        (0..40_000usize).prop_map(|length| vec![b'x'; length]),
        Just(b"\r\n".to_vec()),
    ];
    prop::collection::vec(piece, 0..8).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_bytes_come_back_from_a_diet_and_open(original in any_journal()) {
        let fixture = Fixture::with(&original);
        diet(&fixture.layout, 8, None).unwrap();
        restore(&fixture.layout).unwrap();
        prop_assert_eq!(&fs::read(&fixture.files.journal).unwrap(), &original);

        let events: Vec<_> = original.rsplit(|&byte| byte == b'\n').filter_map(event_text).collect();
        let history = fixture.open().history().unwrap();
        prop_assert_eq!(history.total, events.len() as u64);
        prop_assert_eq!(history.newest, events);
    }
}

#[test]
fn a_long_journal_outlasts_a_power_cut_between_its_compressed_form_and_the_manifest() {
    let (fixture, text) = long();
    add_one(&fixture);
    fs::copy(&fixture.files.prefix, &fixture.files.compressed).unwrap();
    fs::write(&fixture.files.journal, "").unwrap();
    fixture.open_with(&[]);
    assert!(fixture.text() == text);
}

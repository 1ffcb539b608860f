use std::fs;

use tempfile::TempDir;

use super::*;

const SYNCED: usize = 4;
const RECORDS: usize = 7;

/// Its last three records are not synced.
struct Stored {
    folder: TempDir,
    paths: [PathBuf; 2],
    sound: [Vec<u8>; 2],
}

fn record(number: usize) -> Vec<u8> {
    format!(r#"{{"größe":{number},"n":"{number}"}}"#).into_bytes()
}

fn first(count: usize) -> Vec<Vec<u8>> {
    (0..count).map(record).collect()
}

impl Stored {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("log");
        let mut draft = Draft::new(&path).unwrap();
        draft.push(&record(0)).unwrap();
        let mut log = draft.publish().unwrap();
        for number in 1..RECORDS {
            if number == SYNCED {
                log.sync().unwrap();
            }
            log.append(&record(number), |_| ()).unwrap();
        }
        let paths = [path.clone(), mirror_of(&path)];
        Self { folder, sound: paths.clone().map(|path| fs::read(path).unwrap()), paths }
    }

    /// Where the record starts in each file.
    fn offsets(&self, number: usize) -> [usize; 2] {
        let in_log: usize = (0..number).map(|n| framing::line(&record(n), n as u64).len()).sum();
        [in_log, in_log + framing::count_line(0).len()]
    }

    fn read(&self, files: [&[u8]; 2]) -> Result<Vec<Vec<u8>>, ReadError> {
        self.paths.iter().zip(files).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        LogContents::of(&self.paths[0])?.records().collect()
    }

    /// With the same change to both files at the record `number`.
    fn read_both(
        &self,
        number: usize,
        change: impl Fn(&mut Vec<u8>, usize),
    ) -> Result<Vec<Vec<u8>>, ReadError> {
        let mut files = self.sound.clone();
        files.iter_mut().zip(self.offsets(number)).for_each(|(bytes, at)| change(bytes, at));
        self.read([&files[0], &files[1]])
    }
}

#[test]
fn any_damage_to_one_file_loses_nothing() {
    let stored = Stored::new();
    for which in 0..2 {
        let sound = &stored.sound[which];
        for at in 0..sound.len() {
            let with = |byte| [&sound[..at], &[byte], &sound[at + 1..]].concat();
            let without = [&sound[..at], &sound[(at + 50).min(sound.len())..]].concat();
            let doubled = [&sound[..], &sound[at..]].concat();
            for damaged in [with(0), with(sound[at] ^ 1), sound[..at].to_vec(), without, doubled] {
                let mut files = [&stored.sound[0][..], &stored.sound[1]];
                files[which] = &damaged;
                assert_eq!(stored.read(files).unwrap(), first(RECORDS), "file {which} at {at}");
            }
        }
    }
}

#[test]
fn a_synced_record_that_both_files_lack_is_refused() {
    let stored = Stored::new();
    for number in 0..SYNCED {
        let changes: [fn(&mut Vec<u8>, usize); 4] = [
            |bytes, at| bytes[at + 3] = 0,
            |bytes, at| bytes[at + 3] ^= 1,
            |bytes, at| bytes[at..].fill(0),
            |bytes, at| bytes.truncate(at),
        ];
        for change in changes {
            let refusal = stored.read_both(number, change).unwrap_err().to_string();
            assert!(refusal.contains(&format!("damaged at line {}", number + 1)), "{refusal}");
        }
    }
}

#[test]
fn after_the_last_sync_only_what_a_crash_leaves_is_dropped() {
    let stored = Stored::new();
    for number in SYNCED..RECORDS {
        let changes: [fn(&mut Vec<u8>, usize); 3] = [
            |bytes, at| bytes[at..at + 9].fill(0),
            |bytes, at| bytes[at..].fill(0),
            |bytes, at| bytes.truncate(at + 5),
        ];
        for change in changes {
            assert_eq!(stored.read_both(number, change).unwrap(), first(number));
        }
        assert!(stored.read_both(number, |bytes, at| bytes[at + 3] ^= 1).is_err());
    }
}

#[test]
fn mending_keeps_what_it_found_and_leaves_a_log_to_append_to() {
    let stored = Stored::new();
    let cut = &stored.sound[0][..stored.offsets(2)[0] + 3];
    stored.read([cut, &stored.sound[1]]).unwrap();
    let (mut log, repaired) = LogContents::of(&stored.paths[0]).unwrap().repair(None).unwrap();
    assert_eq!(fs::read(repaired[0].copy.as_ref().unwrap()).unwrap(), cut);
    log.append(&record(RECORDS), |_| ()).unwrap();

    let contents = LogContents::of(&stored.paths[0]).unwrap();
    assert_eq!(contents.records().flatten().collect::<Vec<_>>(), first(RECORDS + 1));
    assert!(contents.repair(None).unwrap().1.is_empty());
    assert_eq!(fs::read_dir(&stored.folder).unwrap().count(), 3);
}

#[test]
fn a_log_without_checksums_loses_only_a_torn_end_or_lost_sectors() {
    let stored = Stored::new();
    let whole = [record(0), record(1), vec![]].join(&b'\n');
    let next = [record(2), record(3), vec![]].join(&b'\n');
    let read = |tail: &[u8]| stored.read([&[&whole, tail].concat(), b""]);
    let hole = [&vec![0; 512 - whole.len()][..], &next].concat();
    for tail in [&next[..5], &[0; 40], &hole] {
        assert_eq!(read(tail).unwrap(), first(2));
    }
    for start in [&b"\0"[..], b"\0\0\0", b"x"] {
        assert!(read(&[start, &next].concat()).is_err());
    }
}
